"""Replace an operator's `out=`, which makes constants of its sizes, with `copy_`."""

from __future__ import annotations

import ast
import re

from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, nodes_in
from jitviz.record.graph import Site

_COST = (
    "The result is computed first and then copied. Unlike out=, copy_ does not resize its target, "
    "which must already have the result's shape."
)


def has_out_argument(site: Site) -> bool:
    return bool(re.search(r"[(,]\s*out\s*=(?!=)", site.text.partition("#")[0]))


def without_out_argument(draft: Draft, site: Site) -> Candidate:
    source = draft.source(site.file)
    statement = source.statement_at(site.line) if source and source.is_editable else None
    calls = [
        (call, keyword.value)
        for call in nodes_in(statement, ast.Call)
        for keyword in call.keywords
        if keyword.arg == "out" and call.lineno <= site.line <= (call.end_lineno or 0)
    ]
    edits = _copying(source, statement, *calls[0]) if source and statement and calls else []
    return Candidate(reason="copy_ in place of out=", edits=edits, cost=_COST)


def _copying(source: Source, statement: ast.stmt, call: ast.Call, out: ast.expr) -> list[Edit]:
    if not source.dotted(call.func).startswith("torch."):
        return []  # the user's own function may mean anything by `out`
    arguments = [*call.args, *(keyword for keyword in call.keywords if keyword.arg != "out")]
    plain = f"{source.code(call.func)}({', '.join(map(source.code, arguments))})"
    if not isinstance(out, ast.Tuple | ast.List):
        return [source.replace(call, f"{source.operand(out)}.copy_({plain})")]
    results = source.new_name("results", source.enclosing(call, ast.FunctionDef))
    copies = [f"{source.operand(part)}.copy_({results}[{at}])" for at, part in enumerate(out.elts)]
    match statement:
        case ast.Expr(value=value) if value is call:
            lines = copies
        case ast.Assign(targets=[ast.Tuple() as target], value=value) if value is call:
            lines = [f"{source.code(target)} = {', '.join(copies)}"]
        case _:  # the named tuple that it returns may be read by name
            return []
    if (
        not source.lines[statement.lineno - 1]
        .lstrip()
        .startswith(source.code(statement).split("\n")[0])
    ):
        return []  # it follows an `if` or a `;` on its line
    return [source.instead_of(statement, "\n".join([f"{results} = {plain}", *lines]))]
