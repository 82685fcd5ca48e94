"""One file's text and syntax tree, and the edits that can be made of its nodes."""

from __future__ import annotations

import ast
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from jitviz.common.source_text import parsed

Node = TypeVar("Node", bound=ast.AST)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Constant)
_MUTATORS = {
    *("add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove"),
    *("reverse", "setdefault", "sort", "update"),
}
_PURE_BUILTINS = {"abs", "bool", "float", "int", "len", "list", "max", "min", "range", "str", "sum"}
_PURE_METHODS = {
    *("abs", "all", "any", "cat", "dim", "format", "get", "item", "items", "keys", "max", "mean"),
    *("min", "norm", "numel", "size", "stack", "std", "sum", "tolist", "values"),
}
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


class Edit(NamedTuple):
    """New text for a range of characters."""

    path: str
    start: int
    end: int
    text: str


class Source:
    def __init__(self, path: str, text: str, is_editable: bool = True) -> None:
        self.path = path
        self.text = text
        self.is_editable = is_editable
        self.tree = parsed(text)
        self.lines = text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    # Finding nodes.

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return nodes_in(self.tree, ast.AST)

    def nodes(self, kind: type[Node]) -> list[Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST | None) -> Iterator[ast.AST]:
        """The node itself first."""
        while node is not None:
            yield node
            node = self.parent(node)

    def is_within(self, node: ast.AST, outer: ast.AST | None) -> bool:
        return any(each is outer for each in self.ancestors(node))

    def enclosing(self, node: ast.AST | None, kind: type[Node]) -> Node | None:
        return next((each for each in self.ancestors(node) if isinstance(each, kind)), None)

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost that covers the line. A decorator's line belongs to its definition."""
        return next(iter(self.statements_at(line)), None)

    def statements_at(self, line: int) -> list[ast.stmt]:
        """Several, where `;` joins them."""
        covering = [
            each
            for each in self.nodes(ast.stmt)
            if first_line(each) <= line <= (each.end_lineno or 0)
        ]
        depths = [len([*self.ancestors(each)]) for each in covering]
        return [each for each, depth in zip(covering, depths, strict=True) if depth == max(depths)]

    def expression_at(self, line: int, column: int, length: int) -> ast.expr | None:
        """The one whose range is most like that range of characters."""
        start = self._starts[line - 1] + column

        def distance(node: ast.expr) -> int:
            first, last = self.range_of(node)
            return abs(first - start) + abs(min(last, self._starts[line] - 1) - start - length)

        on_line = (each for each in nodes_in(self.tree, ast.expr) if each.lineno == line)
        return min(on_line, key=distance, default=None)

    def runs_once(self, node: ast.AST) -> bool:
        """Whether it runs exactly when its statement begins to, and so can move in front of it."""
        statement = self.enclosing(node, ast.stmt)
        if statement is None or isinstance(statement, ast.While):
            return False
        around = [*self.ancestors(node)]
        is_conditional = any(
            isinstance(n, _CONDITIONAL) for n in around[1 : around.index(statement)]
        )
        return not is_conditional and self.without_elif(statement) is statement

    def loops_around(self, node: ast.AST) -> list[ast.For | ast.While]:
        """Those of its own function, innermost first."""
        outer = itertools.takewhile(
            lambda found: not isinstance(found, ast.FunctionDef), self.ancestors(self.parent(node))
        )
        return [loop for loop in outer if isinstance(loop, ast.For | ast.While)]

    def qualified_name(self, node: ast.AST) -> str:
        scopes = (
            each
            for each in self.ancestors(node)
            if isinstance(each, ast.FunctionDef | ast.ClassDef)
        )
        return ".".join(reversed([each.name for each in scopes]))

    @cached_property
    def imported(self) -> dict[str, str]:
        """The dotted name behind each name that an import binds."""
        found = {}
        for node in nodes_in(self.tree, ast.Import):
            for each in node.names:
                first = each.name.partition(".")[0]
                found[each.asname or first] = each.name if each.asname else first
        for source in nodes_in(self.tree, ast.ImportFrom):
            found |= {n.asname or n.name: f"{source.module}.{n.name}" for n in source.names}
        return found

    def dotted(self, node: ast.AST) -> str:
        """Such as `numpy.sqrt` for `np.sqrt`."""
        first, dot, rest = ast.unparse(node).partition(".")
        return self.imported.get(first, first) + dot + rest

    def new_name(self, wanted: str, scope: ast.AST | None = None) -> str:
        """One that is not in use there yet."""
        taken = set(re.findall(r"(?<![.\w])\w+", self.code(scope) if scope else self.text))
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([wanted], numbered) if name not in taken)

    # Their text.

    def range_of(self, node: Any) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(
            node.end_lineno, node.end_col_offset
        )

    def code(self, node: ast.AST) -> str:
        return self.text[slice(*self.range_of(node))]

    def operand(self, node: ast.AST) -> str:
        """Its code, in brackets unless it can stand before a dot."""
        return self.code(node) if isinstance(node, _ATOMS) else f"({self.code(node)})"

    def indent_of(self, node: ast.stmt) -> str:
        line = self.lines[node.lineno - 1]
        return line[: len(line) - len(line.lstrip())]

    @cached_property
    def one_indent(self) -> str:
        indents = (self.indent_of(each) for each in nodes_in(self.tree, ast.stmt))
        return min(filter(None, indents), key=len, default="    ")

    def _offset(self, line: int, byte: int) -> int:
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:byte].decode())

    # Edits. New code is written with four spaces for an indent, and gets the file's own.

    def replace(self, node: ast.AST, text: str) -> Edit:
        return Edit(self.path, *self.range_of(node), text)

    def append(self, node: ast.AST, text: str) -> Edit:
        end = self.range_of(node)[1]
        return Edit(self.path, end, end, text)

    def before(self, statement: ast.stmt, code: str) -> Edit:
        """New statements in the same block, above any comment that belongs to this one."""
        start, indent = self._own_line(statement)
        if start is not None:
            end = self.range_of(statement)[0]
            return Edit(self.path, start, end, f"\n{self._indented(code, indent)}\n{indent}")
        line = first_line(statement) - 1
        while line > 2 and self.lines[line - 1].startswith(indent + "#"):
            line -= 1
        return Edit(
            self.path, self._starts[line], self._starts[line], self._indented(code, indent) + "\n"
        )

    def after(self, statement: ast.stmt, code: str, indent: str | None = None) -> Edit:
        end = self._starts[statement.end_lineno or 0] - 1
        own = self.indent_of(statement) if indent is None else indent
        return Edit(self.path, end, end, "\n" + self._indented(code, own))

    def instead_of(self, statement: ast.stmt, code: str) -> Edit:
        return self.replace(statement, self._indented(code, self.indent_of(statement)).lstrip())

    def within(self, statement: ast.stmt, header: str, last: ast.stmt | None = None) -> list[Edit]:
        """Put it, and those up to `last`, in a new block. Each line of `header` opens one."""
        start, indent = self._own_line(statement)
        at, deeper, opening = self.range_of(statement)[0], "", ""
        for line in header.split("\n"):
            deeper += self.one_indent
            opening += f"{line}\n{indent}{deeper}"
        if start is None:
            first = Edit(self.path, at, at, opening)
        else:
            first = Edit(self.path, start, at, f"\n{indent}{opening}")
        later = range(statement.lineno, (last or statement).end_lineno or 0)
        texts = (each for each in self.nodes(ast.Constant) if isinstance(each.value, str))
        in_text = {n for each in texts for n in range(each.lineno, each.end_lineno or 0)}
        starts = (self._starts[n] for n in later if n not in in_text and self.lines[n].strip())
        return [first, *(Edit(self.path, each, each, deeper) for each in starts)]

    def remove(self, statement: ast.stmt) -> Edit:
        block = self.block_of(statement)
        if len(block) == 1 or self._own_line(statement)[0] is not None:
            return self.replace(statement, "pass")
        return Edit(
            self.path,
            self._starts[first_line(statement) - 1],
            self._starts[statement.end_lineno or 0],
            "",
        )

    def with_keyword(self, call: ast.Call, name: str, value: str) -> Edit:
        if given := next((each for each in call.keywords if each.arg == name), None):
            return self.replace(given.value, value)
        if arguments := [*call.args, *call.keywords]:
            last = max(arguments, key=self.range_of)
            end = self.range_of(call)[1] - 1
            rest = self.text[self.range_of(last)[1] : end]
            if ")" not in rest:  # the last one is in no brackets of its own
                return self.append(last, f", {name}={value}")
            return Edit(
                self.path, end, end, f"{'' if rest.rstrip().endswith(',') else ','} {name}={value}"
            )
        return self.replace(call, f"{self.code(call.func)}({name}={value})")

    def rewritten(self, node: ast.AST, new: Callable[[ast.expr], str | None]) -> str:
        """Its code, with each outermost expression replaced for which `new` gives a text."""
        (position, end), parts = self.range_of(node), []
        for each in sorted(
            nodes_in(node, ast.expr), key=lambda e: (self.range_of(e)[0], -self.range_of(e)[1])
        ):
            first, last = self.range_of(each)
            if first >= position and (text := new(each)) is not None:
                parts += [self.text[position:first], text]
                position = last
        return "".join([*parts, self.text[position:end]])

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.parent(statement)
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        return next((block for block in blocks if statement in block), [statement])

    def without_elif(self, statement: ast.stmt) -> ast.stmt:
        """Itself, or for an `elif` the `if` that it belongs to."""
        parent = self.parent(statement)
        is_elif = self.code(statement).startswith("elif")
        return self.without_elif(parent) if is_elif and isinstance(parent, ast.If) else statement

    def top_level(self, node: ast.AST) -> ast.stmt:
        return [each for each in self.ancestors(node) if isinstance(each, ast.stmt)][-1]

    def _own_line(self, statement: ast.stmt) -> tuple[int | None, str]:
        """Where to break the line if something precedes it there, and the indent that it needs."""
        start = self.range_of(statement)[0]
        lead, indent = (
            self.text[self._starts[statement.lineno - 1] : start],
            self.indent_of(statement),
        )
        if not lead.strip():
            return None, indent
        kept = lead.rstrip("; \t")
        return start - len(lead) + len(kept), indent + (
            self.one_indent if kept.endswith(":") else ""
        )

    def _indented(self, code: str, indent: str) -> str:
        own = re.sub(r"(?m)^(?:    )+", lambda m: self.one_indent * (len(m[0]) // 4), code)
        return textwrap.indent(own, indent)


def nodes_in(tree: ast.AST | None, kind: type[Node]) -> list[Node]:
    """In the order of the text."""
    found = [each for each in ast.walk(tree) if isinstance(each, kind)] if tree else []
    return sorted(found, key=lambda n: (getattr(n, "lineno", 0), getattr(n, "col_offset", 0)))


def first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    by_name = (each.value for each in call.keywords if each.arg in names)
    return call.args[position] if position < len(call.args) else next(by_name, None)


def own_attribute(node: ast.AST | None) -> str:
    """`name`, for `self.name`. Otherwise nothing."""
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    return node.attr if is_own and isinstance(node, ast.Attribute) else ""


def names_in(node: ast.AST | None, context: type = ast.expr_context) -> set[str]:
    return {each.id for each in nodes_in(node, ast.Name) if isinstance(each.ctx, context)}


def locals_of(function: ast.FunctionDef | ast.Lambda | None) -> set[str]:
    return {each.arg for each in nodes_in(function, ast.arg)} | names_in(function, ast.Store)


def parameters_of(function: ast.FunctionDef) -> list[tuple[ast.arg, ast.expr | None]]:
    """The named ones but `self`, each with its default."""
    given = function.args
    named = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(named) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    pairs = zip([*named, *given.kwonlyargs], defaults, strict=True)
    return [(each, default) for each, default in pairs if each.arg != "self"]


def assignments_to(target: str, scope: ast.AST | None) -> list[ast.Assign | ast.AnnAssign]:
    """`target` is such as `x` or `self.x`."""
    return [
        each
        for each in nodes_in(scope, ast.stmt)
        if (isinstance(each, ast.Assign) and target in map(ast.unparse, each.targets))
        or (isinstance(each, ast.AnnAssign) and ast.unparse(each.target) == target)
    ]


def is_mutator(method: str) -> bool:
    """Whether a method of that name changes a tensor or a container."""
    return method in _MUTATORS or (method.endswith("_") and not method.endswith("__"))


def is_pure(node: ast.AST) -> bool:
    """Whether it is known to change nothing, and to give the same value if it runs twice."""
    return not nodes_in(node, ast.NamedExpr) and all(
        getattr(call.func, "id", "") in _PURE_BUILTINS
        or (getattr(call.func, "attr", "") in _PURE_METHODS and not own_attribute(call.func))
        for call in nodes_in(node, ast.Call)
    )


def changed_in_place(scope: ast.AST | None) -> list[ast.expr]:
    """The expressions in it whose tensors or containers are written to."""
    found: list[ast.expr] = []
    for node in nodes_in(scope, ast.AST):
        match node:
            case ast.AugAssign(target=changed) | ast.Subscript(value=changed, ctx=ast.Store()):
                found.append(changed)
            case ast.Call(func=ast.Attribute(value=changed, attr=method)) if is_mutator(method):
                found += [changed, *(node.args[:1] if method.endswith("_") else ())]
            case ast.Call(args=given, keywords=keywords):
                found += [word.value for word in keywords if word.arg == "out"]
                found += given[:1] if any(word.arg == "inplace" for word in keywords) else []
    return found
