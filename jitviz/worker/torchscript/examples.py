"""Describe an eager call, so that the host can write the code that traces it."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from .. import sites
from ..compare import values
from ..jit import compat

_LITERALS = (bool, int, float, str, type(None))
_MAX_ITEMS = 64


def describe_call(function: Any, args: Any, kwargs: Any, returned: Any) -> dict[str, Any]:
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    named = [name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    names = named + [f"input_{at}" for at in range(len(named), len(args))]
    given = [(name, value, False) for name, value in zip(names, args)]
    given += [(name, value, True) for name, value in kwargs.items()]
    frame = sites.caller()
    is_container = isinstance(returned, (dict, list, tuple))
    parts = (
        returned.items()
        if isinstance(returned, dict)
        else enumerate(returned if is_container else ())
    )
    return {
        "subject": compat.name_of(function),
        "is_module": isinstance(function, torch.nn.Module),
        "location": frame and [frame.f_code.co_filename, frame.f_lineno],
        "arguments": [
            {
                "name": name,
                "code": _code_for(value),
                "is_traceable": _is_traceable(value),
                "is_keyword": is_keyword,
                "is_default": name in parameters and _is_same(parameters[name].default, value),
            }
            for name, value, is_keyword in given
        ],
        "returns": "dict" if isinstance(returned, dict) else "tuple" if is_container else "other",
        "outputs": [[key, _kind_of(value)] for key, value in list(parts)[:_MAX_ITEMS]],
    }


class PartCalls:
    """How the submodules of the latest scripted model are called."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[str, Any]] = {}
        self._examples: dict[str, str] = {}

    def note_model(self, model: Any) -> None:
        self._parts = {id(module): (path, module) for path, module in model.named_modules()}
        self._examples = {}

    def note_call(self, module: Any, args: Any, kwargs: Any) -> None:
        path = self._parts.get(id(module), ("",))[0]
        if path and (kwargs or not _is_traceable(args)):
            self._examples[path] = ""
        elif path and path not in self._examples:
            self._examples[path] = _code_for(args)

    def as_data(self) -> dict[str, Any]:
        by_class: dict[type, list[str]] = {}
        for path, module in self._parts.values():
            by_class.setdefault(type(module), []).append(path)
        examples = {path: code for path, code in self._examples.items() if code}
        return {"examples": examples, "alike": list(by_class.values())}


def _is_same(default: Any, value: Any) -> bool:
    return isinstance(value, _LITERALS) and type(default) is type(value) and default == value


def _is_traceable(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_traceable, items))
    return isinstance(value, torch.Tensor)


def _kind_of(value: Any) -> str:
    """An empty part, such as None or a cache, has nothing that could be compared."""
    if isinstance(value, torch.Tensor):
        return "tensor"
    return "tensors" if _is_traceable(value) else "other" if any(values.leaves(value)) else "empty"


def _code_for(value: Any) -> str:
    """Python for a value like it, with ones in its tensors. Empty if there is none."""
    if isinstance(value, torch.Tensor):
        dtype = "" if value.dtype == torch.float32 else f", dtype={value.dtype}"
        device = "" if value.device.type == "cpu" else f", device={value.device.type!r}"
        return f"torch.ones({', '.join(map(str, value.shape)) or '()'}{dtype}{device})"
    if isinstance(value, _LITERALS):
        return repr(value)
    if not isinstance(value, (dict, list, tuple)) or len(value) > _MAX_ITEMS:
        return ""
    parts = [_code_for(each) for each in (value.values() if isinstance(value, dict) else value)]
    if not all(parts):
        return ""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in zip(value, parts)) + "}"
    text = ", ".join(parts)
    return f"[{text}]" if isinstance(value, list) else f"({text}{',' if len(parts) == 1 else ''})"
