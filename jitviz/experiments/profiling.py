"""Where the time goes: in a steady call, and in a warm-up stall. Each takes a run of its own."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from jitviz.analysis.endings import ending_of
from jitviz.analysis.telling_calls import telling_calls
from jitviz.analysis.workload import busiest_call
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.replaying import replay, serving_spec
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.facts.registry import frontend_named
from jitviz.graph.frames import Frame, Place
from jitviz.graph.module_paths import module_of, modules_before_saving, unfrozen
from jitviz.record.finding import is_fault
from jitviz.record.graph import Graph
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
    if call and frontend_named(call.frontend).reports_compilations:
        words = "Nothing was profiled: profile knows only TorchScript's graphs. Use torch.profiler."
        ledger.add_gap(baseline, words)
        return
    if call is None or call.graph not in run.graphs or run.outcome not in ("finished", "raised"):
        why = "no call of a compiled model returned" if call is None else "the run did not finish"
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
    seconds = {tuple(place): each for place, each in fields.pop("places")}
    hotspots = _hotspots_of(run, call, seconds, model.read_graph if model else None)
    fields |= {"callable": call.callable, "index": call.index, "method": call.method}
    profile = SteadyProfile(graph=call.graph or 0, hotspots=hotspots, **fields)
    ledger.observe(baseline, profile.KIND, msgspec.to_builtins(profile))


def _hotspots_of(
    run: Run, call: Call, seconds: Mapping[Place, float], read_live: Callable[[], Graph] | None
) -> tuple[Hotspot, ...]:
    graph = run.graphs[call.graph or 0]
    root, whole = Frame.root(graph, call.method), unfrozen(graph, run.graphs)
    is_flat = read_live and len(graph.modules) == 1
    known = modules_before_saving(graph, read_live(), call.method) if read_live and is_flat else {}
    groups: dict[tuple[str, Any, str], list[Place]] = defaultdict(list)
    for place in sorted(seconds):
        frame, node = root.at(place)
        site = own_site(frame, node)
        groups[known.get(place) or module_of(frame, node, whole) or "", site, node.kind].append(
            place
        )
    total = sum(seconds.values()) or 1.0
    found = [
        Hotspot(
            module=module,
            location=site and str(site),
            source_line=site.text if site else "",
            operator=operator,
            seconds=sum(seconds[place] for place in places),
            share=sum(seconds[place] for place in places) / total,
            places=tuple(places),
            shares=tuple(seconds[place] / total for place in places),
        )
        for (module, site, operator), places in groups.items()
    ]
    return tuple(sorted(found, key=lambda each: -each.seconds))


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
