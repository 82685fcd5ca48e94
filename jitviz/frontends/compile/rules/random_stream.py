"""Inductor draws other random numbers than eager mode does under the same seed.

That is by design, and they have the same distribution. So it is a note, which says why the outputs
could not be compared. It is an error if the script fails on it, as when it checks the one against
the other.

Differs from eager:

```python
torch.manual_seed(0)
torch.compile(add_noise)(x)
```

Does not:

```python
torch._inductor.config.fallback_random = True
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.frontends.compile import findings
from jitviz.frontends.compile.edits.keywords import option
from jitviz.frontends.compile.rules.wrong_when_compiled import agrees, fails_only_compiled
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    run, names = case.run, case.eager.with_other_random_numbers
    own = (each for each in findings.own_compilations(run) if each.call.callable in names)
    drawing = [each for each in own if each.backend == "inductor" and each.traced]
    if not drawing:
        return
    first = next((each for each in drawing if each.traced and each.traced.random), drawing[0])
    drawn = first.traced.random if first.traced else None
    is_fatal = (
        fails_only_compiled(case)
        and run.failure is not None
        and run.failure.type == "AssertionError"
    )
    what = f"`{drawn.operator}`" if drawn else first.call.callable
    outcome = (
        f"The script's check at {run.failure.location} fails on that."
        if is_fatal and run.failure
        else "So its values cannot be compared with eager's."
    )
    finding = Finding(
        severity="error" if is_fatal else "note",
        message=(
            f"Under Inductor, {what} draws other random numbers than in eager mode, even with the "
            f"same seed. That is by design. {outcome}"
        ),
        remedy="For eager's numbers, set torch._inductor.config.fallback_random to True.",
        calls=(first.call.key,),
    )
    yield findings.placed(case, finding, drawn.site if drawn else None, first.call)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    line = "torch._inductor.config.fallback_random = True"
    yield option(
        draft, case.run, line, "Random operations are no longer fused with their neighbours."
    )


RULE = Rule(
    find,
    symptom="wrong outputs",
    needs_eager=True,
    proof=agrees,
    edits=_edits,
    explains_errors=True,
)
