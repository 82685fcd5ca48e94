"""Find the first stage of a compiler at which a script goes wrong, by running it up to each."""

from __future__ import annotations

import dataclasses

from jitviz.analysis.telling_calls import telling_calls
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.original import PATIENCE, Originals
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.record.departure import FaultyStage
from jitviz.record.finding import is_fault
from jitviz.rules.case import Case
from jitviz.rules.registry import rule_named
from jitviz.runner.spec import Compares, Locate, RunSpec


def find_stage(
    ledger: Ledger, baseline: int, serving: RunSpec, originals: Originals
) -> Experiment[None]:
    faults = (each for each in ledger.record.findings if each.run == baseline and is_fault(each))
    fault = next((each for each in faults if rule_named(each.rule).stages and each.calls), None)
    stages = rule_named(fault.rule).stages if fault else None
    if fault is None or stages is None:
        return
    case, call = Case(ledger.record, baseline, rule_named(fault.rule).frontend), fault.calls[0]
    for name, settings in stages(case).items():
        original = yield from originals.of()
        compares = Compares(
            original=original.folder, uncompiled="" if settings else "torch.compile"
        )
        spec = dataclasses.replace(
            serving, purpose="stage", is_trial=True, compares=compares, task=Locate(call)
        )
        spec = dataclasses.replace(spec, max_calls=telling_calls(case.run, call))
        doing = f"trying it up to {name}"
        run = yield from attempt(Step(settings or case.run.settings, spec, doing, None, PATIENCE))
        if run.outcome == "stopped":
            return
        differs = any((c.against, c.verdict) == ("eager", "differs") for c in run.comparisons)
        if differs or run.outcome in ("raised", "crashed"):
            found = next((o.data for o in run.observations if o.kind == "wrong operation"), {})
            ledger.observe(baseline, FaultyStage.KIND, {**found, "stage": name})
            return
