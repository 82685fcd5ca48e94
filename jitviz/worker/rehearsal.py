"""Keep what a script's set-up made, so that a trial can build the model without running that."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
from typing import Any, Callable

import torch

from . import modes, sites
from .callee import Callee, Invocation
from .probe import Context, Probe

_CALLS = 4


class SetUpKeeper(Probe):
    """In the run with nothing compiled."""

    wanted_calls = _CALLS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._asked = self.job["set_up"]
        self._started = time.perf_counter()
        self._builds = 0
        self._seconds = 0.0
        self._kept: list[str] = []
        self._calls: list[bytes] = []

    @classmethod
    def is_wanted(cls, job: dict[str, Any]) -> bool:
        return bool(job["set_up"] and job["compares"]["keeps"])

    def sees(self, callee: Callee) -> bool:
        return True

    def building(self) -> None:
        frame = sites.caller()
        if frame.f_globals.get("__name__") != "__main__" or frame.f_lineno != self._asked["line"]:
            return
        self._builds += 1
        self._seconds = self._seconds or time.perf_counter() - self._started
        if self._builds == 1 and self._seconds >= self._asked["least_seconds"]:
            variables = {**frame.f_globals, **frame.f_locals}
            for name in self._asked["names"]:
                with contextlib.suppress(Exception):  # it may be missing, or not pickle
                    self._write(f"value-{name}", variables[name])
                    self._kept.append(name)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        is_plain = call.callee.method == "forward" and not modes.autocasts()
        if self._kept and is_plain and len(self._calls) < _CALLS:
            with contextlib.suppress(Exception):  # the inputs may be anything
                self._calls.append(pickle.dumps((call.args, call.kwargs, torch.is_grad_enabled())))
        return make()

    def finish(self) -> None:
        if self._builds and self._seconds >= self._asked["least_seconds"]:
            self._write("calls", self._calls)
            self.channel.observe("slow set-up", False, kept=self._kept)

    def _write(self, name: str, value: Any) -> None:
        with open(os.path.join(self._asked["folder"], name), "wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


class KeptSetUp:
    """What a rehearsal's script reads it with."""

    def __init__(self, asked: dict[str, Any]) -> None:
        self._folder, self._edits = asked["folder"], asked["edits_of_init"]

    def value(self, name: str) -> Any:
        value = self._read(f"value-{name}")
        modules = list(value.modules()) if isinstance(value, torch.nn.Module) else []
        for module in reversed(modules):  # a part before its owner
            for kind in reversed(type(module).__mro__):
                home = sys.modules[kind.__module__]
                path = os.path.realpath(getattr(home, "__file__", None) or "")
                code = self._edits.get(f"{path}:{kind.__name__}")
                if code:
                    exec(code, {**vars(home), "self": module})
        return value

    def calls(self) -> Any:
        for kept in self._read("calls"):
            args, kwargs, has_grad = pickle.loads(kept)
            with torch.set_grad_enabled(has_grad):
                yield args, kwargs

    def _read(self, name: str) -> Any:
        with open(os.path.join(self._folder, name), "rb") as file:
            return pickle.load(file)
