"""Eager mode's own result is mostly rounding error, so no compiler can be held to it.

Before a compiler is blamed for a difference, the eager call is made again in float64. If that gives
something else too, the computation is ill-conditioned. The finding names the first operation whose
result changes.

Gives noise, since upsampled rows depend on one another:

```python
torch.inverse(F.interpolate(grid, size=(16, 16), mode="bilinear"))
```

Does not:

```python
torch.linalg.pinv(F.interpolate(grid, size=(16, 16), mode="bilinear"), rtol=1e-4)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    for name, call in {call.callable: call for call in case.eager.unstable[::-1]}.items():
        step = case.eager.noisy_steps.get(name)
        cause = (
            f"`{step.operator}` is ill-conditioned here, as for a singular matrix. " if step else ""
        )
        finding = Finding(
            severity="error" if case.eager.misses_own_tolerance else "warning",
            message=(
                f"{cause}In call {call.index} of {name}, {call.detail}. So the compiled model "
                "gives other values, and no compiler is at fault."
            ),
            remedy="Give that step inputs for which it is well-conditioned, or regularize it.",
            calls=(call.key,),
        )
        yield case.at_line(finding, step.site if step else None)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    verdicts = {call.verdict for call in after.comparisons if call.callable in names}
    return "its results can now be compared" if verdicts == {"equal"} else ""


RULE = Rule(find, needs_eager=True, proof=_proof, explains_errors=True)
