"""What each entry of the catalog is given: an error, and the user's code at its place."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from jitviz.frontends.torchscript.edits import messages
from jitviz.frontends.torchscript.edits.build_calls import BuildCall, build_call
from jitviz.patches.candidates import Candidate, Evidence
from jitviz.patches.edits.spots import Place, UserCode
from jitviz.patches.source import Edit, Source
from jitviz.record.run import Failure


class Problem(UserCode):
    compiler = "TorchScript"

    def __init__(
        self,
        evidence: Evidence,
        failure: Failure,
        facts: Mapping[str, Any],
        module: str | None = None,
    ) -> None:
        super().__init__(evidence)
        self.failure, self.facts, self.module = failure, facts, module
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
        return self.at(self.failure.location)

    @property
    def editable_sources(self) -> list[Source]:
        """The user's files that are known to take part."""
        sources = [*self._users_sources, *(spot.source for spot in self.spots)]
        return list({source.path: source for source in sources if source.is_editable}.values())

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
        said = messages.folded(self.failure.message)
        more |= {"is_blocker": self.kind == "script", "torch_said": said}
        return super().cause(reason, advice, edits, **(where | more))

    def module_of(self, spot: Spot) -> str | None:
        classes = self.facts.get("classes", {})
        if spot.seen.module is not None and self.facts.get("is_module", True):
            return spot.seen.module
        owners = (each.owner.name for each in (spot, *self.places) if each.owner)
        return next((classes[name] for name in owners if name in classes), self.module)


Spot = Place[Problem]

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
