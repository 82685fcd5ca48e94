"""Send what Python asks of CUDA to another device.

These are plain wrappers. A TorchFunctionMode would slow small models down, and switch off the
transformer's fast path.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from typing import Any, Callable

import torch

from ..import_hook import after_import
from .runtime import answer_for_the_gpu

_FACTORIES = (
    *("tensor", "as_tensor", "asarray", "scalar_tensor", "empty_strided", "arange", "range", "eye"),
    *("linspace", "logspace", "randperm", "normal", "sparse_coo_tensor", "tril_indices"),
    *("triu_indices", "hann_window", "hamming_window", "blackman_window", "bartlett_window"),
    *("kaiser_window", "empty_permuted", "sparse_csr_tensor", "sparse_csc_tensor"),
    *(
        name + ending
        for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
        for ending in ("", "_like")
    ),
)
_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")
_FUNCTIONAL = "torch._subclasses.functional_tensor"
_CUDA = re.compile(r"cuda(:\d+)?")


def is_cuda(device: Any) -> bool:
    return isinstance(device, (str, torch.device)) and bool(_CUDA.fullmatch(str(device)))


class PythonLayer:
    def __init__(self, device: str) -> None:
        self.device = device
        constructors = set()
        with contextlib.suppress(ImportError):  # it must list torch's own, before they are wrapped
            from torch.utils._device import _device_constructors

            constructors = _device_constructors()
        for name in _FACTORIES:
            is_listed = getattr(torch, name, None) in constructors
            self._wrap(torch, name, self._with_mapped_keyword)
            constructors.update([getattr(torch, name)] if is_listed else [])  # as Dynamo sees it
        for name in ("fftfreq", "rfftfreq"):
            self._wrap(torch.fft, name, self._with_mapped_keyword)
        for name in _METHODS:
            self._wrap(torch.Tensor, name, self._with_mapped_keyword)
        self._wrap_tensors()
        self._wrap_loading()
        self._wrap_optimizers()
        answer_for_the_gpu()
        after_import(_FUNCTIONAL, _without_its_own_cuda)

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
        operator = not isinstance(owner, type) and builtins._find_builtin(original)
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
            layout = {k: v for k, v in kwargs.items() if k == "memory_format"}
            return tensor.to(self.mapped("cuda" if device is None else device), **layout)

        def typed(original: Any) -> Any:
            def call(tensor: Any, kind: Any = None, *args: Any, **kwargs: Any) -> Any:
                name = getattr(kind, "cuda_name", kind)
                if isinstance(name, str) and name.startswith("torch.cuda."):
                    return to(tensor, device, getattr(torch, name.rpartition(".")[2]).dtype)
                return original(tensor, *([kind] if kind else []), *args, **kwargs)

            return call

        self._wrap(torch.Tensor, "to", self._with_mapped_first)
        self._wrap(torch.nn.Module, "to", self._with_mapped_first)  # it asks what a number means
        self._wrap(torch.Tensor, "cuda", lambda _: cuda)
        self._wrap(torch.Tensor, "pin_memory", lambda _: lambda tensor, *a, **k: tensor)
        self._wrap(torch.Tensor, "record_stream", lambda _: lambda tensor, stream: None)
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

        real = torch.Generator

        class OfRealOnes(type(real)):  # type: ignore[misc]
            def __instancecheck__(cls, value: Any) -> bool:
                return isinstance(value, real)

        class Generator(real, metaclass=OfRealOnes):  # type: ignore[misc, valid-type]
            def __new__(cls, device: Any = "cpu") -> Any:
                return real("cpu" if is_cuda(device) or str(device) == "meta" else device)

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

    def _wrap_optimizers(self) -> None:
        """Both options only choose kernels, which this device may lack."""
        utilities = sys.modules.get("torch.utils._foreach_utils")
        can_fuse: list[str] = getattr(utilities, "_get_fused_kernels_supported_devices", list)()
        dropped = ["capturable", *([] if self.device in can_fuse else ["fused"])]

        def without_them(original: Any) -> Any:
            def start(*args: Any, **kwargs: Any) -> None:
                original(*args, **{k: v for k, v in kwargs.items() if k not in dropped})

            return start

        for kind in list(vars(torch.optim).values()):
            if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer):
                self._wrap(kind, "__init__", without_them)


def _without_its_own_cuda() -> None:
    """AOTAutograd traces with a kind of tensor whose `cuda` would not reach our wrapper."""
    kind = sys.modules[_FUNCTIONAL].FunctionalTensor
    if "cuda" in vars(kind):
        del kind.cuda
