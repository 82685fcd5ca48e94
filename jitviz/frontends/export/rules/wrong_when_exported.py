"""An exported program, an ONNX file or an AOTInductor package gives other results than its module.

A diagnosis compares the script's own calls, and also inputs with other values and sizes. It does so
even if the script never runs the file. For ONNX, it names the first operator that is wrong.

An export keeps no Python state: an attribute that `forward` changes stays as it was for the
example. An ONNX file does not keep a buffer's new value either.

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
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jitviz.frontends.export.edits import onnx, sizes, state
from jitviz.patches.candidates import Candidate, editors
from jitviz.patches.draft import Draft
from jitviz.record.departure import FaultPlace, Variation
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.span import Span
from jitviz.rules.case import Case
from jitviz.rules.departures import at_its_place
from jitviz.rules.rule import Rule

_ADVICE = (
    "Look for Python state in forward, such as a counter, a cache or random.random(). The program "
    "has the value that it had during the export. Keep it in a buffer."
)
_RUNTIME = re.compile(r" in (ONNX Runtime|AOTInductor)\b")


@dataclass(frozen=True)
class AliasedInputs:
    """Two of an export's example inputs are one tensor."""

    KIND: ClassVar = "aliased inputs"
    name: str
    first: str
    second: str
    position: int
    site: Site | None


class _Fault(NamedTuple):
    callable: str
    finding: Finding
    place: FaultPlace | None
    graph: int | None

    @property
    def model(self) -> str:
        return re.split(r"[. ]", self.callable)[0]


def find(case: Case) -> Iterator[Finding]:
    for fault in _faults(case):
        finding, build = fault.finding, _export_of(case, fault)
        aliased = (same for same in case.run.observed(AliasedInputs) if same.name == fault.model)
        if same := next(aliased, None):
            cause = (
                f"One tensor is the example for both `{same.first}` and `{same.second}`, so the "
                "program reads only one of the two."
            )
            finding = dataclasses.replace(
                finding,
                message=f"{cause} {finding.message}",
                remedy="Give each input a tensor of its own, with clone().",
            )
        elif not _RUNTIME.search(fault.callable):
            finding = dataclasses.replace(finding, remedy=_ADVICE)
        finding = case.at_line(finding, build.location if build else None)
        yield at_its_place(case, finding, fault.place, fault.graph, "forward")


def _faults(case: Case) -> list[_Fault]:
    """One for each callable. A program and what is made of it share one where the cause is."""
    calls, found = case.calls_by_callable, []
    # Where it raises, refused-input or exception says more.
    for each in (c for c in case.eager.differences if c.callable in calls and c.aspect != "raises"):
        message = (
            f"Call {each.index} of {each.callable} differs from {case.eager.reference}: "
            f"{each.detail}."
        )
        finding = Finding(severity="error", message=message, calls=(each.key,))
        place, graph = case.eager.places.get(each.callable), calls[each.callable][0].graph
        found.append(_Fault(each.callable, finding, place, graph))
    for row in filter(_is_a_fault, case.eager.variations):
        how = "raises" if row.verdict == "raises" else f"differs from {case.eager.reference}:"
        message = f"For {row.label}, {row.callable} {how} {row.detail.rstrip('.')}."
        fault = _Fault(row.callable, Finding(severity="error", message=message), row.place, None)
        if build := _export_of(case, fault):
            found.append(fault._replace(graph=build.graph))
    distinct: list[_Fault] = []
    for fault in found:
        if not any(
            fault.callable == other.callable or (fault.place and fault.place == other.place)
            for other in distinct
        ):
            distinct.append(fault)
    return distinct


def _is_a_fault(row: Variation) -> bool:
    """A runtime refuses the sizes that are fixed. One at which it raises was declared free."""
    return row.is_wrong if _RUNTIME.search(row.callable) else row.is_a_fault


def _export_of(case: Case, fault: _Fault) -> Span | None:
    own = (b for b in reversed(case.run.builds) if b.is_an_export and b.name == fault.model)
    is_onnx = "ONNX" in fault.callable
    return min(own, key=lambda build: ("onnx" in build.kind) != is_onnx, default=None)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    edits = [
        export[0].replace(example[0], f"{export[0].operand(example[0])}.clone()")
        for same in case.run.observed(AliasedInputs)
        if (export := sizes.export_at(draft, same.site))
        if (example := sizes.example_of(*export, same.position))
    ]
    yield Candidate(reason="a tensor for each input", edits=edits)
    for fault in (each for each in _faults(case) if each.finding.message in finding.message):
        place, build = fault.place, _export_of(case, fault)
        if place and place.kind == "folded":
            yield from state.without_constant_folding(case.code(draft))
            continue
        if "ONNX" not in fault.callable:
            yield from state.as_buffers(case.code(draft))
            continue
        if place:
            yield from (c for e in editors() for c in e.departure_edits(draft, case.run, place))
        call = build and sizes.export_at(draft, build.location)
        if call and not (place and place.kind == "stateless"):
            yield from onnx.other_translations(*call, case.run)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    verdicts = {each.verdict for each in after.comparisons if each.against == "eager"}
    examples = {row.verdict for row in after.observed(Variation) if row.kind == "example"}
    return "the difference is gone" if (verdicts or examples) == {"equal"} else ""


RULE = Rule(
    find, symptom="wrong outputs", needs_eager=True, proof=_proof, edits=_edits, reads_types=True
)
