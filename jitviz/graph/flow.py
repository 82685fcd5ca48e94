"""What is known of each value of a graph: whether it is a tensor, and whether it requires grad."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from jitviz.graph.assumptions import Assumptions
from jitviz.graph.frames import Frame
from jitviz.record.graph import Node

Flag = bool | None
"""None stands for unknown."""


class Candidate(NamedTuple):
    """One step on the way back from a value to the source of its flag."""

    frame: Frame
    value: int
    reason: str
    previous: Candidate | None = None


def any_of(flags: Iterable[Flag]) -> Flag:
    seen = set(flags)
    return True if True in seen else None if None in seen else False


class Flow:
    """This one believes the graph's own annotations. A dialect may work them out instead."""

    depends_on_grad_mode = False

    def __init__(self, root: Frame, assumptions: Assumptions) -> None:
        self.root = root
        self.assumptions = assumptions
        self.gave_up = False
        values, returns = root.method.values, root.method.body.returns
        self.result_flags = [values[at].annotated_grad for at in returns if values[at].holds_tensor]
        """Of the tensors that the graph returns, as they are at its end."""

    def flag(self, frame: Frame, value: int) -> Flag:
        """When the value is made. For a list or tuple: whether any tensor in it requires grad."""
        return frame.method.values[value].annotated_grad

    def is_tensor(self, frame: Frame, value: int) -> bool:
        return frame.method.values[value].holds_tensor

    def why(self, frame: Frame, value: int) -> list[Candidate]:
        """The way from a value back to the source of its flag."""
        is_known = self.flag(frame, value) is not None
        return [Candidate(frame, value, "is so in the graph that torch made")] if is_known else []

    def live_arms(self, frame: Frame, node: Node) -> set[int]:
        """The blocks of an If that can run and not end in a raise."""
        return set(range(len(node.blocks)))

    def carried(self, frame: Frame, loop: Node) -> list[tuple[int, Flag, Flag]]:
        """Each tensor that a loop carries, with its flag going in and coming out of the body."""
        return []
