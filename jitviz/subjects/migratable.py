"""A target for `migrate`: what to run, and the files that tell the worker of a live module."""

from __future__ import annotations

import dataclasses
import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitviz.errors import JitvizError
from jitviz.facts.frontend import ModelFile
from jitviz.facts.registry import frontend_named
from jitviz.record.patch import Patch
from jitviz.subjects.inputs import Inputs
from jitviz.subjects.model import Model
from jitviz.subjects.replayable import Replayable, Script
from jitviz.subjects.targets import Target

if TYPE_CHECKING:
    from jitviz.subjects.module_script import ModuleScript

_NEEDS_INPUTS = "migrate needs example inputs: args= in Python, or --input on the command line."


@dataclass(frozen=True)
class Migratable:
    replayable: Replayable
    files: dict[str, Any] = field(default_factory=dict)
    torchscript: Replayable | None = None
    """What keeps the file of a live TorchScript model from being removed."""
    patch: Patch | None = None
    method: str = "forward"


def migratable(target: Target) -> Migratable:
    method = target.method
    modules = [each for each in (target.thing, target.against) if hasattr(each, "named_modules")]
    if lacking := next((each for each in modules if not hasattr(each, method)), None):
        raise JitvizError(
            f"{type(lacking).__name__} has no method {method!r}. Name one that it has."
        )
    if target.is_script or target.is_eager_module:
        target = dataclasses.replace(target, method="forward")
    elif not target.is_file and method != "forward":
        target = dataclasses.replace(target, thing=getattr(target.thing, method))
    subject = _migratable(target)
    called = getattr(subject.torchscript or subject.replayable, "method", method)
    return dataclasses.replace(subject, method=called)


def _migratable(target: Target) -> Migratable:
    if inspect.isfunction(target.thing):
        raise JitvizError(
            "torch.export takes no plain function. Call it from an nn.Module's forward."
        )
    is_live = not target.is_file and not isinstance(target.thing, Script)
    if is_live and target.inputs and target.against is None and target.live_model().is_eager:
        return _of_a_module(target, None)
    if target.is_script and target.against is None:
        return Migratable(target.replayable(0))
    if not target.inputs:
        raise JitvizError(_NEEDS_INPUTS)
    model = dataclasses.replace(target, against=None).replayable(1)
    if not isinstance(model, Model) or model.has_eager or model.is_exported:
        raise JitvizError(
            "migrate takes a TorchScript model, with or without against=, an nn.Module or a script."
        )
    if target.against is None:
        return Migratable(model)
    source = Target(target.against, target.inputs)
    if source.is_file or not source.is_eager_module:
        raise JitvizError("For migrate, against= is the nn.Module that the model was made from.")
    return _of_a_module(source, model)


def patched_migratable(target: Target, script: Script, patch: Patch | None) -> Migratable:
    """`script` is the one that the patch was made for."""
    from jitviz.subjects.module_script import ModuleScript

    if isinstance(script, ModuleScript):
        return _of_its_script(target, script.only_loading(patch), None)
    return Migratable(script, patch=patch)


def _of_a_module(target: Target, torchscript: Model | None) -> Migratable:
    script = target.live_model().as_script(0)
    return _of_its_script(target, script.only_loading(None), torchscript)


def _of_its_script(target: Target, script: ModuleScript, torchscript: Model | None) -> Migratable:
    from jitviz.subjects import live_model

    if not target.inputs:
        raise JitvizError(_NEEDS_INPUTS)
    live_model.save_inputs(None, target.inputs.calls, script.folder / "migrated-inputs.pt")
    files = {
        "variable": script.variable,
        "inputs": str(script.folder / "migrated-inputs.pt"),
        "torchscript": torchscript and str(torchscript.file()),
        "is_a_trace": target.capture == "trace",
    }
    return Migratable(script, files, torchscript)


def exported_file(path: Path) -> Model:
    """A script that only loads it. For an ONNX file, one that only has its path."""
    kind = (
        ModelFile("", "{path!r}")
        if path.suffix == ".onnx"
        else frontend_named("export").model_files[-1]
    )
    return Model(path.name, path, Inputs(), 0, lambda path: None, kind)
