"""`%%jitviz`: replay a cell as a script of its own."""

from __future__ import annotations

import ast
import shlex
import symtable
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from jitviz.common.source_text import parsed
from jitviz.display import open_workbench
from jitviz.errors import JitvizError
from jitviz.graph.notebook_cells import name_of_the_running_cell
from jitviz.request import Request
from jitviz.run_options import read_run_options, run_options
from jitviz.subjects.pasted import tidied
from jitviz.subjects.replayable import Cell, Magic, Script
from jitviz.subjects.reports.fragments import tables_in
from jitviz.subjects.targets import Target

if TYPE_CHECKING:
    from jitviz.widgets.workbench import Workbench


@click.command(add_help_option=False)
@run_options
def _cell_line(**given: Any) -> None:
    """The options of the %%jitviz line. This command is only parsed, and never run."""


_IPYTHONS_OWN = ("open", "exit", "quit")


def run_cell(line: str, cell: str, notebook: Mapping[str, object]) -> Workbench:
    try:
        given = _cell_line.make_context("%%jitviz", shlex.split(line)).params
    except (click.ClickException, ValueError) as error:
        reason = error.format_message() if isinstance(error, click.ClickException) else error
        raise JitvizError(f"The %%jitviz line cannot be read: {reason}") from error
    # The empty line stands for the %%jitviz line, so that line numbers are the cell's own.
    source = "\n" + cell
    plain = tidied(source, "the cell", notebook)
    script: Script
    magic = Magic(name_of_the_running_cell() or "cell", f"%%jitviz {line}".rstrip())
    if borrowed := _borrowed_by(plain.source, notebook):
        from jitviz.subjects.notebook_cell import NotebookCell

        script = NotebookCell(plain, given["argv"], notebook, borrowed, magic)
    else:
        script = Cell(source, given["argv"], magic)
    return open_workbench(Request(Target(script), *read_run_options(given)))


def _borrowed_by(source: str, notebook: Mapping[str, object]) -> list[str]:
    """The notebook's names that the cell uses before it gives them a value."""
    try:
        tables = list(tables_in(symtable.symtable(source, "cell.py", "exec")))
    except SyntaxError as error:
        raise JitvizError(
            f"Line {error.lineno} of the cell is not plain Python: {error.msg}."
        ) from error
    symbols = [
        symbol
        for table in tables
        for symbol in table.get_symbols()
        if table is tables[0] or symbol.is_global()
    ]
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    return sorted(
        name
        for name in {symbol.get_name() for symbol in symbols} - (bound - _read_first(source))
        if name in notebook and name not in _IPYTHONS_OWN and not name.startswith("__")
    )


def _read_first(source: str) -> set[str]:
    """As `net` is in `net = torch.jit.script(net)`."""
    is_read: dict[str, bool] = {}
    for name, reads in _uses(parsed(source)):
        is_read.setdefault(name, reads)
    return {name for name, reads in is_read.items() if reads}


def _uses(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is read, in the order in which the top level runs."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node.id, isinstance(node.ctx, ast.Load)
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0], False
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        yield getattr(node, "name", ""), False
        children = []
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id, True
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) or hasattr(
        node, "generators"
    ):
        children.reverse()
    for child in children:
        yield from _uses(child)
