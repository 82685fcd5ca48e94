"""What the requires_grad flow knows of a value, and the memory that such values share.

A flag is True, False or None for unknown. Knowledge is only ever lost, never guessed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jitviz.graph.flow.causes import Cause, Flag

Roots = frozenset[Hashable]

_MAX_DEPTH = 6
ANYWHERE: Roots = frozenset({"anywhere"})


@dataclass(eq=False, slots=True)
class Tensor:
    grad: Flag
    floating: Flag = None
    roots: Roots = ANYWHERE
    """Tensors with a root in common may be one tensor, or views of one."""
    cause: Cause | None = None
    may_be_none: bool = False
    base: Tensor | None = None
    """What it is certainly a view of."""


@dataclass(eq=False, slots=True)
class Container:
    """A tuple, which has no roots, or a list or dict, whose items hold until it is written to."""

    items: tuple[Fact, ...]
    roots: Roots = field(default_factory=frozenset)
    exact: bool = True
    """False if `items` are only the kinds of thing that it may hold."""


class Known(NamedTuple):
    """A number, string, bool or None."""

    value: Any


SCALAR = Known(...)
"""Anything that holds no tensor."""
SOME_TEXT = Known(object())
"""Any string but the empty one."""
SOME_LENGTH = Known(object())
"""Any int above zero."""
UNKNOWN = Tensor(None, may_be_none=True)
"""Anything at all."""

Fact = Tensor | Container | Known | None
"""None stands for no value: code that never runs, or an element of an empty list."""


def agree(first: Flag, second: Flag) -> Flag:
    return first if first is second else None


def truth(fact: Fact) -> Flag:
    return bool(fact.value) if isinstance(fact, Known) and fact is not SCALAR else None


def is_some_text(fact: Fact) -> bool:
    is_text = isinstance(fact, Known) and isinstance(fact.value, str)
    return fact is SOME_TEXT or bool(is_text and truth(fact))


def unshared(fact: Fact) -> Fact:
    """A fact that stands for many tensors must not be taken for one of them."""
    if isinstance(fact, Container):
        return replace(fact, items=tuple(map(unshared, fact.items)))
    return replace(fact, base=None) if isinstance(fact, Tensor) else fact


def same(first: Fact, second: Fact) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        aspects = ("grad", "floating", "roots", "may_be_none")
        return all(getattr(first, name) == getattr(second, name) for name in aspects)
    if isinstance(first, Container) and isinstance(second, Container):
        shapes = [(each.roots, each.exact, len(each.items)) for each in (first, second)]
        return shapes[0] == shapes[1] and all(map(same, first.items, second.items))
    if isinstance(first, Known) and isinstance(second, Known):
        return type(first.value) is type(second.value) and repr(first) == repr(second)
    return first is second


def join(first: Fact, second: Fact) -> Fact:
    """What holds of a value that is one or the other."""
    if first is None or first is second:
        return second
    if second is None:
        return first
    if isinstance(first, Known) and isinstance(second, Known):
        if same(first, second):
            return first
        return SOME_TEXT if is_some_text(first) and is_some_text(second) else SCALAR
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        telling = first if first.grad is not False else second
        return Tensor(
            agree(first.grad, second.grad),
            agree(first.floating, second.floating),
            first.roots | second.roots,
            telling.cause,
            first.may_be_none or second.may_be_none,
        )
    if isinstance(first, Container) and isinstance(second, Container):
        roots = first.roots | second.roots
        if first.exact and second.exact and len(first.items) == len(second.items):
            return Container(tuple(map(join, first.items, second.items)), roots)
        return Container((join_all((*first.items, *second.items)),), roots, exact=False)
    tensor, other = (first, second) if isinstance(first, Tensor) else (second, first)
    if isinstance(tensor, Tensor) and isinstance(other, Known):
        return replace(tensor, may_be_none=True, base=None)
    if isinstance(other, Known) or isinstance(tensor, Known):
        container = tensor if isinstance(tensor, Container) else other
        assert isinstance(container, Container)
        return Container((join_all(container.items),), container.roots, exact=False)
    return UNKNOWN


def bounded(fact: Fact, depth: int = 0) -> Fact:
    """A loop could otherwise nest what it carries deeper for ever."""
    if not isinstance(fact, Container):
        return fact
    if depth > _MAX_DEPTH:
        return UNKNOWN
    return replace(fact, items=tuple(bounded(item, depth + 1) for item in fact.items))


def join_all(facts: Iterable[Fact]) -> Fact:
    joined: Fact = None
    for fact in facts:
        joined = join(joined, fact)
    return joined


class Memory:
    """What in-place operations may have done so far. Only `certain` ever shrinks."""

    def __init__(self) -> None:
        self.gained: set[Hashable] = set()
        self.lost: set[Hashable] = set()
        self.certain: dict[Tensor, Tensor] = {}
        """Tensors known to have been changed on the very path that is being followed."""
        self.handed_to: dict[Hashable, str] = {}
        """For a root that code which we cannot see was given, the name of that code."""
        self.version = 0
        self._added: dict[Hashable, Fact] = {}

    @property
    def has_shared_changes(self) -> bool:
        """Whether more was written to than lists that the graph itself made."""
        return bool(self.gained or self.lost) or any(isinstance(root, str) for root in self._added)

    def mark(self, marks: set[Hashable], roots: Roots) -> None:
        if not roots <= marks:
            marks |= roots
            self.version += 1

    def write_into(self, container: Fact, item: Fact) -> None:
        for root in container.roots if isinstance(container, Container) else ANYWHERE:
            joined = join(self._added.get(root), item)
            if root not in self._added or not same(joined, self._added[root]):
                self._added[root] = joined
                self.version += 1

    def now(self, fact: Fact) -> Fact:
        """A fact as it stands, after all that may have happened to its value."""
        if isinstance(fact, Tensor):
            tensor = self.certain.get(fact, fact)
            marks = self.lost if tensor.grad else self.gained
            if tensor.grad is None or not marks or not _touches(marks, tensor.roots):
                return tensor
            reason = self._why_changed(tensor.roots)
            cause = tensor.cause and tensor.cause._replace(reason=reason, previous=None)
            return replace(tensor, grad=None, cause=cause, base=None)
        if isinstance(fact, Container) and fact.roots and self._added:
            roots = [root for root in (*fact.roots, *ANYWHERE) if root in self._added]
            if roots:
                item = join_all((*fact.items, *(self._added[root] for root in roots)))
                return Container((item,), fact.roots, exact=False)
        return fact

    def _why_changed(self, roots: Roots) -> str:
        for root, code in self.handed_to.items():
            if _touches({root}, roots):
                return f"may have been changed by {code}, which jitviz cannot see into"
        return "may have been changed in place, through an alias"

    def may_be_empty(self, fact: Fact) -> bool:
        fact = self.now(fact)
        if not isinstance(fact, Container):
            return False
        holders = (item for item in fact.items if any(t.grad for t in self.tensors_in(item)))
        return not fact.exact or all(map(self.may_be_empty, holders))

    def tensors_in(self, fact: Fact, depth: int = 0) -> list[Tensor]:
        """The tensors in a fact. For a container that is not exact, those that it may hold."""
        fact = self.now(fact)
        if isinstance(fact, Container):
            if depth > _MAX_DEPTH:  # such as a dict whose summary holds itself
                return [UNKNOWN]
            return [tensor for item in fact.items for tensor in self.tensors_in(item, depth + 1)]
        return [fact] if isinstance(fact, Tensor) else []


def _touches(marks: set[Hashable], roots: Roots) -> bool:
    return "anywhere" in marks or "anywhere" in roots or not marks.isdisjoint(roots)
