"""Time each outermost call of a compiled function or method, announced before it starts.

Whatever runs between two calls, though outside the clock, cools the CPU's caches for the next one.
So a call just like the last takes a short cut, and no call needs the JSON encoder.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
from time import perf_counter_ns
from typing import Any, Callable, Iterator, NamedTuple

import torch

from . import meters, modes, sites
from .call_limit import CallLimit
from .callee import Callee, Invocation
from .channel import QUIET_NS, Channel
from .children import ForkedCalls
from .compare.values import leaves
from .describe import describe, fingerprints, map_tensors
from .failures import Failures
from .followup import EARLY_CALLS, SLOW_SECONDS, Followups, Originals
from .overrides import Overrides
from .probe import Probe
from .spans import Spans

_MAX_REMEMBERED_CONTEXTS = 10_000
_MEMORY_INTERVAL_NS = 2_000_000
_SETTLED_CALLS = 16
_MAY_HAVE_STARVED_SECONDS = 0.005


def _state(depth: int) -> Any:
    """What a call's context is made from besides its inputs, in the form quickest to take."""
    try:
        frame = sys._getframe(depth)
    except ValueError:
        return None
    return frame.f_code, frame.f_lasti, modes.fingerprint()


def directly(*positional: Any, **kwargs: Any) -> Any:
    """The `original` for a plain function. The clock leaves this frame out."""
    return positional[0](*positional[1:], **kwargs)


class Measured(NamedTuple):
    """What a call gives that was timed in another process."""

    result: Any
    nanoseconds: int


