"""The list of rules, and their application to a record."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import traceback

from jitviz.analysis.variants import variant_names
from jitviz.common.large_graphs import building_in_bulk
from jitviz.common.units import counted
from jitviz.facts.registry import all_frontends
from jitviz.record.finding import SEVERITIES, Finding, is_fault
from jitviz.record.model_files import differing_aspects
from jitviz.record.record import Record
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_GENERAL = (
    "warmup_stall",
    "hang",
    "crash",
    "exception",
    "caught_error",
    "script_blocker",
    "nan_output",
    "unstable_result",
    "own_check",
    "memory_growth",
    "repeated_compilation",
    "over_budget",
    "slow_warmup",
    "late_spike",
)
"""The modules in general/. Each has a RULE, and so has each module that a front end lists."""

_UNKNOWN = Rule(lambda case: (), proof=lambda before, after, names: "")


@functools.cache
def all_rules() -> dict[str, Rule]:
    """Every rule by its name, in the order in which findings of equal severity come."""
    general = [("", f"jitviz.rules.general.{name}") for name in _GENERAL]
    own = [(each.name, module) for each in all_frontends().values() for module in each.rules]
    # The stall of the first calls comes before any other. Else a front end's rule says more.
    modules = [general[0], *own, *general[1:]]
    rules = [
        dataclasses.replace(importlib.import_module(module).RULE, frontend=frontend)
        for frontend, module in modules
    ]
    return {rule.name: rule for rule in sorted(rules, key=lambda rule: rule.order)}


def rule_named(name: str) -> Rule:
    """A saved file may name a rule that this release lacks. No run proves that one gone."""
    return all_rules().get(name, _UNKNOWN)


def rests_on_eager(record: Record, position: int) -> bool:
    """Whether a plain replay would miss something that was found in that run."""
    rules = (rule_named(finding.rule) for finding in record.findings if finding.run == position)
    return bool(differing_aspects(record, position)) or any(rule.needs_eager for rule in rules)


@building_in_bulk()
def findings_of(record: Record, position: int | None) -> list[Finding]:
    """For one run, or for None the graph that was checked. The gravest come first."""
    found: list[Finding] = []
    cases = {name: Case(record, position, name, found) for name in ("", *all_frontends())}
    is_check = position is None or record.runs[position].purpose == "check"
    for name, rule in all_rules().items():
        if rule.looks_at == "graph" or not is_check:
            own = _apply(rule, cases[rule.frontend])
            found.extend(dataclasses.replace(each, rule=name, run=position) for each in own)
    found = [each for each in found if each.rule not in record.gate.ignore]
    if any(each.severity == "error" and rule_named(each.rule).explains_errors for each in found):
        found = [each for each in found if not _only_reports_an_error(rule_named(each.rule))]
    if position is not None and (names := variant_names(record.runs[position])):
        found = list({_identity(f, names): f for f in found[::-1]}.values())[::-1]
    return sorted(found, key=_gravity)


def _identity(finding: Finding, variants: dict[str, str]) -> object:
    """The many models that one line compiles count as one, and so do their findings."""
    shared = [label for label in variants.values() if label.endswith(" times)")]
    own = [(variants[name], index) for name, index in finding.calls if variants.get(name) in shared]
    return finding.rule, finding.location, tuple(own) or finding.message


def _only_reports_an_error(rule: Rule) -> bool:
    return rule.symptom in ("error", "crash") and not rule.explains_errors


def _gravity(finding: Finding) -> tuple[int, bool]:
    """A wrong output comes before the error that it may have led to."""
    return SEVERITIES.index(finding.severity), rule_named(finding.rule).symptom != "wrong outputs"


def _with_notes_merged(findings: list[Finding]) -> list[Finding]:
    """A model is often traced in parts, and each part would have the same note."""
    notes = [each for each in findings if each.severity == "note"]
    if len(notes) < 2:
        return findings
    merged = dataclasses.replace(
        notes[0],
        message=f"{notes[0].message} The same goes for {counted(len(notes) - 1, 'other graph')}.",
        evidence="\n".join([notes[0].evidence, *(each.message for each in notes[1:])]).strip(),
    )
    return [*(each for each in findings if is_fault(each)), merged]


def _apply(rule: Rule, case: Case) -> list[Finding]:
    try:
        found = list((rule.find_in_a_report if case.run.is_quoted else rule.find)(case))
        return _with_notes_merged(found) if rule.looks_at == "graph" else found
    except Exception as error:  # one rule's bug must not cost the findings of the others
        failed = Finding(
            severity="warning",
            message=f"This rule failed, so its fault was not looked for: {error!r}",
            remedy="That is a bug in jitviz, and says nothing of the model. Please report it.",
            evidence=traceback.format_exc(),
        )
        return [failed]
