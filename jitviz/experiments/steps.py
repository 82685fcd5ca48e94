"""What an experiment is written with.

An experiment is a generator. It yields a Step for each run that it wants, gets the finished Run
back, and returns its result:

    run = yield Step(settings, spec)

If a run cannot be started, a JitvizError is raised at that yield. After Stop the run in progress
comes back as stopped, and each later yield raises Stopped.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

from jitviz.errors import JitvizError
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec
from jitviz.subjects.replayable import Replayable

Result = TypeVar("Result")
Experiment = Generator["Step", Run, Result]

NOT_STARTED = "It was stopped before this run began."
_FORKING_MAY_CAUSE = ("raised", "crashed", "timed-out", "out-of-memory")


class Stopped(JitvizError):
    """The user stopped the experiment before this run began."""


class Obstructed(JitvizError):
    """The run failed because it was isolated, so it says nothing about the script."""


@dataclass(frozen=True)
class Step:
    settings: Settings
    spec: RunSpec
    doing: str = ""
    """In words, for a run that is one of several."""
    is_hopeless: Callable[[Run], bool] | None = None
    """Asked as the run goes, which is stopped on a yes."""
    patience: float = 1.0
    """The factor on the time limit."""
    options: Options | None = None
    """Others than the session's."""
    subject: Replayable | None = None
    """Another than the session's, such as a repaired model."""
    precedes_trials: bool = False
    """Whether to start the fork server, beside it or right after it."""
    precedes_a_new_process: bool = False
    """Whether the next run's process may import torch during this one, which disturbs its times."""
    is_a_pause: bool = False
    is_shown: bool = True
    """Whether the record has it while it runs."""

    @property
    def is_plain(self) -> bool:
        return not (self.spec.patch or overrides(self.settings))

    def skipped(self, reason: str) -> Run:
        """What stands in the record for a run that could not be started."""
        return Run(
            "stopped",
            self.settings,
            notes=(reason,),
            patch=self.spec.patch,
            purpose=self.spec.purpose,
            baseline=self.spec.baseline,
            release=(self.options and self.options.torch_version) or "",
        )


def pause(doing: str) -> Experiment[None]:
    """No run. An experiment that works long between two runs lets Stop in with this."""
    yield Step(Settings(), RunSpec(), doing, is_a_pause=True, is_shown=False)


def attempt(step: Step) -> Experiment[Run]:
    """For one of several runs: one that cannot be started must not cost the others."""
    try:
        return (yield step)
    except JitvizError as error:
        return step.skipped(str(error))


def trial(
    step: Step, usual_outcome: str, counts: Callable[[Run], bool], calls: int | None = None
) -> Experiment[Run]:
    """Make the run cheaply, in a fork. Make it again in a new process if its result `counts`.

    Also if it gets as far as `calls`, where a trial is ended, or if it dies in a way that the
    subject usually does not, since forking may be to blame.
    """
    spec = dataclasses.replace(step.spec, is_trial=True, max_calls=calls or step.spec.max_calls)
    run = yield from attempt(dataclasses.replace(step, spec=spec))
    is_suspect = run.outcome in _FORKING_MAY_CAUSE and run.outcome != usual_outcome
    is_cut = run.ended_early is not None and run.ended_early.calls == calls
    is_a_build_error = run.failure is not None and run.failure.span in run.builds
    if is_cut or (run.setup.was_forked and ((is_suspect and not is_a_build_error) or counts(run))):
        return (yield from attempt(step))
    return run