class CallTimer:
    def __init__(
        self,
        channel: Channel,
        spans: Spans,
        overrides: Overrides,
        failures: Failures,
        limit: CallLimit,
    ) -> None:
        self._before_call = limit.before_call
        self.followups = Followups()
        self.awaiting_backward: tuple[str, str] | None = None
        """The front end and the name of what ran last with grad on, since the last backward."""
        self.map_arguments: Callable[[Any], Any] | None = None
        """For a stand-in device. Calls then take no short cut."""
        self._probes: list[Probe] = []
        self._probed_calls = 0.0
        self._streak: Any = None
        """The last call, if the next may be taken as just like it once `_state` agrees."""
        self._latest: Any = None
        """Keeps a method's count going when the script asks for the method anew at each call."""
        self._channel = channel
        self._span_ids = spans.ids
        self._thread = spans.thread
        self._overrides = overrides
        self._failures = failures
        self._forked_calls = ForkedCalls(channel)
        self.starvation = meters.Starvation()
        self._memory = ""
        self._memory_due = 0
        self._output_bound = 0
        self._has_measured_the_machine = False
        self._contexts: dict[Any, int] = {}
        self._calls_in: dict[int, int] = collections.Counter()
        if hasattr(os, "register_at_fork"):  # a fork must not take the short cut
            os.register_at_fork(after_in_child=lambda: setattr(self, "_streak", None))

    def add_probe(self, probe: Probe) -> None:
        self._probes.append(probe)
        self._probed_calls = max(self._probed_calls, probe.wanted_calls)

    def wrap(
        self,
        original: Any,
        identify: Callable[[Any], tuple[Callee, str] | None],
        untimed: Any = None,
        timed: Any = None,
    ) -> Any:
        """A timed stand-in for `original`, which is called as `original(function, *args)`.

        `identify` gives a function's Callee and the call's origin, such as "script". If it gives
        None, the call is not timed, and goes to `untimed` if there is one. Any other goes to
        `timed`, if there is one.
        """
        timed = timed or original

        def call(*positional: Any, **kwargs: Any) -> Any:
            function, args = positional[0], positional[1:]
            streak = self._streak
            if streak is not None and streak[0] is function and not kwargs:
                _, state, depth, count, are_alike, context, indices = streak
                if state and state == _state(depth) and len(args) == count and are_alike(*args):
                    self._before_call()
                    try:
                        index = next(indices)
                        return self._time(timed, function, args, kwargs, context, index)[0]
                    except Exception:
                        found = identify(function)
                        if found:
                            found[0].after_error(function)
                        raise
            if self._channel.is_in_a_fork:
                return self._forked_calls.make(original, positional, kwargs)
            if self._thread.in_call or not self._channel.is_open:
                return original(*positional, **kwargs)
            found = identify(function)
            if found is None:
                return (untimed or original)(*positional, **kwargs)
            if found[1] == "script":
                self._before_call()
            try:
                return self._watch(found[0], timed, function, args, kwargs, found[1])
            except Exception:
                found[0].after_error(function)
                raise

        return call

    def note_backward(self) -> None:
        self.awaiting_backward = self._streak = None

    def forget_latest(self) -> None:
        self._latest = self._streak = None

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        was, self._thread.in_call, self._streak = self._thread.in_call, True, None
        self._thread.call = None
        try:
            yield
        finally:
            self._thread.in_call = was

    def probed(self, call: Invocation, make: Callable[[], Any]) -> Any:
        for probe in self._probes:
            if probe.sees(call.callee):
                make = functools.partial(probe.around, call, make)
        return make()

    def repeat(self, callee: Callee, original: Any, function: Any, args: Any, kwargs: Any) -> None:
        self._watch(callee, original, function, args, kwargs, "repeat")

    def _watch(
        self, callee: Callee, original: Any, function: Any, args: Any, kwargs: Any, origin: str
    ) -> Any:
        if not self._has_measured_the_machine:
            self._has_measured_the_machine = True
            self._channel.observe("machine speed", slowness=meters.slowness())
        index = next(callee.indices)
        callee.before_call(function, args, index, origin)
        self._latest, self._streak = function, None
        if self.map_arguments:
            args = self.map_arguments(args)
            kwargs = dict(zip(kwargs, self.map_arguments(tuple(kwargs.values()))))
        given = args, kwargs
        before = Originals(args) if index <= EARLY_CALLS else None
        if self._overrides.device:
            args, kwargs = map_tensors(given, lambda tensor: tensor.to(self._overrides.device))
        wanted = self._overrides.around_call(index)
        inputs = (*args, *kwargs.values())
        gpus = meters.busy_gpus(inputs)
        with modes.applied(wanted):
            context = self._context(callee, inputs, kwargs, origin)
            seconds, plan = 0.0, None

            def make() -> Any:
                nonlocal seconds, plan
                meters.wait_for(gpus)
                self.starvation.mark()
                made, taken = self._time(original, function, args, kwargs, context, index, gpus)
                seconds = taken / 1e9
                if seconds > _MAY_HAVE_STARVED_SECONDS:
                    waited = self.starvation.since_mark()
                    self._channel.send("starved", name=callee.name, index=index, seconds=waited)
                plan = callee.latest_plan()
                return made

            invocation = Invocation(callee, function, index, context, args, kwargs)
            result = self.probed(invocation, make) if origin == "script" else make()
            if origin == "script" and torch.is_grad_enabled() and result is not None:
                self.awaiting_backward = callee.frontend, callee.name
            with contextlib.suppress(Exception):  # even reading grad_fn can raise
                if index <= EARLY_CALLS:
                    self._channel.observe("output", callable=callee.name, value=describe(result))
                callee.after_call(invocation, result)
                if self._calls_in[context] == 1:
                    self._note_output_size(result)
        if (
            origin in ("script", "repeat")
            or callee in self.followups.kept
            or seconds > SLOW_SECONDS
        ):
            followup = self.followups.of(callee, original, function)
            followup.saw(*given, seconds, before)
            followup.plan = plan
        is_plain = origin == "script" and not (wanted or gpus or kwargs or self._overrides.device)
        is_settled = index > _SETTLED_CALLS and self._calls_in[context] >= EARLY_CALLS
        if is_plain and is_settled and index >= self._probed_calls and not self.map_arguments:
            depth = sites.depth_of_caller()  # from here, so from `_state` when `call` asks it
            inputs = len(args), callee.matcher_of(args)
            self._streak = (function, _state(depth + 1), depth, *inputs, context, callee.indices)
        return result

    def _note_output_size(self, result: Any) -> None:
        """The script may still hold its last output when the held memory is read."""
        tensors = (leaf for _, leaf in leaves(result) if torch.is_tensor(leaf))
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        if size > self._output_bound:
            self._output_bound = size + size // 8  # so that few are sent
            self._channel.observe("output bound", size=self._output_bound)

    def _time(
        self,
        original: Any,
        function: Any,
        args: Any,
        kwargs: Any,
        context: int,
        index: int,
        gpus: Any = (),
    ) -> tuple[Any, int]:
        """Gives the result and the nanoseconds."""
        span = next(self._span_ids)
        channel = self._channel
        send = channel.send_line
        announced = perf_counter_ns()
        send(f'["call",{span},{context},{index},{announced}]\n'.encode())
        if announced - channel.last_boundary > QUIET_NS:
            channel.wait_for_sampler()
        thread = self._thread
        thread.in_call, thread.call = True, span
        raised = "1"
        if original is not directly:
            function, args = original, (function, *args)
        started = perf_counter_ns()
        try:
            result = function(*args, **kwargs) if kwargs else function(*args)
            if gpus:
                meters.wait_for(gpus)
            ended = perf_counter_ns()
            raised = "0"
            if type(result) is Measured:
                result, started = result.result, ended - result.nanoseconds
        except BaseException as error:
            ended = perf_counter_ns()
            self._failures.note_call(error, span)
            raise
        finally:
            thread.in_call = False
            if ended > self._memory_due and channel.is_open:
                if ended - started > _MEMORY_INTERVAL_NS:
                    self._streak = None  # a slow call may have changed the plan
                self._memory = f"{meters.resident_bytes()},{meters.cuda_bytes()}"
                # Only now, or another thread could send before there is a first reading.
                self._memory_due = ended + _MEMORY_INTERVAL_NS
            send(f'["return",{span},{ended - started},{raised},{self._memory}]\n'.encode())
            channel.last_boundary = ended
            if ended - announced > QUIET_NS:
                channel.wait_for_sampler()
        return result, ended - started

    def _context(self, callee: Callee, inputs: Any, kwargs: Any, origin: str) -> int:
        """The number of the call's context. What similar calls share is sent only once."""
        frame = None if origin == "repeat" else sites.caller()
        place = frame and (frame.f_code.co_filename, frame.f_lineno)
        key = (
            origin,
            fingerprints(inputs),
            tuple(kwargs),
            modes.fingerprint(),
            place,
            callee.name,
            self._thread.span,
        )
        number = self._contexts.get(key)
        if number is None:
            if len(self._contexts) > _MAX_REMEMBERED_CONTEXTS:
                self._contexts.clear()
                self._calls_in.clear()
            number = next(self._span_ids)
            context = {
                "callable": callee.name,
                "method": callee.method,
                "frontend": callee.frontend,
                "parent": self._thread.span,
                "graph": callee.graph,
                "origin": origin,
                "inputs": [describe(item) for item in inputs],
                "input_names": list(kwargs),
                "modes": modes.as_kernels_get_them(),
                "location": place and sites.site(*place),
            }
            self._channel.send("context", number=number, context=context)
            self._contexts[key] = number
        self._calls_in[number] += 1
        return number
