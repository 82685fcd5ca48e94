"""The runs of one subject, one after another, and their findings."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Generator
from typing import Any

from jitviz.errors import JitvizError
from jitviz.experiments.diagnosis import diagnosis
from jitviz.experiments.refusals import refuse_unusable_model
from jitviz.experiments.steps import Ledger, Step
from jitviz.record.record import Record
from jitviz.record.settings import Settings
from jitviz.runner.job import Brief, Job, Options
from jitviz.runner.replayable import Replayable
from jitviz.runner.spare import spare
from jitviz.runner.supervisor import Supervisor

PAINT_INTERVAL = 0.1

Experiment = Callable[[Ledger], Generator[Step, None, None]]
"""Yields the runs that it wants. When it goes on, the last is in the ledger."""


class Session:
    """`brief` is that of a plain run."""

    def __init__(self, replayable: Replayable, options: Options, brief: Brief | None = None):
        self.options = options
        self.doing = ""
        """What the run in progress is for, if it is one of several."""
        self._replayable = replayable
        self._brief = brief or Brief()
        self._ledger = Ledger(Record(replayable.subject), replayable.has_eager)
        self._lock = threading.RLock()
        self._supervisor: Supervisor | None = None
        self._steps: Generator[Step, None, None] | None = None

    @property
    def is_running(self) -> bool:
        return self._supervisor is not None

    @property
    def record(self) -> Record:
        """With the run in progress, if there is one, as its last."""
        with self._lock:
            done = self._ledger.record
            if self._supervisor is None or self._supervisor.has_failed:
                return done
            running = dataclasses.replace(self._supervisor.snapshot(), outcome="running")
            return dataclasses.replace(done, runs=(*done.runs, running))

    def keep_a_spare(self) -> None:
        spare.want(id(self), self.options.python)

    def close(self) -> None:
        spare.release(id(self))
        self.stop()
        with contextlib.suppress(JitvizError):
            self.wait()

    def start(self, settings: Settings) -> None:
        """One run, and a control if it raises under overrides."""
        self.begin(lambda ledger: ledger.replay(settings, self._brief))

    def diagnose(self, settings: Settings) -> None:
        self.begin(lambda ledger: diagnosis(ledger, settings, self._brief.plans))

    def start_alone(self, settings: Settings) -> None:
        """One run, whatever comes of it."""
        self.begin(lambda ledger: (step for step in [Step(settings, self._brief)]))

    def begin(self, experiment: Experiment) -> None:
        """A run in progress is stopped first, and kept."""
        with self._lock:
            self.stop()
            self._steps = experiment(self._ledger)
            if self._supervisor is None:
                self._take_next_step()

    def stop(self) -> None:
        with self._lock:
            steps, self._steps = self._steps, None
            if self._supervisor is not None:
                self._supervisor.stop()
            if steps is not None:
                steps.close()

    def advance(self) -> None:
        """Take in a run that has ended, and start the one that should follow it."""
        with self._lock:
            supervisor = self._supervisor
            if supervisor is None or not supervisor.wait(0):
                return
            self._supervisor, self.doing = None, ""
            with self._ending_on_failure():
                run = supervisor.snapshot()
                if run.baseline is None:
                    refuse_unusable_model(self._ledger.record.subject, run)
                self._ledger.add(run)
            self._take_next_step()

    def wait(self, paint: Callable[[], None] = lambda: None) -> None:
        """Block until nothing runs. An interrupt means Stop, and the partial run is kept."""
        while supervisor := self._current():
            try:
                if supervisor.wait(PAINT_INTERVAL):
                    self.advance()
                else:
                    paint()
            except KeyboardInterrupt:
                self.stop()
                supervisor.wait()
            except BaseException:
                self.stop()
                raise

    def _current(self) -> Supervisor | None:
        with self._lock:  # between one run and the next, another thread must not see none
            return self._supervisor

    def _take_next_step(self) -> None:
        with self._ending_on_failure():
            while self._supervisor is None and self._steps and (step := next(self._steps, None)):
                try:
                    self._launch(step)
                except JitvizError as error:
                    if step.brief.baseline is None:
                        raise
                    self._ledger.add(step.refused(str(error)))

    def _launch(self, step: Step) -> None:
        launch = self._replayable.launch(step.settings, step.brief.eager)
        self._ledger.record = dataclasses.replace(
            self._ledger.record, subject=self._replayable.subject
        )
        options = self.options.with_timeout(self.options.timeout * step.patience)
        job = Job(launch, step.settings, options, step.brief)
        self._supervisor, self.doing = Supervisor(job, step.is_hopeless), step.doing

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Generator[None, Any, None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise
