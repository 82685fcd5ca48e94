"""The original of a compiled model, asked in the run itself, and what it gives for a call."""

from __future__ import annotations

import io
import re
from typing import Any, Callable, Iterator

import torch

from ..callee import Invocation
from ..jit import compat
from . import precision
from .compare import Outcome, tolerance_of
from .copies import copied, copy_sharing_parameters, parameter_versions
from .outcome import outcome_of
from .trials import Target, plainly

_PLAIN = (torch.Tensor, bool, int, float, str, type(None))


class Twin:
    """A function, or a copy of a module that shares only its parameters with anything else."""

    def __init__(self, subject: Any, is_whole: bool) -> None:
        """A trace or an export `is_whole`: it has the hooks inside it."""
        self._is_whole = is_whole
        owner = getattr(subject, "__self__", None)
        if isinstance(owner, torch.nn.Module) and subject.__name__ == "forward":
            subject = owner
        self._is_module = isinstance(subject, torch.nn.Module)
        self.original = subject
        self.eager = self._before_the_call = copy_sharing_parameters(subject)
        self.later_values: dict[tuple[str, str], Any] = {}
        """By module path and name, what the script has since set on the original alone."""
        self._left: dict[tuple[int, str], Any] = {}
        """The tensors that the compiled model was left with, once it has parted from the twin."""

    def take_state_of(self, compiled: Any, keeps_its_own: bool = False) -> None:
        """Its tensors, their dtypes and devices, its attributes and its training flags.

        If it `keeps_its_own`, it takes only those tensors that the script has changed.
        """
        for eager, module, name in self._shared(compiled):
            value = getattr(module, name)
            if not (keeps_its_own and _is_same(self._left.get((id(eager), name)), value)):
                tables = (eager._parameters, eager._buffers, vars(eager))
                next(table for table in tables if name in table)[name] = copied(value)
        for (path, name), value in self.later_values.items():
            vars(dict(self.eager.named_modules())[path])[name] = value
        for eager in self.eager.modules() if self._is_module else ():
            if hasattr(eager, "_flat_weights_names"):  # an RNN's own list of its parameters
                eager._flat_weights = [getattr(eager, n, None) for n in eager._flat_weights_names]

    def part_from(self, compiled: Any) -> None:
        """After a call that left the two in other states. Later calls show what that does."""
        self._left = {
            (id(eager), name): copied(getattr(module, name))
            for eager, module, name in self._shared(compiled)
            if name not in eager._parameters
        }

    def outcome(self, call: Invocation, compiled: Any) -> Outcome | None:
        self.take_state_of(compiled, keeps_its_own=True)
        self._before_the_call = copy_sharing_parameters(self.eager)
        versions = parameter_versions(self.eager)
        found = outcome_of(self.function(call.callee.method), call.args, call.kwargs, self.eager)
        if versions != parameter_versions(self.eager):
            return {"doubt": "it changes its own parameters"}
        return dict(found, draws=None)  # an optimized plan may use the same draws otherwise

    def again(self, call: Invocation) -> Callable[[Callable[[Any], Any]], Outcome]:
        """Makes its latest call once more, for precision.py."""

        def make(wrap: Callable[[Any], Any]) -> Outcome:
            function, model, _ = self.before_the_call(call.callee.method)
            return outcome_of(wrap(function), call.args, call.kwargs, model)

        return make

    def rounding(self, call: Invocation) -> Any:
        return precision.rounding_of(self.again(call))

    def before_the_call(self, method: str) -> Target:
        """A copy of it as it was before its latest call."""
        model = copy_sharing_parameters(self._before_the_call)
        return Target(self.function(method, model), model)

    def function(self, method: str, model: Any = None) -> Any:
        """A scripted module runs its own hooks, around the method."""
        model = self.eager if model is None else model
        is_whole = not self._is_module or (self._is_whole and method == "forward")
        name = re.sub(r"(?<=[^_])__\d+$", "", method)  # an overload
        return model if is_whole else getattr(model, name)

    def _shared(self, compiled: Any) -> Iterator[tuple[Any, Any, str]]:
        pending = [(self.eager, compiled)] if self._is_module else []
        for eager, module in pending:
            if isinstance(eager, torch.jit.ScriptModule):
                continue
            plain = [
                name
                for name, value in vars(eager).items()
                if isinstance(value, _PLAIN) or type(value) in (list, dict)
            ]
            for name in (*eager._parameters, *eager._buffers, *plain):
                if _has(module, name):
                    yield eager, module, name
            children = dict(module._modules.items())
            pending += [(each, children[n]) for n, each in eager._modules.items() if n in children]


