"""What torch.onnx.export makes in a run with nothing compiled: a file with only inputs and outputs.

The script can load it, check it and open a session on it. The session's calls go to the module.
"""

from __future__ import annotations

import importlib
import uuid
from typing import Any, Sequence

import torch

from ..compare import values
from ..compare.copies import copied, copy_sharing_parameters
from ..rng import Generators
from . import declared
from .handoffs import write_to

_OPSET, _IR_VERSION = 13, 7


def export(
    eager: Any, example: Any, file: Any, input_names: Sequence[str], output_names: Sequence[str]
) -> Any:
    """Gives an ONNXProgram, on a torch that has those."""
    onnx = importlib.import_module("onnx")
    helper, generators = onnx.helper, Generators()
    args, kwargs = copied(example)
    results = as_arrays(copy_sharing_parameters(eager)(*args, **kwargs))
    generators.restore()
    own_names = [*declared.names_of(eager), *("input" for _ in example[0])]
    inputs = [
        (name + "".join(c if c.isalnum() else "_" for c in path).rstrip("_"), leaf)
        for name, value in (*zip(own_names, example[0]), *example[1].items())
        for path, leaf in values.leaves(value)
        if torch.is_tensor(leaf)
    ]
    input_names = [*input_names, *(f"{name}" for name, _ in inputs[len(input_names) :])]
    output_names = [*output_names, *(f"output_{at}" for at in range(len(results)))]

    def declaration(name: str, array: Any) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
            for name, array in zip(output_names, results)
        ],
        uuid.uuid4().hex,
        list(map(declaration, input_names, as_arrays([leaf for _, leaf in inputs]))),
        list(map(declaration, output_names, results)),
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    if file is not None:
        write_to(file, model.SerializeToString())
    try:
        ir = importlib.import_module("onnxscript").ir
        return torch.onnx.ONNXProgram(ir.serde.deserialize_model(model), None)
    except (ImportError, AttributeError, TypeError):
        return None


def as_arrays(result: Any) -> list[Any]:
    tensors = (torch.as_tensor(v) for _, v in values.leaves(result) if not isinstance(v, str))
    real = (torch.view_as_real(each) if each.is_complex() else each for each in tensors)
    return [each.detach().cpu().numpy() for each in real]
