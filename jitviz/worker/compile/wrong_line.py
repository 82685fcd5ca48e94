"""Find the first line for which Dynamo's graph has another value than Python computes.

A run with nothing compiled notes what each line assigns or returns. A run with Dynamo alone then
looks for each of those values among the nodes that the line made.
"""

from __future__ import annotations

import collections
import contextlib
import json
import math
import os
from typing import Any, Callable

import torch

from .. import fx_graph, lines, sites
from ..callee import Callee, Invocation
from ..probe import Context, Probe
from .callees import CompiledCallee

_MAX_VALUES = 5000
_CLOSE = 1e-3


class LineValues(Probe):
    TASK = "locate"
    wanted_calls = math.inf

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_due = False
        """Whether the call to look into is being made."""
        self._path = os.path.join(self.job["compares"]["original"], "line-values.json")
        self._of_python: list[Any] = []
        self._frames: dict[int, tuple[dict[str, Any], int]] = {}
        """For each that is running, its variables before its latest line, and that line."""
        self._of_nodes: dict[Any, list[Any]] = collections.defaultdict(list)

    def sees(self, callee: Callee) -> bool:
        return isinstance(callee, CompiledCallee)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        if [call.callee.name, call.index] != self.job["task"]["call"]:
            return make()
        self.is_due, is_eager = True, call.callee.is_eager
        try:
            with lines.following(self._on_an_event) if is_eager else contextlib.nullcontext():
                return make()
        finally:
            self.is_due = False
            with contextlib.suppress(OSError):  # the finding then points at the call
                self._save() if is_eager else self._compare()

    def report(self, node: Any, module: str | None) -> None:
        if node is not None:
            site = next(iter(fx_graph.own_sites(node)), None)
            self.channel.observe(
                "wrong operation", operator=fx_graph.operator_of(node), site=site, module=module
            )

    def interpreted(self, module: Any) -> Any:
        """In place of the backend `eager`."""
        of_nodes = self._of_nodes

        class Noting(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                value = super().run_node(node)
                for site in fx_graph.own_sites(node) if node.op.startswith("call_") else ():
                    of_nodes[site[:2]].append((_digest(value), node))
                return value

        return lambda *inputs: Noting(module).run(*inputs) if self.is_due else module(*inputs)

    def _on_an_event(self, frame: Any, event: str, returned: Any) -> None:
        now = dict(frame.f_locals)
        before, line = (now, 0) if event == "call" else self._frames[id(frame)]
        new = [value for name, value in now.items() if before.get(name) is not value]
        is_returned = event == "return" and not any(returned is each for each in now.values())
        for value in (*new, *([returned] if is_returned else [])):
            if len(self._of_python) < _MAX_VALUES and _digest(value):
                self._of_python.append([frame.f_code.co_filename, line, _digest(value)])
        self._frames[id(frame)] = now, frame.f_lineno

    def _save(self) -> None:
        with open(self._path, "w", encoding="utf-8") as file:
            json.dump(self._of_python, file)

    def _compare(self) -> None:
        with open(self._path, encoding="utf-8") as file:
            expected = json.load(file)
        for path, line, digest in expected:
            alike = [
                (d, node)
                for d, node in self._of_nodes.get((path, line), ())
                if d and d[0] == digest[0]
            ]
            if alike and not any(_are_close(digest[1:], each[1:]) for each, _ in alike):
                name = fx_graph.operator_of(alike[-1][1])
                self.channel.observe(
                    "wrong operation", operator=name, site=sites.site(path, line), module=None
                )
                return


def _digest(value: Any) -> list[Any] | None:
    if not torch.is_tensor(value) and type(value).__name__ != "ndarray":
        return None
    with contextlib.suppress(Exception), torch.no_grad():  # not every kind holds plain numbers
        numbers = torch.as_tensor(value).detach().reshape(-1).double()
        finite = numbers[numbers.isfinite()]
        return [
            len(numbers),
            len(finite),
            float(finite.abs().sum()),
            float(finite[::3].clamp(min=0).sum()),
        ]
    return None


def _are_close(first: Any, second: Any) -> bool:
    return all(math.isclose(a, b, rel_tol=_CLOSE, abs_tol=1e-6) for a, b in zip(first, second))
