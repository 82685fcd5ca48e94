"""torch.compile made no graph at all, so the model runs eagerly, and nothing says so.

The usual causes are a graph break from which Dynamo cannot go on, an error that
`suppress_errors` hides, a compiled model that is never called, and `.compile()`
on a module that has only torch's own layers.

Compiles nothing on torch 2.13:

```python
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
model.compile()
```

Compiles it:

```python
model = torch.compile(model)
```
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.common.units import counted
from jitviz.frontends.compile import findings
from jitviz.frontends.compile.edits.keywords import in_place
from jitviz.frontends.compile.rules import graph_break
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.compilation import Compiled, Unwatched
from jitviz.record.finding import Finding
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


@dataclass(frozen=True)
class SharedGraphs:
    """It compiled nothing itself, because another callable had compiled the same code."""

    KIND: ClassVar = "shared graphs"
    callable: str


@dataclass(frozen=True)
class SwitchedOff:
    """What kept Dynamo out of its first call."""

    KIND: ClassVar = "switched off"
    callable: str
    what: str


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    if run.observed(Unwatched) or run.outcome not in ("finished", "raised"):
        return
    compiling = findings.own_compilations(run)
    excused = {each.call.callable for each in compiling if each.traced or each.limit}
    excused |= {each.callable for each in run.observed(SharedGraphs)}
    found = (
        _finding(case, each)
        for each in run.observed(Compiled)
        if each.callable not in excused and each.backend != "none"
        if any(call.returned for call in findings.own_calls(run, each.callable))
    )
    yield from {each.location: each for each in reversed(list(found))}.values()
    # Where another was called, one with no call of its own may have been a part of that.
    if run.outcome == "finished" and not run.calls and not run.gaps:
        yield from (
            _never_called(case, each)
            for each in run.observed(Compiled)[:1]
            if case.own_site([each.site] if each.site else [])
        )


def _never_called(case: Case, compiled: Compiled) -> Finding:
    if compiled.site and compiled.site.text.startswith("torch.compile("):
        why, advice = (
            "torch.compile returns the compiled model, and this line throws that away.",
            "Assign the result.",
        )
    elif compiled.callable.endswith(".forward"):
        why = (
            "The script goes on with the original module, or calls another method, such as "
            "generate. Only a call of the wrapper itself is compiled."
        )
        advice = (
            "Use model.compile(), which also holds when the module calls itself, or compile that "
            "method."
        )
    else:
        why, advice = (
            "The script may be calling the original function.",
            "Call what torch.compile returns.",
        )
    message = (
        f"{compiled.callable} is given to torch.compile, but the result is never called, so "
        f"nothing is compiled. {why}"
    )
    return case.at_line(Finding(severity="warning", message=message, remedy=advice), compiled.site)


def _finding(case: Case, compiled: Compiled) -> Finding:
    name, site = compiled.callable, compiled.site
    calls = findings.own_calls(case.run, name)
    own = [each for each in findings.own_compilations(case.run) if each.call.callable == name]
    spots = [each for each in graph_break.spots_in(case.run) if each.compilation in own]
    hidden = next((c.left_eager for c in own if c.left_eager and not c.left_eager.is_a_break), None)
    severity, evidence = "warning", ""
    switch = next(
        (each.what for each in case.run.observed(SwitchedOff) if each.callable == name), ""
    )
    if switch:
        site = calls[0].location
        why = f"Its first call runs under {switch}, and Dynamo skips it."
        advice = (
            "Make that call with the uncompiled model: a function that Dynamo has skipped "
            "under a dispatch mode stays skipped."
            if "mode" in switch
            else "Take that out."
        )
    elif hidden:
        site, evidence = case.own_site(hidden.stack) or site, hidden.said
        why, advice = (
            f"The compiler raised {hidden.type}, and suppress_errors hid that.",
            "Set torch._dynamo.config.suppress_errors to False to see the error.",
        )
    elif spots:
        site, evidence = spots[0].site or site, spots[0].found.kind
        why, advice = (
            f"{spots[0].construct.what} stops Dynamo, which cannot go on from there.",
            spots[0].construct.advice,
        )
    elif own:
        severity, why, advice = "note", "It has no tensor operation.", ""
    elif compiled.is_built_in and site and not re.search(r"torch\.compile\b", site.text):
        why, advice = (
            "Dynamo skips torch's own layers when .compile() is called on them.",
            "Use model = torch.compile(model).",
        )
    else:
        why, advice = (
            "Dynamo never looked at it.",
            "Look for torch.compiler.disable on it.",
        )
    finding = Finding(
        severity=severity,  # type: ignore[arg-type]
        message=(
            f"Nothing of {name} is compiled, so it runs eagerly in {counted(len(calls), 'call')}. "
            f"{why}"
        ),
        remedy=advice,
        evidence=evidence,
        calls=(calls[0].key,),
    )
    return case.at_line(finding, site)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    yield from graph_break.edits(case, finding, draft)
    if not finding.calls:
        yield in_place(draft, case.run)
    for site in (
        each.site
        for each in case.run.observed(Compiled)
        if case.location(each.site) == finding.location
    ):
        source = draft.source(site.file) if site else None
        match source.statement_at(site.line) if source and site else None:
            case ast.Expr(
                value=ast.Call(args=[ast.Name() | ast.Attribute() as given_to]) as call
            ) if source:
                assigned = f"{source.code(given_to)} = {source.code(call)}"
                yield Candidate(
                    reason="keeping the result",
                    changes_outputs=True,
                    edits=[source.replace(call, assigned)],
                )
            case ast.Expr(
                value=ast.Call(func=ast.Attribute(attr="compile", value=ast.Name(id=model))) as call
            ) if source:
                given = ", ".join([model, *map(source.code, call.keywords)])
                yield Candidate(
                    reason="torch.compile in place of .compile()",
                    changes_outputs=True,
                    edits=[source.replace(call, f"{model} = torch.compile({given})")],
                    cost="The keys of its state_dict now begin with `_orig_mod.`.",
                )


RULE = Rule(
    find,
    symptom="slow calls",
    proof=graph_break.fewer_breaks,
    edits=_edits,
    blocked_at=graph_break.blocked_at,
)
