"""Two graphs as rows, as if inlined, and which row of one is which of the other."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from jitviz.graph.arguments import NamedArgument, named_arguments
from jitviz.graph.frames import OUTPUT, PASS_THROUGH, Frame, Place, Result
from jitviz.graph.guards import fallback_of
from jitviz.record.graph import START_OF_GRAPH, Block, Node

_WINDOW = 600


@dataclass(eq=False)
class AlignedNode:
    """An operation, or the end of a block with what it returns."""

    frame: Frame
    node: Node | None
    op: str
    arguments: list[NamedArgument]

    @property
    def key(self) -> Hashable:
        return self.op, tuple(argument.text for argument in self.arguments)

    @property
    def is_operation(self) -> bool:
        return "::" in self.op

    @property
    def place(self) -> Place:
        return self.frame.place(self.node) if self.node else OUTPUT


def rows_of(root: Frame) -> list[AlignedNode]:
    return list(_rows(root, root.method.body, None, "return"))


def partners_of(old: list[AlignedNode], new: list[AlignedNode]) -> dict[AlignedNode, AlignedNode]:
    """For each operation of the old graph that is still there, its match in the new one."""
    partners = dict(_align(old, new))
    _pair_moved(old, new, partners, lambda row: row.key)
    _pair_moved(old, new, partners, _own_line)
    return partners


def _rows(frame: Frame, block: Block, owner: Node | None, ending: str) -> Iterator[AlignedNode]:
    """The block as if all calls were inlined, then a row for what it returns."""
    for node in block.nodes:
        if callee := frame.callee(node):
            if not node.kind.startswith("prim::Call"):
                yield AlignedNode(frame, node, node.kind, [])
            yield from _rows(callee, callee.method.body, None, "")
        elif fallback_of(frame, node):  # a guard is one row, under the name of its test
            test = frame.method.producers.get(node.inputs[0], node)
            yield AlignedNode(frame, node, test.kind, [])
            yield from _rows(frame, node.blocks[0], node, "")
        elif node.kind not in (*PASS_THROUGH, START_OF_GRAPH) and not _is_named_by_its_users(
            frame, node
        ):
            op = f"{node.kind}[{node.name}]" if node.name else node.kind
            yield AlignedNode(frame, node, op, named_arguments(frame, node))
            for inner in node.blocks:
                yield from _rows(frame, inner, node, "end of block")
    if ending:
        results = named_arguments(frame, Node(-1, "return", block.returns, ()))
        renamed = [each._replace(name=each.name.replace("arg", "result ")) for each in results]
        yield AlignedNode(frame, owner, ending, renamed)


def _is_named_by_its_users(frame: Frame, node: Node) -> bool:
    return len(node.outputs) == 1 and not isinstance(frame.origin(node.outputs[0]), Result)


def _align(
    old: list[AlignedNode], new: list[AlignedNode]
) -> Iterator[tuple[AlignedNode, AlignedNode]]:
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


def _pair_moved(
    old: list[AlignedNode],
    new: list[AlignedNode],
    partners: dict[AlignedNode, AlignedNode],
    key: Callable[[AlignedNode], Hashable],
) -> None:
    """A row that only moved is no difference, and its arguments can then be compared."""
    matched = set(partners.values())
    left: dict[Hashable, list[AlignedNode]] = {}
    for row in reversed(new):
        if row not in matched and row.is_operation:
            left.setdefault(key(row), []).append(row)
    for row in old:
        if row not in partners and left.get(key(row)):
            partners[row] = left[key(row)].pop()


def _own_line(row: AlignedNode) -> Hashable:
    """Equal for one operator on one line of the user's source."""
    site = row.node.sites[0] if row.node and row.node.sites else None
    return (row.op, site) if site and site.file and not site.in_torch else row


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
