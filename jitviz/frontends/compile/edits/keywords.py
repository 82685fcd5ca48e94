"""Edits of the torch.compile calls themselves, and of the compiler's options."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from jitviz.patches.candidates import Candidate, Editor
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, nodes_in
from jitviz.patches.switches import at_start
from jitviz.record.compilation import Compiled
from jitviz.record.run import Run
from jitviz.record.settings import Settings

_INDUCTORS = ("mode", "options")
_LAST_RESORT = "This is the last resort:"


class CompileEditor(Editor):
    def switch_edits(self, draft: Draft, run: Run, settings: Settings) -> list[Edit] | None:
        values = {
            "backend": settings.backend and f'"{settings.backend}"',
            "dynamic": settings.dynamic,
        }
        wanted = {name: str(value) for name, value in values.items() if value is not None}
        return (with_keywords(draft, run, None, **wanted) or None) if wanted else []


def option(draft: Draft, run: Run, line: str, cost: str = "") -> Candidate:
    """A line such as `torch._dynamo.config.allow_rnn = True`, below the script's imports."""
    script = draft.source(draft.script)
    # Unlike Dynamo's and Inductor's, this one is not imported when it is first named.
    lines = ["import torch._functorch.config", line] if "._functorch." in line else [line]
    is_there = script is None or any(each.strip() == line for each in script.lines)
    return Candidate(
        reason=line.partition("config.")[2].replace(" = ", "="),
        edits=[] if is_there or script is None else list(at_start(script, lines, run)),
        cost=f"The option holds for everything that the script compiles. {cost}".strip(),
    )


def keyword(draft: Draft, run: Run, names: Collection[str], cost: str, **values: str) -> Candidate:
    """For the callables with those names."""
    reason = ", ".join(f"{name}={value}" for name, value in values.items())
    edits = with_keywords(draft, run, names, **values)
    gives_up = "The model is no longer one graph." if values.get("fullgraph") == "False" else ""
    return Candidate(reason=reason, edits=edits, cost=cost, gives_up=gives_up)


def in_place(draft: Draft, run: Run) -> Candidate:
    """`model.compile()` for each `torch.compile(model)` that is assigned to a name."""
    edits = []
    for site in filter(None, {each.site for each in run.observed(Compiled)}):
        source = draft.source(site.file)
        match statement := source.statement_at(site.line) if source else None:
            case ast.Assign(targets=[target], value=ast.Call(args=[module]) as call) if source:
                name, given = source.code(target), ", ".join(map(source.code, call.keywords))
                lines = [] if name == source.code(module) else [f"{name} = {source.code(module)}"]
                code = "\n".join([*lines, f"{name}.compile({given})"])
                edits.append(source.instead_of(statement, code))
    return Candidate(
        reason=".compile() in place of torch.compile", edits=edits, changes_outputs=True
    )


def giving_up(draft: Draft, run: Run, names: Collection[str], stage: str) -> Iterator[Candidate]:
    """Each stops before the stage at fault, or earlier still."""
    ways = {
        "Inductor": ("backend", '"aot_eager"', "no kernels are generated"),
        "AOTAutograd": ("backend", '"eager"', "nothing is optimized"),
        "Dynamo": ("disable", "True", "nothing is compiled"),
    }
    for name, value, loss in list(ways.values())[list(ways).index(stage) if stage in ways else 1 :]:
        yield Candidate(
            reason=f"giving up on compiling ({name}={value})",
            edits=with_keywords(draft, run, names, **{name: value}),
            cost=f"{_LAST_RESORT} {loss}, so the model is no faster than in eager mode.",
            gives_up=f"With {name}={value}, {loss}.",
        )


def with_keywords(
    draft: Draft, run: Run, names: Collection[str] | None, **values: str
) -> list[Edit]:
    """Empty if one of those torch.compile calls cannot be edited."""
    edits: list[Edit] = []
    own = (each for each in run.observed(Compiled) if not names or each.callable in names)
    for site in {each.site for each in own}:
        source = draft.source(site.file) if site else None
        found = _compile_at(source, site.line) if source and site and source.is_editable else None
        if source is None or found is None:
            return []
        edits += _with(source, found, values)
    return edits


def _with(source: Source, node: ast.expr, values: dict[str, str]) -> Iterator[Edit]:
    if not isinstance(node, ast.Call):  # a bare decorator
        yield source.append(node, f"({', '.join(map('='.join, values.items()))})")
        return
    given = {each.arg: each for each in node.keywords}
    drops = _INDUCTORS if values.get("backend", '"inductor"') != '"inductor"' else ()
    changed = {**{name: "None" for name in drops if name in given}, **values}
    if not node.args and not node.keywords:
        yield source.replace(
            node, f"{source.code(node.func)}({', '.join(map('='.join, changed.items()))})"
        )
        return
    yield from (source.with_keyword(node, name, value) for name, value in changed.items())


def _compile_at(source: Source, line: int) -> ast.expr | None:
    statement = source.statement_at(line)
    is_a_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    parts = statement.decorator_list if is_a_definition else [statement]  # type: ignore[union-attr]
    for part in parts:
        for node in nodes_in(part, ast.expr):
            name = source.dotted(node.func if isinstance(node, ast.Call) else node)
            is_called = isinstance(node, ast.Call) or node is part
            if is_called and name.endswith(".compile") and name != "re.compile":
                return node
    return None
