"""Time each outermost script, trace, freeze, optimize_for_inference and load."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from time import perf_counter, perf_counter_ns
from typing import Any

import torch

from . import compat, modes, sites, units
from .calls import CallWatcher
from .channel import Channel
from .overrides import Overrides
from .targets import Targets

_KINDS = {
    "script": "script",
    "trace": "trace",
    "trace_module": "trace",
    "freeze": "freeze",
    "optimize_for_inference": "optimize_for_inference",
    "load": "load",
}


class BuildWatcher:
    def __init__(
        self,
        channel: Channel,
        job: dict[str, Any],
        targets: Targets,
        overrides: Overrides,
        calls: CallWatcher,
    ) -> None:
        self._channel = channel
        self._job = job
        self._targets = targets
        self._overrides = overrides
        self._calls = calls
        self._loading_into: Any = None
        for name, kind in _KINDS.items():
            if hasattr(torch.jit, name):
                wrapper = self._wrap(getattr(torch.jit, name), kind)
                setattr(torch.jit, name, wrapper)
                setattr(compat.home_of(name), name, wrapper)
        if compat.HAS_NODE_API:
            for name in ("import_ir_module", "import_ir_module_from_buffer"):
                setattr(torch._C, name, self._noting_unit(getattr(torch._C, name)))

    def _noting_unit(self, importer: Any) -> Any:
        def import_module(unit: Any, *args: Any, **kwargs: Any) -> Any:
            self._loading_into = unit
            return importer(unit, *args, **kwargs)

        return import_module

    def _wrap(self, original: Any, kind: str) -> Any:
        signature = inspect.signature(original)
        nesting = self._calls.nesting

        @functools.wraps(original)
        def build(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                return original(*args, **kwargs)  # let torch word the complaint
            is_nested = nesting.build or nesting.in_call or not self._channel.is_open
            if "_frames_up" in signature.parameters:  # names resolve in the caller's frame
                own_frames = 2 if is_nested else 3
                bound.arguments["_frames_up"] = bound.arguments.get("_frames_up", 0) + own_frames
            if not is_nested:
                return self._watch(kind, original, bound, sys._getframe(1))
            result = _stand_in_for(sys._getframe(1))(original, bound.args, bound.kwargs)
            if kind == nesting.build == "trace":
                is_module = isinstance(result, torch.jit.ScriptModule)
                nesting.check_copies.append(compat.core_of(result) if is_module else result)
            return result

        return build

    def _watch(self, kind: str, original: Any, bound: Any, caller: Any) -> Any:
        subject = next(iter(bound.arguments.values()))
        name = compat.name_of(subject)
        if kind == "load" and self._overrides.device:
            bound.arguments["map_location"] = self._overrides.device
        frame = sites.caller()
        location = frame and sites.site(frame.f_code.co_filename, frame.f_lineno)
        span = next(self._calls.span_ids)
        nesting = self._calls.nesting
        self._calls.forget_latest()
        self._channel.send("build", span, kind, name, location, perf_counter_ns())
        nesting.build, nesting.check_copies, nesting.checked = kind, [], []
        nesting.traced_name = name if kind == "trace" else ""
        checked = nesting.checked  # held, so that the calls of the check count for the result
        started = perf_counter()
        try:
            with modes.applied(self._overrides.around_traces if kind == "trace" else {}):
                result = _stand_in_for(caller)(original, bound.args, bound.kwargs)
        except BaseException:
            self._channel.send("built", span, perf_counter() - started, True, None)
            raise
        finally:
            nesting.build = nesting.traced_name = ""
            nesting.check_copies = nesting.checked = ()
        seconds = perf_counter() - started
        if kind == "load":
            name = self._adopt_loaded(result)
        target = self._targets.built(result, name, kind)
        del checked
        self._channel.send("built", span, seconds, False, target and target.key)
        return result

    def _adopt_loaded(self, result: Any) -> str:
        """Note where its functions are, and give the name that it goes by."""
        if self._loading_into is not None:
            units.remember(self._loading_into, result)
            self._loading_into = None
        name = compat.name_of(result)
        is_function = name == "PlaceholderModule"  # what torch wraps a saved function in
        return str(self._job.get("model_name") or name) if is_function else name


def _stand_in_for(caller: Any) -> Any:
    """A function that makes a call as if from the caller's line.

    torch's warnings name the frame above them, and Python shows or hides them by its module.
    """
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    ast.increment_lineno(tree, caller.f_lineno - 1)
    return eval(compile(tree, caller.f_code.co_filename, "eval"), caller.f_globals)
