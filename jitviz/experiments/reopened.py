"""The runs of an investigation that was opened from a file."""

from __future__ import annotations

import dataclasses

from jitviz.experiments.diagnosis import comparison
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.replaying import replay, serving_spec
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Experiment, Step
from jitviz.record.patch import Patch
from jitviz.record.settings import Settings
from jitviz.rules.registry import rests_on_eager


class ReopenedSession(Session):
    """If the sender's finding took a comparison with eager mode, each replay is followed by one.

    Otherwise the finding would vanish at the first press of Run, and look fixed.
    """

    def start(self, settings: Settings, patch: Patch | None = None) -> None:
        step = Step(settings, dataclasses.replace(self._spec, patch=patch))
        self.begin(lambda ledger: self._replay_and_compare(ledger, step), step.is_plain)

    def _replay_and_compare(self, ledger: Ledger, step: Step) -> Experiment[None]:
        position = yield from replay(ledger, step)
        if any(rests_on_eager(ledger.record, earlier) for earlier in range(position)):
            yield from comparison(ledger, position, serving_spec(ledger, position))
