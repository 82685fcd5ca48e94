"""Warm each kind of submodule alone, to find the one that causes a model's warm-up stall."""

from __future__ import annotations

import collections
import time
from typing import Any, NamedTuple

from .. import eager_times, modes
from ..callee import Invocation
from ..jit import nodes
from ..jit.timed_graph import submodule_at
from ..locating.blame import WARM_CALLS
from .hotspots import OneCallProbe

_MOST = 0.7
"""Of what all the submodules lose between them."""
_MAX_SECONDS = 30.0


class _Part(NamedTuple):
    path: str
    core: Any
    method: str
    args: Any


class StallingPart(OneCallProbe):
    TASK = "find the stalling part"

    def measure(self, call: Invocation, owner: Any) -> None:
        """It goes inward for as long as one submodule has most of the stall."""
        self._give_up = time.perf_counter() + _MAX_SECONDS
        found = self._culprit(_Part("", owner, call.callee.method, call.args), call.kwargs)
        while found:
            part, lost = found
            self.channel.observe(
                "stalling part", callable=call.callee.name, module=part.path, lost=lost
            )
            found = self._culprit(part, {})

    def _culprit(self, whole: _Part, kwargs: Any) -> tuple[_Part, float] | None:
        # Modules of one type share their compiled method, so they are alike in this too.
        kinds = collections.defaultdict(list)
        for part in _parts_of(whole, kwargs):
            kinds[str(part.core._type()), part.method].append(part)
        if not any(len(parts) == 1 for parts in kinds.values()):
            return None
        # The first plan of a process also pays for setting the optimizer up.
        _lost_by(min((parts[0] for parts in kinds.values()), key=_size))
        losses = []
        for parts in kinds.values():
            if time.perf_counter() > self._give_up:
                return None
            losses.append((_lost_by(parts[0]) * len(parts), parts))
        lost, parts = max(losses, key=lambda each: each[0])
        is_most = lost >= _MOST * sum(each for each, _ in losses)
        return (parts[0], lost) if is_most and len(parts) == 1 else None


def _parts_of(whole: _Part, kwargs: Any) -> list[_Part]:
    """Its calls of submodules, with the arguments as its graph passes them.

    A traced submodule takes other arguments than the Python one, and in another order.
    """
    graph = nodes.method_of(whole.core, whole.method).graph.copy()
    calls = [node for node in graph.nodes() if node.kind() == "prim::CallMethod"]
    passed = [list(node.inputs())[1:] for node in calls]
    nodes.returning(graph, [value for values in passed for value in values])
    receivers = [submodule_at(next(node.inputs()), whole.core) for node in calls]
    with modes.applied(nodes.UNOPTIMIZED):
        function = nodes.runnable(whole.core, whole.method, graph)
        values = iter(eager_times.timed(function, whole.args, kwargs)[1])
    parts = [
        _Part(f"{whole.path}.{path}".strip("."), core, node.s("name"), [next(values) for _ in own])
        for (path, core), node, own in zip(receivers, calls, passed)
    ]
    return [part for part in parts if part.core is not None]


def _size(part: _Part) -> int:
    return len(list(nodes.walk(nodes.inlined_graph(part.core, part.method))))


def _lost_by(part: _Part) -> float:
    with modes.applied({"optimize": True}):
        function = nodes.runnable(part.core, part.method)
        times = [eager_times.timed(function, part.args, {})[0] for _ in range(WARM_CALLS)]
    return sum(times) - len(times) * min(times)
