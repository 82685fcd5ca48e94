"""The first calls of a compiled model take far longer than later calls with like inputs.

torch profiles a graph during call 1 and optimizes it during call 2. On a large graph that takes
seconds or minutes, again in every new process. A benchmark that discards its warm-up hides it.

The rule looks at the first three calls, and the first three with optimization on. A slow one takes
10 times as long as later calls (4 times, if it loses 2 s). Later calls with smaller inputs are
scaled up first. Calls with other numbers or flags are not compared.

How much the slow calls must lose between them depends on where the time goes:

- To the optimizer: 0.3 s on a reference machine. Each run times a fixed job and scales that limit,
  so a script gets the same verdict on a fast machine and a slow one. The samples show whether it is
  the optimizer, and in which passes. Without samples, it is taken to be the optimizer if a call is
  slow although an earlier one had the same shapes, since other first-use costs are paid only once.
- To anything else, such as loading or waiting: 0.5 s.

A call that takes under 30% of that limit is left out. Time that the threads spent waiting for a
core, on a busy machine, does not count. Where such waits slow the later calls too, the time that
the samples show in the optimizer counts by itself.

A `backward()` or `autograd.grad` after a compiled call is timed too, as a call of `Net.backward`.
Its warm-up takes four passes. A diagnosis also warms each kind of submodule alone, and names the
one that causes most of a stall.

Stalls:

```python
model(x)  # profiles
model(x)  # optimizes, for seconds
```

Does not:

```python
with torch.jit.optimized_execution(False):
    model(x)
```
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jitviz.analysis.contention import are_contended
from jitviz.analysis.workload import (
    COMPILER_STALL_SECONDS,
    STALL_SECONDS,
    expected_seconds,
    slowness_of,
    warm_up_positions,
)
from jitviz.common.units import duration, listed
from jitviz.record.finding import Finding
from jitviz.record.hotspots import StallingPart
from jitviz.record.phases import OPTIMIZER
from jitviz.record.profile import Profile
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.span import Call
from jitviz.rules import causes, proofs
from jitviz.rules.case import Case, inputs_text
from jitviz.rules.rule import Rule

_LEAST_SHARE = 0.3
"""Of the limit for a stall, what a call must take to count."""


class _SlowCall(NamedTuple):
    call: Call
    steady: float
    """The time that it is held against."""
    lost: float


def find(case: Case) -> Iterator[Finding]:
    compiler_limit = COMPILER_STALL_SECONDS * slowness_of(case.run)
    for name, calls in case.run.timed_by_name.items():
        if not case.run.compiling_calls.isdisjoint(
            call.id for call in calls[: calls[0].warm_up_calls]
        ):
            continue  # the rules about compilations say more
        limit = compiler_limit
        slow = list(_slow_early_calls(case.run, calls, min(limit, STALL_SECONDS)))
        if not _went_to_the_compiler(case.run, calls, [each.call for each in slow]):
            limit = STALL_SECONDS
            slow = list(_slow_early_calls(case.run, calls, limit))
        if sum(each.lost for each in slow) >= limit:
            steady = min(each.steady for each in slow)
            yield _finding(case, name, [each.call for each in slow], steady)


def _went_to_the_compiler(run: Run, calls: list[Call], slow: list[Call]) -> bool:
    sampled = causes.is_optimizer(Profile.merged(map(run.profile_of, slow)))
    if sampled is not None:
        return sampled
    early = [calls[at] for at in warm_up_positions(calls)]
    return any(
        call.optimize and earlier.index < call.index and earlier.inputs == call.inputs
        for call in slow
        for earlier in early
    )


def _slow_early_calls(run: Run, calls: list[Call], limit: float) -> Iterator[_SlowCall]:
    early = warm_up_positions(calls)
    for at in early:
        call, seconds = calls[at], causes.own_seconds(run, calls[at])
        if not call.returned or seconds < _LEAST_SHARE * limit:
            continue
        later, profile = calls[early[-1] + 1 :] or calls[at + 1 :], run.profile_of(call)
        steady = expected_seconds(call, later)
        if steady is not None and _is_stall(seconds, steady):
            yield _SlowCall(call, steady, seconds - steady)
        elif steady and profile and causes.is_optimizer(profile) and are_contended(later):
            yield _SlowCall(call, steady, seconds * profile.share(*OPTIMIZER))


def _is_stall(seconds: float, steady: float) -> bool:
    return seconds >= steady * (4 if seconds - steady >= 2 else 10)


def _finding(case: Case, name: str, slow: list[Call], steady: float) -> Finding:
    numbers = listed([str(call.index) for call in slow])
    times = listed([duration(call.seconds) for call in slow])
    message = (
        f"Call{'s' * (len(slow) > 1)} {numbers} of {name} took {times}; "
        f"later calls take {duration(steady)}."
    )
    if any(call.origin == "trace-check" for call in slow):
        message += " torch.jit.trace made call 1 itself, to check the trace."
    if any(call.origin == "repeat" for call in slow):
        message += " The script ends before the last of them, which jitviz added."
    profile = Profile.merged(map(case.run.profile_of, slow))
    may_be_the_jit = (
        any(call.optimize for call in slow) and causes.is_optimizer(profile) is not False
    )
    to_try = case.remedies(slow[0], "optimizer") if may_be_the_jit else ()
    remedy = "Make these calls at start-up, before anyone waits for an answer."
    if to_try:
        remedy = (
            "Run every call under torch.jit.optimized_execution(False), or make these calls at "
            "start-up."
        )
        if not causes.is_optimizer(profile):
            remedy = f"The usual cause is the JIT optimizer. {remedy}"
    part = _stalling_part(case, slow[0], sum(call.seconds - steady for call in slow))
    if part:
        message += (
            f" Module {part.module} causes it: on its own, it stalls for {duration(part.lost)}."
        )
    lines = [
        f"call {call.index}: {duration(call.seconds)}, {call.seconds / steady:,.0f} times "
        f"the steady time; grad {call.grad}; inputs {inputs_text(call)}"
        for call in slow
    ]
    return Finding(
        severity="warning",
        message=message + causes.cause(profile),
        remedy=remedy,
        location=case.location(slow[0].location),
        module=part.module if part else None,
        evidence="\n".join([*lines, causes.sampled_evidence(case.run, profile)]).strip(),
        calls=tuple((name, call.index) for call in slow),
        settings=next(iter(to_try), None),
        alternatives=tuple(_alternatives(case, slow[0], profile)) if to_try else (),
    )


def _stalling_part(case: Case, call: Call, lost: float) -> StallingPart | None:
    """The innermost submodule that loses half as much alone.

    The optimizer takes longer for a whole than for all its parts. So a tenth will do for a
    submodule that is most of the graph.
    """
    parts = [each for each in case.run.observed(StallingPart) if each.callable == call.callable]
    entries = (e for e in case.entries if (e.key, e.method) == (call.graph, call.method))
    paths = [frame.module_path + "." for e in (entries if parts else ()) for frame, _ in e.nodes]
    for part in reversed(parts):
        is_most = 2 * sum(path.startswith(part.module + ".") for path in paths) > len(paths)
        if part.lost >= lost * (0.1 if is_most else 0.5):
            return part
    return None


def _alternatives(case: Case, call: Call, profile: Profile | None) -> Iterator[Settings]:
    """With what people are told to try, so that a diagnosis can say whether it works."""
    yield from case.remedies(call, "warm-up")
    if causes.may_be_the_fuser(profile):
        yield from case.remedies(call, "fuser")
    if call.grad == "enabled":
        yield case.with_settings(grad="no_grad")
    else:
        yield case.with_settings(grad="enabled")
        yield case.with_settings(grad_first=2)


RULE = Rule(find, symptom="stall", proof=proofs.by_the_slowest_call)
