"""A model's inputs, as Python callers and the command line give them."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitviz.errors import JitvizError
from jitviz.record.value_summary import ValueSummary

CallInputs = tuple[tuple[Any, ...], dict[str, Any]]

_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
_DEFAULT_CALLS = 10


class Modes(NamedTuple):
    """What a recorded call was made under."""

    training: bool | None = None
    """None for the model's own mode."""
    grad: str = "enabled"
    autocasts: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class RecordedCall:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    modes: Modes

    def __repr__(self) -> str:
        given = [*map(_brief, self.args), *(f"{k}={_brief(v)}" for k, v in self.kwargs.items())]
        words = ["training" if self.modes.training else "eval", *_contexts(self.modes)]
        return f"<call ({', '.join(given)}) in {', '.join(words)}>"


def _brief(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value) if isinstance(value, bool | int | float | None) else type(value).__name__


@dataclass(frozen=True)
class Inputs:
    calls: tuple[CallInputs, ...] = ()
    """Live values."""
    expressions: tuple[str, ...] = ()
    """Or Python that makes each argument of one call."""
    described: tuple[ValueSummary, ...] = ()
    """What those expressions make."""
    follow_the_model: bool = False
    """Whether they go to the model's device, since whoever gave them could not choose one."""
    modes: tuple[Modes, ...] = ()
    """For each of `calls`."""

    def modes_for(self, is_training: bool | None) -> list[Modes]:
        """For a model that is in that mode now. Empty if its calls need nothing switched."""
        stays = is_training is None or all(m.training in (None, is_training) for m in self.modes)
        own = [mode._replace(training=None) if stays else mode for mode in self.modes]
        return own if any(mode != Modes() for mode in own) else []

    def __bool__(self) -> bool:
        return bool(self.calls or self.expressions)


def from_values(args: Any = None, kwargs: Any = None, calls: Any = None) -> Inputs:
    if kwargs is not None and not (
        isinstance(kwargs, Mapping) and all(isinstance(name, str) for name in kwargs)
    ):
        raise JitvizError("kwargs must be a dict of argument names and their values.")
    if calls is None:
        if args is None and kwargs is None:
            return Inputs()
        calls = [() if args is None else args]
    elif args is not None:
        raise JitvizError("Give args= for one call or calls= for several, not both.")
    elif not isinstance(calls, list | tuple) or not calls:
        raise JitvizError(
            "calls must be a list with the args of each call: calls=[x, (x, mask)]. If it is from "
            "record_calls, call the model within that block, as model(x) and not model.forward(x)."
        )
    given = [
        call if isinstance(call, RecordedCall) else RecordedCall(_as_arguments(call), {}, Modes())
        for call in calls
    ]
    live = tuple((call.args, {**call.kwargs, **(kwargs or {})}) for call in given)
    return Inputs(live, modes=tuple(call.modes for call in given))


def call_loop(
    callee: str,
    arguments: str,
    unpacked: str,
    calls: str,
    count: int,
    rounds: int | None,
    modes: Sequence[Modes] = (),
) -> list[str]:
    """Lines that go through the `count` items of the variable `calls`, round after round."""
    rounds = max(-(-_DEFAULT_CALLS // max(count, 1)), 2) if rounds is None else rounds
    stretches = [(mode, len(list(alike))) for mode, alike in itertools.groupby(modes or [Modes()])]
    lines, start = [f"for _ in range({rounds}):"], 0
    for mode, length in stretches:
        part = f"{calls}[{start}:{start + length}]" if stretches[1:] else calls
        start += length
        if mode.training is not None:
            lines.append(f"    {callee}.train({mode.training})")
        nested = [f"with {', '.join(_contexts(mode))}:"] if _contexts(mode) else []
        nested += [f"for {unpacked} in {part}:", f"{callee}({arguments})"]
        lines += ["    " * depth + line for depth, line in enumerate(nested, start=1)]
    return lines if rounds else []


def _contexts(modes: Modes) -> list[str]:
    grad = [] if modes.grad == "enabled" else [f"torch.{modes.grad}()"]
    return grad + [f'torch.autocast("{at}", dtype={dtype})' for at, dtype in modes.autocasts]


def _as_arguments(args: Any) -> tuple[Any, ...]:
    """`args` as a tuple, read as torch.jit.trace does. A named tuple is one argument."""
    return tuple(args) if type(args) in (tuple, list) else (args,)


def from_specs(specs: Sequence[str]) -> Inputs:
    """Read `--input` texts, such as `float32[1,8,512,512]`, `3` or `true`."""
    read = [_read_spec(spec.strip()) for spec in specs]
    return Inputs((), tuple(code for code, _ in read), tuple(summary for _, summary in read), True)


def _read_spec(spec: str) -> tuple[str, ValueSummary]:
    if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?(e-?[0-9]+)?", spec):
        return spec, ValueSummary("int" if spec.lstrip("-").isdigit() else "float")
    if spec.lower() in ("true", "false", "none"):
        return spec.capitalize(), ValueSummary("none" if spec.lower() == "none" else "bool")
    tensor = re.fullmatch(r"(?:torch\.)?(\w+)\s*\[\s*((?:[0-9]+\s*,\s*)*[0-9]*)\s*\]", spec)
    if not tensor:
        raise JitvizError(
            f"The input {spec!r} cannot be read. Write a tensor as float32[1,3,224,224], "
            "or give a number, true, false or none."
        )
    dtype, shape = tensor[1], [int(size) for size in re.findall(r"[0-9]+", tensor[2])]
    summary = ValueSummary("tensor", None, (), dtype, tuple(shape), "cpu", False)
    if dtype in _FLOATS:
        return f"torch.randn({shape}).to(torch.{dtype})".removesuffix(".to(torch.float32)"), summary
    if dtype in _INTEGERS:  # 0 and 1 are valid as token ids and as masks alike
        return f"torch.randint(0, 2, {shape}).to(torch.{dtype})", summary
    known = _FLOATS + _INTEGERS
    near = difflib.get_close_matches({"long": "int64", "float": "float32"}.get(dtype, dtype), known)
    way_out = f"Did you mean {near[0]}?" if near else f"The dtypes: {', '.join(known)}."
    raise JitvizError(f"There is no dtype {dtype!r}. {way_out}")
