"""Fold a worker's events into a Run. It has no clock and no process, to be easily tested."""

from __future__ import annotations

import collections
import dataclasses
import json
import re
from typing import Any

from jitviz.analysis.endings import gist
from jitviz.graph import decoding
from jitviz.graph.dialect import decoded_graph
from jitviz.graph.notebook_cells import with_cell_names
from jitviz.record.comparison import Comparison
from jitviz.record.graph import Graph, Site
from jitviz.record.isolation import EndedEarly
from jitviz.record.observation import Observation, StuckFork
from jitviz.record.run import Effect, Failure, Outcome, Run
from jitviz.record.span import Span
from jitviz.runner.effects import with_idle_settings
from jitviz.runner.output import Output
from jitviz.runner.sampling.sampler import Stretch
from jitviz.runner.span_log import SpanLog, site_in_a_stack
from jitviz.worker import sites

_RECENT_CALLS = 20
_BATCH = 4096
_STACK_LINE = re.compile(r'\s*File "(.+)", line (\d+) in ')
_NAMED_THREADS = 3


def _failure(error: dict[str, Any], span: Span | None) -> Failure:
    message, traceback = with_cell_names(error["message"]), with_cell_names(error["traceback"])
    return Failure(error["type"], message, traceback, decoding.site(error["location"]), span)


