"""The first calls of a compiled model take far longer than later calls with like inputs.

torch profiles a graph during call 1 and optimizes it during call 2. On a large graph that takes
seconds or minutes, again in every new process. A benchmark that discards its warm-up hides it.

It is reported when the first three calls, or the first three with optimization on, lose 0.5 s or
more between them. Each one that is named takes at least 0.15 s and 10 times as long as later calls
(4 times, if it loses 2 s). Later calls with smaller inputs are scaled up first. Calls with other
numbers or flags are not compared.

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

import dataclasses
from collections.abc import Iterator
from itertools import islice

from jitviz.record.finding import Finding
from jitviz.record.run import Call
from jitviz.record.units import duration
from jitviz.rules.case import Case, inputs_text
from jitviz.rules.workload import WARM_UP_CALLS, expected_seconds

_LOST_SECONDS = 0.5
_SLOW_SECONDS = 0.15


def find(case: Case) -> Iterator[Finding]:
    for name, calls in case.run.calls_by_callable.items():
        slow = dict(_slow_early_calls(calls))
        if (
            sum(calls[index - 1].seconds - steady for index, steady in slow.items())
            >= _LOST_SECONDS
        ):
            yield _finding(case, name, [calls[index - 1] for index in slow], min(slow.values()))


def _slow_early_calls(calls: list[Call]) -> Iterator[tuple[int, float]]:
    """The position, from 1, of each slow call, and the steady time that it is held against."""
    # Calls with optimization off only put the warm-up off.
    optimized = (at for at, call in enumerate(calls) if call.optimize)
    early = sorted({*range(len(calls))[:WARM_UP_CALLS], *islice(optimized, WARM_UP_CALLS)})
    for at in early:
        if calls[at].returned and calls[at].seconds >= _SLOW_SECONDS:
            steady = expected_seconds(calls[at], calls[early[-1] + 1 :] or calls[at + 1 :])
            if steady is not None and _is_stall(calls[at].seconds, steady):
                yield at + 1, steady


def _is_stall(seconds: float, steady: float) -> bool:
    return seconds >= steady * (4 if seconds - steady >= 2 else 10)


def _finding(case: Case, name: str, slow: list[Call], steady: float) -> Finding:
    numbers = _listed([str(call.index) for call in slow])
    times = _listed([duration(call.seconds) for call in slow])
    message = (
        f"Call{'s' * (len(slow) > 1)} {numbers} of {name} took {times}; "
        f"later calls take {duration(steady)}."
    )
    if any(call.origin == "trace-check" for call in slow):
        message += " torch.jit.trace made call 1 itself, to check the trace."
    if any(call.origin == "repeat" for call in slow):
        message += " The script ends before the last of them, which jitviz added."
    optimizes = any(call.optimize for call in slow)
    remedy = "Make these calls at start-up, before anyone waits for an answer."
    if optimizes:
        remedy = (
            "The usual cause is the JIT optimizing the graph. To tell, run every call under "
            "torch.jit.optimized_execution(False). Or make these calls at start-up."
        )
    return Finding(
        severity="warning",
        message=message,
        remedy=remedy,
        location=case.location(slow[0].location),
        evidence="\n".join(
            f"call {call.index}: {duration(call.seconds)}, {call.seconds / steady:,.0f} times "
            f"the steady time; grad {call.grad}; inputs {inputs_text(call)}"
            for call in slow
        ),
        calls=tuple((name, call.index) for call in slow),
        settings=dataclasses.replace(case.run.settings, optimize=False) if optimizes else None,
    )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
