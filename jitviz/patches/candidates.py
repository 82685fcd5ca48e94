"""What a front end is given to explain an error, and what it answers with."""

from __future__ import annotations

import pkgutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from jitviz.facts.registry import all_frontends
from jitviz.patches.annotations import SeenTypes
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit
from jitviz.record.departure import FaultPlace
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.settings import Settings


@dataclass(frozen=True)
class Evidence:
    run: Run
    draft: Draft
    """The text that the run ran."""
    reference: Run | None = None
    """The original, with nothing compiled."""
    types: SeenTypes = field(default_factory=SeenTypes)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    reason: str
    advice: str = ""
    file: str = ""
    line: int = 0
    module: str | None = None
    is_blocker: bool = False
    """Whether it is one of the things that keep a model from compiling."""
    torch_said: str = ""
    edits: Sequence[Edit] = ()
    cost: str = ""
    """What the edits cost or assume."""
    changes_outputs: bool = False
    """Whether the edits are meant to change the compiled calls, their inputs or their outputs.

    The original is then run with these edits. If its outputs change, they are a workaround.
    """
    bypass: Sequence[Edit] = ()
    """Where there are no edits: some that get past it, only to find what it hides."""
    gives_up: str = ""
    """For a workaround, a sentence on what it drops of all that the script asked for."""
    is_safe: bool = False
    """Whether the edits keep the meaning by construction."""


class Editor:
    """A front end's knowledge of errors, and of the edits that cure them."""

    knows_errors = False
    """False if its rules explain its errors instead."""

    def causes(self, evidence: Evidence) -> Iterable[Candidate]:
        """Of the run's error, all that can be seen at once."""
        return ()

    def other_ways(self, evidence: Evidence) -> Iterable[Candidate]:
        """To compile, for when no edit gets this one to work. The best first."""
        return ()

    def departure_edits(self, draft: Draft, run: Run, place: FaultPlace) -> Iterable[Candidate]:
        """Other ways to write or compile the place where a model parts from eager, best first."""
        return ()

    def hang_edits(self, draft: Draft, run: Run, faults: Sequence[Finding]) -> Iterable[Candidate]:
        """For a run that hung, edits of what its findings point at, the best first."""
        return ()

    def switch_edits(self, draft: Draft, run: Run, settings: Settings) -> list[Edit] | None:
        """The edits that do what this front end's own settings do. None if it cannot be done."""
        return []


def editors(frontends: Collection[str] | None = None) -> list[Editor]:
    """Of the front ends with those names, or of all."""
    own = (f for name, f in all_frontends().items() if frontends is None or name in frontends)
    return [pkgutil.resolve_name(frontend.editor)() for frontend in own if frontend.editor]
