"""The one judge of a change, be it an edit, a setting or another torch. It has no process.

It makes its checks of the run that tried the change, and the verdict only reads them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jitviz.analysis.contention import contended_calls
from jitviz.analysis.endings import ending_of, gist
from jitviz.analysis.errors import open_error
from jitviz.common.units import counted, listed
from jitviz.patches.draft import Draft
from jitviz.record.departure import BakedBranches, NotCompared, RefusedSize, Variation
from jitviz.record.finding import Finding, is_fault
from jitviz.record.record import Record
from jitviz.record.remedy import VERDICTS, Remedy, Verdict
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.record.verification import Check, Grade, first_with
from jitviz.rules.case import sentence
from jitviz.rules.registry import findings_of, rule_named
from jitviz.verify import evidence
from jitviz.verify.edited_lines import EditedLine, lines_check
from jitviz.verify.stalls import Stall

RUNS, GONE, NOTHING_NEW, BRANCHES = "runs", "fault gone", "no new fault", "branches"
_CALLS_IN_STEP = 8
_NOISE_SECONDS = 0.3

_Objection = tuple[Verdict, str]


@dataclass(frozen=True)
class EagerCalls:
    """How many calls of compiled models the original makes."""

    KIND: ClassVar = "eager reference"
    calls: int


@dataclass(frozen=True, kw_only=True)
class Change:
    settings: Settings = field(default_factory=Settings)
    is_a_switch: bool = True
    """Whether it leaves the model's own code as it is."""
    release: str = ""
    gives_up: str = ""
    is_safe: bool = True
    """Whether all of it keeps the meaning by construction."""
    edited: Sequence[EditedLine] = ()
    """The lines that need evidence."""
    drafts: tuple[Draft, Draft] | None = None
    """The text before it, and after."""
    original: Run | None = None
    """The run with nothing compiled that it is held against, if it is not the baseline."""
    is_diagnosed: bool = False
    """Whether its run also looks for the faults that the next round of `fix` would."""

    @property
    def grade(self) -> Grade:
        return "workaround" if self.gives_up else "safe" if self.is_safe else "needs evidence"


