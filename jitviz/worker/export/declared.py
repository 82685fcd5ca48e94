"""What a script asks of torch.export: the sizes that are to be free, and the model's flags."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any, Iterator

import torch


def names_of(module: Any) -> list[str]:
    with contextlib.suppress(Exception):  # it may be anything
        return list(inspect.signature(module.forward).parameters)
    return []


def free_sizes(names: list[str], inputs: Any, shapes: Any) -> list[tuple[str, int, int]]:
    """The name, axis and example size of each size of an input tensor that must be dynamic."""
    given = _by_name(names, inputs)
    return [(name, axis, given[name].shape[axis]) for name, axis, _ in _dims(given, shapes)]


def is_within(names: list[str], example: Any, shapes: Any, inputs: Any) -> bool:
    """Whether those inputs differ from the example only in sizes that were declared free."""
    given, first = _by_name(names, inputs), _by_name(names, example)
    dims = {(name, axis % given[name].dim()): dim for name, axis, dim in _dims(first, shapes or {})}
    sizes: dict[Any, int] = {}
    for name, tensor in given.items():
        for axis, size in enumerate(tensor.shape if torch.is_tensor(tensor) else ()):
            dim = dims.get((name, axis))
            least, most = getattr(dim, "min", None) or 0, getattr(dim, "max", None) or size
            is_shared = sizes.setdefault(getattr(dim, "__name__", (name, axis)), size) == size
            # torch treats a size of 1 apart, and a derived Dim skips sizes in its range.
            is_free = dim is not None and not hasattr(dim, "root") and max(least, 2) <= size <= most
            if not is_shared or (size != first[name].shape[axis] and not is_free):
                return False
    return any(given[name].shape != first[name].shape for name, _ in dims)


def check(names: list[str], example: Any, shapes: Any, args: Any, kwargs: Any) -> None:
    """Raises as a program's guard does, for a size that a named Dim rules out."""
    given, first = _by_name(names, (args, kwargs)), _by_name(names, example)
    dims = []
    with contextlib.suppress(Exception):  # torch takes more forms of dynamic_shapes than these
        dims = list(_dims(first, shapes))
    for name, axis, dim in dims:
        size = given[name].shape[axis]
        least, most = getattr(dim, "min", None) or 0, getattr(dim, "max", None) or size
        is_derived = hasattr(dim, "root")
        if size != first[name].shape[axis] and (is_derived or not least <= size <= most):
            raise AssertionError(f"Guard failed: the range of {name}.size()[{axis}]")


def flags_of(module: Any) -> list[tuple[str, str]]:
    """forward's flags that may be on, each with the attribute that holds its default, if any."""
    found = []
    for name, parameter in inspect.signature(module.forward).parameters.items():
        owners = {f"{key}.": value for key, value in vars(module).items() if key[0] != "_"}
        settings = (
            at + name
            for at, owner in {"": module, **owners}.items()
            if getattr(owner, name, 0) is True
        )
        setting = next(settings, "") if parameter.default is None else ""
        if setting or parameter.default is True:
            found.append((name, setting))
    return found


def _by_name(names: list[str], inputs: Any) -> dict[str, Any]:
    return {**dict(zip(names, inputs[0])), **inputs[1]}


def _dims(given: dict[str, Any], shapes: Any) -> Iterator[tuple[str, int, Any]]:
    for name, spec in (shapes if isinstance(shapes, dict) else dict(zip(given, shapes))).items():
        axes = spec.items() if isinstance(spec, dict) else enumerate(spec or ())
        for axis, dim in axes if torch.is_tensor(given[name]) else ():
            if not isinstance(dim, (int, type(None))) and not re.search("STATIC|AUTO", repr(dim)):
                yield name, axis, dim
