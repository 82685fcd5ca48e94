"""Compiling takes long, because Dynamo unrolls a Python loop into one large graph.

It is a warning from 20 turns that make 200 operations. A loop over layers does not count. It is
also reported if the run ends while it is still compiling. Any other first call that compiles for a
second or more is a note, with the phases.

Makes a graph with a copy of the cell for each frame:

```python
for frame in frames:
    state = self.cell(frame, state)
```

Compiles the cell once:

```python
model.cell.compile()
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.analysis.endings import as_a_verb
from jitviz.common.units import counted, duration
from jitviz.frontends.compile import findings
from jitviz.frontends.compile.edits import loops
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft, is_installed
from jitviz.record.compilation import Compilation, Loop, phases_text
from jitviz.record.finding import Finding, is_fault
from jitviz.record.observation import SpeedComparison
from jitviz.record.run import Run
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_MANY_TURNS, _MANY_OPERATIONS = 20, 200
_NOTICEABLE_SECONDS = 1.0


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    every = findings.own_compilations(run)
    unrolled = _unrolled(run)
    for each, loop in unrolled:
        finding = Finding(
            severity="warning",
            message=(
                f"Dynamo unrolls this loop {loop.turns:,} times, into a graph of "
                f"{counted(each.traced.operations if each.traced else 0, 'operation')}. "
                f"{_took([each])}"
            ),
            remedy="Compile what the loop calls, and leave the loop to Python.",
            module=each.start.module if each.start else None,
            calls=(each.call.key,),
        )
        yield findings.placed(case, finding, loop.site, each.call)
    stuck = next((each for each in every if not each.span.finished), None)
    if stuck and not unrolled and run.outcome in ("timed-out", "out-of-memory"):
        doing = (
            f"The graph has {counted(stuck.traced.operations, 'operation')}."
            if stuck.traced
            else "Dynamo was still tracing, which takes long where it unrolls a long loop."
        )
        finding = Finding(
            severity="warning",
            message=(
                f"{sentence(stuck.call)} had been compiling {stuck.span.name} for "
                f"{duration(stuck.span.seconds)} when the run {as_a_verb(run.outcome)}. {doing}"
            ),
            remedy="Allow more time, or compile the model's parts one by one.",
            calls=(stuck.call.key,),
        )
        yield case.at_line(
            finding, case.own_site([stuck.start.site] if stuck.start else []) or stuck.call.location
        )
    first = [
        each for each in every if each.span.finished and not each.change and not each.call.raised
    ]
    is_told = unrolled or stuck or run.observed(SpeedComparison) or any(map(is_fault, case.found))
    if not is_told and sum(each.span.seconds for each in first) >= _NOTICEABLE_SECONDS:
        call = max(first, key=lambda each: each.span.seconds).call
        own = [each for each in first if each.call is call]
        yield Finding(
            severity="note",
            message=f"{sentence(call)} waits for the compiler. {_took(own)}",
            location=case.location(call.location),
            calls=(call.key,),
        )


def _unrolled(run: Run) -> list[tuple[Compilation, Loop]]:
    own = ((c, c.traced.loop) for c in findings.own_compilations(run) if c.traced and c.traced.loop)
    large = (
        (c, loop)
        for c, loop in own
        if loop.turns >= _MANY_TURNS and loop.operations >= _MANY_OPERATIONS
    )
    return list(
        {
            loop.site: (c, loop)
            for c, loop in reversed(list(large))
            if not is_installed(loop.site.file)
        }.values()
    )


def _took(compilations: list[Compilation]) -> str:
    seconds, phases = (
        duration(sum(each.span.seconds for each in compilations)),
        phases_text(compilations),
    )
    if not all(each.span.finished for each in compilations):
        return f"It was still compiling after {seconds}."
    return f"Compiling takes {seconds}{f': {phases}' if ',' in phases else ''}."


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    for _, loop in _unrolled(case.run):
        if case.location(loop.site) == finding.location:
            yield from loops.edits_for(draft, loop.site)


def _smaller_graph(before: Run, after: Run, names: set[str]) -> str:
    (was, took), (now, takes) = (
        (
            max((c.traced.operations for c in own if c.traced), default=0),
            sum(c.span.seconds for c in own),
        )
        for own in map(findings.own_compilations, (before, after))
    )
    return (
        f"its largest graph has {counted(now, 'operation')} and compiling takes "
        f"{duration(takes)}, against {was:,} and {duration(took)}"
        if now
        else ""
    )


RULE = Rule(find, symptom="stall", proof=_smaller_graph, edits=_edits, a_note_means="harmless")
