"""What was and was not checked of a run of the script, and the status that follows from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitviz.analysis.contention import contended_calls
from jitviz.common.units import counted
from jitviz.record.departure import Untried, Variation, outputs_of
from jitviz.record.finding import is_fault
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.stand_in import cpu_stood_in
from jitviz.record.verification import Check, Status, first_with, worst
from jitviz.verify import evidence

MODEL = "compiled model"
_MAX_UNTRIED = 3


class Verification(NamedTuple):
    checks: list[Check]
    missing: Check | None = None
    """One that was promised, and could not be made."""


def verification_of(record: Record, position: int | None) -> Verification:
    """Only a diagnosis promises to see a compiled model and to compare it."""
    run = None if position is None else record.runs[position]
    if position is None or run is None or run.purpose == "check":
        detail = "Only the graphs were checked, not the outputs or times."
        return Verification([Check(evidence.OUTPUTS, "unchecked", detail)])
    if run.outcome != "finished":
        return Verification([])
    is_promised = was_diagnosed(record, position)
    if not run.calls and not run.builds:
        detail = "No compiled model was seen. The script must compile one and call it itself."
        unseen = Check(MODEL, "unchecked", detail)
        return Verification([unseen], unseen if is_promised else None)
    comparing = compared_run(record, position)
    compared = [call for call in comparing.comparisons if call.against == "eager"]
    rows = comparing.observed(Variation)
    called = {call.callable for call in run.calls if call.origin == "script" and call.returned}
    outputs = evidence.outputs_check(comparing, compared, outputs_of(comparing), called)
    has_an_original = record.subject.kind != "model" or comparing is not run
    if comparing is run and not compared and not rows and called:
        how = "A diagnosis does that." if has_an_original else "That needs the nn.Module."
        outputs = Check(outputs.name, "unchecked", f"The outputs were not compared. {how}")
    is_possible = called - {c.callable for c in compared if c.aspect in evidence.NOTHING_TO_COMPARE}
    is_missing = is_promised and has_an_original and is_possible and outputs.result == "unchecked"
    checks = [outputs, *evidence.gradient_checks(comparing, compared)]
    varied = list(evidence.variation_checks(rows, True))
    # Its own example says little of a trace.
    unvaried = evidence.without_a_pass(varied) if is_promised and evidence.has_one_path(run) else []
    untried = list(map(_untried_check, comparing.observed(Untried)[:_MAX_UNTRIED]))
    untried += evidence.tensorrt_checks(run)
    missing = outputs if is_missing else next(iter([*untried, *unvaried]), None)
    checks += [*varied, *evidence.libtorch_checks(run), *untried, *_limits_of(run)]
    return Verification(checks, missing)


def status_of(
    verification: Verification, steps: Sequence[Remedy], has_faults: bool, has_gaps: bool
) -> Status:
    """`steps` are the remedies whose patches led to the text that was run."""
    if has_gaps or has_faults:
        return "incomplete" if has_gaps else "faulty"
    missing = verification.missing
    has_given_up = missing and missing.name == MODEL and any(step.gives_up for step in steps)
    own: Status = "unchecked" if missing and not has_given_up else "healthy"
    return worst([own, *(step.status for step in steps)])


def first_unchecked(verification: Verification, steps: Sequence[Remedy]) -> str:
    """Why the status is `unchecked`."""
    checks = (first_with("unchecked", step.checks) for step in steps)
    found = next(filter(None, (*checks, verification.missing)), None)
    return found.detail if found else "The outputs were not compared with the original's."


def compared_run(record: Record, position: int) -> Run:
    """The run that has this one's comparisons. For a patch, the remedy's run had the same text."""
    run = record.runs[position]
    same = (each for each in record.runs if each.is_like(run) and each.settings == run.settings)
    twin = next((each for each in same if run.patch and each.comparisons), run)
    return record.comparison_for(position) or (run if run.comparisons else twin)


def was_diagnosed(record: Record, position: int) -> bool:
    """An error that no edit fits leaves no run or remedy behind, but only a diagnosis seeds."""
    has_remedies = any(each.baseline == position for each in record.remedies)
    is_seeded = record.runs[position].setup.seeded
    return has_remedies or (is_seeded and not was_only_compared(record, position))


def was_only_compared(record: Record, position: int) -> bool:
    """As Run does in a received file. A diagnosis would have listed the remedies on offer."""
    faults = (each for each in record.findings if each.run == position and is_fault(each))
    is_listed = any(remedy.baseline == position for remedy in record.remedies)
    is_tried = any((run.baseline, run.purpose) == (position, "remedy") for run in record.runs)
    offers = any(each.settings not in (None, record.runs[position].settings) for each in faults)
    return offers and not is_listed and not is_tried


def _untried_check(untried: Untried) -> Check:
    if untried.why:
        return Check("runtime", "unchecked", untried.why)
    if untried.site:
        detail = (
            f"The graph keeps one side of the branch at {untried.site}, and no input took the "
            "other. Call it with one that does. Or script that part, or export it with torch.cond."
        )
        return Check("branches", "unchecked", detail)
    detail = (
        f"Each call of {untried.callable} changes `{untried.attribute}`, which the compiled model "
        "keeps fixed. If the outputs depend on it, keep it in a buffer."
    )
    return Check("state", "unchecked", detail)


def _limits_of(run: Run) -> Iterator[Check]:
    if raised := sum(call.raised and call.origin == "script" for call in run.calls):
        detail = f"The script caught an error in {counted(raised, 'call')}."
        yield Check("caught errors", "unchecked", detail)
    if cpu_stood_in(run):
        yield Check("GPU", "unchecked", "The CPU cannot show what only a GPU does.")
    if contended_calls(run):
        yield Check("times", "unchecked", "The machine was busy, so the timings cannot be trusted.")
