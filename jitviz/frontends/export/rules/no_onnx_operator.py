"""The ONNX exporter has no translation for an operator of the model.

A diagnosis tries a later opset where torch names one, and the other exporter. Any other error of
`torch.onnx.export` that comes from `torch.export` is an [`export-error`](#export-error).

Cannot be translated:

```python
return torch.linalg.solve(a, b)
```

Can, where the matrix is fixed:

```python
self.register_buffer("inverse", torch.linalg.inv(a))  # in __init__
return self.inverse @ b
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.analysis.endings import gist
from jitviz.analysis.errors import OpenError, open_error
from jitviz.frontends.export.edits import onnx, sizes
from jitviz.frontends.export.rules.export_error import exports
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_HAS_NO_FORM = ("DispatchError", "UnsupportedOperatorError")
_NAMED = re.compile(
    r"Exporting the operator '?([\w:]+)'? to|No ONNX function found for <OpOverload\(op='([\w.]+)'"
)
_REWRITE = "Write it with other operators, or leave that step outside the exported model."


def find(case: Case) -> Iterator[Finding]:
    if (error := _error_of(case.run)) is None:
        return
    failure = error.failure
    operator = _in_python(error.facts["operator"])
    opset = re.search(r"opset version \d+", failure.message)
    message = (
        f"ONNX has no form of `{operator}`{f' in {opset[0]}' if opset else ''}."
        if failure.type in _HAS_NO_FORM
        else f"The ONNX exporter cannot translate this `{operator}`: {gist(failure)}"
    )
    finding = Finding(
        severity="error",
        message=message + (" The script caught that error." if error.is_caught else ""),
        remedy=_REWRITE,
        evidence=f"{failure.type}: {failure.message.strip()[:600]}",
    )
    stack = [Site(*row) for row in error.facts["stack"]]
    yield case.at_line(finding, case.own_site(stack) or failure.location)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    """The report's torch may be old, and its traceback seldom has the model's line."""
    failure = case.run.failure
    if failure is None or (named := _NAMED.search(failure.message)) is None:
        return
    opset = re.search(r"opset version \d+", failure.message)
    later = onnx.LATER_OPSET.search(failure.message)
    finding = Finding(
        severity="error",
        message=(
            "The ONNX exporter of that torch has no translation for "
            f"`{_in_python(named[1] or named[2])}`{f' in {opset[0]}' if opset else ''}."
        ),
        remedy=f"Export with opset_version={later[1]}."
        if later
        else f"{_REWRITE} A later torch may have one. With the script, jitviz finds its line.",
        evidence=f"{failure.type}: {failure.message.strip()[:600]}",
    )
    yield case.at_line(finding, failure.location)


def _in_python(operator: str) -> str:
    return re.sub(r"^(linalg|fft|special)_", r"\1.", re.sub(r"^aten(::|\.)", "", operator))


def _error_of(run: Run) -> OpenError | None:
    error = open_error(run)
    if run.is_quoted:
        return error if error and _NAMED.search(error.failure.message) else None
    return error if error and error.failure.span and "operator" in error.facts else None


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    error = _error_of(case.run)
    span = error and error.failure.span
    if span and (export := sizes.export_at(draft, span.location)):
        yield from onnx.other_translations(*export, case.run)


RULE = Rule(
    find,
    symptom="error",
    proof=exports,
    edits=_edits,
    explains_errors=True,
    find_in_a_report=find_in_a_report,
)
