"""Write a model of the user's own process and its inputs to files, for a worker to load."""

from __future__ import annotations

import errno
import io
import os
import pickle
import pickletools
import shutil
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ..describe import detached_copy
from ..jit import compat
from .live import is_tensor, without_deprecations
from .live_copies import tensors_in

_BUFFERED_BYTES = 128 * 2**20


class Refusal(Exception):
    """The model cannot be handled; the message says why."""


def save_program(program: Any, path: str) -> None:
    try:
        torch.export.save(program, path)
    except Exception as error:  # torch's serializer raises many types
        raise Refusal(str(error).strip().split("\n")[0]) from error


def storages_in(value: Any) -> dict[int, bool]:
    """Of each tensor in it: its storage, and whether it has a history."""
    found: dict[int, bool] = {}
    for tensor in tensors_in(value):
        if tensor.layout == torch.strided and not is_lazy(tensor) and tensor.numel():
            storage = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
            found[storage] = found.get(storage, False) or tensor.grad_fn is not None
    found.pop(0, None)  # on the meta device
    return found


def save_values(values: Any, path: str) -> None:
    content = io.BytesIO()
    torch.save(values, content)
    Path(path).write_bytes(content.getbuffer())


class _WithoutNumbers(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return 0 if torch.is_storage(value) else None


def references_of(value: Any) -> set[tuple[str, str]]:
    """The Python module and the name of each class and function that its pickle would refer to."""
    file = io.BytesIO()
    try:
        _WithoutNumbers(file, 2).dump(value)
    except Exception as error:  # pickling raises whatever it meets
        raise Refusal(str(error).strip().split("\n")[0].rstrip(".")) from error
    content = file.getvalue()
    names = (str(name) for op, name, _ in pickletools.genops(content) if op.name == "GLOBAL")
    return {(module, name) for module, _, name in (each.partition(" ") for each in names)}


def _write_model(compiled: Any, path: str) -> None:
    """On a full disk torch's own writer aborts the process, which here is the user's kernel."""
    is_module = isinstance(compiled, torch.nn.Module)
    state = list(compiled.state_dict().values()) if is_module else []
    if compiled._c._has_method("forward") if is_module else hasattr(compiled, "graph"):
        # A frozen model's weights are constants.
        nodes = compiled.graph.findAllNodes("prim::Constant")
        state += [
            n.t("value") for n in nodes if n.hasAttribute("value") and n.kindOf("value") == "t"
        ]
    dense = (each for each in state if is_tensor(each) and each.layout == torch.strided)
    size = sum({each.data_ptr(): each.numel() * each.element_size() for each in dense}.values())
    if size < _BUFFERED_BYTES:
        Path(path).write_bytes(compiled.save_to_buffer())
    elif shutil.disk_usage(Path(path).parent).free < size + _BUFFERED_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    else:
        compiled.save(path)  # a buffer would take several times its memory


def save_model(compiled: Any, path: str) -> None:
    if isinstance(compiled, torch.jit.ScriptModule):
        _refuse_python_hooks(compiled)
        if compiled._c._has_method("forward") and "MKLDNN" in str(compiled.graph):
            raise Refusal("torch cannot load what optimize_for_inference made, once it is saved")
    try:
        with without_deprecations():
            _write_model(compiled, path)
    except RuntimeError as error:
        said = str(error).strip().split("\n")[0]
        if "undefined Tensor" in said:
            said = 'an argument that defaults to None needs Optional[Tensor], or capture="trace"'
        raise Refusal(said) from error


def _refuse_python_hooks(compiled: Any) -> None:
    hooks = [*compiled._forward_hooks.values(), *compiled._forward_pre_hooks.values()]
    hooks += compiled._backward_hooks.values()
    if any(not isinstance(hook, compat.FUNCTION_TYPES) for hook in hooks):
        raise Refusal("it has Python hooks, which saving would drop")


def save_calls(compiled: Any, calls: list[tuple[Any, Any]], path: str) -> None:
    try:
        save_values([(_plain(a), _plain(_with_defaults(compiled, a, k))) for a, k in calls], path)
    except (OSError, Refusal):
        raise
    except Exception as error:  # pickling raises whatever it meets
        said = str(error).strip().split("\n")[0]
        raise Refusal(f"its inputs cannot be written to a file ({said})") from error


def _with_defaults(compiled: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A saved function forgets its defaults, so they are passed."""
    if not isinstance(compiled, compat.FUNCTION_TYPES):
        return kwargs
    rest = compiled.schema.arguments[len(args) :]
    return {
        **{each.name: each.default_value for each in rest if each.has_default_value()},
        **kwargs,
    }


def _plain(value: Any) -> Any:
    if is_tensor(value):
        return detached_copy(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_plain(item) for item in value)
    if value is None or type(value) in (bool, int, float, complex, str, torch.device, torch.dtype):
        return value
    raise Refusal(
        f"an input is of type {type(value).__name__}, and only tensors, numbers, strings, "
        "and lists, tuples and dicts of them can be passed on"
    )
