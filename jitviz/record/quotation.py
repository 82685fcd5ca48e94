"""What a pasted report quotes. These are the observations of a run that jitviz did not make."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from jitviz.record.compilation import Change
from jitviz.record.graph import Site
from jitviz.record.phases import OPTIMIZER, activity_of


@dataclass(frozen=True)
class QuotedError:
    """What the run's `failure` has no room for."""

    KIND: ClassVar = "quoted error"
    type: str
    """With its module, where the report gives that."""
    stack: tuple[Site, ...]
    """Innermost first: the one within its message, or else Python's."""


@dataclass(frozen=True, kw_only=True)
class QuotedRecompile:
    KIND: ClassVar = "quoted recompilation"
    function: str
    site: Site
    change: Change | None
    limit: int | None
    """If this is the one that hit it."""


@dataclass(frozen=True)
class QuotedStack:
    KIND: ClassVar = "quoted stack"
    frames: tuple[str, ...]
    """Native ones, outermost first."""
    has_crashed: bool

    @property
    def optimizer_pass(self) -> str:
        phase, detail = activity_of(self.frames)
        return detail if phase in OPTIMIZER else ""

    @property
    def place(self) -> str:
        """Such as `the JIT's pass EliminateDeadCode`."""
        phase, detail = activity_of(self.frames)
        if self.optimizer_pass and phase != "fuser code generation":
            return f"the JIT's pass {detail}"
        if phase in ("Python", "unknown"):
            return self.frames[-1]
        return f"{phase} ({detail or self.frames[-1]})"

    @property
    def listing(self) -> str:
        return "\n".join(
            ["The native stack, innermost last:", *(f"  {f}" for f in self.frames[-14:])]
        )
