"""Copies of inputs and of modules, on which a call leaves the script's own untouched."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Callable

import torch

from ..describe import map_tensors


def copied(value: Any) -> Any:
    """Tensors that may be written to. One that is there twice is still one, and so on."""
    copies: dict[int, Any] = {}

    def copy(tensor: Any) -> Any:
        if isinstance(tensor, torch.nn.Parameter):
            return tensor
        if id(tensor) not in copies:
            copies[id(tensor)] = _copy(tensor)
        return copies[id(tensor)]

    return map_tensors(value, copy)


def _copy(tensor: Any) -> Any:
    with torch.enable_grad():  # not a leaf, which could not be changed in place
        source = tensor.detach().requires_grad_(tensor.requires_grad)
        copy = source.clone()
        is_plain = tensor.layout == torch.strided and not getattr(tensor, "is_nested", False)
        if not is_plain or copy.stride() == tensor.stride() or 0 in tensor.stride():
            return copy
        # A slice, whose gaps decide whether `view` works on it.
        like = {"dtype": tensor.dtype, "device": tensor.device}
        return torch.empty_strided(tensor.shape, tensor.stride(), **like).copy_(source)


def parameter_versions(owner: Any) -> list[int]:
    """They move on with each write in place. A function has none."""
    parameters = owner.parameters() if isinstance(owner, torch.nn.Module) else ()
    return [each._version for each in parameters]


def copy_sharing_parameters(module: Any) -> Any:
    """A deep copy would double them, and fails on weight_norm."""
    return _copy_of(module, copied, {})


def copy_with_own_parameters(module: Any) -> Any:
    """For a model that is written to a file, while the script may train on."""
    if isinstance(module, torch.jit.ScriptModule):
        return deepcopy(module)
    own: dict[int, Any] = {}

    def copy_of(tensor: Any) -> Any:
        if isinstance(tensor, torch.nn.Parameter) and id(tensor) not in own:
            own[id(tensor)] = torch.nn.Parameter(tensor.detach().clone(), tensor.requires_grad)
        return own.get(id(tensor), tensor)

    twin = _copy_of(module, lambda value: map_tensors(copied(value), copy_of), {})
    getattr(twin, "__dict__", {}).pop("_compiled_call_impl", None)  # which calls the first
    return twin


def copy_sharing_tensors(module: Any) -> Any:
    """As torch.jit.script makes one: it has its own flags, numbers and lists."""
    return _copy_of(module, lambda value: map_tensors(value, lambda t: t), {})


def _copy_of(module: Any, copy: Callable[[Any], Any], made: dict[int, Any]) -> Any:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        return module
    if id(module) not in made:
        twin = made[id(module)] = object.__new__(type(module))
        vars(twin).update(vars(module))
        for name, value in vars(module).items():
            if name == "_modules":
                children = ((key, _copy_of(v, copy, made)) for key, v in value.items())
                vars(twin)[name] = type(value)(children)
            elif name in ("_parameters", "_buffers"):
                vars(twin)[name] = type(value)(copy(value))
            elif isinstance(value, torch.Tensor) or type(value) in (list, dict, tuple):
                vars(twin)[name] = copy(value)
    return made[id(module)]
