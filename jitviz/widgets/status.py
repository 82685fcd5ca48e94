"""The few words at the top of the panel that say what the session is doing, or did last."""

from __future__ import annotations

from jitviz.analysis.endings import in_words
from jitviz.analysis.gaps import gaps_in
from jitviz.common.units import counted, duration
from jitviz.record.record import Record
from jitviz.render.report import summary
from jitviz.verify.status import was_only_compared


def status_of(record: Record, doing: str, is_running: bool) -> str:
    if not record.runs or (is_running and record.runs[-1].outcome != "running"):
        return doing
    last = record.runs[-1]
    if is_running:
        return summary.activity(last, doing)
    if last.is_quoted:
        return "read from the report"
    if last.baseline is not None:
        runs = counted(sum(not run.was_skipped for run in record.runs[last.baseline :]), "run")
        if gaps_in(record, last.baseline):
            return f"diagnosis incomplete after {runs}"
        if was_only_compared(record, last.baseline):
            return f"run {last.baseline + 1} was compared with eager"
        return f"diagnosed in {runs}"
    return f"run {len(record.runs)} {in_words(last.outcome)} after {duration(last.seconds)}"
