"""The types that an eager run saw, as annotations. worker/probes/value_types.py records them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jitviz.patches.draft import Draft
from jitviz.patches.source import Source, first_line

Type = Sequence[Any]
"""Its name, then its parts."""


@dataclass(frozen=True)
class SeenFunction:
    file: str = ""
    line: int = 0
    name: str = ""
    arguments: dict[str, list[Any]] = field(default_factory=dict)
    variables: dict[str, list[Any]] = field(default_factory=dict)
    returns: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    lookups: dict[str, list[Any]] = field(default_factory=dict)
    """Of globals and members that it may read, such as `CONFIG.gain` for `CONFIG["gain"]`."""
    module: str | None = None
    """The path of the scripted module that it ran within. None if it ran within none."""


@dataclass(frozen=True)
class SeenLayer:
    """A line of the user's that built a library's module."""

    file: str
    line: int
    classes: list[str]
    """Its own first."""
    arguments: dict[str, list[Any]]
    """In the order of its constructor."""
    declared: dict[str, str]
    """`int`, `float` or `bool`, for those that are annotated so."""


@dataclass(frozen=True)
class TypeReport:
    KIND: ClassVar = "types"
    functions: list[SeenFunction]
    classes: dict[str, dict[str, list[Any]]]
    layers: list[SeenLayer] = field(default_factory=list)


class SeenTypes:
    """Functions are known by their qualified names, which outlast edits."""

    def __init__(self, ran: Draft | None = None, report: TypeReport | None = None) -> None:
        self._ran, self._classes = ran, report.classes if report else {}
        self.layers = report.layers if report else []
        self._functions: dict[tuple[str, str], SeenFunction] = {}
        for seen in report.functions if report else ():
            if ran and (source := ran.source(seen.file)):
                statement = source.statement_at(seen.line)
                if isinstance(statement, ast.FunctionDef) and first_line(statement) == seen.line:
                    self._functions[source.path, source.qualified_name(statement)] = seen

    def of(self, source: Source, function: ast.FunctionDef | None) -> SeenFunction:
        """Empty for one that never ran."""
        name = source.qualified_name(function) if function else ""
        return self._functions.get((source.path, name), SeenFunction())

    def line_of(self, draft: Draft, source: Source, line: int) -> int:
        """The number that a line of that draft had when the types were seen."""
        return draft.line_in(self._ran, source.path, line) if self._ran else line

    def of_attribute(self, owner: ast.ClassDef | None, name: str) -> list[Type]:
        return self._classes.get(owner.name if owner else "", {}).get(name, [])

    def numbers(self, owner: ast.ClassDef | None, name: str) -> list[Type]:
        """The values of an int attribute, or the lengths of a list of modules."""
        return self.of_attribute(owner, f"#{name}")

    def first_parameter(self, owner: ast.ClassDef | None, child: str = "") -> str:
        """Its path within the module or that child. Empty unless all instances agree."""
        paths = self.of_attribute(owner, f"parameter:{child}")
        return str(paths[0][0]) if len(paths) == 1 else ""

    def sources(self, draft: Draft) -> list[Source]:
        """The user's files that had a function run."""
        paths = dict.fromkeys([draft.script, *(path for path, _ in self._functions)])
        paths |= dict.fromkeys(layer.file for layer in self.layers)
        return list({each.path: each for each in map(draft.source, paths) if each}.values())

    def scripted(self, draft: Draft) -> list[tuple[Source, ast.FunctionDef]]:
        return [
            (source, function)
            for source in self.sources(draft)
            for function in source.nodes(ast.FunctionDef)
            if self.of(source, function).module is not None
        ]


def annotation_for(types: Iterable[Type]) -> str:
    """The narrowest that covers them all. Empty if there is none, or nothing was seen."""
    seen = list(types)
    names = {each[0] for each in seen} - {"None"}
    if not names or any(name.startswith("?") for name in names):
        return ""
    if any(each[0] == "None" for each in seen):
        inner = annotation_for(each for each in seen if each[0] != "None")
        return inner and f"Optional[{inner}]"
    if names == {"int", "float"}:
        return "float"
    if names == {"Tuple"} and len({len(each) for each in seen}) == 1:
        parts = [
            annotation_for(part) or _absent(part)
            for part in zip(*(e[1:] for e in seen), strict=True)
        ]
        return f"Tuple[{', '.join(parts)}]" if parts and all(parts) else ""
    items = [item for each in seen for item in each[1:]]
    if names <= {"List", "Tuple"}:
        return (inner := annotation_for(items)) and f"List[{inner}]"
    if names == {"Dict"}:
        key, value = (annotation_for(item[at] for item in items) for at in (1, 2))
        return key and value and f"Dict[{key}, {value}]"
    if len(names) == 1:
        return str(names.pop())
    members = [annotation_for(each for each in seen if each[0] == name) for name in sorted(names)]
    return f"Union[{', '.join(members)}]" if all(members) else ""


def is_exact(types: Iterable[Type]) -> bool:
    """False if their annotation turns an int into a float, which changes integer arithmetic."""

    def marked(seen: Type) -> Type:
        return ["INT" if seen[0] == "int" else seen[0], *map(marked, seen[1:])]

    seen = list(types)
    return annotation_for(map(marked, seen)).count("Union") == annotation_for(seen).count("Union")


def _absent(types: Sequence[Type]) -> str:
    return "Optional[Tensor]" if all(each[0] == "None" for each in types) else ""


def type_of_literal(node: ast.expr | None) -> list[Type]:
    """As a list of one, or of none for what is no literal."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return type_of_literal(node.operand)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float | str | None):
        return [["None" if node.value is None else type(node.value).__name__]]
    if isinstance(node, ast.List | ast.Tuple):
        parts = [type_of_literal(each) for each in node.elts]
        return [[type(node).__name__, *(each[0] for each in parts)]] if all(parts) else []
    return []


def spelled(source: Source, annotation: str) -> str:
    """With `Tensor` as this file can name it."""
    is_imported = source.imported.get("Tensor") == "torch.Tensor"
    plain = annotation.replace("NoneType", "None")
    return plain if is_imported else re.sub(r"(?<![.\w])Tensor\b", "torch.Tensor", plain)
