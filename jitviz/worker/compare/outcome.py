"""Collect all that one call did.

An outcome is a dict that torch.save can write. It has `error`, or else:

    result, nones        what it returned
    inputs, state        its input tensors and its module's state afterwards
    gradients            only where they were asked for
    containers           what it put into the lists, dicts and objects that it was given
    changed_an_input, changed_a_container
    random, python_drew  whether it drew from torch's generators, and from Python's or NumPy's
    draws                the same for two calls that drew the same numbers
    grad, is_coarse      its grad mode, and whether autocast was on
    seconds
"""

from __future__ import annotations

import time
from typing import Any, Iterable

import torch

from .. import meters, modes
from ..rng import Generators
from . import values
from .compare import Outcome, all_leaves
from .contents import Contents
from .copies import copied
from .served import Served
from .state import kept_state

_MAX_INPUT_ELEMENTS = 2**22


class Before:
    """Made before a call. `state_names` are needed for a compiled model, which has no class."""

    def __init__(
        self, args: Any, kwargs: Any, model: Any = None, state_names: Iterable[str] | None = None
    ) -> None:
        self._given, self._model, self._names = (*args, *kwargs.values()), model, state_names
        self._contents = Contents(self._given)
        self._tensors = [(p, v) for p, v in self._contents.before.items() if torch.is_tensor(v)]
        self.digest = values.digest(tensor for _, tensor in self._tensors)
        """Of the input tensors alone, since a patch may change how they are passed."""
        self._generators = Generators()

    def returned(self, result: Any) -> Outcome:
        generators, changes = self._generators, self._contents.changes(result)
        is_random = generators.were_drawn_from
        return {
            "result": values.kept(result),
            "nones": values.nones_in(result),
            "inputs": _after_the_call(self._tensors),
            # A float may be a time.
            "containers": _after_the_call(
                (p, v) for p, v in changes.items() if type(v) is not float
            ),
            "state": kept_state(self._model, self._names),
            "changed_an_input": self.digest != values.digest(t for _, t in self._tensors),
            "changed_a_container": bool(changes),
            "random": is_random,
            "draws": generators.draws if is_random else None,
            "python_drew": generators.python_drew,
            "grad": torch.is_grad_enabled(),
            "is_coarse": bool(modes.autocasts()),
            **(self._model.outcome_facts if isinstance(self._model, Served) else {}),
        }


def _after_the_call(inputs: Iterable[tuple[str, Any]]) -> list[values.Leaf]:
    return [
        dict(values.contents_of(value, _MAX_INPUT_ELEMENTS), path=f"input{path}, after the call,")
        for path, value in inputs
    ]


def raised(error: BaseException) -> Outcome:
    return {"error": f"{type(error).__name__}: {values.gist_of(error)}"[:300]}


def state_names(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(leaf["name"] for leaf in outcome.get("state", ())))


def size_of(outcome: Outcome) -> int:
    gradients = outcome.get("gradients", {}).values()
    return values.size_of(all_leaves(outcome)) + sum(
        g.numel() * g.element_size() for g in gradients
    )


def outcome_of(
    function: Any,
    args: Any,
    kwargs: Any,
    model: Any = None,
    names: Iterable[str] | None = None,
    learns: bool = False,
    copies: bool = True,
) -> Outcome:
    """Call it on copies, and leave the random number generators as they were.

    If it `learns`, the outcome has gradients. Nothing's `.grad` is touched.
    """
    generators = Generators()
    try:
        args, kwargs = copied((args, kwargs)) if copies else (args, kwargs)
        before = Before(args, kwargs, model, names)
        started = time.perf_counter()
        result = function(*args, **kwargs)
        if meters.cuda_in_use():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - started
        outcome = dict(before.returned(result), seconds=seconds)
        if learns:
            outcome["gradients"] = _gradients(result, (*args, *kwargs.values()), model)
        return outcome
    except Exception as error:
        return raised(error)
    finally:
        generators.restore()


def _gradients(result: Any, given: Any, model: Any) -> dict[str, Any]:
    """For each input and parameter that requires grad."""
    sources = {f"input{path}": leaf for path, leaf in values.leaves(given)}
    sources.update(model.named_parameters() if isinstance(model, torch.nn.Module) else ())
    sources = {name: leaf for name, leaf in sources.items() if _requires_grad(leaf)}
    tensors = (part for _, part in values.parts(result) if torch.is_tensor(part))
    outputs = [(at, tensor) for at, tensor in enumerate(tensors) if tensor.requires_grad]
    found = [None] * len(sources)
    if outputs and sources:
        weights = [_weights(*output) for output in outputs]
        ends = [tensor for _, tensor in outputs]
        found = torch.autograd.grad(ends, list(sources.values()), weights, allow_unused=True)
    pairs = zip(sources.items(), found)
    return {k: (torch.zeros_like(v) if grad is None else grad).detach() for (k, v), grad in pairs}


def _weights(position: int, output: Any) -> Any:
    """Equal weights would cancel after a softmax or a norm."""
    steps = torch.arange(output.numel(), dtype=torch.float64) + position
    return (steps * 2.4).cos().reshape(output.shape).to(output.device, output.dtype)


def _requires_grad(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.requires_grad)
