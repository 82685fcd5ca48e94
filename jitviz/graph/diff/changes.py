"""Compare two graphs by structure and argument name, whatever their values happen to be called."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jitviz.common.large_graphs import building_in_bulk
from jitviz.common.units import listed
from jitviz.facts.registry import frontend_named
from jitviz.graph.arguments import NamedArgument
from jitviz.graph.diff.alignment import AlignedNode, partners_of, rows_of
from jitviz.graph.diff.argument_diff import ArgumentDiff
from jitviz.graph.frames import OUTPUT, Frame, Place, Result, place_of_input
from jitviz.record.graph import UNREADABLE
from jitviz.record.value_summary import tensor_text

Kind = Literal["changed", "added", "removed"]
Drawn = Container[Place] | None
"""The places in a graph that are no plumbing. None for all."""

_MODULES_NAMED = 2


@dataclass
class GraphChange:
    """One difference, however often it occurs."""

    kind: Kind
    op: str
    text: str
    """For a change, such as `benchmark: False → True`."""
    is_plumbing: bool = False
    places: list[Place] = field(default_factory=list)
    """In the second graph. For what is not there, the operation that it would be next to."""
    places_before: list[Place] = field(default_factory=list)
    """The same for the first graph."""
    modules: dict[str, None] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        sign = {"changed": "~", "added": "+", "removed": "−"}[self.kind]
        times = f"(×{len(self.places)})" if len(self.places) > 1 else ""
        return f"{sign} " + "  ".join(filter(None, [self.op, self.text, times]))

    @property
    def where(self) -> str:
        if not any(self.modules):
            return ""
        paths = [path or "(root)" for path in self.modules]
        if len(paths) > _MODULES_NAMED + 1:
            paths[_MODULES_NAMED:] = [f"{len(paths) - _MODULES_NAMED:,} more"]
        return f"in {'module' if len(paths) == 1 else 'modules'} {listed(paths)}"

    def __str__(self) -> str:
        return f"{self.summary}  {self.where}".rstrip()


class Diff(NamedTuple):
    changes: list[GraphChange]
    """Those in the plumbing come last."""
    not_compared: list[str]


@building_in_bulk()
def diff(
    before: Frame, after: Frame, drawn_before: Drawn = None, drawn_after: Drawn = None
) -> Diff:
    old, new = _Side(before, drawn_before), _Side(after, drawn_after)
    old.partners = partners_of(old.rows, new.rows)
    new.partners = {second: first for first, second in old.partners.items()}
    is_optimized = (before.graph.origin == "plan") != (after.graph.origin == "plan")
    # A plan's buffers are read after the calls, which may have changed them.
    arguments = ArgumentDiff(compares_buffers=not is_optimized)
    changes: dict[tuple[Kind, str, str, bool], GraphChange] = {}

    def note(
        kind: Kind, row: AlignedNode, text: str, is_drawn: bool, places: tuple[Place, Place]
    ) -> None:
        key = kind, row.op, text, not is_drawn
        change = changes.setdefault(key, GraphChange(*key))
        change.places_before.append(places[0])
        change.places.append(places[1])
        change.modules[row.frame.module_of(row.node)] = None

    for op, text, values in _of_inputs(before, after):
        was, now = (OUTPUT if value is None else place_of_input(value) for value in values)
        note("changed", AlignedNode(after, None, op, []), text, True, (was, now))
    for first, second in old.partners.items():
        is_drawn = old.is_drawn(first) or new.is_drawn(second)
        for text, is_wiring in _of_arguments(first, old, new, arguments):
            # The optimizer takes shorter ways to the same values, all over the graph.
            is_work = is_drawn and not (is_optimized and is_wiring)
            note("changed", second, text, is_work, (first.place, second.place))
    for row, place in old.without_partner():
        note("removed", row, "", old.is_drawn(row), (row.place, place))
    for row, place in new.without_partner():
        note("added", row, "", new.is_drawn(row), (place, row.place))
    unseen = dict.fromkeys(filter(None, map(_unseen_code, new.partners)))
    return Diff(
        sorted(changes.values(), key=lambda change: change.is_plumbing),
        [*arguments.not_compared, *unseen],
    )


class _Side:
    """One of the two graphs."""

    def __init__(self, root: Frame, drawn: Drawn) -> None:
        self.rows = rows_of(root)
        self.partners: dict[AlignedNode, AlignedNode] = {}
        self._drawn = drawn
        self._operations = {row.place: row for row in self.rows if row.is_operation}

    def is_drawn(self, row: AlignedNode) -> bool:
        return self._drawn is None or row.node is None or row.place in self._drawn

    def producer(self, argument: NamedArgument | None) -> AlignedNode | None:
        origin = argument.origin if argument else None
        if isinstance(origin, Result) and origin.node:
            return self._operations.get(origin.frame.place(origin.node))
        return None

    def without_partner(self) -> Iterator[tuple[AlignedNode, Place]]:
        """Each with its place in the other graph: at what feeds it, or else at what follows it."""
        following, upcoming = {}, OUTPUT
        for row in reversed(self.rows):
            if row in self.partners and row.is_operation and self.is_drawn(row):
                upcoming = self.partners[row].place
            following[row] = upcoming
        fed_by: dict[AlignedNode | None, Place] = {}
        for row in self._operations.values():
            if row in self.partners:
                if self.is_drawn(row):
                    fed_by[row] = self.partners[row].place
                continue
            feeders = (each for each in map(self.producer, row.arguments) if each in fed_by)
            fed_by[row] = fed_by.get(next(feeders, None), following[row])
            yield row, fed_by[row]


def _of_arguments(
    first: AlignedNode, old: _Side, new: _Side, arguments: ArgumentDiff
) -> Iterator[tuple[str, bool]]:
    """Each difference, and whether it is in where a computed value comes from or goes to."""
    named = [{each.name: each for each in row.arguments} for row in (first, old.partners[first])]
    for name in named[0] | named[1]:
        a, b = named[0].get(name), named[1].get(name)
        source_a, source_b = old.producer(a), new.producer(b)
        if (source_a and source_a not in old.partners) or (
            source_b and source_b not in new.partners
        ):
            continue  # rewired only because a node came or went, and that is listed
        is_rewired = bool(source_a and source_b and old.partners[source_a] is not source_b)
        is_wiring = bool(source_a or source_b) or not first.is_operation
        for text in arguments.between(a, b, is_rewired):
            yield f"{name}: {text}", is_wiring


def _of_inputs(before: Frame, after: Frame) -> Iterator[tuple[str, str, Iterable[int | None]]]:
    """What changed, how, and the input in each graph on which to mark that."""
    firsts = [next(iter(frame.inputs), None) for frame in (before, after)]
    conditions = before.graph.conditions, after.graph.conditions
    if len(before.inputs) != len(after.inputs):
        yield "inputs", f"count: {len(before.inputs)} → {len(after.inputs)}", firsts
    for name in ("grad mode", "autocast"):
        if change := _change_of(name, *conditions):
            yield "compiled for", change, firsts
    for pair in zip(before.inputs, after.inputs, strict=False):
        for text in _of_an_input(before, after, *pair):
            yield "inputs", text, pair


def _of_an_input(before: Frame, after: Frame, first: int, second: int) -> Iterator[str]:
    was, now = before.method.values[first], after.method.values[second]
    if all(frontend_named(f.graph.frontend).inputs != "as called" for f in (before, after)):
        strides = f"strides of {now.name}"
        if (was.dtype, was.shape) != (now.dtype, now.shape):
            types = (tensor_text(value.dtype, value.shape) for value in (was, now))
            yield f"{now.stem}: {' → '.join(types)}"
        elif change := _change_of(strides, before.graph.conditions, after.graph.conditions):
            yield change
        if was.device != now.device and was.device and now.device:
            yield f"device of {now.stem}: {was.device} → {now.device}"
        if {was.annotated_grad, now.annotated_grad} == {True, False}:
            yield f"requires_grad of {now.stem}: {was.annotated_grad} → {now.annotated_grad}"
    old, new = before.method.defaults.get(first), after.method.defaults.get(second)
    if old and new and str(old) != str(new):  # text and saved functions keep no defaults
        yield f"default of {now.stem}: {old} → {new}"


def _change_of(name: str, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    is_known = name in old and name in new
    return f"{name}: {old[name]} → {new[name]}" if is_known and old[name] != new[name] else ""


def _unseen_code(row: AlignedNode) -> str:
    kind = row.node.kind if row.node and row.is_operation else ""
    if kind in ("prim::CallMethod", "prim::CallFunction"):
        return "the methods and functions that are only named"
    return {"prim::PythonOp": "Python code", UNREADABLE: "lines that could not be read"}.get(
        kind, ""
    )
