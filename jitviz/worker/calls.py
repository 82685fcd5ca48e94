"""Time each outermost call of a compiled function or method, announced before it starts."""

from __future__ import annotations

import itertools
import threading
from time import perf_counter
from typing import Any

import torch

from . import compat, meters, modes, sites
from .channel import Channel
from .describe import describe, map_tensors
from .followup import Followups
from .overrides import Overrides
from .targets import Compiled, Targets

_MAX_REMEMBERED_CONTEXTS = 10_000
_last_plan = getattr(torch._C, "_last_executed_optimized_graph", lambda: None)


class Nesting(threading.local):
    """What this thread is in the middle of."""

    in_call = False
    build = ""
    traced_name = ""
    check_copies: Any = ()
    """The second traces that torch.jit.trace makes only to compare with the first."""
    checked: Any = ()


class CallWatcher:
    def __init__(
        self, channel: Channel, job: dict[str, Any], targets: Targets, overrides: Overrides
    ) -> None:
        self.nesting = Nesting()
        self.followups = Followups()
        self.span_ids = itertools.count()
        self.latest: Any = None
        """Keeps a method's count going when the script asks for the method anew at each call."""
        self._channel = channel
        self._job = job
        self._targets = targets
        self._overrides = overrides
        self._contexts: dict[Any, int] = {}
        self._originals: dict[Any, Any] = {}
        for kind in (torch._C.ScriptMethod, *compat.FUNCTION_TYPES):
            self._wrap(kind)

    def repeat(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        compiled = self._targets.callable_of(function)
        assert compiled is not None
        self._watch(compiled, function, args, kwargs, "repeat")

    def _wrap(self, kind: Any) -> None:
        original = self._originals[kind] = kind.__call__
        nesting = self.nesting

        def call(*positional: Any, **kwargs: Any) -> Any:
            function, args = positional[0], positional[1:]
            origin = None if nesting.in_call else self._origin(function)
            if origin == "check-copy":
                # Not timed, but run alike: torch compares the two graphs as their calls left them.
                with modes.applied(self._overrides.around_call(1)):
                    return original(function, *args, **kwargs)
            compiled = origin and self._targets.callable_of(function)
            if not origin or not compiled:
                return original(function, *args, **kwargs)
            return self._watch(compiled, function, args, kwargs, origin)

        kind.__call__ = call

    def _origin(self, function: Any) -> str | None:
        nesting = self.nesting
        if not self._channel.is_open or torch._C._get_tracing_state():
            return None
        if nesting.build != "trace":
            return None if nesting.build else "script"
        address = compat.address_of(self._targets.owner_of(function)[0])
        if address in map(compat.address_of, nesting.check_copies):
            return "check-copy"
        nesting.checked.append(function)
        return "trace-check"

    def _watch(
        self, compiled: Compiled, function: Any, args: Any, kwargs: dict[str, Any], origin: str
    ) -> Any:
        if not compiled.name:
            self._targets.introduce(compiled, function, self.nesting.traced_name)
        if origin not in (compiled.last_origin, "repeat"):
            compiled.last_origin = origin
            self._targets.refresh_graph(compiled, function)
        self.latest = function
        index = next(compiled.indices)
        given = args, kwargs
        if self._overrides.device:
            args, kwargs = map_tensors(given, lambda tensor: tensor.to(self._overrides.device))
        wanted = self._overrides.around_call(index)
        if wanted:
            with modes.applied(wanted):
                result, seconds = self._time(compiled, function, args, kwargs, origin, index)
        else:
            result, seconds = self._time(compiled, function, args, kwargs, origin, index)
        if origin != "trace-check" or compiled in self.followups.kept or seconds > 0.1:
            followup = self.followups.of(compiled, function)
            followup.saw(*given, seconds)
            followup.plan = _last_plan()
        return result

    def _time(
        self, compiled: Compiled, function: Any, args: Any, kwargs: Any, origin: str, index: int
    ) -> tuple[Any, float]:
        original = self._originals[type(function)]
        inputs = (*args, *kwargs.values())
        gpus = meters.busy_gpus(inputs)
        meters.wait_for(gpus)
        span = next(self.span_ids)
        context = self._context(compiled, inputs, kwargs, origin)
        self._channel.send("call", span, context, index, perf_counter())
        self.nesting.in_call = True
        raised = True
        started = perf_counter()
        try:
            result = original(function, *args, **kwargs)
            if gpus:
                meters.wait_for(gpus)
            seconds = perf_counter() - started
            raised = False
        except BaseException as error:
            seconds = perf_counter() - started
            self._job["raised"] = id(error)
            raise
        finally:
            self.nesting.in_call = False
            memory = meters.resident_bytes(), meters.cuda_bytes()
            self._channel.send("return", span, seconds, raised, *memory)
        return result, seconds

    def _context(self, compiled: Compiled, inputs: Any, kwargs: Any, origin: str) -> int:
        """All that like calls share is sent once, under a number."""
        frame = None if origin == "repeat" else sites.caller()
        place = frame and (frame.f_code.co_filename, frame.f_lineno)
        described = tuple([describe(item) for item in inputs])
        switches = modes.current()
        key = compiled.name, origin, described, tuple(kwargs), switches, place
        number = self._contexts.get(key)
        if number is None:
            if len(self._contexts) > _MAX_REMEMBERED_CONTEXTS:
                self._contexts.clear()
            number = next(self.span_ids)
            context = {
                "callable": compiled.name,
                "method": compiled.method,
                "graph": compiled.target.key,
                "origin": origin,
                "inputs": described,
                "input_names": list(kwargs),
                "modes": dict(zip(modes.NAMES, switches)),
                "location": place and sites.site(*place),
            }
            self._channel.send("context", number, context)
            self._contexts[key] = number
        return number
