"""An export takes only `forward`. Another method becomes the `forward` of a module around it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..jit import compat
from .routes import Subject


def others_of(subject: Subject, method: str) -> list[str]:
    """The public methods that TorchScript has compiled, or would."""
    if isinstance(subject.torchscript, torch.jit.ScriptModule):
        names = compat.core_of(subject.torchscript)._method_names()
    else:
        members = vars(type(subject.source)).items() if subject.source is not None else ()
        marks = ((name, getattr(member, "_torchscript_modifier", "")) for name, member in members)
        names = [name for name, mark in marks if "EXPORT" in str(mark).upper()]
    return sorted(name for name in names if name != method and not name.startswith("_"))


def as_forward(subject: Subject, method: str) -> Subject:
    source, model = subject.source, subject.torchscript
    if source is not None and method != "forward":
        source = _around_a_module(source, method)
    if isinstance(model, torch.jit.ScriptModule):
        declared = getattr(model, method).schema.arguments[1:]
        given = [
            argument
            for at, argument in enumerate(declared)
            if any(at < len(args) or argument.name in kwargs for args, kwargs in subject.calls)
        ]
        if method != "forward" or len(given) < len(declared):  # the converter knows no defaults
            model = _around_torchscript(model, method, given)
    return subject._replace(source=source, torchscript=model)


def _around_a_module(module: Any, method: str) -> Any:
    class Method(torch.nn.Module):  # type: ignore[misc]
        @functools.wraps(getattr(type(module), method))  # for the names of its arguments
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return getattr(self.model, method)(*args, **kwargs)

    around = Method()
    around.model, around.training = module, module.training
    return around


def _around_torchscript(model: Any, method: str, declared: list[Any]) -> Any:
    holder = torch.nn.Module()
    holder.model, holder.training = model, model.training
    around = compat.jit("script")(holder)
    parameters = "".join(
        f", {each.name}: {each.type.annotation_str}"
        + (f" = {each.default_value!r}" if each.has_default_value() else "")
        for each in declared
    )
    names = ", ".join(f"{each.name}={each.name}" for each in declared)
    around.define(f"def forward(self{parameters}):\n    return self.model.{method}({names})\n")
    vars(around)["forward"] = compat.core_of(around)._get_method("forward")
    return around
