"""A script without its set-up: its definitions, and then its build, on values that were kept.

Every line that stays keeps its number, so an error in it reads as one of the whole script.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from jitviz.patches import built_modules
from jitviz.patches.draft import Draft
from jitviz.patches.source import Source, first_line, names_in, nodes_in

_BUILDS = ("torch.jit.script", "torch.compile", "torch.export.export")
_SETTING = re.compile(r"(torch|os\.environ|sys\.path)\b")
_KEPT = "__set_up__"


def only_build(source: Source) -> ast.Call | None:
    calls = [call for call in source.nodes(ast.Call) if source.dotted(call.func) in _BUILDS]
    return calls[0] if len(calls) == 1 else None


def needed_values(source: Source, build: ast.Call) -> list[str]:
    """The variables that the build and the definitions read."""
    read = names_in(build).union(*(names_in(s, ast.Load) for s in _staying(source, build)))
    others = (s for s in source.tree.body if not isinstance(s, ast.FunctionDef | ast.ClassDef))
    function = source.enclosing(build, ast.FunctionDef)
    own = names_in(function, ast.Store) | {arg.arg for arg in nodes_in(function, ast.arg)}
    variables = set[str]().union(*(names_in(statement, ast.Store) for statement in others))
    return sorted((read & variables) | (names_in(build) & own))


def script_for(source: Source, build: ast.Call, kept: Collection[str]) -> str | None:
    """None if a value that it needs was not kept."""
    needed, staying = needed_values(source, build), _staying(source, build)
    if not {*needed} <= {*kept}:
        return None
    lines, loaded = [""] * len(source.lines), set[str]()

    def loading(names: set[str]) -> list[str]:
        loaded.update(names)
        return [f"{name} = {_KEPT}.value({name!r})" for name in sorted(names)]

    for statement in source.tree.body:
        span = slice(first_line(statement) - 1, statement.end_lineno)
        if statement in staying:
            lines[span] = source.lines[span]
        elif not isinstance(statement, ast.FunctionDef) and statement.lineno < build.lineno:
            names = names_in(statement, ast.Store) & {*needed} - loaded - names_in(build)
            lines[span.start] = lines[span.start] or "; ".join(loading(names))
    if any(statement.lineno > build.lineno for statement in staying):
        return None
    made = ast.unparse(build) + (".module()" if "export" in source.dotted(build.func) else "")
    calls = f"[__made__(*args, **kwargs) for args, kwargs in {_KEPT}.calls()]"
    lines[build.lineno - 1] = "; ".join([*loading({*needed} - loaded), f"__made__ = {made}", calls])
    return "\n".join(lines)


def edits_of_init(before: Draft, after: Draft) -> dict[str, str] | None:
    """What makes kept modules catch up, by `path:Class`. None if an edit bears on the set-up."""
    found = {}
    for path in after.texts:
        old, new = before.source(path), after.source(path)
        assert old is not None and new is not None
        if _set_up_of(old, _building(old)) != _set_up_of(new, _building(old)):
            return None
        inits = {
            kind.name: built_modules.init_of(kind) for kind in nodes_in(old.tree, ast.ClassDef)
        }
        for kind in (kind for kind in nodes_in(new.tree, ast.ClassDef) if kind.name in inits):
            try:
                code = built_modules.catching_up(inits[kind.name], built_modules.init_of(kind))
            except built_modules.NotRepeatable:
                return None
            found[f"{path}:{kind.name}"] = code
    return found


def _staying(source: Source, build: ast.Call) -> list[ast.stmt]:
    """Imports, settings, classes, and the functions that those or the build use."""
    body = [s for s in source.tree.body if not source.is_within(build, s)]
    kinds = ast.Import, ast.ImportFrom, ast.ClassDef
    settings = [s for s in body if _is_a_setting(source, s) and s.lineno < build.lineno]
    found = [*settings, *(statement for statement in body if isinstance(statement, kinds))]
    while True:
        used = names_in(build).union(*map(names_in, found))
        more = [
            s for s in body if isinstance(s, ast.FunctionDef) and s.name in used and s not in found
        ]
        if not more:
            return found
        found += more


def _is_a_setting(source: Source, statement: ast.stmt) -> bool:
    """Such as `torch._dynamo.config.allow_rnn = True`."""
    match statement:
        case ast.Assign(targets=[subject]) | ast.Expr(value=ast.Call(func=subject)):
            is_literal = names_in(statement) <= {*source.imported, "print"}
            return is_literal and _SETTING.match(source.dotted(subject)) is not None
    return False


def _building(source: Source) -> set[str]:
    """The names of the functions that run while modules are built, as far as the text shows."""
    functions = source.nodes(ast.FunctionDef)
    callers: list[ast.AST] = [function for function in functions if function.name == "__init__"]
    callers += [s for s in source.tree.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
    names: set[str] = set()
    for caller in callers:  # which grows
        calls = nodes_in(caller, ast.Call)
        new = {ast.unparse(call.func).rpartition(".")[2] for call in calls} - names - {"__init__"}
        names |= new
        callers += [function for function in functions if function.name in new]
    return names


def _set_up_of(source: Source, building: set[str]) -> list[str]:
    skipped = ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
    body = (s for s in source.tree.body if not isinstance(s, skipped))
    statements = [statement for statement in body if not _is_a_setting(source, statement)]
    statements += [f for f in source.nodes(ast.FunctionDef) if f.name in building]
    return list(map(ast.dump, statements))
