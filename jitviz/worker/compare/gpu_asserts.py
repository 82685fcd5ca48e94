"""Keep a made-up input from tripping an assert in a CUDA kernel, after which no call works."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from .. import meters
from ..describe import map_tensors

try:
    from torch.utils._python_dispatch import TorchDispatchMode as _Mode
except ImportError:  # before torch 1.12
    _Mode = object  # type: ignore[assignment, misc, unused-ignore]

_ASSERT_ON_FLOATS = ("binary_cross_entropy", "multinomial", "bernoulli", "poisson", "_assert_async")
_OUT_OF_RANGE = ("out of", "between 0 and 1", "probab", "p_in", "negative", "smaller", "rate")


class Rehearsal(_Mode):  # type: ignore[misc, unused-ignore]
    """Runs first on the CPU each operator that takes indices. There, a bad one only raises."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors: list[Any] = []
        map_tensors((args, kwargs), tensors.append)
        reads_floats = operator.__name__.split(".")[0].rstrip("_") in _ASSERT_ON_FLOATS
        takes_indices = any(tensor.dtype in (torch.int32, torch.int64) for tensor in tensors)
        is_aten = getattr(operator, "namespace", "") == "aten"
        if is_aten and (reads_floats or takes_indices):
            _rehearse(operator, args, kwargs or {}, reads_floats)
        return operator(*args, **(kwargs or {}))


def rehearsed() -> Any:
    has_modes = hasattr(_Mode, "__enter__")
    return Rehearsal() if has_modes and meters.cuda_in_use() else contextlib.nullcontext()


def _rehearse(operator: Any, args: Any, kwargs: Any, reads_floats: bool) -> None:
    def on_the_cpu(tensor: Any) -> Any:
        if tensor.is_floating_point() and not reads_floats:  # a table may be gigabytes
            return torch.empty(tensor.shape, device="cpu")
        return tensor.to("cpu", copy=True)

    state = torch.get_rng_state()
    try:
        args, kwargs = map_tensors((args, kwargs), on_the_cpu)
        operator(*args, **kwargs)
    except Exception as error:  # any other says only that the CPU differs from the GPU
        is_assert = operator.__name__.startswith("_assert") or isinstance(error, IndexError)
        if is_assert or any(words in str(error) for words in _OUT_OF_RANGE):
            raise
    finally:
        torch.set_rng_state(state)