class Judge:
    """Tells whether `change` cures the findings `faults` of the run at `baseline`."""

    def __init__(
        self, record: Record, baseline: int, faults: Sequence[Finding], change: Change
    ) -> None:
        self._position, self._faults, self._change = baseline, faults, change
        self._baseline = record.runs[baseline]
        self._present = [f for f in record.findings if f.run == baseline and _is_there(f)]
        self._known = list(filter(is_fault, self._present))
        self._rules = list(dict.fromkeys(fault.rule for fault in faults))
        self._symptoms = {rule_named(rule).symptom for rule in self._rules}
        self._names = {name for fault in faults for name, _ in fault.calls}
        self._stall = Stall(self._baseline, faults, self._known, change.settings.grad_first or 0)
        self._is_timed = change.is_a_switch or "hang" in self._symptoms
        self._was_hopeless = False
        comparing = record.comparison_for(baseline)
        self._earlier = comparing.comparisons if comparing else ()
        rows = comparing.observed(Variation) if comparing else []
        self._earlier_rows = [row for row in rows if row.is_wrong]
        self._earlier_branches = comparing.observed(BakedBranches) if comparing else []
        self._may_lack_outputs = record.subject.kind == "model" and comparing is None

    def is_hopeless(self, run: Run) -> bool:
        """It stays so. A call that seemed slow as it ran may turn out quicker by its own clock."""
        self._was_hopeless |= self._is_timed and self._stall.is_hopeless(run)
        return self._was_hopeless

    def untried(self, reason: str) -> Remedy:
        at, settings = self._position, self._change.settings
        return Remedy(settings=settings, run=at, baseline=at, verdict="not tried", reason=reason)

    def remedy(self, record: Record, position: int) -> Remedy:
        run, change = record.runs[position], self._change
        was_cut_short = run.outcome == "stopped" and self.is_hopeless(run)
        left = list(filter(_is_there, findings_of(record, position)))
        places = set(map(self._place_before, left))
        stays = [f for f in self._present if (f.rule, f.location) in places]
        known = {(f.rule, f.location) for f in self._present}
        new = [f for f in left if self._place_before(f) not in known]
        objections = {
            RUNS: self._why_it_does_not_run(run, was_cut_short),
            GONE: self._why_not_gone(run, stays, new),
            NOTHING_NEW: self._what_it_brings(run, new),
        }
        if objections[RUNS]:
            objections = {RUNS: objections[RUNS]}
        compared = [] if objections[RUNS] else list(self._comparisons(run))
        passed = {RUNS: "It runs.", GONE: self._proof(run, stays), NOTHING_NEW: "None shows."}
        checks = [_check(name, objection, passed[name]) for name, objection in objections.items()]
        verdict, reason = self._verdict(run, objections, compared, passed[GONE])
        cures = self._cured_rules(run, stays, new) if verdict in ("cure", "unchecked") else []
        refusals = (
            f"The program refuses {size.label}, which the script asked for and eager mode takes."
            for size in run.observed(RefusedSize)
        )
        gives_up = change.gives_up or next(refusals, "")
        return Remedy(
            settings=change.settings,
            run=position,
            baseline=self._position,
            verdict=verdict,
            reason=reason,
            cures=tuple(cures),
            leaves=tuple(f.location or "" for f in stays if f.rule in cures),
            cut_short=was_cut_short,
            outputs=self._outputs(run, compared),
            edit=None if change.release else run.patch,
            release=change.release,
            checks=(*checks, *compared),
            grade="workaround" if gives_up else change.grade,
            gives_up=gives_up,
            **self._stall.figures(run, was_cut_short),
        )

    def _verdict(
        self, run: Run, objections: dict[str, _Objection | None], compared: list[Check], proof: str
    ) -> _Objection:
        objection = next(filter(None, objections.values()), None)
        wrong = first_with("failed", compared)
        if wrong and not objections[RUNS] and (not objections[GONE] or objection[0] == "helps"):  # type: ignore[index]
            verdict: Verdict = "no cure" if wrong.name == BRANCHES else "changes outputs"
            return verdict, f"{self._gone()}, but {wrong.detail[:1].lower()}{wrong.detail[1:]}"
        if objection:
            is_doubtful = "stall" in self._symptoms and self._is_timed and contended_calls(run)
            doubt = " The machine was busy, so these times are doubtful."
            return objection[0], objection[1] + doubt * bool(is_doubtful and not run.was_skipped)
        if unchecked := first_with("unchecked", compared):
            return "unchecked", f"{proof} {unchecked.detail}"
        said = [check.detail for check in compared if check.name == evidence.OUTPUTS]
        said = said or ["The outputs were not compared."]
        price = self._stall.price(run) if self._is_timed else ""
        return "cure", " ".join(filter(None, [proof, *said, price]))

    def _why_it_does_not_run(self, run: Run, was_cut_short: bool) -> _Objection | None:
        before = overrides(self._baseline.settings)
        changed = [k for k, v in overrides(self._change.settings).items() if before.get(k) != v]
        refusals = [
            e.reason for name, e in run.effects.items() if name in changed and not e.applied
        ]
        if was_cut_short:
            return self._stall.still_there(run)
        if run.outcome == "stopped":
            return "not tried", run.notes[0] if run.was_skipped else "Stopped."
        if run.setup.revision != self._baseline.setup.revision:
            return "not tried", "The script was edited in the meantime."
        if self._change.is_a_switch and _lacks_a_switch(run):
            return "not tried", "It does not apply: this torch has no such switch."
        if refusals:
            return "not tried", f"It does not apply: {refusals[0]}."
        is_about_an_error = "error" in self._symptoms and (error := open_error(run))
        if failure := error.failure if is_about_an_error and error else run.failure:
            return "no cure", f"It raises {gist(failure)}"
        if run.outcome != "finished":
            return "no cure", ending_of(run)
        return self._what_it_leaves_out(run)

    def _what_it_leaves_out(self, run: Run) -> _Objection | None:
        calls = [call for call in run.calls if call.origin == "script"]
        if calls and not any(call.returned for call in calls):
            return "no cure", "Every call raises, and the script catches that."
        if self._baseline.builds and not (calls or any(build.returned for build in run.builds)):
            return "no cure", "Nothing is compiled any more."
        if self._change.is_a_switch:
            is_idle = not run.calls and not run.observed(Variation)
            return ("not tried", "No call was made.") if is_idle and self._baseline.calls else None
        original = self._change.original
        counts = [each.calls for each in original.observed(EagerCalls)] if original else []
        returned = sum(call.origin == "script" and call.returned for call in self._baseline.calls)
        if len(calls) < (expected := max([returned, *counts])):
            return "no cure", f"It makes {counted(len(calls), 'compiled call')} of {expected}."
        return None

    def _why_not_gone(
        self, run: Run, stays: list[Finding], new: list[Finding]
    ) -> _Objection | None:
        wanted = {(fault.rule, fault.location) for fault in self._faults}
        still = [f.rule for f in stays if (f.rule, f.location) in wanted]
        still += [f.rule for f in new if f.rule in self._rules and not self._was_hidden(f)]
        if self._is_timed and run.outcome == "finished":
            stalls = any(rule_named(rule).symptom == "stall" for rule in still)
            if remainder := self._stall.remainder(run, stalls):
                return remainder
        if still:
            return "no cure", f"The {listed(dict.fromkeys(still))} stays."
        for name in self._rules:  # a rule may only have fallen silent
            rule = rule_named(name)
            needs_proof = (
                rule.needs_eager or rule.edits or (rule.looks_at == "graph" and run.graphs)
            )
            if needs_proof and not rule.proof(self._baseline, run, self._names):
                if not rule.needs_eager:
                    return "no cure", f"This run does not show that the {name} is gone."
                if not any(row.is_wrong for row in run.observed(Variation)):
                    return "not tried", f"Its calls could not be compared, so the {name} may stay."
        return None

    def _what_it_brings(self, run: Run, new: list[Finding]) -> _Objection | None:
        """Wrong outputs are left to the comparisons."""
        present = {finding.rule for finding in self._present}
        brought = sorted({f.rule for f in new if f.rule not in present and not self._was_hidden(f)})
        symptoms = {name: rule_named(name).symptom for name in brought}
        if _build_seconds(run) < 2 * _build_seconds(self._baseline):  # it was near the limit before
            symptoms = {name: kind for name, kind in symptoms.items() if kind != "slow build"}
        if "stall" in self._symptoms and "slow build" in symptoms.values():
            return "moves the stall", "Into the compilation."
        is_the_price = bool(self._change.gives_up)
        others = [n for n in symptoms if not (is_the_price and rule_named(n).is_about_time)]
        return ("no cure", f"It brings a {listed(others)} instead.") if others else None

    def _was_hidden(self, finding: Finding) -> bool:
        """What the baseline never got to is not the change's doing, unless it defeats its end."""
        symptom = rule_named(finding.rule).symptom
        if self._baseline.outcome != "finished" or "error" in self._symptoms:
            is_in_the_graph = rule_named(finding.rule).looks_at == "graph"
            is_for_later = is_in_the_graph and self._change.is_diagnosed
            return is_for_later or symptom in ("stall", "slow build", "slow calls", "other")
        return symptom == "other" and finding.severity != "error" and not self._change.is_a_switch

    def _comparisons(self, run: Run) -> Iterator[Check]:
        has_eager = any(call.against == "eager" for call in run.comparisons)
        against = "eager" if has_eager and "slow calls" not in self._symptoms else "run"
        if self._change.original or not self._change.is_a_switch:
            against = "eager"
        # Those were wrong already, for another fault's reason.
        is_about_outputs = not self._symptoms.isdisjoint(("wrong outputs", "error"))
        is_about_outputs |= any(fault.severity == "error" for fault in self._faults)
        wrong = [c for c in self._earlier if c.verdict == "differs" and not is_about_outputs]
        excused = {call.callable for call in wrong if call.against == against}
        own = [c for c in run.comparisons if c.against == against and c.callable not in excused]
        called, before = _called_in(run), _called_in(self._baseline)
        if before and before <= called and self._baseline.outcome == "finished":
            called = before  # the rest are parts that the change compiled, and are compared within
        theirs = "eager's outputs" if against == "eager" else "the same outputs"
        outputs = evidence.outputs_check(run, own, theirs, called - excused)
        original = self._change.original
        if outputs.result == "unchecked" and not own and original and original.failure:
            detail = f"With nothing compiled, the original raises {gist(original.failure)}"
            outputs = Check(outputs.name, "unchecked", detail)
        if excused and not own:
            why = (
                "two runs differ even as written" if against == "run" else "they were wrong before"
            )
            outputs = Check(outputs.name, "unchecked", f"The outputs were not compared: {why}.")
        are_all_loaded = bool(own) and all(call.aspect == "no original" for call in own)
        has_nothing_to_show = (self._change.is_safe and not run.calls) or (
            are_all_loaded and not self._change.edited
        )
        if outputs.result != "unchecked" or not (has_nothing_to_show or self._may_lack_outputs):
            yield self._drift(run) or outputs
        yield from evidence.gradient_checks(run, own)
        yield from evidence.libtorch_checks(run)
        yield from evidence.tensorrt_checks(run)
        was_wrong = {(r.callable, r.label) for r in self._earlier_rows if not is_about_outputs}
        rows = [row for row in run.observed(Variation) if row.callable not in excused]
        rows = [row for row in rows if (row.callable, row.label) not in was_wrong]
        varied = list(evidence.variation_checks(rows, evidence.has_one_path(run)))
        yield from (check for check in varied if check.result != "unchecked")
        if not self._change.is_safe:
            yield from evidence.without_a_pass(varied) if evidence.has_one_path(run) else ()
            for failure in run.observed(NotCompared)[:1]:
                detail = f"The {failure.what} could not be compared: {failure.reason.rstrip('.')}."
                yield Check("comparison", "unchecked", detail)
        yield from self._branches(run)
        if self._change.edited:
            yield lines_check(self._change.edited, run)

    def _drift(self, run: Run) -> Check | None:
        """Weights that drift before this call are blamed on the change; later drift is rounding."""
        drifts = [call.index for call in self._earlier if call.aspect == "weights"]
        limit = 0 if self._change.is_a_switch else min([2 * _CALLS_IN_STEP, *drifts]) // 2
        for call in (c for c in run.comparisons if c.aspect == "weights" and c.index <= limit):
            detail = f"It trains to other weights, by call {call.index}."
            return Check(evidence.OUTPUTS, "failed", detail)
        return None

    def _branches(self, run: Run) -> Iterator[Check]:
        """No made-up input need take the other side of a branch that a trace has baked in."""
        before = next(iter(self._earlier_branches), None)
        is_in_parts = not (self._change.gives_up or evidence.has_one_path(self._baseline))
        for now in run.observed(BakedBranches):
            if len(now.on_values) > len(before.on_values if before else ()):
                site = now.on_values[0]
                detail = f"A trace would keep only one side of the branch on values at {site}."
                yield Check(BRANCHES, "failed", detail)
            elif (before or is_in_parts) and now.count > (before.count if before else 0):
                yield Check(BRANCHES, "failed", "The trace would keep one side of a new branch.")

    def _proof(self, run: Run, stays: list[Finding]) -> str:
        """What shows that the faults are gone, in sentences."""
        rules = [rule_named(name) for name in self._rules]
        is_an_edit_for_an_error = "error" in self._symptoms and not self._change.is_a_switch
        told = [r for r in rules if not r.needs_eager and (r.edits or not r.is_about_time)]
        told = [rule for rule in told if rule.edits or not is_an_edit_for_an_error]
        proofs = dict.fromkeys(rule.proof(self._baseline, run, self._names) for rule in told)
        others = sorted({f.rule for f in stays if rule_named(f.rule).symptom in ("stall", "hang")})
        rest = [f"The {listed(others)} stays."] if others else []
        said = [f"{sentence(proof)}." for proof in proofs if proof]
        return " ".join([f"{self._gone()}.", *said, *rest])

    def _gone(self) -> str:
        if self._symptoms == {"error"}:
            return "The error is gone"
        return f"The {listed(self._rules)} {'are' if self._rules[1:] else 'is'} gone"

    def _cured_rules(self, run: Run, stays: list[Finding], new: list[Finding]) -> list[str]:
        """The others count only if the run could have shown them."""
        gone = {f.rule for f in self._known if f not in stays}
        gone -= {finding.rule for finding in new} - set(self._rules)
        return sorted(rule for rule in gone if rule in self._rules or self._was_seen(rule, run))

    def _was_seen(self, name: str, run: Run) -> bool:
        rule = rule_named(name)
        names = {called for f in self._known if f.rule == name for called, _ in f.calls}
        if rule.needs_eager or rule.edits or rule.looks_at == "graph":
            return bool(rule.proof(self._baseline, run, names))
        if rule.symptom == "stall":
            return self._stall.are_the_others_gone(run)
        return rule.symptom != "slow build"  # a change's run takes no samples to judge that by

    def _outputs(self, run: Run, compared: list[Check]) -> Any:
        if any(check.result == "failed" and check.name != BRANCHES for check in compared):
            return "differ"
        own = next((check for check in compared if check.name == evidence.OUTPUTS), None)
        if own is None or own.result == "unchecked":
            return "not compared"
        return "equal to eager" if "eager's" in own.detail else "equal"

    def _place_before(self, finding: Finding) -> tuple[str, str | None]:
        """Its rule, and its location in the text before the change."""
        if self._change.drafts:
            before, after = self._change.drafts
            return finding.rule, after.location_in(before, finding.location)
        return finding.rule, finding.location


