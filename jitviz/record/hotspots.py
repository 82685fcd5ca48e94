"""Where a model's steady time goes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True, kw_only=True)
class Hotspot:
    """One operator on one line of one module. To be read, not constructed."""

    module: str
    """As in `named_modules()`. Empty for the model itself, and for a function."""
    location: str | None
    """The user's own line. A built-in layer that no line of theirs calls has none."""
    operator: str
    seconds: float
    """Its own time in one call of the model."""
    share: float
    source_line: str = field(default="", repr=False)
    places: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    shares: tuple[float, ...] = field(default=(), repr=False)
    """Of each of its places."""

    def __post_init__(self) -> None:
        _refuse_unless_measured(self.seconds, self.share, *self.shares)


@dataclass(frozen=True, kw_only=True)
class SteadyProfile:
    KIND: ClassVar = "steady profile"
    callable: str
    index: int
    """The call whose inputs were used."""
    graph: int
    method: str
    hotspots: tuple[Hotspot, ...]
    """The slowest first."""
    compiled: float
    """The median of a call as the model makes it, optimized and with no clocks."""
    clocked: float
    """And of one with a clock around each operator, which is not optimized."""
    eager: float | None
    eager_modules: dict[str, float]
    rounds: int

    def __post_init__(self) -> None:
        times = (self.compiled, self.clocked, self.eager or 0.0, *self.eager_modules.values())
        _refuse_unless_measured(*times)


@dataclass(frozen=True)
class StallingPart:
    """A submodule that has most of its parent's warm-up stall. An inner one comes later."""

    KIND: ClassVar = "stalling part"
    callable: str
    module: str
    lost: float
    """What its first calls lose when it is warmed up alone."""


def _refuse_unless_measured(*numbers: float) -> None:
    """A saved file may hold anything."""
    if not all(-1e6 < each < 1e6 for each in numbers):
        raise ValueError("no clock gave this")
