"""What came of shrinking a script."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from jitviz.common.units import counted, duration


@dataclass(frozen=True, repr=False, kw_only=True)
class Shrunk:
    """To be read, not constructed. It prints as a report."""

    output: Path
    source: str
    rule: str
    symptom: str
    """What the script does under plain Python, as the end of a sentence."""
    verified: bool
    """Whether it did that in a fresh process."""
    lines_before: int
    lines_after: int
    trials: int
    seconds: float
    remarks: tuple[str, ...] = ()
    modules: Mapping[str, str] = field(default_factory=dict)
    """The source of the user's modules that it still imports, by their names beside it."""
    data: Mapping[str, Path] = field(default_factory=dict)
    """The files that it still reads, by their names beside it."""

    @property
    def summary(self) -> list[str]:
        how = f"in {counted(self.trials, 'trial')} and {duration(self.seconds)}"
        check = "Verified in a fresh process" if self.verified else "Not verified"
        change = (
            f"is down from {self.lines_before:,} lines to {self.lines_after:,}"
            if self.lines_after < self.lines_before
            else f"is no shorter, at {self.lines_after:,} lines"
        )
        return [
            f"The script {change}, {how}. It keeps the finding {self.rule}.",
            f"{check}: it {self.symptom}",
            *self.remarks,
        ]

    def __str__(self) -> str:
        return "\n".join([self.source, f"Wrote {self.output}.", *self.summary])

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class MinimalScript:
    """It goes with the run that it was shrunk from, for the bug report."""

    KIND: ClassVar = "minimal script"
    source: str
    symptom: str
