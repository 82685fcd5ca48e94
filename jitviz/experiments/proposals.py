"""Try the patches that the rules propose for their findings, until one is shown to work.

An error may hide another. So an edit that gets further is kept, and the next is made on top of it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

from jitviz.experiments.ledger import Ledger
from jitviz.experiments.proposal_verdicts import ProposalTest
from jitviz.experiments.steps import NOT_STARTED, Experiment, Step, attempt
from jitviz.patches.causes import Cause
from jitviz.patches.draft import Draft
from jitviz.patches.switches import switch_edits
from jitviz.record.finding import Finding, is_fault
from jitviz.record.record import Record
from jitviz.record.remedy import STOPPED_EARLY, Remedy
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.rules.case import Case
from jitviz.rules.registry import findings_of, rule_named
from jitviz.runner.job import RunSpec

MAX_FAULTS = 4
MAX_TRIALS = 10
"""For one fault."""
_PATIENCE = 3.0


def try_proposals(ledger: Ledger, baseline: int, serving: RunSpec) -> Experiment[None]:
    draft = ledger.draft_of(ledger.record.runs[baseline])
    own = (each for each in ledger.record.findings if each.run == baseline and is_fault(each))
    faults = [each for each in own if rule_named(each.rule).edits]
    for fault in faults[:MAX_FAULTS]:
        if draft and not ledger.record.cure_of(fault):
            search = _Search(ledger, baseline, fault, draft, serving)
            yield from search.go_on(ledger.record, baseline, fault, draft, ())


class _Search:
    def __init__(
        self, ledger: Ledger, baseline: int, fault: Finding, draft: Draft, serving: RunSpec
    ) -> None:
        self._ledger, self._baseline = ledger, baseline
        self._test = ProposalTest(ledger.record, baseline, fault, draft)
        self._spec = dataclasses.replace(serving, purpose="remedy", eager=True, graphs=True)
        self._trials = itertools.count()

    def go_on(
        self, source: Record, position: int, fault: Finding, draft: Draft, taken: tuple[Cause, ...]
    ) -> Experiment[bool]:
        """Tells whether the search is over."""
        case = Case(source, position, rule_named(fault.rule).frontend)
        for cause, edited in _proposals(case, fault, draft):
            if (number := next(self._trials)) >= MAX_TRIALS:
                return True
            causes = (*taken, cause)
            titles = [self._test.baseline.patch.title] if self._test.baseline.patch else []
            patch = edited.patch(", ".join([*titles, *(each.reason for each in causes)]))
            if any(
                r.edit == patch and r.baseline == self._baseline
                for r in self._ledger.record.remedies
            ):
                continue
            # A cure must be shown in a new process. So the likeliest starts there.
            spec = dataclasses.replace(self._spec, patch=patch, is_trial=number > 0)
            step = Step(Settings(), spec, f"trying {cause.reason}", None, _PATIENCE)
            run = yield from attempt(step)
            record, remedy = self._judged(run, edited, causes)
            if remedy.verdict == "cure" and run.setup.was_forked:
                spec = dataclasses.replace(spec, is_trial=False)
                run = yield from attempt(
                    Step(Settings(), spec, "verifying the patch", None, _PATIENCE)
                )
                record, remedy = self._judged(run, edited, causes)
            if run.outcome == "stopped":
                at = self._baseline
                is_blocked = run.was_skipped and run.notes[0] != NOT_STARTED
                reason = remedy.reason if is_blocked else STOPPED_EARLY
                self._ledger.add_remedy(dataclasses.replace(remedy, run=at, reason=reason))
                return True
            later = self._test.next_error(findings_of(record, remedy.run), edited, fault, draft)
            if later and remedy.verdict != "cure":
                if (yield from self.go_on(record, remedy.run, later, edited, causes)):
                    return True
                record, remedy = self._judged(run, edited, causes)  # it comes after those now
            self._ledger.add(run)
            self._ledger.add_remedy(remedy)
            if remedy.verdict == "cure":
                return True
        return False

    def _judged(self, run: Run, edited: Draft, causes: tuple[Cause, ...]) -> tuple[Record, Remedy]:
        record = self._ledger.record
        record = dataclasses.replace(record, runs=(*record.runs, run))
        return record, self._test.judge(record, edited, any(each.gives_up for each in causes))


def _proposals(case: Case, fault: Finding, draft: Draft) -> Iterator[tuple[Cause, Draft]]:
    """The toggles of the run are written in too, since a patch runs with no override."""
    settings, propose = case.run.settings, rule_named(fault.rule).edits
    toggles = switch_edits(draft, case.run, settings) if overrides(settings) else []
    for cause in propose(case, fault, draft) if propose and toggles is not None else ():
        own = list(cause.edits)
        others = [t for t in toggles or () if not any(t.start == e.start < e.end for e in own)]
        if own and (edited := draft.with_edits([*others, *own], [cause.cost])):
            yield cause, edited
