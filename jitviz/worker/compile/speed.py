"""After the script, time each compiled callable against eager mode, in turns."""

from __future__ import annotations

import time
from typing import Any, Callable

import torch

from .. import meters, modes
from ..callee import Callee, Invocation
from ..compare import values
from ..compare.copies import copied
from ..probe import Context, Probe
from . import hooks
from .callees import CompiledCallee

_MAX_CALLABLES = 4
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 25
_SECONDS = 0.5
_MAX_SECONDS_A_CALL = 2.0


class SpeedProbe(Probe):
    FAILURE = "Its speed could not be compared with eager's"
    wanted_calls = 16

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_eager = False
        """While it is true, compiled functions within the one that is timed are not used."""
        self._latest: dict[Callee, tuple[Invocation, modes.TorchModes]] = {}

    def sees(self, callee: Callee) -> bool:
        return isinstance(callee, CompiledCallee)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        returned = make()
        if call.callee in self._latest or len(self._latest) < _MAX_CALLABLES:
            self._latest[call.callee] = call, modes.TorchModes()
        return returned

    def finish(self) -> None:
        for callee, (call, torch_modes) in self._latest.items():
            assert isinstance(callee, CompiledCallee)
            if callee.is_steady:
                try:
                    with torch_modes.again(), self.unwatched():
                        self._compare(call)
                except Exception:  # such as a second backward through the same graph
                    self.is_eager = False

    def _compare(self, call: Invocation) -> None:
        """The quickest of each, so that a busy machine favours neither."""
        give_up = time.perf_counter() + _SECONDS
        trains = self.backward.followed_a_call and torch.is_grad_enabled()
        times: list[tuple[float, float]] = []
        while len(times) < _LEAST_ROUNDS or (
            len(times) < _MOST_ROUNDS and time.perf_counter() < give_up
        ):
            compiled = _seconds(call.function, call, trains)
            self.is_eager = True
            times.append((compiled, _seconds(hooks.eager_function(call.function), call, trains)))
            self.is_eager = False
            if times[-1][1] > _MAX_SECONDS_A_CALL:
                break
        quickest = dict(zip(("compiled", "eager"), map(min, zip(*times))))
        about = {"callable": call.callee.name, "index": call.index, "rounds": len(times)}
        self.channel.observe("speed comparison", True, **about, **quickest, with_backward=trains)


def _seconds(function: Any, call: Invocation, trains: bool) -> float:
    args, kwargs = copied((call.args, call.kwargs))
    starvation = meters.Starvation()
    starvation.mark()
    meters.wait_for(meters.busy_gpus(()))
    started = time.perf_counter()
    outputs = [leaf for _, leaf in values.leaves(function(*args, **kwargs))]
    learning = [each for each in outputs if getattr(each, "requires_grad", False) and trains]
    if learning:
        torch.autograd.backward(learning, list(map(torch.ones_like, learning)))
    meters.wait_for(meters.busy_gpus(()))
    seconds = time.perf_counter() - started
    return max(seconds - starvation.since_mark(), seconds / 4)
