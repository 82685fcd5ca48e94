"""What an investigation did not finish or could not see. With a gap, it never reads as healthy."""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.analysis.contention import contended_calls
from jitviz.analysis.endings import ending_of, gist
from jitviz.analysis.lack_of_cuda import is_the_stand_ins_error
from jitviz.analysis.workload import STALL_SECONDS, excess_seconds
from jitviz.common.units import counted, duration
from jitviz.record.departure import NotCompared, Reference, reference_in
from jitviz.record.finding import is_fault
from jitviz.record.phases import OPTIMIZER
from jitviz.record.profile import Profile
from jitviz.record.record import Record
from jitviz.record.remedy import STOPPED_EARLY, Remedy
from jitviz.record.run import Run
from jitviz.record.settings import overrides

_SOME_OPTIMIZING = 0.2
_UNDECIDED = ("not comparable", "eager raises")


def gaps_in(record: Record, position: int | None) -> list[str]:
    """The gaps of one run and its diagnosis. For None, those of the graph that was checked."""
    if position is None:
        warnings = record.checked.graph.warnings if record.checked else ()
        return [f"Only a part of the graph was checked. {' '.join(warnings)}"] if warnings else []
    run = record.runs[position]
    if run.outcome == "running":
        return []
    faults = {each.rule for each in record.findings if each.run == position and is_fault(each)}
    return [
        *_early_end(run, faults),
        *run.gaps,
        *_doubtful_warm_up(run, faults),
        *_unfinished_comparison(run, record.comparison_for(position)),
        *_untried(record, position),
    ]


def all_gaps(record: Record) -> list[str]:
    """Where there are several runs, each gap names its own."""
    own = [at for at, run in enumerate(record.runs) if run.baseline is None]
    if len(own) < 2:
        return gaps_in(record, next(iter(own), None))
    return [
        f"Run {at + 1} ({record.runs[at].conditions}): {gap}"
        for at in own
        if not was_replaced(record, at)
        for gap in gaps_in(record, at)
    ]


def was_replaced(record: Record, position: int) -> bool:
    """Whether it was stopped for a later run, and nothing is unknown for the lack of it.

    The script as written must have been seen to its end in some other run.
    """
    run, own = record.runs[position], [r for r in record.runs if r.baseline is None]
    ended = [other for other in own if other.outcome not in ("stopped", "running")]
    if not _was_stopped(run) or run is own[-1] or run.purpose != "replay":
        return False
    is_a_try = bool(overrides(run.settings) or run.patch)
    return any(is_a_try or (o.is_like(run) and o.settings == run.settings) for o in ended)


def _untried_remedies(record: Record, baseline: int) -> list[Remedy]:
    """The remedies that Stop interrupted, or came before."""
    own = (r for r in record.remedies if r.baseline == baseline and r.verdict == "not tried")
    return [
        r
        for r in own
        if r.reason == STOPPED_EARLY or (r.has_a_run and _was_stopped(record.runs[r.run]))
    ]


def _was_stopped(run: Run) -> bool:
    return run.outcome == "stopped" and not run.was_skipped


def _early_end(run: Run, faults: set[str]) -> Iterator[str]:
    where = f"during {run.unfinished}" if run.unfinished else f"after {_calls_of(run)}"
    if run.was_skipped:
        yield "It was not run."
    elif run.failure and is_the_stand_ins_error(run):
        at = f" at {run.failure.location}" if run.failure.location else ""
        yield (
            f"The script needs a real GPU{at}, so the CPU cannot show the rest of it. "
            f"It raised {gist(run.failure)}"
        )
    elif run.outcome == "stopped":
        yield f"The run was stopped {where}, so the rest of it was not seen."
    elif run.outcome == "timed-out" and "hang" not in faults:
        yield f"The time limit ended the run {where}, so the rest of it was not seen."
    elif run.purpose == "check" and run.outcome != "finished":  # no rule about runs was applied
        yield f"Only the graphs made before the script ended were checked. {ending_of(run)}"


def _calls_of(run: Run) -> str:
    return counted(len(run.calls), "call") if run.calls else duration(run.seconds)


def _doubtful_warm_up(run: Run, faults: set[str]) -> Iterator[str]:
    """Waiting for a core is left out of a stall, and on a busy machine that can hide a real one."""
    if run.purpose == "check" or "warmup-stall" in faults or not contended_calls(run):
        return
    excess = excess_seconds(run)
    for name, calls in run.calls_by_callable.items():
        early = [c for c in calls[: calls[0].warm_up_calls] if c.id not in run.compiling_calls]
        lost = sum(excess.get(call.key, 0.0) for call in early)
        profile = Profile.merged(map(run.profile_of, early))
        is_cleared = profile and profile.share(*OPTIMIZER, "unknown") < _SOME_OPTIMIZING
        if lost >= STALL_SECONDS and not is_cleared:
            yield (
                f"The first calls of {name} lost {duration(lost)}, but the machine was too busy "
                "to tell whether that is a stall."
            )


def _unfinished_comparison(run: Run, comparing: Run | None) -> Iterator[str]:
    if comparing is None or comparing.outcome == "running":
        return
    if comparing.was_skipped:
        why = "" if comparing.notes[0] in run.gaps else f" {comparing.notes[0]}"
        yield f"Nothing was compared with eager.{why}"
    elif comparing.outcome not in ("finished", run.outcome):
        yield f"The comparison with eager did not finish. {ending_of(comparing)}"
    for each in comparing.observed(NotCompared):
        yield f"The {each.what} could not be compared with eager's: {each.reason.rstrip('.')}."
    is_idle = comparing.outcome == "finished" and comparing.observed(Reference)
    if is_idle and not any(each.verdict in ("equal", "differs") for each in comparing.comparisons):
        yield f"No call could be compared with {reference_in(comparing)}."
    elif is_idle and (left := [c for c in comparing.comparisons if c.verdict in _UNDECIDED]):
        yield (
            f"{counted(len(left), 'call')} could not be compared with {reference_in(comparing)}, "
            f"the first being call {left[0].index}: {left[0].detail.rstrip('.')}."
        )
    yield from (gap for gap in comparing.gaps if gap not in run.gaps)


def _untried(record: Record, baseline: int) -> Iterator[str]:
    if untried := _untried_remedies(record, baseline):
        names = "; ".join(each.label for each in untried)
        yield f"The diagnosis was stopped. These remedies were not tried: {names}."
