"""The one search: try what a proposer offers, the best grade first, until the judge accepts one.

One fault may hide another. So what a candidate's run uncovers is proposed for in turn.
"""

from __future__ import annotations

import dataclasses
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from jitviz.errors import JitvizError
from jitviz.experiments.device_check import device_check
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.original import PATIENCE, Original, Originals
from jitviz.experiments.steps import NOT_STARTED, Experiment, Step, attempt, trial
from jitviz.facts.registry import frontend_named
from jitviz.patches.annotations import SeenTypes, TypeReport
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding, is_fault
from jitviz.record.observation import Observation
from jitviz.record.record import Record
from jitviz.record.remedy import STOPPED_EARLY, Remedy
from jitviz.record.run import Run
from jitviz.record.settings import DECLARED, Settings, overrides
from jitviz.rules.registry import rule_named
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, RunSpec
from jitviz.verify.edited_lines import callers, edited_lines
from jitviz.verify.judge import Change, Judge

_BY_POSITION = r"(?<!shape)(?<!size\(\))(?<=[\w)])\[-?[1-9]\]"
_CHANGES_OUTPUTS = "It gives other outputs than the original, on purpose."


@dataclass(frozen=True)
class Diagnosed:
    """Marks a remedy's run that looked for all that a diagnosis of its text would."""

    KIND: ClassVar = "diagnosed"


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """One step: some candidates' edits, or a setting, or another torch."""

    title: str
    """Of the whole change, with the steps before it."""
    candidates: Sequence[Candidate] = ()
    draft: Draft | None = None
    """The text with it. None if it is tried as an override."""
    settings: Settings | None = None
    options: Options | None = None
    is_a_bypass: bool = False
    """Whether it only gets past an error, to show what that hides. It is never offered."""

    @property
    def gives_up(self) -> bool:
        return any(candidate.gives_up for candidate in self.candidates)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """Where the search stands after some steps."""

    record: Record
    """With its run, at `position`."""
    position: int
    draft: Draft | None
    steps: tuple[tuple[Draft | None, Proposal], ...] = ()
    """Each with the text that it edits."""
    intended: Draft | None = None
    """The original with only those edits that are meant to change its outputs."""
    original: Original | None = None
    before: Attempt | None = None

    @property
    def run(self) -> Run:
        return self.record.runs[self.position]

    @property
    def is_bypassed(self) -> bool:
        return any(proposal.is_a_bypass for _, proposal in self.steps)


_Made = TypeVar("_Made")


class Proposer:
    max_trials = 10
    is_likely = True
    """Whether its first proposal is worth a new process at once. Others begin in a fork."""
    reads_the_original = False
    """Whether it needs the types that the original met, before it can propose."""
    is_about_build_errors = False
    trial_calls: int | None = None
    """How many calls show whether a trial has got any further."""
    surveys = False
    progress = ""
    """Such as ` (2 of 5)`."""

    def __init__(self, faults: Sequence[Finding]) -> None:
        self.faults = faults
        self.failures: list[str] = []
        """Notes on the edits that it lost to a bug of ours."""

    def surviving(self, make: Callable[..., Iterable[_Made]], *given: Any) -> list[_Made]:
        """What `make` gives, up to where it raises. One edit's bug must not cost the others."""
        made: list[_Made] = []
        try:
            made.extend(make(*given))
        except JitvizError:
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.failures.append(
                f"An edit was not tried, because jitviz failed to write it: {error!r} in "
                f"{place.name}. That is a bug in jitviz. Please report it."
            )
        return made

    def proposals(self, attempt: Attempt) -> Iterable[Proposal]:
        """The best first. After a step, only for what that step has uncovered."""
        raise NotImplementedError


