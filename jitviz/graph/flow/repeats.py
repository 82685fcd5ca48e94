"""Calls that the flow need not follow again, since an equal module got equal arguments.

That holds as long as nothing is changed in place, when it does not matter which tensor is which.
"""

from __future__ import annotations

from collections.abc import Hashable

from jitviz.graph.flow.causes import Flag
from jitviz.graph.flow.facts import Container, Fact, Tensor
from jitviz.graph.frames import Frame
from jitviz.record.graph import Graph


class _Shared(Exception):
    """A list or an object, through which one call may reach another."""


class Repeats:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._kinds: dict[int, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._first: dict[Hashable, tuple[Frame, list[Fact]]] = {}
        self._twins: dict[Frame, Frame] = {}

    def __bool__(self) -> bool:
        return bool(self._twins)

    def key(self, frame: Frame, arguments: list[Fact], mode: Flag) -> Hashable:
        """None for a call that must be followed."""
        module = frame.receiver.module if frame.receiver and frame.is_module_call else None
        types = (frame.method.values[value].type for value in frame.method.body.params[1:])
        if module is None or any("__torch__" in kind for kind in types):
            return None
        try:
            return frame.method, self._kind_of(module), mode, *map(_likeness, arguments)
        except _Shared:
            return None

    def results(self, key: Hashable, frame: Frame) -> list[Fact] | None:
        if key not in self._first:
            return None
        self._twins[frame], results = self._first[key]
        return results

    def note(self, key: Hashable, frame: Frame, results: list[Fact]) -> None:
        try:
            tuple(map(_likeness, results))
        except _Shared:
            return
        self._first[key] = frame, results

    def followed(self, frame: Frame) -> Frame:
        """The frame that the flow went through in place of this one, or else this one."""
        if frame not in self._twins and frame.parent and frame.call:
            parent = self.followed(frame.parent)
            twin = parent.callee(frame.call) if parent is not frame.parent else None
            return self._twins.setdefault(frame, self.followed(twin)) if twin else frame
        return self._twins.get(frame, frame)

    def _kind_of(self, position: int) -> int:
        if position not in self._kinds:
            module = self._graph.modules[position]
            state = ((name, repr(v.without_checksums())) for name, v in module.attributes.items())
            children = ((name, self._kind_of(at)) for name, at in module.children.items())
            likeness = tuple(module.methods.items()), tuple(state), tuple(children)
            self._kinds[position] = self._numbers.setdefault(likeness, len(self._numbers))
        return self._kinds[position]


def _likeness(fact: Fact) -> Hashable:
    if isinstance(fact, Tensor):
        return fact.grad, fact.floating, fact.may_be_none
    if not isinstance(fact, Container):
        return repr(fact)
    if fact.roots:
        raise _Shared
    return fact.exact, tuple(map(_likeness, fact.items))
