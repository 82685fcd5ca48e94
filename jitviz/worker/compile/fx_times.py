"""Run the FX graphs of an exported or compiled model with a clock around each operator."""

from __future__ import annotations

import sys
from typing import Any, Callable

import torch

from .. import eager_times, fx_graph
from ..callee import Invocation
from . import hooks


def _joined(scope: Any) -> str:
    return ".".join(name for name, _ in scope)


class TimedGraphs:
    """Calling it gives the seconds of each (position, module, site, operator)."""

    def __init__(self, call: Invocation) -> None:
        self._callee: Any = call.callee
        self._seconds: dict[Any, float] = {}
        self._function = self._exported
        if call.callee.frontend == "compile":
            self._function = hooks.captured_anew(call.function, self._backend)

    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, float]:
        self._seconds.clear()
        self._function(*args, **kwargs)
        return dict(self._seconds)

    def _exported(self, *args: Any, **kwargs: Any) -> Any:
        module = self._callee.module
        flat = torch.fx._pytree.tree_flatten_spec((args, kwargs), module._in_spec)
        return self._run(module, flat, lambda node: _joined(fx_graph.exported_scope(node)))

    def _backend(self, module: Any, _: Any) -> Any:
        """After a break, a graph is of one module's frame, and serves all that are like it."""
        first: list[Any] = []

        def run(*flat: Any) -> Any:
            within = self._within()
            first[:] = first or [within, self._callee.scope_reader(within)]
            traced_in, scope = first

            def path_of(node: Any) -> str:
                path = _joined(scope(node))
                is_inside = traced_in and within and f"{path}.".startswith(f"{traced_in}.")
                return f"{within}{path[len(traced_in) :]}" if is_inside else path

            return self._run(module, flat, path_of)

        return run

    def _within(self) -> str | None:
        frame: Any = sys._getframe(1)
        while frame and self._callee.path_of(id(frame.f_locals.get("self"))) is None:
            frame = frame.f_back
        return frame and self._callee.path_of(id(frame.f_locals["self"]))  # type: ignore[no-any-return]

    def _run(self, module: Any, flat: Any, path_of: Callable[[Any], str]) -> Any:
        seconds = self._seconds

        class Timing(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                whole = fx_graph.example_of(node.args[0]) if fx_graph.is_a_pick(node) else None
                is_a_pick = isinstance(whole, (list, tuple))
                if not fx_graph.is_operation(node) or node.target == "_guards_fn" or is_a_pick:
                    return super().run_node(node)
                given, run = self.fetch_args_kwargs_from_env(node), getattr(self, node.op)
                started = eager_times.now()
                result = run(node.target, *given)
                took = eager_times.now() - started
                site = next(iter(fx_graph.own_sites(node)), None)
                kind = fx_graph.kind_of(node.target, node)
                seconds[len(seconds), path_of(node), site, kind] = took
                return result

        return Timing(module).run(*flat, enable_io_processing=False)
