"""The thread that owns a run: it reads the worker's events and enforces the limits.

It knows nothing of widgets, so painting can lag or stop without touching a run.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shutil
import signal
import statistics
import threading
import time
from collections.abc import Callable
from typing import IO

from jitviz.analysis.endings import in_words
from jitviz.common.large_graphs import deep_recursion
from jitviz.common.units import counted, duration
from jitviz.errors import JitvizError
from jitviz.record.isolation import Blocked, EndedEarly
from jitviz.record.observation import Observation
from jitviz.record.run import MAX_CALLS, Outcome, Run
from jitviz.runner.events import RunLog
from jitviz.runner.fork_server import ForkServer
from jitviz.runner.job import Job
from jitviz.runner.sampling.sampler import Sampler, Stretch
from jitviz.runner.script_end import ScriptEnd
from jitviz.runner.spare import spare

_TICK = 0.02
_VERDICT_INTERVAL = 0.05
_CHILD_INTERVAL = 0.25  # well under what importing torch takes
_READ_PAUSE = 0.004
_STARTUP_LIMIT = 300.0
_WIND_UP_LIMIT = 60.0
_NO_ROOM_BYTES = 2**16
_UNSEEN_END = (
    "The script called os._exit, or closed every file descriptor. Any later calls were not seen."
)


class Supervisor:
    def __init__(
        self,
        job: Job,
        is_hopeless: Callable[[Run], bool] | None = None,
        server: ForkServer | None = None,
    ) -> None:
        """A trial is forked from `server`. Any other run only waits until that has started."""
        self._server = server
        self._is_hopeless = is_hopeless
        self.job = job
        self._has_no_room = False
        self._offers = contextlib.ExitStack()
        self._log = RunLog(job.blank_run())
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._done = threading.Event()
        self._peak_memory = 0
        self._result: Run | None = None
        self._error: BaseException | None = None
        self._worker = spare.take(job.python, job.cold, server if job.spec.is_trial else None)
        self._end = ScriptEnd(self._worker.folder, job.plan.is_cached)
        self._born = time.perf_counter()
        self._sampler = Sampler(self._worker, self._stretch, self._log.spans.discount)
        threading.Thread(target=self._supervise, name="jitviz-supervisor", daemon=True).start()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def stop(self) -> None:
        self._stop.set()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the run has ended."""
        return self._done.wait(seconds)

    def snapshot(self) -> Run:
        """The run so far. Raises if no run could be made at all."""
        if self._error is not None:
            raise self._error
        if self._result is not None:
            return self._result
        with self._lock:
            return self._with_samples(self._log.snapshot("running", time.perf_counter()))

    def _stretch(self) -> Stretch | None:
        with self._lock:
            return self._log.stretch() if self.job.spec.samples else None

    def _with_samples(self, run: Run) -> Run:
        sampler = self._sampler
        return dataclasses.replace(run, profiles=sampler.profiles, unsampled=sampler.unsampled)

    def _supervise(self) -> None:
        try:
            self._result = self._see_through()
        except BaseException as error:  # nobody watches this thread: hand it to whoever asks
            self._error = self._error or error
        finally:
            self._worker.kill()
            self._sampler.finish()
            self._offers.close()
            self._done.set()
            self._worker.reap()
            spare.run_ended()

    def _see_through(self) -> Run:
        readers = [
            self._start_reader(self._worker.events, self._read_events),
            self._start_reader(self._worker.output, self._read_output),
        ]
        # The server's import of torch would disturb the timings.
        while self._server and self._server.is_starting and not self._stop.wait(_TICK):
            continue
        piped = self.job.piped_input
        stdin = piped and self._offers.enter_context(piped.offered_in(self._worker.folder))
        self._worker.send_job(self.job.message() | {"stdin": stdin})
        cause = self._watch()
        ended = time.perf_counter()
        has_no_room = self._is_out_of_room()
        self._sampler.stop()
        if cause is not None:
            self._fetch_stack()
            self._worker.find_descendants()
        for stack in self._worker.ask_forks_for_stacks() if cause == "timed-out" else ():
            with self._lock:
                self._log.take_fork_stack(stack)
        status = self._worker.status
        self._worker.kill()
        # A killed worker's pipes close only once its memory is freed, and nothing more will come.
        patience = time.perf_counter() + (5.0 if cause is None else 0.02)
        for reader in readers:
            reader.join(max(0.0, patience - time.perf_counter()))
        self._sampler.finish()
        with self._lock:
            self._refuse_unusable_python(cause)
            for line in self._worker.events_of_forks():
                self._take_line(bytearray(line))
            outcome = self._outcome(cause, status)
            run = self._log.snapshot(outcome, ended)
        setup = dataclasses.replace(run.setup, was_forked=self._worker.is_a_fork)
        run = dataclasses.replace(
            self._with_samples(run), peak_memory=self._peak_memory, setup=setup
        )
        if has_no_room:  # a write may have failed, whether or not the script noticed
            blocked = Observation(Blocked.KIND, {"why": "room", "what": ""}, is_saved=False)
            run = dataclasses.replace(run, observations=(*run.observations, blocked))
        has_exited = cause is None and not self._log.has_ended_early
        if self.job.plan.is_first:
            self._worker.await_death()
        run = self.job.workspace.settle(
            self.job.plan, self._worker.folder, run, self._end, has_exited
        )
        return self._with_its_ending(run, status)

    def _with_its_ending(self, run: Run, status: int | None) -> Run:
        outcome = run.outcome
        if len(run.calls) > MAX_CALLS:
            note = f"jitviz records up to {MAX_CALLS:,} calls, and so ended the run. Make fewer."
            run = _with_note(dataclasses.replace(run, calls=run.calls[:MAX_CALLS]), note)
        for early in run.observed(EndedEarly) if run.baseline is None else ():
            run = _with_note(run, _how_far(early, run))
        if outcome == "finished" and run.environment and not self._log.script_has_ended:
            run = _with_note(run, _UNSEEN_END, is_gap=True)
        if sign := self._log.calls_elsewhere:
            note = f"{sign}, and jitviz sees only the calls that the script's own process makes."
            is_all = not any(call.origin == "script" for call in run.calls)
            run = _with_note(run, f"{note} Call the model there too." if is_all else note, is_all)
        added = run.unfinished.as_call if run.unfinished else None
        if added and added.origin == "repeat" and outcome != "stopped":
            how = _exit_text(status) if status else in_words(outcome)
            note = (
                f"The script finished, but {added}, which jitviz added, did not: {how} after "
                f"{duration(added.seconds)}. Use repeat=0 to add no calls."
            )
            run = dataclasses.replace(run, outcome="finished", stack=())
            return _with_note(run, note, is_gap=added.is_warming_up or outcome == "timed-out")
        return dataclasses.replace(
            run,
            exit=_exit_text(status) if outcome == "crashed" and status else "",
            stack=() if outcome in ("finished", "raised") else run.stack,
        )

    def _watch(self) -> Outcome | None:
        """Wait for the worker's own end, or for the reason to end it."""
        next_census = next_look = next_verdict = 0.0
        while self._worker.status is None:
            if self._stop.wait(_TICK):
                return "stopped"
            now = time.perf_counter()
            if now > next_census or self._log.script_has_ended:
                self._worker.find_descendants()
                next_census = now + 1.0
            if now > next_look and not self._log.calls_elsewhere:
                if self._worker.has_a_child_with_its_own_torch():
                    self._log.calls_elsewhere = "A child process imported torch"
                next_look = now + _CHILD_INTERVAL
            memory = self._worker.resident_bytes()
            self._log.spans.memory = memory or self._log.spans.memory
            self._peak_memory = max(self._peak_memory, memory)
            if memory > self.job.max_memory:
                return "out-of-memory"
            if self._log.call_count > MAX_CALLS or self._is_out_of_room():
                return "stopped"
            if self._log.is_measured and self.job.spec.ends_early:
                return "stopped"  # nothing more is wanted of it, and Python takes long to exit
            if self._is_hopeless and now > next_verdict and not self._log.is_measured:
                if self._is_hopeless(self.snapshot()):
                    return "stopped"
                next_verdict = now + max(_VERDICT_INTERVAL, 20 * (time.perf_counter() - now))
            if now > self._deadline() and not self._is_about_to_call(now):
                return "timed-out"
        return None

    def _is_out_of_room(self) -> bool:
        self._has_no_room |= shutil.disk_usage(self._worker.folder).free < _NO_ROOM_BYTES
        return self._has_no_room

    def _is_about_to_call(self, now: float) -> bool:
        """Past the time limit, a script that keeps its pace is ended at its next call."""
        if not self.job.may_end_in_time or self._log.script_has_ended:
            return False
        with self._lock:
            elapsed, starts = self._log.latest_starts(now)
        periods = [later - earlier for earlier, later in itertools.pairwise(starts)]
        if len(periods) < 2 or now > self._deadline() + self.job.timeout / 2:
            return False
        return elapsed - starts[-1] < 3 * statistics.median(periods) + 0.3

    def _deadline(self) -> float:
        start = self._log.clock_start
        if start is None:
            return self._born + _STARTUP_LIMIT + self.job.timeout
        start += self._log.spans.held
        # With nothing compiled, the calls after the script's are ours, with their own budget.
        is_the_original = self.job.spec.compares.uncompiled == "all"
        is_winding_up = self._log.is_measured or (is_the_original and self._log.script_has_ended)
        return start + self.job.timeout + (_WIND_UP_LIMIT if is_winding_up else 0.0)

    def _fetch_stack(self) -> None:
        if self._log.is_ready and self._worker.ask_for_stack():
            give_up = time.perf_counter() + 0.06
            depth = 0
            while time.perf_counter() < give_up and (not depth or depth != len(self._log.stack)):
                depth = len(self._log.stack)
                time.sleep(2 * _READ_PAUSE)

    def _outcome(self, cause: Outcome | None, status: int | None) -> Outcome:
        if cause is not None and not self._log.is_measured:
            return cause
        # After a thread's exception the script goes on, and may still crash.
        has_crashed = status is not None and status < 0 and not self._log.script_has_ended
        if self._log.failure is not None and not has_crashed:
            return "raised"
        return "finished" if cause is not None or status == 0 else "crashed"

    def _refuse_unusable_python(self, cause: Outcome | None) -> None:
        if self._log.unusable:
            raise JitvizError(
                f"{self.job.python} cannot import torch ({self._log.unusable}). "
                "Install torch there, or choose another Python."
            )
        if cause is None and not self._log.is_ready:
            said = str(self._log.output).strip().rpartition("\n")[2] or "it said nothing"
            raise JitvizError(
                f"{self.job.python} could not run jitviz's worker ({said}). "
                "Choose a Python from 3.7 on, with torch installed."
            )

    def _start_reader(self, pipe: IO[bytes], read: Callable[[IO[bytes]], None]) -> threading.Thread:
        def read_and_close() -> None:
            try:
                with pipe:
                    read(pipe)
            except BaseException as error:
                self._error = error
                self.stop()

        reader = threading.Thread(target=read_and_close, name="jitviz-reader", daemon=True)
        reader.start()
        return reader

    def _read_output(self, pipe: IO[bytes]) -> None:
        while data := pipe.read(2**16):
            with self._lock:
                self._log.output.add(data)

    def _read_events(self, pipe: IO[bytes]) -> None:
        pending = bytearray()
        while True:
            self._sampler.await_events()
            if not (data := pipe.read(2**16)):
                return
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                with self._lock, deep_recursion():
                    for line in lines:
                        self._take_line(line)
                if self._log.awaits_a_look:
                    self._log.awaits_a_look = False
                    self._end.look()
            if len(data) < 2**14:
                # Were we always blocked on the pipe, each write would pay for waking us.
                time.sleep(_READ_PAUSE)

    def _take_line(self, line: bytearray) -> None:
        if line.startswith(b'["') and line.endswith(b"]"):
            self._log.take(bytes(line), time.perf_counter())
        elif self._log.is_ready:
            self._log.take_stack_line(line.decode(errors="replace"))
        else:  # printed by the interpreter's own start-up
            self._log.output.add(bytes(line) + b"\n")


def _with_note(run: Run, words: str, is_gap: bool = False) -> Run:
    gaps = (*run.gaps, words) if is_gap else run.gaps
    return dataclasses.replace(run, notes=(*run.notes, words), gaps=gaps)


def _how_far(early: EndedEarly, run: Run) -> str:
    calls = counted(early.calls, "compiled call")
    if not early.by_the_time_limit:
        return f"jitviz looked at the script's first {calls}, and ended it there."
    return (
        "The script was still making progress at the time limit of "
        f"{duration(run.setup.timeout or 0)}, so jitviz looked at its first {calls}. "
        "For a quicker answer, give --max-calls or max_calls=."
    )


def _exit_text(status: int) -> str:
    if status > 0:
        return f"exit status {status}"
    return signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
