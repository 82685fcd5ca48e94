"""Time each backward pass that follows a compiled call with grad on."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import meters
from .calls import CallTimer
from .channel import Channel
from .jit import compat
from .probe import BackwardPasses
from .spans import Spans

_MAX_TIMED = 2000
"""A span costs more than a call to send and to keep, and a stall comes early."""


class BackwardTimer:
    def __init__(self, channel: Channel, spans: Spans, calls: CallTimer) -> None:
        self._channel, self._spans, self._calls = channel, spans, calls
        self._count = 0
        self.passes = BackwardPasses()
        for name in ("backward", "grad"):
            setattr(torch.autograd, name, self._wrap(getattr(torch.autograd, name)))

    def _wrap(self, original: Any) -> Any:
        @functools.wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            callee, thread = self._calls.awaiting_backward, self._spans.thread
            self.passes.count += 1
            is_nested = thread.in_call or thread.span is not None or not self._channel.is_open
            if callee is None or is_nested or self._count >= _MAX_TIMED:
                return original(*args, **kwargs)
            self._count += 1
            self.passes.followed_a_call = True
            self._calls.note_backward()
            with self._spans.timed(callee[0], "backward", "", callee[1]):
                returned = original(*args, **kwargs)
                meters.wait_for(meters.busy_gpus(()))
            for listener in self.passes.listeners:
                listener(returned)
            return returned

        return compat.as_builtin(timed, original)
