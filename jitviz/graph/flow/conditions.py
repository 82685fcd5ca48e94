"""What the flow can tell of a test beyond plain arithmetic, and so of which branches cannot run.

torch's transformer layers choose their fast path by `if not reason`, where the reason is one of
many strings, and by `any(x.requires_grad for x in tensors)`.
"""

from __future__ import annotations

from collections.abc import Mapping

from jitviz.graph.flow.causes import Flag, any_of
from jitviz.graph.flow.facts import (
    SCALAR,
    SOME_LENGTH,
    SOME_TEXT,
    Fact,
    Known,
    Memory,
    is_some_text,
    truth,
)
from jitviz.graph.flow.operations import scalar_result
from jitviz.record.graph import Method, Node

_EXAMPLES: dict[Fact, Known] = {SOME_TEXT: Known("a"), SOME_LENGTH: Known(1)}
_TESTS = ("Bool", "__is__", "__isnot__", "eq", "ne", "lt", "le", "gt", "ge")


def scalar_fact(name: str, inputs: list[Fact], mode: Flag, memory: Memory) -> Fact:
    """The result of an operator that yields no tensor."""
    first = inputs[0] if inputs else None
    if name == "format" and isinstance(first, Known) and isinstance(first.value, str):
        return SOME_TEXT if first.value.replace("{}", "") else SCALAR
    if name == "add" and any(map(is_some_text, inputs)):
        return SOME_TEXT
    if name == "len" and first is SOME_TEXT:
        return SOME_LENGTH
    others = [fact for fact in inputs if fact not in _EXAMPLES]
    if len(others) == len(inputs):
        return scalar_result(name, inputs, mode, memory)
    # Tested against "", 0 or None, every such text or length gives the same answer.
    is_one = len(others) == len(inputs) - 1
    if name in _TESTS and is_one and all(truth(fact) is False for fact in others):
        return scalar_result(name, [_EXAMPLES.get(fact, fact) for fact in inputs], mode, memory)
    return SCALAR


def any_fact(method: Method, node: Node, facts: Mapping[int, Fact]) -> Fact:
    """`any` of a list of bools, which holds if an item that is surely in the list is true."""
    items = _sure_items(method, node)
    return Known(True) if any_of(truth(facts.get(item)) for item in items) else SCALAR


def _sure_items(method: Method, reader: Node) -> list[int]:
    """What a list was made with, and what is appended to it in the reader's own block before it.

    None is sure if anything else uses the list, since that may remove them.
    """
    held = reader.inputs[0]
    maker = method.producers.get(held)
    if maker is None or maker.kind != "prim::ListConstruct":
        return []
    appends = [node for node in method.nodes if held in node.inputs and node is not reader]
    aliases = {held, *(value for node in appends for value in node.outputs)}
    blocks = [method.body, *(block for node in method.nodes for block in node.blocks)]
    is_private = all(aliases.isdisjoint(block.returns) for block in blocks) and all(
        node.kind == "aten::append" and node.inputs[0] == held
        for node in method.nodes
        if node is not reader and not aliases.isdisjoint(node.inputs)
    )
    if not is_private:
        return []
    siblings = next(ids for block in blocks if reader.id in (ids := {n.id for n in block.nodes}))
    before = [node for node in appends if node.id in siblings and node.id < reader.id]
    return [*maker.inputs, *(value for node in before for value in node.inputs[1:])]
