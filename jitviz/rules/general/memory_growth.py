"""The process grows with every call, and does not level off.

The usual cause is state that a module keeps between calls with grad on: it holds on to the autograd
history of all the calls before.

It is reported when, after the warm-up, the least memory in use rises through each of five stretches
of the calls, by 32 MiB or more in all. That takes 13 calls, of one model or of many that are
compiled in turn. Where the inputs grow too, it counts only if the memory is still held once the
script has ended, as by a cache for each input size. Growth that the kept outputs could explain is a
note. GPU memory is judged in the same way.

Grows:

```python
self.state = self.cell(x, self.state)
```

Does not:

```python
self.state = self.cell(x, self.state).detach()
```
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from jitviz.analysis.workload import after_warm_up
from jitviz.common.units import counted, size
from jitviz.graph.frames import Spot
from jitviz.record.finding import Finding
from jitviz.record.observation import CallOutput, HeldMemory
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary
from jitviz.rules.case import Case
from jitviz.rules.entry import Entry
from jitviz.rules.rule import Rule

_STRETCHES = 5
_GROWN_BYTES = 32 * 2**20
_LEAST_SHARE = 0.1
"""Of all the growth, in each step. Even growth has a quarter."""


def find(case: Case) -> Iterator[Finding]:
    # Memory is the process's, so it is laid to the callable that was called most.
    calls = max(case.run.calls_by_callable.values(), key=len, default=[])
    steady = [call for call in after_warm_up(calls) if call.returned and call.origin == "script"]
    if len(case.run.calls_by_callable) >= 2 * _STRETCHES > len(steady):  # a new model each time
        own = [call for call in case.run.calls if call.returned and call.origin == "script"]
        steady = own[len(own) // (2 * _STRETCHES) :]
    if len(steady) < 2 * _STRETCHES:
        return
    edges = [len(steady) * part // _STRETCHES for part in range(_STRETCHES + 1)]
    stretches = [steady[start:end] for start, end in itertools.pairwise(edges)]
    first, last = (max(_bytes(*call.inputs) for call in stretches[at]) for at in (0, -1))
    for kind, field in (("The process", "memory"), ("GPU memory", "cuda_memory")):
        floors = [min(getattr(call, field) or 0 for call in each) for each in stretches]
        grown = floors[-1] - floors[0]
        is_even = all(b - a >= _LEAST_SHARE * grown for a, b in itertools.pairwise(floors))
        is_from_larger_inputs = last > 1.25 * first and not (
            field == "memory" and _is_held(case, steady, floors)
        )
        if grown >= _GROWN_BYTES and is_even and not is_from_larger_inputs:
            yield _finding(case, kind, steady, floors, grown // edges[-2])


def _is_held(case: Case, calls: list[Call], floors: list[int]) -> bool:
    """Whether the growth outlasts the script, and is not what its largest call needed."""
    outputs = (each.value for each in case.run.observed(CallOutput))
    keeps_history = any(tensor.requires_grad for each in outputs for tensor in each.tensors())
    held = max((each.size for each in case.run.observed(HeldMemory)), default=0) - floors[0]
    needed = max(_GROWN_BYTES, (floors[-1] - floors[0]) // 2, 20 * _bytes(*calls[-1].inputs))
    return held >= needed and not keeps_history


def _bytes(*data: ValueSummary) -> int:
    return sum(tensor.byte_count for summary in data for tensor in summary.tensors())


def _finding(case: Case, kind: str, calls: list[Call], floors: list[int], each: int) -> Finding:
    name, last = calls[0].callable, calls[-1]
    outputs = {each.callable: each.value for each in case.run.observed(CallOutput)}
    output = outputs.get(name, ValueSummary("none"))
    has_grad = last.grad == "enabled"
    entry = next((entry for entry in case.entries if last in entry.calls[-20:]), None)
    writes = _writes(entry) if entry and has_grad else []
    is_explained = each <= 1.5 * _bytes(output, *last.inputs) and not writes
    models, sizes = len({c.callable for c in calls}), len({c.inputs for c in calls})
    what = f"{len(calls):,} calls of {name}"
    if models > 1:
        what = f"{len(calls):,} calls, of {models:,} models that were compiled one after another"
    elif sizes > len(calls) / 4:
        what += f", which have {sizes:,} different sizes"
    if models > 1:
        remedy = (
            "Is the script keeping the old ones? If not: torch never frees all of a compiled "
            "model, so compile once."
        )
    elif is_explained:
        remedy = "That is about the size of its inputs and outputs. Is the script keeping them?"
    elif writes:
        names = ", ".join(dict.fromkeys(f"self.{node.name}" for _, node in writes))
        remedy = (
            f"With grad on, {names} keeps the history of every call. Detach it, or use no_grad."
        )
    elif sizes > len(calls) / 4:
        remedy = (
            "Something is kept for each input size: by a cache in the model, or in torch's kernels "
            "and plans. Pad the inputs to a few sizes. On a CPU, ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 "
            "switches off the kernels' cache."
        )
    elif has_grad:
        remedy = "An output that is kept holds its history. Detach it, or use no_grad."
    else:
        remedy = "Look for a list or a cache that grows, in the module or in the script."
    fields = {
        "severity": "note" if is_explained else "warning",
        "message": f"{kind} grows by {size(each)} with each of {what}.",
        "remedy": remedy,
        "evidence": f"the least in each fifth of the calls: {', '.join(map(size, floors))}",
        "calls": (calls[0].key, last.key),
        "settings": case.with_settings(grad="no_grad")
        if has_grad and not is_explained and models == 1
        else None,
    }
    found = entry.finding(writes, **fields) if entry and writes else Finding(**fields)  # type: ignore[arg-type]
    return case.located(found, last.location)


def _writes(entry: Entry) -> list[Spot]:
    return [
        (frame, node)
        for frame, node in entry.nodes
        if node.kind == "prim::SetAttr" and frame.method.values[node.inputs[-1]].holds_tensor
    ]


def _proof(before: Run, after: Run, names: set[str]) -> str:
    if len(after.calls) < len(before.calls) / 2:
        return ""  # too few to tell
    return (
        f"memory no longer grows over {counted(len(after.calls), 'call')}, and peaked at "
        f"{size(after.peak_memory)}, against {size(before.peak_memory)} as written"
    )


# Growth that something else could explain is a note, but it has not gone.
RULE = Rule(find, needs_graphs=True, proof=_proof, a_note_means="still there")
