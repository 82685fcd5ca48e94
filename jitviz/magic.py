"""`%%jitviz`: replay a cell as a script of its own."""

from __future__ import annotations

import ast
import builtins
import re
import shlex
import symtable
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from jitviz.common.source_text import parsed
from jitviz.display import open_workbench
from jitviz.errors import JitvizError
from jitviz.patches.source import names_in, nodes_in
from jitviz.request import Request
from jitviz.run_options import read_run_options, run_options
from jitviz.subjects.pasted import tidied
from jitviz.subjects.replayable import Cell, Script
from jitviz.subjects.targets import Target

if TYPE_CHECKING:
    from jitviz.widgets.workbench import Workbench


@click.command(add_help_option=False)
@run_options
def _cell_line(**given: Any) -> None:
    """The options of the %%jitviz line. This command is only parsed, and never run."""


def run_cell(line: str, cell: str, notebook: Mapping[str, object]) -> Workbench:
    try:
        given = _cell_line.make_context("%%jitviz", shlex.split(line)).params
    except (click.ClickException, ValueError) as error:
        reason = error.format_message() if isinstance(error, click.ClickException) else error
        raise JitvizError(f"The %%jitviz line cannot be read: {reason}") from error
    # The empty line stands for the %%jitviz line, so that line numbers are the cell's own.
    source = "\n" + cell
    plain = tidied(source, "the cell")
    script: Script
    if borrowed := _borrowed_by(plain.source, notebook):
        from jitviz.subjects.notebook_cell import NotebookCell

        script = NotebookCell(plain, given["argv"], notebook, borrowed)
    else:
        script = Cell(source, given["argv"])
    return open_workbench(Request(Target(script), *read_run_options(given)))


def _borrowed_by(source: str, notebook: Mapping[str, object]) -> list[str]:
    """The notebook's names that the cell uses before it gives them a value."""
    try:
        tables = list(_tables(symtable.symtable(source, "cell.py", "exec")))
    except SyntaxError as error:
        raise JitvizError(
            f"Line {error.lineno} of the cell is not plain Python: {error.msg}."
        ) from error
    if re.search(r"\bimport\s*\*", source):
        return []  # any name might come from there; the run will name one that does not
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
        if name in notebook and not hasattr(builtins, name) and not name.startswith("__")
    )


def _read_first(source: str) -> set[str]:
    """As `net` is in `net = torch.jit.script(net)`."""
    found: set[str] = set()
    seen: set[str] = set()
    for statement in parsed(source).body:
        if isinstance(statement, ast.Assign):
            inner = {each.arg for each in nodes_in(statement, ast.arg)}
            found |= names_in(statement.value) - names_in(statement.value, ast.Store) - inner - seen
        seen |= {*re.findall(r"\w+", ast.unparse(statement))}
    return found


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
