"""What was checked, and the one word that follows from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Result = Literal["passed", "failed", "unchecked"]
Grade = Literal["safe", "needs evidence", "workaround"]
Status = Literal["healthy", "fixed", "workaround", "unchecked", "faulty", "incomplete"]
STATUSES: tuple[Status, ...] = (
    "healthy",
    "fixed",
    "workaround",
    "unchecked",
    "faulty",
    "incomplete",
)
"""The best first."""
GOOD: tuple[Status, ...] = ("healthy", "fixed")


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    detail: str
    """A sentence: the evidence, the difference, or what kept it from being made."""

    @property
    def sign(self) -> str:
        return {"passed": "✓", "failed": "✗", "unchecked": "–"}[self.result]


def first_with(result: Result, checks: Iterable[Check]) -> Check | None:
    return next((check for check in checks if check.result == result), None)


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index)
