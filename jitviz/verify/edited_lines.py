"""Whether the edited lines were tried: each has to run, and a test has to go both ways."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jitviz.common.units import counted
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, nodes_in
from jitviz.record.compilation import Compiled
from jitviz.record.run import Run
from jitviz.record.verification import Check

NAME = "edited lines"
_NUMBER = re.compile(r":\s*(int|float|bool)\b")


@dataclass(frozen=True)
class LinesRun:
    """What the original ran in those calls for which the patched script gave the same."""

    KIND: ClassVar = "lines run"
    lines: list[tuple[str, int]]
    one_way: list[tuple[str, int]]
    both_ways: list[tuple[str, int]]


class EditedLine(NamedTuple):
    path: str
    lines: range
    """Of a statement in the original, without the blocks inside it."""
    text: str
    branches: bool


def edited_lines(
    draft: Draft, edits: Iterable[Edit], original: Draft, baseline: Run
) -> Iterator[EditedLine]:
    """`edits` are of `draft`. What builds or drives the model is left out: that ran anyway."""
    sites = [span.location for span in (*baseline.calls[:1000], *baseline.other_spans)]
    sites += [compiled.site for compiled in baseline.observed(Compiled)]
    driving = {(os.path.realpath(site.file), site.line) for site in sites if site}
    for edit in edits:
        here, source = draft.source(edit.path), original.source(edit.path)
        if here is None or source is None:
            continue
        adds_lines = edit.start == edit.end and "\n" in edit.text
        first, last = (here.text.count("\n", 0, at) + 1 for at in (edit.start, edit.end))
        for number in range(first, last + 1):
            statement = source.statement_at(draft.line_in(original, edit.path, number))
            if isinstance(statement, ast.FunctionDef):  # its signature, or a new one above it
                statement = None if adds_lines else _first_in(statement)
            function = statement and source.enclosing(statement, ast.FunctionDef)
            if not statement or not isinstance(function, ast.FunctionDef):
                continue
            if function.name == "__init__":
                continue
            # In the function that drives the model, only a branch beside the call may not have run.
            branch = source.enclosing(source.parent(statement) or statement, ast.If)
            scope = branch if branch and branch.lineno > function.lineno else function
            body = range(scope.lineno + 1, (scope.end_lineno or 0) + 1)
            if not any(path == source.path and line in body for path, line in driving):
                yield from _of_a_statement(source, statement, adds_lines)


def callers(draft: Draft, edits: Iterable[Edit]) -> Iterator[Edit]:
    """Empty edits at each call that passes a variable to an argument which these make a number.

    TorchScript lets a tensor be passed there too, and converts it only as it runs.
    """
    for edit in edits:
        source = draft.source(edit.path)
        line = source.text.count("\n", 0, edit.start) + 1 if source else 0
        function = source and source.statement_at(line)
        if not source or not isinstance(function, ast.FunctionDef) or not _NUMBER.search(edit.text):
            continue
        names = [argument for argument in function.args.args if argument.arg != "self"]
        before = [a for a in names if source.range_of(a)[0] <= edit.start]
        for call in nodes_in(source.tree, ast.Call) if before else ():
            given = call.args[len(before) - 1 : len(before)]
            given += [keyword.value for keyword in call.keywords if keyword.arg == before[-1].arg]
            is_own = getattr(call.func, "id", getattr(call.func, "attr", "")) == function.name
            if is_own and given and not isinstance(given[0], ast.Constant):
                start = source.range_of(call)[0]
                yield Edit(edit.path, start, start, "\n")


def lines_check(edited: Iterable[EditedLine], run: Run) -> Check:
    seen = next(iter(run.observed(LinesRun)), LinesRun([], [], []))
    ran, one_way, both_ways = (
        {(os.path.realpath(path), line) for path, line in lines}
        for lines in (seen.lines, seen.one_way, seen.both_ways)
    )
    distinct = list(dict.fromkeys(edited))
    for line in distinct:
        own = {(line.path, number) for number in line.lines}
        where = f"line at {os.path.basename(line.path)}:{line.lines[0]}, `{line.text}`,"
        if own.isdisjoint(ran):
            detail = f"The patch bears on the {where} which ran in no call that was compared."
            return Check(NAME, "unchecked", f"{detail} Give the model an input that reaches it.")
        if line.branches and (own & one_way or own.isdisjoint(both_ways)):
            detail = f"The edited {where} went only one way in the calls that were compared."
            return Check(
                NAME, "unchecked", f"{detail} Give the model an input that takes the other."
            )
    ways = ", both ways where it branches" if any(line.branches for line in distinct) else ""
    return Check(NAME, "passed", f"{counted(len(distinct), 'edited line')} ran{ways}.")


def _first_in(function: ast.FunctionDef) -> ast.stmt:
    has_more = ast.get_docstring(function) is not None and len(function.body) > 1
    return function.body[int(has_more)]


def _of_a_statement(source: Source, statement: ast.stmt, is_kept: bool) -> Iterator[EditedLine]:
    """No call that is compared can run a `raise`."""
    if isinstance(statement, ast.Raise | ast.Pass):
        return
    inner = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.stmt)]
    own = [e for e in nodes_in(statement, ast.expr) if source.enclosing(e, ast.stmt) is statement]
    last = max([statement.lineno, *(node.end_lineno or 0 for node in own)])
    is_a_check = isinstance(statement, ast.Assert) or any(isinstance(s, ast.Raise) for s in inner)
    chooses = isinstance(statement, ast.If) or any(isinstance(node, ast.IfExp) for node in own)
    text = source.lines[statement.lineno - 1].strip()
    yield EditedLine(
        source.path,
        range(statement.lineno, last + 1),
        text if len(text) <= 60 else text[:60] + "…",
        chooses and not is_a_check and not is_kept,
    )
