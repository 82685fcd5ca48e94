"""Threads call one module at the same time, and a call writes to that module's state.

TorchScript releases the GIL, so the calls really do overlap, and each reads what another has just
written. The answers then depend on the timing, and the process may crash. It is reported when two
calls of a model overlap, and one of them assigns an attribute or changes a buffer in place. Calls
under a lock never overlap.

Shared:

```python
pool.map(lambda clip: run(model, clip), clips)  # with `self.memory = ...` in forward
```

Not shared:

```python
pool.map(lambda clip: run(copy.deepcopy(model), clip), clips)
```
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from jitviz.common.units import counted, listed
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    for graph, calls in _overlapping(case.run).items():
        is_fatal = case.run.outcome == "crashed" and not all(call.finished for call in calls)
        crash = f" The process died of {case.run.exit} in one of them." if is_fatal else ""
        methods = {call.method for call in calls}
        entries = [each for each in case.entries if each.key == graph and each.method in methods]
        for entry in sorted(entries, key=lambda each: -len(each.calls)):
            if writes := entry.root.state_writes():
                names = listed(dict.fromkeys(f"`{name}`" for name in writes.values()))
                yield entry.finding(
                    writes,
                    severity="error" if crash else "warning",
                    message=(
                        f"Threads share {entry.graph.name}, and each call writes its {names}. "
                        f"{counted(len(calls), 'call')} overlapped, and mixed their states.{crash}"
                    ),
                    remedy=(
                        "Give each thread or request its own copy of the model, or pass the state "
                        "in and out. A lock must cover a whole request, and not just one call."
                    ),
                    calls=tuple(call.key for call in calls[:2]),
                )
                break


def _overlapping(run: Run) -> dict[int | None, list[Call]]:
    """By graph, the calls that began before another had ended, and those others."""
    own = [call for call in run.calls if call.origin == "script"]
    found: dict[int | None, dict[int, Call]] = {}
    own.sort(key=lambda call: (call.graph or 0, call.started))
    for graph, calls in itertools.groupby(own, key=lambda call: call.graph):
        for first, second in itertools.pairwise(calls):
            if second.started < first.started + first.seconds:
                found.setdefault(graph, {}).update({first.id: first, second.id: second})
    return {graph: list(calls.values()) for graph, calls in found.items()}


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return "no calls that write state overlapped" if after.graphs and after.calls else ""


RULE = Rule(find, needs_graphs=True, proof=_proof, explains_errors=True)
