"""Record what each call of a run does, and hold it against the same call of another run.

That is how a patched script meets its original, and how torch.compile meets eager mode: an eager
call beside each compiled one would double whatever it changes, such as an optimizer's step.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from typing import Any, Callable, Iterator

from .. import lines
from ..callee import Callee, Invocation
from ..compare import outcome, precision, values
from ..compare.compare import Outcome, Verdict, compare, gradient_difference
from ..compare.copies import copied
from ..compare.learners import learners_of
from ..compare.recording import Recording, are_alike
from ..compare.state import left_as_found, state_of, weights_beside
from ..followup import EARLY_CALLS
from ..probe import Context, Probe
from . import recorded_trials
from .recorded_trials import Held
from .verdicts import send_verdict

_FIRST_CALLS = 32
_MAX_CALLS = 96
"""Of one callable, with the first call of each kind."""
_CALIBRATED_CALLS = 12
_MAX_BYTES = 2**28
_MAX_PENDING_BYTES = 2**22
_TRUSTED_STEPS = 3
_MAX_PASSES = 8
_MAX_HELD = 64


class AgainstRecording(Probe):
    wanted_calls = _FIRST_CALLS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._asked = asked = self.job["compares"]
        self._own = Recording(asked["keeps"]) if asked["keeps"] else None
        other = asked["original"] or asked["earlier"]
        self._other = Recording(other) if other else None
        self._contexts: dict[Callee, list[int]] = {}
        self._pending: list[tuple[Callee, Outcome, Held | None]] = []
        self._bytes = self._pending_bytes = 0
        self._has_drifted = False
        self._weights: dict[Callee, tuple[int, list[float]]] = {}
        self._awaiting: dict[Callee, tuple[Outcome, dict[str, Any]]] = {}
        """Until the next backward pass: a call, and the tensors that it gives gradients."""
        self._passes: dict[Callee, int] = collections.Counter()
        self._called: dict[int, Held] = {}
        """For unlike calls, by the number that each model's first call has in the original."""
        self._uncalled: dict[Any, Held] = {}
        self._first_states: dict[Any, dict[str, Any]] = {}
        self._ran: list[Any] = []
        self.backward.listeners.append(self._after_backward)

    @classmethod
    def is_wanted(cls, job: dict[str, Any]) -> bool:
        return any(job["compares"][folder] for folder in ("keeps", "earlier", "original"))

    def sees(self, callee: Callee) -> bool:
        return True

    def prepared(self, callee: Callee, function: Any, example: Any) -> None:
        if self._asked["unlike"]:
            held = self._uncalled[callee.model] = Held.now(callee, function, example)
            self._first_states[callee.model] = held.first_state
            for kept in (self._uncalled, self._first_states):  # a loop may build hundreds
                if len(kept) > _MAX_HELD:
                    del kept[next(iter(kept))]

    def used(self, model: Any) -> None:
        self._uncalled.pop(model, None)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        callee, contexts = call.callee, self._contexts.setdefault(call.callee, [])
        self.used(callee.model)
        is_telling = call.index <= _FIRST_CALLS or call.context not in contexts
        is_full = len(contexts) >= _MAX_CALLS or (contexts and self._bytes > _MAX_BYTES)
        if not is_telling or is_full:
            return make()
        contexts.append(call.context)
        before = held = None
        with self._failing_quietly():
            about = self._about(call)
            wanted = _CALIBRATED_CALLS if callee.is_eager else bool(self._asked["unlike"])
            if len(contexts) <= wanted and len(self._contexts) <= _MAX_HELD:
                if callee not in self._first_states and self._asked["unlike"]:
                    own = self._first_states.get(callee.model)
                    self._first_states[callee] = own or copied(state_of(callee.module))
                first_state = self._first_states.get(callee, {})
                held = Held.now(callee, call.function, (call.args, call.kwargs), first_state)
            before = outcome.Before(call.args, call.kwargs, callee.module, callee.state_names)
        if before is None:
            return make()
        about["digest"], coverage = before.digest, lines.Coverage()
        covers = callee.is_eager and self._own is not None
        try:
            with coverage.following() if covers else contextlib.nullcontext():
                returned = make()
        except Exception as error:
            self._keep(callee, dict(about, **outcome.raised(error)), None)
            raise
        with self._failing_quietly():
            mine: Outcome = dict(before.returned(returned), ran=coverage.as_data(), **about)
            if not mine["result"] and callee.module is None:  # such as an optimizer's step
                mine["state"] = weights_beside(callee.plain_form(call.function))
            if callee.frontend == "compile":  # a backend may use the same draws otherwise
                mine["draws"] = None
                learns = any(leaf.get("requires_grad") for leaf in mine["result"])
                if learns and self._passes[callee] < _MAX_PASSES:
                    self._awaiting[callee] = mine, learners_of(callee.module, returned)
            self._keep(callee, mine, held)
        return returned

    def finish(self) -> None:
        with self.unwatched():
            is_the_original = self._asked["uncompiled"] == "all"
            if is_the_original and self._own and self._asked["unlike"]:
                firsts = [call for call in self._pending if call[1].get("is_first")]
                called = {mine["number"]: held for _, mine, held in firsts if held}
                uncalled = list(self._uncalled.values())
                recorded_trials.record(self._own, called, uncalled, self.backward.count > 0)
            self._flush()
            if self._other and self._asked["original"] and not is_the_original:
                self._ran += recorded_trials.check(
                    self._other,
                    self._called,
                    list(self._uncalled.values()),
                    self.channel,
                    self._asked["unlike"] == "all",
                )
                self.channel.observe("lines run", False, **lines.lines_run(self._ran))

    def _about(self, call: Invocation) -> dict[str, Any]:
        callee, steps = call.callee, self.backward.count
        module = callee.module
        if module is not None and self._weights.get(callee, [None])[0] != steps:
            self._weights[callee] = steps, values.digest(module.parameters())
        return {
            "number": self.limit.made,
            "name": callee.name,
            "index": call.index,
            "is_first": len(self._contexts[callee]) == 1,
            "is_eager": callee.is_eager,
            "flattens": callee.flattens,
            "steps": steps,
            "weights": self._weights.get(callee, (0, []))[1],
            "buffers": values.digest(module.buffers()) if module is not None else [],
        }

    def _after_backward(self, returned: Any) -> None:
        awaiting, self._awaiting = self._awaiting, {}
        for callee, (mine, learners) in awaiting.items():
            self._passes[callee] += 1
            with self._failing_quietly():
                found = {name: tensor.grad for name, tensor in learners.items()}
                if returned is not None:
                    found = {f"input {at + 1} of autograd.grad": g for at, g in enumerate(returned)}
                kept = {k: v.detach().clone() for k, v in found.items() if v is not None}
                about = {"gradients": kept, "is_first_pass": self._passes[callee] == 1}
                about.update(number=mine["number"], learners=values.digest(learners.values()))
                self._keep(callee, about, None)

    def _keep(self, callee: Callee, mine: Outcome, held: Held | None) -> None:
        self._pending.append((callee, mine, held))
        size = outcome.size_of(mine)
        self._bytes += size
        self._pending_bytes += size
        # The next call may never return. Later ones are disturbed only to spare memory.
        is_urgent = self._own is not None and mine.get("index", 0) in range(1, EARLY_CALLS + 1)
        # Eager's rounding is measured by more calls, which must wait for the script's end.
        may_flush = not self._asked["uncompiled"] and not self._awaiting
        if may_flush and (is_urgent or self._pending_bytes > _MAX_PENDING_BYTES):
            with contextlib.suppress(OSError, RuntimeError):  # such as a full disk
                self._flush()

    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        equal: dict[int, tuple[Outcome, Outcome]] = {}
        for callee, mine, held in pending:
            if "learners" in mine:
                self._meet_gradients(mine, equal.get(mine["number"]))
                continue
            self._note_nans(mine)
            if self._own:
                if held and mine["is_eager"] and mine["index"] <= EARLY_CALLS:
                    mine["rounding"] = precision.rounding_of(functools.partial(_again, held))
                self._own.write_call(mine)
            theirs = self._other.pair(mine) if self._other else None
            if theirs is None and callee.is_loaded and self._asked["original"]:
                verdict = Verdict("not comparable", "no original", "it is loaded from a file")
                send_verdict(self.channel, mine["name"], mine["index"], verdict)
            is_no_oracle = (
                theirs and "error" in theirs and not (mine["is_eager"] or theirs["is_eager"])
            )
            if (
                theirs
                and not is_no_oracle
                and self._meet(callee, mine, theirs, held).word == "equal"
            ):
                equal[mine["number"]] = mine, theirs

    def _meet(self, callee: Callee, mine: Outcome, theirs: Outcome, held: Held | None) -> Verdict:
        is_flipped = mine["is_eager"] and not theirs["is_eager"]
        got, expected = (theirs, mine) if is_flipped else (mine, theirs)
        again = functools.partial(_again, held) if held and mine["is_eager"] else None
        verdict = self._verdict(got, expected, again)
        stage = callee.first_stage if verdict.word == "differs" and expected["is_eager"] else ""
        against = "eager" if expected["is_eager"] else "run"
        send_verdict(self.channel, got["name"], got["index"], verdict, against, stage, again)
        if verdict.word == "equal":
            self._ran.append(expected["ran"])
        if held and not mine["is_eager"]:
            self._called[theirs["number"]] = held
        return verdict

    def _verdict(self, got: Outcome, expected: Outcome, again: Any) -> Verdict:
        # Tracing calls a model more often than the original's stand-in for it does.
        has_moved = got["flattens"] and not are_alike(got["buffers"], expected["buffers"])
        if has_moved and expected["is_eager"]:
            expected = dict(expected, state=[])
        if not expected["is_eager"]:  # an optimized plan may use the same draws otherwise
            expected = dict(expected, draws=None)
        verdict = compare(got, expected, calibrate=lambda: again and precision.rounding_of(again))
        self._has_drifted |= verdict.aspect == "random"
        if verdict.aspect == "meta" and expected["is_eager"]:  # shapes are all that it has
            return Verdict("equal")
        if verdict.word != "differs" or verdict.aspect == "raises":
            return verdict
        has_lost_an_input = len(got["digest"]) < len(expected["digest"]) and expected["is_eager"]
        if has_lost_an_input and self.job["purpose"] == "remedy":
            return verdict
        if not are_alike(got["digest"], expected["digest"]):
            return Verdict("not comparable", "", "the script gave it other inputs in the two runs")
        if verdict.aspect in ("values", "state") and not self._has_the_same_weights(got, expected):
            return Verdict("not comparable", "weights", "its weights were different in eager mode")
        return verdict

    def _has_the_same_weights(self, got: Outcome, expected: Outcome) -> bool:
        """In training, rounding adds up from step to step. A function's weights cannot be seen."""
        are_the_same = not self._has_drifted and are_alike(got["weights"], expected["weights"])
        if not got["steps"]:  # then only a patch can have changed them
            return are_the_same or (self.job["purpose"] == "remedy" and not self._has_drifted)
        is_far = compare(dict(got, is_coarse=True), expected).word == "differs"
        return are_the_same and is_far and bool(got["weights"] or got["steps"] <= _TRUSTED_STEPS)

    def _meet_gradients(self, mine: Outcome, calls: tuple[Outcome, Outcome] | None) -> None:
        """Those of the script's own backward pass, after a call that was equal."""
        if self._own:
            self._own.write(f"backward-{mine['number']}", mine)
        theirs = calls and self._other and self._other.read(f"backward-{calls[1]['number']}")
        if not calls or not theirs:
            return
        order = -1 if calls[0]["is_eager"] and not calls[1]["is_eager"] else 1
        (got, expected), (call, original) = (mine, theirs)[::order], calls[::order]
        # After the first pass, only until rounding has made the weights drift apart.
        is_in_step = got["is_first_pass"] or (
            are_alike(got["learners"], expected["learners"])
            and expected["gradients"].keys() <= got["gradients"].keys()
        )
        if original["is_eager"] and expected["gradients"] and is_in_step and not original["random"]:
            is_coarse = call["is_coarse"] or not got["is_first_pass"]
            found = gradient_difference(got["gradients"], expected["gradients"], is_coarse)
            if found:
                verdict = Verdict("differs", "gradients", found)
                send_verdict(self.channel, call["name"], call["index"], verdict)
            else:
                count = len(expected["gradients"])
                self.channel.observe("equal gradients", callable=call["name"], count=count)

    def _note_nans(self, mine: Outcome) -> None:
        detail = "" if mine["is_eager"] else values.nans_in(mine.get("result", []))
        if detail:
            is_all = values.doubt(mine["result"]) == values.ALL_NAN
            about = {"callable": mine["name"], "index": mine["index"]}
            self.channel.observe("nan output", detail=detail, is_all=is_all, **about)

    @contextlib.contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # comparing must never break the script
            self.channel.observe("not compared", what="results", reason=repr(error)[:200])


def _again(held: Held, wrap: Callable[[Any], Any]) -> Outcome:
    function, model, _ = held.target
    with held.modes.again(), left_as_found(model):
        return outcome.outcome_of(wrap(function), held.inputs[0], held.inputs[1], model)
