"""The one driver of unlike calls: what the original gives, and how a model stands to it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
import time
import warnings
import zlib
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch

from .. import lines, modes, sites
from ..describe import describe
from ..jit import nodes
from ..rng import reseed
from . import precision, values
from .compare import Outcome, Verdict, compare
from .copies import parameter_versions
from .gpu_asserts import rehearsed
from .outcome import outcome_of, state_names
from .state import Snapshot, modules_of
from .thresholds import Thresholds
from .unlike import Variation

BUDGET_SECONDS = 8.0
"""For all the variations of one model. The table names those that it leaves untried."""
REFUSED = "refused"
"""The verdict for inputs that an exported program's own guards turn away."""
_GUARD = re.compile(
    r"Guard failed|Expected input at|Runtime assertion failed for expression .*\bs\d"
    r"|Got invalid dimensions for input|unmatched dim value|dim value is too"
)
_LEAST_PATIENCE = 1.0
_TIMES_THE_EXAMPLE = 20


class Target(NamedTuple):
    """What is called, and the module that holds its state."""

    function: Any
    model: Any = None
    flattens: bool = False
    """Whether it is a trace, which returns tuples for all else."""


class _TooLong(BaseException):
    """The model's own `except Exception` must not catch it."""


class _CannotBeSet(Exception):
    """Such as a flag that is a constant of the compiled model."""


class Original:
    """Asks an eager model for its outcomes. Each call starts from the state that it has now."""

    def __init__(self, target: Target, inputs: Any, covers: bool = False) -> None:
        self.give_up = time.perf_counter() + BUDGET_SECONDS
        self._target, self._inputs, self._covers = target, inputs, covers
        self._start = Snapshot(target.model)
        self._seconds: float | None = None
        self.thresholds = Thresholds()

    def outcomes(self, variations: Iterable[Variation]) -> dict[str, Outcome | None]:
        """By label, for a comparison that is made without the original.

        Sizes past the model's own thresholds are added. The first has rounding, and `uncrossed`.
        """
        first, *others = variations
        asked = itertools.chain([first], others, self.thresholds.variations())
        found = {variation.label: self.outcome(variation) for variation in asked}
        example = found[first.label]
        if example:  # last, since a function may keep state that these calls move
            example["rounding"] = self.rounding(first)
            example["uncrossed"] = self.thresholds.uncrossed
        return found

    def outcome(self, variation: Variation) -> Outcome | None:
        """None where it was not tried. The first must be the example."""
        if time.perf_counter() > self.give_up:
            return None
        versions, coverage = parameter_versions(self._target.model), lines.Coverage()
        patient = functools.partial(self._patient, listener=self.thresholds.begin())
        try:
            with coverage.following() if self._covers else contextlib.nullcontext():
                found = self._call(variation, patient)
        except _TooLong:
            return None if self._seconds is None else {"error": "it does not end"}
        except _CannotBeSet as error:
            return {"error": str(error)}
        self.thresholds.note(variation, "error" not in found)
        if versions != parameter_versions(self._target.model):  # each input would affect the next
            self.give_up = 0.0
            return found if variation.kind == "example" else None
        if "error" in found and variation.learns and variation.kind != "gradients":
            return self.outcome(variation._replace(learns=False))  # its backward may be what fails
        if self._seconds is None:
            self._seconds = max(_LEAST_PATIENCE, _TIMES_THE_EXAMPLE * found.get("seconds", 0.0))
        return dict(found, ran=coverage.as_data()) if self._covers else found

    def rounding(self, variation: Variation) -> Any:
        if time.perf_counter() > self.give_up + BUDGET_SECONDS / 2 or variation.kind == "gradients":
            return None
        with contextlib.suppress(_TooLong):
            return precision.rounding_of(
                lambda wrap: self._call(variation, lambda function: self._patient(wrap(function)))
            )
        return None

    def _call(self, variation: Variation, wrap: Callable[[Any], Any]) -> Outcome:
        try:
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                found = _outcome(self._target, variation, self._inputs, wrap=wrap)
            return dict(found, is_deprecated=any("deprecated" in str(w.message) for w in said))
        finally:
            self._start.restore()

    def _patient(self, function: Any, listener: lines.Listener = lambda *_: None) -> Any:
        """A made-up input may keep a loop going for ever."""

        def call(*args: Any, **kwargs: Any) -> Any:
            deadline = time.perf_counter() + (self._seconds or BUDGET_SECONDS)

            def on_a_line(*event: Any) -> None:
                if time.perf_counter() > deadline:
                    raise _TooLong
                listener(*event)

            # Unlike a signal, this works in any thread and on any system.
            with lines.following(on_a_line, _is_the_models):
                return function(*args, **kwargs)

        return call


