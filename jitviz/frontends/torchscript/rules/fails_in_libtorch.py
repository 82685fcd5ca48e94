"""A model that works in Python fails in C++, or gives other results there.

It is looked for with `runtime=libtorch`. A saved model has no Python around it: it cannot call a
function that is left to Python, nor an operator that a Python package registers.

Cannot be saved for C++:

```python
@torch.jit.ignore
def describe(self, x): ...
```

Can, if the call is never reached:

```python
@torch.jit.unused
def describe(self, x): ...
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.analysis.endings import gist
from jitviz.record.finding import Finding
from jitviz.record.handoff import LibTorchComparison
from jitviz.record.run import Run
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.rule import Rule

_UNKNOWN_OPERATOR = re.compile(r"Unknown builtin op: ([\w:]+)")


def find(case: Case) -> Iterator[Finding]:
    failure = case.run.failure
    if failure and failure.type == "LibTorchError":
        operator = _UNKNOWN_OPERATOR.search(failure.message)
        why = f"LibTorch has no operator {operator[1]}." if operator else gist(failure)
        finding = Finding(
            severity="error",
            message=(
                f"{sentence(failure.span or 'a call')} works in Python, and fails in C++: "
                + why.removeprefix("LibTorchError: ")
            ),
            remedy="Link the library that registers it, or use torch's own." if operator else "",
            evidence=failure.message[:3000],
            calls=keys_of(failure.span),
        )
        yield case.at_line(finding, failure.location)
    wrong = {c.callable: c for c in case.run.observed(LibTorchComparison) if c.verdict == "differs"}
    for name, comparison in wrong.items():
        call = case.calls_by_callable[name][0]
        settings = case.remedies(call, "optimize") if call.optimize else ()
        finding = Finding(
            severity="error",
            message=f"From C++, {name} gives other results than in Python: {comparison.detail}.",
            calls=(call.key,),
            settings=next(iter(settings), None),
            alternatives=settings[1:],
        )
        yield case.at_line(finding, call.location)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    verdicts = {each.verdict for each in after.observed(LibTorchComparison)}
    return "from C++ it gives Python's outputs" if verdicts == {"equal"} else ""


RULE = Rule(find, symptom="error", proof=_proof, explains_errors=True)