class SavedTwin:
    """The outcomes of a module that lives in another process, in the order of its calls."""

    def __init__(self, path: str) -> None:
        self._outcomes = torch.load(path)
        self.varied: dict[str, Any] = self._outcomes[0].get("varied", {})
        """By the label of each variation of the first call's inputs."""

    def outcome(self, call: Invocation, compiled: Any) -> Outcome | None:
        if call.index > len(self._outcomes):
            return None
        found: Outcome = self._outcomes[call.index - 1]
        if "result" not in found:
            return found
        result = [_known_here(leaf, found["grad"]) for leaf in found["result"]]
        return dict(found, result=result, draws=None)

    def rounding(self, call: Invocation) -> None:
        """An outcome has its own, if that could be measured."""


class OlderTwin:
    """Another saved model, which this one should agree with."""

    def __init__(self, path: str) -> None:
        if path.endswith(".pt2"):
            self.model = torch.export.load(path).module()
        else:
            device = None if torch.cuda.is_available() else "cpu"
            self.model = compat.jit("load")(path, map_location=device)

    def outcome(self, call: Invocation, compiled: Any) -> Outcome | None:
        with plainly():
            function = getattr(self.model, call.callee.method)
            found = outcome_of(function, call.args, call.kwargs, self.model)
        found.pop("seconds", None)  # without the optimizer, its time says nothing
        found.pop("nones", None)  # it may be a trace
        return dict(found, draws=None)

    def rounding(self, call: Invocation) -> None:
        """Compiled code cannot be made to run in float64."""


def reference_in(job: dict[str, Any]) -> SavedTwin | OlderTwin | None:
    """What the model that a run loads is to be held against."""
    if job["eager_results"]:
        return SavedTwin(job["eager_results"])
    return OlderTwin(job["older_model"]) if job["older_model"] else None


def outcomes_for_sharing(path: str) -> bytes:
    """A `SavedTwin`'s file without its times, which say nothing on another machine.

    Each part has its tolerance, for a script that compares without jitviz.
    """
    outcomes = torch.load(path)
    distinct: dict[Any, list[Any]] = {}
    for outcome in outcomes:
        for private in ("seconds", "varied"):
            outcome.pop(private, None)
        rounding = outcome.get("rounding") or {}
        for leaf in (*outcome.get("result", ()), *outcome.get("inputs", ())):
            leaf["tolerance"] = tolerance_of(leaf, bool(rounding))
            if leaf["path"] in rounding:
                leaf["rounding"] = rounding[leaf["path"]][0]
            # Each round through the inputs mostly gives the same, which is then stored once.
            seen = distinct.setdefault(leaf["path"], [])
            same = next((each for each in seen if _is_same(each, leaf["values"])), None)
            if same is None:
                seen.append(leaf["values"])
            else:
                leaf["values"] = same
    content = io.BytesIO()
    torch.save(outcomes, content)
    return content.getvalue()


def _has(module: Any, name: str) -> bool:
    if not isinstance(module, torch.jit.ScriptModule):  # that of an exported program
        return name in module._parameters or name in module._buffers
    has = getattr(compat.core_of(module), "hasattr", lambda name: name == "training")
    return bool(has(name))


def _known_here(leaf: dict[str, Any], had_grad: bool) -> dict[str, Any]:
    """Without what eager mode would give otherwise in this grad mode, or on this machine."""
    known = dict(leaf)
    if had_grad != torch.is_grad_enabled():
        known.pop("requires_grad", None)
    if leaf.get("device", "").startswith("cuda") and not torch.cuda.is_available():
        del known["device"]
    return known


def _is_same(first: Any, second: Any) -> bool:
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return False
    is_alike = (first.dtype, first.device, first.layout) == (
        second.dtype,
        second.device,
        torch.strided,
    )
    return is_alike and first.device.type != "meta" and bool(torch.equal(first, second))
