"""The process grows with every call, and does not level off.

The usual cause is state that a module keeps between calls with grad on: it holds on to the autograd
history of all the calls before.

It is reported when, after the warm-up, the least memory in use rises through each of five stretches
of the calls, by 32 MiB or more in all. That takes 13 calls, of one model or of many that are
compiled in turn. Where the inputs grow too, it counts only if the memory is still held once the
script has ended. Growth that the kept outputs could explain is a note. GPU memory is judged in the
same way.

Growth with each new input size is judged on the first call of each size, from 20 sizes. A cache
such as oneDNN's keeps a little for each, and that stops the allocator from reusing far more. So it
is enough that 16 MiB are still in use after the script, beyond one call's inputs and outputs. If
the last output may still hold its autograd history, that is 32 MiB, and the finding is a note.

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
from jitviz.record.observation import CallOutput, HeldMemory, OutputBound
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
_MANY_SIZES = 20
_PER_SIZE_REMEDY = (
    "Something is kept for each input size: by a cache in the model, or in torch's kernels and "
    "plans. Pad the inputs to a few sizes. On a CPU, ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 and "
    "LRU_CACHE_CAPACITY=1 switch off the kernels' caches."
)


def find(case: Case) -> Iterator[Finding]:
    # Memory is the process's, so it is laid to the callable that was called most.
    calls = max(case.run.calls_by_callable.values(), key=len, default=[])
    steady = [call for call in after_warm_up(calls) if call.returned and call.origin == "script"]
    if len(case.run.calls_by_callable) >= 2 * _STRETCHES > len(steady):  # a new model each time
        own = [call for call in case.run.calls if call.returned and call.origin == "script"]
        steady = own[len(own) // (2 * _STRETCHES) :]
    if len(steady) < 2 * _STRETCHES:
        return
    stretches = _stretches(steady)
    first, last = (max(_bytes(*call.inputs) for call in stretches[at]) for at in (0, -1))
    for kind, field in (("The process", "memory"), ("GPU memory", "cuda_memory")):
        floors = _floors(steady, field)
        if field == "memory" and (finding := _with_each_size(case, steady)):
            yield finding
        elif _rises(floors) == _STRETCHES - 1 and (
            last <= 1.25 * first or (field == "memory" and _is_held(case, steady, floors))
        ):
            yield _finding(case, kind, steady, floors)


def _stretches(calls: list[Call]) -> list[list[Call]]:
    edges = [len(calls) * part // _STRETCHES for part in range(_STRETCHES + 1)]
    return [calls[start:end] for start, end in itertools.pairwise(edges)]


def _floors(calls: list[Call], field: str) -> list[int]:
    return [min(getattr(call, field) or 0 for call in stretch) for stretch in _stretches(calls)]


def _rises(floors: list[int]) -> int:
    """How many steps have their share of the growth. None do, if that is too small to count."""
    grown = floors[-1] - floors[0]
    steps = (after - before for before, after in itertools.pairwise(floors))
    return sum(step >= _LEAST_SHARE * grown for step in steps) if grown >= _GROWN_BYTES else 0


def _growth_per_call(calls: list[Call], floors: list[int]) -> int:
    return (floors[-1] - floors[0]) // (len(calls) * (_STRETCHES - 1) // _STRETCHES)


def _largest_call_bytes(run: Run, calls: list[Call]) -> int:
    output = max((bound.size for bound in run.observed(OutputBound)), default=0)
    return output + max(_bytes(*call.inputs) for call in calls)


def _kept_bytes(run: Run, calls: list[Call], floors: list[int]) -> int:
    """How much of the growth outlasts the script, apart from one call's inputs and outputs."""
    held = max((memory.size for memory in run.observed(HeldMemory)), default=0)
    return held - floors[0] - _largest_call_bytes(run, calls)


def _may_hold_history(run: Run) -> bool:
    """The last output may keep all that its call computed, unless a backward pass frees that."""
    tensors = (tensor for output in run.observed(CallOutput) for tensor in output.value.tensors())
    return any(tensor.requires_grad for tensor in tensors) and not run.backward_passes


