"""Trials that skip a slow set-up. They only find the next error: no verdict rests on one."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

from jitviz.analysis.endings import gist
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.patches import rehearsal_script
from jitviz.patches.draft import Draft
from jitviz.record.run import Run
from jitviz.runner.spec import Compares, SetUp

LEAST_SECONDS = 2.0
"""For a quicker set-up, running it again costs less than keeping what it made."""


@dataclass(frozen=True)
class SlowSetUp:
    KIND: ClassVar = "slow set-up"
    kept: list[str]


class Rehearsal:
    def __init__(self, baseline: Run, draft: Draft | None) -> None:
        self._baseline, self._draft = baseline, draft
        self._set_up: SetUp | None = None
        self._kept: SlowSetUp | None = None
        self._is_faithful: bool | None = None

    @property
    def is_set_up_slow(self) -> bool:
        return self._kept is not None

    def to_keep(self, folder: str) -> SetUp | None:
        """What the run with nothing compiled is to keep, if the baseline failed in its model."""
        span = self._baseline.failure.span if self._baseline.failure else None
        script = self._draft.source(self._draft.script) if self._draft else None
        if span and script and (build := rehearsal_script.only_build(script)):
            names = rehearsal_script.needed_values(script, build)
            self._set_up = SetUp(folder, build.lineno, names, LEAST_SECONDS)
        return self._set_up

    def take(self, original: Run) -> None:
        self._kept = next(iter(original.observed(SlowSetUp)), None)

    def of(self, step: Step, draft: Draft | None) -> Experiment[Run | None]:
        """That step's run without the set-up. None if only the whole script can tell."""
        wanted = self._step(step, draft) if draft and self._is_faithful is not False else None
        if wanted is None or self._draft is None:
            return None
        if self._is_faithful is None and (plain := self._step(step, self._draft)):
            failures = (yield from attempt(plain)).failure, self._baseline.failure
            self._is_faithful = len({failure and gist(failure) for failure in failures}) == 1
        run = (yield from attempt(wanted)) if self._is_faithful else None
        is_telling = run and (run.outcome == "finished" or (run.failure and run.failure.span))
        return run if is_telling else None

    def _step(self, step: Step, draft: Draft) -> Step | None:
        script, set_up = draft.source(draft.script), self._set_up
        if not (script and set_up and self._kept and self._draft):
            return None
        build = rehearsal_script.only_build(script)
        text = build and rehearsal_script.script_for(script, build, self._kept.kept)
        edits = rehearsal_script.edits_of_init(self._draft, draft)
        if not text or edits is None:
            return None
        spec = dataclasses.replace(
            step.spec,
            patch=step.spec.patch if draft is not self._draft else self._baseline.patch,
            set_up=dataclasses.replace(set_up, script=text, edits_of_init=edits),
            compares=Compares(),
            graphs=False,
            is_trial=True,
            ends_early=True,
        )
        return dataclasses.replace(step, spec=spec, precedes_a_new_process=False)
