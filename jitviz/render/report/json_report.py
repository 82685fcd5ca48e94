"""What `--json` prints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from jitviz.analysis.contention import contention_remark
from jitviz.analysis.gaps import all_gaps
from jitviz.analysis.releases import release_changes
from jitviz.record.compilation import compilations_of
from jitviz.record.departure import Variation
from jitviz.record.finding import Finding
from jitviz.record.hotspots import Hotspot
from jitviz.record.migration import Migration
from jitviz.record.phases import OPTIMIZER
from jitviz.record.profile import Profile
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.repair import Repair
from jitviz.record.run import Run
from jitviz.record.settings import overrides
from jitviz.record.shrunk import Shrunk
from jitviz.record.source_map import where
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary
from jitviz.render.report import summary
from jitviz.render.report.model_summary import model_summary
from jitviz.render.report.report import record_report
from jitviz.render.report.verdict import verdict_of

VERSION = 1


def json_report(record: Record) -> dict[str, Any]:
    report = record_report(record)
    return {
        "version": VERSION,
        "subject": record.subject.name,
        "status": report.status,
        "verdict": str(verdict_of(report)),
        "checks": list(map(dataclasses.asdict, report.verification.checks)),
        "runs": list(map(_run, record.runs)),
        "findings": list(map(_finding, record.findings)),
        "incomplete": all_gaps(record),
        "remedies": list(map(_remedy, record.remedies)),
        "changes": list(map(dataclasses.asdict, release_changes(record))),
        "summary": dict(model_summary(record)),
    }


def json_hotspots(hotspots: Iterable[Hotspot]) -> list[dict[str, Any]]:
    return [_fields(each, "module location operator seconds share") for each in hotspots]


def json_written(done: Repair | Migration | Shrunk) -> dict[str, Any]:
    data = {"version": VERSION, **dataclasses.asdict(done), "output": str(done.output)}
    if isinstance(done, Shrunk):
        return data | {"modules": [*done.modules], "data": [*done.data]}
    return data | ({"status": done.status} if isinstance(done, Migration) else {})


def _fields(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def _run(run: Run) -> dict[str, Any]:
    return _fields(run, "outcome seconds environment peak_memory exit notes output") | {
        "settings": overrides(run.settings),
        "effects": {name: dataclasses.asdict(effect) for name, effect in run.effects.items()},
        "calls": [_call(call, run) for call in run.calls],
        "builds": [_fields(build, "kind name seconds finished raised") for build in run.builds],
        "compilations": [
            _fields(each.call, "callable index")
            | _fields(each.span, "name seconds")
            | _fields(each, "reason phases")
            for each in compilations_of(run)
        ],
        "graphs": [_fields(graph, "name origin") for graph in run.graphs.values()],
        "failure": run.failure and _fields(run.failure, "type message traceback"),
        "stack": list(map(str, run.stack)),
        **_fields(run, "purpose release baseline held unsampled"),
        "timing_doubt": contention_remark(run),
        "profiles": [_profile(run, each) for each in run.profiles],
        "comparisons": list(map(dataclasses.asdict, run.comparisons)),
        "variations": [
            _fields(each, "callable label inputs verdict detail")
            for each in run.observed(Variation)
        ],
    }


def _profile(run: Run, profile: Profile) -> dict[str, Any]:
    return {
        "of": summary.stretch_name(run, profile),
        "seconds": profile.seconds,
        "phases": dict(profile.phases),
        "passes": dict(profile.details(*OPTIMIZER)),
    }


def _remedy(remedy: Remedy) -> dict[str, Any]:
    plain = "run baseline verdict reason cures worst warm_up steady cut_short outputs code patch"
    checks = list(map(dataclasses.asdict, remedy.checks))
    settings = overrides(remedy.settings)
    return {"settings": settings, "checks": checks} | _fields(remedy, plain + " release status cpp")


def _call(call: Call, run: Run) -> dict[str, Any]:
    plain = "callable index origin seconds finished raised grad cudnn optimize memory cuda_memory"
    return _fields(call, plain) | {
        "inputs": list(map(_datum, call.inputs)),
        "input_names": call.input_names,
        "location": where(call, run) or None,
    }


def _datum(datum: ValueSummary) -> dict[str, Any]:
    if datum.kind == "tensor":
        return _fields(datum, "kind shape dtype device requires_grad")
    if datum.is_container:
        return {"kind": datum.kind, "length": datum.value, "items": list(map(_datum, datum.items))}
    return _fields(datum, "kind value")


def _finding(finding: Finding) -> dict[str, Any]:
    return _fields(
        finding, "rule severity message remedy location module evidence run verified untried_edit"
    ) | {
        "places": finding.places,
        "calls": [{"callable": name, "index": index} for name, index in finding.calls],
        "settings": finding.settings and overrides(finding.settings),
    }
