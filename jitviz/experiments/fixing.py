"""`fix`: diagnose, take the best verified patch, and diagnose again until nothing more helps."""

from __future__ import annotations

from jitviz.experiments.diagnosis import diagnosis
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.steps import Experiment
from jitviz.record.patch import Patch
from jitviz.record.settings import Settings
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
