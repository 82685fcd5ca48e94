"""The one record in the middle: a subject, its runs and what was found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from jitviz.record.finding import Finding
from jitviz.record.gate import Gate
from jitviz.record.graph import Graph
from jitviz.record.patch import Patch
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.value_summary import ValueSummary

MODEL_SCRIPT = "replay.py"
"""The name of the script that jitviz writes for a saved model."""


@dataclass(frozen=True)
class Subject:
    """The script that is replayed. For a model, that is a script which jitviz wrote."""

    name: str
    kind: Literal["script", "cell", "model"]
    source: str
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checked:
    """A graph that was looked at and not run, with the call that was assumed for it."""

    graph: Graph
    grad: bool = True
    inputs: tuple[ValueSummary, ...] | None = None
    input_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    subject: Subject
    runs: tuple[Run, ...] = ()
    findings: tuple[Finding, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    """For each diagnosed run, the best first."""
    checked: Checked | None = None
    gate: Gate = field(default_factory=Gate)
    chosen: int | None = None
    """The run that the sender chose to show."""

    def with_patches(self, change: Callable[[Patch], Patch]) -> Record:
        runs = tuple(
            replace(run, patch=change(run.patch)) if run.patch else run for run in self.runs
        )
        remedies = tuple(replace(r, edit=change(r.edit)) if r.edit else r for r in self.remedies)
        return replace(self, runs=runs, remedies=remedies)

    def cure_of(self, finding: Finding) -> Remedy | None:
        """The best remedy after which it is gone. Its status says what else was shown."""
        own = (r for r in self.remedies if r.baseline == finding.run and r.is_usable)
        fitting = (each for each in own if finding.rule in each.cures)
        return next((each for each in fitting if finding.location not in each.leaves), None)

    @property
    def latest(self) -> int | None:
        """The position of the latest run that serves no other."""
        return max((at for at, run in enumerate(self.runs) if run.baseline is None), default=None)

    @property
    def patch(self) -> Patch | None:
        """All the accepted edits so far: the latest run's own, with its best cure on top."""
        at = self.latest
        cures = (r.edit for r in self.remedies if r.baseline == at and r.is_usable)
        return next(filter(None, cures), None if at is None else self.runs[at].patch)

    def comparison_for(self, position: int) -> Run | None:
        """The run that compared this one with eager mode."""
        serving = (run for run in self.runs if run.baseline == position)
        return next((run for run in serving if run.purpose == "comparison"), None)
