"""Given a call that differs from eager, name the first stage at fault and the place."""

from __future__ import annotations

from typing import Any, Callable

from .. import modes
from ..callee import Invocation
from ..compare.compare import gradient_difference
from ..compare.copies import copy_sharing_parameters
from ..compare.lineages import Lineage
from ..compare.outcome import outcome_of
from ..compare.state import Snapshot
from ..compare.twins import Twin
from ..jit import nodes
from . import exports, passes, scripts, traces, untraced_grad, writes
from .python_values import Subject

WARM_CALLS = 4
"""By the last of these, a new executor runs its optimized plan."""


class Mismatch:
    def __init__(self, call: Invocation, lineage: Lineage, before: Snapshot, expected: Any) -> None:
        self._call, self._lineage, self._before, self._expected = call, lineage, before, expected
        self._method = call.callee.method

    def stage(self) -> str:
        if self._lineage.is_exported:
            return self._lineage.stages[0][0]
        at_fault = (name for name, model in self._lineage.stages if self._is_wrong(model))
        return next(at_fault, "optimize")

    def place(self, stage: str) -> dict[str, Any] | None:
        lineage, method, twin = self._lineage, self._method, self._lineage.twin
        if stage == "optimize":
            return self._in_the_optimizer()
        if not isinstance(twin, Twin):
            return None
        inputs = self._call.args, self._call.kwargs
        if self._expected.get("changed_a_container"):
            return writes.of_a_container(twin.before_the_call(method).function, *inputs)
        if lineage.is_exported:
            return exports.locate(lineage.model, lineage.as_built, inputs, self._call.index)
        with self._before.again():
            twin.take_state_of(lineage.model)
            subject = Subject(
                copy_sharing_parameters(twin.eager), method, self._call.args, self._call.kwargs
            )
            stale = {key: old for key, (old, _) in lineage.stale_settings().items()}
            found = scripts.stale_attribute(subject, stale) if stale else None
            if found or not nodes.IS_POSSIBLE:
                return found
            first = lineage.stages[0][1]
            if stage == "script":
                with modes.applied(nodes.UNOPTIMIZED):
                    return scripts.locate(first, subject)
            if stage == "trace":
                example = Subject(lineage.as_built, method, *lineage.examples[method])
                found = traces.locate(first, example, subject)
                if found is not traces.NOT_BAKED:
                    return found
                return untraced_grad.locate(subject.eager, twin.function(method), *subject[2:])
        return passes.in_freezing(first, method, stage, self._is_wrong)

    def _is_wrong(self, model: Any, graph: Any = None) -> bool:
        try:
            function = nodes.runnable(model, self._method, graph)
        except RuntimeError:
            return True
        return self._differ(self._plain(function), self._expected)

    def _differ(self, got: Any, expected: Any) -> bool:
        measured = dict(expected, rounding=self._expected.get("rounding"))
        return self._lineage.compare(got, measured, self._call).word == "differs"

    def _outcome(self, function: Any) -> dict[str, Any]:
        with self._before.again():
            return outcome_of(function, self._call.args, self._call.kwargs)

    def _plain(self, function: Any) -> dict[str, Any]:
        with modes.applied(nodes.UNOPTIMIZED):
            return self._outcome(function)

    def _in_the_optimizer(self) -> dict[str, Any] | None:
        model = self._lineage.model

        def first_bad(*names: str) -> dict[str, Any] | None:
            graph = nodes.inlined_graph(model, self._method)
            return passes.first_bad(graph, names, lambda: self._is_wrong(model, graph))

        found = first_bad(*passes.OPTIMIZER)
        if found and "site" not in found:  # what an earlier pass has folded has no line
            found = first_bad(found["name"]) or found
        return found or _first_optimized_wrongly(model, self._method, self._outcome, self._differ)


class GradientCheck:
    """Of one call, made again until the warm-up is over: the optimizer has its own derivatives."""

    def __init__(self, call: Invocation, lineage: Lineage, twin: Twin) -> None:
        self.call, self._lineage, self._twin = call, lineage, twin
        self._start = Snapshot(lineage.model)
        self.expected = self._measure(twin.function(call.callee.method))

    def difference(self) -> str:
        rounds = range(max(WARM_CALLS - self.call.index, 1) if self.expected else 0)
        measured = (self._measure(self.call.function) for _ in rounds)
        return next(filter(None, (_difference(m, self.expected) for m in measured)), "")

    def stage(self) -> str:
        if self._lineage.is_exported:
            return self._lineage.stages[0][0]
        with modes.applied(nodes.UNOPTIMIZED):
            plain = self._measure(nodes.runnable(self._lineage.model, self.call.callee.method))
        is_wrong = _difference(plain, self.expected)
        return self._lineage.stages[0][0] if is_wrong else "optimize"

    def place(self, stage: str) -> dict[str, Any] | None:
        model, method = self._lineage.model, self.call.callee.method
        if stage == "trace":
            function = self._twin.function(method)
            return untraced_grad.locate(
                self._twin.eager, function, self.call.args, self.call.kwargs
            )
        if stage != "optimize":
            return None
        return _first_optimized_wrongly(model, method, self._measure, _difference)

    def _measure(self, function: Any) -> dict[str, Any]:
        self._start.restore()
        self._twin.take_state_of(self._lineage.model)
        call = self.call
        found = outcome_of(function, call.args, call.kwargs, self._lineage.model, (), learns=True)
        if "error" in found:
            raise RuntimeError(found["error"])
        gradients: dict[str, Any] = found["gradients"]
        return gradients


def _difference(mine: dict[str, Any], theirs: dict[str, Any]) -> str:
    return gradient_difference(mine, theirs, bool(modes.autocasts()))


def _first_optimized_wrongly(
    model: Any, method: str, measure: Callable[[Any], Any], differ: Callable[[Any, Any], Any]
) -> dict[str, Any] | None:
    """`measure` calls a function, and `differ` is given its optimized and its plain result."""

    def goes_wrong(graph: Any) -> bool:
        with modes.applied(nodes.UNOPTIMIZED):
            plain = measure(nodes.runnable(model, method, graph))
        function = nodes.runnable(model, method, graph)
        return any(differ(measure(function), plain) for _ in range(WARM_CALLS))

    return passes.first_bad_node(nodes.inlined_graph(model, method), goes_wrong)
