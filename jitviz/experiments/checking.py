"""Apply the rules about graphs to a target, and time nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from jitviz.experiments.graphs import gather_graphs, run_for_graphs
from jitviz.graph.assumptions import Assumptions
from jitviz.record.gate import Gate
from jitviz.record.graph import Graph
from jitviz.record.record import Checked, Record, Subject
from jitviz.record.settings import Settings
from jitviz.rules.registry import findings_of
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec
from jitviz.subjects.replayable import Replayable
from jitviz.subjects.targets import Target


def check(
    target: Target,
    settings: Settings,
    options: Options,
    paint: Callable[[Record, str], None] = lambda record, doing: None,
) -> tuple[Record, Replayable | None]:
    """A script has to be run for its graphs, and comes with its record. A model is not called."""
    if target.is_script:
        spec = RunSpec(purpose="check", plans=False, samples=False)
        script = target.replayable(repeat=0)
        return run_for_graphs(script, settings, options, paint, spec), script
    choice = gather_graphs(target, settings, options, paint, plans=False)[0]
    return check_graph(choice.graph, choice.assumed, options.gate), None


def check_graph(graph: Graph, assumed: Assumptions, gate: Gate | None = None) -> Record:
    checked = Checked(graph, assumed.grad, assumed.inputs, assumed.input_names)
    record = Record(Subject(graph.name, "model", ""), checked=checked, gate=gate or Gate())
    return dataclasses.replace(record, findings=tuple(findings_of(record, None)))
