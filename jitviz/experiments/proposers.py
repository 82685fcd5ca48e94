"""What the search may try for a run's faults. A new kind of cure is one more proposer here."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from jitviz.analysis.errors import open_error
from jitviz.common.units import counted
from jitviz.experiments.explaining import causes_in, editors_for, explanation_of
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.search import Attempt, Proposal, Proposer
from jitviz.patches.annotations import SeenTypes, TypeReport
from jitviz.patches.candidates import Candidate, Evidence, editors
from jitviz.patches.draft import Draft
from jitviz.patches.edits.library_flags import other_flags
from jitviz.patches.edits.rewrites import rewrites_at
from jitviz.patches.switches import switch_edits, with_switches
from jitviz.record.departure import Departure, FaultPlace, Variation
from jitviz.record.finding import Finding, is_fault
from jitviz.record.observation import Explanation
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.rules.case import Case
from jitviz.rules.registry import findings_of, rule_named
from jitviz.runner.job import Options

MAX_FAULTS = 4
MAX_SETTINGS = 10
_TRIAL_CALLS = 200
_MAX_TRIALS_FOR_BLOCKERS = 30
_FIRST_WITHOUT_PUBLIC_NAMES = "2.16"


def proposers_for(ledger: Ledger, baseline: int, options: Options) -> Iterator[Proposer]:
    """Each is chosen once the one before it has been searched."""
    run = ledger.record.runs[baseline]
    has_source = ledger.draft_of(run) is not None

    def faults(*symptoms: str) -> list[Finding]:
        own = (f for f in ledger.record.findings if f.run == baseline and is_fault(f))
        return [f for f in own if not symptoms or rule_named(f.rule).symptom in symptoms]

    def is_open(found: Sequence[Finding]) -> bool:
        return has_source and any(not ledger.record.cure_of(fault) for fault in found)

    for fault in [f for f in faults() if rule_named(f.rule).edits][:MAX_FAULTS]:
        if is_open([fault]):
            yield OfARule(fault, ledger.draft_of(run))
    wrong = [f for f in faults("wrong outputs", "error") if not rule_named(f.rule).edits]
    comparing = ledger.record.comparison_for(baseline)
    if is_open(wrong) and comparing and _places_in(comparing):
        yield OfPlaces(wrong, comparing)
    errors = [f for f in faults("error") if not rule_named(f.rule).edits]
    if is_open(errors) and editors_for(run) and (run.other_spans or run.observed(Explanation)):
        yield OfErrors(errors, ledger, baseline)
    wanted = settings_for(ledger, baseline)
    first_choices = {fault.settings for own in wanted.values() for fault in own}
    for number, (settings, own) in enumerate(wanted.items(), start=1):
        proposer = OfASetting(own, settings, settings in first_choices, ledger, baseline)
        proposer.progress = f" ({number} of {len(wanted)})"
        yield proposer
    if fatal := faults("hang", "crash"):
        yield OfAHang(fatal, faults())
        yield OfANewerTorch(fatal, options)


def settings_for(ledger: Ledger, baseline: int) -> dict[Settings, list[Finding]]:
    """Each with the findings that it is meant for. Every finding's first choice comes first."""
    faults = [f for f in ledger.record.findings if f.run == baseline and is_fault(f)]
    choices = [(f.settings, f) for f in faults] + [(s, f) for f in faults for s in f.alternatives]
    found: dict[Settings, list[Finding]] = {}
    for settings, finding in choices:
        if settings is not None and settings != ledger.record.runs[baseline].settings:
            found.setdefault(settings, []).append(finding)
    return dict(list(found.items())[:MAX_SETTINGS])


