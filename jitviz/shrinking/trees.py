"""A script as a syntax tree: what it defines and uses, and its text without what it does not."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
from collections.abc import Iterable, Iterator

from jitviz.common.source_text import parsed

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_ALWAYS_BOUND = {*dir(builtins), "__file__", "__class__"}


def tree_of(text: str) -> ast.Module:
    """With the `# type:` comments, which TorchScript reads."""
    with contextlib.suppress(SyntaxError):
        return ast.parse(text, type_comments=True) if "# type: (" in text else parsed(text)
    return parsed(text)


def text_of(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if node is not tree and getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
            node.finalbody = [ast.Pass()]
    tree.type_ignores = []
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def blocks_in(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    """The outermost first."""
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list) and block:
                yield block


def without_the_statement_at(text: str, line: int) -> str:
    """The innermost simple one. Empty if there is none."""
    tree = tree_of(text)
    for block in blocks_in(tree):
        for statement in block:
            is_here = statement.lineno <= line <= (statement.end_lineno or 0)
            if is_here and not hasattr(statement, "body"):
                block.remove(statement)
                return text_of(tree)
    return ""


def bound_by(node: ast.AST) -> set[str]:
    found = set()
    for each in ast.walk(node):
        match each:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                found.add(name)
            case ast.alias():
                found.add(each.asname or each.name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
                found.add(each.name or "")
    return found


def names_defined_in(tree: ast.Module) -> set[str]:
    """At its top, and not by an import."""
    own = (
        each for each in tree.body if isinstance(each, (*DEFINITIONS, ast.Assign, ast.AnnAssign))
    )
    return set[str]().union(*({e.name} if isinstance(e, DEFINITIONS) else bound_by(e) for e in own))


def nodes_that_see(name: str, node: ast.AST) -> Iterator[ast.AST]:
    """All but those in a function that has a variable of its own by that name."""
    yield node
    is_local = isinstance(node, ast.FunctionDef | ast.Lambda) and any(
        getattr(each, "arg" if isinstance(each, ast.arg) else "id", "") == name
        and not isinstance(getattr(each, "ctx", None), ast.Load)
        for each in ast.walk(node)
    )
    for child in () if is_local else ast.iter_child_nodes(node):
        yield from nodes_that_see(name, child)


def used_by(node: ast.AST) -> set[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in names if not isinstance(each.ctx, ast.Store)}


def undefined_in(tree: ast.Module) -> set[str]:
    """A quick way to know that a cut cannot work. A function's names count only within it."""

    def of_scope(statement: ast.stmt) -> set[str]:
        if isinstance(statement, ast.ClassDef):
            own = {getattr(each, "name", "") for each in statement.body}
            heads = (*statement.bases, *statement.decorator_list)
            inner = {name for each in statement.body for name in of_scope(each)}
            assigned = {
                n for e in statement.body if not isinstance(e, DEFINITIONS) for n in bound_by(e)
            }
            missing = _attributes(statement, ast.Load) - _attributes(statement, ast.Store)
            inner |= {f"{statement.name}.{each}" for each in missing - own - assigned}
            return inner.union(*map(used_by, heads)) - own - assigned
        return used_by(statement) - (
            bound_by(statement) if isinstance(statement, DEFINITIONS) else set()
        )

    top = [{each.name} if isinstance(each, DEFINITIONS) else bound_by(each) for each in tree.body]
    shared = {n for each in ast.walk(tree) if isinstance(each, ast.Global) for n in each.names}
    return set[str]().union(*map(of_scope, tree.body)).difference(_ALWAYS_BOUND, shared, *top)


def without_the_unused(tree: ast.Module) -> ast.Module:
    """No docstring, and no import, plain definition or constant that nothing names."""
    for block in blocks_in(tree):
        block[:] = [each for each in block if not _does_nothing(each)]
    tree.body = [  # one to a line, so that a repeated one shows
        each
        for statement in tree.body
        for each in (
            [ast.Import([n]) for n in statement.names]
            if isinstance(statement, ast.Import)
            else [statement]
        )
    ]
    kept = [each for each in tree.body if _is_needed(each, set()) and not isinstance(each, IMPORTS)]
    needs = Needs(tree.body)
    used = {name for each in kept for name in _names_in(each)}
    used = used.union(*(needs.names[at] for at in needs.of(used)))
    for each in tree.body:
        if isinstance(each, IMPORTS) and getattr(each, "module", "") != "__future__":
            each.names = [n for n in each.names if n.name == "*" or bound_by(n) & used]
    distinct = {ast.dump(e) if isinstance(e, IMPORTS) else id(e): e for e in tree.body}
    tree.body = [each for each in distinct.values() if _is_needed(each, used)]
    return tree


class Needs:
    """Which of some statements a name depends on, directly or through others."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self.names = [_names_in(each) for each in statements]
        self._binding: dict[str, list[int]] = {}
        for at, each in enumerate(statements):
            for name in {each.name} if isinstance(each, DEFINITIONS) else bound_by(each):
                self._binding.setdefault(name, []).append(at)

    def of(self, names: Iterable[str]) -> set[int]:
        """Their positions."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            for at in set(self._binding.get(pending.pop(), ())) - found:
                found.add(at)
                pending += self.names[at]
        return found


def _names_in(statement: ast.stmt) -> set[str]:
    comments = " ".join(getattr(each, "type_comment", None) or "" for each in ast.walk(statement))
    return used_by(statement) | {*re.findall(r"\w+", comments)}


def size_of(text: str) -> tuple[int, int, int]:
    """What must go down with each step."""
    return (
        line_count(text),
        len(re.findall(r"\w+|\S", text)),
        sum(map(int, re.findall(r"\b\d{1,18}\b", text))),
    )


def line_count(text: str) -> int:
    return sum(bool(line.strip()) for line in text.split("\n"))


def is_literal(node: ast.expr | None) -> bool:
    kinds = (
        ast.Constant,
        ast.Dict,
        ast.List,
        ast.Tuple,
        ast.UnaryOp,
        ast.unaryop,
        ast.expr_context,
    )
    return node is not None and all(isinstance(each, kinds) for each in ast.walk(node))


def _attributes(owner: ast.ClassDef, use: type[ast.expr_context]) -> set[str]:
    found = (n for n in ast.walk(owner) if isinstance(n, ast.Attribute) and isinstance(n.ctx, use))
    return {each.attr for each in found if getattr(each.value, "id", "") == "self"}


def _does_nothing(statement: ast.stmt) -> bool:
    is_a_value = isinstance(statement, ast.Expr) and isinstance(
        statement.value, ast.Constant | ast.Name
    )
    return is_a_value or isinstance(statement, ast.Pass)


def _is_needed(statement: ast.stmt, used: set[str]) -> bool:
    match statement:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return bool(names)
        case ast.FunctionDef() | ast.ClassDef():  # a decorator may compile it
            decorators = " ".join(map(ast.unparse, statement.decorator_list))
            return statement.name in used or decorators not in ("", "dataclass", "torch.no_grad()")
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if is_literal(value):
            return name in used
    return True
