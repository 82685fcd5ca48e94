"""Fold a worker's events about calls and other spans. It has no clock, to be easily tested."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from typing import Any

from jitviz.facts.registry import frontend_named
from jitviz.graph import decoding
from jitviz.record.graph import Site
from jitviz.record.span import Call, Span
from jitviz.runner.sampling.sampler import Stretch
from jitviz.worker import sites

_RECENT_CALLS = 9
_USUAL_COMPILATION_SECONDS = 60.0


def site_in_a_stack(row: Any) -> Site:
    """There, a line of any library counts as torch's."""
    site = Site(*row)
    return site._replace(in_torch=site.in_torch or bool(sites.LIBRARY_FILE.search(site.file)))


class SpanLog:
    """Each `on_` method takes the event of that name."""

    def __init__(self) -> None:
        self.started_ns = 0
        """When the script started, on the worker's clock."""
        self.memory: int | None = None
        """The supervisor's latest reading, for a call that has none of its own."""
        self.raised: dict[int, Span] = {}
        """By id, the latest last."""
        self.is_reading_graph = False
        self._contexts: dict[int, dict[str, Any]] = {}
        self._calls: list[Call] = []
        self._others: dict[int, Span] = {}
        self._open_calls: dict[int, tuple[int, int, float]] = {}
        """By id: its context, its index and its start."""
        self._open_others: dict[int, Span] = {}
        self._held: dict[int | None, float] = defaultdict(float)

    @property
    def held(self) -> float:
        """For how long sampling has held the worker, in all."""
        return self._held.get(None, 0.0)

    def discount(self, spans: tuple[int, ...], seconds: float) -> None:
        for span in (*spans, None):
            self._held[span] += seconds

    def latest_starts(self, count: int) -> list[float]:
        return sorted(call.started for call in self._calls[-count:])

    def stretch(self) -> Stretch:
        """The innermost open span, or else the time since the last one."""
        open_ids = (*self._open_calls, *self._open_others)
        for span, (number, index, started) in self._open_calls.items():
            context = self._contexts[number]
            latest = self._calls[-_RECENT_CALLS:]
            recent = [call.seconds for call in latest if call.callable == context["callable"]]
            is_warm = index > frontend_named(context["frontend"]).warm_up_calls
            usual = 2 * statistics.median(recent) if recent and is_warm else 0.0
            return Stretch(span, started, open_ids, max(usual, self._usual_compilation()))
        for other in reversed(self._open_others.values()):
            return Stretch(other.id, other.started, open_ids, self._usual_compilation())
        last = [*self._calls[-1:], *self._others.values()]
        return Stretch(None, max((span.started + span.seconds for span in last), default=0.0))

    def _usual_compilation(self) -> float:
        """Sampling one that reports its own phases would only slow it, unless it is stuck."""
        own = (span for span in self._open_others.values() if span.category != "backward")
        is_told = any(frontend_named(span.frontend).reports_compilations for span in own)
        return _USUAL_COMPILATION_SECONDS if is_told else 0.0

    def calls(self, elapsed: float) -> tuple[Call, ...]:
        """All calls so far, `elapsed` seconds into the run. Those still running come last."""
        running = [
            Call(
                **self._contexts[context],
                id=span,
                index=index,
                started=started,
                seconds=self._without_pauses(span, max(elapsed - started, 1e-6)),
                finished=False,
                memory=self.memory,
            )
            for span, (context, index, started) in self._open_calls.items()
        ]
        return (*self._calls, *running)

    def others(self, elapsed: float) -> tuple[Span, ...]:
        running = [
            dataclasses.replace(
                span, seconds=self._without_pauses(span.id, max(elapsed - span.started, 1e-6))
            )
            for span in reversed(self._open_others.values())
        ]
        return (*self._others.values(), *running)

    def on_context(self, number: int, context: dict[str, Any]) -> None:
        modes = context.pop("modes")
        self._contexts[number] = context | {
            "inputs": tuple(map(decoding.value_summary, context["inputs"])),
            "input_names": tuple(context["input_names"]),
            "location": context["location"] and site_in_a_stack(context["location"]),
            "grad": modes.pop("grad"),
            "optimize": modes.pop("optimize", None),
            "cudnn": {k.removeprefix("cudnn_"): on for k, on in modes.items() if on is not None},
        }

    def on_call(self, span: int, context: int, index: int, worker_ns: int) -> None:
        self._open_calls[span] = context, index, (worker_ns - self.started_ns) / 1e9

    def on_return(
        self, span: int, nanoseconds: int, raised: int, memory: int, cuda_memory: int
    ) -> None:
        if span not in self._open_calls:  # its start was lost in a crashing thread's stack dump
            return
        context, index, started = self._open_calls.pop(span)
        call = Call(
            **self._contexts[context],
            id=span,
            index=index,
            started=started,
            seconds=self._without_pauses(span, nanoseconds / 1e9),
            raised=bool(raised),
            memory=memory or self.memory,
            cuda_memory=cuda_memory or None,
        )
        self._calls.append(call)
        if raised:
            self.raised[span] = call

    def on_starved(self, name: str, index: int, seconds: float) -> None:
        newest_first = reversed(range(len(self._calls)))
        at = next(at for at in newest_first if self._calls[at].key == (name, index))
        self._calls[at] = dataclasses.replace(self._calls[at], starved=seconds)

    def on_span(self, location: Any, worker_ns: int, **fields: Any) -> None:
        started = (worker_ns - self.started_ns) / 1e9
        self._open_others[fields["id"]] = Span(
            **fields, location=decoding.site(location), started=started, seconds=0.0, finished=False
        )

    def on_span_end(
        self, span: int, seconds: float, raised: bool, starved: float, graph_follows: bool
    ) -> None:
        self._others[span] = dataclasses.replace(
            self._open_others.pop(span),
            seconds=self._without_pauses(span, seconds),
            finished=True,
            raised=raised,
            starved=starved,
        )
        self.is_reading_graph = graph_follows
        if raised:
            self.raised[span] = self._others[span]

    def on_made(self, span: int, graph: int | None) -> None:
        self.is_reading_graph = False
        self._others[span] = dataclasses.replace(self._others[span], graph=graph)

    def _without_pauses(self, span: int, seconds: float) -> float:
        return max(seconds - self._held.get(span, 0.0), min(seconds, 1e-6))
