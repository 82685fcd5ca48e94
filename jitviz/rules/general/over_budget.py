"""A call takes longer, or the process more memory, than the [budget](ci.md) that you gave.

Each callable is held to each budget. One that nothing could be measured for is not met either.

```python
jitviz.replay(model, x, budget="p95=20ms, first=1s")
```
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from jitviz.analysis.timing import percentile_95
from jitviz.common.units import duration, size
from jitviz.record.finding import Finding
from jitviz.record.gate import BUDGETS
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    for name, limit in case.record.gate.budget.items():
        if name == "memory":
            if run.peak_memory > limit:
                words = f"The peak memory is {size(run.peak_memory)}"
                yield Finding(severity="error", message=f"{words}, over its {size(int(limit))}.")
        elif name in BUDGETS:
            yield from _of_times(case, name, limit)


def _of_times(case: Case, name: str, limit: float) -> Iterator[Finding]:
    measured = [
        (seconds, calls)
        for calls in case.run.calls_by_callable.values()
        if (seconds := _measure(name, calls)) is not None
    ]
    if not measured:
        yield Finding(
            severity="error",
            message=f"The budget {name}={duration(limit)} is not met: no call was measured.",
            remedy="Give the model inputs, and enough calls to get past its warm-up.",
        )
    elif (worst := max(measured, key=lambda each: each[0]))[0] > limit:
        seconds, calls = worst
        yield Finding(
            severity="error",
            message=(
                f"{sentence(BUDGETS[name])} takes {duration(seconds)}, over its budget of "
                f"{duration(limit)} ({name}, for {calls[0].callable})."
            ),
            location=case.location(next((c.location for c in calls if c.origin == "script"), None)),
            calls=tuple(call.key for call in calls if call.seconds == seconds),
        )


def _measure(name: str, calls: Sequence[Call]) -> float | None:
    own = [call.seconds for call in calls if call.origin == "script"]
    steady = [call.seconds for call in calls if call.returned and not call.is_warming_up]
    if name in ("first", "max"):
        return max(own[:1] if name == "first" else own, default=None)
    if not own or not steady:
        return None
    return statistics.median(steady) if name == "median" else percentile_95(steady)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return "this run keeps within the budget" if after.calls else ""


RULE = Rule(find, proof=_proof)
