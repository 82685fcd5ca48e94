"""Set the adapters and probes on a freshly imported torch, and wind up after the script."""

from __future__ import annotations

import contextlib
import functools
import importlib
import time
from typing import Any, Sequence

from . import followup, meters, rng
from .backward import BackwardTimer
from .call_limit import CallLimit
from .callee import Callee
from .calls import CallTimer
from .channel import Channel
from .cuda_stand_in.stand_in import stand_in_for
from .failures import Failures, describe_error
from .isolation.isolation import Isolation
from .overrides import Overrides
from .own_files import OwnFiles
from .probe import Context, Probe
from .probes.against_recording import AgainstRecording
from .probes.against_twin import AgainstTwin
from .probes.hotspots import Hotspots
from .probes.rewrite import Rewrite
from .probes.seen_calls import SeenCalls
from .probes.stalling_part import StallingPart
from .rehearsal import SetUpKeeper
from .spans import Spans

PROBES: tuple[type[Probe], ...] = (
    AgainstRecording,
    AgainstTwin,
    Rewrite,
    Hotspots,
    StallingPart,
    SeenCalls,
    SetUpKeeper,
)
"""Probes wrap the call, innermost first."""


class Watcher:
    """What adapters work with."""

    def __init__(
        self,
        channel: Channel,
        job: dict[str, Any],
        files: OwnFiles,
        failures: Failures,
        isolation: Isolation,
        adapter_modules: Sequence[str],
    ) -> None:
        self.channel = channel
        self.job = job
        self.overrides = Overrides()
        self.spans = Spans(channel)
        self.limit = CallLimit(job, self._end_early)
        self.calls = CallTimer(channel, self.spans, self.overrides, failures, self.limit)
        self.backward = BackwardTimer(channel, self.spans, self.calls)
        self.cuda = stand_in_for(job, channel, self.spans.thread)
        if self.cuda:
            self.calls.map_arguments = self.cuda.mapped_arguments
        self._files = files
        self._isolation = isolation
        self._failures = failures
        failures.watch_futures()
        self._deadline = time.perf_counter() + job["timeout"]
        self.context = Context(channel, job, self.limit, self.backward.passes, self.calls.unwatched)
        self._probes: list[Probe] = []
        for probe in PROBES:
            if probe.is_wanted(job):
                self.add_probe(probe(self.context))
        modules = (importlib.import_module("." + name, __package__) for name in adapter_modules)
        self._adapters = [each.ADAPTER(self) for each in modules]
        self.overrides.apply(job["settings"], [a.apply_setting for a in self._adapters], channel)
        if job["seeded"]:
            rng.seed()
        channel.allow_sampling(job["host"])
        channel.send("imported", environment=meters.environment())

    def add_probe(self, probe: Probe) -> None:
        """An adapter may bring its own."""
        self._probes.append(probe)
        self.calls.add_probe(probe)

    def note_file(self, path: Any) -> None:
        """For one that torch opens in C++."""
        self._files.note(path)

    def building(self) -> None:
        for probe in self._probes:
            probe.building()

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        """For an adapter, once it has seen something compiled or loaded."""
        self.note_file(subject)  # a path, if it was loaded
        for probe in self._probes:
            probe.built(subject, result, model, source)

    def prepared(self, callee: Callee, function: Any, example: Any) -> None:
        """For an adapter, about a model that the script may never call."""
        for probe in self._probes:
            with contextlib.suppress(Exception):  # it may be anything, and then stays unchecked
                probe.prepared(callee, function, example)

    def used(self, model: Any) -> None:
        for probe in self._probes:
            probe.used(model)

    def replaced(self, model: Any) -> None:
        for probe in self._probes:
            probe.replaced(model)

    def _end_early(self, calls: int, is_late: bool) -> None:
        self.channel.send("ended_early", calls=calls, by_the_time_limit=is_late)
        self._deadline = time.perf_counter() + self.job["timeout"]
        self.finish(has_ended_by_itself=False)

    def finish(self, has_ended_by_itself: bool = True) -> None:
        if not self.channel.is_open:
            return
        if has_ended_by_itself:
            self.limit.lift()
        self.channel.send("ended", environment=meters.environment())
        kept = list(self.calls.followups.kept.items())
        self._failures.finish()
        self._files.stop()
        with followup.silence(), self._isolation.adding_calls(has_ended_by_itself):
            for callee, held in () if self._failures.has_any else kept:
                self._repeat(callee, held)
            self.channel.observe("held memory", size=meters.held_bytes())
            for probe in self._probes[::-1]:
                try:
                    probe.finish()
                except Exception as error:
                    self.channel.send("gap", words=f"{probe.FAILURE}: {error!r}")
            for adapter in self._adapters:
                adapter.finish()
        self.channel.send("measured")
        for callee, held in kept:
            if self.job["plans"] and held.plan is not None:
                self._send_plan(callee, held)

    def _repeat(self, callee: Callee, held: followup.Followup) -> None:
        call = functools.partial(self.calls.repeat, callee, held.original)
        try:
            held.repeat(callee, call, self.job["repeat"], self._deadline)
        except Exception as error:
            self.channel.send("repeat_raised", error=describe_error(error))
        if held.lacks_a_steady_time:
            self.channel.send(
                "gap",
                words=f"The time limit left no room to call {callee.name} again, so its slow "
                "first calls could not be told from a stall. Allow more time.",
            )

    def _send_plan(self, callee: Callee, held: followup.Followup) -> None:
        try:
            plan = callee.read_plan(held.plan, held.function)
            self.channel.send("plan", name=callee.name, frontend=callee.frontend, data=plan)
        except Exception as error:
            words = f"The optimized plan of {callee.name} could not be read: {error!r}"
            self.channel.send("note", words=words)
