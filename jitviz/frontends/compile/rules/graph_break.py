"""Dynamo cannot trace a line, so the compiled code is split there, and Python runs in between.

Nothing is fused across a break, and a break inside a loop leaves the whole function uncompiled.
Breaks with one cause are one finding. One that is asked for, or that is in torch's or another
installed package's own code, is a note, unless an argument of the script chooses that code.

Makes two graphs:

```python
return x / x.max().item()
```

Makes one:

```python
return x / x.max()
```
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitviz.common.units import counted, listed
from jitviz.frontends.compile import findings, quoted
from jitviz.frontends.compile.breaks import Construct, construct_of, edits_for
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft, is_installed, package_of
from jitviz.record.compilation import Break, Compilation, Unwatched
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


class Spot(NamedTuple):
    compilation: Compilation
    found: Break

    @property
    def site(self) -> Site | None:
        """The user's innermost line."""
        return next((each for each in self.found.stack if not is_installed(each.file)), None)

    @property
    def construct(self) -> Construct:
        return construct_of(self.found.kind, self.found.said, self.site)

    @property
    def is_the_users(self) -> bool:
        inside = self.found.inside
        is_an_optimizers = inside is not None and "/torch/optim/" in inside.file.replace("\\", "/")
        is_own_line = self.site is not None and self.site == self.found.stack[0]
        return is_own_line and not is_an_optimizers and not self.construct.is_expected


def spots_in(run: Run) -> list[Spot]:
    """One break in nested calls is met by each of them. The innermost knows its module."""
    failed = {each.span for each in run.observed(findings.CallError) if each.is_the_compilers}
    own = (each for each in findings.own_compilations(run) if each.call.id not in failed)
    if run.is_quoted:
        call = quoted.call_of()
        own = (Compilation(call, call, breaks=[each]) for each in run.observed(Break))
    found: dict[object, Spot] = {}
    for spot in (Spot(each, broken) for each in own for broken in each.breaks):
        key = spot.found.stack[:1] or spot.found.inside, spot.found.kind
        key = (key[0], spot.construct.what) if run.is_quoted else key  # a log tells some twice
        known = found.get(key, spot).found
        if (not known.chosen_at and len(spot.found.stack) < len(known.stack)) or key not in found:
            found[key] = spot
    return list(found.values())


def find(case: Case) -> Iterator[Finding]:
    told = {each.location for each in case.found if each.rule == "nothing-compiled"}
    spots = [each for each in spots_in(case.run) if case.location(each.site) not in told]
    by_cause = defaultdict(list)
    for spot in (each for each in spots if each.is_the_users):
        by_cause[spot.construct].append(spot)
    for construct, own in by_cause.items():
        yield _finding(case, construct, own)
    others = [each for each in spots if not each.is_the_users]
    if chosen := next((s for s in others if s.found.chosen_at and s.construct.advice), None):
        yield _chosen(case, chosen, others)
    elif others:
        call = others[0].compilation.call
        name = "The log" if case.run.is_quoted else call.callable
        note = Finding(
            severity="note",
            message=(
                f"{name} has {counted(len(others), 'graph break')} "
                "that torch or a library makes, or that the code asks for."
            ),
            evidence=_listing(others),
            calls=(call.key,),
        )
        yield findings.placed(case, note, others[0].site, call)


def _finding(case: Case, construct: Construct, spots: list[Spot]) -> Finding:
    first = spots[0].compilation
    every = [c for c in findings.own_compilations(case.run) if c.call.key == first.call.key]
    graphs = sum(bool(each.traced) for each in every)
    skipped = [s.compilation.span.name for s in spots if s.compilation.left_eager]
    message = f"{construct.what} breaks the graph"
    message += f", on {len(spots)} lines" if spots[1:] else ""
    message += (
        f". {first.call.callable} runs as {counted(graphs, 'graph')}, with Python in between."
        if graphs > 1
        else "."
    )
    if skipped:
        message += (
            " Dynamo cannot go on from there, as in a loop, so all of "
            f"{listed(dict.fromkeys(skipped))} runs eagerly."
        )
    finding = Finding(
        severity="warning",
        message=message,
        remedy=construct.advice,
        module=first.start.module if first.start else None,
        evidence=_listing(spots),
        calls=findings.keys_of(each.compilation for each in spots),
    )
    return findings.placed(case, finding, spots[0].site, first.call)


def _chosen(case: Case, spot: Spot, every: list[Spot]) -> Finding:
    inner, name, call = spot.found.stack[0], spot.found.chosen_by, spot.compilation.call
    leads = f" {case.location(spot.site)} leads there." if case.location(spot.site) else ""
    finding = Finding(
        severity="warning",
        message=(
            f"{spot.construct.what} breaks the graph inside {package_of(inner.file)}, at {inner}: "
            f"`{inner.text}`. The argument `{name}` chooses that code.{leads}"
        ),
        remedy=f"Choose another `{name}`, if the model allows it.",
        evidence=_listing(every),
        calls=(call.key,),
    )
    return findings.placed(case, finding, spot.found.chosen_at, call)


def _listing(spots: list[Spot]) -> str:
    places = ((each.found.stack[:1] or (each.found.inside,))[0] for each in spots)
    return "\n".join(
        f"{site or 'torch'}  {each.found.kind}"
        for site, each in zip(places, spots[:12], strict=False)
    )


def edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    for spot in spots_in(case.run):
        if spot.site and case.location(spot.site) == finding.location:
            yield from edits_for(spot.construct, spot.site, case.run, draft)


def blocked_at(case: Case, finding: Finding) -> Sequence[Site] | None:
    own = (s for s in spots_in(case.run) if s.site and case.location(s.site) == finding.location)
    return next((spot.found.stack for spot in own), None)


def fewer_breaks(before: Run, after: Run, names: set[str]) -> str:
    left = sum(each.is_the_users for each in spots_in(after))
    graphs = sum(bool(each.traced) for each in findings.own_compilations(after))
    if not graphs or after.observed(Unwatched):
        return ""
    return (
        f"it compiles {counted(graphs, 'graph')}, with "
        f"{counted(left, 'other break') if left else 'no break'} in your code"
    )


RULE = Rule(
    find,
    proof=fewer_breaks,
    edits=edits,
    blocked_at=blocked_at,
    a_note_means="harmless",
    find_in_a_report=find,
)
