"""Inputs for a model that the script compiles and never calls, guessed from its first layers."""

from __future__ import annotations

import inspect
from typing import Any, Iterator

import torch
from torch import nn

from .outcome import outcome_of
from .state import left_as_found, modules_of

_NUMBERS = {"int": 2, "float": 0.5, "bool": True}
_ANY_SHAPES = ((2, 4), (2, 3, 4), (2, 3, 32, 32), (4,))
_FIRST_LAYERS = 3


def made_up_inputs(function: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The first guess that it takes. It reseeds torch."""
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    kinds = [
        getattr(parameter.annotation, "__name__", parameter.annotation)
        for parameter in parameters
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    torch.manual_seed(0)
    for shape, dtype, device in _guesses(function):
        args = tuple(
            _NUMBERS[kind] if kind in _NUMBERS else _tensor(shape, dtype).to(device)
            for kind in kinds
        )
        with left_as_found(function):
            if "result" in outcome_of(function, args, {}):
                return args, {}
    return None


def _tensor(shape: tuple[int, ...], dtype: Any) -> Any:
    return (
        torch.randint(2, shape, dtype=dtype)
        if dtype == torch.int64
        else torch.randn(shape).to(dtype)
    )


def _guesses(model: Any) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
    layers = [layer for _, layer in modules_of(model) if layer._parameters]
    for layer in layers[:_FIRST_LAYERS]:
        weight = next(layer.parameters(), torch.zeros(()))
        width = getattr(layer, "in_features", getattr(layer, "input_size", None))
        width = width or getattr(layer, "embed_dim", None) or getattr(layer, "num_features", None)
        if isinstance(layer, (nn.Embedding, nn.EmbeddingBag)):
            yield (2, 3), torch.int64, weight.device
        elif hasattr(layer, "in_channels"):
            for side in (32, 224):
                yield (
                    (2, layer.in_channels, *[side] * (weight.dim() - 2)),
                    weight.dtype,
                    weight.device,
                )
        else:
            for start in ((2,), (2, 3)):
                yield (*start, width or [4, *weight.shape][-1]), weight.dtype, weight.device
    for shape in _ANY_SHAPES:
        yield shape, torch.float32, "cpu"
