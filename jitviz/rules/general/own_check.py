"""The script's own comparison fails, though the compiled model gives eager's outputs.

jitviz gives both the same inputs, state and random numbers, and a script's check often does not.
The finding says which of them the first call changed. If it changed none, it is a note: the check
is tighter than rounding allows, or it compares two other things.

Fails, if the model changes its input:

```python
torch.allclose(model(x), scripted(x))
```

Passes:

```python
torch.allclose(model(x.clone()), scripted(x.clone()))
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.record.departure import OwnCheck
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_RIGHT = "With the same inputs and state it gives eager's outputs, so the compiler is not at fault."


def find(case: Case) -> Iterator[Finding]:
    if not case.eager.is_right:
        return
    explained = [(check, words) for check in case.eager.own_checks if (words := _cause(check))]
    for check, (cause, remedy) in explained[:1]:
        finding = Finding(
            severity="error" if case.eager.misses_own_tolerance else "warning",
            message=f"{cause}, and the script's own check at {check.site} fails. {_RIGHT}",
            remedy=remedy,
        )
        yield case.at_line(finding, check.changed_at or check.site)
    sites = [check.site for check in case.eager.own_checks]
    sites += (
        [case.run.failure.location] if case.run.failure and case.eager.misses_own_tolerance else []
    )
    if sites and not explained:
        finding = Finding(
            severity="note",
            message=(
                "The script's own check fails, but the compiled model gives eager's outputs as "
                "closely as rounding allows."
            ),
            remedy="If it compares those two, widen its tolerance.",
        )
        yield case.at_line(finding, sites[0])


def _cause(check: OwnCheck) -> tuple[str, str] | None:
    if check.changes_its_input:
        cause = f"{check.callable} changes its input, so the second call sees other numbers"
        return cause, "Give each call a clone of the input, or clone it in the model."
    if check.changes_its_state:
        cause = f"{check.callable} changes its own state, so the second call starts from another"
        return cause, "Compare with a deep copy of the model, made before either call."
    if check.is_random:
        cause = f"{check.callable} draws random numbers, so two calls differ"
        return cause, "Call eval(), or torch.manual_seed before each call."
    return None


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return ""  # only the comparison of a diagnosis watches the script's checks


RULE = Rule(find, needs_eager=True, proof=_proof, explains_errors=True)
