"""Facts that an adapter or a probe reports, of any kind, and the kinds that suit any front end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from jitviz.record.graph import Site
from jitviz.record.value_summary import ValueSummary


@dataclass(frozen=True, slots=True)
class Observation:
    kind: str
    data: Mapping[str, Any]
    """Plain JSON, so that it is saved and opened by a release that does not know its kind."""
    is_saved: bool = True
    """False for what means nothing on another machine, or must not leave this one."""


class ObservationType(Protocol):
    """A dataclass with the fields of one kind's data. It lives beside the code that reads it."""

    KIND: ClassVar[str]


Observed = TypeVar("Observed", bound=ObservationType)


def typed(observations: Iterable[Observation], wanted: type[Observed]) -> list[Observed]:
    """Those of one kind. A saved file may hold anything, and what does not fit is left out."""
    import msgspec  # `show` is quicker without

    found = []
    for each in observations:
        if each.kind == wanted.KIND:
            with contextlib.suppress(msgspec.ValidationError):
                found.append(msgspec.convert(each.data, wanted))
    return found


@dataclass(frozen=True)
class CallOutput:
    """What one of a callable's first calls returned."""

    KIND: ClassVar = "output"
    callable: str
    value: ValueSummary


@dataclass(frozen=True)
class HeldMemory:
    """The process's bytes after the script, less what the allocator could give back. Else 0."""

    KIND: ClassVar = "held memory"
    size: int


@dataclass(frozen=True)
class OutputBound:
    """At least the bytes of the largest output so far."""

    KIND: ClassVar = "output bound"
    size: int


@dataclass(frozen=True)
class MachineSpeed:
    """How many times longer than a reference machine this one took for a fixed job."""

    KIND: ClassVar = "machine speed"
    slowness: float


@dataclass(frozen=True)
class StuckFork:
    """A forked child that was waiting on a lock in native code when the time limit came."""

    KIND: ClassVar = "stuck fork"
    stack: tuple[Site, ...]
    """Innermost first. It goes on into the parent's frames as they were at the fork."""


@dataclass(frozen=True)
class FileRead:
    """One of the user's own files that the script ran or read."""

    KIND: ClassVar = "file read"
    path: str
    changed: int
    """Its time of change then, in nanoseconds."""
    module: str = ""
    """The dotted name under which it was imported."""
    is_relative: bool = False
    """Whether it was asked for by a path that starts from the current folder."""


@dataclass(frozen=True)
class SpeedComparison:
    """The quickest of several calls on the same inputs, compiled and eager, after the warm-up."""

    KIND: ClassVar = "speed comparison"
    callable: str
    index: int
    """The call whose inputs were used."""
    compiled: float
    eager: float
    rounds: int
    with_backward: bool = False


@dataclass(frozen=True)
class ErrorReport:
    """An exception, as the worker describes one."""

    type: str
    message: str
    traceback: str = ""
    location: tuple[str, int, str, bool] | None = None


@dataclass(frozen=True)
class SpanError:
    """What a build, a save or the first failed call raised, whether or not that was caught."""

    KIND: ClassVar = "span error"
    span: int
    error: ErrorReport
    facts: dict[str, Any]
    """What else its front end saw."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """One cause of a run's error, with its place in the source that ran."""

    KIND: ClassVar = "explanation"
    reason: str
    advice: str = ""
    location: str | None = None
    source_line: str = ""
    module: str | None = None
    is_blocker: bool = False
    """Whether it is one of the things that keep a model from compiling."""
    torch_said: str = ""
