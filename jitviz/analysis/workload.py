"""Which calls can be compared: a longer input, or a larger loop count, is honest work."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import islice

from jitviz.record.observation import MachineSpeed
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary

JUDGED_CALLS = 1000
_YARDSTICKS = 24
_LONG_SEQUENCE = 128
NOTICEABLE_SECONDS = 0.02
STALL_SECONDS = 0.5
"""What the warm-up calls must lose between them to count as a stall, whatever the cause."""
COMPILER_STALL_SECONDS = 0.3
"""The same where the time goes to the compiler, on a machine whose `slowness_of` is 1."""
_SLOWNESS_RANGE = 0.25, 8.0


def slowness_of(run: Run) -> float:
    """How many times longer than the reference machine the run's own takes. 1 if it is unknown."""
    measured = next((speed.slowness for speed in run.observed(MachineSpeed)), 1.0)
    return min(max(measured, _SLOWNESS_RANGE[0]), _SLOWNESS_RANGE[1])


def warm_up_positions(calls: Sequence[Call]) -> list[int]:
    # Calls with optimization off only put the warm-up off.
    optimized = (at for at, call in enumerate(calls) if call.optimize)
    count = calls[0].warm_up_calls
    return sorted({*range(len(calls))[:count], *islice(optimized, count)})


def after_warm_up(calls: Sequence[Call]) -> Sequence[Call]:
    """Given one callable's calls, those that come after its warm-up."""
    return calls[calls[0].warm_up_calls :] if calls else ()


def growth(call: Call, than: Call) -> float | None:
    """At most how many times more work `call` has. None if the two do different things."""
    if call.input_names != than.input_names:
        return None
    return _growth_of_all(call.inputs, than.inputs)


def expected_seconds(call: Call, others: Sequence[Call]) -> float | None:
    """What a call should cost at most, judging by the others that are most like it."""
    # Our repeats have the very inputs of the slowest early call, so they also cover data-dependent
    # work, which shapes cannot show.
    repeats = [
        other for other in others if other.origin == "repeat" and other.inputs == call.inputs
    ]
    by_inputs: dict[tuple[ValueSummary, ...], list[Call]] = {}
    for other in repeats or others:
        if other.returned:
            by_inputs.setdefault(other.inputs, []).append(other)
    estimates = [
        statistics.median_low(each.seconds for each in alike) * factor
        for alike in by_inputs.values()
        if (factor := growth(call, alike[0])) is not None
    ]
    return min(estimates, default=None)


def excess_seconds(run: Run) -> dict[tuple[str, int], float]:
    """How much longer than it should each call took, among the first and those twice as slow."""
    found = {}
    for name, calls in run.timed_by_name.items():
        early = warm_up_positions(calls)
        later = (calls[early[-1] + 1 :] or calls[-1:])[:JUDGED_CALLS]
        alike: dict[object, list[Call]] = {}
        for call in later:
            alike.setdefault((call.inputs, call.input_names), []).append(call)
        others = later[:: 1 + len(later) // _YARDSTICKS]  # or all shapes would meet all shapes
        usual: dict[object, float | None] = {}
        for at, call in enumerate(calls[:JUDGED_CALLS]):
            key = call.inputs, call.input_names
            if key not in usual and (at in early or call.seconds > NOTICEABLE_SECONDS):
                usual[key] = expected_seconds(call, [*alike.get(key, ()), *others])
            steady = usual.get(key)
            if steady is not None and call.seconds > steady * (1 if at in early else 2):
                found[name, call.index] = call.seconds - steady
    return found


def steady_calls(run: Run) -> list[Call]:
    """Those that returned after the warm-up, of the callable that took the most time."""
    groups = run.calls_by_callable.values()
    calls = max(groups, key=lambda calls: sum(call.seconds for call in calls), default=[])
    compiling = run.compiling_calls
    return [call for call in after_warm_up(calls) if call.returned and call.id not in compiling]


def busiest_call(run: Run) -> Call | None:
    """A call of the script's with the inputs on which steady calls spend the most time."""
    alike: dict[object, list[Call]] = {}
    for call in run.calls[: 10 * JUDGED_CALLS]:
        if call.returned and call.origin == "script":
            alike.setdefault((call.callable, call.inputs), []).append(call)
    spent = (((min(c.seconds for c in each) * len(each)), each[0]) for each in alike.values())
    return max(spent, key=lambda each: each[0], default=(0.0, None))[1]


def steady_of(run: Run) -> float | None:
    """The median time of the steady calls."""
    later = [call.seconds for call in steady_calls(run)]
    return statistics.median_low(later) if later else None


def _growth_of_all(
    mine: tuple[ValueSummary, ...], theirs: tuple[ValueSummary, ...]
) -> float | None:
    if len(mine) != len(theirs):
        return None
    factors = list(map(_growth, mine, theirs))
    return None if None in factors else max([1.0, *filter(None, factors)])


def _growth_of_shape(mine: tuple[int, ...], theirs: tuple[int, ...]) -> float:
    """Any size may be a length, in which attention is quadratic.

    The first of several is usually the batch, in which work is linear. Where it is a length after
    all, the quadratic part takes over only once it is long.
    """
    factor = 1.0
    for axis, (size, other) in enumerate(zip(mine, theirs, strict=True)):
        may_be_the_batch = axis == 0 and len(mine) > 1
        quadratic_from = _LONG_SEQUENCE if may_be_the_batch else 1
        if size > other:
            factor *= size / max(other, 1) * max(size / max(other, quadratic_from), 1.0)
    return factor


def _growth(mine: ValueSummary, theirs: ValueSummary) -> float | None:
    if (mine.kind, mine.dtype, mine.device) != (theirs.kind, theirs.dtype, theirs.device):
        return None
    if mine.kind == "tensor":
        if len(mine.shape or ()) != len(theirs.shape or ()):
            return None
        return _growth_of_shape(mine.shape or (), theirs.shape or ())
    if mine.is_container:
        shared = min(len(mine.items), len(theirs.items))
        items = _growth_of_all(mine.items[:shared], theirs.items[:shared])
        return items and items * max(mine.value / max(theirs.value, 1), 1.0) ** 2
    return 1.0 if mine.value == theirs.value else None
