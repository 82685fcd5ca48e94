"""What a worker reports of its isolation, and of a limit that ended its script."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Isolated:
    KIND: ClassVar = "isolation"
    by_overlay: bool
    """Or else by a mirror."""
    began_ns: int
    """On the file system's clock. A file that has changed since was changed by another program."""


@dataclass(frozen=True)
class ScriptStarted:
    KIND: ClassVar = "script started"
    time_ns: int
    """The moment, by the wall clock, from which its spans count."""


@dataclass(frozen=True)
class Blocked:
    """The run was stopped before it did something that could not be kept apart."""

    KIND: ClassVar = "blocked"
    why: Literal["room", "write", "program"]
    what: str


@dataclass(frozen=True)
class Refused:
    """A rerun tried to reach a server or another process, and got an error."""

    KIND: ClassVar = "refused"
    what: str


@dataclass(frozen=True)
class Connected:
    """A first run has reached for a server."""

    KIND: ClassVar = "connected"


@dataclass(frozen=True)
class FilesChanged:
    """The existing files that a run wrote to or deleted, whether or not that was committed."""

    KIND: ClassVar = "files changed"
    paths: list[str]


@dataclass(frozen=True)
class EndedEarly:
    """jitviz ended the script between two calls. The result is complete for the calls before."""

    KIND: ClassVar = "ended early"
    calls: int
    by_the_time_limit: bool
