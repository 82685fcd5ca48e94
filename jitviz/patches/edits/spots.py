"""What an edit is made from: the user's code, a place in it, and what a run saw there."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from jitviz.patches.annotations import SeenFunction, Type, type_of_literal
from jitviz.patches.candidates import Candidate, Evidence
from jitviz.patches.source import Edit, Source, nodes_in, own_attribute
from jitviz.record.graph import Site

Context = TypeVar("Context", bound="UserCode")


class UserCode:
    compiler = "the compiler"
    said = ""
    """The compiler's words, if it is about one error."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.draft, self.types = evidence, evidence.draft, evidence.types

    @property
    def editable_sources(self) -> list[Source]:
        """The user's files that are known to take part."""
        return [source for source in self.types.sources(self.draft) if source.is_editable]

    def at(self: Context, site: Site | None) -> Place[Context] | None:
        """The statement there, also in a package."""
        source = self.draft.source(site.file) if site else None
        statement = source.statement_at(site.line) if source and site else None
        return Place(self, source, statement) if source and statement else None

    def all_nodes(self: Context, kind: type[ast.AST]) -> Iterator[Place[Context]]:
        for source in self.editable_sources:
            yield from (Place(self, source, node) for node in source.nodes(kind))

    def calls_named(self: Context, pattern: str) -> list[tuple[Place[Context], ast.Call]]:
        """The user's calls whose dotted name matches."""
        return [
            (spot, spot.call)
            for spot in self.all_nodes(ast.Call)
            if spot.call and re.fullmatch(pattern, spot.source.dotted(spot.call.func))
        ]

    def cause(self, reason: str, advice: str, edits: Sequence[Edit] = (), **more: Any) -> Candidate:
        is_safe = bool(more.pop("is_safe", False) and edits)
        return Candidate(reason=reason, advice=advice, edits=edits, is_safe=is_safe, **more)

    def module_of(self, spot: Spot) -> str | None:
        return spot.seen.module


class Place(Generic[Context]):
    """A node of the source, as the place of a problem."""

    def __init__(self, problem: Context, source: Source, node: ast.AST) -> None:
        self.problem, self.source, self.node = problem, source, node
        self.said, self.types = problem.said, problem.types
        self.statement = source.enclosing(node, ast.stmt) or source.tree.body[0]
        self.function = source.enclosing(node, ast.FunctionDef)
        self.owner = source.enclosing(node, ast.ClassDef)

    def at(self, node: ast.AST) -> Place[Context]:
        return Place(self.problem, self.source, node)

    @property
    def code(self) -> str:
        """For a sentence."""
        text = self.source.code(self.node).partition("\n")[0]
        return f"`{text[:60]}{'…' if text[60:] else ''}`"

    @property
    def seen(self) -> SeenFunction:
        return self.types.of(self.source, self.function)

    @property
    def call(self) -> ast.Call | None:
        """The innermost that the node is, or is a part of."""
        return self.source.enclosing(self.node, ast.Call)

    @property
    def header(self) -> list[ast.expr]:
        """The expressions of its statement, without those of the blocks inside that."""
        inside = nodes_in(self.statement, ast.expr)
        return [e for e in inside if self.source.enclosing(e, ast.stmt) is self.statement]

    @property
    def first_line(self) -> int:
        """Its statement's line in the text whose types were seen."""
        return self.types.line_of(self.problem.draft, self.source, self.statement.lineno)

    @property
    def has_run(self) -> bool:
        length = (
            max((node.end_lineno or 0 for node in self.header), default=0) - self.statement.lineno
        )
        return any(0 <= line - self.first_line <= max(length, 0) for line in self.seen.lines)

    @property
    def functional(self) -> str:
        """torch.nn.functional, as this file can name it."""
        is_imported = self.source.imported.get("F") == "torch.nn.functional"
        return "F" if is_imported else "torch.nn.functional"

    def types_of(self, node: ast.expr | None) -> list[Type]:
        if isinstance(node, ast.Name):
            return self.seen.variables.get(node.id, [])
        if name := own_attribute(node):
            return self.types.of_attribute(self.owner, name)
        return type_of_literal(node)

    def types_of_member(self, owner: ast.expr, key: str) -> list[Type]:
        """For `owner.key` or `owner["key"]`, where that is a global or an attribute."""
        return self.seen.lookups.get(f"{ast.unparse(owner)}.{key}", [])

    def held_a_size(self, node: ast.expr) -> bool:
        """A torch.Size counts as a list among the types."""
        if name := own_attribute(node):
            return bool(self.types.of_attribute(self.owner, f"size:{name}"))
        return f"size:{ast.unparse(node)}" in self.seen.variables

    def cause(self, reason: str, advice: str, edits: Sequence[Edit] = (), **more: Any) -> Candidate:
        line = getattr(self.node, "lineno", 0)
        where = {"file": self.source.path, "line": line, "module": self.problem.module_of(self)}
        return self.problem.cause(reason, advice, edits, **where, **more)


Spot = Place[Any]
