"""What each entry of the catalog is given: an error, and the user's code at its place."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from jitviz.frontends.torchscript.edits import messages
from jitviz.frontends.torchscript.edits.build_calls import BuildCall, build_call
from jitviz.patches.annotations import SeenFunction, Type, type_of_literal
from jitviz.patches.candidates import Candidate, Evidence
from jitviz.patches.source import Edit, Source, nodes_in, own_attribute
from jitviz.record.run import Failure


class Problem:
    def __init__(
        self,
        evidence: Evidence,
        failure: Failure,
        facts: Mapping[str, Any],
        module: str | None = None,
    ) -> None:
        self.evidence, self.failure, self.facts, self.module = evidence, failure, facts, module
        self.draft, self.types = evidence.draft, evidence.types
        self.kind = (failure.span.kind or failure.span.category) if failure.span else ""
        self.said = messages.without_excerpts(failure.message)
        self.mismatches = messages.mismatches_in(self.said)

    @cached_property
    def build(self) -> BuildCall | None:
        return build_call(self.draft, self.failure.span)

    @cached_property
    def places(self) -> list[Spot]:
        """Each that torch marks, innermost first, also in libraries."""
        found = []
        for mark in messages.marks_in(self.failure.message):
            source = self._source_of(mark)
            if source and (statement := source.statement_at(mark.line)):
                line = source.lines[mark.line - 1]
                column = len(line) - len(line.lstrip()) + mark.column
                node = source.expression_at(mark.line, column, mark.length) if mark.length else None
                found.append(Spot(self, source, node or statement))
        return found

    def _source_of(self, mark: messages.Mark) -> Source | None:
        """For a decorated function, torch gives the decorator's file with the function's line."""
        named = self.draft.source(mark.file)
        quoted = (
            each
            for each in filter(None, [named, *self._users_sources])
            if mark.text and "".join(each.lines[mark.line - 1 : mark.line]).strip() == mark.text
        )
        is_misnamed = mark.text and named and not named.is_editable
        return next(quoted, None if is_misnamed else named)

    @cached_property
    def _users_sources(self) -> list[Source]:
        homes = map(self.draft.source, self.facts.get("files", ()))
        return [*self.types.sources(self.draft), *filter(None, homes)]

    @property
    def spots(self) -> list[Spot]:
        """The places that are the user's."""
        return [each for each in self.places if each.source.is_editable]

    @property
    def raised_at(self) -> Spot | None:
        """The user's innermost statement in the Python traceback."""
        site = self.failure.location
        source = self.draft.source(site.file) if site else None
        statement = source.statement_at(site.line) if source and site else None
        return Spot(self, source, statement) if source and statement else None

    @property
    def editable_sources(self) -> list[Source]:
        """The user's files that are known to take part."""
        sources = [*self._users_sources, *(spot.source for spot in self.spots)]
        return list({source.path: source for source in sources if source.is_editable}.values())

    def all_nodes(self, kind: type[ast.AST]) -> Iterator[Spot]:
        for source in self.editable_sources:
            yield from (Spot(self, source, node) for node in nodes_in(source.tree, kind))

    def calls_named(self, pattern: str) -> list[tuple[Spot, ast.Call]]:
        """The user's calls whose dotted name matches."""
        return [
            (spot, spot.call)
            for spot in self.all_nodes(ast.Call)
            if spot.call and re.fullmatch(pattern, spot.source.dotted(spot.call.func))
        ]

    @property
    def unmarked_calls(self) -> list[Spot]:
        """Where torch marks only a library's function, the model's calls of that name."""
        inner = self.places[0].function if self.places and not self.spots else None
        if inner is None or inner.name in ("forward", "__init__"):
            return []
        return [
            spot
            for spot, _ in self.calls_named(rf"(.*\.)?{inner.name}")
            if spot.function and spot.function.name != "__init__"
            if spot.owner or spot.seen.module is not None
        ]

    def cause(self, reason: str, advice: str, edits: Sequence[Edit] = (), **more: Any) -> Candidate:
        """One that lies in the call that raised."""
        span = self.failure.span
        site = (span and span.location) or self.failure.location
        where: dict[str, Any] = {"module": self.module}
        where |= {"file": site.file, "line": site.line} if site else {}
        return Candidate(
            reason=reason,
            advice=advice,
            edits=edits,
            is_safe=bool(more.pop("is_safe", False) and edits),
            is_blocker=self.kind == "script",
            torch_said=messages.folded(self.failure.message),
            **(where | more),
        )


class Spot:
    """A node of the source, as the place of a problem."""

    def __init__(self, problem: Problem, source: Source, node: ast.AST) -> None:
        self.problem, self.source, self.node = problem, source, node
        self.said, self.types = problem.said, problem.types
        self.statement = source.enclosing(node, ast.stmt) or source.tree.body[0]
        self.function = source.enclosing(node, ast.FunctionDef)
        self.owner = source.enclosing(node, ast.ClassDef)

    def at(self, node: ast.AST) -> Spot:
        return Spot(self.problem, self.source, node)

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
        where = {"file": self.source.path, "line": line, "module": self._module()}
        return self.problem.cause(reason, advice, edits, **where, **more)

    def _module(self) -> str | None:
        classes = self.problem.facts.get("classes", {})
        if self.seen.module is not None and self.problem.facts.get("is_module", True):
            return self.seen.module
        owners = (each.owner.name for each in (self, *self.problem.places) if each.owner)
        return next((classes[name] for name in owners if name in classes), self.problem.module)


Given = TypeVar("Given", Problem, Spot)


def when(
    pattern: str,
) -> Callable[
    [Callable[[Given, re.Match[str]], Iterable[Candidate]]], Callable[[Given], list[Candidate]]
]:
    """Make an entry of the catalog, which is asked only if torch's words match."""

    def decorate(
        explain: Callable[[Given, re.Match[str]], Iterable[Candidate]],
    ) -> Callable[[Given], list[Candidate]]:
        @functools.wraps(explain)
        def entry(given: Given) -> list[Candidate]:
            match = re.search(pattern, given.said, re.DOTALL)
            return list(explain(given, match)) if match else []

        return entry

    return decorate
