"""Run a module of the user's own process in eager mode, to hold its compiled form against."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import statistics
from typing import Any, Iterator

import torch

from .. import eager_times, modes
from ..compare import precision, trials, unlike
from ..compare.copies import copy_sharing_parameters
from ..compare.outcome import outcome_of
from ..compare.state import left_as_found
from ..describe import detached_copy, map_tensors
from ..jit import nodes
from ..locating import scripts, traces
from ..locating.python_values import Subject
from .live import by_position, left_untouched
from .live_saving import save_values

_CALIBRATED_CALLS = 3


def save_eager_outcomes(
    module: Any,
    method: str,
    calls: Any,
    count: int,
    wanted: dict[str, Any],
    path: str,
    varied: dict[str, Any],
) -> None:
    """Those of `count` calls, round after round through `calls`, as a replay makes them.

    `varied` is what `varied_outcomes` gave, and is saved with the first.
    """
    with modes.applied({"grad": "enabled"}):  # or the copies would be inference tensors
        # A call that writes to its inputs leaves them so for the next round.
        rounds = itertools.cycle([map_tensors(call, detached_copy) for call in calls])
    function = _function_of(module, method)

    def again(call: Any, wrap: Any) -> Any:
        with left_as_found(module):
            return outcome_of(wrap(function), call[0], call[1], module)

    with _as_in_a_replay(module, wanted):
        outcomes = [
            outcome_of(function, args, kwargs, module, copies=False)
            for args, kwargs in itertools.islice(rounds, count)
        ]
        first_calls = calls[:_CALIBRATED_CALLS]
        roundings = [precision.rounding_of(functools.partial(again, call)) for call in first_calls]
    for at, outcome in enumerate(outcomes):  # the quickest with its inputs
        alike = outcomes[at % len(calls) :: len(calls)]
        outcome["seconds"] = min(other.get("seconds", math.inf) for other in alike)
        if at % len(calls) < len(roundings) and not outcome.get("state"):
            outcome["rounding"] = roundings[at % len(calls)]
    outcomes[0]["varied"] = varied
    save_values(outcomes, path)


def _function_of(module: Any, method: str) -> Any:
    return module if method == "forward" else getattr(module, method)


def varied_outcomes(module: Any, traced: Any, call: Any, wanted: dict[str, Any]) -> dict[str, Any]:
    """By label, what the module gives for each variation of a call. `traced` may be None."""
    inputs: Any = (by_position(module, *call), {})
    compiled = [traced] if traced is not None else module.modules()
    graphs = [
        nodes.inlined_graph(each, "forward")
        for each in compiled
        if isinstance(each, torch.jit.ScriptModule) and each._c._has_method("forward")
    ]
    variations = [
        variation
        for variation in unlike.variations_of(inputs)
        if not any(unlike.may_never_end(variation, graph) for graph in graphs)
    ]
    with _as_in_a_replay(module, wanted):
        own = copy_sharing_parameters(module)
        found = trials.Original(trials.Target(own, own), inputs).outcomes(variations)
    return {**{variation.label: None for variation in unlike.variations_of(inputs)}, **found}


def eager_seconds(module: Any, call: Any, wanted: dict[str, Any]) -> dict[str, Any]:
    """The median time of a call, and of each module's own part in it."""
    with _as_in_a_replay(module, wanted):
        eager_times.timed(module, *call)
        times = [eager_times.timed(module, *call)[0] for _ in eager_times.rounds()]
        by_module = eager_times.by_module(module, "forward", *call)
    return {"eager": statistics.median(times), "eager_modules": by_module}


@contextlib.contextmanager
def _as_in_a_replay(module: Any, wanted: dict[str, Any]) -> Iterator[None]:
    own = {name: value for name, value in wanted.items() if modes.supports(name, value)}
    with contextlib.ExitStack() as stack:
        stack.enter_context(modes.applied({"grad": "enabled"}))  # as in a fresh process
        for device, _ in modes.autocasts():
            stack.enter_context(torch.autocast(device, enabled=False))
        stack.enter_context(left_untouched(module))
        stack.enter_context(modes.applied(own))
        yield


def locate(module: Any, compiled: Any, stage: str, example: Any, failing: Any) -> Any:
    """Where `compiled` parts from the module. `failing` is a call, or a variation's label.

    Only a call that a worker has just survived is made of compiled code here.
    """
    with left_untouched(module), modes.applied(nodes.UNOPTIMIZED):
        if stage == "script":
            return scripts.locate(compiled, Subject(module, "forward", *failing))
        first: Any = (by_position(module, *example), {})
        if isinstance(failing, str):
            variations = unlike.variations_of(first, [failing])
            failing = next(v for v in variations if v.label == failing).of(first)
        subjects = (Subject(module, "forward", *each) for each in (first, failing))
        place = traces.locate(compiled, next(subjects), next(subjects))
        return None if place is traces.NOT_BAKED else place
