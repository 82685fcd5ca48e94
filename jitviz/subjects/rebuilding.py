"""A copy of a live model that is of its newer classes. Importing this imports torch."""

from __future__ import annotations

import ast
import enum
import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from jitviz.errors import JitvizError
from jitviz.patches.built_modules import catching_up
from jitviz.worker.torchscript import live, live_copies

Value = TypeVar("Value")


def is_a_definition(value: Any) -> bool:
    return inspect.isclass(value) or inspect.isfunction(value)


def as_defined_now(definition: Any) -> Any:
    """What has its name in the notebook now, if it is a class or function of the notebook's."""
    found: Any = sys.modules["__main__"] if definition.__module__ == "__main__" else None
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    is_alike = is_a_definition(found) and inspect.isclass(found) == inspect.isclass(definition)
    return found if is_alike and found.__qualname__ == definition.__qualname__ else definition


def rebuilt(value: Value, newer: Callable[[Any], Any]) -> Value:
    """`newer` gives the class or function that takes the place of one, or that same one."""
    objects = list(live_copies.objects_in(value))
    copies = {id(old): newer(old) for old in objects if is_a_definition(old)}
    for kind in filter(inspect.isclass, list(copies.values())):
        if stale := [base for base in kind.__mro__ if newer(base) is not base]:
            raise JitvizError(
                f"{kind.__name__} still inherits from an older {stale[0].__name__}. Run the cell "
                f"that defines {kind.__name__} again."
            )
    for member in (old for old in objects if isinstance(old, enum.Enum)):  # it copies as itself
        copies[id(member)] = getattr(newer(type(member)), member.name or "", member)
    copied: Value = live_copies.deep_copy(value, copies)
    instances = [old for old in objects if id(old) in copies and not is_a_definition(old)]
    kinds = {kind for old in instances for kind in type(old).__mro__ if newer(kind) is not kind}
    edits = {kind: catching_up(_init_of(kind), _init_of(newer(kind))) for kind in kinds}
    for old in reversed(instances):  # a part before its owner
        for kind in filter(edits.get, reversed(type(old).__mro__)):
            _run(edits[kind], newer(kind), copies[id(old)])
    return copied


def _run(code: str, kind: type, instance: Any) -> None:
    known = set(map(id, instance.modules())) if live.kind_of(instance) else set()
    exec(code, {**vars(sys.modules[kind.__module__]), "self": instance})
    for child in instance.children() if known else ():
        if id(child) not in known:  # a new container, whose modules keep their own mode
            child.training = instance.training


def _init_of(kind: type) -> ast.FunctionDef | None:
    try:
        source = inspect.getsource(vars(kind)["__init__"])
    except (KeyError, OSError, TypeError):  # it has none, or that of a dataclass
        return None
    tree = ast.parse("if True:\n" + textwrap.indent(source, " "))
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
