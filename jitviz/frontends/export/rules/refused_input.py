"""An exported program is called with inputs that it was not exported for.

Every size is fixed at the example's, unless `dynamic_shapes` says otherwise. So is the number of
inputs, and which of them are given by keyword. ONNX Runtime refuses another size too. An
AOTInductor package checks nothing: it gives wrong numbers or crashes, so jitviz checks each call.

Refuses any batch but 2:

```python
torch.export.export(model, (torch.zeros(2, 8),))
```

Takes any:

```python
torch.export.export(model, (torch.zeros(2, 8),), dynamic_shapes=({0: Dim.DYNAMIC},))
```
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import ClassVar

from jitviz.frontends.export.edits import onnx, programs, sizes
from jitviz.frontends.export.rules.export_error import exports
from jitviz.graph.frames import Frame
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.record.graph import Value
from jitviz.record.span import Call, Span
from jitviz.rules.case import Case, inputs_text, sentence
from jitviz.rules.rule import Rule

_GUARD = re.compile(r"Guard failed: (.*)|(Expected input at .*)")
_ONNX_INPUT = re.compile(r"Got invalid dimensions for input: (\S+)")
_ONNX_AXIS = re.compile(r"index: (\d+) Got: \d+ Expected: (\d+)")
_OTHER_ARGUMENTS = re.compile("with exported input tree spec|kwarg keyword mismatch")
_CALLED_DIRECTLY = "Unable to call ExportedProgram directly"
_KEYWORDS = re.compile(r"(?:but expected|\n  TreeSpec\(dict,) \[(.*?)\]")
_CALL_IT_ALIKE = (
    "Pass as many inputs as the example did, with the same ones by keyword and in the same "
    "lists and dicts. Or export again, with an example like this call."
)
_DECLARE_IT = (
    "Declare that size in dynamic_shapes, and export again. A number or a flag among the "
    "inputs is always fixed."
)
_FLAT_TREE_SPECS = 3  # one for the positional inputs, one for the keywords, and one around both


@dataclasses.dataclass(frozen=True)
class UnguardedCall:
    """A call of a package, which the program that it was made of would have refused."""

    KIND: ClassVar = "unguarded call"
    callable: str
    index: int
    guard: str


def find(case: Case) -> Iterator[Finding]:
    if unguarded := _unguarded(case):
        yield _other_size(case, *unguarded, "is not checked by the package, and cannot be right")
    failure = case.run.failure
    if failure and _CALLED_DIRECTLY in failure.message:
        message = "An ExportedProgram cannot be called itself."
        finding = Finding(severity="error", message=message, remedy="Call program.module().")
        yield case.at_line(finding, failure.location)
    if not (failure and failure.call and case.covers(failure.call)):
        return
    if guard := _GUARD.search(failure.message):
        yield _other_size(case, failure.call, guard[1] or guard[2])
    elif name := _ONNX_INPUT.search(failure.message):
        axes = _ONNX_AXIS.findall(failure.message)
        needs = " and ".join(f"{name[1]}.size()[{axis}] == {size}" for axis, size in axes)
        yield _other_size(case, failure.call, needs)
    elif _OTHER_ARGUMENTS.search(failure.message):
        yield _other_arguments(case, failure.call, failure.message)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    yield from find(case)
    failure = case.run.failure
    if failure is None or case.frontend not in case.run.frontends:
        return
    if guard := _GUARD.search(failure.message):
        what, remedy = f"it was exported for {(guard[1] or guard[2])[:200]}", _DECLARE_IT
    elif _OTHER_ARGUMENTS.search(failure.message):
        what, remedy = "it takes its inputs only as its example had them", _CALL_IT_ALIKE
    else:
        return
    message = f"The exported program refuses the call: {what}."
    finding = Finding(severity="error", message=message, remedy=remedy, evidence=failure.message)
    yield case.at_line(finding, failure.location)


def _other_arguments(case: Case, call: Call, error: str) -> Finding:
    finding = Finding(
        severity="error",
        message=(
            f"{sentence(call)} is refused: it is given {inputs_text(call)}, and the program takes "
            f"{_expected_arguments(case, call, error)}."
        ),
        remedy=_CALL_IT_ALIKE,
        evidence=error,
        calls=(call.key,),
    )
    return case.at_line(finding, call.location)


def _expected_arguments(case: Case, call: Call, error: str) -> str:
    expected = error.partition("but actually got")[0]
    listed = _KEYWORDS.search(expected)
    keywords = re.findall(r"\w+", listed[1]) if listed else []
    if "TreeSpec(" not in expected:
        return f"{' and '.join(keywords)} by keyword" if keywords else "no input by keyword"
    names = [value.name for value in _declared_inputs(case, call)]
    if not names or expected.count("TreeSpec(") > _FLAT_TREE_SPECS:  # its names are of the leaves
        return "its inputs only in the lists, tuples and dicts that its example had"
    written = ", ".join(f"{name}=…" if name in keywords else name for name in names)
    return f"({written}) only"


def _unguarded(case: Case) -> tuple[Call, str] | None:
    for seen in case.run.observed(UnguardedCall):
        for call in case.calls_by_callable.get(seen.callable, [])[seen.index - 1 : seen.index]:
            return call, seen.guard.removeprefix("Guard failed: ")
    return None


def _other_size(case: Case, call: Call, guard: str, fate: str = "is refused") -> Finding:
    build = _export_of(case, call)
    finding = Finding(
        severity="error",
        message=(
            f"{sentence(call)} {fate}: the program was exported for "
            f"{guard[:200]}, and is given {inputs_text(call)}."
        ),
        remedy=_DECLARE_IT,
        calls=(call.key,),
    )
    return case.at_line(finding, build.location if build else call.location)


def _declared_inputs(case: Case, call: Call) -> list[Value]:
    graph = None if call.graph is None else case.run.graphs.get(call.graph)
    if graph is None:
        return []
    root = Frame.root(graph)
    return [root.method.values[at] for at in root.inputs]


def _export_of(case: Case, call: Call) -> Span | None:
    """For a program that was saved and loaded, the latest export before it."""
    own = [each for each in case.run.builds if each.is_an_export and each.id < call.id]
    return next((each for each in own if each.graph == call.graph), own[-1] if own else None)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    failure = case.run.failure
    if (
        failure
        and _CALLED_DIRECTLY in failure.message
        and (spot := case.code(draft).at(failure.location))
    ):
        yield programs.through_its_module(spot)
    said = failure.message if failure else ""
    name, unguarded = _ONNX_INPUT.search(said), _unguarded(case)
    call = failure.call if failure and (name or _GUARD.search(said)) else None
    call = unguarded[0] if unguarded else call
    build = call and _export_of(case, call)
    export = build and sizes.export_at(draft, build.location)
    if not (call and export) or call.input_names:
        return
    declared = _declared_inputs(case, call)
    if name and not declared:  # the older exporter leaves no graph
        yield onnx.with_dynamic_axes(
            *export, name[1], [int(a) for a, _ in _ONNX_AXIS.findall(said)]
        )
    axes, ones = defaultdict(list), []
    for at, (value, given) in enumerate(zip(declared, call.inputs, strict=False)):
        for axis, (size, other) in enumerate(
            zip(value.shape or (), given.shape or (), strict=False)
        ):
            if size != other:
                axes[at].append(axis)
                ones += [(at, axis)] if size == 1 else []
    if axes:
        cause = sizes.with_dynamic_shapes(*export, axes, len(call.inputs))
        yield dataclasses.replace(
            cause, edits=[*sizes.larger_examples(*export, ones).edits, *cause.edits]
        )


RULE = Rule(
    find,
    symptom="error",
    proof=exports,
    edits=_edits,
    explains_errors=True,
    find_in_a_report=find_in_a_report,
)
