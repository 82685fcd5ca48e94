"""From the place where a model parts from eager to a patch. One such place may hide another.

An edit changes the eager model too. So the patched script is held against both: its own eager
mode, on the script's inputs and on others, and the outputs of the original with nothing compiled.
"""

from __future__ import annotations

import contextlib
import dataclasses

from jitviz.cleanup.scratch import Scratch
from jitviz.common.units import counted
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.experiments.verdicts import RemedyTest
from jitviz.frontends.registry import all_frontends
from jitviz.patches.draft import Draft
from jitviz.record.departure import BakedBranches, Departure, FaultPlace, Variation
from jitviz.record.finding import Finding, is_fault
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.rules.case import sentence
from jitviz.rules.registry import rule_named
from jitviz.runner.job import RunSpec

MAX_PLACES = 6
COMPARISON_PATIENCE = 3.0


def repair_departures(ledger: Ledger, baseline: int, serving: RunSpec) -> Experiment[bool]:
    """Tells whether it found a cure."""
    original, run = ledger.record.runs[baseline], ledger.record.comparison_for(baseline)
    start = ledger.draft_of(original)
    if start is None or run is None:
        return False
    spec = dataclasses.replace(serving, purpose="remedy", eager=True)
    draft, reasons = start, []
    for _ in range(MAX_PLACES):
        step = yield from _past_the_first_place(draft, run, spec)
        if step is None:
            break
        draft, run, reason = step
        reasons.append(reason)
    if not reasons or not (yield from _keeps_the_meaning(draft, serving)):
        return False
    title = reasons[0] if len(reasons) == 1 else counted(len(reasons), "edit")
    patch = draft.patch(f"{original.patch.title}, {title}" if original.patch else title)
    own = (each for each in ledger.record.findings if each.run == baseline and is_fault(each))
    faults = [f for f in own if rule_named(f.rule).symptom in ("wrong outputs", "error")]
    test = RemedyTest(ledger.record, baseline, Settings(), faults)
    spec = dataclasses.replace(spec, patch=patch, graphs=True)
    run = yield from attempt(
        Step(Settings(), spec, "verifying the patch", None, COMPARISON_PATIENCE)
    )
    position = ledger.add(run)
    remedy = _with_proof(test.judge(ledger.record, position), faults, original, run)
    ledger.add_remedy(remedy)
    return remedy.verdict == "cure"


def _places_in(run: Run) -> list[FaultPlace]:
    varied = (row.place for row in run.observed(Variation) if row.is_a_fault)
    return [*(each.place for each in run.observed(Departure)), *filter(None, varied)]


def _past_the_first_place(
    draft: Draft, run: Run, spec: RunSpec
) -> Experiment[tuple[Draft, Run, str] | None]:
    """The first edit after which that place is not at fault, with the trial that shows it."""
    editors = [each.editor() for each in all_frontends().values() if each.editor]
    for place in _places_in(run)[:1]:
        for cause in (c for editor in editors for c in editor.departure_edits(draft, run, place)):
            edited = draft.with_edits(cause.edits, [cause.cost])
            if edited is None:
                continue
            trial = dataclasses.replace(spec, patch=edited.patch(""), is_trial=True)
            doing = f"trying {cause.reason}"
            after = yield from attempt(Step(Settings(), trial, doing, None, COMPARISON_PATIENCE))
            # A number that stays a tensor may reach an `if` or `min`, which no input here flips.
            if _branches_in(after) > _branches_in(run):
                continue
            left = _places_in(after)
            is_wrong = any(
                c.verdict == "differs" and c.against == "eager" for c in after.comparisons
            )
            is_wrong |= any(row.is_a_fault for row in after.observed(Variation))
            is_clean = after.outcome == "finished" and not is_wrong
            if is_clean or (left and not any(_is_the_same(each, place) for each in left[:1])):
                return edited, after, cause.reason
    return None


def _branches_in(run: Run) -> int:
    return sum(each.count for each in run.observed(BakedBranches))


def _is_the_same(first: FaultPlace, second: FaultPlace) -> bool:
    """An edit moves the lines below it, so their text is compared."""
    texts = [each.site and each.site.text for each in (first, second)]
    return (first.kind, first.module, texts[0]) == (second.kind, second.module, texts[1])


def _keeps_the_meaning(draft: Draft, serving: RunSpec) -> Experiment[bool]:
    with contextlib.closing(Scratch()) as scratch:
        spec = dataclasses.replace(serving, is_trial=True, expect_results="")
        reference = dataclasses.replace(spec, eager_reference=str(scratch.path))
        yield from attempt(Step(Settings(), reference, "running it with nothing compiled"))
        spec = dataclasses.replace(spec, patch=draft.patch(""), expect_reference=str(scratch.path))
        run = yield from attempt(Step(Settings(), spec, "holding the patch against the original"))
    verdicts = {each.verdict for each in run.comparisons}
    return run.outcome == "finished" and "equal" in verdicts and "differs" not in verdicts


def _with_proof(remedy: Remedy, faults: list[Finding], before: Run, after: Run) -> Remedy:
    names = {name for fault in faults for name, _ in fault.calls}
    proofs = (rule_named(rule).proof(before, after, names) for rule in remedy.cures)
    sentences = [f"{sentence(each)}." for each in dict.fromkeys(proofs) if each]
    return dataclasses.replace(remedy, reason=" ".join([remedy.reason, *sentences]))
