"""A floating-point dtype is a constant in the graph, so a cast of the model misses it.

A trace records `.to(h.dtype)` and `dtype=x.dtype` as the dtype of its example, and a captured
tensor keeps its own. After `.half()`, `.bfloat16()` or `.double()` the graph mixes two.

It is a note, and a warning once the model or its inputs have another dtype and a call fails over
dtypes or differs from eager.

Fails:

```python
model = torch.jit.trace(net, ids).half()  # with mask.to(h.dtype) inside
```

Does not:

```python
model = torch.jit.trace(net.half(), ids)  # or mask.type_as(h), or torch.jit.script(net)
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.analysis.endings import gist
from jitviz.common.units import counted, listed
from jitviz.frontends.torchscript.rules import scripting_instead
from jitviz.graph.flow.operations import is_floating
from jitviz.record.finding import Finding
from jitviz.record.span import Call
from jitviz.rules.case import Case, keys_of
from jitviz.rules.entry import Baked, Entry
from jitviz.rules.rule import Rule

_FLOAT = r"\b(?:Half|Float|Double|BFloat16|b?float\d*|double|half)(?:Tensor|Type)?\b"
_ABOUT_DTYPES = re.compile(rf"dtype|scalar type|{_FLOAT}.*{_FLOAT}|not implemented for '{_FLOAT}")
"""torch names two dtypes when they clash. One `float` may just be the type of a Python argument."""


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries:
        found = entry.baked("dtype", "captured tensor")
        baked = [each for each in found if is_floating(_dtype(each)) and not each.is_torchs_own]
        if baked:
            yield _finding(case, entry, baked)


def _dtype(baked: Baked) -> str | None:
    tensor = next(baked.summary.tensors(), None)
    return tensor.dtype if tensor else baked.argument.text


def _troubled_call(case: Case, entry: Entry) -> Call | None:
    failure = case.run.failure
    if failure and _ABOUT_DTYPES.search(gist(failure)) and (call := case.failed_call(entry)):
        return call
    return case.eager.differing_call(entry, "dtype")


def _finding(case: Case, entry: Entry, baked: list[Baked]) -> Finding:
    call = _troubled_call(case, entry)
    # The parameters say what the model was cast to. Its inputs may have been left behind.
    groups = [entry.state.values(), [tensor for _, tensor in entry.inputs_of(call)]]
    floats = ({str(each.dtype) for each in group if is_floating(each.dtype)} for group in groups)
    used: set[str] = next(filter(None, floats), set())
    biting = [each for each in baked if used - {_dtype(each)}] if call else []
    shown = biting or baked
    message = (
        f"{entry.name} has {listed(dict.fromkeys(map(_dtype, shown)))} as a constant in "
        f"{counted(len(shown), 'place')}, which a cast of the model does not change."
    )
    if call and biting:
        message += f" Call {call.index} runs in {listed(sorted(used))}."
    captures = any(each.argument.risk == "captured tensor" for each in shown)
    return entry.finding(
        shown,
        severity="warning" if biting else "note",
        message=message,
        remedy="Cast the model before it is compiled. "
        + ("Register captured tensors as buffers." if captures else "Or write .type_as(other)."),
        calls=keys_of(call) if biting else (),
        settings=scripting_instead.settings(case, entry) if biting else None,
    )


RULE = Rule(find, looks_at="graph")
