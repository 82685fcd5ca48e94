"""What is done with the busiest callables once the script has ended.

A script from a bug report often stops at its slow call, and then nothing shows what a call should
cost. So the slowest early call is made again: were its work honest, it would be slow again.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Callable, Iterator

import torch

from . import modes
from .callee import Callee
from .describe import detached_copy

KEPT_CALLABLES = 4
EARLY_CALLS = 3
ENOUGH_CALLS = 6
ENOUGH_LIKE_CALLS = 3
SLOW_SECONDS = 0.1
PATIENCE_SECONDS = 3.0
_STALL_SECONDS = 0.5
_MAX_COPIED_ELEMENTS = 2**22


class Originals:
    """A call's tensors as they were before it, in case it changes them in place."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self._copies = {}
        is_profiled = getattr(torch.autograd, "_profiler_enabled", bool)()
        for position, value in enumerate(() if is_profiled else args):
            if type(value) is torch.Tensor and value.numel() <= _MAX_COPIED_ELEMENTS:
                with contextlib.suppress(RuntimeError):  # an inference tensor has no version
                    self._copies[position] = value._version, detached_copy(value)

    def of_changed(self, args: tuple[Any, ...]) -> dict[int, Any]:
        copies = self._copies.items()
        return {at: copy for at, (version, copy) in copies if args[at]._version != version}


class Followup:
    """Holds one callable and the inputs of its slowest early call."""

    def __init__(self, original: Any, function: Any) -> None:
        self.original = original
        """What makes the call, unwatched."""
        self.function = function
        self.plan: Any = None
        self._calls = 0
        self._like_calls = 0
        self._slowest = -1.0
        self._latest = 0.0
        self._args: tuple[Any, ...] = ()
        self._kwargs: dict[str, Any] = {}
        self._restored: dict[int, Any] = {}
        self._is_repeating = self._is_cut_short = False
        self._torch_modes = modes.TorchModes()

    @property
    def lacks_a_steady_time(self) -> bool:
        """Whether a call was slow enough to be a stall, and no later call can show if it was."""
        return self._slowest > _STALL_SECONDS and self._calls <= EARLY_CALLS and self._is_cut_short

    def saw(self, args: Any, kwargs: Any, seconds: float, before: Originals | None) -> None:
        self._calls += 1
        self._latest = seconds
        if self._is_repeating:
            self._like_calls += before is None
            self._slowest = max(self._slowest, seconds)
        elif self._calls <= EARLY_CALLS:
            if seconds > self._slowest:
                self._slowest, self._args, self._kwargs = seconds, args, kwargs
                self._restored = before.of_changed(args) if before else {}
                self._torch_modes = modes.TorchModes()
        elif before is None and not self._restored and self._is_like(args, kwargs):
            self._like_calls += 1

    def repeat(
        self, callee: Callee, call: Callable[..., Any], count: int | None, deadline: float
    ) -> None:
        """Make `count` more calls; by default, as few as show the steady time."""
        began = time.perf_counter()
        self._is_repeating = True
        with self._torch_modes.again():
            made = 0
            while made < count if count is not None else self._wants_more(callee, began):
                if time.perf_counter() + 2 * self._latest > deadline:
                    self._is_cut_short = True
                    return  # being cut off in a call of our own would look like a hang
                fresh = {at: detached_copy(tensor) for at, tensor in self._restored.items()}
                args = tuple(fresh.get(at, value) for at, value in enumerate(self._args))
                call(self.function, args, self._kwargs)
                made += 1

    def _wants_more(self, callee: Callee, began: float) -> bool:
        if not callee.needs_repeats:
            return False
        if self._like_calls and time.perf_counter() - began > PATIENCE_SECONDS:
            return False
        unexplained = self._slowest > SLOW_SECONDS and self._like_calls < ENOUGH_LIKE_CALLS
        return unexplained or self._calls < ENOUGH_CALLS

    def _is_like(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        mine, theirs = [*self._args, *self._kwargs.values()], [*args, *kwargs.values()]
        return list(map(id, mine)) == list(map(id, theirs))


class Followups:
    """Only a few are kept, since each keeps alive a model that the script may have dropped."""

    def __init__(self) -> None:
        self.kept: dict[Callee, Followup] = {}

    def of(self, callee: Callee, original: Any, function: Any) -> Followup:
        followup = self.kept.get(callee)
        if followup is None:
            if len(self.kept) >= KEPT_CALLABLES:
                del self.kept[min(self.kept, key=lambda key: self.kept[key]._slowest)]
            followup = self.kept[callee] = Followup(original, function)
        return followup


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """What a model prints in our own calls is no part of the script's output."""
    saved = [os.dup(1), os.dup(2)]
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        for number, original in enumerate(saved, start=1):
            os.dup2(original, number)
            os.close(original)
