"""Cures for a hang or a crash that no switch helps: an edit, or a newer torch."""

from __future__ import annotations

import dataclasses

from jitviz.experiments.ledger import Ledger
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.experiments.verdicts import RemedyTest
from jitviz.frontends.registry import all_frontends
from jitviz.record.finding import Finding, is_fault
from jitviz.rules.registry import rule_named
from jitviz.runner.job import Options, RunSpec

_FIRST_WITHOUT_TORCHSCRIPT = "2.16"


def cure_on_an_old_release(
    ledger: Ledger, baseline: int, serving: RunSpec, options: Options
) -> Experiment[None]:
    record = ledger.record
    faults = [each for each in record.findings if each.run == baseline and is_fault(each)]
    fatal = [each for each in faults if rule_named(each.rule).symptom in ("hang", "crash")]
    if not fatal:
        return
    spec = dataclasses.replace(serving, purpose="remedy", graphs=True)
    yield from _try_edits(ledger, baseline, faults, fatal, spec)
    run = record.runs[baseline]
    if not run.has_its_own_torch or "torch" not in run.environment:
        return
    from jitviz.environments import cache, pins

    release = cache.newest_at_hand(below=pins.release_of(_FIRST_WITHOUT_TORCHSCRIPT))
    if release is not None and release > pins.release_of(run.environment["torch"]):
        test = RemedyTest(ledger.record, baseline, run.settings, fatal)
        newer = options.on(str(release), pinned=False)
        step = Step(run.settings, spec, f"trying torch {release}", test.is_hopeless, options=newer)
        position = ledger.add((yield from attempt(step)))
        remedy = test.judge(ledger.record, position)
        ledger.add_remedy(dataclasses.replace(remedy, edit=None, release=str(release)))


def _try_edits(
    ledger: Ledger, baseline: int, faults: list[Finding], fatal: list[Finding], spec: RunSpec
) -> Experiment[None]:
    run = ledger.record.runs[baseline]
    draft = ledger.draft_of(run)
    editors = [each.editor() for each in all_frontends().values() if each.editor]
    for cause in (c for e in editors for c in e.hang_edits(draft, run, faults)) if draft else ():
        if draft and (edited := draft.with_edits(cause.edits, [cause.cost])):
            title = f"{run.patch.title}, {cause.reason}" if run.patch else cause.reason
            test = RemedyTest(ledger.record, baseline, run.settings, fatal)
            patched = dataclasses.replace(spec, patch=edited.patch(title))
            step = Step(run.settings, patched, f"trying {cause.reason}", test.is_hopeless)
            position = ledger.add((yield from attempt(step)))
            ledger.add_remedy(remedy := test.judge(ledger.record, position))
            if remedy.verdict == "cure":
                return
