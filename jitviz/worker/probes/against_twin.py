"""Hold each call of a scripted, traced or exported model against its eager twin, in the same run.

That needs no second run, and shows the place at fault. But it disturbs the timings and doubles side
effects, so it has a run of its own. A patch changes the twin too. So beside a recording of the
original, this only looks for places.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from typing import Any, Callable, Iterator

import torch

from .. import meters, modes
from ..callee import Callee, Invocation
from ..compare import outcome, values
from ..compare.compare import Outcome, Verdict
from ..compare.copies import copied
from ..compare.lineages import Lineage, Lineages
from ..compare.state import Snapshot, kept_state
from ..compare.twins import Twin
from ..followup import silence
from ..locating import writes
from ..locating.blame import GradientCheck, Mismatch
from ..probe import Context, Probe
from . import other_inputs, own_checks
from .verdicts import send_verdict

_FIRST_CALLS = 12
_CALLS_OF_A_KIND = 3
_MAX_CALLS = 96
_SPEED_ROUNDS = 15
_SPEED_SECONDS = 0.5
_TURN_SECONDS = 5.0


class Progress:
    """How far the comparing of one callable has got."""

    def __init__(self) -> None:
        self.count = 0
        self.kinds: dict[int, int] = {}
        self.is_settled = False
        self.first: tuple[Invocation, Any] | None = None
        """The first call that eager mode took, with its modes."""
        self.for_speed: tuple[Invocation, Any] | None = None
        self.for_gradients: tuple[Invocation, Any] | None = None
        self.learning: list[Any] = []
        """The parameters that required grad in that call. The script may freeze them later."""
        self.lost_update: tuple[Invocation, Verdict, Any] | None = None
        """The first call that left it in another state, with the place. Its outputs were right."""

    def wants(self, call: Invocation, is_all_wanted: bool) -> bool:
        seen = self.kinds[call.context] = self.kinds.get(call.context, 0) + 1
        is_telling = call.index <= _FIRST_CALLS or seen <= _CALLS_OF_A_KIND
        self.count += is_telling
        return (is_all_wanted or (is_telling and self.count <= _MAX_CALLS)) and not self.is_settled


class AgainstTwin(Probe):
    wanted_calls = math.inf

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._lineages = Lineages(self.job)
        self._progress: dict[Callee, Progress] = {}
        self._locks: dict[Any, threading.RLock] = {}
        self._only_locates = bool(self.job["compares"]["original"])
        self._failed_checks: list[Any] = []
        asked = self.job["compares"]
        self._is_a_diagnosis = self.job["purpose"] == "comparison" or asked["as_a_diagnosis"]
        if self._is_a_diagnosis:
            own_checks.watch(self._failed_checks.append, _is_in_a_model)

    @classmethod
    def is_wanted(cls, job: dict[str, Any]) -> bool:
        return bool(job["compares"]["twin"] or job["compares"]["branches"])

    def sees(self, callee: Callee) -> bool:
        return bool(self.job["compares"]["twin"]) and callee.frontend != "compile"

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        with self._noting_a_failure("model's calls"), self.unwatched():
            self._lineages.note_build(subject, result, model, source)

    def replaced(self, model: Any) -> None:
        self._lineages.by_model.pop(model, None)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        """Threads take turns, or one would change the state that another's twin was given."""
        lock = self._locks.setdefault(call.callee.model, threading.RLock())
        is_held = lock.acquire(timeout=_TURN_SECONDS)  # a call may wait for another thread's
        try:
            return self._compared(call, make)
        finally:
            if is_held:
                lock.release()

    def _compared(self, call: Invocation, make: Callable[[], Any]) -> Any:
        progress = self._progress.setdefault(call.callee, Progress())
        lineage = self._lineages.of(call.callee)
        if not progress.wants(call, bool(lineage and lineage.has_a_reference)):
            return make()
        if lineage is None:
            progress.is_settled = True
            detail = "jitviz saw no eager model behind it"
            self._send(call, Verdict("not comparable", "no original", detail))
            return make()
        given, model = (call.args, call.kwargs), lineage.model
        try:
            with self.unwatched():
                args, kwargs = copied(given)
                call, start = call._replace(args=args, kwargs=kwargs), Snapshot(model)
                expected = lineage.expected_for(call)
                before = outcome.Before(*given, model, outcome.state_names(expected or {}))
        except Exception as error:  # comparing must never break the script
            expected = {"doubt": f"its eager twin could not be set up: {error!r}"[:200]}
        if expected is not None and "doubt" in expected:
            progress.is_settled = True
            self._send(call, Verdict("not comparable", "", expected["doubt"]))
        if expected is None or "doubt" in expected:
            return make()
        if "error" in expected:  # said first, since the compiled call may kill the process
            self._send(call, Verdict("eager raises", "", expected["error"]))
            return make()
        progress.first = progress.first or (call, modes.TorchModes())
        try:
            returned = make()
        except Exception:
            with self._failing_quietly(call):
                self._blame(
                    call, lineage, start, expected, Verdict("differs", "raises", "it raises")
                )
            raise
        with self._failing_quietly(call), self.unwatched():
            progress.for_speed = call, modes.TorchModes()
            self._judge(call, lineage, start, expected, before.returned(returned))
        return returned

    def _judge(
        self, call: Invocation, lineage: Lineage, start: Snapshot, expected: Outcome, got: Outcome
    ) -> None:
        progress, twin = self._progress[call.callee], lineage.twin
        with start.generators.again(), silence():
            verdict = lineage.compare(got, expected, call)
            if verdict.aspect == "values" and not lineage.is_repeatable(call, expected):
                verdict = Verdict("not comparable", "", "eager itself gives other values each time")
            if verdict.aspect == "state" and isinstance(twin, Twin):
                function, model, _ = twin.before_the_call(call.callee.method)
                place = writes.of_a_buffer(function, model, call.args, call.kwargs)
                progress.lost_update = progress.lost_update or (call, verdict, place)
                twin.part_from(lineage.model)
                return
            if verdict.word != "differs":
                self._send(
                    call, verdict, again=twin.again(call) if isinstance(twin, Twin) else None
                )
        if verdict.word == "differs":
            self._blame(call, lineage, start, expected, verdict)
        elif verdict.word == "equal" and any(leaf.get("requires_grad") for leaf in got["result"]):
            progress.for_gradients, model = (call, modes.TorchModes()), lineage.model
            parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
            progress.learning = [each for each in parameters if each.requires_grad]

    def finish(self) -> None:
        lineages = {callee: self._lineages.of(callee) for callee in self._progress}
        own = [(self._progress[c], lineage) for c, lineage in lineages.items() if lineage]
        with self.unwatched():
            for progress, lineage in own:
                self._finish_calls(progress, lineage)
            for progress, lineage in own:
                if self.backward.followed_a_call and not progress.is_settled:
                    with self._noting_a_failure("gradients"):
                        self._compare_gradients(progress, lineage)
            self._try_other_inputs()

    def _finish_calls(self, progress: Progress, lineage: Lineage) -> None:
        if progress.lost_update and not progress.is_settled:
            call, verdict, place = progress.lost_update
            progress.is_settled = True
            self._send(call, verdict, lineage.stages[0][0])
            self._send_place(call, lambda: place)
        if progress.first and self._failed_checks and isinstance(lineage.twin, Twin):
            with progress.first[1].again(), contextlib.suppress(Exception):
                self._explain_own_check(progress.first[0], lineage.twin)
        if progress.for_speed and progress.for_speed[0].callee.frontend == "torchscript":
            with progress.for_speed[1].again():
                self._compare_speed(progress.for_speed[0], lineage)

    def _try_other_inputs(self) -> None:
        called = {c: each.first for c, each in self._progress.items() if each.first}
        right = {callee for callee in called if not self._progress[callee].is_settled}
        is_wrong = any(each.is_settled for each in self._progress.values())
        with self._noting_a_failure("results on other inputs"):
            rows = other_inputs.table(self._lineages, called, right)
            for row in rows if self.job["compares"]["twin"] else ():
                is_wrong |= row["verdict"] in ("differs", "raises")
                if not self._only_locates or row.get("place") or row["kind"] == "reload":
                    self.channel.send("observation", kind="variation", data=row)
        if not is_wrong and self._is_a_diagnosis:
            with self._noting_a_failure("branches of its traces"):
                for found in other_inputs.untried(self._lineages, called):
                    self.channel.observe("untried", **found)
        if is_wrong or self.job["compares"]["branches"]:  # only an edit is judged by it
            with contextlib.suppress(Exception):
                branches = other_inputs.baked_branches(self._lineages, called)
                self.channel.observe("baked branches", False, **branches)

    def _explain_own_check(self, call: Invocation, twin: Twin) -> None:
        """Why two calls with the same inputs may differ, though no compiler is at fault."""
        function, model, _ = twin.before_the_call(call.callee.method)
        state = kept_state(model)
        found = outcome.outcome_of(function, call.args, call.kwargs, model)
        digests = [values.digest(leaf["values"] for leaf in s) for s in (state, found["state"])]
        self.channel.observe(
            "own check",
            callable=call.callee.name,
            site=self._failed_checks[0],
            changes_its_input=found["changed_an_input"],
            changed_at=writes.of_an_input(function, call.args, call.kwargs),
            changes_its_state=digests[0] != digests[1],
            is_random=found["random"] or found["python_drew"],
        )

    def _compare_gradients(self, progress: Progress, lineage: Lineage) -> None:
        if not progress.for_gradients or not isinstance(lineage.twin, Twin):
            return
        for parameter in progress.learning:
            parameter.requires_grad_(True)
        call, torch_modes = progress.for_gradients
        with torch_modes.again():
            check = GradientCheck(call, lineage, lineage.twin)
            found = check.difference()
            if found:
                stage = check.stage()
                self._send(call, Verdict("differs", "gradients", found), stage)
                self._send_place(call, lambda: check.place(stage))
            elif check.expected and not self._only_locates:
                count = len(check.expected)
                self.channel.observe("equal gradients", callable=call.callee.name, count=count)

    @contextlib.contextmanager
    def _noting_a_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            said = values.gist_of(error)[:200]
            self.channel.observe("not compared", what=what, reason=said or type(error).__name__)

    @contextlib.contextmanager
    def _failing_quietly(self, call: Invocation) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._send(call, Verdict("not comparable", "", f"comparing failed: {error!r}"[:200]))

    def _blame(
        self, call: Invocation, lineage: Lineage, start: Snapshot, expected: Any, verdict: Verdict
    ) -> None:
        progress = self._progress[call.callee]
        progress.is_settled = True
        mismatch = Mismatch(call, lineage, start, expected)
        with self.unwatched():
            stage = mismatch.stage()
            self._send(call, verdict, stage)
            lost = progress.lost_update
            self._send_place(call, lambda: (lost and lost[2]) or mismatch.place(stage))

    def _send_place(self, call: Invocation, locate: Callable[[], Any]) -> None:
        with contextlib.suppress(Exception), silence():  # the finding then points at the call
            place = locate()
            if place:
                self.channel.observe("departure", callable=call.callee.name, place=place)

    def _compare_speed(self, call: Invocation, lineage: Lineage) -> None:
        """In turns, and the quickest of each, so that a busy machine favours neither."""
        give_up = time.perf_counter() + _SPEED_SECONDS
        times: list[tuple[float, float]] = []
        while len(times) < _SPEED_ROUNDS and (len(times) < 4 or time.perf_counter() < give_up):
            starvation = meters.Starvation()
            starvation.mark()
            compiled = outcome.outcome_of(call.function, call.args, call.kwargs)
            starved = starvation.since_mark()  # which must not count against it
            eager = lineage.twin.outcome(call, lineage.model)
            if eager is None or "result" not in compiled or "seconds" not in eager:
                return
            times.append((max(compiled["seconds"] - starved, 0.0), eager["seconds"]))
        quickest = dict(zip(("compiled", "eager"), map(min, zip(*times))))
        about = {"callable": call.callee.name, "index": call.index, "rounds": len(times)}
        self.channel.observe("speed comparison", True, **about, **quickest)

    def _send(self, call: Invocation, verdict: Verdict, stage: str = "", again: Any = None) -> None:
        if not self._only_locates:
            send_verdict(self.channel, call.callee.name, call.index, verdict, "eager", stage, again)


def _is_in_a_model() -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name not in ("_call_impl", "outcome_of", "trace"):
        frame = frame.f_back
    return frame is not None
