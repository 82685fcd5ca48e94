"""Fold a worker's events into a Run. It has no clock and no process, to be easily tested."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

from jitviz.record.graph import Graph, Site
from jitviz.record.run import Build, Call, Effect, Failure, Outcome, Run
from jitviz.record.settings import overrides
from jitviz.runner import decode
from jitviz.runner.output import Output
from jitviz.worker import sites

_STACK_LINE = re.compile(r'\s*File "(.+)", line (\d+) in ')


class RunLog:
    """`blank` is the run as it was asked for. Times given here are on the host's clock."""

    def __init__(self, blank: Run) -> None:
        self.output = Output()
        self.is_ready = False
        self.unusable = ""
        self.clock_start: float | None = None
        """When the time limit began to count. None while the worker starts or imports torch."""
        self.script_has_ended = False
        self.is_measured = False
        """The script and our own repeats are done; what remains is winding up."""
        self.memory: int | None = None
        self.failure: Failure | None = None
        self.stack: list[Site] = []
        self._blank = blank
        self._script_start: float | None = None
        self._worker_script_start = 0
        self._environment: dict[str, str] = {}
        self._effects: dict[str, Effect] = dict(blank.effects)
        self._contexts: dict[int, dict[str, Any]] = {}
        self._calls: list[Call] = []
        self._builds: list[Build] = []
        self._open_calls: dict[int, tuple[int, int, float]] = {}
        self._open_builds: dict[int, Build] = {}
        self._last_raised: Call | Build | None = None
        self._graphs: dict[int, Graph] = {}
        self._plans: dict[str, Graph] = {}
        self._notes = list(blank.notes)
        self._unread: list[bytes] = []
        self._now = 0.0

    def take(self, line: bytes, now: float) -> None:
        if line.startswith((b'["call"', b'["return"')):
            self._unread.append(line)  # until someone looks: a busy host slows the worker's calls
            return
        self._catch_up()
        self._now = now
        self._apply(json.loads(line))

    def _catch_up(self) -> None:
        lines, self._unread = self._unread, []
        for event in json.loads(b"[%s]" % b",".join(lines)):
            self._apply(event)

    def _apply(self, event: list[Any]) -> None:
        getattr(self, "_on_" + event[0])(*event[1:])

    def take_stack_line(self, line: str) -> None:
        if line.startswith(("Stack (", "Fatal Python error")):
            self.stack = []
        frame = _STACK_LINE.match(line)
        if frame and not sites.is_ours(frame[1]):
            file = frame[1].encode("ascii", "backslashreplace").decode("unicode_escape", "replace")
            site = Site(*sites.site(file, int(frame[2])))
            site = site._replace(in_torch=site.in_torch or bool(sites.LIBRARY_FILE.search(file)))
            if self.stack[-1:] != [site]:
                self.stack.append(site)

    def snapshot(self, outcome: Outcome, now: float) -> Run:
        self._catch_up()
        elapsed = 0.0 if self._script_start is None else now - self._script_start
        running_calls = [
            Call(
                **self._contexts[context],
                index=index,
                started=started,
                seconds=max(elapsed - started, 1e-6),
                finished=False,
                memory=self.memory,
            )
            for context, index, started in self._open_calls.values()
        ]
        running_builds = [
            dataclasses.replace(build, seconds=max(elapsed - build.started, 1e-6))
            for build in self._open_builds.values()
        ]
        run = dataclasses.replace(
            self._blank,
            outcome=outcome,
            effects=dict(self._effects),
            environment=self._environment,
            calls=(*self._calls, *running_calls),
            builds=(*self._builds, *running_builds),
            graphs=dict(self._graphs),
            plans=dict(self._plans),
            output=str(self.output),
            notes=tuple(dict.fromkeys(self._notes)),
            seconds=elapsed,
            failure=self.failure,
            stack=tuple(self.stack),
        )
        return run if outcome == "running" else _with_idle_settings_explained(run)

    def _on_ready(self) -> None:
        self.is_ready = True

    def _on_unusable(self, reason: str) -> None:
        self.unusable = reason

    def _on_started(self, worker_ns: int) -> None:
        self._script_start = self.clock_start = self._now
        self._worker_script_start = worker_ns

    def _on_importing(self) -> None:
        self.clock_start = None

    def _on_imported(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self.clock_start = self._now

    def _on_ended(self, environment: dict[str, str]) -> None:
        self.script_has_ended = True
        self._environment = environment

    def _on_measured(self) -> None:
        self.is_measured = True

    def _on_note(self, note: str) -> None:
        self._notes.append(note)

    def _on_effect(self, name: str, applied: bool, reason: str) -> None:
        self._effects.setdefault(name, Effect(applied, reason))

    def _on_graph(self, key: int, data: dict[str, Any]) -> None:
        self._graphs[key] = decode.graph(data)

    def _on_plan(self, name: str, data: dict[str, Any]) -> None:
        self._plans[name] = decode.graph(data)

    def _on_context(self, number: int, context: dict[str, Any]) -> None:
        modes = context.pop("modes")
        self._contexts[number] = context | {
            "inputs": tuple(map(decode.datum, context["inputs"])),
            "input_names": tuple(context["input_names"]),
            "location": decode.site(context["location"]),
            "grad": modes.pop("grad"),
            "optimize": modes.pop("optimize", None),
            "cudnn": {k.removeprefix("cudnn_"): on for k, on in modes.items() if on is not None},
        }

    def _on_call(self, span: int, context: int, index: int, worker_ns: int) -> None:
        self._open_calls[span] = context, index, (worker_ns - self._worker_script_start) / 1e9

    def _on_return(
        self, span: int, nanoseconds: int, raised: int, memory: int, cuda_memory: int
    ) -> None:
        context, index, started = self._open_calls.pop(span)
        call = Call(
            **self._contexts[context],
            index=index,
            started=started,
            seconds=nanoseconds / 1e9,
            raised=bool(raised),
            memory=memory or self.memory,
            cuda_memory=cuda_memory or None,
        )
        self._calls.append(call)
        if raised:
            self._last_raised = call

    def _on_build(self, span: int, kind: str, name: str, location: Any, worker_ns: int) -> None:
        started = (worker_ns - self._worker_script_start) / 1e9
        self._open_builds[span] = Build(
            kind, name, 0.0, finished=False, started=started, location=decode.site(location)
        )

    def _on_built(self, span: int, seconds: float, raised: bool, graph: int | None) -> None:
        build = dataclasses.replace(
            self._open_builds.pop(span), seconds=seconds, finished=True, raised=raised, graph=graph
        )
        self._builds.append(build)
        if raised:
            self._last_raised = build

    def _on_failure(
        self, kind: str, message: str, traceback: str, location: Any, from_span: bool
    ) -> None:
        span = self._last_raised if from_span else None
        self.failure = Failure(kind, message, traceback, decode.site(location), span)


def _with_idle_settings_explained(run: Run) -> Run:
    """The worker knows what it switched. Only the whole run shows whether that could matter."""
    effects = dict(run.effects)
    traced = any(build.kind == "trace" for build in run.builds)
    for name in overrides(run.settings):
        effect = effects.get(name, Effect(False, "the script did not import torch"))
        if effect.applied and not effect.reason:
            if name.startswith("trace_") and not traced:
                effect = Effect(False, "nothing was traced")
            elif name.startswith(("grad", "cudnn_", "optimize")) and not run.calls:
                effect = Effect(False, "no call was made")
            elif name.startswith("cudnn_") and "gpu" not in run.environment:
                effect = Effect(True, "no call used CUDA, so cuDNN played no part")
        effects[name] = effect
    return dataclasses.replace(run, effects=effects)
