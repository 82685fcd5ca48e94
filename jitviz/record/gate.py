"""What a user's test or CI job asks of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from jitviz.record.finding import SEVERITIES, Finding, Severity

BUDGETS = {
    "first": "the script's first call",
    "median": "the median call after the warm-up",
    "p95": "the 95th percentile of the calls after the warm-up",
    "max": "the slowest call",
    "memory": "the peak memory",
    "graphs": "the graphs that torch.compile makes",
    "breaks": "the places where torch.compile breaks the graph",
}
LEAST_COUNTS = {"graphs": 1, "breaks": 0}
"""The budgets that are counts, each with the lowest limit that can be met."""


@dataclass(frozen=True)
class Gate:
    ignore: tuple[str, ...] = ()
    """The rules whose findings are left out."""
    budget: Mapping[str, float] = field(default_factory=dict)
    """In seconds, in bytes for memory, or as a count."""
    fail_on: Severity | None = None
    """None means a warning on the command line, and nothing in Python."""

    def __bool__(self) -> bool:
        return bool(self.ignore or self.budget or self.fail_on)

    def is_failed_by(self, finding: Finding) -> bool:
        return SEVERITIES.index(finding.severity) <= SEVERITIES.index(self.fail_on or "warning")
