"""`fix`: diagnose, take the best verified patch, and diagnose again until nothing more helps."""

from __future__ import annotations

import dataclasses

from jitviz.experiments.diagnosis import diagnosis
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.search import Diagnosed
from jitviz.experiments.steps import Experiment
from jitviz.record.finding import is_fault
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.rules.registry import findings_of
from jitviz.runner.job import Options

MAX_ROUNDS = 6


def fixing(ledger: Ledger, settings: Settings, options: Options) -> Experiment[None]:
    """The settings hold for the first round. What is handed over must be clean without them."""
    tried: list[tuple[Settings, Patch | None]] = []
    patch = None
    while (settings, patch) not in tried and len(tried) < MAX_ROUNDS:
        tried.append((settings, patch))
        yield from diagnosis(ledger, settings, False, patch, options)
        settings, patch = Settings(), ledger.record.patch
        if run := _healthy_already(ledger.record):
            ledger.add(run)
            return


def _healthy_already(record: Record) -> Run | None:
    """After a slow set-up, the run that verified a patch also serves as its diagnosis."""
    cure = next((r for r in record.remedies if r.baseline == record.latest and r.is_usable), None)
    if cure is None or not record.runs[cure.run].observed(Diagnosed):
        return None
    run = dataclasses.replace(record.runs[cure.run], baseline=None, purpose="replay")
    found = findings_of(dataclasses.replace(record, runs=(*record.runs, run)), len(record.runs))
    return None if any(map(is_fault, found)) else run
