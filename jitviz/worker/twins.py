"""The eager counterpart of a compiled model, and what it gives for a call."""

from __future__ import annotations

import time
from typing import Any, Iterator

import torch

from . import compat, results
from .chance import Generators
from .describe import map_tensors
from .targets import Invocation

_PLAIN = (torch.Tensor, bool, int, float, str, type(None))


def copied(value: Any) -> Any:
    """Tensors that may be written to. One that is there twice is still one, and so on."""
    copies: dict[int, Any] = {}

    def copy(tensor: Any) -> Any:
        if isinstance(tensor, torch.nn.Parameter):
            return tensor
        if id(tensor) not in copies:
            with torch.enable_grad():  # not a leaf, which could not be changed in place
                copies[id(tensor)] = tensor.detach().requires_grad_(tensor.requires_grad).clone()
        return copies[id(tensor)]

    return map_tensors(value, copy)


def outcome_of(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Call it on copies, and leave the random number generators as they were."""
    generators = Generators()
    args, kwargs = copied((args, kwargs))
    try:
        started = time.perf_counter()
        returned = function(*args, **kwargs)
        if compat.cuda_in_use():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - started
        result = results.kept(returned)
        return {"result": result, "random": generators.were_drawn_from, "seconds": seconds}
    except Exception as error:
        last_words = str(error).strip().split("\n")[-1]
        return {"error": f"{type(error).__name__}: {last_words}"[:300]}
    finally:
        generators.restore()


class Twin:
    """A function, or a copy of a module that shares only its parameters with anything else."""

    def __init__(self, subject: Any) -> None:
        owner = getattr(subject, "__self__", None)
        if isinstance(owner, torch.nn.Module) and subject.__name__ == "forward":
            subject = owner
        self._is_module = isinstance(subject, torch.nn.Module)
        self._eager = _skeleton(subject, {}) if self._is_module else subject

    def take_state_of(self, compiled: Any) -> None:
        """Its tensors, their dtypes and devices, its attributes and its training flags."""
        for eager, module, name in self._shared(compiled):
            value = copied(getattr(module, name))
            tables = (eager._parameters, eager._buffers, vars(eager))
            next(table for table in tables if name in table)[name] = value
        for eager in self._eager.modules() if self._is_module else ():
            if hasattr(eager, "_flat_weights_names"):  # an RNN's own list of its parameters
                eager._flat_weights = [getattr(eager, n, None) for n in eager._flat_weights_names]

    def state_of(self, compiled: Any) -> list[tuple[Any, str, Any]]:
        """What a call may change, for `setattr` to put back."""
        return [
            (module, name, copied(getattr(module, name)))
            for eager, module, name in self._shared(compiled)
            if name not in eager._parameters
        ]

    def outcome(self, call: Invocation, compiled: Any) -> dict[str, Any] | None:
        self.take_state_of(compiled)
        method = call.compiled.method
        is_forward = not self._is_module or method.startswith("forward")
        function = self._eager if is_forward else getattr(self._eager, method)
        return outcome_of(function, call.args, call.kwargs)

    def _shared(self, compiled: Any) -> Iterator[tuple[Any, Any, str]]:
        pending = [(self._eager, compiled)] if self._is_module else []
        for eager, module in pending:
            if isinstance(eager, torch.jit.ScriptModule):
                continue
            has = getattr(compat.core_of(module), "hasattr", lambda name: name == "training")
            plain = [
                name
                for name, value in vars(eager).items()
                if isinstance(value, _PLAIN) or type(value) in (list, dict)
            ]
            for name in (*eager._parameters, *eager._buffers, *plain):
                if has(name):
                    yield eager, module, name
            children = dict(module._modules.items())
            pending += [(each, children[n]) for n, each in eager._modules.items() if n in children]


class SavedTwin:
    """The outcomes of a module that lives in another process, in the order of its calls."""

    def __init__(self, path: str) -> None:
        self._outcomes = torch.load(path)

    def state_of(self, compiled: Any) -> list[tuple[Any, str, Any]]:
        return []

    def outcome(self, call: Invocation, compiled: Any) -> dict[str, Any] | None:
        return self._outcomes[call.index - 1] if call.index <= len(self._outcomes) else None


def _skeleton(module: Any, made: dict[int, Any]) -> Any:
    """A deep copy would double the weights, and fails on weight_norm."""
    if module is None or isinstance(module, torch.jit.ScriptModule):
        return module
    if id(module) not in made:
        twin = made[id(module)] = object.__new__(type(module))
        vars(twin).update(vars(module))
        for name, value in vars(module).items():
            if name == "_modules":
                vars(twin)[name] = type(value)((k, _skeleton(v, made)) for k, v in value.items())
            elif name in ("_parameters", "_buffers"):
                vars(twin)[name] = type(value)(copied(value))
            elif isinstance(value, torch.Tensor) or type(value) in (list, dict):
                vars(twin)[name] = copied(value)
    return made[id(module)]
