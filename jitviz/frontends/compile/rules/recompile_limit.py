"""A function has used up its recompilations, 8 by default, so its later calls run eagerly.

torch logs one warning and then says nothing. The calls after it look quick, since they no longer
compile, but they are not compiled either. With `fullgraph=True` the call raises instead.

Raising the limit helps only if the variants come to an end, so a diagnosis tries that last.

Hits the limit in call 9:

```python
for step in range(20):
    model.step = step
    model(x)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import counted
from jitviz.frontends.compile import findings, quoted
from jitviz.frontends.compile.edits.keywords import giving_up, option
from jitviz.frontends.compile.recompiles import Recompiles, edits_for, recompiles_in
from jitviz.frontends.compile.rules.recompilation import fewer_graphs
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.compilation import Compilation
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedRecompile
from jitviz.record.run import Run
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_HIGHER_LIMIT = 64


def find(case: Case) -> Iterator[Finding]:
    found = [_finding(case, each, group) for each, group in _limits(case.run)]
    yield from {each.location: each for each in reversed(found)}.values()


def find_in_a_report(case: Case) -> Iterator[Finding]:
    groups = {hit: group for group, hit in quoted.recompiles_in(case.run) if hit}
    hits = {each.site: each for each in case.run.observed(QuotedRecompile)[::-1] if each.limit}
    for hit in hits.values():
        group = groups.get(hit)
        why, advice = quoted.why(group, case.run) if group else ("", quoted.LOG_THE_GUARDS)
        because = f", because {group.change}. {why}" if group else "."
        outcome = "The call raises." if case.run.failure else "From there on it runs in eager mode."
        finding = Finding(
            severity="error" if case.run.failure else "warning",
            message=f"{hit.function} hits the limit of {hit.limit} compilations{because} {outcome}",
            remedy=advice,
        )
        yield quoted.placed(case, finding, group) if group else case.at_line(finding, hit.site)


def _limits(run: Run) -> Iterator[tuple[Compilation, Recompiles | None]]:
    """The first of each function, with what recompiled it most often."""
    hits = {
        c.start.frame: c for c in reversed(findings.own_compilations(run)) if c.limit and c.start
    }
    groups = recompiles_in(run)
    for frame, hit in reversed(hits.items()):
        yield hit, next((each for each in groups if each.frame == frame), None)


def _finding(case: Case, hit: Compilation, group: Recompiles | None) -> Finding:
    call, limit = hit.call, hit.limit.limit if hit.limit else 0
    why, advice = group.why(case.run) if group else ("", "")
    because = f", because {group.because}. {why}" if group else "."
    if group and len({each.call.callable for each in group.compilations}) > limit // 2:
        because = (
            f", because {group.change} from one module to the next. Modules of one class share "
            "their limit."
        )
        advice = "Compile the model as a whole, or raise torch._dynamo.config.recompile_limit."
    later = sum(
        each.origin == "script" and each.id >= call.id
        for each in case.run.calls
        if each.callable == call.callable
    )
    outcome = (
        "The call raises."
        if call.raised
        else f"From there on it silently runs in eager mode: {counted(later, 'call')} here."
    )
    finding = Finding(
        severity="error" if call.raised else "warning",
        message=f"{sentence(call)} hits the limit of {limit} compilations{because} {outcome}",
        remedy=advice,
        module=group.module if group else None,
        evidence=group.evidence() if group else "",
        calls=findings.keys_of([*(group.compilations if group else ()), hit]),
    )
    site = group.site(case) if group else None
    return findings.placed(case, finding, site, call)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    run = case.run
    yield from quoted.edits_at(case, finding, draft)
    for hit, group in _limits(run):
        if hit.call.key in finding.calls:
            yield from edits_for(group, run, draft) if group else ()
            # Otherwise each further call would only compile once more.
            are_few = (group and group.is_about_size_one) or _come_back(run, hit)
            if hit.call.raised or hit.call.index == 1 or are_few:
                line = f"torch._dynamo.config.recompile_limit = {_HIGHER_LIMIT}"
                yield option(draft, run, line, "Each variant is still compiled.")
            if hit.call.raised:
                yield from giving_up(draft, run, [hit.call.callable], "Dynamo")


def _come_back(run: Run, hit: Compilation) -> bool:
    """Whether the variants may be a fixed set: there are calls enough, and their inputs repeat."""
    calls = findings.own_calls(run, hit.call.callable)
    return 1 < len({call.inputs for call in calls}) <= min(len(calls) // 5, _HIGHER_LIMIT)


RULE = Rule(
    find,
    symptom="stall",
    proof=fewer_graphs,
    edits=_edits,
    explains_errors=True,
    find_in_a_report=find_in_a_report,
)
