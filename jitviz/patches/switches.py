"""Settings as edits of the user's own lines, so that a remedy runs with no override."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from jitviz.facts.declaration import AROUND_CALLS, AT_START
from jitviz.patches.candidates import editors
from jitviz.patches.draft import Draft
from jitviz.patches.imports import first_statement
from jitviz.patches.source import Edit, Source
from jitviz.record.run import Run
from jitviz.record.settings import DECLARED, Settings, call_contexts, overrides
from jitviz.record.span import Span

_MAX_PLACES = 8


def with_switches(draft: Draft, run: Run, settings: Settings) -> Draft | None:
    """The draft that `run` ran, edited to do what the settings do. None if it cannot be."""
    edits = switch_edits(draft, run, settings)
    costs = (DECLARED[name].cost(value) for name, value in overrides(settings).items())
    return draft.with_edits(edits, costs) if edits else None


def switch_edits(draft: Draft, run: Run, settings: Settings) -> list[Edit] | None:
    script = draft.source(draft.script)
    if script is None or not script.tree.body:
        return None
    edits: list[Edit] = []
    lines: list[str] = []
    for name, value in overrides(settings).items():
        declared = DECLARED[name]
        is_flag = declared.applied == AROUND_CALLS and not declared.is_context
        if declared.applied == AT_START or (is_flag and name != "grad_first"):
            lines += declared.code(value).splitlines()
    for editor in editors():
        own = editor.switch_edits(draft, run, settings)
        if own is None:
            return None
        edits += own
    contexts = call_contexts(settings)
    if settings.grad_first:
        counter = script.new_name("call_numbers")
        lines.append(f"{counter} = itertools.count(1)")
        is_early = f"next({counter}) <= {settings.grad_first}"
        contexts.append(f"torch.set_grad_enabled({is_early} or torch.is_grad_enabled())")
    places = places_of(draft, (call for call in run.calls if call.origin != "repeat"))
    if contexts and places and len(places) <= _MAX_PLACES and run.outcome == "finished":
        header = f"with {', '.join(contexts)}:"
        edits += [edit for source, statement in places for edit in source.within(statement, header)]
    elif contexts:  # some of the calls were not seen, or are not the user's
        if settings.grad_first:
            return None
        stack = script.new_name("for_all_calls")
        lines += [f"{stack} = contextlib.ExitStack()"]
        lines += [f"{stack}.enter_context({each})" for each in contexts]
    if lines:
        edits += at_start(script, lines, run)
    return edits


def places_of(draft: Draft, spans: Iterable[Span]) -> list[tuple[Source, ast.stmt]]:
    """The outermost statements that made them. Empty if one of them cannot be edited."""
    found: dict[ast.stmt, Source] = {}
    for site in {span.location for span in spans}:
        source = draft.source(site.file) if site else None
        statement = source.statement_at(site.line) if source and site else None
        if source is None or statement is None or not source.is_editable:
            return []
        found[source.without_elif(statement)] = source
    return [
        (source, statement)
        for statement, source in sorted(found.items(), key=lambda each: each[0].lineno)
        if sum(each in found for each in source.ancestors(statement)) == 1
    ]


def own_switches(source: Source, line: str) -> list[Edit]:
    """Where the file sets what that line sets, the edits that make it say the same."""
    wanted = ast.parse(line).body
    return [
        source.replace(each, ast.unparse(wanted[0]))
        for each in source.nodes(ast.stmt)
        if wanted and _what_is_set(source, each) == _what_is_set(source, wanted[0]) != ""
    ]


def _what_is_set(source: Source, statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Attribute):
        return source.dotted(statement.targets[0])
    call = statement.value if isinstance(statement, ast.Expr) else None
    return source.dotted(call.func) if isinstance(call, ast.Call) else ""


def at_start(script: Source, lines: list[str], run: Run) -> Iterator[Edit]:
    new = []
    for line in lines:
        own = own_switches(script, line)
        yield from own
        new += [] if own else [line]
    if all(line.startswith("#") for line in new):
        return
    body = script.tree.body
    position = body.index(first_statement(script))
    is_import = [isinstance(each, ast.Import | ast.ImportFrom) for each in body]
    of_torch = (
        at for at, each in enumerate(body) if is_import[at] and "torch" in script.code(each)
    )
    position = next(of_torch, position - 1) + 1
    # The user's modules may compile as they are imported.
    is_alone = all(span.location and span.location.file == script.path for span in run.spans)
    while is_alone and position < len(body) and is_import[position]:
        position += 1
    made = {ast.unparse(each) for at, each in enumerate(body[:position]) if is_import[at]}
    new = [line for line in new if line not in made]
    if position:
        yield script.after(body[position - 1], "\n" + "\n".join(new))
    else:
        yield script.before(body[0], "\n".join(new))
