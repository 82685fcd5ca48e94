"""State that a module keeps between calls holds on to autograd's history of all of them.

With grad on, a value that requires grad and is made from the state's old value chains each call to
the one before, so memory grows without end. A list that such values are appended to does the same.

`check` warns of it from the graph alone. In a replay it is a note, since `memory-growth` measures
it, and nothing if the script takes a backward pass or calls the model with grad off.

Holds on:

```python
self.state = self.cell(x, self.state)
```

Does not:

```python
self.state = self.cell(x, self.state.detach())
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import listed
from jitviz.graph.frames import Attribute, Frame, Result, Spot
from jitviz.record.finding import Finding
from jitviz.rules.case import Case
from jitviz.rules.entry import Entry
from jitviz.rules.rule import Rule

_CUTS = ("aten::detach", "prim::data")


def find(case: Case) -> Iterator[Finding]:
    is_a_check = case.position is None or case.run.purpose == "check"
    told = {place for each in case.found for place in each.places}
    for entry in case.entries if not case.run.backward_passes else ():
        writes = entry.root.state_writes() if entry.assumed.grad else {}
        kept = {spot: path for spot, path in writes.items() if _keeps_history(entry, spot, path)}
        if kept and told.isdisjoint(frame.place(node) for frame, node in kept):
            names = listed(dict.fromkeys(f"`{path}`" for path in kept.values()))
            yield entry.finding(
                kept,
                severity="warning" if is_a_check else "note",
                message=(
                    f"With grad on, {names} of {entry.name} holds on to the autograd history of "
                    "every call, so memory will grow with each."
                ),
                remedy="Call it under torch.no_grad(), or detach the state where it is stored.",
            )


def _keeps_history(entry: Entry, spot: Spot, path: str) -> bool:
    frame, node = spot
    stored = node.inputs[1:]
    if not any(entry.flow.is_tensor(frame, v) and entry.flow.flag(frame, v) for v in stored):
        return False
    # A write in place, or an append, builds on the old value by itself.
    return node.kind != "prim::SetAttr" or _is_made_from(path, frame, stored[0])


def _is_made_from(path: str, frame: Frame, value: int) -> bool:
    pending, seen = [(frame, value)], set()
    for at in pending:
        origin = at[0].origin(at[1])
        if isinstance(origin, Attribute) and origin.path == path:
            return True
        if (
            not isinstance(origin, Result)
            or (origin.frame, origin.value) in seen
            or origin.node is None
        ):
            continue
        seen.add((origin.frame, origin.value))
        if origin.node.kind not in _CUTS:
            returns = (each for block in origin.node.blocks for each in block.returns)
            values = origin.frame.method.values
            sources = (*origin.node.inputs, *returns)
            pending += [(origin.frame, each) for each in sources if values[each].holds_tensor]
    return False


RULE = Rule(find, looks_at="graph")
