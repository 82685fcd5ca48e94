"""A target for `migrate`: what to run, and the files that tell the worker of a live module."""

from __future__ import annotations

import dataclasses
import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jitviz.errors import JitvizError
from jitviz.facts.registry import frontend_named
from jitviz.record.graph import Site
from jitviz.record.model_files import INPUTS
from jitviz.record.record import MODEL_SCRIPT
from jitviz.subjects.inputs import Inputs
from jitviz.subjects.model import Model
from jitviz.subjects.module_calls import MODULE
from jitviz.subjects.replayable import Replayable
from jitviz.subjects.targets import Target

_NEEDS_INPUTS = "migrate needs example inputs: args= in Python, or --input on the command line."


@dataclass(frozen=True)
class Migratable:
    replayable: Replayable
    files: dict[str, Any] = field(default_factory=dict)
    torchscript: Replayable | None = None
    """What keeps the file of a live TorchScript model from being removed."""

    def location_of(self, site: Site) -> str:
        draft = self.replayable.draft() if site.file.endswith(MODEL_SCRIPT) else None
        return draft.location(draft.script, site.line) if draft else str(site)


def migratable(target: Target) -> Migratable:
    if target.is_script and target.against is None:
        return Migratable(target.replayable(0))
    if not target.inputs:
        raise JitvizError(_NEEDS_INPUTS)
    if target.is_eager_module and target.against is None:
        return _of_a_module(target, None)
    if inspect.isfunction(target.thing):
        raise JitvizError(
            "torch.export takes no plain function. Call it from an nn.Module's forward."
        )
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


def _of_a_module(target: Target, torchscript: Model | None) -> Migratable:
    from jitviz.subjects import live_model
    from jitviz.subjects.module_script import ModuleScript

    script = ModuleScript(target.thing, target.inputs, "", 0)
    live_model.save_inputs(None, target.inputs.calls, script.folder / INPUTS)
    files = {
        "module": str(script.folder / MODULE),
        "inputs": str(script.folder / INPUTS),
        "torchscript": torchscript and str(torchscript.file()),
        "is_a_trace": target.capture == "trace",
    }
    return Migratable(script, files, torchscript)


def exported_file(path: Path) -> Model:
    """A script that only loads it."""
    kind = frontend_named("export").model_file
    assert kind is not None
    return Model(path.name, path, Inputs(), 0, lambda path: None, kind)
