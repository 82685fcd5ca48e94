"""The statements of this process's `__main__`: of a notebook's cells, or of the file that runs."""

from __future__ import annotations

import ast
import linecache
import os
import re
import textwrap
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jitviz.common.source_text import parsed
from jitviz.graph.notebook_cells import in_its_cell
from jitviz.patches.source import first_line
from jitviz.record.graph import CELL_FILE, Site
from jitviz.subjects.stitched import Origin, Piece

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True, eq=False)
class Statement:
    """One that runs in the global scope, even if within an `if` or a `try`."""

    position: int
    origin: Origin
    node: ast.stmt

    @cached_property
    def binds(self) -> set[str]:
        node = self.node
        if isinstance(node, DEFINITIONS):
            return {node.name}
        if isinstance(node, ast.Import | ast.ImportFrom):
            return {each.asname or each.name.partition(".")[0] for each in node.names}
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        return {each.id for each in names if isinstance(each.ctx, ast.Store)}

    @property
    def text(self) -> str:
        piece = self.piece
        if isinstance(piece, str):
            return piece.rstrip("\n")
        return textwrap.dedent(
            "\n".join(self.origin.text.split("\n")[piece.first - 1 : piece.last])
        )

    @property
    def piece(self) -> Piece | str:
        """Its own lines. If it shares them with another statement, it is written out again."""
        node, lines = self.node, self.origin.text.split("\n")
        if isinstance(node, ast.Import) and any(name.name == "jitviz" for name in node.names):
            others = [name for name in node.names if name.name != "jitviz"]  # an export has none
            return ast.unparse(ast.Import(others or node.names)) + "\n"
        last = node.end_lineno or node.lineno
        before = lines[node.lineno - 1].encode()[: node.col_offset].strip()
        after = lines[last - 1].encode()[node.end_col_offset :].strip(b"; \t")
        if before or after[:1] not in (b"", b"#"):
            return ast.unparse(node) + "\n"
        return Piece(self.origin, first_line(node), last)

    def uses(self, skips_init: bool) -> tuple[set[str], set[str]]:
        """The global names that it reads as it runs, and those that its functions read later."""
        now: set[str] = set()
        later: set[str] = set()

        def visit(node: ast.AST, found: set[str], local: frozenset[str]) -> None:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                found.update({node.id} - local)
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            if annotation is not None:  # it may be in quotes
                later.update(re.findall(r"(?<![.\w])\w+", ast.unparse(annotation)))
            body: list[ast.AST] = []
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                body = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
                is_skipped = skips_init and getattr(node, "name", "") == "__init__"
                # A decorator such as torch.jit.script reads the body's names at once.
                is_read_now = node is self.node and getattr(node, "decorator_list", None)
                own = local | _locals_of(node)
                for each in [] if is_skipped else body:
                    visit(each, found if is_read_now else later, own)
            for child in ast.iter_child_nodes(node):
                if child not in body:
                    visit(child, found, local)

        visit(self.node, now, frozenset())
        if getattr(self.node, "decorator_list", None) and not skips_init:
            now |= later
        lines = self.origin.text.split("\n")[self.node.lineno - 1 : self.node.end_lineno]
        for comment in re.findall(r"# type:(.*)", "\n".join(lines)):
            later.update(re.findall(r"(?<![.\w])\w+", comment))
        return now, later


def sets_an_attribute_of(node: ast.stmt) -> str:
    """`Net`, for `Net.forward = forward` or the same with setattr."""
    call = node.value if isinstance(node, ast.Expr) else None
    if isinstance(call, ast.Call) and ast.unparse(call.func) == "setattr" and call.args:
        return ast.unparse(call.args[0])
    targets = node.targets if isinstance(node, ast.Assign) else []
    return next((ast.unparse(t.value) for t in targets if isinstance(t, ast.Attribute)), "")


def only_names_code(node: ast.stmt) -> bool:
    """Whether running it again would only bring a class or a function up to date."""
    is_an_alias = isinstance(node, ast.Assign) and isinstance(node.value, ast.Name)
    return isinstance(node, DEFINITIONS) or is_an_alias or bool(sets_an_attribute_of(node))


def statements_of(namespace: Mapping[str, Any]) -> list[Statement]:
    """In the order in which they ran."""
    found: list[Statement] = []
    for origin in _origins(namespace):
        for node in global_statements(parsed(origin.text)):
            found.append(Statement(len(found), origin, node))
    return found


def _origins(namespace: Mapping[str, Any]) -> Iterator[Origin]:
    file = namespace.get("__file__")
    if isinstance(file, str) and os.path.isfile(file):
        try:
            with tokenize.open(file) as opened:
                yield Origin(os.path.basename(file), opened.read(), os.path.abspath(file), True)
        except (OSError, SyntaxError, UnicodeDecodeError):
            pass  # the definitions are then reported as having no source
    cells = [
        Origin(in_its_cell(Site(name, 0, "-")).file, "".join(linecache.getlines(name)), name)
        for name in list(linecache.cache)
        if re.search(CELL_FILE, name)
    ]
    # A cell that is run again keeps its place in linecache, but gets a new number.
    yield from sorted(cells, key=lambda cell: [*map(int, re.findall(r"\d+", cell.name))])


def global_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        is_a_block = hasattr(child, "body") or hasattr(child, "cases")
        if isinstance(child, ast.stmt) and (isinstance(child, DEFINITIONS) or not is_a_block):
            yield child
        elif not isinstance(child, ast.expr):
            yield from global_statements(child)


def _locals_of(function: ast.AST) -> frozenset[str]:
    nodes = list(ast.walk(function))
    names = {each.arg for each in nodes if isinstance(each, ast.arg)}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return frozenset(names - {name for n in nodes if isinstance(n, ast.Global) for name in n.names})
