"""What an export holds fixed that its model did not. Each is guarded, or the export is refused."""

from __future__ import annotations

import inspect
import operator
from typing import Any, Iterator, NamedTuple

import torch

from ..compare import values
from ..compare.compare import compare
from ..compare.outcome import outcome_of
from ..compare.state import left_as_found
from ..describe import dtype_name, map_tensors


class Least(NamedTuple):
    """The smallest size that is right on an axis of one of the input tensors."""

    tensor: int
    axis: int
    size: int


def named_leaves(model: Any, args: Any, kwargs: Any) -> list[tuple[str, Any]]:
    named = {**dict(zip(_argument_names(model, len(args)), args)), **kwargs}
    return [(n + path, leaf) for n, value in named.items() for path, leaf in values.leaves(value)]


def fixed_inputs(leaves: list[tuple[str, Any]]) -> list[str]:
    """Each tensor's dtype, and any other argument's value."""
    return [
        f"{name} is {dtype_name(leaf.dtype)}"
        if torch.is_tensor(leaf)
        else f"{name} = {repr(leaf)[:40]}"
        for name, leaf in leaves
    ]


def _argument_names(model: Any, count: int) -> list[str]:
    function = getattr(model, "function", None) or getattr(model, "forward", model)
    if hasattr(function, "schema"):
        names = [each.name for each in function.schema.arguments if each.name != "self"]
    else:
        given = inspect.signature(function).parameters.values()
        names = [each.name for each in given if each.kind == each.POSITIONAL_OR_KEYWORD]
    return names + [f"argument {at + 1}" for at in range(len(names), count)]


def least_sizes(model: Any, exported: Any, inputs: Any, sizes: list[list[Any]]) -> list[Least]:
    """An export assumes that no free size is 0 or 1, and does not check that.

    `sizes` has those of each input tensor. A whole number is a fixed one.
    """
    tensors = [leaf for _, leaf in values.leaves(inputs) if torch.is_tensor(leaf)]
    free = [
        (at, axis)
        for at, own in enumerate(sizes)
        for axis, size in enumerate(own)
        if not isinstance(size, int)
    ]
    least: dict[tuple[int, int], int] = {}
    for size in (0, 1):
        for group in _groups(free, tensors, size):
            is_settled = any(least.get(member, 0) > size for member in group)
            narrowed = _narrowed(inputs, tensors, group, size)
            if not is_settled and _is_silently_wrong(model, exported, narrowed):
                least.update(dict.fromkeys(group, size + 1))
    return [Least(*member, size) for member, size in sorted(least.items())]


def _groups(free: list[Any], tensors: list[Any], size: int) -> Iterator[list[Any]]:
    """Each axis alone, those that are alike, as ids and their mask are, and then all."""
    yield from ([member] for member in free)
    for by_axis in (True, False):
        alike: dict[Any, list[Any]] = {}
        for at, axis in free:
            alike.setdefault((by_axis and axis, tensors[at].shape[axis]), []).append((at, axis))
        yield from (group for group in alike.values() if group[1:])
    if size and free[1:]:
        yield free


def _narrowed(inputs: Any, tensors: list[Any], group: list[Any], size: int) -> Any:
    def narrow(tensor: Any) -> Any:
        for axis in [axis for at, axis in group if tensors[at] is tensor]:
            tensor = tensor.narrow(axis, 0, min(size, tensor.shape[axis]))
        return tensor.contiguous()

    return map_tensors(inputs, narrow)


def _is_silently_wrong(model: Any, exported: Any, inputs: Any) -> bool:
    with left_as_found(model), left_as_found(exported):
        expected = outcome_of(model, *inputs)
        if "error" in expected:  # it is not meant for these
            return False
        got = outcome_of(exported, inputs[0], inputs[1], exported, ())
    return "error" not in got and compare(dict(got, flattens=True), expected).word == "differs"


def input_nodes(program: Any) -> list[Any]:
    """Those of the tensors that it is called with."""
    given = program.graph_signature.user_inputs
    own = (node for node in program.graph.nodes if node.op == "placeholder" and node.name in given)
    return [node for node in own if torch.is_tensor(node.meta.get("val"))]


def add_guards(program: Any, least: list[Least], names: list[str]) -> None:
    """For each input's dtype and rank, and for those sizes, as operations of its graph."""
    graph, aten, inputs = program.graph, torch.ops.aten, input_nodes(program)

    def add(target: Any, *args: Any, value: Any = None, **kwargs: Any) -> Any:
        node = graph.call_function(target, args, kwargs)
        node.meta.update(val=value, nn_module_stack={})
        return node

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node in inputs:
            example = node.meta["val"]
            sizes = [
                size if isinstance(size, int) else add(aten.sym_size.int, node, axis, value=size)
                for axis, size in enumerate(example.shape)
            ]
            add(aten._assert_tensor_metadata.default, node, sizes, dtype=example.dtype)
        for at, axis, size in least:
            symbol = inputs[at].meta["val"].shape[axis]
            given = add(aten.sym_size.int, inputs[at], axis, value=symbol)
            is_enough = add(operator.ge, given, size, value=symbol >= size)
            words = f"Guard failed: {names[at]}.size()[{axis}] >= {size}"
            add(aten._assert_scalar.default, is_enough, words)
    program.graph_module.recompile()
