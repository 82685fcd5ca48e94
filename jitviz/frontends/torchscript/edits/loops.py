"""Edits that end torch 1.0's endless analysis of a loop.

It hangs on a value that requires grad going in, and not coming out. That release's graphs have no
line numbers, so the loop is found in the source by the variable's name.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from jitviz.patches.candidates import Candidate, Evidence
from jitviz.patches.draft import Draft
from jitviz.patches.edits.rewrites import out_of_place
from jitviz.patches.edits.spots import Spot, UserCode
from jitviz.patches.source import Source, assignments_to, names_in, nodes_in
from jitviz.record.finding import Finding
from jitviz.record.observation import FileRead
from jitviz.record.run import Run
from jitviz.record.stand_in import cpu_stood_in

_MAX_LOOPS = 3


def edits_for(draft: Draft, run: Run, faults: Sequence[Finding]) -> Iterator[Candidate]:
    for finding in (each for each in faults if each.rule == "loop-grad-mismatch"):
        said = re.search(r"(?:type of|, ) ?([\w, ]+?) (?:requires grad )?going in", finding.message)
        names = re.findall(r"\w+", said[1].replace(" and ", " ")) if said else []
        paths = dict.fromkeys([draft.script, *(each.path for each in run.observed(FileRead))])
        loops = [
            (source, loop, carried)
            for source in filter(None, map(draft.source, paths))
            for loop in source.nodes(ast.stmt)
            if isinstance(loop, ast.For | ast.While) and source.enclosing(loop, ast.FunctionDef)
            if (carried := [name for name in names if name in names_in(loop, ast.Store)])
        ]
        for source, loop, carried in loops[:_MAX_LOOPS]:
            spot = Spot(UserCode(Evidence(run, draft)), source, loop)
            earlier = source.range_of(loop)[0]
            edits = [e for name in carried for e in out_of_place(spot, name) if e.end <= earlier]
            if edits:  # torch 1.0 takes the result of any operator in place to require grad
                yield Candidate(reason="an operator that is not in place", edits=edits)
            yield from _with_literal_dtypes(source, loop, carried, run)
            lines = "\n".join(f"{name} = {name}.detach()" for name in carried)
            yield Candidate(
                reason="detaching before the loop",
                edits=[source.before(loop, lines)],
                cost=f"No gradient flows into the first value of {', '.join(carried)}.",
            )


def _with_literal_dtypes(
    source: Source, loop: ast.stmt, names: list[str], run: Run
) -> Iterator[Candidate]:
    """torch 1.0 takes a tensor to require grad if `dtype=x.dtype` or `x.device` hides its type."""
    function = source.enclosing(loop, ast.FunctionDef)
    firsts = (each for name in names for each in assignments_to(name, function))
    calls = [c for each in firsts if each.lineno < loop.lineno for c in nodes_in(each, ast.Call)]
    stuck = run.unfinished.as_call if run.unfinished else None
    if function is None or stuck is None:
        return
    parameters = [each.arg for each in function.args.args if each.arg != "self"]
    given = dict(zip(parameters, stuck.inputs, strict=False))

    def is_on_the_cpu(device: str | None) -> bool:
        return device == "cpu" and not cpu_stood_in(run)

    edits = []
    for call in calls:
        arguments = [source.code(each) for each in call.args]
        for keyword in call.keywords:
            value = keyword.value
            owner = source.code(value.value) if isinstance(value, ast.Attribute) else ""
            summary = given.get(owner)
            if summary and keyword.arg == "dtype" and summary.dtype:
                arguments.append(f"dtype=torch.{summary.dtype}")
            elif not (keyword.arg == "device" and summary and is_on_the_cpu(summary.device)):
                arguments.append(source.code(keyword))
        if arguments != [source.code(each) for each in (*call.args, *call.keywords)]:
            edits.append(source.replace(call, f"{source.code(call.func)}({', '.join(arguments)})"))
    if edits:
        cost = "The first value has this dtype and device for every input."
        yield Candidate(reason="a literal type", edits=edits, cost=cost)
