"""A record as rows, shared by the widget, the notebook snapshot and the terminal."""

from __future__ import annotations

from dataclasses import dataclass

from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.run import Call, Run
from jitviz.record.settings import overrides, spell
from jitviz.record.timing import timing_of
from jitviz.record.units import counted, duration, size
from jitviz.render.latency import run_label, series_of

_JUDGED_CALLS = 3
_NOTICEABLE_SECONDS = 0.25
_ORIGINS = {"trace-check": "torch.jit.trace, as its check", "repeat": "jitviz, after the script"}


@dataclass(frozen=True)
class TimingRow:
    run: int
    label: str
    outcome: str
    callable: str = ""
    colour: str = ""
    calls: int = 0
    median: str = "–"
    spread: str = "–"
    maximum: str = "–"


def timing_rows(record: Record) -> list[TimingRow]:
    rows = []
    for series in series_of(record):
        run, timing = record.runs[series.run], timing_of(series.calls)
        slowest = timing.slowest
        at_least = "" if slowest.finished else "> "
        rows.append(
            TimingRow(
                series.run,
                run_label(series.run, run),
                run.outcome,
                series.callable,
                series.colour,
                timing.calls,
                "–" if timing.median is None else duration(timing.median),
                "–" if timing.spread is None else f"± {duration(timing.spread)}",
                f"{at_least}{duration(slowest.seconds)} (call {slowest.index})",
            )
        )
    rows += [
        TimingRow(position, run_label(position, run), run.outcome)
        for position, run in enumerate(record.runs)
        if not run.calls
    ]
    return sorted(rows, key=lambda row: row.run)


def call_facts(call: Call) -> list[tuple[str, str]]:
    state = "" if call.returned else ", raised" if call.finished else ", unfinished"
    names = [""] * (len(call.inputs) - len(call.input_names)) + [f"{n}=" for n in call.input_names]
    inputs = []
    for name, datum in zip(names, call.inputs, strict=True):
        devices = "/".join(dict.fromkeys(tensor.device or "" for tensor in datum.tensors()))
        grad = " requires_grad" * any(tensor.requires_grad for tensor in datum.tensors())
        inputs.append(f"{name}{datum} {devices}{grad}".strip())
    memory = [size(call.memory)] if call.memory else []
    memory += [f"{size(call.cuda_memory)} on the GPU"] if call.cuda_memory else []
    facts = [
        ("time", duration(call.seconds) + state),
        ("inputs", ", ".join(inputs) or "none"),
        ("grad", call.grad),
        ("optimize", "" if call.optimize is None else spell(call.optimize)),
        ("cuDNN", " ".join(f"{flag}={spell(on)}" for flag, on in call.cudnn.items())),
        ("memory", ", ".join(memory)),
        ("made by", _ORIGINS.get(call.origin, str(call.location or ""))),
    ]
    return [(name, text) for name, text in facts if text]


def activity(run: Run) -> str:
    """What a run is doing, in a few words."""
    if span := run.unfinished:
        return f"{span} running, {duration(span.seconds)}"
    if not run.environment:
        return "starting Python and importing torch"
    return f"running, {counted(len(run.calls), 'call')} so far"


def environment_text(run: Run) -> str:
    about = run.environment
    if not about:
        return ""
    return f"torch {about['torch']} · Python {about['python']} · {about.get('gpu', 'CPU')}"


def remarks(run: Run) -> list[str]:
    """Settings that had no effect, and whatever else the run wants known."""
    values = overrides(run.settings)
    found = [
        f"{name}={spell(values[name])} {'was set' if effect.applied else 'did not apply'}: "
        f"{effect.reason}."
        for name, effect in run.effects.items()
        if effect.reason
    ]
    if run.outcome == "finished":
        found += [text for calls in run.calls_by_callable.values() for text in _oddities(calls)]
        found += ["Nothing was timed: no scripted or traced model was called."] * (not run.calls)
    return [*found, *run.notes]


def _oddities(calls: list[Call]) -> list[str]:
    """What no rule judges, and "no findings" must not hide."""
    found = []
    if raised := sum(call.raised and call.origin == "script" for call in calls):
        found.append(f"{counted(raised, 'call')} of {calls[0].callable} raised, and it was caught.")
    late = max(calls[_JUDGED_CALLS:], key=lambda call: call.seconds, default=None)
    if late and late.seconds >= _NOTICEABLE_SECONDS:
        usual = timing_of([call for call in calls if call.inputs == late.inputs]).median
        if usual and late.seconds >= 10 * usual:
            found.append(
                f"A late spike: {late} took {duration(late.seconds)}, against "
                f"{duration(usual)} for like inputs."
            )
    return found


def findings_in(record: Record, position: int) -> list[Finding]:
    return [finding for finding in record.findings if finding.run == position]


def improvements(record: Record, position: int) -> list[str]:
    """Faults of the run as written that a finished run with other settings does not have."""
    run = record.runs[position]
    written = [at for at, each in enumerate(record.runs) if not overrides(each.settings)]
    alike = (at for at in written if record.runs[at].revision == run.revision)
    before = next((at for at in alike if record.runs[at].outcome != "stopped"), None)
    if before is None or position in written or run.outcome != "finished" or not run.calls:
        return []
    still = {finding.rule for finding in findings_in(record, position)}
    gone = {each.rule for each in findings_in(record, before) if each.severity != "note"} - still
    worst = [max((c.seconds for c in each.calls), default=0) for each in (run, record.runs[before])]
    return [
        f"The {rule} of run {before + 1} is gone: the slowest call took {duration(worst[0])}, "
        f"against {duration(worst[1])} as written."
        for rule in sorted(gone)
    ]
