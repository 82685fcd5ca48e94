"""The graphs that a record holds, each with a name and the call that its flags are for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from jitviz.facts.registry import frontend_named
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.frames import Place
from jitviz.record.finding import Finding, is_fault
from jitviz.record.graph import Graph
from jitviz.record.hotspots import SteadyProfile
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import has_grad
from jitviz.record.span import Call

_CHECKED = "checked"


@dataclass(frozen=True)
class Choice:
    key: str
    graph: Graph
    entry: str = ""
    assumed: Assumptions = field(default_factory=Assumptions)
    run: str = ""
    """The run that it is from, in words."""
    findings: tuple[Place, ...] = ()
    times: Mapping[Place, float] = field(default_factory=dict)
    """After a profile, each operator's share of the steady time."""
    read_plan: Callable[[], Graph] | None = None
    """Makes it the choice of the plan that a live model has by now. See `opened`."""

    def opened(self) -> Choice:
        """A live model's plan is read only when it is chosen. Until then, `graph` is as written."""
        return replace(self, graph=self.read_plan(), read_plan=None) if self.read_plan else self

    @property
    def label(self) -> str:
        several = len(self.graph.entries) > 1
        name = f"{self.graph.name}.{self.entry}" if several else self.graph.name
        origin = "plan" if self.read_plan else self.graph.origin
        return f"{name}, {frontend_named(self.graph.frontend).stages.get(origin, 'as written')}"


def choices_of_graph(key: str, graph: Graph, assumed: Assumptions, run: str = "") -> list[Choice]:
    """One for each method. The inputs are the first method's."""
    return [
        Choice(f"{key}/{entry}", graph, entry, Assumptions(assumed.grad) if later else assumed, run)
        for later, entry in enumerate(graph.entries)
    ]


def choices_of_check(record: Record) -> list[Choice]:
    if (checked := record.checked) is None:
        return []
    assumed = Assumptions(checked.grad, checked.inputs, checked.input_names)
    first, *others = choices_of_graph(_CHECKED, checked.graph, assumed)
    places = (place for f in record.findings if f.method == first.entry for place in f.places)
    return [replace(first, findings=tuple(places)), *others]


def choices_of_run(record: Record, position: int) -> list[Choice]:
    """What took the most time comes first."""
    run = record.runs[position]
    label = f"run {position + 1}: {run.conditions}"
    spent: dict[tuple[int | None, str], float] = defaultdict(float)
    first_calls: dict[tuple[int | None, str], Call] = {}
    for calls in run.calls_by_callable.values():
        call = next((each for each in calls if each.origin == "script"), calls[0])
        first_calls[call.graph, call.method] = call
        # A part that was only traced and checked is not what the script is about.
        spent[call.graph, call.method] = sum(c.seconds for c in calls if call.origin == "script")
    found = [
        Choice(
            _key(position, key, entry),
            graph,
            entry,
            Assumptions(graph.conditions["grad mode"] == "enabled")
            if "grad mode" in graph.conditions
            else assumed_for(run, first_calls.get((key, entry))),
            label,
            tuple(
                place
                for finding in record.findings
                if key_of(finding) == _key(position, key, entry) and is_fault(finding)
                for place in finding.places
            ),
            _shares(run, key, entry),
        )
        for key, graph in reversed(list(run.graphs.items()))
        for entry in graph.entries
    ]
    by_key = {_key(position, *which): seconds for which, seconds in spent.items()}
    found.sort(key=lambda choice: -by_key.get(choice.key, 0.0))
    for name, plan in run.plans.items():
        assumed = assumed_for(run, run.calls_by_callable[name][-1])
        found += choices_of_graph(f"{position}/plan {name}", plan, assumed, label)[:1]
    return found


def _shares(run: Run, graph: int, entry: str) -> dict[Place, float]:
    return {
        place: share
        for profile in run.observed(SteadyProfile)
        if (profile.graph, profile.method) == (graph, entry)
        for each in profile.hotspots
        for place, share in zip(each.places, each.shares, strict=False)
    }


def key_of(finding: Finding) -> str:
    """The key of the choice of graph that the finding's places are in."""
    return _key(finding.run, finding.graph, finding.method)


def _key(position: int | None, graph: int | None, entry: str) -> str:
    return f"{_CHECKED if position is None else f'{position}/{graph}'}/{entry}"


def assumed_for(run: Run, call: Call | None) -> Assumptions:
    if call is None:
        return Assumptions(has_grad(run.settings))
    return Assumptions(call.grad == "enabled", call.inputs, call.input_names)