def _is_held(case: Case, calls: list[Call], floors: list[int]) -> bool:
    """Whether most of the growth outlasts the script, and is not what its largest call needed."""
    needed = max(_GROWN_BYTES, (floors[-1] - floors[0]) // 2, 20 * _bytes(*calls[-1].inputs))
    return _kept_bytes(case.run, calls, floors) >= needed and not _may_hold_history(case.run)


def _with_each_size(case: Case, calls: list[Call]) -> Finding | None:
    """What a cache keeps for each size also pins the freed memory around it, often far more."""
    firsts = list({call.inputs: call for call in reversed(calls)}.values())
    firsts.sort(key=lambda call: call.id)
    if len(firsts) < _MANY_SIZES or len({call.callable for call in calls}) > 1:
        return None
    floors = _floors(firsts, "memory")
    grown, kept = floors[-1] - floors[0], _kept_bytes(case.run, firsts, floors)
    if _rises(floors) < _STRETCHES - 2:
        return None
    has_history = _may_hold_history(case.run)
    if kept < (_GROWN_BYTES if has_history else _GROWN_BYTES // 2):
        return None
    if _rises(_floors(calls, "memory")) == _STRETCHES - 1 and (
        len(calls) > 2 * len(firsts) or _state_writes(case, calls[-1])
    ):
        return None  # it grows with every call, whatever its size
    if has_history and kept > grown / 2:
        return None
    per_size = _growth_per_call(firsts, floors)
    may_be_the_scripts = kept > grown / 2 and per_size <= 1.5 * _largest_call_bytes(
        case.run, firsts
    )
    doubt = ""
    if has_history:
        doubt = "With grad on, some of it is the last output's history, so try no_grad first. "
    elif may_be_the_scripts:
        doubt = "That is about the size of its inputs and outputs. Is the script keeping them? "
    return Finding(
        severity="note" if doubt else "warning",
        message=(
            f"The process grows from {size(firsts[0].memory or 0)} to "
            f"{size(firsts[-1].memory or 0)} as {calls[0].callable} is called with "
            f"{len(firsts):,} different sizes, by {size(per_size)} with each new one."
        ),
        remedy=doubt + _PER_SIZE_REMEDY,
        location=case.location(firsts[-1].location),
        evidence=(
            f"the least in each fifth of the sizes: {', '.join(map(size, floors))}\n"
            f"still in use after the script: {size(kept)} of the growth"
        ),
        calls=(firsts[0].key, firsts[-1].key),
    )


def _bytes(*data: ValueSummary) -> int:
    return sum(tensor.byte_count for summary in data for tensor in summary.tensors())


def _finding(case: Case, kind: str, calls: list[Call], floors: list[int]) -> Finding:
    name, last, per_call = calls[0].callable, calls[-1], _growth_per_call(calls, floors)
    outputs = {each.callable: each.value for each in case.run.observed(CallOutput)}
    output = outputs.get(name, ValueSummary("none"))
    has_grad = last.grad == "enabled"
    entry, writes = _entry_of(case, last), _state_writes(case, last)
    is_explained = per_call <= 1.5 * _bytes(output, *last.inputs) and not writes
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
        remedy = _PER_SIZE_REMEDY
    elif has_grad:
        remedy = "An output that is kept holds its history. Detach it, or use no_grad."
    else:
        remedy = "Look for a list or a cache that grows, in the module or in the script."
    fields = {
        "severity": "note" if is_explained else "warning",
        "message": f"{kind} grows by {size(per_call)} with each of {what}.",
        "remedy": remedy,
        "evidence": f"the least in each fifth of the calls: {', '.join(map(size, floors))}",
        "calls": (calls[0].key, last.key),
        "settings": case.with_settings(grad="no_grad")
        if has_grad and not is_explained and models == 1
        else None,
    }
    found = entry.finding(writes, **fields) if entry and writes else Finding(**fields)  # type: ignore[arg-type]
    return case.located(found, last.location)


def _entry_of(case: Case, call: Call) -> Entry | None:
    return next((entry for entry in case.entries if call in entry.calls[-20:]), None)


def _state_writes(case: Case, call: Call) -> list[Spot]:
    """Those that can keep a history."""
    entry = _entry_of(case, call) if call.grad == "enabled" else None
    return [
        (frame, node)
        for frame, node in (entry.nodes if entry else ())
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