class OfARule(Proposer):
    """The edits for a fault that its own rule explains, and then those for what they uncover."""

    def __init__(self, fault: Finding, start: Draft | None) -> None:
        super().__init__([fault])
        self._start = start
        self._found: list[tuple[Attempt, Finding]] = []
        rule = rule_named(fault.rule)
        self.reads_the_original = rule.reads_types or rule.blocked_at is not None
        self.max_trials = _MAX_TRIALS_FOR_BLOCKERS if rule.blocked_at else self.max_trials

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        fault, draft, run = self._fault_at(attempt), attempt.draft, attempt.run
        if fault is None or draft is None:
            return
        self._found.append((attempt, fault))
        # The toggles of the run are written in too, since a patch runs with no override.
        toggles = switch_edits(draft, run, run.settings) if overrides(run.settings) else []
        for cause in self._candidates(attempt, fault, draft) if toggles is not None else ():
            own = cause.edits
            others = [t for t in toggles or () if not any(t.start == e.start < e.end for e in own)]
            if own and (edited := draft.with_edits([*others, *own], [cause.cost])):
                title = ", ".join(dict.fromkeys([*_reasons_in(attempt), cause.reason]))
                yield Proposal(title=title, candidates=[cause], draft=edited)

    def _candidates(self, attempt: Attempt, fault: Finding, draft: Draft) -> Iterator[Candidate]:
        rule, types = rule_named(fault.rule), _types_at(attempt, self._start)
        case = Case(attempt.record, attempt.position, rule.frontend, types=types)
        stack = rule.blocked_at(case, fault) if rule.blocked_at else None
        if stack is not None:
            yield from self.surviving(rewrites_at, case.code(draft), stack)
            yield from self.surviving(other_flags, case.code(draft), stack)
        yield from self.surviving(rule.edits, case, fault, draft) if rule.edits else ()

    def _fault_at(self, attempt: Attempt) -> Finding | None:
        """None where the latest step has got no further."""
        if attempt.before is None:
            return self.faults[0]
        if self.faults[0].severity != "error":
            return None
        found = findings_of(attempt.record, attempt.position)
        errors = (f for f in found if f.severity == "error" and rule_named(f.rule).edits)
        on_the_way = [
            found for found in self._found if found[0].steps == attempt.steps[: len(found[0].steps)]
        ]
        earlier = [self._identity(*found) for found in on_the_way]
        return next((f for f in errors if self._identity(attempt, f) not in earlier), None)

    def _identity(self, attempt: Attempt, fault: Finding) -> object:
        """An edit moves lines and changes their text, so the line is that of the first draft."""
        if attempt.draft is None or self._start is None:
            return None
        location = attempt.draft.location_in(self._start, fault.location)
        return fault.rule, location, fault.message if self.reads_the_original else ""


class OfPlaces(Proposer):
    """Edits of the first place at which a model parts from eager mode."""

    max_trials = 12
    is_likely = False

    def __init__(self, faults: Sequence[Finding], comparing: Run) -> None:
        super().__init__(faults)
        self._comparing = comparing

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        run, draft = self._run_of(attempt), attempt.draft
        places = _places_in(run)[:1]
        earlier = _places_in(self._run_of(attempt.before))[:1] if attempt.before else []
        if draft is None or not places or any(_is_the_same(places[0], each) for each in earlier):
            return
        found = (self.surviving(e.departure_edits, draft, run, places[0]) for e in editors())
        for cause in itertools.chain.from_iterable(found):
            if cause.edits and (edited := draft.with_edits(cause.edits, [cause.cost])):
                title = counted(len(attempt.steps) + 1, "edit") if attempt.steps else cause.reason
                yield Proposal(title=title, candidates=[cause], draft=edited)

    def _run_of(self, attempt: Attempt) -> Run:
        return attempt.run if attempt.before else self._comparing


class OfErrors(Proposer):
    """All the edits that a build's error calls for at once, or else another way to compile."""

    max_trials = 200
    is_likely = False
    reads_the_original = is_about_build_errors = surveys = True

    def __init__(self, faults: Sequence[Finding], ledger: Ledger, baseline: int) -> None:
        super().__init__(faults)
        self._ledger, self._baseline = ledger, baseline
        self.trial_calls = len(ledger.record.runs[baseline].calls) + _TRIAL_CALLS
        self._explanations: list[Explanation] = []
        self._tried: set[object] = set()

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        error, draft = open_error(attempt.run), attempt.draft
        # What a bypass does when it is called says nothing.
        if (
            not error
            or not draft
            or (attempt.is_bypassed and error.failure.span not in attempt.run.builds)
        ):
            return
        start = self._ledger.draft_of(self._ledger.record.runs[self._baseline])
        original = attempt.original.run if attempt.original else None
        evidence = Evidence(attempt.run, draft, original, _types_at(attempt, start))
        first_step = attempt.steps[0][1] if attempt.steps else None
        is_another_way = first_step is not None and not first_step.title[0].isdecimal()
        causes = causes_in(evidence)
        if not is_another_way:
            self._explain(causes, draft)
        # An edit that is proposed for the same text again has not helped.
        fresh = [c for c in causes if _identity(c, draft, is_another_way) not in self._tried]
        self._tried.update(_identity(cause, draft, is_another_way) for cause in fresh)
        edited, taken = _with_edits_of(fresh, draft)
        if taken:
            count = counted(len(_reasons_in(attempt)) + len(taken), "edit")
            title = first_step.title if first_step and is_another_way else count
            yield Proposal(title=title, candidates=taken, draft=edited)
        elif not is_another_way:
            bypasses = [dataclasses.replace(cause, edits=cause.bypass) for cause in fresh]
            edited, taken = _with_edits_of(bypasses, draft)
            if taken:
                yield Proposal(
                    title="0 edits, to see what is hidden", draft=edited, is_a_bypass=True
                )
        for editor in () if attempt.steps else editors_for(attempt.run):
            for way in self.surviving(editor.other_ways, evidence):
                if other := draft.with_edits(way.edits, [way.cost]):
                    yield Proposal(title=way.reason, candidates=[way], draft=other)

    def _explain(self, causes: Sequence[Candidate], draft: Draft) -> None:
        start = self._ledger.draft_of(self._ledger.record.runs[self._baseline]) or draft
        known = {(each.location, each.reason) for each in self._explanations}
        new = dict.fromkeys(explanation_of(cause, draft, start) for cause in causes)
        self._explanations += [each for each in new if (each.location, each.reason) not in known]
        self._ledger.explain(self._baseline, self._explanations)
        own = (f for f in self._ledger.record.findings if f.run == self._baseline and is_fault(f))
        self.faults = [fault for fault in own if rule_named(fault.rule).symptom == "error"]


