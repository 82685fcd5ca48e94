"""The runs of one subject, one after another, and their findings."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable

from jitviz.errors import JitvizError
from jitviz.record.record import Record
from jitviz.record.run import Build, Call, Run
from jitviz.record.settings import Settings
from jitviz.rules.case import Case, control_settings
from jitviz.rules.registry import findings_of
from jitviz.runner.job import Job, Options
from jitviz.runner.replayable import Replayable
from jitviz.runner.spare import spare
from jitviz.runner.supervisor import Supervisor

PAINT_INTERVAL = 0.1


class Session:
    """`plans` asks for the optimized graphs too, which takes a moment after a large model's run."""

    def __init__(self, replayable: Replayable, options: Options, plans: bool = True) -> None:
        self.options = options
        self._replayable = replayable
        self._plans = plans
        self._done = Record(replayable.subject)
        self._lock = threading.RLock()
        self._supervisor: Supervisor | None = None
        self._next: Settings | None = None
        self._was_stopped = False

    @property
    def is_running(self) -> bool:
        return self._supervisor is not None

    @property
    def record(self) -> Record:
        """With the run in progress, if there is one, as its last."""
        with self._lock:
            if self._supervisor is None or self._supervisor.has_failed:
                return self._done
            running = dataclasses.replace(self._supervisor.snapshot(), outcome="running")
            return dataclasses.replace(self._done, runs=(*self._done.runs, running))

    def keep_a_spare(self) -> None:
        spare.want(id(self), self.options.python)

    def close(self) -> None:
        spare.release(id(self))
        self.stop()
        with contextlib.suppress(JitvizError):
            self.wait()

    def start(self, settings: Settings) -> None:
        """A run in progress is stopped first, and kept."""
        with self._lock:
            if self._supervisor is not None:
                self._supervisor.stop()
                self._next = settings
                return
            self._was_stopped = False
            launch = self._replayable.launch(settings)
            self._done = dataclasses.replace(self._done, subject=self._replayable.subject)
            self._supervisor = Supervisor(Job(launch, settings, self.options, self._plans))

    def stop(self) -> None:
        with self._lock:
            self._next, self._was_stopped = None, True
            if self._supervisor is not None:
                self._supervisor.stop()

    def advance(self) -> None:
        """Take in a run that has ended, and start the one that should follow it."""
        with self._lock:
            supervisor = self._supervisor
            if supervisor is None or not supervisor.wait(0):
                return
            self._supervisor, following, self._next = None, self._next, None
            run = supervisor.snapshot()
            self._refuse_unusable_model(run)
            self._add(run)
            lacks_control = Case(self._done, len(self._done.runs) - 1).control is None
            if following is None and run.failure and lacks_control and not self._was_stopped:
                following = control_settings(run.settings)
            if following is not None:
                self.start(following)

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

    def _add(self, run: Run) -> None:
        record = self._done = dataclasses.replace(self._done, runs=(*self._done.runs, run))
        # A new run can be the control for an earlier one that raised.
        stale = [at for at, each in enumerate(record.runs) if each is run or each.failure]
        findings = [finding for finding in record.findings if finding.run not in stale]
        findings += [finding for at in stale for finding in findings_of(record, at)]
        findings.sort(key=lambda finding: finding.run or 0)
        self._done = dataclasses.replace(record, findings=tuple(findings))

    def _refuse_unusable_model(self, run: Run) -> None:
        """A file that does not load, or inputs that do not fit, are no finding about the model."""
        subject, failure = self._done.subject, run.failure
        if subject.kind != "model" or failure is None:
            return
        said = failure.message.strip().partition("\nframe #0")[0]
        if failure.span is None and failure.type in ("AttributeError", "NotImplementedError"):
            raise JitvizError(
                f"{subject.name} has no compiled forward method; a scripted RNN is one such. Pass "
                'the method to call, or the nn.Module with capture="trace", or use a %%jitviz cell.'
            )
        if isinstance(failure.span, Build):
            raise JitvizError(
                f"torch {run.environment.get('torch')} cannot load {subject.name}. If it needs "
                "custom operators, load it in a script that imports them; if a newer torch saved "
                f"it, use that one. torch said:\n{said[:2000]}"
            )
        problem, has_signature, signature = said.partition("Declaration: ")
        if isinstance(failure.span, Call) and has_signature and "interpreter" not in problem:
            raise JitvizError(
                f"The inputs do not fit {subject.name}: {problem.splitlines()[0].strip()}\n"
                f"Its signature: {signature.splitlines()[0]}\n"
                "Give one input for each argument: with --input, or with args= for lists and dicts."
            )
