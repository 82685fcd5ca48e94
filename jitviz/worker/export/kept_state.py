"""The state that a model carries from one call to the next, which an export must carry too."""

from __future__ import annotations

from typing import Any

import torch

from ..compare import values
from ..compare.copies import copy_sharing_parameters
from ..compare.outcome import outcome_of
from ..compare.state import left_as_found, plain_attributes, state_of
from ..jit import nodes


class _Unreadable:
    """Python lets any other object be tested and compared."""

    def __bool__(self, *_: Any) -> bool:
        raise TypeError

    __eq__ = __ne__ = __bool__
    __hash__ = None  # type: ignore[assignment]


def carried_by(model: Any, inputs: Any) -> dict[str, Any]:
    """By dotted name, the present value of what a call changes and the next one reads."""
    if not isinstance(model, torch.nn.Module):
        return {}
    is_scripted = isinstance(model, torch.jit.ScriptModule)
    own = model if is_scripted else copy_sharing_parameters(model)
    with left_as_found(own):
        before = _marks(own)
        outcome_of(own, *inputs)
        after = _marks(own)
    changed = [name for name, mark in after.items() if before.get(name, mark) != mark]
    if is_scripted:  # its graph also shows the writes that these inputs do not reach
        held, graph = _held(model), nodes.inlined_graph(model, "forward")
        written = {node.s("name") for node in graph.findAllNodes("prim::SetAttr")}
        names = (n for n in held if n in changed or n.rpartition(".")[2] in written)
        return {n: held[n] for n in names if _is_read_in(graph, n.rpartition(".")[2])}
    held = state_of(model, changed)
    return {name: held.get(name) for name in changed if _is_read_by(model, name, inputs)}


def as_buffers(module: Any, carried: dict[str, Any]) -> None:
    """An export carries those. Where Python then decides by one, it raises, as it should."""
    modules = dict(module.named_modules())
    for dotted in carried:
        path, _, name = dotted.rpartition(".")
        owner = modules[path]
        if name not in owner._buffers:
            value = getattr(owner, name)
            vars(owner).pop(name, None)
            if hasattr(owner, name):  # its first value is its class's
                owner.__class__ = type(type(owner).__name__, (type(owner),), {name: _Buffer(name)})
            dtype = torch.float64 if isinstance(value, float) else None
            owner._buffers[name] = torch.as_tensor(value, dtype=dtype).detach().clone()


class _Buffer:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: Any) -> Any:
        return self if owner is None else owner._buffers[self._name]


def can_be_a_buffer(value: Any) -> bool:
    return torch.is_tensor(value) or type(value) in (int, float)


def _held(model: Any) -> dict[str, Any]:
    if isinstance(model, torch.jit.ScriptModule):
        found = torch._C._jit_debug_module_iterators(model._c)["named_attributes_r"]
        weights = dict(model.named_parameters())
        return {name: value for name, value in found if name not in weights}
    return {**plain_attributes(model), **state_of(model)}


def _marks(model: Any) -> dict[str, Any]:
    """What is None, as a cache is at first, has none. The comparison of later calls covers that."""
    return {
        name: [_mark_of(v) if torch.is_tensor(v) else v for _, v in values.leaves(value)]
        for name, value in _held(model).items()
        if value is not None
    }


def _mark_of(tensor: Any) -> Any:
    """A write counts even if these inputs leave the values as they were, as with a maximum."""
    is_plain = tensor.layout == torch.strided and not tensor.is_inference()
    return values.digest([tensor]), is_plain and (tensor._version, tensor.data_ptr())


def _is_read_by(model: Any, dotted: str, inputs: Any) -> bool:
    own = copy_sharing_parameters(model)
    path, _, name = dotted.rpartition(".")
    owner = dict(own.named_modules())[path]
    if name in owner._buffers:
        return True
    vars(owner)[name] = _Unreadable()
    return "error" in outcome_of(own, *inputs)


def _is_read_in(graph: Any, name: str) -> bool:
    def only_moves_on(value: Any) -> bool:
        return "Tensor" not in str(value.type()) and all(
            use.user.s("name") == name
            if use.user.kind() == "prim::SetAttr"
            else use.user.kind().startswith("aten::")
            and all(map(only_moves_on, use.user.outputs()))
            for use in value.uses()
        )

    reads = (node for node in graph.findAllNodes("prim::GetAttr") if node.s("name") == name)
    return not all(only_moves_on(node.output()) for node in reads)
