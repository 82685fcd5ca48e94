"""From an error to a patch: edit what is wrong, run again, and go on until nothing is.

Errors hide one another, so only retrying finds them all. The trials are forks and stay out of the
record. The last text is run once more in a new process, against the original's eager outputs.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from jitviz.analysis.errors import open_error
from jitviz.cleanup.scratch import Scratch
from jitviz.common.units import counted
from jitviz.experiments.explaining import causes_in, editors_for, explanation_of
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.patch_verdicts import judge_patch
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.patches.annotations import SeenTypes, TypeReport
from jitviz.patches.causes import Cause, Evidence
from jitviz.patches.draft import Draft
from jitviz.record.finding import is_fault
from jitviz.record.observation import Explanation
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.rules.registry import rule_named
from jitviz.runner.job import RunSpec

MAX_TRIALS = 40
_TRIAL_CALLS = 200


def repair_errors(ledger: Ledger, baseline: int, serving: RunSpec) -> Experiment[None]:
    run = ledger.record.runs[baseline]
    faults = (each for each in ledger.record.findings if each.run == baseline and is_fault(each))
    rules = [rule_named(each.rule) for each in faults]
    has_an_error = any(rule.symptom == "error" and not rule.edits for rule in rules)
    draft = ledger.draft_of(run) if has_an_error and editors_for(run) else None
    if draft and (run.other_spans or run.observed(Explanation)):
        with contextlib.ExitStack() as folders:
            yield from _Repair(ledger, baseline, draft, serving, folders).run()


class _Repair:
    def __init__(
        self,
        ledger: Ledger,
        baseline: int,
        draft: Draft,
        serving: RunSpec,
        folders: contextlib.ExitStack,
    ) -> None:
        self._ledger, self._baseline, self._start = ledger, baseline, draft
        self._spec = dataclasses.replace(serving, purpose="remedy")
        self._folders = folders
        self._explanations: list[Explanation] = []
        self._reference_folder = ""
        self._was_stopped = False

    def run(self) -> Experiment[None]:
        first = Evidence(self._ledger.record.runs[self._baseline], self._start)
        first = yield from self._with_reference(first, self._start)
        folder = self._reference_folder
        last, edited, is_whole = yield from self._edit_and_retry(first)
        if edited and (yield from self._verify(last, counted(edited, "edit"), is_whole)):
            return
        self._reference_folder = folder
        ways = (editor.other_way(first) for editor in editors_for(first.run))
        way = next(filter(None, ways), None)
        draft = way and self._start.with_edits(way.edits, [way.cost])
        if way and draft and not self._was_stopped:
            run = yield from self._trial(draft, way.reason)
            last, _, is_whole = yield from self._edit_and_retry(
                dataclasses.replace(first, run=run, draft=draft), explains=False
            )
            yield from self._verify(last, way.reason, is_whole)
        if self._was_stopped and not self._ledger.record.runs[self._baseline].gaps:
            self._ledger.add_gap(self._baseline, "The search for a patch was stopped early.")

    def _edit_and_retry(
        self, evidence: Evidence, explains: bool = True
    ) -> Experiment[tuple[Evidence, int, bool]]:
        """Gives the last state with honest edits only, their number, and whether that is all."""
        honest, count, is_whole = evidence, 0, True
        tried: set[object] = set()
        intended = self._start  # the original, with only those edits that should change outputs
        for _ in range(MAX_TRIALS):
            causes = causes_in(evidence)
            if explains:
                self._explain(causes, evidence.draft)
            # An edit that is proposed for the same text again has not helped.
            fresh = [each for each in causes if _identity(each, evidence.draft) not in tried]
            tried.update(_identity(each, evidence.draft) for each in fresh)
            draft, taken = _with_edits_of(fresh, evidence.draft)
            if not taken and explains:
                bypasses = [dataclasses.replace(each, edits=each.bypass) for each in fresh]
                draft, taken = _with_edits_of(bypasses, evidence.draft)
                is_whole = is_whole and not taken
            if not taken or self._was_stopped:
                break
            changes = [edit for each in taken if each.changes_outputs for edit in each.edits]
            if is_whole and changes:
                moved = evidence.draft.moved_to(intended, changes)
                intended = (intended.with_edits(moved) if moved else None) or draft
                evidence = yield from self._with_reference(evidence, intended)
            evidence = dataclasses.replace(evidence, draft=draft)
            count += len(taken) if is_whole else 0
            run = yield from self._trial(draft, f"trying {counted(count, 'edit')}")
            evidence = dataclasses.replace(evidence, run=run)
            honest = evidence if is_whole else honest
            error = open_error(run)
            if not is_whole and not (error and error.failure.span in run.builds):
                break  # what a bypass does when it is called says nothing
        return honest, count, is_whole

    def _explain(self, causes: Sequence[Cause], draft: Draft) -> None:
        known = {(each.location, each.reason) for each in self._explanations}
        new = dict.fromkeys(explanation_of(each, draft, self._start) for each in causes)
        self._explanations += [each for each in new if (each.location, each.reason) not in known]
        self._ledger.explain(self._baseline, self._explanations)

    def _with_reference(self, evidence: Evidence, draft: Draft) -> Experiment[Evidence]:
        """Run that text with nothing compiled, for the outputs to match and the types."""
        scratch = self._folders.enter_context(contextlib.closing(Scratch()))
        self._reference_folder = str(scratch.path)
        patch = draft.patch("")
        spec = dataclasses.replace(
            self._spec,
            patch=patch if patch.files else None,
            eager_reference=self._reference_folder,
            is_trial=True,
        )
        step = Step(
            Settings(), spec, "running it with nothing compiled", precedes_a_new_process=True
        )
        run = yield from self._attempt(step)
        report = next(iter(run.observed(TypeReport)), None)
        return dataclasses.replace(evidence, reference=run, types=SeenTypes(draft, report))

    def _trial(self, draft: Draft, doing: str) -> Experiment[Run]:
        spec = dataclasses.replace(self._checking(draft, doing), is_trial=True, surveys=True)
        early = len(self._ledger.record.runs[self._baseline].calls) + _TRIAL_CALLS
        short = dataclasses.replace(spec, max_calls=early)
        run = yield from self._attempt(Step(Settings(), short, doing))
        if run.ended_early and run.ended_early.calls == early:  # it may be the last, so it counts
            whole = dataclasses.replace(spec, is_trial=False)
            return (yield from self._attempt(Step(Settings(), whole, doing)))
        return run

    def _verify(self, last: Evidence, title: str, is_whole: bool) -> Experiment[bool]:
        """Add the remedy, and tell whether it is a cure. Only a new process can show one."""
        earlier = self._ledger.record.runs[self._baseline].patch
        spec = self._checking(last.draft, f"{earlier.title}, {title}" if earlier else title)
        run, record = dataclasses.replace(last.run, patch=spec.patch), self._ledger.record
        remedy = judge_patch(record, self._baseline, run, last.reference)
        if is_whole and remedy.verdict == "cure" and run.setup.was_forked:
            run = yield from self._attempt(Step(Settings(), spec, "verifying the patch"))
            remedy = judge_patch(record, self._baseline, run, last.reference)
        self._ledger.add(run)
        self._ledger.add_remedy(remedy)
        return remedy.verdict == "cure"

    def _checking(self, draft: Draft, title: str) -> RunSpec:
        patch = draft.patch(title)
        return dataclasses.replace(self._spec, patch=patch, expect_reference=self._reference_folder)

    def _attempt(self, step: Step) -> Experiment[Run]:
        run = yield from attempt(step)
        self._was_stopped |= run.outcome == "stopped"
        return run


def _identity(cause: Cause, draft: Draft) -> object:
    source = draft.source(cause.file) if cause.file else None
    line = source.lines[cause.line - 1] if source and cause.line else ""
    return cause.reason, cause.module, line, tuple(edit.text for edit in cause.edits)


def _with_edits_of(causes: Sequence[Cause], draft: Draft) -> tuple[Draft, list[Cause]]:
    """As many as go together. The others will come up again in the next trial."""
    edited = draft
    taken: list[Cause] = []
    for cause in causes:
        wanted = [*taken, cause]
        edits = [edit for each in wanted for edit in each.edits]
        is_new = {*cause.edits} - {edit for each in taken for edit in each.edits}
        if is_new and (result := draft.with_edits(edits, [each.cost for each in wanted])):
            edited, taken = result, wanted
    return edited, taken
