"""The control for a difference: make the original's call again, and once more in float64."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import torch

from .. import sites
from .compare import Outcome, Rounding, compare, numbers_of, rounding_between

# The modes of torch 1.12 cannot be entered.
_HAS_MODES = hasattr(getattr(torch, "overrides", None), "_get_current_function_mode_stack")
_Mode: Any = torch.overrides.TorchFunctionMode if _HAS_MODES else object
_MAX_STEPS = 20_000
_MAX_WEIGHTS = 2**27
_NOISY_SHARE = 0.1


class _Widening(_Mode):  # type: ignore[misc]
    """Every operation is made in float64, also on weights that a function finds in its closure."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._room = _MAX_WEIGHTS

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") == "__set__":
            return function(*args, **(kwargs or {}))
        named = {key: self._wide(value) for key, value in (kwargs or {}).items()}
        return self._wide(function(*map(self._wide, args), **named))

    def _wide(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._wide, value))
        if not torch.is_tensor(value) or not value.is_floating_point():
            return value
        if id(value) not in self._copies and value.dtype != torch.float64:
            self._room -= value.numel() * isinstance(value, torch.nn.Parameter)
            if self._room < 0:
                raise MemoryError("the weights are too large to copy")
            self._copies[id(value)] = value, value.double()  # kept, as it may be written to
        return self._copies.get(id(value), (None, value))[1]


class _Steps(_Mode):  # type: ignore[misc]
    """Notes a sample of what each operation gives, with its line."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, str, Any]] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        has_room = len(self.steps) < _MAX_STEPS
        if has_room and torch.is_tensor(result) and result.is_floating_point():
            sample = numbers_of(result.detach().reshape(-1)[:4096])
            self.steps.append((sites.of_frame(sites.caller()), function.__name__, sample))
        return result


def rounding_of(call: Callable[[Callable[[Any], Any]], Outcome]) -> Rounding | None:
    """`call` makes the call from the same state, with its function passed through its argument.

    None if the original does not give the same twice, or does not run in float64.
    """
    if not _HAS_MODES:
        return None
    plain = call(_within())
    precise = call(_within(_Widening()))
    if "error" in plain or "error" in precise or plain["random"]:
        return None
    is_repeatable = compare(call(_within()), plain).word != "differs"
    # The wide copies took the writes, so only the outputs of the two can be set side by side.
    only_outputs = ({"result": outcome["result"]} for outcome in (plain, precise))
    rounding = rounding_between(*only_outputs) if is_repeatable else None
    return rounding and dict(_unmeasured(plain), **rounding)


def first_noisy_step(call: Callable[[Callable[[Any], Any]], Outcome]) -> dict[str, Any] | None:
    """The first operation whose result in float64 has little to do with its usual one."""
    plain, precise = _Steps(), _Steps()
    call(_within(plain))
    call(_within(_Widening(), precise))
    for (site, name, mine), (other, _, theirs) in zip(plain.steps, precise.steps):
        if site != other or mine.shape != theirs.shape:
            break
        gap, size = ((t[torch.isfinite(t)].abs().sum().item()) for t in (mine - theirs, mine))
        if gap > _NOISY_SHARE * size > 1e-3 * len(mine):
            return {"site": site, "operator": name}
    return None


def _unmeasured(plain: Outcome) -> Rounding:
    """A running mean that should cancel is rounding of numbers that are no longer there."""
    written = (*plain["inputs"], *plain["state"])
    halves = {leaf["path"]: "16" in leaf.get("dtype", "") or plain["is_coarse"] for leaf in written}
    return {path: (1e-3, 1e-3) if is_half else (1e-7, 1e-7) for path, is_half in halves.items()}


def _within(*modes: Any) -> Callable[[Any], Any]:
    def wrap(function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with contextlib.ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode)
                return function(*args, **kwargs)

        return call

    return wrap
