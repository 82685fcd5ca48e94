"""The eager counterpart of a compiled model, and what it gives for a call."""

from __future__ import annotations

import io
import re
from typing import Any, Iterator

import torch

from .. import modes, results
from ..callee import Invocation
from ..copies import copied, outcome_of, parameter_versions, skeleton
from ..locating import nodes
from ..torchscript import compat

_PLAIN = (torch.Tensor, bool, int, float, str, type(None))


class Twin:
    """A function, or a copy of a module that shares only its parameters with anything else."""

    def __init__(self, subject: Any, is_trace: bool) -> None:
        self._is_trace = is_trace
        self._given: dict[tuple[int, str], Any] = {}
        """Of a trace, the buffers that have not changed since the twin was given them."""
        owner = getattr(subject, "__self__", None)
        if isinstance(owner, torch.nn.Module) and subject.__name__ == "forward":
            subject = owner
        self._is_module = isinstance(subject, torch.nn.Module)
        self.original = subject
        self.eager = skeleton(subject)
        self.later_values: dict[tuple[str, str], Any] = {}
        """By module path and name, what the script has since set on the original alone."""

    def take_state_of(self, compiled: Any) -> None:
        """Its tensors, their dtypes and devices, its attributes and its training flags."""
        for eager, module, name in self._shared(compiled):
            key, value = (id(eager), name), copied(getattr(module, name))
            if self._is_trace and name in eager._buffers:
                # The twin goes on with its own, which shows if the trace has lost an update.
                if _is_same(self._given.get(key), value):
                    continue
                self._given[key] = copied(value)
            tables = (eager._parameters, eager._buffers, vars(eager))
            next(table for table in tables if name in table)[name] = value
        for (path, name), value in self.later_values.items():
            vars(dict(self.eager.named_modules())[path])[name] = value
        for eager in self.eager.modules() if self._is_module else ():
            if hasattr(eager, "_flat_weights_names"):  # an RNN's own list of its parameters
                eager._flat_weights = [getattr(eager, n, None) for n in eager._flat_weights_names]

    def note_call(self, compiled: Any) -> None:
        for eager, module, name in self._shared(compiled) if self._given else ():
            if not _is_same(self._given.get((id(eager), name)), getattr(module, name)):
                self._given.pop((id(eager), name), None)

    def state_of(self, compiled: Any) -> list[tuple[Any, str, Any]]:
        """What a call may change, for `setattr` to put back."""
        return [
            (module, name, copied(getattr(module, name)))
            for eager, module, name in self._shared(compiled)
            if name not in eager._parameters
        ]

    def outcome(self, call: Invocation, compiled: Any) -> dict[str, Any] | None:
        self.take_state_of(compiled)
        versions = parameter_versions(self.eager)
        found = outcome_of(self.function(call.callee.method), call.args, call.kwargs)
        if versions != parameter_versions(self.eager):
            return {"doubt": "it changes its own parameters"}
        return found

    def function(self, method: str) -> Any:
        # A trace has the hooks inside it. A scripted module runs its own, around the method.
        is_whole = not self._is_module or (self._is_trace and method == "forward")
        name = re.sub(r"(?<=[^_])__\d+$", "", method)  # an overload
        return self.eager if is_whole else getattr(self.eager, name)

    def _shared(self, compiled: Any) -> Iterator[tuple[Any, Any, str]]:
        pending = [(self.eager, compiled)] if self._is_module else []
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
        self.varied: dict[str, Any] = self._outcomes[0].get("varied", {})
        """For a trace, by the label of each variation of the first call's inputs."""

    def note_call(self, compiled: Any) -> None:
        """Nothing to do: the module kept its own state, in the other process."""

    def state_of(self, compiled: Any) -> list[tuple[Any, str, Any]]:
        return []

    def outcome(self, call: Invocation, compiled: Any) -> dict[str, Any] | None:
        if call.index > len(self._outcomes):
            return None
        found: dict[str, Any] = self._outcomes[call.index - 1]
        if "result" not in found:
            return found
        return dict(found, result=[_known_here(leaf, found["grad"]) for leaf in found["result"]])


class OlderTwin:
    """Another saved model, which this one should agree with."""

    def __init__(self, path: str) -> None:
        device = None if torch.cuda.is_available() else "cpu"
        self._model = compat.jit("load")(path, map_location=device)

    def note_call(self, compiled: Any) -> None:
        """Nothing to do: it keeps its own state."""

    def state_of(self, compiled: Any) -> list[tuple[Any, str, Any]]:
        return []

    def outcome(self, call: Invocation, compiled: Any) -> dict[str, Any] | None:
        with modes.applied(nodes.UNOPTIMIZED):
            found = outcome_of(getattr(self._model, call.callee.method), call.args, call.kwargs)
        found.pop("seconds", None)  # without the optimizer, its time says nothing
        return found


def _known_here(leaf: dict[str, Any], had_grad: bool) -> dict[str, Any]:
    """Without what eager mode would give otherwise in this grad mode, or on this machine."""
    known = dict(leaf)
    if had_grad != torch.is_grad_enabled():
        known.pop("requires_grad", None)
    if leaf.get("device", "").startswith("cuda") and not torch.cuda.is_available():
        del known["device"]
    return known


def outcomes_for_sharing(path: str) -> bytes:
    """A `SavedTwin`'s file without its times, which say nothing on another machine.

    Each part has its tolerance, for a script that compares without jitviz.
    """
    outcomes = torch.load(path)
    distinct: dict[Any, list[Any]] = {}
    for outcome in outcomes:
        for private in ("seconds", "varied"):
            outcome.pop(private, None)
        for leaf in (*outcome.get("result", ()), *outcome.get("inputs", ())):
            leaf["tolerance"] = results._tolerance(leaf)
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


def _is_same(first: Any, second: Any) -> bool:
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return False
    is_alike = (first.dtype, first.device, first.layout) == (
        second.dtype,
        second.device,
        torch.strided,
    )
    return is_alike and first.device.type != "meta" and bool(torch.equal(first, second))