def rank(remedy: Remedy) -> tuple[float, ...]:
    """Among equals, what costs least over a hundred calls; where that is noise, the first tried."""
    cost = (remedy.warm_up or 0.0) + 100 * (remedy.steady or 0.0)
    speed = 0 if remedy.cut_short else int(math.log2(max(cost, _NOISE_SECONDS) / _NOISE_SECONDS))
    order = remedy.run if remedy.has_a_run else math.inf
    # An edit comes before another torch, which people often cannot choose.
    worth = not remedy.is_usable, remedy.is_usable and bool(remedy.gives_up or remedy.release)
    return remedy.baseline, *worth, VERDICTS.index(remedy.verdict), -len(remedy.cures), speed, order


def _check(name: str, objection: _Objection | None, passed: str) -> Check:
    if objection is None:
        return Check(name, "passed", passed)
    return Check(name, "unchecked" if objection[0] == "not tried" else "failed", objection[1])


def _called_in(run: Run) -> set[str]:
    return {call.callable for call in run.calls if call.origin == "script" and call.returned}


def _is_there(finding: Finding) -> bool:
    return is_fault(finding) or rule_named(finding.rule).a_note_means == "still there"


def _lacks_a_switch(run: Run) -> bool:
    """Whether a line that the patch added asked torch for a name that this release lacks."""
    failure, added = run.failure, run.patch.code if run.patch else ""
    pattern = r"module 'torch[\w.]*' has no attribute '(\w+)'"
    missing = failure and re.match(pattern, failure.message)
    return bool(missing and missing[1] in added)


def _build_seconds(run: Run) -> float:
    return sum(build.seconds for build in run.builds)
