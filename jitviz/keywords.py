"""The keywords that the public functions share, declared once."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypedDict, TypeVar

from jitviz.errors import JitvizError
from jitviz.record.finding import Severity
from jitviz.record.settings import Settings
from jitviz.request import Request
from jitviz.rules.gates import checked_gate
from jitviz.runner.job import Options
from jitviz.subjects.inputs import from_values
from jitviz.subjects.targets import Target

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Keywords(TypedDict, total=False):
    """`jitviz.replay` describes them."""

    kwargs: Mapping[str, Any] | None
    calls: Sequence[Any] | None
    capture: Literal["script", "trace", "compile", "export"] | None
    argv: Sequence[str]
    repeat: int | None
    settings: Settings | None
    timeout: float | None
    max_memory: int | str | None
    python: str | os.PathLike[str] | None
    torch_version: str | None
    pinned: bool
    yes: bool
    require_cuda: bool
    max_calls: int | None
    allow_network: bool
    ignore: str | Sequence[str] | None
    budget: str | Sequence[str] | Mapping[str, str | float] | None
    fail_on: Severity | None


GATE = ("ignore", "budget", "fail_on")
_FLAGS = dict.fromkeys(("pinned", "yes", "require_cuda", "allow_network"), False)
_DEFAULTS = dict.fromkeys(Keywords.__annotations__) | {"argv": ()} | _FLAGS


def takes_keywords(
    *but: str,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Spell out a function's `**keywords`, for help() and completion, and refuse all others."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        written = inspect.signature(function)
        *own, _ = written.parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in _DEFAULTS.items()
            if name not in but
        ]
        signature = written.replace(parameters=[*own, *shared])

        @functools.wraps(function)
        def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            if unknown := [name for name in kwargs if name not in signature.parameters]:
                words = f"got an unexpected keyword argument {unknown[0]!r}"
                raise TypeError(f"{function.__name__}() {words}")
            return function(*args, **kwargs)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate


def request_of(
    thing: Any, args: Any, keywords: Keywords, against: Any = None, method: str = "forward"
) -> Request:
    given: dict[str, Any] = {**_DEFAULTS, **keywords}
    inputs = from_values(args, given.pop("kwargs"), given.pop("calls"))
    target = Target(thing, inputs, given.pop("capture"), given.pop("argv"), method, against)
    settings = given.pop("settings")
    if not isinstance(settings, Settings | None):
        raise JitvizError("settings takes a jitviz.Settings, such as Settings(optimize=False).")
    gate = checked_gate(*map(given.pop, GATE))
    options = dataclasses.replace(Options.checked(**given), gate=gate)
    return Request(target, settings or Settings(), options)
