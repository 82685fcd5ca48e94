"""Drives the experiments on one subject, a run at a time, for a blocking call or a button alike."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from jitviz.analysis.lack_of_cuda import lacks_cuda, lacks_tensorrt
from jitviz.errors import JitvizError
from jitviz.experiments.diagnosis import compared_replay, diagnosis
from jitviz.experiments.fixing import fixing
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.pacing import Pace, uninterrupted
from jitviz.experiments.profiling import profiling
from jitviz.experiments.refusals import refuse_unusable_model
from jitviz.experiments.replaying import replay
from jitviz.experiments.steps import NOT_STARTED, Experiment, Obstructed, Result, Step, Stopped
from jitviz.experiments.versions import on_each_release
from jitviz.patches.draft import Draft
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.run import SCRIPT, Run
from jitviz.record.settings import Settings
from jitviz.record.source_map import located, located_run
from jitviz.runner.job import Job, Options
from jitviz.runner.spare import spare
from jitviz.runner.spec import RunSpec
from jitviz.runner.supervisor import Supervisor
from jitviz.runner.trials import ServerStart, Trials
from jitviz.runner.workspace import Workspace
from jitviz.subjects.model import Model
from jitviz.subjects.own_modules import texts_run_by
from jitviz.subjects.received import Received
from jitviz.subjects.replayable import Replayable, Script

if TYPE_CHECKING:
    from jitviz.environments.installation import Installation
    from jitviz.environments.libtorch import Compilation
    from jitviz.subjects.targets import Target

PAINT_INTERVAL = 0.1
_STRETCH_PATIENCE = 3.0
"""The first run took all of the time limit for those calls, and a rerun may be slower."""

Paint = Callable[[Record, str], None]
"""Is given the record so far, and what the session is doing."""


def needs_a_saved_model(settings: Settings, options: Options) -> bool:
    """A pickled module stays on its device, and suits only the torch that made it."""
    has_its_own_torch = options.torch_version or options.pinned or options.python != sys.executable
    return bool(settings.device or has_its_own_torch)


def _no_paint() -> None:
    """For a wait that nobody watches."""


class _Pause:
    """What a session waits for between two stretches of an experiment's own work."""

    def stop(self) -> None:
        """It is over already."""

    def wait(self, seconds: float) -> bool:
        return True


class _Ongoing:
    """An experiment, and the step that it waits for. That is None at first, and at its end."""

    def __init__(self, experiment: Experiment[Any], is_a_plain_run: bool) -> None:
        self.is_a_plain_run = is_a_plain_run
        self.stretch: int | None = None
        """The calls that a script made in the time limit, and that its reruns are to make."""
        self.stretch_seconds = 0.0
        """That time limit, which may have been a multiple of the user's."""
        self.has_seen_the_end = False
        """Whether a run got to the script's end, so that a later one must too."""
        self.step: Step | None = None
        self.job: Job | None = None
        """Kept while the fork server starts, since making it again could rerun the user's model."""
        self.result: Any = None
        self.is_stopped = False
        self.trials = Trials()
        self._experiment = experiment

    def answer(self, reply: Run | JitvizError | None) -> None:
        self.step = self.job = None
        try:
            if isinstance(reply, JitvizError):
                self.step = self._experiment.throw(reply)
            else:
                self.step = self._experiment.send(reply)  # type: ignore[arg-type]
        except StopIteration as end:
            self.result = end.value
        except Stopped:
            pass  # it has no result
        finally:
            if self.step is None:
                self.close()

    def close(self) -> None:
        self.step = self.job = None
        self._experiment.close()
        self.trials.close()


