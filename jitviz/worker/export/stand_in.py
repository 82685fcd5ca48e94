"""What torch.export returns in a run with nothing compiled: the eager module, as it was then."""

from __future__ import annotations

import functools
from typing import Any

from ..compare.copies import copy_sharing_parameters, copy_with_own_parameters
from ..compile import hooks
from ..torchscript.stand_ins import EagerCallee, NoGraph, recorded_call
from ..watch import Watcher
from .declared import is_within, names_of


class EagerProgram:
    def __init__(self, watcher: Watcher, module: Any, inputs: Any, shapes: Any) -> None:
        self.example_inputs, self._shapes = inputs, shapes
        self._module = copy_sharing_parameters(module)
        callee = EagerCallee(self._module)
        callee.was_asked_for = functools.partial(is_within, names_of(module), inputs, shapes)
        watcher.prepared(callee, self._module, inputs)

        def wrap(function: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if watcher.spans.thread.in_call:
                    return function(*args, **kwargs)
                return recorded_call(watcher, callee, function, args, kwargs)

            return call

        hooks.intercept_calls(self._module, wrap)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A real program refuses this, but its meaning is plain."""
        return self._module(*args, **kwargs)

    def handed_on(self) -> tuple[Any, Any, Any]:
        """A copy of the module as it is now, with its example and its dynamic shapes."""
        return copy_with_own_parameters(self._module), self.example_inputs, self._shapes

    def module(self, *args: Any, **kwargs: Any) -> Any:
        return self._module

    def run_decompositions(self, *args: Any, **kwargs: Any) -> EagerProgram:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return NoGraph()
