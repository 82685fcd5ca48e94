"""What an exported program holds fixed that its model did not, and no comparison would show."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Callable

import torch

from ..compare import values
from ..compare.compare import compare
from ..compare.outcome import outcome_of
from ..compare.state import left_as_found, plain_attributes
from ..describe import map_tensors
from ..jit import nodes


def of(make_model: Callable[[], Any], program: Any, subject: Any) -> dict[str, Any]:
    model, first = make_model(), subject.calls[0]
    return {
        "fixed_inputs": _fixed_inputs(model, *first),
        "frozen_state": _frozen_state(model, first),
        "is_wrong_when_empty": _is_wrong_when_empty(make_model(), program, first),
    }


def _fixed_inputs(model: Any, args: Any, kwargs: Any) -> list[str]:
    """Each tensor's dtype, and any other argument's value."""
    named = {**dict(zip(_argument_names(model, len(args)), args)), **kwargs}
    return [
        f"{name}{path} is {str(leaf.dtype).rpartition('.')[2]}"
        if torch.is_tensor(leaf)
        else f"{name}{path} = {repr(leaf)[:40]}"
        for name, value in named.items()
        for path, leaf in values.leaves(value)
    ]


def _argument_names(model: Any, count: int) -> list[str]:
    function = getattr(model, "function", None) or getattr(model, "forward", model)
    if hasattr(function, "schema"):
        names = [each.name for each in function.schema.arguments if each.name != "self"]
    else:
        given = inspect.signature(function).parameters.values()
        names = [each.name for each in given if each.kind == each.POSITIONAL_OR_KEYWORD]
    return names + [f"argument {at + 1}" for at in range(len(names), count)]


def _frozen_state(model: Any, inputs: Any) -> list[str]:
    """The attributes other than tensors that a call changes."""
    if isinstance(model, torch.jit.ScriptModule):
        writes = nodes.inlined_graph(model, "forward").findAllNodes("prim::SetAttr")
        return sorted({n.s("name") for n in writes if "Tensor" not in str(n.inputsAt(1).type())})
    before = plain_attributes(model)
    with left_as_found(model):
        outcome_of(model, *inputs)
        return [name for name, now in plain_attributes(model).items() if before.get(name) != now]


def _is_wrong_when_empty(model: Any, program: Any, inputs: Any) -> bool:
    """An export assumes that no size is 0, and does not check that."""
    empty = map_tensors(inputs, lambda tensor: tensor[:0] if tensor.dim() else tensor)
    with contextlib.suppress(Exception), left_as_found(model), left_as_found(program):
        expected, got = outcome_of(model, *empty), outcome_of(program, *empty)
        return "error" not in got and compare(dict(got, flattens=True), expected).word == "differs"
    return False