class Session:
    """`spec` is that of a plain run, and `so_far` a record to go on from."""

    def __init__(
        self,
        replayable: Replayable,
        options: Options,
        spec: RunSpec | None = None,
        so_far: Record | None = None,
    ) -> None:
        self.options = options
        self.replayable = replayable
        self.target: Target | None = None
        """What the user gave, which may know more than the script that is made of it."""
        self._spec = spec or RunSpec()
        record = so_far or Record(replayable.subject, gate=options.gate)
        self._ledger = Ledger(
            record,
            replayable.has_eager,
            lambda: self.replayable.draft(),
            lambda: self.script.pasted() if self.script else None,
        )
        self._shown: tuple[Record | None, Record] = None, record
        """The ledger's latest record, and that with its lines as the user knows them."""
        self.script = replayable if isinstance(replayable, Script) else None
        """It stays while a live module is replayed as a saved model."""
        self.as_a_model: Callable[[], Replayable] | None = None
        """For a live module's script, what to replay on another device or another torch."""
        self._lock = threading.RLock()
        self._workspace = Workspace()
        self._keeps_a_spare = False
        self._revision: object = None
        """Of the script that ran last."""
        self._stand_ins: dict[object, dict[str, Any]] = {}
        """By revision, the fields of a RunSpec that the script has failed without."""
        self._ongoing: _Ongoing | None = None
        self._waiting: _Ongoing | None = None
        """The experiment that begins once the stopped one has wound up."""
        self._supervisor: Supervisor | None = None
        self._installation: Installation | Compilation | None = None
        self._prelude: ServerStart | _Pause | None = None

    @property
    def is_running(self) -> bool:
        return self._current() is not None

    @property
    def is_installing(self) -> bool:
        return self._installation is not None

    @property
    def doing(self) -> str:
        """What is being installed, or what the run in progress is for if it is one of several."""
        installation, step = self._installation, self._ongoing and self._ongoing.step
        return installation.progress if installation else step.doing if step else ""

    @property
    def record(self) -> Record:
        """The record so far. Its last run is the one in progress, if there is one."""
        with self._lock:
            if self._shown[0] is not self._ledger.record:
                self._shown = self._ledger.record, located(self._ledger.record, self._text_of)
            done = self._shown[1]
            step = self._ongoing and self._ongoing.step
            if step and not step.is_shown:
                return done
            if self._ongoing and self._ongoing.job:
                run = self._ongoing.job.blank_run()
            elif self._supervisor and not self._supervisor.has_failed:
                with uninterrupted():  # or the events that it is reading would be lost
                    run = self._supervisor.snapshot()
            else:
                return done
            running = located_run(dataclasses.replace(run, outcome="running"))
            return dataclasses.replace(done, runs=(*done.runs, running))

    @property
    def result(self) -> Any:
        """Of the latest experiment, once it has ended."""
        return self._ongoing.result if self._ongoing else None

    def finished_record(self) -> Record:
        record = self.record
        if not record.runs:
            raise JitvizError("It was stopped before anything had run.")
        if all(run.was_skipped for run in record.runs):
            raise JitvizError(record.runs[0].notes[0])
        return record

    def editable_draft(self) -> Draft:
        """The subject's source as it is now."""
        if (draft := (self.script or self.replayable).draft()) is None:
            raise JitvizError("A compiled model has no source to patch.")
        return draft

    def keep_a_spare(self) -> None:
        self._keeps_a_spare = True

    def close(self) -> None:
        self._keeps_a_spare = False
        spare.release(id(self))
        self.stop()
        with contextlib.suppress(JitvizError):
            self.wait()

    def start(self, settings: Settings, patch: Patch | None = None) -> None:
        self._choose_replayable(settings, patch)
        step = Step(settings, dataclasses.replace(self._spec, patch=patch))
        is_held_against = isinstance(self.replayable, Model) and self.replayable.reference
        experiment = compared_replay if is_held_against else replay
        self.begin(lambda ledger: experiment(ledger, step), step.is_plain)

    def diagnose(self, settings: Settings, patch: Patch | None = None) -> None:
        if not self.is_running:
            self._refresh(settings, patch)
        plans, options = self._spec.plans, self.options
        self.begin(lambda ledger: diagnosis(ledger, settings, plans, patch, options))

    def profile(self, settings: Settings, patch: Patch | None = None) -> None:
        if not self.is_running:
            self._refresh(settings, patch)
        step = Step(settings, dataclasses.replace(self._spec, patch=patch), "replaying")
        model = self.replayable if isinstance(self.replayable, Model) else None
        self.begin(lambda ledger: profiling(ledger, step, model))

    def fix(self, settings: Settings) -> None:
        self.begin(lambda ledger: fixing(ledger, settings, self.options))

    def compare_versions(self, versions: Sequence[str], settings: Settings) -> None:
        source = self.replayable.subject.source
        self.begin(lambda ledger: on_each_release(ledger, versions, settings, self.options, source))

    def begin(
        self, experiment: Callable[[Ledger], Experiment[Any]], is_a_plain_run: bool = False
    ) -> None:
        """A run in progress is stopped first, and kept."""
        with self._lock:
            self.stop()
            self._waiting = _Ongoing(experiment(self._ledger), is_a_plain_run)
            self._go_on()

    def complete(
        self, experiment: Callable[[Ledger], Experiment[Result]], paint: Paint
    ) -> Result | None:
        """Begin it and wait for its result. There is none if Stop came before a run it needs."""
        self.begin(experiment)
        self.wait(lambda: paint(self.record, self.doing))
        result: Result | None = self.result
        return result

    def stop(self) -> None:
        with self._lock, uninterrupted():
            self._waiting = None
            if self._ongoing is not None:
                self._ongoing.is_stopped = True
            if work := self._current():
                work.stop()
            else:
                self._go_on()

    def advance(self) -> None:
        """Take in a run that has ended, and start the one that should follow it."""
        with self._lock:
            work, ongoing = self._current(), self._ongoing
            if work is None or ongoing is None or not work.wait(0):
                return
            with self._ending_on_failure():
                with uninterrupted():  # or the run, or what is found in it, would be lost
                    self._supervisor = self._installation = self._prelude = None
                    if isinstance(work, ServerStart):
                        pass  # its job is launched next
                    elif isinstance(work, _Pause):
                        ongoing.answer(Stopped(NOT_STARTED) if ongoing.is_stopped else None)
                    elif isinstance(work, Supervisor):
                        ongoing.trials.start_postponed()
                        self._take(ongoing, work)
                    elif ongoing.is_stopped:
                        ongoing.answer(Stopped("It was stopped while it was being installed."))
                    elif isinstance(work.error, JitvizError):
                        ongoing.answer(work.error)
                    elif work.error is not None:
                        raise work.error
                self._go_on()

    def wait(self, paint: Callable[[], None] = _no_paint, pace: Pace | None = None) -> None:
        """Block until nothing runs. An interrupt means Stop, and the partial run is kept."""
        pace = pace or Pace()
        while work := self._current():
            try:
                # Raised within a paint, an interrupt could be swallowed, or cost recorded calls.
                with uninterrupted(at_once=work.stop):
                    pace.paint_if_due(paint)
                    has_ended = work.wait(PAINT_INTERVAL)
                if has_ended:
                    self.advance()
            except KeyboardInterrupt:
                paint = _no_paint
                self.stop()
            except BaseException:
                self.stop()
                raise

    def _refresh(self, settings: Settings, patch: Patch | None) -> None:
        self._choose_replayable(settings, patch)
        self.replayable.refresh()
        if self.script is self.replayable and self.script:
            self.script.save_its_model_again()

    def _choose_replayable(self, settings: Settings, patch: Patch | None) -> None:
        if self.script and self.as_a_model:
            is_moved = needs_a_saved_model(settings, self.options) and not patch
            self.replayable = self.as_a_model() if is_moved else self.script

    def _text_of(self, run: Run) -> str:
        return self.script.text_of(run.patch) if self.script else ""

    def _current(self) -> Supervisor | Installation | Compilation | ServerStart | _Pause | None:
        with self._lock:  # between one run and the next, another thread must not see none
            return self._supervisor or self._installation or self._prelude

    def _take(self, ongoing: _Ongoing, supervisor: Supervisor) -> None:
        """Answer the experiment, unless its step has to be made again."""
        run, plan = supervisor.snapshot(), supervisor.job.plan
        if self._workspace.calls_for_another_try(plan, run):
            return
        if obstacle := self._workspace.obstacle_in(plan, run):
            if run.baseline is not None and run.baseline < len(self._ledger.record.runs):
                self._ledger.add_gap(run.baseline, obstacle)
            ongoing.answer(Obstructed(obstacle))
        elif self.as_a_model and self._could_not_be_loaded(run):
            self.replayable, self.script = self.as_a_model(), None
        elif lacking := self._stand_in_lacking(run):
            self._stand_ins.setdefault(self._revision, {}).update(lacking)
        else:
            early = run.ended_early
            ongoing.has_seen_the_end |= run.outcome == "finished" and not early
            if early and early.by_the_time_limit:
                ongoing.stretch, ongoing.stretch_seconds = early.calls, supervisor.job.timeout
            ongoing.answer(self._located(self._with_its_texts(run, ongoing)))

    def _with_its_texts(self, run: Run, ongoing: _Ongoing) -> Run:
        """The user may edit them and run again, and its findings must still fit its lines."""
        is_of_the_subject = ongoing.step is not None and ongoing.step.subject is None
        can_be_edited = self.script is self.replayable and not self.as_a_model
        if run.baseline is not None or not is_of_the_subject or not can_be_edited:
            return run
        texts = {SCRIPT: self._ledger.record.subject.source, **texts_run_by(run)}
        return dataclasses.replace(run, sources=texts)

    def _could_not_be_loaded(self, run: Run) -> bool:
        """As when a live module's file cannot be imported a second time."""
        is_first = self.replayable is self.script and not self._ledger.record.runs
        return is_first and run.outcome == "raised" and not run.builds

    def _stand_in_lacking(self, run: Run) -> dict[str, Any]:
        """Only a script that fails without one gets it. One that chooses is left to choose."""
        if self.options.require_cuda or isinstance(self.replayable, Model):
            return {}
        lacking = {
            "cuda_stand_in": lacks_cuda(run) and "cpu",
            "tensorrt_stand_in": lacks_tensorrt(run),
        }
        given = self._stand_ins.get(self._revision, {})
        return {name: value for name, value in lacking.items() if value and name not in given}

    def _located(self, run: Run) -> Run:
        if run.baseline is None:
            refuse_unusable_model(self._ledger.record.subject, run)
        if run.purpose == "comparison" and isinstance(self.replayable, Model):
            return self.replayable.located(run)
        return run

    def _go_on(self) -> None:
        """Until a run or an installation is under way, or no experiment wants one."""
        with self._ending_on_failure():
            while not self.is_running:
                ongoing = self._ongoing
                reply: JitvizError | None = None
                if ongoing is None or ongoing.step is None:
                    if self._waiting is None:
                        return
                    ongoing = self._ongoing = self._waiting
                    self._waiting = None
                    self._workspace.begin_experiment(ongoing.is_a_plain_run)
                elif ongoing.is_stopped:
                    reply = Stopped(NOT_STARTED)
                else:
                    try:
                        self._launch(ongoing, ongoing.step)
                        return
                    except JitvizError as error:
                        reply = error
                with uninterrupted():
                    ongoing.answer(reply)

    def _launch(self, ongoing: _Ongoing, step: Step) -> None:
        if step.is_a_pause:
            self._prelude = _Pause()
            return
        job, trials = ongoing.job or self._job_for(step, ongoing), ongoing.trials
        if job is None:
            return
        with uninterrupted():  # or a worker could run on that nobody knows of
            if step.precedes_trials:
                trials.prepare(job)
            self._prelude = trials.awaited_by(job)
            ongoing.job = job if self._prelude else None
            if self._prelude is None:
                self._supervisor = Supervisor(job, step.is_hopeless, trials.server_for(job))
                if step.precedes_a_new_process:
                    trials.prepare_new_process(job)

    def _job_for(self, step: Step, ongoing: _Ongoing) -> Job | None:
        """None if its torch or its C++ program must be made first, which this begins."""
        replayable = step.subject or self.replayable
        launch = replayable.launch(step.settings, step.spec.compares.twin)
        if step.spec.patch and (draft := replayable.draft()):
            texts = {**launch.sources, **draft.with_patch(step.spec.patch).texts}
            launch = dataclasses.replace(launch, sources=texts)
        if isinstance(replayable, Script | Received):
            launch = dataclasses.replace(launch, source_map=replayable.source_map(step.spec.patch))
        # Launching reads a script again, which may have been edited.
        subject = self.replayable.subject
        self._ledger.record = dataclasses.replace(self._ledger.record, subject=subject)
        options = step.options or self.options
        seconds = max(step.patience * options.timeout, _STRETCH_PATIENCE * ongoing.stretch_seconds)
        options = options.with_timeout(seconds)
        options = dataclasses.replace(options, max_calls=ongoing.stretch or options.max_calls)
        if pin := options.pin(replayable.subject.source):
            from jitviz.environments import cache, installation

            if cache.is_missing(pin):
                cache.ask_before_downloading([pin], options.agreed, options.yes)
                self._installation = installation.Installation(pin)
                return None
            release = str(pin.torch) if pin.torch else None if pin.is_met_here else "as pinned"
            options = dataclasses.replace(
                options, python=cache.python_for(pin), torch_version=release
            )
        if self._keeps_a_spare:
            spare.want(id(self), options.python)
        spec = step.spec
        self._revision = launch.revision
        needed = self._stand_ins.get(launch.revision, {})
        spec = dataclasses.replace(spec, **{k: getattr(spec, k) or v for k, v in needed.items()})
        if step.settings.runtime == "libtorch":
            from jitviz.environments import libtorch

            if not (caller := libtorch.caller_for(options.python)).exists():
                self._installation = libtorch.Compilation(options.python)
                return None
            # The stacks of this process would only show it waiting.
            spec = dataclasses.replace(spec, libtorch_caller=str(caller), samples=False)
        may_end_in_time = not (ongoing.has_seen_the_end or ongoing.stretch) or spec.baseline is None
        return Job(launch, step.settings, options, spec, self._workspace, may_end_in_time)

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException:
            self._waiting = None
            if self._ongoing is not None:
                self._ongoing.close()
            raise
