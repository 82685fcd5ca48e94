"""Once the script has ended, time each operator of one callable, and eager mode beside it."""

from __future__ import annotations

import contextlib
import math
import statistics
from typing import Any, Callable

from .. import eager_times, modes
from ..callee import Callee, Invocation
from ..compare.copies import copied
from ..compare.lineages import Lineages
from ..compare.twins import Twin
from ..jit import nodes
from ..jit.timed_graph import TimedMethod, seconds_by_place
from ..locating.blame import WARM_CALLS
from ..probe import Context, Probe


class OneCallProbe(Probe):
    """It keeps the call that its job names, to be made again at the end."""

    FAILURE = "Its parts could not be timed"
    wanted_calls = math.inf

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.kept: tuple[Invocation, modes.TorchModes] | None = None

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        if [call.callee.name, call.index] == self.job["task"]["call"]:
            args, kwargs = copied((call.args, call.kwargs))
            self.kept = call._replace(args=args, kwargs=kwargs), modes.TorchModes()
        return make()

    def finish(self) -> None:
        if self.kept is not None and nodes.IS_POSSIBLE:
            call, torch_modes = self.kept
            owner = getattr(call.function, "owner", call.function)
            with torch_modes.again(), self.unwatched():
                self.measure(call, owner)

    def measure(self, call: Invocation, owner: Any) -> None:
        """`owner` is the C++ module, or the function itself."""
        raise NotImplementedError


class Hotspots(OneCallProbe):
    TASK = "profile"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._lineages = Lineages(self.job)

    def sees(self, callee: Callee) -> bool:
        return True

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        with contextlib.suppress(Exception), self.unwatched():  # then there is no eager time
            self._lineages.note_build(subject, result, model, source)

    def measure(self, call: Invocation, owner: Any) -> None:
        inputs = call.args, call.kwargs
        eager, by_module = self._eager(call)
        for _ in range(WARM_CALLS):
            eager_times.timed(call.function, *inputs)
        totals: dict[str, list[float]] = {"compiled": [], "clocked": [], "eager": []}
        for _ in eager_times.rounds():  # in turns, so that a busy machine favours neither
            totals["compiled"].append(eager_times.timed(call.function, *inputs)[0])
            totals["eager"] += [eager_times.timed(eager, *inputs)[0]] if eager else []
        is_scripted = call.callee.timed_graphs is None
        clocked = (
            TimedMethod(owner, call.callee.method).function
            if is_scripted
            else call.callee.timed_graphs(call)
        )
        readings = []
        with modes.applied(nodes.UNOPTIMIZED):
            eager_times.timed(clocked, *inputs)
            for _ in eager_times.rounds():
                seconds, found = eager_times.timed(clocked, *inputs)
                totals["clocked"].append(seconds)
                readings.append(seconds_by_place(found[0]) if is_scripted else found)
        places = {place for each in readings for place in each}
        medians = [(at, statistics.median(r.get(at, 0.0) for r in readings)) for at in places]
        self.channel.observe(
            "operator times",
            False,
            **{"places" if is_scripted else "operators": medians},
            rounds=len(readings),
            eager_modules=by_module,
            **{name: statistics.median(each) if each else None for name, each in totals.items()},
        )

    def _eager(self, call: Invocation) -> tuple[Any, dict[str, float]]:
        """The eager function, if there is one that takes the call, and its modules' times."""
        lineage, method = self._lineages.by_model.get(call.callee.model), call.callee.method
        if call.callee.frontend == "compile":
            by_module = eager_times.by_module(call.callee.module, method, call.args, call.kwargs)
            return call.callee.plain_form(call.function), by_module
        if lineage is not None and isinstance(lineage.twin, Twin):
            with contextlib.suppress(Exception):
                lineage.twin.take_state_of(lineage.model)
                function = lineage.twin.function(method)
                eager_times.timed(function, call.args, call.kwargs)
                inputs = call.args, call.kwargs
                return function, eager_times.by_module(lineage.twin.eager, method, *inputs)
        return None, {}
