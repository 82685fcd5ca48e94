"""What a run's comparisons show, as checks. A patch, a repair and a diagnosis all get these."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from jitviz.common.units import counted, listed
from jitviz.record.comparison import Comparison
from jitviz.record.departure import EqualGradients, NotCompared, Variation
from jitviz.record.handoff import HandedToTensorRT, LibTorchComparison
from jitviz.record.run import Run
from jitviz.record.verification import Check

OUTPUTS, GRADIENTS, MODES, INPUTS = "outputs", "gradients", "other modes", "unlike inputs"
_KINDS = {
    GRADIENTS: ("gradients",),
    MODES: ("mode", "flag"),
    INPUTS: ("sequence", "batch", "size", "values", "mask"),
}
NOTHING_TO_COMPARE = ("no original", "nothing")


def outputs_check(
    run: Run, compared: Sequence[Comparison], theirs: str, required: Collection[str] = ()
) -> Check:
    """Of the script's own calls: their results, their inputs afterwards and the module's state.

    `theirs` is such as "eager's outputs". Each of the `required` callables needs an equal call.
    """
    examples = [row for row in run.observed(Variation) if row.kind == "example"]
    for call in (c for c in compared if c.verdict == "differs" and c.aspect != "gradients"):
        return Check(OUTPUTS, "failed", f"In call {call.index} of {call.callable}, {call.detail}.")
    for row in (row for row in examples if row.is_wrong):
        return Check(OUTPUTS, "failed", f"For {_input_of(row)}, {_fault_of(row)}.")
    equal = [call for call in compared if call.verdict == "equal"]
    doubts = [c for c in compared if c.verdict in ("not comparable", "eager raises")]
    unseen = set(required) - {call.callable for call in equal}
    unseen -= {call.callable for call in doubts if call.aspect in NOTHING_TO_COMPARE}
    blocking = [call for call in doubts if call.callable in unseen]
    if equal and not unseen:
        rest = f" The others were not compared: {_why(doubts[0])}." if doubts else ""
        return Check(
            OUTPUTS, "passed", f"It gives {theirs} in {counted(len(equal), 'call')}.{rest}"
        )
    if not doubts and any(row.verdict == "equal" for row in examples) and not _has_calls(run):
        return Check(OUTPUTS, "passed", f"It gives {theirs} for an example.")
    if equal and not blocking:
        detail = f"{min(unseen)} was not compared: no call of the original matches."
        return Check(OUTPUTS, "unchecked", detail)
    if doubts:
        call = (blocking or doubts)[0]
        return Check(OUTPUTS, "unchecked", f"{call.callable} was not compared: {_why(call)}.")
    reasons = (failure.reason.rstrip(".") for failure in run.observed(NotCompared))
    usual = "no call of the original matches" if _has_calls(run) else "the script calls no model"
    way_out = "" if _has_calls(run) else " Call it once, with a real input."
    return Check(OUTPUTS, "unchecked", f"Nothing was compared: {next(reasons, usual)}.{way_out}")


def gradient_checks(run: Run, compared: Sequence[Comparison]) -> Iterator[Check]:
    """There is none for a model that is run without grad."""
    for call in (c for c in compared if (c.verdict, c.aspect) == ("differs", "gradients")):
        yield Check(GRADIENTS, "failed", f"In call {call.index} of {call.callable}, {call.detail}.")
        return
    rows = [row for row in run.observed(Variation) if row.kind in _KINDS[GRADIENTS]]
    for row in (row for row in rows if row.is_wrong):
        yield Check(GRADIENTS, "failed", f"With grad on, {_fault_of(row)}.")
        return
    if run.observed(EqualGradients) or any(row.verdict == "equal" for row in rows):
        yield Check(GRADIENTS, "passed", "It gives eager's gradients.")


def variation_checks(rows: Sequence[Variation], may_refuse_sizes: bool) -> Iterator[Check]:
    """Of the calls that jitviz made up. To refuse a size misleads nobody, if that is expected."""
    for name in (MODES, INPUTS):
        own = [row for row in rows if row.kind in _KINDS[name]]
        wrong = (
            r for r in own if (r.is_silent_or_not_about_size if may_refuse_sizes else r.is_wrong)
        )
        equal = list(dict.fromkeys(row.label for row in own if row.verdict == "equal"))
        left = [row for row in own if row.verdict in ("not tried", "not comparable")]
        if row := next(wrong, None):
            yield Check(name, "failed", f"For {_input_of(row)}, {_fault_of(row)}.")
        elif equal:
            what = listed(equal) if name == MODES else counted(len(equal), "other input")
            yield Check(name, "passed", f"It is right for {what}.")
            if untried := sum(row.verdict == "not tried" for row in own):
                yield Check(
                    name, "unchecked", f"{counted(untried, 'more input')} could not be tried."
                )
        elif left:
            why = left[0].detail or "there was no time to try them"
            yield Check(name, "unchecked", f"No {name} were compared: {why}.")


def libtorch_checks(run: Run) -> Iterator[Check]:
    compared = run.observed(LibTorchComparison)
    if wrong := next((call for call in compared if call.verdict == "differs"), None):
        yield Check("C++", "failed", f"From C++, {wrong.detail}.")
    elif equal := sum(call.verdict == "equal" for call in compared):
        detail = f"From C++ it gives Python's outputs in {counted(equal, 'call')}."
        yield Check("C++", "passed", detail)
    elif compared:
        detail = f"Its outputs from C++ were not compared with Python's: {compared[0].detail}."
        yield Check("C++", "unchecked", detail)


def tensorrt_checks(run: Run) -> Iterator[Check]:
    for handed in run.observed(HandedToTensorRT)[:1]:
        why = "its outputs were not compared" if handed.has_run else "TensorRT itself did not run"
        yield Check("TensorRT", "unchecked", f"Only what TensorRT is given was checked: {why}.")


def without_a_pass(checks: Sequence[Check]) -> list[Check]:
    """Those that are unchecked as a whole, and not just in part."""
    passed = {check.name for check in checks if check.result == "passed"}
    return [c for c in checks if c.result == "unchecked" and c.name not in passed]


def has_one_path(run: Run) -> bool:
    """Whether a model of it holds only what its example did."""
    return any(build.kind == "trace" or build.is_an_export for build in run.builds)


def _has_calls(run: Run) -> bool:
    return any(call.origin == "script" for call in run.calls)


def _why(call: Comparison) -> str:
    return ("eager raises " if call.verdict == "eager raises" else "") + call.detail.rstrip(".")


def _input_of(row: Variation) -> str:
    is_a_switch = row.kind in _KINDS[MODES] or not row.inputs
    return row.label if is_a_switch else f"{row.label}, ({row.inputs})"


def _fault_of(row: Variation) -> str:
    return ("it raises " if row.verdict == "raises" else "") + row.detail.rstrip(".")
