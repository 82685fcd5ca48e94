"""Which argument of the script made a package take the way to a graph break."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from typing import Any, Iterator

from .. import sites


def chooser_of(stack: list[sites.Site]) -> dict[str, Any]:
    """A keyword whose name, or whose text, is in a test around one of the package's frames."""
    script = getattr(sys.modules["__main__"], "__file__", "")
    given = [node for node in _nodes_of(script) if isinstance(node, ast.keyword) and node.arg]
    for file, line, *_ in (site for site in stack if "-packages" in site[0]):
        for test in _tests_around(file, line):
            names = {getattr(node, "attr", None) for node in ast.walk(test)}
            for keyword in given:
                if keyword.arg in names or _texts_in(keyword.value) & _texts_in(test):
                    site = sites.site(script, keyword.value.lineno)
                    return {"chosen_by": keyword.arg, "chosen_at": site}
    return {}


@functools.lru_cache(maxsize=16)
def _nodes_of(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):  # such as a template that a package has compiled
        return []


def _tests_around(file: str, line: int) -> Iterator[ast.expr]:
    for node in _nodes_of(file):
        if isinstance(node, ast.If) and node.body[0].lineno <= line <= _end_of(node.body[-1]):
            yield node.test


def _end_of(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def _texts_in(node: ast.AST) -> set[str]:
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return {value for value in constants if isinstance(value, str)}
