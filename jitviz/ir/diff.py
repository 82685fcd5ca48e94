"""Compare two graphs by structure and argument name, whatever their values happen to be called."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from jitviz.ir.arguments import NamedArgument, named_arguments
from jitviz.ir.frames import PASS_THROUGH, Attribute, Constant, Frame, Place, Result
from jitviz.ir.labels import variable
from jitviz.ir.room import room_to_work
from jitviz.record.graph import Block, Node

_WINDOW = 600


@dataclass
class Change:
    """One difference, however often it occurs."""

    kind: Literal["changed", "added", "removed"]
    op: str
    text: str
    """For a change, such as `benchmark: False → True`."""
    count: int = 0
    places: list[Place] = field(default_factory=list)
    """In the second graph."""

    def __str__(self) -> str:
        sign = {"changed": "~", "added": "+", "removed": "−"}[self.kind]
        times = f"  (×{self.count})" if self.count > 1 else ""
        return f"{sign} {self.op}{'  ' * bool(self.text)}{self.text}{times}"


@dataclass(eq=False)
class _Row:
    frame: Frame
    node: Node | None
    op: str
    arguments: list[NamedArgument]

    @property
    def key(self) -> Hashable:
        return self.op, tuple(argument.text for argument in self.arguments)


@room_to_work()
def diff(before: Frame, after: Frame) -> list[Change]:
    old, new = (list(_rows(frame, frame.method.body, None, "return")) for frame in (before, after))
    partners = dict(_align(old, new))
    _pair_moved(old, new, partners)
    rows = {
        (id(row.frame), row.node.id): row for row in (*old, *new) if row.node and "::" in row.op
    }
    matched = set(partners.values())
    changes: dict[tuple[str, str, str], Change] = {}

    def note(kind: Literal["changed", "added", "removed"], row: _Row, text: str = "") -> None:
        change = changes.setdefault((kind, row.op, text), Change(kind, row.op, text))
        change.count += 1
        if kind != "removed" and row.node:
            change.places.append(row.frame.place(row.node))

    def producer(argument: NamedArgument) -> _Row | None:
        origin = argument.origin
        is_node = isinstance(origin, Result) and origin.node is not None
        return rows.get((id(origin.frame), origin.node.id)) if is_node else None  # type: ignore[union-attr]

    for first, second in partners.items():
        named = [{each.name: each for each in row.arguments} for row in (first, second)]
        for name in named[0] | named[1]:
            a, b = named[0].get(name), named[1].get(name)
            texts = [_describe(each) if each else "absent" for each in (a, b)]
            source_a, source_b = a and producer(a), b and producer(b)
            if (source_a and source_a not in partners) or (source_b and source_b not in matched):
                continue  # rewired only because a node came or went, and that is listed
            if (
                source_a
                and source_b
                and partners[source_a] is not source_b
                and len(set(texts)) == 1
            ):
                texts[1] = "another " + texts[1]
            if a and b and len(set(texts)) == 1 and _are_parameters(a, b) and not _same_input(a, b):
                texts[1] += ", in another position"
            if texts[0] != texts[1] and not (a and b and _same_input(a, b)):
                note("changed", second, f"{name}: {texts[0]} → {texts[1]}")
    for kind, unmatched in (
        ("removed", [row for row in old if row not in partners]),
        ("added", [row for row in new if row not in matched]),
    ):
        for row in unmatched:
            if "::" in row.op:
                note(kind, row)  # type: ignore[arg-type]
    return list(changes.values())


def _rows(frame: Frame, block: Block, owner: Node | None, ending: str) -> Iterator[_Row]:
    """The block as if all calls were inlined, then a row for what it returns."""
    for node in block.nodes:
        if callee := frame.callee(node):
            if not node.kind.startswith("prim::Call"):
                yield _Row(frame, node, node.kind, [])
            yield from _rows(callee, callee.method.body, None, "")
        elif node.kind not in PASS_THROUGH and not _is_named_by_its_users(frame, node):
            op = f"{node.kind}[{node.name}]" if node.name else node.kind
            yield _Row(frame, node, op, named_arguments(frame, node))
            for inner in node.blocks:
                yield from _rows(frame, inner, node, "end of block")
    if ending:
        results = named_arguments(frame, Node(-1, "return", block.returns, ()))
        renamed = [each._replace(name=each.name.replace("arg", "result ")) for each in results]
        yield _Row(frame, owner, ending, renamed)


def _is_named_by_its_users(frame: Frame, node: Node) -> bool:
    return len(node.outputs) == 1 and not isinstance(frame.origin(node.outputs[0]), Result)


def _describe(argument: NamedArgument) -> str:
    origin = argument.origin
    if isinstance(origin, Constant):
        on_device = origin.datum.device not in (None, "cpu")
        return f"{argument.text} on {origin.datum.device}" if on_device else argument.text
    if isinstance(origin, Attribute):
        return f"{argument.text} ({origin.datum})" if origin.datum else argument.text
    if origin.node is None:
        return variable(origin.frame.method.values[origin.value])
    position = origin.node.outputs.index(origin.value)
    return (
        f"result {position} of {origin.node.kind}" if position else f"result of {origin.node.kind}"
    )


def _same_input(first: NamedArgument, second: NamedArgument) -> bool:
    """Inputs count by position, and attributes by path where one graph lacks their values."""
    a, b = first.origin, second.origin
    if isinstance(a, Attribute) and isinstance(b, Attribute):
        return a.path == b.path and None in (a.datum, b.datum)
    if isinstance(a, Result) and isinstance(b, Result) and _are_parameters(first, second):
        return _position(a) == _position(b)
    return False


def _are_parameters(*arguments: NamedArgument) -> bool:
    return all(isinstance(each.origin, Result) and each.origin.node is None for each in arguments)


def _position(parameter: Result) -> tuple[str, int]:
    frame, value = parameter.frame, parameter.value
    if frame.parent is None and value in frame.inputs:
        return "input", frame.inputs.index(value)
    blocks = (block for node in frame.method.nodes for block in node.blocks)
    return "block", next((each.params.index(value) for each in blocks if value in each.params), -1)


def _align(old: list[_Row], new: list[_Row]) -> Iterator[tuple[_Row, _Row]]:
    """Rows that agree in full first. Between those, rows that agree in their operator."""
    done_a = done_b = 0
    exact = _matches([row.key for row in old], [row.key for row in new])
    for a, b in [*exact, (len(old), len(new))]:
        gap_a, gap_b = old[done_a:a], new[done_b:b]
        if gap_a and gap_b:
            for i, j in _matches([row.op for row in gap_a], [row.op for row in gap_b]):
                yield gap_a[i], gap_b[j]
        if a < len(old):
            yield old[a], new[b]
        done_a, done_b = a + 1, b + 1


def _pair_moved(old: list[_Row], new: list[_Row], partners: dict[_Row, _Row]) -> None:
    """A row that only moved is no difference, and its wiring can then be compared."""
    matched = set(partners.values())
    left: dict[Hashable, list[_Row]] = {}
    for row in reversed(new):
        if row not in matched and "::" in row.op:
            left.setdefault(row.key, []).append(row)
    for row in old:
        if row not in partners and left.get(row.key):
            partners[row] = left[row.key].pop()


def _matches(first: Sequence[Hashable], second: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Like difflib's matching blocks, but a window at a time: it is cubic on repeated layers."""
    a = b = 0
    while a < len(first) and b < len(second):
        if first[a] == second[b]:
            yield a, b
            a, b = a + 1, b + 1
            continue
        left, right = len(first) - a, len(second) - b
        share = [max(1, _WINDOW * length // max(left, right)) for length in (left, right)]
        window = first[a : a + share[0]], second[b : b + share[1]]
        blocks = difflib.SequenceMatcher(None, *window, autojunk=False).get_matching_blocks()[:-1]
        is_last = max(left, right) <= _WINDOW
        trusted = [each for each in blocks if is_last or each.a < share[0] // 2] or blocks[:1]
        for block in trusted:
            yield from zip(
                range(a + block.a, a + block.a + block.size),
                range(b + block.b, b + block.b + block.size),
                strict=True,
            )
        if is_last:
            return
        last = trusted[-1] if trusted else None
        a += last.a + last.size if last else share[0]
        b += last.b + last.size if last else share[1]
