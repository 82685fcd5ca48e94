"""A steady compiled call is slower than eager mode, or after how many calls compiling pays.

A diagnosis times both on the same inputs, in turns, and takes the quickest of each. It is a warning
if Inductor's code takes 1.5 times as long and 1 ms more. Anything else is a note. The backends
`eager` and `aot_eager` are for debugging and optimize nothing, so they only ever get a note.

Often slower, since its time is all in one library kernel:

```python
torch.compile(nn.Conv2d(3, 8, 3))
```
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from jitviz.common.units import counted, duration
from jitviz.frontends.compile import findings
from jitviz.frontends.compile.edits.keywords import giving_up, keyword
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.compilation import phases_text
from jitviz.record.finding import Finding, is_fault
from jitviz.record.observation import SpeedComparison
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_SLOWER, _MORE_SECONDS = 1.5, 1e-3
_FASTER = 0.9
_SMALL_SECONDS = 2e-4


def find(case: Case) -> Iterator[Finding]:
    told = {name for each in case.found if is_fault(each) for name in findings.names_in(each)}
    own = (
        each
        for each in case.run.observed(SpeedComparison)
        if each.callable in case.calls_by_callable
    )
    found = [
        _finding(case, each)
        for each in sorted(own, key=lambda each: -each.compiled)
        if each.callable not in told
    ]
    yield from [each for each in found if is_fault(each)] or found[:1]


def _finding(case: Case, speed: SpeedComparison) -> Finding:
    name, compiled = speed.callable, findings.options_of(case.run, speed.callable)
    own = [each for each in findings.own_compilations(case.run) if each.call.callable == name]
    seconds, phases = sum(each.span.seconds for each in own), phases_text(own)
    times = (
        f"A steady call{' with its backward pass' if speed.with_backward else ''} takes "
        f"{duration(speed.compiled)}, against {duration(speed.eager)} in "
        "eager mode."
    )
    times += (
        f" Compiling takes {duration(seconds)}{f': {phases}' if ',' in phases else ''}."
        if own
        else ""
    )
    is_for_debugging = compiled.backend in ("eager", "aot_eager", "none")
    is_slower = speed.compiled >= max(_SLOWER * speed.eager, speed.eager + _MORE_SECONDS)
    if speed.compiled <= _FASTER * speed.eager:
        count = math.ceil(seconds / (speed.eager - speed.compiled))
        rounded = round(count, 2 - len(str(count)))
        verdict, advice = (
            f"Compiling {name} pays after about {counted(max(rounded, 1), 'call')}.",
            "",
        )
    elif is_for_debugging:
        verdict, advice = (
            f"Compiling {name} does not pay: the backend {compiled.backend} is for debugging, "
            "and optimizes nothing.",
            "",
        )
    elif is_slower:
        verdict = f"{name} is {speed.compiled / speed.eager:.1f} times slower when it is compiled."
        advice = "Compile only the parts with many small operations, or leave it eager."
    else:
        verdict, advice = f"Compiling {name} does not pay on these inputs.", ""
    if speed.eager < min(speed.compiled, _SMALL_SECONDS) and not is_for_debugging:
        verdict += (
            " There is too little work: each compiled call has a fixed cost, for its guards and "
            "wrappers."
        )
    finding = Finding(
        severity="warning" if advice else "note",
        message=f"{verdict} {times}",
        remedy=advice,
        calls=((name, speed.index),),
    )
    return case.at_line(finding, compiled.site)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    names = findings.names_in(finding)
    if any(findings.options_of(case.run, name).dynamic for name in names):
        yield keyword(
            draft, case.run, names, "Each new size is now compiled anew.", dynamic="False"
        )
    yield from giving_up(draft, case.run, names, "Dynamo")


def _proof(before: Run, after: Run, names: set[str]) -> str:
    own = (each for each in after.observed(SpeedComparison) if each.callable in names)
    return next(
        (
            f"a steady call takes {duration(s.compiled)}, and eager's {duration(s.eager)}"
            for s in own
        ),
        "",
    )


RULE = Rule(
    find,
    symptom="slow calls",
    needs_eager=True,
    proof=_proof,
    edits=_edits,
    a_note_means="harmless",
)
