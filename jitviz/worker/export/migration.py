"""Turn the script's model into an exported program, and check that in a process of its own.

`Conversion` is given the paths of the program and of its cases. For a live module it is also given
its variable, and the files with its inputs and any TorchScript model that it is the source of.
"""

from __future__ import annotations

import math
import sys
import warnings
from typing import Any, Callable

import torch

from ..callee import Invocation
from ..compare import values
from ..compare.compare import difference
from ..compare.copies import copy_sharing_parameters
from ..describe import detached_copy, map_tensors
from ..jit import compat
from ..probe import Context, Probe
from . import methods
from .converter import Converter, checked
from .onnx_file import OnnxFile
from .routes import Subject

_MAX_GIVEN = 8
_MAX_KINDS = 32
_PLAIN = (bool, int, float, str, type(None))


class _AsModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


class Conversion(Probe):
    TASK = "convert"
    FAILURE = "It could not be converted"
    wanted_calls = math.inf

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._asked = self.job["task"]
        self._method = self._asked["method"]
        self._built: dict[Any, Subject] = {}
        """By the adapter's model, in the order of their builds."""
        self._scripted: list[tuple[Any, Any]] = []
        """Each eager module with what torch.jit.script made of it."""

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        steps, earlier = model.provenance["steps"], self._built.pop(source, None)
        eager = earlier.source if earlier else None
        if steps[-1] in ("script", "trace") and source is None and subject is not result:
            owner = getattr(subject, "__self__", None)
            subject = (
                owner
                if getattr(subject, "__name__", "") == "forward" and owner is not None
                else subject
            )
            if isinstance(subject, type):
                return
            eager = (
                copy_sharing_parameters(subject)
                if isinstance(subject, torch.nn.Module)
                else _AsModule(subject)
            )
        example = [model.examples[self._method]] if self._method in model.examples else []
        is_a_trace = steps[0] != "script"  # a file does not say
        if list(steps) == ["script"]:
            self._scripted.append((eager, result))
        self._built[model] = Subject(
            eager, result, is_a_trace, example or [*(earlier.calls if earlier else ())]
        )

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        subject = self._built.get(call.callee.model)
        if subject and call.callee.method == self._method and len(subject.calls) < _MAX_KINDS:
            given, calls = (call.args, call.kwargs), subject.calls
            is_wanted = len(calls) < _MAX_GIVEN or _kind_of(given) not in map(_kind_of, calls)
            if is_wanted and not any(_are_the_same(given, each) for each in calls):
                calls.append(map_tensors(given, detached_copy))
        return make()

    def finish(self) -> None:
        with self.unwatched(), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for eager, scripted in self._scripted:
                _catch_up(eager, scripted)
            subject = self._subject()
            if subject is None:
                return
            model = subject.torchscript if subject.source is None else subject.source
            about: dict[str, Any] = {
                "name": compat.name_of(getattr(model, "function", model)),
                "other_methods": methods.others_of(subject, self._method),
            }
            converter = Converter(methods.as_forward(subject, self._method), self._asked)
            self.channel.observe("conversion", **about, **converter.convert())

    def _subject(self) -> Subject | None:
        files = self._asked["files"]
        if "variable" in files:
            source = getattr(sys.modules["__main__"], files["variable"])
            calls = torch.load(files["inputs"], weights_only=False)
            path = files["torchscript"]
            model = compat.jit("load")(path) if path else None
            return Subject(source, model, files["is_a_trace"] or model is not None, calls)
        # The largest that has inputs, and of equals the last: the others are mostly its parts.
        called = [each for each in reversed(self._built.values()) if each.calls]
        return max(
            called,
            key=lambda each: max(_size_of(each.source), _size_of(each.torchscript)),
            default=None,
        )


class ConversionCheck(Probe):
    """For a script that only loads the program as `model`, or has an ONNX file's path there."""

    TASK = "check the conversion"

    def finish(self) -> None:
        expected = torch.load(self.job["task"]["cases"], weights_only=False)
        with self.unwatched(), torch.no_grad():
            model = sys.modules["__main__"].model
            if isinstance(model, str):
                model = OnnxFile(expected["calls"][0], expected["names"]).open(model)
            rows = checked(model, expected)
        self.channel.observe("conversion check", rows=rows)


def _catch_up(eager: Any, scripted: Any) -> None:
    """The script may have called eval() on the scripted model, or set its attributes."""
    if not isinstance(scripted, torch.nn.Module) or isinstance(eager, _AsModule):
        return
    twins = dict(scripted.named_modules())
    for path, module in eager.named_modules() if isinstance(eager, torch.nn.Module) else ():
        if path in twins and not isinstance(module, torch.jit.ScriptModule):
            for own in (vars(module), module._parameters, module._buffers):
                for name, was in own.items():
                    now = getattr(twins[path], name, was)
                    if all(type(e) in _PLAIN or torch.is_tensor(e) for e in (was, now)):
                        own[name] = now


def _kind_of(inputs: Any) -> list[Any]:
    """What a program fixes of its inputs whatever their sizes."""
    return [
        (path, (leaf.dtype, leaf.dim()) if torch.is_tensor(leaf) else repr(leaf))
        for path, leaf in values.leaves(inputs)
    ]


def _are_the_same(first: Any, second: Any) -> bool:
    return not difference(values.kept(first), values.kept(second), ("dtype", "values"))


def _size_of(model: Any) -> int:
    return sum(1 for _ in model.modules()) if isinstance(model, torch.nn.Module) else 0