def rows(
    target: Target,
    inputs: Any,
    expected_for: Callable[[Variation], Outcome | None],
    variations: Iterable[Variation],
    rounding_for: Callable[[Variation], Any] = lambda variation: None,
) -> Iterator[tuple[dict[str, Any], Variation, Outcome]]:
    """A row for each variation that the original takes, and what the model gave for it."""
    start = Snapshot(target.model)
    for variation in variations:
        row = {"kind": variation.kind, "label": variation.label}
        expected = expected_for(variation)
        if expected is None:
            yield dict(row, verdict="not tried"), variation, {}
            continue
        # With NaN, the model is not meant for such inputs.
        has_none = variation.kind == "gradients" and expected.get("gradients") == {}
        if "error" in expected or values.nans_in(expected["result"]) or has_none:
            continue
        try:
            got = _outcome(target, variation, inputs, expected)
        except _CannotBeSet:
            continue
        finally:
            start.restore()
        if "error" in got and expected.get("is_deprecated") and variation.kind in ("size", "batch"):
            continue  # such as an `out=` that has to be resized
        verdict = compare(got, expected, calibrate=lambda: rounding_for(variation))  # noqa: B023
        given = variation.of(inputs)
        spelled = ", ".join(map(_spelled, (*given[0], *given[1].values())))[:200]
        yield dict(row, **row_of(verdict), inputs=spelled), variation, got


def row_of(verdict: Verdict) -> dict[str, str]:
    if verdict.aspect != "raises":
        return {
            "verdict": verdict.word,
            "detail": "" if verdict.word == "equal" else verdict.detail,
        }
    error = verdict.detail[len("it raises ") :]
    return {"verdict": REFUSED if _GUARD.search(error) else "raises", "detail": error}


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """No optimizer, and not the fast path of eager attention, which zeroes what is padded."""
    backend: Any = getattr(torch.backends, "mha", None)
    was_on = backend is not None and backend.get_fastpath_enabled()
    if was_on:
        backend.set_fastpath_enabled(False)
    try:
        with modes.applied(nodes.UNOPTIMIZED):
            yield
    finally:
        if was_on:
            backend.set_fastpath_enabled(True)


def _outcome(
    target: Target,
    variation: Variation,
    inputs: Any,
    expected: Outcome | None = None,
    wrap: Callable[[Any], Any] = lambda function: function,
) -> Outcome:
    args, kwargs = variation.of(inputs)
    argument = (expected or {}).get("argument")
    if variation.kind == "mode":
        for _, module in modules_of(target.model):
            module.training = not module.training
    elif variation.flag and variation.flag[0]:
        _flip(target.model, *variation.flag)
    elif variation.flag:
        argument = argument or _flipped_argument(target.function, variation.flag[1], args, kwargs)
        args, kwargs = _with_argument(args, kwargs, *argument)
    names = expected and state_names(expected)
    learns = variation.learns and (expected is None or "gradients" in expected)
    with plainly(), contextlib.nullcontext() if variation.kind == "example" else rehearsed():
        for _ in range(variation.calls):
            reseed(zlib.crc32(variation.label.encode()))
            found = outcome_of(wrap(target.function), args, kwargs, target.model, names, learns)
    return dict(found, flattens=target.flattens, argument=argument)


def _is_the_models(file: str) -> bool:
    return not (sites.in_torch(file) or sites.is_ours(file))


def _flip(model: Any, kind: str, name: str) -> None:
    owners = [
        module
        for _, module in modules_of(model)
        if getattr(module, "original_name", type(module).__name__) == kind
    ]
    try:
        for owner in owners or [None]:
            setattr(owner, name, not getattr(owner, name))
    except (AttributeError, RuntimeError) as error:
        raise _CannotBeSet(f"{name} cannot be set") from error


def _flipped_argument(function: Any, name: str, args: Any, kwargs: Any) -> tuple[str, int, bool]:
    """Its name, its position and its new value. A compiled model has no signature to ask."""
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    position = list(parameters).index(name)
    value = args[position] if position < len(args) else kwargs.get(name, parameters[name].default)
    return name, position, not value


def _with_argument(args: Any, kwargs: Any, name: str, position: int, value: bool) -> Any:
    if position >= len(args):
        return args, dict(kwargs, **{name: value})
    if not isinstance(args[position], bool):
        raise _CannotBeSet(f"{name} is no flag")
    return (*args[:position], value, *args[position + 1 :]), kwargs


def _spelled(value: Any) -> str:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return f"({', '.join(map(_spelled, items))})"
    about = describe(value)
    return f"{about[3]}{list(about[4] or ())}".replace(" ", "") if about[3:] else repr(value)
