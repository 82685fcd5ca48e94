"""One call of torch.onnx.export, by what it means, and the file that it makes."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any

import torch

from ..compare import unlike, values
from ..compare.copies import copied, copy_with_own_parameters
from ..describe import map_tensors
from . import declared, onnx_locating, programs
from .builds import is_a_program
from .onnx_file import OnnxFile
from .stand_in import EagerProgram

_OF_THE_TRANSLATION = (
    "opset_version",
    "dynamo",
    "training",
    "custom_translation_table",
    "custom_opsets",
    "operator_export_type",
)


class OnnxExport:
    """One call of torch.onnx.export, by what it means."""

    def __init__(self, function: Any, args: Any, kwargs: Any) -> None:
        bound = inspect.signature(function).bind(*args, **kwargs)
        options = {k: v for k, v in bound.arguments.items() if k in _OF_THE_TRANSLATION}
        self.again = functools.partial(function, verbose=False, **options)
        bound.apply_defaults()
        given = bound.arguments
        self.model, self.file = given["model"], given["f"]
        self.names, self.output_names = given["input_names"] or (), given["output_names"] or ()
        self.shapes = given.get("dynamic_shapes")
        self.has_weights = given["export_params"]
        is_a_program_given = is_a_program(self.model) or isinstance(self.model, EagerProgram)
        self.is_traced = not (given.get("dynamo") or is_a_program_given)
        self.is_in_eval_mode = self.is_traced and "PRESERVE" not in str(given["training"])
        self.is_in_eval_mode &= "TRAINING" not in str(given["training"])
        self.example = copied(
            self.model.example_inputs if is_a_program_given else self._example_in(given)
        )

    def _example_in(self, given: dict[str, Any]) -> Any:
        args, kwargs = given["args"], given.get("kwargs") or {}
        args = args if isinstance(args, tuple) else (args,)
        if not kwargs and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        if self.is_traced:  # it passes all by position, with the defaults
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                bound = inspect.signature(self.model.forward).bind(*args, **kwargs)
                bound.apply_defaults()
                return bound.args, bound.kwargs
        return args, kwargs

    def misnamed_inputs(self) -> dict[str, list[str]]:
        """Nothing, unless a name that it gives one argument is another's."""
        args, kwargs = self.example
        named = {**dict(zip(declared.names_of(self.model), args)), **kwargs}
        arguments = [
            name + path
            for name, value in named.items()
            for path, leaf in values.leaves(value)
            if torch.is_tensor(leaf) or (self.is_traced and not isinstance(leaf, str))
        ][: len(self.names)]
        given = list(self.names)[: len(arguments)]
        is_swapped = any(name != own and name in arguments for name, own in zip(given, arguments))
        return {"given": given, "arguments": arguments} if is_swapped else {}

    def eager(self) -> Any:
        model = getattr(self.model, "__dict__", {}).get("_eager", self.model)  # see stand_ins.py
        eager = copy_with_own_parameters(model)
        return eager.eval() if self.is_in_eval_mode and hasattr(eager, "eval") else eager


class ExportedFile(OnnxFile):
    def __init__(self, export: OnnxExport, made: Any) -> None:
        """`made` is the ONNXProgram, if the exporter gives one."""
        super().__init__(export.example, export.names)
        self._export_again = export.again
        self.is_traced = export.is_traced and not isinstance(export.model, torch.jit.ScriptModule)
        if is_a_program(export.model):
            self.guard = programs.guard_of(export.model)
        elif export.shapes:
            names = declared.names_of(export.model)
            self.guard = functools.partial(declared.check, names, export.example, export.shapes)
        if made is not None:
            self.complex_outputs = programs.complex_outputs(made.exported_program)
            self._note_ranges(made.exported_program)

    def locate(self, eager: Any, inputs: Any) -> dict[str, Any] | None:
        place = onnx_locating.first_wrong_operator(self._export_again, eager, inputs)
        if place is None and self.is_traced:
            return onnx_locating.baked_in(eager, self.example, inputs)
        return place

    def _note_ranges(self, program: Any) -> None:
        """torch.export narrows a size to where the code goes one way. The file forgets that."""
        tensors = [leaf for _, leaf in values.leaves(self.example) if torch.is_tensor(leaf)]
        for outside in sorted(_past_the_ranges(program, tensors)):
            variation = unlike.resized_to(tensors, *outside)
            if variation:
                self.variations += (variation,)
            elif not self._is_ruled_out(*outside):
                self.has_untried_sizes = True

    def _is_ruled_out(self, axis: int, size: int, new: int) -> bool:
        def resized(tensor: Any) -> Any:
            shape = [new if each == (axis, size) else each[1] for each in enumerate(tensor.shape)]
            return tensor.new_empty(shape, device="meta")

        try:
            self.guard(*map_tensors(self.example, resized))
        except (AssertionError, RuntimeError):  # the second also for a size that no tensor can have
            return True
        return False


def _past_the_ranges(program: Any, tensors: list[Any]) -> set[tuple[int, int, int]]:
    """Each is an axis, its size in the example, and a size just outside its range."""
    return {
        (axis, tensor.shape[axis], size)
        for tensor, sizes in zip(tensors, programs.sizes_of(program))
        for axis, ends in enumerate(sizes[: tensor.dim()])
        if not isinstance(ends, int)
        for size in ((ends[0] or 0) - 1, (ends[1] or 0) + 1)
        if size > 1
    }
