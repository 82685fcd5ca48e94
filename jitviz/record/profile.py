"""Where a long stretch of a run went, from samples of its stack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jitviz.facts.frontend import Activity
from jitviz.record.phases import OPTIMIZER, activity_of

_NAMED_DETAILS = 3


class Stack(NamedTuple):
    frames: tuple[str, ...]
    """Outermost first. A Python frame ends in its file, as in `forward (model.py)`."""
    seconds: float


class Share(NamedTuple):
    name: str
    share: float

    def __str__(self) -> str:
        return f"{self.name} {self.share:.0%}"


@dataclass(frozen=True)
class Profile:
    span: int | None
    """The id of the span that it is of. None for a stretch of the script between spans."""
    started: float
    """Seconds into the run."""
    stacks: tuple[Stack, ...]

    @classmethod
    def merged(cls, profiles: Iterable[Profile | None]) -> Profile | None:
        found = [profile for profile in profiles if profile]
        stacks = tuple(stack for profile in found for stack in profile.stacks)
        return cls(found[0].span, found[0].started, stacks) if found else None

    @cached_property
    def seconds(self) -> float:
        """How much of the stretch the samples cover."""
        return sum(stack.seconds for stack in self.stacks)

    @property
    def commonest(self) -> tuple[str, ...]:
        return max(self.stacks, key=lambda stack: stack.seconds).frames

    @cached_property
    def activities(self) -> list[tuple[Activity, Stack]]:
        return [(activity_of(stack.frames), stack) for stack in self.stacks]

    @property
    def phases(self) -> list[Share]:
        """The largest first."""
        return self._shares((each.phase, stack) for each, stack in self.activities)

    def share(self, *wanted: str) -> float:
        return sum(each.share for each in self.phases if each.name in wanted)

    def details(self, *wanted: str) -> list[Share]:
        """The main passes, operators or functions within these phases, as shares of the whole."""
        inside = (
            (each.detail, stack)
            for each, stack in self.activities
            if each.phase in wanted and each.detail
        )
        return self._shares(inside)[:_NAMED_DETAILS]

    @property
    def main_details(self) -> list[Share]:
        """The details of the largest phase. The optimizer's phases count as one."""
        largest = self.phases[0].name if self.phases else ""
        return self.details(*(OPTIMIZER if largest in OPTIMIZER else [largest]))

    def _shares(self, named: Iterable[tuple[str, Stack]]) -> list[Share]:
        spent: dict[str, float] = defaultdict(float)
        for name, stack in named:
            spent[name] += stack.seconds
        shares = [Share(name, seconds / self.seconds) for name, seconds in spent.items()]
        return sorted((each for each in shares if each.share >= 0.005), key=lambda s: -s.share)
