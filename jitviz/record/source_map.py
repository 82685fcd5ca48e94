"""The user's own names for the lines of a script that jitviz put together, such as `Cell In[2]:14`.

Runs, rules and edits work with the script's own lines. `located` is the one step from there to
what is shown.
"""

from __future__ import annotations

import bisect
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from jitviz.common.caching import cached_on_argument
from jitviz.record.finding import Finding
from jitviz.record.graph import Graph, Site
from jitviz.record.observation import Observation
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.span import Span

OURS = "<jitviz>"
"""The name of the lines that jitviz wrote, which load, compile and call a model."""


@dataclass(frozen=True)
class SourceMap:
    KIND: ClassVar = "source map"
    script: str
    pieces: tuple[tuple[int, str, int], ...] = ()
    """The script's line at which each begins, its name, and that line's number there."""

    @classmethod
    def of_lines(cls, script: str, places: Iterable[tuple[str, int]]) -> SourceMap:
        pieces: list[tuple[int, str, int]] = []
        for line, (name, number) in enumerate(places, start=1):
            if not pieces or (name, number - line) != (
                pieces[-1][1],
                pieces[-1][2] - pieces[-1][0],
            ):
                pieces.append((line, name, number))
        return cls(script, tuple(pieces))

    @property
    def observation(self) -> Observation:
        return Observation(self.KIND, {"script": self.script, "pieces": [*map(list, self.pieces)]})

    def place(self, line: int) -> tuple[str, int]:
        at = bisect.bisect_right(self.pieces, line, key=lambda piece: piece[0])
        first, name, number = self.pieces[at - 1] if at else (1, OURS, 1)
        return name, number + line - first

    def site(self, site: Site) -> Site:
        if site.file != self.script:
            return site
        name, line = self.place(site.line)
        return site._replace(file=name, line=line)

    def text(self, words: str) -> str:
        """A sentence or a traceback, in any of the ways in which Python and torch name a line."""

        def renamed(found: re.Match[str]) -> str:
            name, line = self.place(int(found[2]))
            return f"{name}{found[1]}{line}"

        return self._mention.sub(renamed, words) if self._name in words else words

    @cached_property
    def _name(self) -> str:
        return os.path.basename(self.script)

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        folder = re.escape(os.path.basename(os.path.dirname(self.script)))
        path = rf"""(?<![^\s"'(\[`<])(?:[^\s"'(\[`<]*{folder}/)?{re.escape(self._name)}"""
        return re.compile(rf"""(?:{re.escape(self.script)}|{path})("?,? line |:|\()(\d{{1,9}})""")


@cached_on_argument
def source_map_of(run: Run) -> SourceMap | None:
    return next(iter(run.observed(SourceMap)), None)


def where(span: Span, run: Run) -> str:
    """Empty for a line of jitviz's. A span keeps the script's line, which an export edits."""
    names, site = source_map_of(run), span.location
    site = names.site(site) if names and site else site
    return str(site) if site and site.file != OURS else ""


def located(record: Record, text_of: Callable[[Run], str]) -> Record:
    """`text_of` gives the script as a run ran it."""
    if not any(map(source_map_of, record.runs)):
        return record
    left = {location for remedy in record.remedies for location in remedy.leaves}

    def finding_of(finding: Finding) -> Finding:
        run = None if finding.run is None else record.runs[finding.run]
        if run is None or (names := source_map_of(run)) is None:
            return finding
        moved: Finding = _renamed(finding, names)
        if moved.location == finding.location or not finding.location:
            return moved
        number = int(finding.location.rpartition(":")[2])
        line = finding.source_line or "".join(text_of(run).split("\n")[number - 1 : number])
        is_ours = names.place(number)[0] == OURS and finding.location not in left
        location = None if is_ours else moved.location
        return dataclasses.replace(moved, location=location, source_line=line.strip()[:300])

    remedies = (_renamed(r, source_map_of(record.runs[r.baseline])) for r in record.remedies)
    return dataclasses.replace(
        record,
        runs=tuple(map(located_run, record.runs)),
        findings=tuple(map(finding_of, record.findings)),
        remedies=tuple(remedies),
    )


@cached_on_argument
def located_run(run: Run) -> Run:
    names = source_map_of(run)
    if names is None:
        return run
    rest = _renamed(dataclasses.replace(run, calls=(), sources={}), names)
    return dataclasses.replace(rest, calls=run.calls, sources=run.sources)  # type: ignore[no-any-return]


def _renamed(value: Any, names: SourceMap | None) -> Any:
    if names is None or isinstance(value, Span | Patch | Settings):
        return value
    if isinstance(value, str):
        return names.text(value)
    if isinstance(value, Site):
        return names.site(value)
    if isinstance(value, Graph):  # views know a graph by its identity
        if "_located" not in vars(value):
            vars(value)["_located"] = _with_sites_renamed(value, names)
        return vars(value)["_located"]
    if isinstance(value, Mapping):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_renamed(item, names) for item in value])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{f: _renamed(getattr(value, f), names) for f in fields})
    return value


def _with_sites_renamed(graph: Graph, names: SourceMap) -> Graph:
    """A graph may have a million nodes, so this looks only where sites are."""
    stacks: dict[int, tuple[Site, ...]] = {}

    def node_of(node: Any) -> Any:
        if id(node.sites) not in stacks:
            stacks[id(node.sites)] = tuple(map(names.site, node.sites))
        blocks = tuple(map(block_of, node.blocks))
        return node._replace(
            sites=stacks[id(node.sites)], blocks=blocks, name=names.text(node.name)
        )

    def block_of(block: Any) -> Any:
        return block._replace(nodes=tuple(map(node_of, block.nodes)))

    methods = {k: dataclasses.replace(m, body=block_of(m.body)) for k, m in graph.methods.items()}
    return dataclasses.replace(graph, methods=methods, provenance=_renamed(graph.provenance, names))
