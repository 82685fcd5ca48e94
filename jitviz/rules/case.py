"""What a rule is given: one run, with the record around it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jitviz.facts.registry import frontend_named
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.choices import assumed_for
from jitviz.graph.frames import Frame
from jitviz.graph.view.labels import clipped
from jitviz.patches.annotations import SeenTypes
from jitviz.patches.candidates import Evidence
from jitviz.patches.draft import Draft, is_installed
from jitviz.patches.edits.spots import UserCode
from jitviz.record.departure import Variation
from jitviz.record.finding import Finding
from jitviz.record.graph import BREAK, Graph, Site
from jitviz.record.handoff import HandedToTensorRT
from jitviz.record.record import MODEL_SCRIPT, Record
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.span import Call, Span
from jitviz.rules.against_eager import AgainstEager
from jitviz.rules.entry import Entry

_MAX_PLACES = 200


@dataclass(frozen=True)
class Case:
    record: Record
    position: int | None
    """None for a graph that was only checked."""
    frontend: str = ""
    """For a front end's own rule, its name. `entries` and `calls_by_callable` have only its own."""
    found: list[Finding] = field(default_factory=list)
    """What the rules before this one have found."""
    types: SeenTypes = field(default_factory=SeenTypes)
    """For a rule's edits: what the original met."""

    @property
    def run(self) -> Run:
        return Run("finished") if self.position is None else self.record.runs[self.position]

    @cached_property
    def entries(self) -> list[Entry]:
        """What was called, and of the rest what was not just a step on the way to another graph."""
        return [entry for entry in self._all_entries() if self.covers(entry.graph)]

    def _all_entries(self) -> list[Entry]:
        if self.position is None and (checked := self.record.checked):
            assumed = Assumptions(checked.grad, checked.inputs, checked.input_names)
            first, *others = _public_methods(checked.graph)
            return [
                Entry(None, checked.graph, first, assumed),
                *(Entry(None, checked.graph, each, Assumptions(checked.grad)) for each in others),
            ]
        run = self.run
        called = {
            (calls[0].graph, calls[0].method): calls for calls in run.calls_by_callable.values()
        }
        used = {graph.provenance.source for graph in run.graphs.values()}
        found = []
        for key, graph in run.graphs.items():
            is_final = key not in used or graph.provenance.source == key
            public = _public_methods(graph)
            for method in graph.entries:
                calls = called.get((key, method), [])
                own = next((call for call in calls if call.origin == "script"), None)
                if own or (is_final and (calls or method in public)):
                    assumed = assumed_for(run, own or next(iter(calls), None))
                    spans: list[Span] = [*run.builds, *calls[:1]]
                    site = next((each.location for each in spans if each.graph == key), None)
                    found.append(Entry(key, graph, method, assumed, calls, self.location(site)))
        return sorted(found, key=lambda entry: not any(c.origin == "script" for c in entry.calls))

    def before_freezing(self, entry: Entry) -> Entry:
        """A frozen graph has forgotten most of the user's own lines."""
        key = entry.graph.provenance.source
        graph = self.run.graphs.get(-1 if key is None else key)
        if graph is None or key == entry.key or entry.method not in graph.entries:
            return entry
        return self.before_freezing(
            Entry(key, graph, entry.method, entry.assumed, (), entry.built_at)
        )

    @cached_property
    def eager(self) -> AgainstEager:
        """The run's own comparison, if it made one, or that of the run which served it."""
        is_compared = any(each.against == "eager" for each in self.run.comparisons)
        if is_compared or self.run.observed(Variation):
            return AgainstEager(self.run, self.run, self.frontend)
        serving = None if self.position is None else self.record.comparison_for(self.position)
        return AgainstEager(self.run, serving or Run("stopped"), self.frontend)

    def remedies(self, span: Span | None, *causes: str) -> tuple[Settings, ...]:
        """What the front end of that span offers against these causes, the best first."""
        offered = frontend_named(span.frontend).remedies if span else {}
        return tuple(self.with_settings(**each) for at in causes for each in offered.get(at, ()))

    @cached_property
    def calls_by_callable(self) -> dict[str, list[Call]]:
        groups = self.run.calls_by_callable.items()
        return {name: calls for name, calls in groups if self.covers(calls[0])}

    def code(self, draft: Draft) -> UserCode:
        return UserCode(Evidence(self.run, draft, types=self.types))

    def covers(self, thing: Span | Graph) -> bool:
        return self.frontend in ("", thing.frontend)

    def failed_call(self, entry: Entry) -> Call | None:
        call = self.run.failure.call if self.run.failure else None
        return call if call and (call.graph, call.method) == (entry.key, entry.method) else None

    def handed_to_tensorrt(self, entry: Entry) -> HandedToTensorRT | None:
        """Also if a model that was made of it was, as by freezing."""
        for handed in self.run.observed(HandedToTensorRT):
            graph = self.run.graphs.get(-1 if handed.graph is None else handed.graph)
            if graph and entry.key in (handed.graph, graph.provenance.source):
                return handed
        return None

    def with_settings(self, **changes: Any) -> Settings:
        return dataclasses.replace(self.run.settings, **changes)

    def located(self, finding: Finding, otherwise: Site | None) -> Finding:
        return dataclasses.replace(finding, location=finding.location or self.location(otherwise))

    @property
    def control(self) -> Run | None:
        """A complete run of the same subject without this run's overrides."""
        wanted = control_settings(self.run.settings)
        alike = (run for run in reversed(self.record.runs) if run.is_like(self.run))
        complete = (run for run in alike if run.outcome != "stopped" and run.baseline is None)
        return next((run for run in complete if run.settings == wanted), None)

    def location(self, site: Site | None) -> str | None:
        """A line of the script that jitviz wrote for a model would tell the user nothing."""
        is_ours = site and self.record.subject.kind == "model" and site.file.endswith(MODEL_SCRIPT)
        return str(site) if site and not is_ours else None

    def own_site(self, stack: Iterable[Site]) -> Site | None:
        """The innermost that is in no installed package, of a stack given innermost first."""
        return next((site for site in stack if not is_installed(site.file)), None)

    def at_line(self, finding: Finding, site: Site | None, graph: int | None = None) -> Finding:
        """The finding at that line, and at the nodes of that graph which the line made."""
        drawn = self.run.graphs.get(-1 if graph is None else graph)
        nodes = Frame.root(drawn).walk() if drawn and site else ()
        own = [(f, n) for f, n in nodes if site and site[:2] in [each[:2] for each in n.sites]]
        own = [each for each in own if each[1].kind == BREAK] or own
        return dataclasses.replace(
            finding,
            location=self.location(site),
            source_line=site.text if site else "",
            graph=graph if own else None,
            method="forward" if own else "",
            places=tuple(frame.place(node) for frame, node in own[:_MAX_PLACES]),
        )

    def location_of_end(self) -> str | None:
        """The user's line at which the process crashed or was ended."""
        span = self.run.unfinished
        own = next((site for site in self.run.stack if not site.in_torch), None)
        called_at = span.location if span else None
        return self.location(own if own and (not called_at or called_at.in_torch) else called_at)

    def python_stack(self) -> str:
        span = self.run.unfinished
        if span and span.location and str(span.location) not in map(str, self.run.stack):
            return ""  # it is the stack of another thread
        lines = [f"  {site}  {site.text}".rstrip() for site in reversed(self.run.stack)]
        return "\n".join(["Python stack, innermost last:", *lines]) if lines else ""


def _public_methods(graph: Graph) -> list[str]:
    """The first, and those that are not just helpers of another."""
    nodes = (node for key in graph.entries.values() for node in graph.methods[key].nodes)
    helpers = {node.name for node in nodes if node.kind == "prim::CallMethod"} - {"forward"}
    first, *others = graph.entries
    return [first, *(name for name in others if name not in helpers and not name.startswith("_"))]


def control_settings(settings: Settings) -> Settings:
    """A model that fails on another device is at fault, so `device` is no override to blame."""
    return dataclasses.replace(Settings(), device=settings.device)


def keys_of(span: Span | None) -> tuple[tuple[str, int], ...]:
    return (call.key,) if span and (call := span.as_call) else ()


def inputs_text(call: Call) -> str:
    inputs = ", ".join(f"{name}{summary}" for name, summary in call.named_inputs)
    return f"({clipped(inputs, 200)})"


def sentence(text: object) -> str:
    words = str(text)
    return words if words.startswith("torch.") else words[:1].upper() + words[1:]


def circumstances(span: Span | None) -> str:
    return (
        f"inputs {inputs_text(call)}; grad {call.grad}" if span and (call := span.as_call) else ""
    )
