"""A value's requires_grad flag, and the way back to where it comes from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from jitviz.graph.frames import Frame

Flag = bool | None
"""None stands for unknown."""


class Cause(NamedTuple):
    """One step on the way back from a value to the source of its flag."""

    frame: Frame
    value: int
    reason: str
    previous: Cause | None = None


def any_of(flags: Iterable[Flag]) -> Flag:
    seen = set(flags)
    return True if True in seen else None if None in seen else False
