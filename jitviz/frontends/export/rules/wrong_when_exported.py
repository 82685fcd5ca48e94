"""An exported program gives other results than the module that it was made of.

A diagnosis compares the script's own calls, and also inputs with other values and sizes. An export
keeps no Python state: an attribute that `forward` changes stays as it was for the example.

Gives the same at every call once it is exported:

```python
self.steps += 1
return x * self.steps
```

Counts on:

```python
self.register_buffer("steps", torch.zeros(()))  # in __init__
```
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.frontends.export.edits import sizes, state
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_ADVICE = (
    "Look for Python state in forward, such as a counter, a cache or random.random(). The program "
    "has the value that it had during the export. Keep it in a buffer."
)


@dataclass(frozen=True)
class AliasedInputs:
    """Two of an export's example inputs are one tensor."""

    KIND: ClassVar = "aliased inputs"
    name: str
    first: str
    second: str
    position: int
    site: Site | None


def find(case: Case) -> Iterator[Finding]:
    calls = case.calls_by_callable
    exports = {each.name: each for each in case.run.builds if each.kind == "export"}
    found: dict[str, Finding] = {}
    # Where it raises, refused-input or exception says more.
    for each in (c for c in case.eager.differences if c.callable in calls and c.aspect != "raises"):
        message = (
            f"Call {each.index} of {each.callable} differs from {case.eager.reference}: "
            f"{each.detail}."
        )
        found.setdefault(
            each.callable, Finding(severity="error", message=message, calls=(each.key,))
        )
    for row in (row for row in case.eager.variations if row.is_a_fault):
        if row.callable.partition(".")[0] in exports:
            message = (
                f"For {row.label}, {row.callable} differs from eager: {row.detail.rstrip('.')}."
            )
            found.setdefault(row.callable, Finding(severity="error", message=message))
    for name, finding in found.items():
        build = exports.get(name.partition(".")[0])
        for same in (
            each for each in case.run.observed(AliasedInputs) if each.name == name.partition(".")[0]
        ):
            cause = (
                f"One tensor is the example for both `{same.first}` and `{same.second}`, so the "
                "program reads only one of the two."
            )
            finding = dataclasses.replace(
                finding,
                message=f"{cause} {finding.message}",
                remedy="Give each input a tensor of its own, with clone().",
            )
            break
        yield case.at_line(
            dataclasses.replace(finding, remedy=finding.remedy or _ADVICE),
            build.location if build else None,
        )


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    edits = [
        export[0].replace(example[0], f"{export[0].operand(example[0])}.clone()")
        for same in case.run.observed(AliasedInputs)
        if (export := sizes.export_at(draft, same.site))
        if (example := sizes.example_of(*export, same.position))
    ]
    yield Candidate(reason="a tensor for each input", edits=edits)
    yield from state.as_buffers(case.code(draft))


def _proof(before: Run, after: Run, names: set[str]) -> str:
    verdicts = {each.verdict for each in after.comparisons if each.against == "eager"}
    return "the difference is gone" if verdicts == {"equal"} else ""


RULE = Rule(
    find, symptom="wrong outputs", needs_eager=True, proof=_proof, edits=_edits, reads_types=True
)
