"""A value that a loop carries requires grad going in, and not coming out. torch 1.0 hangs on that.

Its `PropagateRequiresGrad` pass goes over the loop until the two flags agree, and can only raise
the first. It also takes any tensor whose type it cannot work out to require grad. So an integer
token made by `torch.ones(..., dtype=x.dtype)` is enough, when it comes back as the index of a
`max`; neither `no_grad` nor `detach` helps then. On torch 1.0, jitviz asks torch for those types.

It is an error on torch 1.0 when the call hung, and a warning there until a call has returned. From
torch 1.1, which has the fix, it is a note.

Hangs torch 1.0 when `x` requires grad and `y` does not:

```python
for _ in range(n):
    x = y
```

Does not:

```python
x = x.detach()
for _ in range(n):
    x = y
```
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jitviz.common.units import listed
from jitviz.frontends.torchscript.dialect.text import parse_text
from jitviz.graph.frames import Frame
from jitviz.record.finding import Finding
from jitviz.record.graph import Node
from jitviz.rules.case import Case, keys_of
from jitviz.rules.entry import Entry
from jitviz.rules.rule import Rule

_UNFIXED = "1.0."


class _Mismatch(NamedTuple):
    frame: Frame
    loop: Node
    name: str
    is_untyped: bool
    """Then it only seems to require grad."""


@dataclass(frozen=True)
class TypedGraph:
    """On torch 1.0: a callable's graph after torch's own shape analysis."""

    KIND: ClassVar = "typed graph"
    callable: str
    text: str


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries:
        if mismatches := list(_mismatches(case, entry)):
            yield _finding(case, entry, mismatches)


def _mismatches(case: Case, entry: Entry) -> Iterator[_Mismatch]:
    loops = [(frame, node) for frame, node in entry.nodes if node.kind == "prim::Loop"]
    untyped = _untyped_in_loops(case, entry)
    for number, (frame, loop) in enumerate(loops):
        carried = loop.blocks[0].params[1:] if loop.blocks else ()
        if frame.method.tensor_values.isdisjoint(carried):
            continue
        for value, going_in, coming_out in entry.flow.carried(frame, loop):
            at = carried.index(value)
            seems, stays = untyped[number][at] if len(untyped) == len(loops) else (False, False)
            if (going_in or seems) and coming_out is False and not stays:
                yield _Mismatch(frame, loop, _name(frame, loop, at), not going_in)


def _untyped_in_loops(case: Case, entry: Entry) -> list[list[tuple[bool, bool]]]:
    """For each loop and value that it carries: whether it has no type going in, and coming out."""
    texts = {each.callable: each.text for each in case.run.observed(TypedGraph)}
    if not entry.calls or entry.calls[0].callable not in texts:
        return []
    method = parse_text(texts[entry.calls[0].callable], lambda kind: ()).methods["forward"]
    return [
        [
            (method.values[entering].dtype is None, method.values[leaving].dtype is None)
            for entering, leaving in zip(loop.inputs[2:], loop.blocks[0].returns[1:], strict=False)
        ]
        for loop in method.nodes
        if loop.kind == "prim::Loop"
    ]


def _name(frame: Frame, loop: Node, at: int) -> str:
    values = (*loop.outputs[at : at + 1], loop.inputs[at + 2], loop.blocks[0].returns[at + 1])
    names = [frame.method.values[value].stem for value in values]
    return next((name for name in names if not name.isdigit()), f"%{names[0]}")


def _finding(case: Case, entry: Entry, mismatches: list[_Mismatch]) -> Finding:
    span = case.run.unfinished
    is_unfixed = case.run.environment.get("torch", "").startswith(_UNFIXED)
    has_returned = any(call.returned for call in entry.calls)
    has_hung = is_unfixed and span is not None and span in entry.calls
    names = listed(dict.fromkeys(each.name for each in mismatches))
    if all(each.is_untyped for each in mismatches):
        what = f"torch cannot work out the type of {names} going in, so takes it to require grad"
        remedy = "Make its first value with a literal dtype, and with no operator in place"
    else:
        what, remedy = f"{names} requires grad going in", "Detach it before the loop"
    return entry.finding(
        [(each.frame, each.loop) for each in mismatches],
        severity="error" if has_hung else "warning" if is_unfixed and not has_returned else "note",
        message=(
            f"In a loop of {entry.name}, {what}; coming out, it does not. "
            f"The requires_grad analysis of torch 1.0 never settles on that."
        ),
        remedy=f"{remedy}, or use torch 1.1 or later." if is_unfixed else "torch 1.1 has the fix.",
        calls=keys_of(span) if has_hung else (),
    )


RULE = Rule(find, looks_at="graph")
