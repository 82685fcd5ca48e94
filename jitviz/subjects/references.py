"""What `against=` holds a compiled model against: an eager module, an older file, or outputs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from jitviz.errors import JitvizError
from jitviz.subjects import files, input_files
from jitviz.subjects.inputs import Inputs
from jitviz.subjects.model import EagerModule

_CHOICES = "an nn.Module, the path of a saved model, or outputs: tensors, or a file of them"


def reference_of(against: Any, inputs: Inputs, method: str) -> tuple[str, EagerModule | Path]:
    """With the name that a report gives it."""
    if isinstance(against, str | os.PathLike):
        path = files.locate(against, _CHOICES)
        if _is_a_model(path):
            return path.name, path
        if not path.name.lower().endswith(input_files.SUFFIXES):
            raise JitvizError(f"{path} is no saved model and no file of tensors. Give {_CHOICES}.")
        if not inputs.calls and any("torch." in each for each in inputs.expressions):
            raise JitvizError(f"{path} can only match the inputs that made it. Give their file.")
        return path.name, _outputs(input_files.load(str(path)), inputs, path.name)
    from jitviz.subjects import live_model
    from jitviz.worker import tensor_files

    if live_model.kind_of(against) == "module" and inputs.calls:
        return "eager", live_model.LiveModel(against, inputs, None).as_a_reference(method)
    if tensor_files.has_tensors(against):
        return "the reference", _outputs(against, inputs, "against=")
    way_out = " Save a compiled model first." if live_model.kind_of(against) == "compiled" else ""
    raise JitvizError(f"against= takes {_CHOICES}, and the model needs inputs.{way_out}")


def _is_a_model(path: Path) -> bool:
    try:
        return files.kind_of(path) == "model"
    except JitvizError:  # such as tensors from torch.save
        return False


def _outputs(value: Any, inputs: Inputs, name: str) -> EagerModule:
    from jitviz.worker import tensor_files

    outputs = input_files.outputs_for(value, max(len(inputs.calls), 1), name)
    return EagerModule(lambda path, *_: tensor_files.save_as_outcomes(outputs, str(path)))
