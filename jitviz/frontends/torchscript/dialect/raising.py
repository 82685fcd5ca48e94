"""Predict whether torch's EliminateExceptions pass would loop for ever on a graph.

In each block the pass makes one constant False and one True. It replaces all uses of a raising If's
condition by one of them, and never returns when the condition already is that very constant.
It runs after freezing and common subexpression elimination, so those are played through first:
calls are inlined, attributes are folded, and equal expressions become one value.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jitviz.graph.flow.facts import SCALAR, Fact, Known, Memory, Tensor, truth
from jitviz.graph.flow.operations import scalar_result
from jitviz.graph.frames import CONSTRUCTORS, PASS_THROUGH, Attribute, Frame, Spot
from jitviz.record.graph import Block, Node
from jitviz.record.value_summary import SCALAR_KINDS, ValueSummary

_RANDOM = re.compile(r"rand|dropout|bernoulli|multinomial|normal|poisson|rrelu")
_UNROLLED_TRIPS = 3
"""torch unrolls more. A third round shows whatever later ones would."""


class _Value(NamedTuple):
    identity: Hashable
    fact: Fact = SCALAR


@dataclass
class _Block:
    raises: bool = False
    inner: list[_If | _Block] = field(default_factory=list)
    """Its Ifs and the bodies of its loops."""


class _If(NamedTuple):
    spot: Spot
    condition: Hashable
    arms: tuple[_Block, ...]


class _Scope(NamedTuple):
    frame: Frame
    values: dict[int, _Value]
    into: _Block
    """The block of the frozen graph that nodes go into."""
    known: ChainMap[Hashable, list[_Value]]
    """The expressions that have been computed on the way here."""

    def inside(self, block: _Block) -> _Scope:
        return self._replace(into=block, known=self.known.new_child())


def endless_pairs(root: Frame) -> list[tuple[Spot, Spot]]:
    """Each raising If at which the pass would hang, after the one that makes it so."""
    first = _Freezer(root, frozenset())
    frozen = _Freezer(root, frozenset(first.written)) if first.written else first
    return list(_eliminate(frozen.top, {}, {}))


def _eliminate(
    block: _Block, replaced: dict[Hashable, Hashable], blamed: dict[Hashable, Spot]
) -> Iterator[tuple[Spot, Spot]]:
    constants = object(), object()
    for each in block.inner:
        if isinstance(each, _Block):
            yield from _eliminate(each, replaced, blamed)
            continue
        constant = next(
            (c for c, arm in zip(constants, each.arms, strict=True) if arm.raises), None
        )
        if constant is not None:
            current = each.condition
            while current in replaced:
                current = replaced[current]
            if current is constant:
                yield blamed[each.condition], each.spot
            else:
                replaced.pop(constant, None)
                _move_uses(replaced, each.condition, current, constant)
                blamed[each.condition] = each.spot
        for arm in each.arms:
            yield from _eliminate(arm, replaced, blamed)


def _move_uses(
    replaced: dict[Hashable, Hashable], condition: Hashable, old: Hashable, new: Hashable
) -> None:
    for key in [key for key, value in replaced.items() if value is old]:
        replaced[key] = new
    replaced[condition] = new


class _Freezer:
    """`changed` are the values that something writes to: nothing computed from one is shared."""

    def __init__(self, root: Frame, changed: frozenset[Hashable]) -> None:
        self.written: set[Hashable] = set()
        self.top = _Block()
        self._changed = changed
        self._made = 0
        self._memory = Memory()
        self._assigned = root.graph.assigned
        body = root.method.body
        params = [self._new(root, value) for value in body.params]
        self._run(_Scope(root, {}, self.top, ChainMap()), body, params)

    def _new(self, frame: Frame, value: int) -> _Value:
        self._made += 1
        is_tensor = frame.method.values[value].type == "Tensor"
        return _Value(self._made, Tensor(None) if is_tensor else SCALAR)

    def _run(self, at: _Scope, block: Block, params: list[_Value]) -> list[_Value]:
        frame, values = at.frame, at.values

        def value_of(value: int) -> _Value:
            return values.get(value) or self._new(frame, value)

        values.update(zip(block.params, params, strict=False))
        for node in block.nodes:
            results = self._node(at, node, list(map(value_of, node.inputs)))
            made = results or [self._new(frame, value) for value in node.outputs]
            values.update(zip(node.outputs, made, strict=False))
        return list(map(value_of, block.returns))

    def _node(self, at: _Scope, node: Node, inputs: list[_Value]) -> list[_Value] | None:
        """An identity for the node's results, or None if they can equal no other node's."""
        frame, kind = at.frame, node.kind
        if node.constant is not None:
            return _constant(node.constant, (frame.method, node.id))
        if kind == "prim::GetAttr":
            origin = frame.origin(node.outputs[0])
            if (
                not isinstance(origin, Attribute)
                or not origin.summary
                or node.name in self._assigned
            ):
                return None
            summary = ValueSummary("bool", False) if node.name == "training" else origin.summary
            return _constant(summary, origin.path)
        if kind == "prim::If" and len(node.blocks) == 2 and inputs:
            return self._if(at, node, inputs[0])
        if kind == "prim::Loop" and node.blocks and len(inputs) >= 2:
            return self._loop(at, node, inputs)
        if kind != "prim::fork" and (callee := frame.callee(node)):
            passed = inputs[kind == "prim::CallFunction" :]
            return self._run(at._replace(frame=callee, values={}), callee.method.body, passed)
        at.into.raises |= kind == "prim::RaiseException"
        if kind in PASS_THROUGH:
            return inputs
        if node.writes_first_input:
            self.written.add(inputs[0].identity)
            return inputs[:1]
        folded = scalar_result(
            kind.partition("::")[2], [i.fact for i in inputs], None, self._memory
        )
        if isinstance(folded, Known) and folded is not SCALAR and len(node.outputs) == 1:
            return [_Value(repr(folded), folded)]
        identities = tuple(each.identity for each in inputs)
        is_pure = (node.schema or kind in CONSTRUCTORS) and not _RANDOM.search(kind)
        made = [self._new(frame, value) for value in node.outputs]
        if not is_pure or not self._changed.isdisjoint([*identities, *(m.identity for m in made)]):
            return made
        shared = at.known.get((kind, node.schema, identities))
        return shared or at.known.setdefault((kind, node.schema, identities), made)

    def _if(self, at: _Scope, node: Node, condition: _Value) -> list[_Value]:
        if (taken := truth(condition.fact)) is not None:
            return self._run(at, node.blocks[not taken], [])
        arms = _Block(), _Block()
        at.into.inner.append(_If((at.frame, node), condition.identity, arms))
        results = [
            self._run(at.inside(arm), block, [])
            for block, arm in zip(node.blocks, arms, strict=True)
        ]
        return [
            _merged(condition, first, second) or self._new(at.frame, value)
            for value, first, second in zip(node.outputs, *results, strict=False)
        ]

    def _loop(self, at: _Scope, node: Node, inputs: list[_Value]) -> list[_Value] | None:
        frame, body, (trips, condition, *carried) = at.frame, node.blocks[0], inputs
        count = trips.fact.value if isinstance(trips.fact, Known) else None
        goes_on = body.returns[:1] == node.inputs[1:2] or _is_constant(frame, body.returns[:1])
        if type(count) is int and truth(condition.fact) and goes_on:
            for trip in range(min(count, _UNROLLED_TRIPS)):
                params = [_Value(repr(Known(trip)), Known(trip)), *carried]
                carried = self._run(at, body, params)[1:]
            return carried if count <= _UNROLLED_TRIPS else None
        at.into.inner.append(inside := _Block())
        params = [self._new(frame, value) for value in body.params]
        leaving = self._run(at.inside(inside), body, params)[1:]
        return [
            entering if param.identity == left.identity else self._new(frame, value)
            for value, entering, param, left in zip(
                node.outputs, carried, params[1:], leaving, strict=False
            )
        ]


def _merged(condition: _Value, first: _Value, second: _Value) -> _Value | None:
    """What torch's peephole pass makes of an If's result, if anything."""
    if (first.identity, second.identity) == (repr(Known(True)), repr(Known(False))):
        return condition
    return first if first.identity == second.identity else None


def _is_constant(frame: Frame, values: tuple[int, ...]) -> bool:
    makers = [frame.method.producers.get(value) for value in values]
    return all(maker is not None and maker.constant is not None for maker in makers)


def _constant(summary: ValueSummary, otherwise: Hashable) -> list[_Value]:
    if summary.kind in SCALAR_KINDS:
        return [_Value(repr(Known(summary.value)), Known(summary.value))]
    return [_Value(otherwise, Tensor(None) if summary.kind == "tensor" else SCALAR)]
