"""Put a run's settings into effect, over the script's own choices, and say which could not be."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch

from . import modes
from .channel import Channel


class Overrides:
    """It applies the settings that suit any front end, and offers the others to the adapters."""

    def __init__(self) -> None:
        self.device: str | None = None
        self._around_calls: dict[str, Any] = {}
        self._grad_first = 0

    def apply(
        self, settings: dict[str, Any], adapters: Sequence[Callable[..., Any]], channel: Channel
    ) -> None:
        """`adapters` has the `apply_setting` of each."""
        for name, value in settings.items():
            effects = (apply_setting(name, value) for apply_setting in adapters)
            applied, reason = next(filter(None, effects), None) or self._take(name, value)
            channel.send("effect", name=name, applied=applied, reason=reason)

    def around_call(self, index: int) -> dict[str, Any]:
        if index <= self._grad_first:
            return dict(self._around_calls, grad="enabled")
        return self._around_calls

    def _take(self, name: str, value: Any) -> tuple[bool, str]:
        if name == "device":
            return self._take_device(value)
        if name == "threads":
            return pin(torch, "set_num_threads", value), ""
        if name == "grad_first":
            self._grad_first = value
        elif modes.supports(name, value):
            self._around_calls[name] = value
        else:
            return no_such_switch()
        return True, ""

    def _take_device(self, device: str) -> tuple[bool, str]:
        if device.startswith("cuda") and not torch.cuda.is_available():
            return False, "there is no CUDA device, or this torch is built without CUDA"
        try:
            torch.empty(1, device=device)
        except Exception as error:
            return False, str(error).split("\n")[0]
        self.device = device
        return True, ""


def no_such_switch() -> tuple[bool, str]:
    return False, f"torch {torch.__version__} has no such switch"


def pin(owner: Any, name: str, value: Any, answer: Any = None) -> bool:
    """Call a setter, and make it ignore the script. From then on it only returns `answer`."""
    if not hasattr(owner, name):
        return False
    getattr(owner, name)(value)
    setattr(owner, name, lambda *args, **kwargs: answer)
    return True
