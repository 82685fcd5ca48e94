"""Take out of an exported program what its owner would not expect to ship with it."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Callable

import torch

from ..compare.state import left_as_found
from ..describe import map_tensors

_FOLDER_OF_A_FILE = re.compile(r'(?<=File ")([^"\n]*[/\\])')
_PACKAGES = re.compile(r"(?:site|dist)-packages[/\\].*")


def make_fit_to_ship(program: Any) -> None:
    """torch stores the example input, and the path of each line's file."""
    program.example_inputs = _made_up_example(program)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            if node.meta.get("stack_trace"):
                node.meta["stack_trace"] = _FOLDER_OF_A_FILE.sub(_shown, node.meta["stack_trace"])


def _shown(folder: Any) -> str:
    in_a_package = _PACKAGES.search(folder[0])
    return f".../{in_a_package[0]}" if in_a_package else ""


def _made_up_example(program: Any) -> Any:
    """Of the same shapes. Whole numbers may be lengths, which need 1, or indices, which allow 0."""
    examples = [map_tensors(program.example_inputs, _filling(whole)) for whole in (1, 0)]
    for args, kwargs in examples:
        with contextlib.suppress(Exception):
            module = program.module()
            with left_as_found(module):
                args_copy, kwargs_copy = map_tensors((args, kwargs), torch.clone)
                module(*args_copy, **kwargs_copy)
            return args, kwargs
    return examples[0]


def _filling(whole: int) -> Callable[[Any], Any]:
    generator = torch.Generator().manual_seed(0)

    def made_up(tensor: Any) -> Any:
        if tensor.is_floating_point() or tensor.is_complex():
            values = torch.rand(tensor.shape, generator=generator)
        else:
            values = torch.full(tensor.shape, whole)
        return values.to(tensor.device, tensor.dtype)

    return made_up
