"""torch.export raised, maybe within torch.onnx.export. The finding has the cause, and the line.

The usual causes are a size that is declared dynamic while the example or the code fixes it, and a
Python branch on a tensor's value.

Raises, since a size of 1 is always fixed:

```python
torch.export.export(model, (torch.zeros(1, 8),), dynamic_shapes=({0: batch},))
```

Does not:

```python
torch.export.export(model, (torch.zeros(2, 8),), dynamic_shapes=({0: batch},))
```
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from jitviz.analysis.errors import OpenError, open_error
from jitviz.frontends.export.edits import classes, programs, ranges, sizes, state
from jitviz.frontends.export.problems import Facts, facts_of, problem_of
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.edits.batched_loops import batched
from jitviz.patches.edits.branches import without_the_branch
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import argument
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


@dataclass(frozen=True)
class Blocker:
    """One that torch's draft_export met."""

    KIND: ClassVar = "export blocker"
    what: str
    site: Site


def find(case: Case) -> Iterator[Finding]:
    if (error := _error_of(case.run)) is None:
        return
    problem, failure = problem_of(case, error), error.failure
    said = [line[:300] for line in failure.message.strip().split("\n") if line.strip()][:3]
    finding = Finding(
        severity="error",
        message=problem.message + (" The script caught that error." if error.is_caught else ""),
        remedy=problem.advice,
        evidence=f"{failure.type}: " + "\n".join(said),
    )
    yield case.at_line(finding, problem.site)
    others = {
        b.site[:2]: b
        for b in case.run.observed(Blocker)
        if problem.site and b.site[:2] != problem.site[:2]
    }
    for blocker in others.values():
        message = f"Behind that error, the export meets {blocker.what}."
        yield case.at_line(Finding(severity="note", message=message), blocker.site)


def _error_of(run: Run) -> OpenError | None:
    error = open_error(run)
    span = error and error.failure.span
    if not (error and span and span.is_an_export) or error.failure.type == "ModuleNotFoundError":
        return None
    # The ONNX exporter may fail after torch.export, and its older form does not run that.
    is_in_onnx = span.kind != "export" and (
        "operator" in error.facts or "strict" not in error.facts
    )
    return None if is_in_onnx else error


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    if (error := _error_of(case.run)) is None or error.failure.span is None:
        return
    problem, export = problem_of(case, error), sizes.export_at(draft, error.failure.span.location)
    code, said = case.code(draft), error.failure.message
    spot = code.at(problem.site)
    if problem.kind == "state":
        yield from state.as_buffers(code)
    elif problem.kind == "number" and spot:
        yield from state.with_checks(spot, said)
    elif problem.kind == "branch":
        yield without_the_branch(draft, problem.site)
    elif problem.kind == "fixed" and problem.site:
        yield from sizes.with_a_free_size(draft, problem.site, problem.size)
        yield from batched(spot) if spot else ()
    if export is None:
        return
    source, call = export
    if problem.kind == "example":
        yield sizes.larger_examples(source, call, problem.axes)
    elif problem.kind == "range":
        yield from ranges.edits_for(source, said)
    elif problem.kind in ("input", "output"):
        yield from classes.registered(Spot(code, *export), problem.name, problem.kind == "input")
        flags = msgspec.convert(error.facts, Facts).flags if problem.kind == "output" else ()
        yield from programs.with_a_flag_off(Spot(code, *export), flags)
    elif problem.kind == "tuple" and (given := argument(call, 1, "args")):
        text = f"tuple({source.code(given)})" if "list" in said else f"({source.code(given)},)"
        yield Candidate(reason="the inputs as a tuple", edits=[source.replace(given, text)])
    elif problem.kind == "other" and error.facts.get("strict"):
        yield Candidate(
            reason="strict=False",
            edits=[source.with_keyword(call, "strict", "False")],
            cost="Python's side effects in forward are then silently dropped.",
        )


def _blocked_at(case: Case, finding: Finding) -> Sequence[Site] | None:
    error = _error_of(case.run)
    problem = error and problem_of(case, error)
    if not error or not problem or problem.kind in ("example", "tuple", "input", "output"):
        return None
    stack = facts_of(case.run, error).whole_stack
    is_in_the_model = problem.site in stack and problem.kind not in ("fixed", "range")
    return stack if is_in_the_model else [*filter(None, [problem.site])]


def exports(before: Run, after: Run, names: set[str]) -> str:
    has_exported = any(build.is_an_export and build.returned for build in after.builds)
    return (
        "it exports, and the script finishes"
        if has_exported and after.outcome == "finished" and not open_error(after)
        else ""
    )


RULE = Rule(
    find,
    symptom="error",
    proof=exports,
    edits=_edits,
    blocked_at=_blocked_at,
    explains_errors=True,
    find_in_a_report=find,
)