class OfASetting(Proposer):
    """Written into the script where that can be done, and else as an override."""

    def __init__(
        self,
        faults: Sequence[Finding],
        settings: Settings,
        is_likely: bool,
        ledger: Ledger,
        baseline: int,
    ) -> None:
        super().__init__(faults)
        self.is_likely, self._settings = is_likely, settings
        self._ledger, self._baseline = ledger, baseline

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        if attempt.steps:
            return
        edited = attempt.draft and with_switches(attempt.draft, attempt.run, self._settings)
        if edited or not attempt.run.patch:
            title = str(dataclasses.replace(self._settings, runtime=None))  # no line of the patch
            yield Proposal(title=title, draft=edited, settings=self._settings)
        else:
            at, reason = self._baseline, "It cannot be written as an edit of this script."
            self._ledger.add_remedy(
                Remedy(
                    settings=self._settings, run=at, baseline=at, verdict="not tried", reason=reason
                )
            )


class OfAHang(Proposer):
    """Edits of what the run's other findings point at."""

    def __init__(self, faults: Sequence[Finding], pointers: Sequence[Finding]) -> None:
        super().__init__(faults)
        self._pointers = pointers

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        draft = attempt.draft
        if draft is None or attempt.steps:
            return
        given = draft, attempt.run, self._pointers
        for cause in (c for e in editors() for c in self.surviving(e.hang_edits, *given)):
            if edited := draft.with_edits(cause.edits, [cause.cost]):
                yield Proposal(title=cause.reason, candidates=[cause], draft=edited)


class OfANewerTorch(Proposer):
    """For a run on an old release, if a newer one is installed already."""

    def __init__(self, faults: Sequence[Finding], options: Options) -> None:
        super().__init__(faults)
        self._options = options

    def proposals(self, attempt: Attempt) -> Iterator[Proposal]:
        run = attempt.run
        if attempt.steps or not run.has_its_own_torch or "torch" not in run.environment:
            return
        from jitviz.environments import cache, pins

        release = cache.newest_at_hand(below=pins.release_of(_FIRST_WITHOUT_PUBLIC_NAMES))
        if release is not None and release > pins.release_of(run.environment["torch"]):
            newer = self._options.on(str(release), pinned=False)
            yield Proposal(title=f"torch {release}", settings=run.settings, options=newer)


def _types_at(attempt: Attempt, start: Draft | None) -> SeenTypes:
    reports = attempt.original.run.observed(TypeReport) if attempt.original else []
    return SeenTypes(attempt.intended or start, next(iter(reports), None))


def _reasons_in(attempt: Attempt) -> list[str]:
    return [cause.reason for _, step in attempt.steps for cause in step.candidates]


def _places_in(run: Run) -> list[FaultPlace]:
    varied = (row.place for row in run.observed(Variation) if row.is_a_fault)
    return [*(departure.place for departure in run.observed(Departure)), *filter(None, varied)]


def _is_the_same(first: FaultPlace, second: FaultPlace) -> bool:
    """An edit moves the lines below it, so their text is compared."""
    texts = [place.site and place.site.text for place in (first, second)]
    return (first.kind, first.module, texts[0]) == (second.kind, second.module, texts[1])


def _identity(cause: Candidate, draft: Draft, is_another_way: bool) -> object:
    source = draft.source(cause.file) if cause.file else None
    line = "".join(source.lines[cause.line - 1 : cause.line]) if source and cause.line else ""
    return is_another_way, cause.reason, cause.module, line, tuple(e.text for e in cause.edits)


def _with_edits_of(causes: Iterable[Candidate], draft: Draft) -> tuple[Draft, list[Candidate]]:
    """As many as go together. The others will come up again in the next trial."""
    edited = draft
    taken: list[Candidate] = []
    for cause in causes:
        wanted = [*taken, cause]
        edits = [edit for each in wanted for edit in each.edits]
        is_new = {*cause.edits} - {edit for each in taken for edit in each.edits}
        if is_new and (result := draft.with_edits(edits, [each.cost for each in wanted])):
            edited, taken = result, wanted
    return edited, taken
