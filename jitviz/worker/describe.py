"""Small, hashable descriptions of values, in the field order of the host's ValueSummary."""

from __future__ import annotations

import types
from itertools import islice
from operator import attrgetter
from typing import Any, Callable

import torch

MAX_ITEMS = 16
MAX_DEPTH = 4
_MAX_OBJECT_DEPTH = 6
_ASPECTS = attrgetter("shape", "dtype", "device", "requires_grad")


def describe(value: Any, contents: bool = False, depth: int = 0) -> tuple[Any, ...]:
    """With `contents`, keep strings, floats and tiny tensors too. Call inputs go without."""
    if isinstance(value, torch.Tensor):
        return _tensor(value, contents)
    if value is None:
        return ("none",)
    if isinstance(value, bool):
        return "bool", value
    if isinstance(value, int) and value.bit_length() <= 64:
        return "int", int(value)
    if isinstance(value, float):
        return "float", float(value) if contents else None
    if isinstance(value, str):
        return "str", value if contents else None
    if isinstance(value, torch.device):
        return "device", str(value)
    for container in (list, tuple, dict):
        if isinstance(value, container):
            members = value.values() if isinstance(value, dict) else value
            first = islice(members, MAX_ITEMS if depth < MAX_DEPTH else 0)
            items = tuple(describe(item, contents, depth + 1) for item in first)
            return container.__name__, len(value), items
    spells_itself = isinstance(value, (complex, torch.dtype))
    return "object", str(value) if spells_itself else type(value).__name__


def fingerprints(values: Any) -> tuple[Any, ...]:
    """Equal where the descriptions are, and for plain tensors far quicker to take."""
    try:
        return tuple(map(_ASPECTS, values))
    except (AttributeError, RuntimeError):  # not a tensor, or a nested one
        return tuple(map(describe, values))


def _tensor(tensor: Any, contents: bool) -> tuple[Any, ...]:
    shape = None if getattr(tensor, "is_nested", False) else tuple(tensor.shape)
    numbers = None
    plain = contents and shape is not None and tensor.layout == torch.strided
    if plain and tensor.numel() <= 4 and tensor.device.type == "cpu":
        numbers = None if getattr(tensor, "is_quantized", False) else _numbers(tensor.tolist())
    dtype = dtype_name(tensor.dtype)
    return "tensor", numbers, (), dtype, shape, str(tensor.device), tensor.requires_grad


def _numbers(value: Any) -> str:
    """To six digits, as IR text has them."""
    if isinstance(value, list):
        return f"[{', '.join(map(_numbers, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def dtype_name(dtype: Any) -> str:
    return str(dtype)[len("torch.") :]


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples, dicts and plain objects, with each tensor changed."""
    objects: dict[int, Any] = {}

    def mapped(item: Any, depth: int) -> Any:
        if isinstance(item, torch.Tensor):
            return change(item)
        if depth and isinstance(item, (dict, list, tuple)):
            is_exact = type(item) in (dict, list, tuple) or hasattr(item, "_fields")
            if not is_exact or depth > _MAX_OBJECT_DEPTH:
                return item
        deeper = depth + bool(depth)
        if isinstance(item, dict):
            return {key: mapped(each, deeper) for key, each in item.items()}
        if isinstance(item, (list, tuple)):
            items = [mapped(each, deeper) for each in item]
            if hasattr(item, "_fields"):
                return type(item)(*items)
            return items if isinstance(item, list) else tuple(items)
        if id(item) not in objects and depth < _MAX_OBJECT_DEPTH and _holds_data(item):
            made = objects[id(item)] = item.__class__.__new__(item.__class__)
            vars(made).update(mapped(vars(item), depth + 1))
        return objects.get(id(item), item)

    return mapped(value, 0)


def _holds_data(value: Any) -> bool:
    """Whether it is all in its attributes, and has a tensor, a number or a container there."""
    kind: Any = type(value)
    is_plain = kind is types.SimpleNamespace or (
        kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    )
    if not is_plain or callable(value) or bool(getattr(kind, "__slots__", None)):
        return False
    own = getattr(value, "__dict__", {}).values()
    return any(isinstance(each, (torch.Tensor, int, float, list, dict)) for each in own)


def detached_copy(tensor: Any) -> Any:
    """The same numbers and flag, with no history and no more storage than they need."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
