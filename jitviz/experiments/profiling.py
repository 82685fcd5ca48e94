"""Where the time goes: in a steady call, and in a warm-up stall. Each takes a run of its own."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from jitviz.analysis.endings import ending_of
from jitviz.analysis.telling_calls import telling_calls
from jitviz.analysis.workload import busiest_call
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.replaying import replay, serving_spec
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.graph import decoding
from jitviz.graph.frames import Frame, Place
from jitviz.graph.module_paths import module_of, modules_before_saving, unfrozen
from jitviz.record.compilation import graph_of
from jitviz.record.finding import is_fault
from jitviz.record.graph import Graph, Site
from jitviz.record.hotspots import Hotspot, StallingPart, SteadyProfile
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case
from jitviz.rules.entry import own_site
from jitviz.rules.registry import rule_named
from jitviz.runner.spec import FindStallingPart, Profile
from jitviz.subjects.model import Model

_PATIENCE = 3.0


def profiling(ledger: Ledger, first: Step, model: Model | None) -> Experiment[None]:
    """A `model` that lives in this process may know what its saved copy does not."""
    baseline = yield from replay(ledger, first)
    run = ledger.record.runs[baseline]
    call = busiest_call(run)
    call = call and dataclasses.replace(call, graph=graph_of(run, call))
    if call is None or call.graph not in run.graphs or run.outcome not in ("finished", "raised"):
        why = "no call of a compiled model returned" if call is None else "the run did not finish"
        why = "its graph is not known" if call and call.graph not in run.graphs else why
        ledger.add_gap(baseline, f"Nothing was profiled: {why}.")
        return
    spec = dataclasses.replace(serving_spec(ledger, baseline), task=Profile(call.key))
    spec = dataclasses.replace(spec, max_calls=telling_calls(run, call.key))
    timing = yield from attempt(Step(run.settings, spec, "profiling", patience=_PATIENCE))
    times = next((each.data for each in timing.observations if each.kind == "operator times"), None)
    if times is None:
        why = " ".join(timing.gaps) or f"It needs torch 1.10 or later. {ending_of(timing)}"
        is_cut = timing.outcome not in ("finished", "raised")
        ledger.add_gap(baseline, f"Nothing was profiled. {ending_of(timing) if is_cut else why}")
        return
    eager = model.eager.times(call.index, run.settings) if model and model.eager else {}
    fields = {**times, **eager}
    if "operators" in fields:
        timed = _of_fx_nodes(run, call, fields.pop("operators"))
    else:
        timed = _of_places(run, call, fields.pop("places"), model.read_graph if model else None)
    hotspots = _hotspots_of(list(timed))
    fields |= {"callable": call.callable, "index": call.index, "method": call.method}
    profile = SteadyProfile(graph=call.graph or 0, hotspots=hotspots, **fields)
    ledger.observe(baseline, profile.KIND, msgspec.to_builtins(profile))


class _Timed(NamedTuple):
    module: str
    site: Site | None
    operator: str
    place: Place | None
    seconds: float


def _of_places(
    run: Run, call: Call, times: Any, read_live: Callable[[], Graph] | None
) -> Iterator[_Timed]:
    graph = run.graphs[call.graph or 0]
    root, whole = Frame.root(graph, call.method), unfrozen(graph, run.graphs)
    is_flat = read_live and len(graph.modules) == 1
    known = modules_before_saving(graph, read_live(), call.method) if read_live and is_flat else {}
    for place, seconds in sorted((tuple(place), seconds) for place, seconds in times):
        frame, node = root.at(place)
        module = known.get(place) or module_of(frame, node, whole) or ""
        yield _Timed(module, own_site(frame, node), node.kind, place, seconds)


def _of_fx_nodes(run: Run, call: Call, times: Any) -> Iterator[_Timed]:
    """The worker has captured the graph anew, so a node is known by its module, line and order."""
    root = Frame.root(run.graphs[call.graph or 0], call.method)
    places: dict[object, list[Place]] = defaultdict(list)
    for node in root.method.nodes:
        key = root.module_of(node), next(iter(node.sites), None), node.kind
        places[key].append((node.id,))
    for (_, module, row, operator), seconds in sorted(times, key=lambda timed: timed[0][0]):
        alike = places[module, site := decoding.site(row), operator]
        yield _Timed(module, site, operator, alike.pop(0) if alike else None, seconds)


def _hotspots_of(timed: list[_Timed]) -> tuple[Hotspot, ...]:
    groups: dict[tuple[str, Site | None, str], list[_Timed]] = defaultdict(list)
    for node in timed:
        groups[node.module, node.site, node.operator].append(node)
    total = sum(node.seconds for node in timed) or 1.0
    found = [
        Hotspot(
            module=module,
            location=site and str(site),
            source_line=site.text if site else "",
            operator=operator,
            seconds=sum(node.seconds for node in nodes),
            share=sum(node.seconds for node in nodes) / total,
            places=tuple(node.place for node in nodes if node.place),
            shares=tuple(node.seconds / total for node in nodes if node.place),
        )
        for (module, site, operator), nodes in groups.items()
    ]
    return tuple(sorted(found, key=lambda hotspot: -hotspot.seconds))


def find_stalling_part(ledger: Ledger, baseline: int) -> Experiment[None]:
    case = Case(ledger.record, baseline)
    faults = (each for each in ledger.record.findings if each.run == baseline and is_fault(each))
    stalled = [name for f in faults if rule_named(f.rule).symptom == "stall" for name, _ in f.calls]
    calls = (call for name in stalled for call in case.run.calls_by_callable.get(name, ()))
    call = next((each for each in calls if each.origin == "script"), None)
    if call is None or not _has_a_part_of_its_own_kind(case.run, call):
        return
    for unoptimized in case.remedies(call, "optimizer")[:1]:  # so that the whole does not stall
        spec = serving_spec(ledger, baseline)
        spec = dataclasses.replace(spec, task=FindStallingPart(call.key), is_trial=True)
        spec = dataclasses.replace(spec, max_calls=telling_calls(case.run, call.key))
        run = yield from attempt(Step(unoptimized, spec, "warming each submodule alone"))
        for part in run.observed(StallingPart):
            ledger.observe(baseline, part.KIND, dataclasses.asdict(part))


def _has_a_part_of_its_own_kind(run: Run, call: Call) -> bool:
    """Of like layers none is to blame more than another, and that saves the run."""
    if call.graph not in run.graphs:
        return False
    root = Frame.root(run.graphs[call.graph or 0], call.method)
    callees = (root.callee(node) for node in root.method.nodes if node.kind == "prim::CallMethod")
    return 1 in Counter(each.method for each in callees if each).values()
