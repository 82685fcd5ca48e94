"""Run a cut-down text in a scratch folder, and tell which faults it has."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jitviz.analysis.contention import contended_calls
from jitviz.cleanup.scratch import Scratch
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.same_fault import faults_in
from jitviz.experiments.steps import Experiment, Obstructed, Step, Stopped
from jitviz.record.isolation import FilesChanged
from jitviz.record.observation import FileRead, Observation
from jitviz.record.record import Record, Subject
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.rules.rule import Rule
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, RunSpec
from jitviz.subjects.cut_script import NAME, CutScript

_ATTEMPTS = 3


def harmed_by(run: Run) -> set[str]:
    """The files outside its folder that it would change if the user ran it."""
    return {path for each in run.observed(FilesChanged) for path in each.paths}


@dataclass
class ConfinedRuns:
    rule: Rule
    options: Options
    compares_in_a_second_run: bool
    """As torch.compile is compared with eager mode."""
    modules: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, Path] = field(default_factory=dict)
    deadline: float = math.inf
    """On the clock of `perf_counter`. A run is stopped then."""
    crashes_on_exit: bool = False
    header: str = ""
    """The one that pins the script's environment. It goes last, so that no line moves."""
    count: int = 0

    def data_of(self, step: Record) -> dict[str, Path]:
        """The data files that its text names, or that its run read."""
        used = "\n".join([step.subject.source, *(e.path for e in step.runs[0].observed(FileRead))])
        return {name: path for name, path in self.data.items() if path.name in used}

    def record_of(self, text: str, doing: str, is_final: bool = False) -> Experiment[Record]:
        """With all that the rule needs. A final run is a new, unseeded process."""
        rule = self.rule
        compares = rule.needs_eager or rule.symptom in ("error", "crash")
        reads_graphs = (
            rule.looks_at == "graph" or rule.needs_graphs or rule.symptom == "wrong outputs"
        )
        with contextlib.closing(Scratch()) as scratch:
            folder = str(scratch.path) if compares and self.compares_in_a_second_run else ""
            spec: dict[str, Any] = {
                "is_trial": not is_final,
                "seeded": not is_final,
                "graphs": reads_graphs,
                "compares": Compares(keeps=folder, twin=compares and not folder),
            }
            runs = [(yield from self.run(text, doing, **spec))]
            if folder and runs[0].calls:
                spec = {
                    "purpose": "comparison",
                    "baseline": 0,
                    "compares": Compares(earlier=folder, twin=True, uncompiled="torch.compile"),
                    "seeded": not is_final,
                }
                runs.append((yield from self.run(text, doing, **spec)))
        return Record(Subject(NAME, "script", text), tuple(runs))

    def calm_record_of(self, text: str, doing: str, is_final: bool = False) -> Experiment[Record]:
        """A busy machine hides a stall, so such a run is made again."""
        for _ in range(_ATTEMPTS):
            record = yield from self.record_of(text, doing, is_final)
            is_doubtful = self.rule.is_about_time and contended_calls(record.runs[0])
            if not is_doubtful or any(f.rule == self.rule.name for f, _ in faults_in(record)):
                break
        return record

    def in_eager_mode(self, text: str, doing: str, **changes: Any) -> Experiment[Run]:
        return (yield from self.run(text, doing, compares=Compares(uncompiled="all"), **changes))

    def run(self, text: str, doing: str, **changes: Any) -> Experiment[Run]:
        if time.perf_counter() > self.deadline:
            raise Stopped
        self.count += 1
        with contextlib.closing(
            CutScript(text + self.header, self.modules, self.data)
        ) as candidate:
            spec = RunSpec(
                graphs=False,
                plans=False,
                samples=False,
                seeded=True,
                is_trial=True,
                ends_early=not self.crashes_on_exit,
                drops_writes=True,
            )
            spec = dataclasses.replace(spec, **changes)
            step = Step(
                Settings(),
                spec,
                doing,
                lambda run: time.perf_counter() > self.deadline,
                options=self.options,
                subject=candidate,
                precedes_trials=spec.is_trial,
                is_shown=False,
            )
            try:
                run = yield step
            except Obstructed as error:  # such as a cut that needs the network
                run = dataclasses.replace(step.skipped(str(error)), outcome="finished")
            own = os.path.realpath(candidate.folder) + os.sep
            outside = {"paths": [path for path in harmed_by(run) if not path.startswith(own)]}
            others = [each for each in run.observations if each.kind != FilesChanged.KIND]
            changed = Observation(FilesChanged.KIND, outside, is_saved=False)
            run = dataclasses.replace(run, observations=(*others, changed))
            if run.failure and run.baseline is None:  # its cause is read from the source
                ledger = Ledger(Record(candidate.subject), True, candidate.draft)
                ledger.add(run)
                run = ledger.record.runs[0]
        if run.outcome == "stopped":
            raise Stopped
        return run
