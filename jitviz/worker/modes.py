"""The switches that hold during a call or a trace: grad mode, cuDNN flags and optimization."""

from __future__ import annotations

import contextlib
import functools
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
# From torch 2.9. Once it is used, the old switch raises when it is read.
_HAS_PRECISIONS = hasattr(torch._C, "_get_fp32_precision_getter")
_wants_determinism = getattr(torch._C, "_get_deterministic_algorithms", bool)


def _precision(operator: str) -> str:
    return str(torch._C._get_fp32_precision_getter("cuda", operator))


def _set_precisions(precisions: dict[str, str]) -> None:
    for operator, precision in precisions.items():
        if _precision(operator) != precision:
            torch._C._set_fp32_precision_setter("cuda", operator, precision)


def _allow_tf32(is_on: bool) -> None:
    torch._C._set_cudnn_allow_tf32(is_on)
    if not is_on and _precision("conv") == "tf32":  # inherited from torch.backends.fp32_precision
        _set_precisions({"conv": "ieee", "rnn": "ieee"})


if _HAS_PRECISIONS:
    _SWITCHES["cudnn_allow_tf32"] = (
        lambda: _precision("conv") == "tf32",
        _allow_tf32,
    )
NAMES = ("grad", *_SWITCHES)
_HAS_INFERENCE_MODE = hasattr(torch, "is_inference_mode_enabled")
# All are C functions: Python that runs between two calls cools the CPU's caches for the second.
_QUICK_GETTERS = {name: getter for name, (getter, _) in _SWITCHES.items()}
if _HAS_PRECISIONS:
    _QUICK_GETTERS["cudnn_allow_tf32"] = functools.partial(
        torch._C._get_fp32_precision_getter, "cuda", "conv"
    )
_GETTERS = [torch.is_grad_enabled, *_QUICK_GETTERS.values(), _wants_determinism]
_GETTERS += [torch.is_inference_mode_enabled] if _HAS_INFERENCE_MODE else []


def supports(name: str, value: Any) -> bool:
    return name in NAMES and (value != "inference_mode" or _HAS_INFERENCE_MODE)


def current() -> dict[str, Any]:
    return dict(zip(NAMES, (_grad_mode(), *[getter() for getter, _ in _SWITCHES.values()])))


def as_kernels_get_them() -> dict[str, Any]:
    """torch.use_deterministic_algorithms counts as cuDNN's own flag."""
    return dict(current(), **({"cudnn_deterministic": True} if _wants_determinism() else {}))


def fingerprint() -> tuple[Any, ...]:
    """Equal where `current` is, and quicker to take."""
    return tuple([getter() for getter in _GETTERS])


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
                before = getter()
                if before != value:
                    if name == "cudnn_allow_tf32" and _HAS_PRECISIONS:  # its setter resets them
                        undo.callback(
                            _set_precisions, {op: _precision(op) for op in ("conv", "rnn")}
                        )
                    setter(value)
                    undo.callback(setter, before)
        yield


def _enter_grad_mode(mode: str, undo: contextlib.ExitStack) -> None:
    if (mode == "inference_mode") != (_grad_mode() == "inference_mode"):
        undo.enter_context(torch.inference_mode(mode == "inference_mode"))
    undo.enter_context(torch.enable_grad() if mode == "enabled" else torch.no_grad())


class TorchModes:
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
