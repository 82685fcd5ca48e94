"""The tree that a graph is browsed as: operations inside modules, branches, loops and repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from jitviz.graph.arguments import NamedArgument, named_arguments
from jitviz.graph.frames import Attribute, Frame, Place, place_of_input
from jitviz.record.graph import Node

Kind = Literal[
    "root", "input", "output", "op", "module", "function", "branch", "loop", "arm", "head", "merge",
    "repeat", "group",
]  # fmt: skip


@dataclass(eq=False)
class Item:
    id: str
    kind: Kind
    title: str
    subtitle: str
    frame: Frame
    node: Node | None = None
    children: list[Item] = field(default_factory=list)
    values: tuple[int, ...] = ()
    """What it yields, in `frame`."""
    hidden: int = 0
    """How many nodes of plumbing directly inside it are not drawn."""
    is_plumbing: bool = False
    is_dead: bool = False
    """It cannot run, given the module's attributes."""
    parent: Item | None = None

    def __post_init__(self) -> None:
        self.adopt(self.children)

    def adopt(self, children: list[Item]) -> None:
        self.children = children
        for child in children:
            child.parent = self

    @property
    def place(self) -> Place | None:
        if self.kind == "input":
            return place_of_input(self.values[0])
        is_the_node = self.node is not None and self.kind not in ("arm", "head", "merge")
        return self.frame.place(self.node) if is_the_node and self.node else None

    @property
    def only_op(self) -> Item | None:
        """A module that is one operation is drawn as one box."""
        is_wrapper = self.kind == "module" and len(self.children) == 1
        return self.children[0] if is_wrapper and self.children[0].kind == "op" else None

    @property
    def can_open(self) -> bool:
        return bool(self.children) and self.only_op is None

    @property
    def can_toggle(self) -> bool:
        """An arm is open whenever its branch is."""
        return self.can_open and self.kind != "arm"

    def ancestors(self) -> Iterator[Item]:
        """Innermost first."""
        item = self.parent
        while item is not None:
            yield item
            item = item.parent

    def walk(self) -> Iterator[Item]:
        pending = [self]
        while pending:
            item = pending.pop()
            yield item
            pending += reversed(item.children)

    @cached_property
    def arguments(self) -> list[NamedArgument]:
        return named_arguments(self.frame, self.node) if self.node and self.kind == "op" else []

    @cached_property
    def signature(self) -> int:
        """Equal for items that do the same, each with its own parameters."""
        if self.kind == "op":
            arguments = [] if self.is_plumbing else list(map(_likeness, self.arguments))
            return hash((self.title, *arguments))
        class_name = self.subtitle if self.kind == "module" else ""
        return hash((self.kind, class_name, *(child.signature for child in self.children)))

    @cached_property
    def has_modules(self) -> bool:
        """Whether it is one, or holds one."""
        return self.kind == "module" or any(child.has_modules for child in self.children)

    @cached_property
    def op_count(self) -> int:
        return (self.kind == "op") + sum(child.op_count for child in self.children)

    @cached_property
    def hidden_count(self) -> int:
        return self.hidden + sum(child.hidden_count for child in self.children)

    @cached_property
    def risks(self) -> Counter[str]:
        found: Counter[str] = Counter()
        if not self.is_dead:
            found.update(each.risk for each in self.arguments if each.risk)
            for child in self.children:
                found.update(child.risks)
        return found


class Source(NamedTuple):
    """An item, and the value of its frame that it yields."""

    item: Item
    value: int


class Link(NamedTuple):
    source: Source
    target: Item
    is_tensor: bool = True
    goes_back: bool = False
    """From the end of a loop's body to its start."""


def _likeness(argument: NamedArgument) -> object:
    if isinstance(argument.origin, Attribute):
        return argument.origin.summary and argument.origin.summary.without_checksums()
    return argument.text