class Search:
    def __init__(
        self, ledger: Ledger, baseline: int, serving: RunSpec, originals: Originals
    ) -> None:
        self._ledger, self._baseline, self._originals = ledger, baseline, originals
        self._serving = serving
        self._run = ledger.record.runs[baseline]
        self._start = ledger.draft_of(self._run)
        self._trials = 0
        self._is_over = self._has_a_usable = False

    def run(self, proposer: Proposer) -> Experiment[None]:
        self._trials, self._is_over, self._has_a_usable = 0, False, False
        original = (yield from self._originals.of()) if proposer.reads_the_original else None
        if original and original.run.outcome == "stopped" and not self._run.gaps:
            self._ledger.add_gap(self._baseline, "The search for a patch was stopped early.")
        start = Attempt(
            record=self._ledger.record,
            position=self._baseline,
            draft=self._start,
            original=original,
        )
        yield from self._go_on(proposer, start)
        if self._trials >= proposer.max_trials and not self._is_over:
            words = f"The search for a patch ended at its limit of {proposer.max_trials} trials."
            self._ledger.add_note(self._baseline, words)

    def _go_on(self, proposer: Proposer, before: Attempt) -> Experiment[bool]:
        """Tells whether the record got a remedy that builds on that attempt."""
        has_added, proposals = False, proposer.surviving(proposer.proposals, before)
        for words in proposer.failures:
            if words not in self._ledger.record.runs[self._baseline].notes:
                self._ledger.add_note(self._baseline, words)
        for proposal in sorted(proposals, key=lambda each: each.gives_up):
            is_a_last_resort = proposal.gives_up and not before.steps
            if self._is_over or (self._trials >= proposer.max_trials and not is_a_last_resort):
                continue
            if (proposal.gives_up and self._has_a_usable) or self._was_tried(proposal):
                continue
            now, judge = yield from self._try(proposer, before, proposal)
            remedy = judge.remedy(now.record, now.position)
            self._is_over = now.run.outcome == "stopped" and not remedy.cut_short
            goes_on = now.is_bypassed or not remedy.is_usable
            if goes_on and not self._is_over and (yield from self._go_on(proposer, now)):
                has_added = True
            elif not now.is_bypassed:
                self._add(now.run, judge, remedy)
                has_added = True
                self._has_a_usable |= remedy.is_usable
                is_the_best = proposal.gives_up or not remedy.gives_up
                self._is_over |= remedy.verdict == "cure" and is_the_best
        return has_added

    def _was_tried(self, proposal: Proposal) -> bool:
        """As for another fault. Its title may differ."""
        files = proposal.draft and proposal.settings is None and proposal.draft.patch("").files
        own = (r for r in self._ledger.record.remedies if r.baseline == self._baseline)
        return bool(files) and any(r.edit and r.edit.files == files for r in own)

    def _try(
        self, proposer: Proposer, before: Attempt, proposal: Proposal
    ) -> Experiment[tuple[Attempt, Judge]]:
        steps = (*before.steps, (before.draft, proposal))
        intended = self._intended(before, proposal)
        original = None
        if self._needs_the_original(proposer, proposal):
            patch = intended.patch("") if intended else None
            original = yield from self._originals.of(patch, proposal.options)
        change = self._change(steps, intended, original)
        judge = Judge(self._ledger.record, self._baseline, proposer.faults, change)
        is_bypassed = before.is_bypassed or proposal.is_a_bypass
        step = self._step(proposer, proposal, change, original, judge)

        def with_run(run: Run) -> tuple[Record, int]:
            record = self._ledger.record
            return dataclasses.replace(record, runs=(*record.runs, run)), len(record.runs)

        def counts(run: Run) -> bool:
            return not is_bypassed and judge.remedy(*with_run(run)).is_usable

        self._trials += 1
        rehearsed = yield from self._originals.rehearsal.of(
            step, None if proposal.settings or proposal.options else proposal.draft
        )
        if rehearsed and (rehearsed.failure or is_bypassed):
            run = rehearsed
        elif rehearsed or (proposer.is_likely and self._trials == 1):
            run = yield from attempt(step)
        else:
            run = yield from trial(step, self._run.outcome, counts, proposer.trial_calls)
        if any(rule_named(f.rule).is_about_devices for f in self._known_faults()) and (
            check := (yield from device_check(self._ledger.record, run))
        ):
            run = dataclasses.replace(run, observations=(*run.observations, check))
        if change.is_diagnosed:
            run = dataclasses.replace(
                run, observations=(*run.observations, Observation(Diagnosed.KIND, {}, False))
            )
        record, position = with_run(run)
        now = Attempt(
            record=record,
            position=position,
            draft=proposal.draft,
            steps=steps,
            intended=intended,
            original=original,
            before=before,
        )
        return now, judge

    def _add(self, run: Run, judge: Judge, remedy: Remedy) -> None:
        if run.was_skipped and run.notes[0] == NOT_STARTED:
            untried = dataclasses.replace(judge.untried(STOPPED_EARLY), edit=remedy.edit)
            self._ledger.add_remedy(untried)
        else:
            self._ledger.add_remedy(dataclasses.replace(remedy, run=self._ledger.add(run)))

    def _intended(self, before: Attempt, proposal: Proposal) -> Draft | None:
        if proposal.settings is not None:
            # It leaves the model's code alone, but may drop an example that drew random numbers.
            has_calls = any(call.origin == "script" for call in self._run.calls)
            is_meant_to = any(
                DECLARED[name].changes_outputs for name in overrides(proposal.settings)
            )
            return proposal.draft if is_meant_to and has_calls else None
        meant = (each for each in proposal.candidates if each.changes_outputs)
        edits = [edit for candidate in meant for edit in candidate.edits]
        so_far = before.intended or self._start
        if not edits or before.is_bypassed or before.draft is None or so_far is None:
            return before.intended
        moved = before.draft.moved_to(so_far, edits)
        return (so_far.with_edits(moved) if moved else None) or proposal.draft

    def _needs_the_original(self, proposer: Proposer, proposal: Proposal) -> bool:
        """A switch that leaves the outputs alone is held against the run that it is to cure."""
        if self._start is None:
            return False
        if proposal.settings is None:
            return True
        if proposal.draft is None and proposal.settings.trace_training is not None:
            return False  # as an override, it does not reach a run with nothing compiled
        is_fatal = any(rule_named(f.rule).symptom in ("hang", "crash") for f in proposer.faults)
        return is_fatal or self._needs_eager(proposer, proposal)

    def _needs_eager(self, proposer: Proposer, proposal: Proposal) -> bool:
        """Where the outputs are meant to change, eager mode says whether they did so rightly."""
        rules = [rule_named(fault.rule) for fault in proposer.faults]
        before, now = overrides(self._run.settings), overrides(proposal.settings or Settings())
        changed = (DECLARED[name] for name, value in now.items() if before.get(name) != value)
        return any(rule.needs_eager or rule.symptom == "error" for rule in rules) or any(
            declared.changes_outputs for declared in changed
        )

    def _change(
        self,
        steps: Sequence[tuple[Draft | None, Proposal]],
        intended: Draft | None,
        original: Original | None,
    ) -> Change:
        last, recorded = steps[-1][1], intended or self._start
        taken = [(draft, candidate) for draft, step in steps for candidate in step.candidates]
        given_up = [candidate.gives_up for _, candidate in taken]
        given_up += [_given_up_by(last.settings)] if last.settings else []
        if intended and original and _is_noticed(original.run, intended):
            given_up += [c.cost or _CHANGES_OUTPUTS for _, c in taken if c.changes_outputs]
        edited = [
            line
            for draft, candidate in taken
            if draft and recorded
            for edits in (
                callers(draft, candidate.edits),
                () if candidate.is_safe else candidate.edits,
            )
            for line in edited_lines(draft, edits, recorded, self._run)
        ]
        return Change(
            settings=last.settings or Settings(),
            is_a_switch=last.settings is not None,
            release=(last.options and last.options.torch_version) or "",
            gives_up=" ".join(dict.fromkeys(filter(None, given_up))),
            is_safe=not edited and all(candidate.is_safe for _, candidate in taken),
            edited=edited,
            drafts=(self._start, last.draft) if self._start and last.draft else None,
            original=original and original.run,
            is_diagnosed=self._originals.rehearsal.is_set_up_slow
            and not any(given_up)
            and not last.settings,
        )

    def _step(
        self,
        proposer: Proposer,
        proposal: Proposal,
        change: Change,
        original: Original | None,
        judge: Judge,
    ) -> Step:
        rules = [rule_named(fault.rule) for fault in self._known_faults()]
        titles = [self._run.patch.title] if self._run.patch else []
        patch = proposal.draft and proposal.draft.patch(", ".join([*titles, proposal.title]))
        is_about_errors = proposer.is_about_build_errors
        needs_twin = self._needs_eager(proposer, proposal) and not is_about_errors
        # Where constants are guarded, unlike calls would only try the unchanged Python.
        is_guarded = all(frontend_named(name).guards_constants for name in self._run.frontends)
        unlike: Any = "all" if change.edited and not change.gives_up else "calls"
        compares = Compares(
            earlier="" if original else self._serving.compares.earlier,
            original=original.folder if original else "",
            unlike=unlike if original and (change.edited or not is_guarded) else "",
            twin=(needs_twin or change.is_diagnosed) and self._ledger.has_eager,
            as_a_diagnosis=change.is_diagnosed,
            branches=not change.is_a_switch,
        )
        reads_graphs = any(r.looks_at == "graph" or r.needs_graphs or r.edits for r in rules)
        spec = dataclasses.replace(
            self._serving,
            purpose="remedy",
            patch=patch or self._run.patch,
            compares=compares,
            graphs=reads_graphs
            or change.is_diagnosed
            or not (change.is_a_switch or is_about_errors),
            surveys=proposer.surveys,
        )
        # A patch runs with no override, unless those are what make the fault show.
        is_fatal = any(rule_named(f.rule).symptom in ("hang", "crash") for f in proposer.faults)
        runtime = Settings(runtime=self._run.settings.runtime)  # which no line can choose
        kept = self._run.settings if is_fatal and not change.is_a_switch else runtime
        settings = kept if patch else proposal.settings or Settings()
        patience = PATIENCE if compares.twin or original else 1.0
        doing = f"trying {proposal.title}{proposer.progress}"
        return Step(settings, spec, doing, judge.is_hopeless, patience, proposal.options)

    def _known_faults(self) -> list[Finding]:
        return [f for f in self._ledger.record.findings if f.run == self._baseline and is_fault(f)]


def _is_noticed(run: Run, draft: Draft) -> bool:
    """An output that is left out changes nothing for a program that never asks for it."""
    differing = [each for each in run.comparisons if each.verdict == "differs"]
    if not differing or any(each.aspect != "fewer keys" for each in differing):
        return bool(differing)
    keys = (key for each in differing for key in re.findall(r"\['(.*?)'\]", each.detail))
    named = "|".join([*map(re.escape, keys), "to_tuple"])
    sources = SeenTypes(draft, next(iter(run.observed(TypeReport)), None)).sources(draft)
    texts = (source.text for source in sources if source.is_editable)
    return any(re.search(rf"\b({named})\b|{_BY_POSITION}", text) for text in texts)


def _given_up_by(settings: Settings) -> str:
    return " ".join(
        DECLARED[name].gives_up(value) for name, value in overrides(settings).items()
    ).strip()
