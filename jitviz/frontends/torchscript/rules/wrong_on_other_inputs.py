"""A trace gives eager's outputs for the script's inputs, and other outputs for inputs unlike them.

`diagnose` [varies a trace's input](diagnosis.md#inputs-unlike-the-example) in one respect at a
time. That section also says which results are warnings, and which are notes.

Wrong for every padded batch, if the example had no padding:

```python
if mask.all():
    return vectors.mean(1)
```

Right for all:

```python
return (vectors * weights).sum(1) / weights.sum(1)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import listed
from jitviz.frontends.torchscript.rules import scripting_instead
from jitviz.record.departure import NotCompared, Variation
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.departures import at_its_place
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    told = {place.identity for place in case.eager.places.values()}
    differing = {each.callable for each in case.eager.differences}
    groups: dict[tuple[str, object], list[Variation]] = {}
    for row in (each for each in case.eager.variations if each.is_wrong):
        # Only the first few were located. The others are taken for more of the same.
        earlier = next((key for key in groups if key[0] == row.callable), (row.callable, None))
        own = "reload" if row.kind == "reload" else row.place and row.place.identity
        groups.setdefault((row.callable, own) if own else earlier, []).append(row)
    for (name, identity), rows in groups.items():
        is_unplaced = identity is None or rows[0].kind == "example"
        if identity not in told and not (name in differing and is_unplaced):
            yield _finding(case, rows)


def _finding(case: Case, rows: list[Variation]) -> Finding:
    silent = (row for row in rows if row.is_silent_or_not_about_size)
    first = next(silent, None) or next((row for row in rows if row.is_a_fault), rows[0])
    takes_one_batch = first.is_a_fault and not first.is_silent_or_not_about_size
    entry = next((each for each in case.entries if each.key == first.graph), None)
    when = f"for {first.label}, ({first.inputs})"
    remedy = "Script the part that depends on the input, or the whole model."
    if first.kind == "reload":
        when, remedy = "once it is saved and loaded", "Ignore this if you never save it."
        if first.place:
            remedy = "Save it before this step, and take the step after loading."
    how = "raises" if first.verdict == "raises" else "is silently wrong"
    lead = f"The trace of {first.callable} raises at another batch size. " * takes_one_batch
    finding = Finding(
        severity="warning" if first.is_a_fault else "note",
        message=f"{lead}{first.callable} {how} {when}: {first.detail.rstrip('.')}.",
        remedy=remedy,
        location=entry.built_at if entry else None,
        evidence="\n".join(f"{row.label}  {row.inputs}\n  {row.detail}" for row in rows),
        settings=scripting_instead.settings(case, entry) if entry and first.is_a_fault else None,
    )
    place = next((row.place for row in (first, *rows) if row.place), None)
    return at_its_place(case, finding, place, first.graph, first.method, not takes_one_batch)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    rows = [row for row in after.observed(Variation) if row.kind not in ("example", "reload")]
    is_unseen = after.observed(NotCompared) or any(row.verdict == "not tried" for row in rows)
    equal = list(dict.fromkeys(row.label for row in rows if row.verdict == "equal"))
    if is_unseen or not equal or any(row.is_a_fault for row in rows):
        return ""
    return f"it gives eager's outputs for {listed(equal)}"


RULE = Rule(find, needs_eager=True, symptom="wrong outputs", proof=_proof)
