"""With meta in place of CUDA, raise as a GPU would where an operator gets tensors of both devices.

meta alone lets that pass in mm, convolution, embedding and many more.
"""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import modes, sites
from ..channel import Channel
from ..compare.values import leaves
from ..spans import ThreadState

_MAY_MIX = ("copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_", "set_")
_TAKE_LENGTHS = ("_pack_padded_sequence", "_ctc_loss", "_has_compatible_shallow_copy_type")


class MixedDevices(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, channel: Channel, thread: ThreadState) -> None:
        super().__init__()
        self._channel, self._thread = channel, thread
        self._said: set[str] = set()

    def __torch_dispatch__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tracing = torch._C._get_tracing_state()
        if tracing is None:
            return self._checked(function, args, kwargs or {})
        if function is torch.ops.aten.convolution.default:
            # The tracer records only the call that this one makes, which it would not see here.
            with self, _tracer_let_in():
                return torch._convolution(*args, *_cudnn_flags())
        _set_tracing(None)  # or meta's kernels, in Python, get tensors for sizes
        try:
            return self._checked(function, args, kwargs or {})
        finally:
            _set_tracing(tracing)

    def _checked(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.overloadpacket.__name__
        if name == "_convolution":  # which meta lacks
            function, args = torch.ops.aten.convolution.default, args[:9]
        tensors = [leaf for _, leaf in leaves((args, kwargs)) if torch.is_tensor(leaf)]
        if args and not tensors and str(function._schema.arguments[0].type) == "Tensor":
            # A trace's constant, such as the 2 of `x * 2`, reaches Python as a number.
            dtype = torch.float64 if isinstance(args[0], float) else None
            args = (torch.tensor(args[0], dtype=dtype, device="cpu"), *args[1:])
        if not any(each.is_meta for each in tensors):
            return function(*args, **kwargs)
        on_the_cpu = [each for each in tensors if not each.is_meta and each.dim()]
        is_indexed_from_the_gpu = name.startswith("index") and not tensors[0].is_meta
        if on_the_cpu and (name not in (*_MAY_MIX, *_TAKE_LENGTHS) or is_indexed_from_the_gpu):
            self._say("mixed devices", operator=f"aten::{name}")  # the interpreter loses the text
            raise RuntimeError(f"aten::{name} got tensors on two devices, cuda and cpu")
        made_up = _made_up(name, args, kwargs)
        if made_up is None:
            return function(*args, **kwargs)
        is_inside = self._thread.in_call or self._thread.span is not None
        if not torch.is_tensor(made_up) and (is_inside or _may_decide(made_up)):
            self._say("made-up value", operator=f"aten::{name}", is_inside=is_inside)
        return made_up

    def _say(self, kind: str, **data: Any) -> None:
        if repr((kind, data)) not in self._said:
            self._said.add(repr((kind, data)))
            self._channel.observe(kind, False, **data)


def _set_tracing(state: Any) -> None:
    with _tracer_let_in():
        torch._C._set_tracing_state(state)


def _tracer_let_in() -> Any:
    """A dispatch mode shuts it out."""
    return torch._C._SetExcludeDispatchKeyGuard(torch._C._dispatch_key_parse("Tracer"), False)


def _cudnn_flags() -> list[bool]:
    cudnn = modes.current()
    return [
        cudnn["cudnn_" + name] for name in ("benchmark", "deterministic", "enabled", "allow_tf32")
    ]


def _may_decide(value: Any) -> bool:
    """Whether the script may take another path for it. A loss that is read is mostly printed."""
    frame: Any = sys._getframe(1)
    while frame and sites.is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    while frame and sites.in_torch(frame.f_code.co_filename):
        frame = frame.f_back
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""
    if re.search(r"\b(if|elif|while)\b", line):
        return True
    return isinstance(value, bool) and not line.startswith(("assert", "print", "torch.testing"))


def _made_up(name: str, args: Any, kwargs: Any) -> Any:
    """A meta tensor has no values, and a script that only prints one should go on."""
    if name == "_local_scalar_dense":
        return 1.0 if args[0].is_floating_point() else True if args[0].dtype == torch.bool else 1
    if name in ("equal", "allclose"):
        return True
    if name == "_to_copy" and str(kwargs.get("device")) == "cpu":
        return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype, device="cpu")
    return args[0] if name == "copy_" and not args[0].is_meta else None
