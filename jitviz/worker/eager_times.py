"""How long an eager model takes for a call: as a whole, and in each module's own code."""

from __future__ import annotations

import collections
import statistics
import time
from typing import Any, Callable, Iterator

import torch

from . import meters
from .compare.copies import copied, copy_sharing_parameters

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 25
_SECONDS = 1.5


def rounds() -> Iterator[int]:
    give_up = time.perf_counter() + _SECONDS
    for number in range(_MOST_ROUNDS):
        if number >= _LEAST_ROUNDS and time.perf_counter() > give_up:
            return
        yield number


def timed(function: Any, args: Any, kwargs: Any) -> tuple[float, Any]:
    """On copies of the inputs, which are made outside the clock."""
    args, kwargs = copied((args, kwargs))
    started = now()
    returned = function(*args, **kwargs)
    return now() - started, returned


def by_module(eager: Any, method: str, args: Any, kwargs: Any) -> dict[str, float]:
    """By path, the median time that each spends outside its submodules."""
    if not isinstance(eager, torch.nn.Module):
        return {}
    model = copy_sharing_parameters(eager)
    own: dict[str, float] = collections.Counter()  # type: ignore[assignment]
    inner = [0.0]

    def clocked(path: str, function: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            inner.append(0.0)
            started = now()
            returned = function(*args, **kwargs)
            seconds = now() - started
            own[path] += seconds - inner.pop()
            inner[-1] += seconds
            return returned

        return call

    for path, module in list(model.named_modules())[1:]:
        if not isinstance(module, torch.jit.ScriptModule):
            vars(module)["forward"] = clocked(path, module.forward)
    readings = []
    for _ in rounds():
        own.clear()
        timed(clocked("", getattr(model, method)), args, kwargs)
        readings.append(dict(own))
    return {path: statistics.median(each.get(path, 0.0) for each in readings) for path in own}


def now() -> float:
    meters.wait_for(meters.busy_gpus(()))
    return time.perf_counter()
