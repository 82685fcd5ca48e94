"""The original with nothing compiled: the only thing that a change is held against."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import NamedTuple

from jitviz.analysis.telling_calls import telling_calls
from jitviz.cleanup.scratch import Scratch
from jitviz.experiments.rehearsal import Rehearsal
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.patches.draft import Draft
from jitviz.record.patch import Patch
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, RunSpec

PATIENCE = 3.0
"""The factor on the time limit of a run that makes eager calls."""


class Original(NamedTuple):
    run: Run
    folder: str
    """With its recording."""


class Originals:
    """Each is run once, when it is first wanted."""

    def __init__(
        self, baseline: Run, serving: RunSpec, folders: contextlib.ExitStack, draft: Draft | None
    ) -> None:
        self.rehearsal = Rehearsal(baseline, draft)
        self._serving = dataclasses.replace(serving, max_calls=telling_calls(baseline))
        self._folders = folders
        # A script that never got going may have no end.
        self._patience = PATIENCE if baseline.outcome == "finished" else 1.0
        self._made: dict[object, Original] = {}

    def of(
        self, patch: Patch | None = None, options: Options | None = None
    ) -> Experiment[Original]:
        """With a `patch` that is meant to change the outputs, its run shows whether it does."""
        key = patch, options and options.torch_version
        if key not in self._made:
            unpatched = (yield from self.of(None, options)).folder if patch else ""
            folder = str(self._folders.enter_context(contextlib.closing(Scratch())).path)
            is_the_first = not self._made
            spec = dataclasses.replace(
                self._serving,
                purpose="remedy",
                patch=patch or self._serving.patch,
                compares=Compares(keeps=folder, original=unpatched, unlike="all", uncompiled="all"),
                is_trial=True,
                set_up=self.rehearsal.to_keep(folder) if is_the_first else None,
            )
            doing = "running it with nothing compiled"
            step = Step(
                Settings(), spec, doing, None, self._patience, options, precedes_a_new_process=True
            )
            self._made[key] = Original((yield from attempt(step)), folder)
            if is_the_first:
                self.rehearsal.take(self._made[key].run)
        return self._made[key]
