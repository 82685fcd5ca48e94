"""A call or a compilation had not returned when the run was ended.

A hang inside torch's C++ ignores Ctrl-C and the kernel's interrupt, so jitviz kills the process.
It may be an endless loop in the model, or an optimizer pass that never settles.

It is reported when the time limit, the memory cap or Stop ends a span that had run for at least 1 s
(or half the time limit) and 10 times as long as earlier calls with like inputs (twice, among the
first three calls). A run that reaches its time limit while calls still return gets a note.

Hangs:

```python
while bool(x.sum() > 0):
    x = x.abs()
```

Does not:

```python
for _ in range(max_steps):
    if not bool(x.sum() > 0):
        break
    x = x.abs()
```
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from jitviz.record.finding import Finding
from jitviz.record.run import Build, Call, Run
from jitviz.record.units import counted, duration, size
from jitviz.rules.case import Case, about, inputs_text, sentence
from jitviz.rules.workload import WARM_UP_CALLS, expected_seconds

_ENDINGS = {
    "timed-out": "the time limit ended it",
    "stopped": "it was stopped",
    "out-of-memory": "it reached the memory cap",
}


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    if run.outcome not in _ENDINGS:
        return
    span = run.unfinished
    if span is not None and _is_stuck(run, span):
        yield _stuck(case, span)
    elif run.outcome == "timed-out":
        yield _outside_any_span(case)


def _is_stuck(run: Run, span: Call | Build) -> bool:
    if span.seconds < min(1.0, (run.timeout or 2.0) / 2):
        return False
    if isinstance(span, Build):
        return True
    usual = expected_seconds(span, run.calls_by_callable[span.callable])
    # An early call is held against calls that were warming up themselves.
    return usual is None or span.seconds >= usual * (2 if span.index <= WARM_UP_CALLS else 10)


def _stuck(case: Case, span: Call | Build) -> Finding:
    run = case.run
    evidence = [case.python_stack(), f"The process had grown to {size(run.peak_memory)}."]
    remedy = "If it is only slow, allow more time. Otherwise compile the model's parts one by one."
    settings = None
    if isinstance(span, Call):
        evidence.insert(0, f"inputs {inputs_text(span)}; grad {span.grad}")
        remedy = "Look for a loop in the model whose condition stays true for these inputs."
        if span.optimize and span.index <= WARM_UP_CALLS:
            settings = dataclasses.replace(run.settings, optimize=False)
            remedy = (
                "Try optimize=false. If the call then returns, the optimizer is stuck; "
                "if not, look for a loop in the model whose condition stays true."
            )
    return Finding(
        severity="warning" if run.outcome == "stopped" else "error",
        message=(
            f"{sentence(span)} had not returned after {duration(span.seconds)}, "
            f"when {_ENDINGS[run.outcome]}."
        ),
        remedy=remedy,
        location=case.location_of_end(),
        evidence="\n".join(filter(None, evidence)),
        calls=about(span),
        settings=settings,
    )


def _outside_any_span(case: Case) -> Finding:
    run = case.run
    spans: tuple[Call | Build, ...] = (*run.calls, *run.builds)
    quiet = run.seconds - max((span.started + span.seconds for span in spans), default=0.0)
    if quiet < run.seconds / 2:
        return Finding(
            severity="note",
            message=(
                f"The time limit of {duration(run.timeout or 0)} ended the run while it was still "
                f"getting on, after {counted(len(run.calls), 'call')}."
            ),
            remedy="Allow more time with timeout= or --timeout.",
        )
    return Finding(
        severity="error",
        message=(
            f"The script had spent {duration(quiet)} outside any compiled call "
            "when the time limit ended it."
        ),
        remedy="The stack shows where. If that is only slow, allow more time.",
        location=case.location_of_end(),
        evidence=case.python_stack(),
    )
