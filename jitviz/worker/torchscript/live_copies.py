"""What a value of the user's own process holds, and copies of it that share nothing."""

from __future__ import annotations

import copy
import gc
import inspect
from typing import Any, Iterator

import torch


def objects_in(value: Any) -> Iterator[Any]:
    """It does not look inside a tensor, a class, a function or a Python module."""
    seen, pending = set(), [value]
    while pending:
        found = pending.pop()
        if id(found) not in seen:
            seen.add(id(found))
            yield found
            is_code = inspect.isclass(found) or inspect.isfunction(found) or inspect.ismodule(found)
            if not is_code and not torch.is_tensor(found):
                pending += [type(found), *gc.get_referents(found)]


def tensors_in(value: Any) -> list[Any]:
    return list(filter(torch.is_tensor, objects_in(value)))


def deep_copy(value: Any, replaced: dict[int, Any], only_its_elements: bool = False) -> Any:
    """`replaced` has what takes the place of an object, by its id. It then has each copy too.

    Without `only_its_elements`, a slice stays a slice of a copy of the whole.
    """
    with torch.inference_mode(False), torch.no_grad():
        for tensor in tensors_in(value):
            if only_its_elements or not tensor.is_leaf:  # torch refuses one with a history
                replaced[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        return copy.deepcopy(value, replaced)
