"""A diagnosis as rows: the run as it was, and each remedy against it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from jitviz.analysis.endings import ending_of
from jitviz.analysis.releases import faults_of
from jitviz.analysis.workload import excess_seconds, steady_of
from jitviz.common.units import counted, duration, listed
from jitviz.record.departure import Variation
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.render.report.diffs import DiffLine, diff_lines
from jitviz.rules.registry import rule_named
from jitviz.verify.status import was_only_compared

_SIGNS = {"cure": "✓", "workaround": "▲", "unchecked": "?", "helps": "◐", "not tried": "–"}


@dataclass(frozen=True)
class RemedyRow:
    label: str
    worst: str
    warm_up: str
    steady: str
    outputs: str = ""
    remedy: Remedy | None = None
    """None for the run that is to be cured."""
    is_about_time: bool = True

    @property
    def times(self) -> dict[str, str]:
        """By column. Beside any other kind of fault they would be noise, and pass for proof."""
        times = {"worst call": self.worst, "warm-up": self.warm_up, "steady": self.steady}
        return times if self.is_about_time else {}

    @property
    def verdict(self) -> str:
        return f"{_SIGNS.get(self.word, '✗')} {self.word}" if self.remedy else ""

    @property
    def word(self) -> str:
        """Only what fixes the script is a cure here."""
        if self.remedy is None:
            return ""
        is_lesser = self.remedy.status in ("workaround", "unchecked")
        return self.remedy.status if is_lesser else self.remedy.verdict

    @property
    def lines(self) -> list[DiffLine]:
        return diff_lines(self.remedy.edit) if self.remedy and self.remedy.edit else []

    @property
    def key(self) -> str:
        return key_of(self.remedy) if self.remedy else ""


def key_of(remedy: Remedy) -> str:
    """Names it to a button. A position would not do, since a diagnosis keeps sorting them."""
    return f"{remedy.run}/{remedy.label}"


def diagnosed(record: Record) -> int | None:
    """The position of the run that was diagnosed last."""
    served = [run.baseline for run in record.runs if run.baseline is not None]
    served = [at for at in served if not was_only_compared(record, at)]
    return max([*served, *(each.baseline for each in record.remedies)], default=None)


def remedy_rows(record: Record, baseline: int | None) -> list[RemedyRow]:
    remedies = [each for each in record.remedies if each.baseline == baseline]
    if baseline is None or not remedies:
        return []
    run = record.runs[baseline]
    is_cut = run.unfinished is not None
    worst = max((call.seconds for call in (*run.calls, *run.backward_passes)), default=None)
    warm_up = sum(excess_seconds(run).values()) if run.outcome == "finished" else None
    times = _time(worst, is_cut), _time(warm_up), _time(steady_of(run))
    faults = faults_of(record, baseline)
    is_about_time = any(rule_named(rule).is_about_time for rule in faults)
    label = run.conditions if is_about_time else f"{run.conditions} ({listed(faults)})"
    rows = [RemedyRow(label, *times)]
    rows += [_row(remedy) for remedy in remedies]
    return [replace(row, is_about_time=is_about_time) for row in rows]


def comparison_remarks(record: Record, baseline: int) -> list[str]:
    """What the comparison with eager mode showed, where that is no finding."""
    run = record.comparison_for(baseline)
    if run is None or run.outcome == "running" or run.was_skipped:  # which is a gap
        return []
    by_callable: dict[str, list[tuple[str, str]]] = {}
    for each in run.comparisons:
        if each.against == "eager":
            by_callable.setdefault(each.callable, []).append((each.verdict, each.detail))
    found = []
    for name, results in by_callable.items():
        verdicts = [verdict for verdict, _ in results]
        doubt = next((each for each in results if each[0] != "equal"), None)
        # An equal result has a detail only if it is equal in part by being NaN on both sides.
        nan = next((detail for verdict, detail in results if verdict == "equal" and detail), "")
        if nan and "differs" not in verdicts:
            calls = counted(verdicts.count("equal"), "call")
            found.append(
                f"{name} returns NaN, and so does eager: {nan}. The other values agree in {calls}."
            )
        if doubt and doubt[0] != "differs":
            why = f"eager raises {doubt[1]}" if doubt[0] == "eager raises" else doubt[1]
            some = " in some calls" if "equal" in verdicts else ""
            found.append(f"{name} is not comparable with eager{some}, because {why.rstrip('.')}.")
    return (
        found
        if by_callable or run.observed(Variation)
        else [f"Nothing was compared with eager. {ending_of(run)}"]
    )


def _row(remedy: Remedy) -> RemedyRow:
    least = remedy.cut_short
    times = _time(remedy.worst, least), _time(remedy.warm_up, least), _time(remedy.steady)
    return RemedyRow(remedy.label, *times, remedy.outputs, remedy)


def _time(seconds: float | None, is_least: bool = False) -> str:
    return "–" if seconds is None else ("> " if is_least else "") + duration(seconds)