class RunLog:
    """`blank` is the run as it was asked for. Times given here are on the host's clock.

    Each `on_` method, here or in SpanLog, takes the event of that name.
    """

    def __init__(self, blank: Run) -> None:
        self.output = Output()
        self.spans = SpanLog()
        self.is_ready = False
        self.call_count = 0
        self._untimed_starts: collections.deque[float] = collections.deque(maxlen=_RECENT_CALLS)
        self.unusable = ""
        self.clock_start: float | None = None
        """When the time limit began to count. None while the worker starts or imports torch."""
        self.script_has_ended = False
        self.has_ended_early = self.awaits_a_look = False
        self.is_measured = False
        """The script and our own repeats are done; what remains is winding up."""
        self.failure: Failure | None = None
        self.calls_elsewhere = ""
        """The sign, in words, that calls were made where the worker cannot time them."""
        self.stack: list[Site] = []
        self._blank = blank
        self._script_start: float | None = None
        self._environment: dict[str, str] = {}
        self._effects: dict[str, Effect] = dict(blank.effects)
        self._graphs: dict[int, Graph] = {}
        self._plans: dict[str, Graph] = {}
        self._comparisons: dict[tuple[str, int, str], Comparison] = {}
        self._observations = list(blank.observations)
        self._notes = list(blank.notes)
        self._gaps: list[str] = []
        self._failed_threads = 0
        self._has_a_failed_fork = False
        self._unread: list[bytes] = []
        self._is_unsampled = False
        self._now = 0.0

    @property
    def _last_raised(self) -> Span | None:
        return next(reversed(self.spans.raised.values()), None)

    def stretch(self) -> Stretch | None:
        """What the script is in the middle of. None if the time is not the script's."""
        self._catch_up()
        if self.clock_start is None or self.is_measured or self.spans.is_reading_graph:
            return None
        if self._is_unsampled:
            return None
        stretch = self.spans.stretch()
        is_in_the_script = self._environment and not self.script_has_ended
        return stretch if stretch.span is not None or is_in_the_script else None

    def latest_starts(self, now: float) -> tuple[float, list[float]]:
        """The seconds into the run, and those at which the latest calls began."""
        self._catch_up()
        starts = self.spans.latest_starts(_RECENT_CALLS) or list(self._untimed_starts)
        return now - (self._script_start or now), starts

    def take(self, line: bytes, now: float) -> None:
        # These two come at every call, and so have no names for their fields.
        if line.startswith((b'["call"', b'["return"')):
            self.call_count += line[2] == ord("c")
            self._unread.append(line)  # until someone looks: a busy host slows the worker's calls
            return
        self._catch_up()
        self._now = now
        event, fields = json.loads(line)
        handler = getattr(self, "on_" + event, None) or getattr(self.spans, "on_" + event)
        handler(**fields)

    def _catch_up(self) -> None:
        lines, self._unread = self._unread, []
        while lines:  # in batches, or a long run's events would be held both raw and parsed
            batch, lines[:_BATCH] = lines[:_BATCH], []
            for event, *fields in json.loads(b"[%s]" % b",".join(batch)):
                (self.spans.on_call if event == "call" else self.spans.on_return)(*fields)

    def take_stack_line(self, line: str) -> None:
        if line.startswith(("Stack (", "Fatal Python error")):
            self.stack = []
        frame = _STACK_LINE.match(line)
        if frame and not sites.is_ours(frame[1]):
            file = frame[1].encode("ascii", "backslashreplace").decode("unicode_escape", "replace")
            site = site_in_a_stack(sites.site(file, int(frame[2])))
            if self.stack[-1:] != [site]:
                self.stack.append(site)

    def take_fork_stack(self, text: str) -> None:
        """One that waits in the standard library, as a pool's idle worker does, is not stuck."""
        frames = [
            (each[1], int(each[2])) for each in map(_STACK_LINE.match, text.split("\n")) if each
        ]
        stack = [sites.site(*frame) for frame in frames if not sites.is_ours(frame[0])]
        is_idle = not stack or re.search(r"[/\\]python3\.\d+[/\\](?!\w+-packages)", stack[0][0])
        if not is_idle:
            data = {"stack": [list(site_in_a_stack(each)) for each in stack]}
            self._observations.append(Observation(StuckFork.KIND, data))

    def snapshot(self, outcome: Outcome, now: float) -> Run:
        self._catch_up()
        elapsed = 0.0 if self._script_start is None else now - self._script_start
        run = dataclasses.replace(
            self._blank,
            outcome=outcome,
            effects=dict(self._effects),
            environment=self._environment,
            calls=self.spans.calls(elapsed),
            other_spans=self.spans.others(elapsed),
            graphs=dict(self._graphs),
            plans=dict(self._plans),
            comparisons=tuple(self._comparisons.values()),
            observations=tuple(self._observations),
            output=with_cell_names(str(self.output)),
            notes=tuple(dict.fromkeys(self._notes)),
            gaps=tuple(dict.fromkeys(self._gaps)),
            seconds=elapsed,
            failure=self.failure,
            stack=tuple(self.stack),
            held=self.spans.held,
        )
        return run if outcome == "running" else with_idle_settings(run)

    def on_ready(self) -> None:
        self.is_ready = True

    def on_unusable(self, reason: str) -> None:
        self.unusable = reason

    def on_started(self, worker_ns: int) -> None:
        self._script_start = self.clock_start = self._now
        self.spans.started_ns = worker_ns

    def on_importing(self) -> None:
        self.clock_start = None

    def on_imported(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self.clock_start = self._now

    def on_unsampled(self, is_on: bool) -> None:
        self._is_unsampled = is_on

    def on_ended(self, environment: dict[str, str]) -> None:
        self.script_has_ended = True
        self._environment = environment

    def on_ended_early(self, **fields: Any) -> None:
        self.has_ended_early = True
        self.clock_start = self._now  # the comparisons that follow need time too
        self._observations.append(Observation(EndedEarly.KIND, fields))

    def on_untimed_call(self) -> None:
        """With nothing compiled, only these show that the script makes progress."""
        self._untimed_starts.append(self._now - (self._script_start or self._now))

    def on_look(self) -> None:
        self.awaits_a_look = True

    def on_measured(self) -> None:
        self.is_measured = True

    def on_note(self, words: str) -> None:
        self._notes.append(words)

    def on_gap(self, words: str) -> None:
        self._notes.append(words)
        self._gaps.append(words)

    def on_repeat_raised(self, error: dict[str, Any]) -> None:
        """In the warm-up, the optimizer may be at fault, and what would follow is unknown."""
        failure = _failure(error, self._last_raised)
        name = failure.call.callable if failure.call else "The model"
        words = f"{name} could not be called again: {gist(failure)} Use repeat=0 to add no calls."
        (self.on_gap if failure.call and failure.call.is_warming_up else self.on_note)(words)

    def on_fork_called(self) -> None:
        self.calls_elsewhere = "A child process called a compiled model"

    def on_fork_raised(self, error: dict[str, Any]) -> None:
        if not self._has_a_failed_fork:
            self._has_a_failed_fork = True
            self.on_gap(
                f"A compiled call in a child process raised {gist(_failure(error, None))} "
                "To diagnose that, make the call in the script's own process."
            )

    def on_effect(self, name: str, applied: bool, reason: str) -> None:
        self._effects.setdefault(name, Effect(applied, reason))

    def on_graph(self, key: int, frontend: str, data: dict[str, Any]) -> None:
        self._graphs[key] = decoded_graph(frontend, data)

    def on_plan(self, name: str, frontend: str, data: dict[str, Any]) -> None:
        self._plans[name] = decoded_graph(frontend, data)

    def on_comparison(self, **fields: Any) -> None:
        found = Comparison(**fields)
        self._comparisons[found.callable, found.index, found.against] = found

    def on_observation(self, data: dict[str, Any], **fields: Any) -> None:
        if isinstance(data.get("error"), dict):  # its cells get their names, as a failure's do
            named = _failure(data["error"], None)
            data["error"].update(message=named.message, traceback=named.traceback)
            data["error"]["location"] = named.location and list(named.location)
        self._observations.append(Observation(data=data, **fields))

    def on_failure(self, error: dict[str, Any], from_span: bool) -> None:
        self.failure = _failure(error, self._last_raised if from_span else None)

    def on_thread_failure(self, error: dict[str, Any], thread: str, span: int | None) -> None:
        """The first is the run's failure, unless the main thread raises too."""
        failure = _failure(error, None if span is None else self.spans.raised.get(span))
        self.failure = self.failure or failure
        self._failed_threads += 1
        if self._failed_threads <= _NAMED_THREADS:
            where = f" at {failure.location}" if failure.location else ""
            self._notes.append(
                f"In the thread {thread}, the script did not catch an error{where}, and its other "
                f"threads went on: {gist(failure)}"
            )
