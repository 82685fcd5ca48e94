"""The switches that hold during a call or a trace: grad mode, cuDNN flags and optimization."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch

CUDNN_FLAGS = tuple(
    flag
    for flag in ("benchmark", "deterministic", "enabled", "allow_tf32")
    if hasattr(torch._C, "_set_cudnn_" + flag)
)
# The C functions, because torch.backends.cudnn refuses writes once a script has frozen its flags.
_SWITCHES = {
    "cudnn_" + flag: (
        getattr(torch._C, "_get_cudnn_" + flag),
        getattr(torch._C, "_set_cudnn_" + flag),
    )
    for flag in CUDNN_FLAGS
}
if hasattr(torch._C, "_set_graph_executor_optimize"):
    _SWITCHES["optimize"] = (
        torch._C._get_graph_executor_optimize,
        torch._C._set_graph_executor_optimize,
    )
NAMES = ("grad", *_SWITCHES)
_HAS_INFERENCE_MODE = hasattr(torch, "is_inference_mode_enabled")
_GETTERS = [torch.is_grad_enabled, *(getter for getter, _ in _SWITCHES.values())]
_GETTERS += [torch.is_inference_mode_enabled] if _HAS_INFERENCE_MODE else []


def supports(name: str, value: Any) -> bool:
    return name in NAMES and (value != "inference_mode" or _HAS_INFERENCE_MODE)


def current() -> dict[str, Any]:
    return dict(zip(NAMES, (_grad_mode(), *[_read(getter) for getter, _ in _SWITCHES.values()])))


def fingerprint() -> tuple[Any, ...]:
    """Equal where `current` is, and quicker to take."""
    try:
        return tuple([getter() for getter in _GETTERS])
    except RuntimeError:
        return tuple(current().values())


def _read(getter: Any) -> Any:
    try:
        return getter()
    except RuntimeError:  # allow_tf32 has no one answer once fp32_precision is set for each op
        return None


def _grad_mode() -> str:
    if _HAS_INFERENCE_MODE and torch.is_inference_mode_enabled():
        return "inference_mode"
    return "enabled" if torch.is_grad_enabled() else "no_grad"


@contextlib.contextmanager
def applied(wanted: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, value in wanted.items():
            if name == "grad":
                _enter_grad_mode(value, undo)
            elif value is not None:
                getter, setter = _SWITCHES[name]
                before = _read(getter)
                if before != value:
                    setter(value)
                    if before is not None:
                        undo.callback(setter, before)
        yield


def _enter_grad_mode(mode: str, undo: contextlib.ExitStack) -> None:
    if (mode == "inference_mode") != (_grad_mode() == "inference_mode"):
        undo.enter_context(torch.inference_mode(mode == "inference_mode"))
    undo.enter_context(torch.enable_grad() if mode == "enabled" else torch.no_grad())


class Surroundings:
    """The modes of this moment, for a call that is to be made again later."""

    def __init__(self) -> None:
        self._modes = current()
        self._autocasts = autocasts()

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(applied(self._modes))
            for device, dtype in self._autocasts:
                stack.enter_context(torch.autocast(device, dtype=dtype))
            yield


def autocasts() -> list[tuple[str, Any]]:
    """The (device, dtype) of each autocast region that the caller is in."""
    if hasattr(torch, "get_autocast_dtype"):
        devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        return [(device, torch.get_autocast_dtype(device)) for device in devices]
    regions = []
    if hasattr(torch, "autocast") and torch.is_autocast_cpu_enabled():
        regions.append(("cpu", torch.get_autocast_cpu_dtype()))
    if hasattr(torch, "autocast") and torch.is_autocast_enabled():
        regions.append(("cuda", torch.get_autocast_gpu_dtype()))
    return regions
