"""Apply every rule to a record."""

from __future__ import annotations

import dataclasses
import traceback
from types import ModuleType

from jitviz.record.finding import SEVERITIES, Finding
from jitviz.record.record import Record
from jitviz.rules import crash, exception, hang, warmup_stall
from jitviz.rules.case import Case

RULES: tuple[ModuleType, ...] = (warmup_stall, hang, crash, exception)


def name_of(rule: ModuleType) -> str:
    return rule.__name__.rpartition(".")[2].replace("_", "-")


def findings_of(record: Record, position: int) -> list[Finding]:
    """For one run, the gravest first."""
    case = Case(record, position)
    found = [
        dataclasses.replace(finding, rule=name_of(rule), run=position)
        for rule in RULES
        for finding in _apply(rule, case)
    ]
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def _apply(rule: ModuleType, case: Case) -> list[Finding]:
    try:
        return list(rule.find(case))
    except Exception as error:  # one rule's bug must not cost the findings of the others
        message = f"This rule failed, so its fault was not looked for: {error!r}"
        return [Finding(severity="note", message=message, evidence=traceback.format_exc())]
