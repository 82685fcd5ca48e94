"""Two `raise` statements hang on one condition, which hangs Torch-TensorRT's compilation.

torch's `EliminateExceptions` pass replaces a raising branch's condition by a constant. If a second
raising branch in the same block has that condition too, it replaces the constant by itself, for
ever. The two need not look alike in the source: freezing inlines every call, and equal expressions
are merged. One `nn.Upsample`, used twice on the same tensor, is enough.

The rule plays those steps through on the graph as you have it. It is a note, because torch itself
does not run the pass in a call. It is a warning if the script hands the model to Torch-TensorRT.

Hangs the pass:

```python
return self.upsample(x) + self.upsample(x)
```

Does not:

```python
large = self.upsample(x)
return large + large
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.frontends.torchscript.dialect.raising import endless_pairs
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedStack
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_REMEDY = (
    "Before exporting to TensorRT, trace the model, which drops the checks, or make each check "
    "only once."
)


def find(case: Case) -> Iterator[Finding]:
    for entry in map(case.before_freezing, case.entries):
        raises = any("prim::RaiseException" in m.kinds for m in entry.graph.methods.values())
        if raises and (pairs := endless_pairs(entry.root)):
            yield entry.finding(
                [spot for pair in pairs for spot in reversed(pair)],
                severity="warning" if case.handed_to_tensorrt(entry) else "note",
                message=(
                    f"Once {entry.name} is frozen, it has a check that "
                    "would raise on the very condition of an earlier one. torch's "
                    "EliminateExceptions pass, which Torch-TensorRT runs, never returns from that."
                ),
                remedy=_REMEDY,
            )


def find_in_a_report(case: Case) -> Iterator[Finding]:
    stacks = (stack for stack in case.run.observed(QuotedStack) if not stack.has_crashed)
    if any(stack.optimizer_pass == "EliminateExceptions" for stack in stacks):
        yield Finding(
            severity="warning",
            message=(
                "EliminateExceptions is known never to return from a graph in which two checks "
                "raise on one condition, as when an nn.Upsample is used twice. It replaces the "
                "condition by a constant, and then that constant by itself, for ever."
            ),
            remedy=f"{_REMEDY} `jitviz check` on the model names the two checks.",
        )


RULE = Rule(find, looks_at="graph", find_in_a_report=find_in_a_report)
