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


def find(case: Case) -> Iterator[Finding]:
    if (error := _error_of(case.run)) is None:
        return
    failure = error.failure
    operator = re.sub(r"^aten::", "", error.facts["operator"])
    operator = re.sub(r"^(linalg|fft|special)_", r"\1.", operator)
    opset = re.search(r"opset version \d+", failure.message)
    message = (
        f"ONNX has no form of `{operator}`{f' in {opset[0]}' if opset else ''}."
        if failure.type in _HAS_NO_FORM
        else f"The ONNX exporter cannot translate this `{operator}`: {gist(failure)}"
    )
    finding = Finding(
        severity="error",
        message=message + (" The script caught that error." if error.is_caught else ""),
        remedy="Write it with other operators, or leave that step outside the exported model.",
        evidence=f"{failure.type}: {failure.message.strip()[:600]}",
    )
    stack = [Site(*row) for row in error.facts["stack"]]
    yield case.at_line(finding, case.own_site(stack) or failure.location)


def _error_of(run: Run) -> OpenError | None:
    error = open_error(run)
    return error if error and error.failure.span and "operator" in error.facts else None


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    error = _error_of(case.run)
    span = error and error.failure.span
    if span and (export := sizes.export_at(draft, span.location)):
        yield from onnx.other_translations(*export, case.run)


RULE = Rule(find, symptom="error", proof=exports, edits=_edits, explains_errors=True)
