"""Make a shrunken script show its symptom by itself, and check that very text in a new process."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from jitviz.analysis.endings import gist
from jitviz.common.source_text import imports_in, parsed
from jitviz.common.units import duration, listed
from jitviz.experiments.confined_runs import ConfinedRuns, harmed_by
from jitviz.experiments.same_fault import Fault
from jitviz.experiments.steps import Experiment, Stopped
from jitviz.record.departure import Variation
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.stand_in import cpu_stood_in
from jitviz.rules.registry import rule_named
from jitviz.shrinking import symptoms

_MAX_STEPS = 4
_UNSEEN = "has the finding for jitviz diagnose. Plain Python shows no symptom."


class Checked(NamedTuple):
    source: str
    symptom: str
    is_verified: bool
    remarks: list[str]
    files: ConfinedRuns
    """It has only the modules and the data that the script still needs."""


def checked(runs: ConfinedRuns, fault: Fault, steps: list[Record]) -> Experiment[Checked]:
    """The smallest of `steps` that holds in a new process, with no seed of ours."""
    header, symptom = runs.header, "had the fault in a trial, but not in a new process."
    try:
        for step in steps[::-1][:_MAX_STEPS]:
            own = _with_its_files(runs, step)
            for text, needs_a_failed_check in _endings(step, fault):
                source = header + symptoms.readable(symptoms.seeded(text))
                run = yield from (
                    _failing_its_check(own, source)
                    if needs_a_failed_check
                    else _with_the_fault(own, source, fault)
                )
                if run and harmed_by(run) <= harmed_by(step.runs[0]):
                    symptom = _symptom(run)
                    is_shown = (
                        symptom != _UNSEEN or rule_named(fault.rule).symptom != "wrong outputs"
                    )
                    stand_in = ["There is no GPU here, so the CPU stood in for CUDA."]
                    remarks = _needs(source, own, run) + (stand_in if cpu_stood_in(run) else [])
                    return Checked(source, symptom, is_shown, remarks, own)
    except Stopped:
        symptom = "had the fault in a trial, and the last check was stopped."
    source = header + symptoms.readable(steps[-1].subject.source)
    own = _with_its_files(runs, steps[-1])
    return Checked(source, symptom, False, _needs(source, own, steps[-1].runs[0]), own)


def _with_its_files(runs: ConfinedRuns, step: Record) -> ConfinedRuns:
    """With only those that it reads, so that the check shows what it needs."""
    names = _imported(step.subject.source) & {re.split(r"[/.]", each)[0] for each in runs.modules}
    modules = runs.modules if names else {}
    return dataclasses.replace(runs, modules=modules, data=runs.data_of(step), header="")


def _with_the_fault(runs: ConfinedRuns, source: str, fault: Fault) -> Experiment[Run | None]:
    record = yield from runs.calm_record_of(source, "checking it", is_final=True)
    return record.runs[0] if fault.finding_in(record) else None


def _failing_its_check(runs: ConfinedRuns, source: str) -> Experiment[Run | None]:
    run = yield from runs.run(source, "checking it", is_trial=False, seeded=False)
    if not (run.failure and run.failure.type == "AssertionError"):
        return None
    control = yield from runs.run(symptoms.against_itself(source), "checking it", seeded=False)
    return run if control.outcome == "finished" else None


def _endings(step: Record, fault: Fault) -> Iterator[tuple[str, bool]]:
    """Each text, and whether it must end in a failed comparison. The plain text comes last."""
    text, run, rule = step.subject.source, step.runs[0], rule_named(fault.rule)
    finding = fault.finding_in(step)
    own = [call for call in run.calls if call.origin == "script"]
    if rule.symptom == "wrong outputs" and run.outcome == "finished":
        call = next((each for each in own if finding and each.key in finding.calls), None)
        rows = [row for each in step.runs for row in each.observed(Variation) if row.is_a_fault]
        checks = list(symptoms.with_a_check(text, call, rows[:2]))
        yield from ((each, True) for each in (*checks, *map(symptoms.with_copied_inputs, checks)))
    elif rule.is_about_time and run.outcome == "finished":
        spans = run.builds if rule.symptom == "slow build" else [*own, *run.backward_passes]
        lines = {each.location.line for each in spans if each.location}
        yield symptoms.with_times(text, lines, len(own)), False
    yield text, False


def _symptom(run: Run) -> str:
    if run.failure:
        return f"raises {gist(run.failure)}"
    if run.outcome == "crashed":
        return f"dies of {run.exit}."
    if run.outcome != "finished":
        return f"had not ended after {duration(run.seconds)}."
    times = re.findall(r"^\d+\.\d{4} s$", run.output, re.MULTILINE)
    return (
        f"prints its times: {', '.join(times[:6])}{', …' if times[6:] else '.'}"
        if times
        else _UNSEEN
    )


def _imported(source: str) -> set[str]:
    return {parts[0] for parts in imports_in(parsed(source)) if parts}


def _needs(source: str, runs: ConfinedRuns, run: Run) -> list[str]:
    needs = [*sorted(_imported(source) - {"torch", *sys.stdlib_module_names}), *runs.data]
    remarks = [f"Besides torch it still needs {listed(needs)}."] if needs else []
    if harmed := sorted(harmed_by(run)):
        remarks.append(f"Running it changes {listed(harmed)}, as your script does.")
    if "sys.argv[1:] =" in source:
        remarks.append("Your command-line arguments are written into it, with secrets masked.")
    return remarks
