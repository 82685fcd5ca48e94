"""Write what an attempt has made as a `.pt2` or as ONNX, with its guards, and load that again."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch

from ..compare.copies import copied
from . import limits, onnx_guards, programs, shipping
from .onnx_file import OnnxFile

_OPSET = 18


class Written(NamedTuple):
    module: Any
    """As it loads again."""
    sizes: list[list[Any]]
    """For each input tensor and axis: its size if that is fixed, or else its range."""
    least: list[limits.Least]
    input_names: list[str] = []  # noqa: RUF012


def as_a_program(program: Any, path: str, model: Any, inputs: Any) -> Written:
    """`model` is the original."""
    shipping.make_fit_to_ship(program)
    sizes = programs.sizes_of(program)
    least = limits.least_sizes(model, program.module(), inputs, sizes)
    names = [name for name, leaf in limits.named_leaves(model, *inputs) if torch.is_tensor(leaf)]
    limits.add_guards(program, least, names)
    with open(path, "wb") as file:
        torch.export.save(program, file)
    with open(path, "rb") as saved:
        return Written(torch.export.load(saved).module(), sizes, least)


def as_onnx(made: Any, path: str, model: Any, inputs: Any) -> Written:
    """`made` is a program, or for the older exporter a model with the axes that may vary."""
    leaves = [
        (re.sub(r"\W+", "_", name).strip("_"), leaf)
        for name, leaf in limits.named_leaves(model, *inputs)
        if not isinstance(leaf, str)
    ]
    tensors = {name: leaf for name, leaf in leaves if torch.is_tensor(leaf)}
    if isinstance(made, tuple):
        program, names = None, [name for name, _ in leaves]
        sizes = _by_the_older_exporter(made[0], made[1], path, inputs, names, tensors)
    else:
        program, names = made, list(tensors)
        sizes = programs.sizes_of(program)
        _by_the_exporter(program, path, names)
    least = limits.least_sizes(model, OnnxFile(inputs, names).open(path), inputs, sizes)
    onnx_guards.finish(path, onnx_guards.assumptions_of(program, list(tensors), least))
    return Written(OnnxFile(inputs, names).open(path), sizes, least, names)


def _axis_name(name: str, axis: int) -> str:
    return f"{name}_axis{axis}"


def _by_the_exporter(program: Any, path: str, names: list[str]) -> None:
    made = torch.onnx.export(program, input_names=names, verbose=False, dynamo=True)
    inputs = zip(names[::-1], made.model.graph.inputs[::-1])
    made.rename_axes(
        {
            str(size): _axis_name(name, axis)
            for name, given in inputs
            for axis, size in enumerate(given.shape)
            if str(size).isidentifier()
        }
    )
    made.save(path)


def _by_the_older_exporter(
    model: Any, axes: Any, path: str, inputs: Any, names: list[str], tensors: dict[str, Any]
) -> list[list[Any]]:
    free = {name: {at: _axis_name(name, at) for at in own} for name, own in zip(tensors, axes)}
    args, kwargs = copied(inputs)
    torch.onnx.export(
        model,
        (*args, *kwargs.values(), {}),  # or a dict in the last place would count as keywords
        path,
        input_names=names,
        dynamic_axes=free,
        opset_version=_OPSET,
        dynamo=False,
    )
    return [
        [[None, None] if axis in free[name] else size for axis, size in enumerate(tensor.shape)]
        for name, tensor in tensors.items()
    ]
