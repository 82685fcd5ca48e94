"""What the user calls a live model and its inputs, so that code for them can say the same."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from jitviz.common.source_text import parsed
from jitviz.subjects.inputs import RecordedCall

_POSITIONS = {"fix": ("target", "output", "args")}


class Spelling(NamedTuple):
    """Python for each, in the user's own names. Empty where that is not known."""

    model: str = ""
    args: tuple[str, ...] = ()
    kwargs: tuple[tuple[str, str], ...] = ()
    """Those of the first call."""


class Variables:
    """Hands out names that replace nothing of the user's."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*taken, *vars(sys.modules["__main__"]), "torch", "pathlib", "jitviz"}

    def new(self, *wishes: str) -> str:
        numbered = (f"{wishes[-1]}_{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain(wishes, numbered) if n not in self._taken)
        self._taken.add(name)
        return name


def spelling_of(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Spelling:
    """By the notebook's variables, or else as the running call of jitviz has them."""
    written, given = _running_call()
    first, call = written.get("args"), given.get("args")
    if (calls := written.get("calls")) and given.get("calls"):
        first, call = _item(calls, 0), given["calls"][0]
    named = written.get("kwargs")
    if isinstance(call, RecordedCall) and first:
        first, named = (ast.Attribute(first, part) for part in ("args", "kwargs"))
    elif type(call) not in (tuple, list) and first:
        first = ast.Tuple([first])

    def spelled(value: Any, node: ast.expr | None, key: int | str | None = None) -> str:
        if isinstance(value, bool | int | str | None):
            return repr(value)
        node = node and (node if key is None else _item(node, key))
        if isinstance(node, ast.Name) and vars(sys.modules["__main__"]).get(node.id) is value:
            return node.id
        return _variable_with(value) or (ast.unparse(node) if node else "")

    return Spelling(
        spelled(model, written.get("target")),
        tuple(spelled(value, first, at) for at, value in enumerate(args)),
        tuple((name, spelled(value, named, name)) for name, value in kwargs.items()),
    )


def _variable_with(value: Any) -> str:
    variables = vars(sys.modules["__main__"]).items()
    return next((name for name, own in variables if own is value and name[0] != "_"), "")


def _item(node: ast.expr, key: int | str) -> ast.expr:
    items = getattr(node, "elts", [])
    if isinstance(key, int) and items[key:] and not any(type(i) is ast.Starred for i in items):
        return items[key]  # type: ignore[no-any-return]
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    values = (value for name, value in pairs if getattr(name, "value", None) == key)
    return next(values, ast.Subscript(node, ast.Constant(key)))


def _running_call() -> tuple[dict[str, ast.expr], dict[str, Any]]:
    """The arguments of the public function, as written and as given. Only at a cell's top level."""
    frame, given, function = inspect.currentframe(), {}, ""
    while frame and frame.f_globals.get("__name__", "").startswith("jitviz."):
        if frame.f_globals["__name__"] == "jitviz.api":
            function = frame.f_code.co_name
            given = {**frame.f_locals, **frame.f_locals.get("keywords", {})}
        frame = frame.f_back
    if frame is None or frame.f_locals is not vars(sys.modules["__main__"]):
        return {}, given
    calls = [
        node
        for node in ast.walk(parsed("".join(linecache.getlines(frame.f_code.co_filename))))
        if isinstance(node, ast.Call)
        and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
        and ast.unparse(node.func).rpartition(".")[2] == function
    ]
    if len(calls) != 1 or any(isinstance(node, ast.Starred) for node in calls[0].args):
        return {}, given
    by_position = zip(_POSITIONS.get(function, ("target", "args")), calls[0].args, strict=False)
    return {**dict(by_position), **{k.arg: k.value for k in calls[0].keywords if k.arg}}, given
