"""Send what Python asks of CUDA to another device.

These are plain wrappers. A TorchFunctionMode would slow small models down, and switch off the
transformer's fast path.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import time
import types
from typing import Any, Callable

import torch

from .. import sites

_FACTORIES = (
    *("tensor", "as_tensor", "asarray", "scalar_tensor", "empty_strided", "arange", "range", "eye"),
    *("linspace", "logspace", "randperm", "normal", "sparse_coo_tensor", "tril_indices"),
    *("triu_indices", "hann_window", "hamming_window", "blackman_window", "bartlett_window"),
    *(
        name + ending
        for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
        for ending in ("", "_like")
    ),
)
_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")
_NOTHING_TO_DO = ("synchronize", "set_device", "empty_cache", "init", "reset_peak_memory_stats")
_NO_BYTES = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
_CUDA = re.compile(r"cuda(:\d+)?")
NAME = "jitviz's stand-in for CUDA"


def is_cuda(device: Any) -> bool:
    return isinstance(device, (str, torch.device)) and bool(_CUDA.fullmatch(str(device)))


class PythonLayer:
    def __init__(self, device: str) -> None:
        self.device = device
        with contextlib.suppress(ImportError):  # it must list torch's own, not the wrappers
            from torch.utils._device import _device_constructors

            _device_constructors()
        for name in _FACTORIES:
            self._wrap(torch, name, self._with_mapped_keyword)
        for name in _METHODS:
            self._wrap(torch.Tensor, name, self._with_mapped_keyword)
        self._wrap_tensors()
        self._wrap_loading()
        self._wrap_cuda()

    def mapped(self, device: Any) -> Any:
        """A bare number means a GPU too."""
        if not is_cuda(device) and type(device) is not int:
            return device
        self.note_gpu(str(device).rpartition(":")[2].replace("cuda", "0"))
        return self.device

    def note_gpu(self, index: str) -> None:
        """Is told of each GPU that the script names."""

    def mapped_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of a compiled call."""
        is_one = (isinstance(each, torch.device) and is_cuda(each) for each in args)
        return tuple(torch.device(self.device) if one else a for one, a in zip(is_one, args))

    def _wrap(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return
        wrapper = functools.wraps(original)(make(original))
        builtins = getattr(torch.jit, "_builtins", torch.jit)
        operator = owner is torch and builtins._find_builtin(original)
        if operator:  # so that scripted code still gets torch's own
            builtins._register_builtin(wrapper, operator)
        setattr(owner, name, wrapper)

    def _with_mapped_keyword(self, original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if "device" in kwargs:
                kwargs["device"] = self.mapped(kwargs["device"])
            kwargs.pop("pin_memory", None)
            return original(*args, **kwargs)

        return call

    def _with_mapped_first(self, original: Any, position: int = 1) -> Any:
        keyword = self._with_mapped_keyword(original)

        def call(*args: Any, **kwargs: Any) -> Any:
            first = map(self.mapped, args[position : position + 1])
            return keyword(*args[:position], *first, *args[position + 1 :], **kwargs)

        return call

    def _wrap_tensors(self) -> None:
        to, device = torch.Tensor.to, self.device

        def on_the_gpu(kind: Any, *args: Any, **kwargs: Any) -> Any:
            return to(kind(*args), device)

        def cuda(tensor: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
            return to(tensor, self.mapped("cuda" if device is None else device))

        def typed(original: Any) -> Any:
            def call(tensor: Any, kind: Any = None, *args: Any, **kwargs: Any) -> Any:
                name = getattr(kind, "cuda_name", kind)
                if isinstance(name, str) and name.startswith("torch.cuda."):
                    return to(tensor, device, getattr(torch, name.rpartition(".")[2]).dtype)
                return original(tensor, *([kind] if kind else []), *args, **kwargs)

            return call

        self._wrap(torch.Tensor, "to", self._with_mapped_first)
        self._wrap(torch.Tensor, "cuda", lambda _: cuda)
        self._wrap(torch.Tensor, "pin_memory", lambda _: lambda tensor, *a, **k: tensor)
        self._wrap(torch.Tensor, "type", typed)
        for name in [each for each in dir(torch.cuda) if re.fullmatch(r"[A-Z]\w+Tensor", each)]:
            make: Any = functools.partial(on_the_gpu, getattr(torch, name, None))
            make.cuda_name = "torch.cuda." + name
            setattr(torch.cuda, name, make)
        self._wrap(torch, "set_default_device", lambda f: self._with_mapped_first(f, 0))
        self._wrap(torch, "set_default_tensor_type", self._with_default_type)
        with contextlib.suppress(ImportError):  # for `with torch.device("cuda")`
            from torch.utils._device import DeviceContext

            self._wrap(DeviceContext, "__init__", self._with_mapped_first)

        class Generator(torch.Generator):  # type: ignore[misc]
            def __new__(cls, device: Any = "cpu") -> Any:
                return cls.__base__("cpu" if is_cuda(device) else device)  # type: ignore[misc]

        torch.Generator = Generator

    def _with_default_type(self, original: Any) -> Any:
        def set_type(kind: Any) -> None:
            name = getattr(kind, "cuda_name", kind)
            is_gpus = isinstance(name, str) and ".cuda." in name
            original(name.replace(".cuda.", ".") if is_gpus else kind)
            if is_gpus and self.device != "cpu":
                torch.set_default_device(self.device)

        return set_type

    def _wrap_loading(self) -> None:
        def loading(original: Any) -> Any:
            def load(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
                return original(file, self.mapped(map_location), *args, **kwargs)

            return load

        def restore(storage: Any, location: str) -> Any:
            return storage if is_cuda(location) else None

        self._wrap(torch, "load", loading)
        torch.serialization.register_package(0, lambda storage: None, restore)

    def _wrap_cuda(self) -> None:
        about = types.SimpleNamespace(name=NAME, major=8, minor=0, total_memory=0)
        answers = {
            **dict.fromkeys(_NOTHING_TO_DO),
            **dict.fromkeys(_NO_BYTES, 0),
            "is_available": True,
            "device_count": 1,
            "mem_get_info": (2**34, 2**34),
            "memory_summary": NAME,
            "current_device": 0,
            "get_device_name": NAME,
            "get_device_capability": (8, 0),
            "get_device_properties": about,
            "current_stream": _Stream(),
            "default_stream": _Stream(),
        }
        for name, answer in answers.items():
            self._wrap(torch.cuda, name, functools.partial(_answering, answer))
        for name in ("range_push", "range_pop", "mark"):  # for a profiler that is not there
            setattr(torch.cuda.nvtx, name, lambda *args: 0)
        for name, kind in (("Event", _Event), ("Stream", _Stream)):
            setattr(torch.cuda, name, kind)
        for name in ("stream", "device"):
            original = getattr(torch.cuda, name)
            setattr(torch.cuda, name, _answering(contextlib.nullcontext(), original))


def _answering(answer: Any, original: Any) -> Any:
    """torch itself gets the truth, or DataParallel and fork_rng would look for the GPU."""

    def call(*args: Any, **kwargs: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename
        return original(*args, **kwargs) if sites.in_torch(file) or sites.is_ours(file) else answer

    return call


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return (end._seconds - self._seconds) * 1000

    def query(self) -> bool:
        return True

    def synchronize(self, *others: Any) -> None:
        """The CPU has always finished."""

    wait = synchronize


class _Stream(_Event):
    wait_stream = wait_event = _Event.synchronize

    def __enter__(self) -> _Stream:
        return self

    def __exit__(self, *error: Any) -> None:
        """There is only one stream."""

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event
