"""Which faults a run with other settings or a patch no longer has, each with its own evidence."""

from __future__ import annotations

import dataclasses

from jitviz.analysis.releases import faults_of
from jitviz.common.units import listed
from jitviz.record.finding import Finding, is_fault
from jitviz.record.record import Record
from jitviz.record.settings import overrides
from jitviz.rules.registry import rule_named
from jitviz.verify.status import compared_run


def improvements(record: Record, position: int) -> list[str]:
    """Faults of the run as written that a finished run with a change is seen not to have."""
    run, before = record.runs[position], _as_written(record, position)
    if before is None or run.baseline is not None or run.outcome != "finished":
        return []
    if not run.calls and not (run.patch and record.runs[before].failure):
        return []
    left = {each.rule for each in record.findings if each.run == position and _remains(each)}
    by_evidence: dict[str, list[str]] = {}
    for rule in sorted({*faults_of(record, before)} - left):
        if evidence := evidence_of_cure(record, rule, before, position):
            by_evidence.setdefault(evidence, []).append(rule)
    return [
        f"The {listed(rules)} of run {before + 1} {'are' if rules[1:] else 'is'} gone: {evidence}."
        for evidence, rules in by_evidence.items()
    ]


def _as_written(record: Record, position: int) -> int | None:
    """A complete run of the same script on the same torch, with no override and no patch."""
    run = record.runs[position]
    if not overrides(run.settings) and not run.patch:
        return None
    unpatched = dataclasses.replace(run, patch=None)
    alike = [
        at
        for at, each in enumerate(record.runs)
        if each.baseline is None and each.is_like(unpatched) and not overrides(each.settings)
    ]
    # The diagnosis that made the patch knows faults that a plain replay does not.
    diagnosed = [r.baseline for r in record.remedies if run.patch and r.baseline in alike]
    complete = (at for at in (*diagnosed[-1:], *alike) if record.runs[at].outcome != "stopped")
    return next(complete, None)


def unchecked_faults(record: Record, position: int) -> list[str]:
    """Those of earlier runs that this one is silent on only because it was not compared."""
    run = record.runs[position]
    if run.outcome != "finished" or run.baseline is not None:
        return []
    found: dict[str, int] = {}
    for earlier in range(position):
        for rule in {*faults_of(record, earlier)} - {*faults_of(record, position)}:
            if rule_named(rule).needs_eager and not evidence_of_cure(
                record, rule, earlier, position
            ):
                found.setdefault(rule, earlier)
    return [
        f"The {rule} of run {earlier + 1} may still be there: run {position + 1} has not been "
        "compared with eager."
        for rule, earlier in sorted(found.items())
    ]


def evidence_of_cure(record: Record, rule: str, before: int, after: int) -> str:
    """For a rule that found a fault in one run and none in another. Empty if nobody looked."""
    faults = [f for f in record.findings if (f.run, f.rule) == (before, rule) and is_fault(f)]
    run = record.runs[after]
    runs = [run]
    if rule_named(rule).needs_eager:  # only the remedy's run knows the inputs of a former trace
        same = (each for each in record.runs if each.is_like(run) and each.settings == run.settings)
        runs = [compared_run(record, after), *(same if run.patch else ())]
    names = {name for fault in faults for name, _ in fault.calls}
    proofs = (rule_named(rule).proof(record.runs[before], each, names) for each in runs)
    return next(filter(None, proofs), "")


def _remains(finding: Finding) -> bool:
    return is_fault(finding) or rule_named(finding.rule).a_note_means != "harmless"
