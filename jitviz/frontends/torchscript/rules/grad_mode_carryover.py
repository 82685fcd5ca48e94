"""Under `no_grad`, a model still records autograd history, because it was warmed up with grad on.

The optimizer differentiates the graph when its first calls need gradients, and that plan is used
from then on, whatever the mode. So outputs require grad, `.numpy()` fails, and every activation is
kept as if for a backward pass.

It is a warning when a call with grad off returns a tensor that such a plan has made. It is an
error when the script dies of that, or when a call fails in a plan that was built under another grad
mode, as with "Inference tensors cannot be saved for backward".

Carries over:

```python
for batch in training:
    model(batch)
with torch.no_grad():
    model(x)
```

Does not:

```python
with torch.jit.optimized_execution(False):
    ...  # the same calls
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.analysis.endings import gist
from jitviz.common.units import listed
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_ABOUT_GRAD = re.compile(r"[Ii]nference ?(tensor|[Mm]ode)|requires?[ _]grad|no_grad|for backward")


@dataclass(frozen=True)
class LeakedGrad:
    """A call with grad off whose plan recorded autograd history all the same."""

    KIND: ClassVar = "leaked grad"
    callable: str
    index: int


def calls_that_leaked(run: Run) -> set[tuple[str, int]]:
    return {(each.callable, each.index) for each in run.observed(LeakedGrad)}


def find(case: Case) -> Iterator[Finding]:
    leaked, failure = calls_that_leaked(case.run), case.run.failure
    if failure and (call := failure.call) and (earlier := _under_another_mode(case, call)):
        yield Finding(
            severity="error",
            message=(
                f"{sentence(call)} ran with grad {call.grad}, in a plan that was built with grad "
                f"{earlier.grad}, in call {earlier.index}. It raised {gist(failure)}"
            ),
            remedy="Run it without the optimizer, or load a copy of the model for each grad mode.",
            location=case.location(call.location),
            evidence=failure.traceback,
            calls=(call.key,),
            settings=case.with_settings(optimize=False),
            alternatives=(case.with_settings(executor="simple"),),
        )
        return
    died = failure if failure and not failure.call and _ABOUT_GRAD.search(failure.message) else None
    for name, calls in case.calls_by_callable.items() if leaked else ():
        leaking = [call for call in calls if call.key in leaked]
        first = next((call for call in leaking if call.origin == "script"), None)
        with_grad = [
            c.index for c in calls if first and c.index < first.index and c.grad == "enabled"
        ]
        if first and with_grad:
            yield Finding(
                severity="error" if died else "warning",
                message=(
                    f"{sentence(first)} ran under {first.grad}, but its output requires grad. It "
                    f"reuses the plan that was optimized with grad on, in call"
                    f"{'s' * (len(with_grad) > 1)} {listed(with_grad[:2])}."
                    + (f" The script then raised {gist(died)}" if died else "")
                ),
                remedy=(
                    "Run it without the optimizer, or load a second copy for inference, or detach "
                    "the outputs."
                ),
                location=case.location(first.location),
                calls=tuple((name, call.index) for call in leaking),
                settings=case.with_settings(optimize=False),
                alternatives=(case.with_settings(executor="simple"),),
            )


def _under_another_mode(case: Case, failed: Call) -> Call | None:
    """The warm-up call in another grad mode, if the error is the plan's and not the model's."""
    calls = case.calls_by_callable.get(failed.callable, [])[: failed.index - 1]
    warm_up = [call for call in calls if call.optimize and call.returned][: failed.warm_up_calls]
    difference = case.eager.difference_that_raised
    is_about_grad = case.run.failure and _ABOUT_GRAD.search(case.run.failure.message)
    if case.eager.error(failed) or (difference and difference.stage != "optimize"):
        return None
    return next((c for c in warm_up if c.grad != failed.grad), None) if is_about_grad else None


def _proof(before: Run, after: Run, names: set[str]) -> str:
    if all(call.grad == "enabled" for call in after.calls):
        return "no call has grad off any more"
    return "no call with grad off recorded autograd history"


RULE = Rule(find, proof=_proof, explains_errors=True)
