"""Compile a loop's body once, in place of the whole loop."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, first_line, locals_of, names_in, nodes_in
from jitviz.record.graph import Site

_SKIP = "@torch.compiler.disable(recursive=False)"
_COST = (
    "The loop now runs in Python and calls a small graph in each turn, which may make a steady "
    "call slower."
)
_LEAVES = (ast.Break, ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)


def edits_for(draft: Draft, site: Site) -> Iterator[Candidate]:
    """Dynamo skips the function with the loop, and still compiles each function that it calls."""
    source = draft.source(site.file)
    loop = source.statement_at(site.line) if source else None
    function = source.enclosing(loop, ast.FunctionDef) if source else None
    if source is None or function is None:
        return
    start = source.text.rfind("\n", 0, source.range_of(function)[0]) + 1
    skip = Edit(source.path, start, start, f"{source.indent_of(function)}{_SKIP}\n")
    if not isinstance(source.parent(function), ast.ClassDef):
        # If this is the compiled function itself, torch.compile takes the decorator off again.
        first = function.body[ast.get_docstring(function) is not None]
        skip = source.before(first, "torch._dynamo.skip_frame()")
    called = (source.dotted(each.func) for each in nodes_in(loop, ast.Call))
    if any(not re.search(r"^torch\.|^range$|\.append$", name) for name in called):
        yield Candidate(
            reason="compiling only what the loop calls", edits=[skip], cost=_COST, is_safe=True
        )
    if isinstance(loop, ast.For | ast.While) and (edits := _as_a_function(source, function, loop)):
        yield Candidate(reason="compiling one turn of the loop", edits=[skip, *edits], cost=_COST)


def _as_a_function(
    source: Source, function: ast.FunctionDef, loop: ast.For | ast.While
) -> list[Edit]:
    body = list(loop.body)
    while body and _grows_a_list(body[-1]):  # its length would recompile the turn
        body.pop()
    if not body or any(isinstance(node, _LEAVES) for each in body for node in ast.walk(each)):
        return []
    own, read, written, always = locals_of(function), set[str](), set[str](), set[str]()
    for statement in body:
        updated = names_in(statement.target) if isinstance(statement, ast.AugAssign) else set()
        read |= (names_in(statement, ast.Load) | updated) - written
        written |= names_in(statement, ast.Store)
        if isinstance(statement, ast.Assign | ast.AugAssign):
            always |= names_in(statement, ast.Store)
    # What only some turns set keeps its earlier value in the others.
    earlier = (node for node in nodes_in(function, ast.Name) if node.lineno < loop.lineno)
    bound = {node.id for node in earlier} | {node.arg for node in nodes_in(function, ast.arg)}
    changing, read = names_in(loop, ast.Store), read | ((written - always) & bound)
    given, results = ", ".join(sorted(read & own & changing)), ", ".join(sorted(written))
    if not results:
        return []
    name = source.new_name("turn", function)
    lines = textwrap.dedent("\n".join(source.lines[first_line(body[0]) - 1 : body[-1].end_lineno]))
    definition = f"def {name}({given}):\n{textwrap.indent(lines, '    ')}\n    return {results}\n"
    call = Edit(
        source.path,
        source.range_of(body[0])[0],
        source.range_of(body[-1])[1],
        f"{results} = {name}({given})",
    )
    return [source.before(loop, definition), call]


def _grows_a_list(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append" | "extend"))):
            return True
    return False
