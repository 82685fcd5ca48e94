"""Get the graphs of any target. A script has to be run for them, and a saved model loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from jitviz.analysis.endings import ending_of
from jitviz.common.units import listed
from jitviz.errors import JitvizError
from jitviz.graph.choices import Choice, choices_of_graph, choices_of_run
from jitviz.record.graph import Graph
from jitviz.record.record import Record
from jitviz.record.settings import Settings, has_grad
from jitviz.render.report.snapshot import choices_of_record
from jitviz.render.report.summary import telling_run
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec
from jitviz.subjects.replayable import Replayable
from jitviz.subjects.targets import Target


def gather_graphs(
    target: Target,
    settings: Settings,
    options: Options,
    paint: Callable[[Record, str], None] = lambda record, doing: None,
    plans: bool = True,
) -> list[Choice]:
    assumed = target.assumptions(grad=has_grad(settings))
    if not target.is_file and not target.is_script:
        if options.torch_version or options.pinned:
            raise JitvizError(
                "A live model's graph is made by this torch. For another release, save the model "
                "and pass its path."
            )
        model = target.live_model()
        written = model.graph(settings)
        choices = choices_of_graph("live", written, assumed)
        if plans and (read := model.plan_reader(written)):
            choices.append(Choice("live plan", written, "forward", assumed, read_plan=read))
        return choices
    if graph := target.graph_in_the_file():
        return choices_of_graph("text", graph, assumed)
    if received := target.received():
        return _saved_choices(received.bundle.record)
    spec = RunSpec(purpose="drawing", plans=plans, samples=False, ends_early=not plans)
    record = run_for_graphs(target.replayable(repeat=0), settings, options, paint, spec)
    if record.subject.kind == "model":
        return choices_of_graph("saved", _with_first(record, target.method), assumed)
    return choices_of_run(record, 0)


def _with_first(record: Record, method: str) -> Graph:
    """A saved model's graph, with that method as its usual one."""
    graph = next(iter(record.runs[0].graphs.values()))
    if method != "forward" and method not in graph.entries:
        names = listed(graph.entries)
        raise JitvizError(f"{record.subject.name} has no method {method!r}. It has {names}.")
    entries = sorted(graph.entries.items(), key=lambda entry: entry[0] != method)
    return dataclasses.replace(graph, entries=dict(entries))


def _saved_choices(record: Record) -> list[Choice]:
    found = choices_of_record(record, telling_run(record))
    if not found:
        raise JitvizError(f"The saved runs of {record.subject.name} made no graph.")
    return found


def run_for_graphs(
    replayable: Replayable,
    settings: Settings,
    options: Options,
    paint: Callable[[Record, str], None],
    spec: RunSpec,
) -> Record:
    # Not needed for a live model, whose first picture should not wait for it.
    from jitviz.experiments.replaying import one_run
    from jitviz.experiments.session import Session
    from jitviz.experiments.steps import Step

    session = Session(replayable, options)
    session.complete(lambda ledger: one_run(ledger, Step(settings, spec)), paint)
    record = session.finished_record()
    run = record.runs[0]
    if not run.graphs:
        raise JitvizError(
            f"{record.subject.name} made no graph. {ending_of(run)} "
            "jitviz sees what goes through torch.jit.script, trace or load, torch.compile or "
            "torch.export."
        )
    return record
