"""Trace what cannot be scripted, and script what cannot be traced."""

from __future__ import annotations

import ast

from jitviz.frontends.torchscript.edits.build_calls import BuildCall, build_call
from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.frontends.torchscript.edits.trace_wrapper import (
    as_a_tuple,
    calls_of,
    eager_call,
    traced,
)
from jitviz.patches.candidates import Candidate

_BAKES = (
    "A trace keeps only what its example did: the branches that it took, its loop counts, its "
    "training mode, and sizes that Python read as numbers."
)


def traced_instead(problem: Problem) -> Candidate | None:
    build, call = problem.build, eager_call(problem)
    if build is None or call is None or not all(each.code for each in call.traced):
        return None
    # The script's own inputs make the best example, where they exist by then.
    own = next(
        (each for each in calls_of(build) if call.location and each.lineno == call.location[1]),
        None,
    )
    given = dict(zip((each.name for each in call.arguments), own.args, strict=False)) if own else {}
    given |= {each.arg or "": each.value for each in own.keywords} if own else {}
    spread = _made_before(build, given.get(""))  # as in compiled(**inputs)
    example: list[str] = []
    for each in call.traced:
        code = _made_before(build, given.get(each.name))
        code = code or (f'{spread}["{each.name}"]' if spread and each.name not in given else "")
        # The tracer takes one tensor that is given twice for one input, and ignores the other.
        is_repeated = code in example and each.code.startswith("torch.")
        example.append(f"{code}.clone()" if code and is_repeated else code or each.code)
    whole = own.args[0] if own and len(own.args) == 1 and not own.keywords else None
    is_whole = isinstance(whole, ast.Starred) and call.traced == call.arguments
    name = _made_before(build, getattr(whole, "value", None)) if is_whole else ""
    edits, cost = traced(problem, build, call, name or as_a_tuple(example))
    cost, gives_up = f"{_BAKES} {cost}".strip(), "The model is traced, and not scripted."
    way = Candidate(reason="tracing instead", edits=edits, cost=cost, gives_up=gives_up)
    return way if edits else None


def _made_before(build: BuildCall, value: ast.expr | None) -> str:
    """Its name, if it is a variable that is set once, above the build."""
    name = value.id if isinstance(value, ast.Name) else ""
    source = build.source
    scopes = None, source.enclosing(build.call, ast.FunctionDef)
    made = [
        each
        for each in source.nodes(ast.Name)
        if each.id == name
        and isinstance(each.ctx, ast.Store)
        and source.enclosing(each, ast.FunctionDef) in scopes
    ]
    return name if len(made) == 1 and made[0].lineno < build.statement.lineno else ""


def scripted_instead(problem: Problem) -> Candidate | None:
    traces = [each for each in problem.evidence.run.builds if each.kind == "trace"]
    build = build_call(problem.draft, traces[-1]) if traces else None
    if build is None or isinstance(build.subject, ast.Lambda):
        return None
    # It drops the example, and so any random numbers that were drawn for that.
    edit = build.source.replace(build.call, f"{build.named('script')}({build.module})")
    return Candidate(reason="scripting instead", edits=[edit], changes_outputs=True)
