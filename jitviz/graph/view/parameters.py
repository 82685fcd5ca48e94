"""The trainable parameters that an item holds or uses."""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import CONSTRUCTORS, UNPACKS, Attribute, Origin, Result
from jitviz.graph.view.items import Item
from jitviz.record.graph import Graph


def trainable_count(item: Item, flow: Flow) -> int:
    """A module counts all of its own. Any other item counts those that its operations read."""
    sizes: dict[str, int] = {}
    pending, read = [item], []
    while pending:
        each = pending.pop()
        callee = each.frame.callee(each.node) if each.node and each.kind == "module" else None
        receiver = each.frame.receiver if each.kind == "root" else callee and callee.receiver
        if receiver and receiver.module is not None:
            sizes.update(_of_module(each.frame.graph, receiver.module, receiver.path))
        elif not each.is_dead:
            pending += each.children
            read += [argument.origin for argument in each.arguments]
    for attribute in _attributes_behind(read, flow):
        tensors = attribute.summary.tensors() if attribute.summary else ()
        sizes[attribute.path] = sum(tensor.elements for tensor in tensors if tensor.requires_grad)
    return sum(sizes.values())


def _attributes_behind(origins: list[Origin], flow: Flow) -> Iterator[Attribute]:
    """A parameter may reach its operation by way of a branch, a list or a tuple."""
    pending, seen = list(origins), set()
    while pending:
        origin = pending.pop()
        if isinstance(origin, Attribute):
            yield origin
        elif isinstance(origin, Result) and (origin.frame, origin.value) not in seen:
            seen.add((origin.frame, origin.value))
            pending += map(origin.frame.origin, _passed_on(origin, flow))


def _passed_on(result: Result, flow: Flow) -> list[int]:
    """The values that a result may be, or hold, unchanged."""
    frame, node, value = result
    if node is None or not frame.method.values[value].holds_tensor:
        return []
    position = node.outputs.index(value)
    if node.kind == "prim::If":
        arms = (node.blocks[arm] for arm in flow.live_arms(frame, node))
        return [each for arm in arms for each in arm.returns[position : position + 1]]
    return list(node.inputs) if node.kind in (*CONSTRUCTORS, *UNPACKS) else []


def _of_module(graph: Graph, position: int, path: str) -> Iterator[tuple[str, int]]:
    pending = [(position, path)]
    while pending:
        position, path = pending.pop()
        module, prefix = graph.modules[position], f"{path}." if path else ""
        for name in module.parameters:
            if (summary := module.attributes.get(name)) and summary.requires_grad:
                yield prefix + name, summary.elements
        pending += [(child, prefix + name) for name, child in module.children.items()]
