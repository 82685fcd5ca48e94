"""Whether a change took a stall or a hang away, by the calls' times. It has no clock of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jitviz.analysis.contention import are_contended
from jitviz.analysis.workload import (
    JUDGED_CALLS,
    NOTICEABLE_SECONDS,
    excess_seconds,
    steady_calls,
    steady_of,
)
from jitviz.common.units import duration
from jitviz.record.finding import Finding
from jitviz.record.remedy import Verdict
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.registry import rule_named

_CURED_SHARE = 0.05
"""Of the time that the stall cost, a cure leaves no more than this."""
_NEGLIGIBLE_SECONDS = 0.15
_HOPELESS_SHARE = 0.5
_LEAST_PATIENCE = 0.3
_HANG_PATIENCE = 3.0
_NOTABLY_SLOWER = 2.0
_CALLS_FOR_A_RATIO = 10


def _timed(run: Run, first: int | None = None) -> list[Call]:
    return [*run.calls[:first], *run.backward_passes[:first]]


class Stall:
    """The slow calls of `faults`. `known` has all the faults of that run."""

    def __init__(
        self, baseline: Run, faults: Sequence[Finding], known: Sequence[Finding], grad_first: int
    ) -> None:
        self._baseline, self._grad_first = baseline, grad_first
        self._symptoms = {rule_named(fault.rule).symptom for fault in faults}
        self._slow_calls = {call for fault in faults for call in fault.calls}
        others = (finding for finding in known if rule_named(finding.rule).symptom == "stall")
        self._tolerated = {call for finding in others for call in finding.calls} - self._slow_calls
        """The calls of another stall, which this change is not meant for."""

    def is_hopeless(self, run: Run) -> bool:
        if not self._symptoms <= {"stall", "hang"}:
            return False
        if "hang" in self._symptoms:
            span, stuck = run.unfinished, self._baseline.unfinished
            patience = max(_HANG_PATIENCE, stuck.seconds / 2 if stuck else 0.0)
            call = span.as_call if span else None
            return call is not None and call.key not in self._tolerated and call.seconds > patience
        return self._lost_so_far(run) > max(_LEAST_PATIENCE, _HOPELESS_SHARE * self._lost)

    def remainder(self, run: Run, is_found_again: bool) -> tuple[Verdict, str] | None:
        """What is left of it in a run that finished."""
        if "stall" not in self._symptoms:
            return None
        lost = sum(
            seconds
            for call, seconds in excess_seconds(run).items()
            if seconds > NOTICEABLE_SECONDS and call not in self._tolerated
        )
        if is_found_again or lost > max(_CURED_SHARE * self._lost, _NEGLIGIBLE_SECONDS):
            if lost > _HOPELESS_SHARE * self._lost:
                return self.still_there(run)
            return "helps", f"Stalls still cost {duration(lost)}, against {duration(self._lost)}."
        was, now = (self._tolerated_seconds(each) for each in (self._baseline, run))
        if now - was > max(_HOPELESS_SHARE * self._lost, was / 3):
            words = f"To the other slow calls: {duration(now)}, against {duration(was)}."
            return "moves the stall", words
        return None

    def still_there(self, run: Run) -> tuple[Verdict, str]:
        calls = (call for call in _timed(run) if call.key not in self._tolerated)
        slowest = max([*calls] or run.calls, key=lambda call: call.seconds)
        took = duration(slowest.seconds) + ("" if slowest.finished else " and more")
        if slowest.index <= self._grad_first:
            words = f"Into the warm-up with grad: call {slowest.index} took {took}."
            return "moves the stall", words
        if slowest.key not in self._slow_calls:
            return "moves the stall", f"To call {slowest.index}, which took {took}."
        return "no cure", f"Call {slowest.index} still took {took}."

    def are_the_others_gone(self, run: Run) -> bool:
        excess = excess_seconds(run)
        return sum(excess.get(call, 0.0) for call in self._tolerated) < _NEGLIGIBLE_SECONDS

    def figures(self, run: Run, was_cut_short: bool) -> dict[str, Any]:
        """Those of a Remedy."""
        worst = max((call.seconds for call in _timed(run)), default=None)
        if run.outcome != "finished" or not run.calls:
            is_measured = was_cut_short and "hang" not in self._symptoms
            return {"worst": worst, "warm_up": self._lost_so_far(run) if is_measured else None}
        warm_up = sum(excess_seconds(run).values())
        return {"worst": worst, "warm_up": warm_up, "steady": steady_of(run)}

    def price(self, run: Run) -> str:
        """What the change costs at each call, as a sentence, or nothing."""
        before, after = steady_of(self._baseline), steady_of(run)
        if not before or not after or after <= max(_NOTABLY_SLOWER * before, before + 2e-4):
            return ""
        old, new = steady_calls(self._baseline), steady_calls(run)
        is_enough = min(len(old), len(new)) >= _CALLS_FOR_A_RATIO
        # Noise only ever adds time, so even the quickest call must be that much slower.
        is_consistent = min(call.seconds for call in new) > _NOTABLY_SLOWER * before
        if is_enough and is_consistent and not (are_contended(old) or are_contended(new)):
            return f"Steady calls are {after / before:.1f} times slower."
        return "Steady calls may be slower, but they were too few or too uneven to tell."

    @cached_property
    def _excess(self) -> dict[tuple[str, int], float]:
        return excess_seconds(self._baseline)

    @cached_property
    def _lost(self) -> float:
        return sum(self._excess.get(call, 0.0) for call in self._slow_calls)

    @cached_property
    def _steady(self) -> dict[tuple[str, int], float]:
        return {c.key: c.seconds - self._excess.get(c.key, 0.0) for c in _timed(self._baseline)}

    def _tolerated_seconds(self, run: Run) -> float:
        return sum(call.seconds for call in _timed(run) if call.key in self._tolerated)

    def _lost_so_far(self, run: Run) -> float:
        """A change may make every call somewhat slower, and that is no stall."""
        early = [call for call in _timed(run, JUDGED_CALLS) if call.key not in self._tolerated]
        allowed = (3 * self._steady.get(call.key, math.inf) + 0.02 for call in early)
        return sum(max(c.seconds - a, 0.0) for c, a in zip(early, allowed, strict=True))
