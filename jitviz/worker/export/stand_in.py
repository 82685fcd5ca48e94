"""What torch.export returns in a run with nothing compiled: the eager module, as it was then."""

from __future__ import annotations

from typing import Any

from ..compare.copies import copy_sharing_parameters
from ..compile import hooks
from ..torchscript.stand_ins import EagerCallee, NoGraph, recorded_call
from ..watch import Watcher


class EagerProgram:
    def __init__(self, watcher: Watcher, module: Any, inputs: Any) -> None:
        self.example_inputs = inputs
        self._module = copy_sharing_parameters(module)
        callee = EagerCallee(self._module)
        watcher.prepared(callee, self._module, inputs)

        def wrap(function: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if watcher.spans.thread.in_call:
                    return function(*args, **kwargs)
                return recorded_call(watcher, callee, function, args, kwargs)

            return call

        hooks.intercept_calls(self._module, wrap)

    def module(self, *args: Any, **kwargs: Any) -> Any:
        return self._module

    def run_decompositions(self, *args: Any, **kwargs: Any) -> EagerProgram:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return NoGraph()
