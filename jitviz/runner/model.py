"""A model and its inputs as a subject: saved once, and replayed by a script of ours."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jitviz.record.parcel import Belongings, Parcel
from jitviz.record.record import MODEL_SCRIPT, Record, Subject
from jitviz.record.run import Effect
from jitviz.record.settings import Settings, overrides
from jitviz.record.writing import writing_errors
from jitviz.runner.inputs import Inputs
from jitviz.runner.job import Launch
from jitviz.runner.replayable import attachment_of, cannot_apply, shareable
from jitviz.runner.scratch import TEMPORARY, Scratch

DEFAULT_MODEL_CALLS = 10
_EAGER_CALLS = 12
_MODEL, _INPUTS = "model.pt", "inputs.pt"

SaveModel = Callable[[Path, dict[str, Any]], dict[str, Any] | None]
"""Writes a model to a path, traced under the given settings, and gives its provenance."""
SaveEager = Callable[[Path, int, Settings], None]
"""Writes what the eager module gives in that many calls."""


class Model:
    """A model and its inputs, as a short script that needs only torch."""

    def __init__(
        self,
        name: str,
        model: Path | SaveModel,
        inputs: Inputs,
        rounds: int | None,
        save_inputs: Callable[[Path], None],
        method: str = "forward",
        can_retrace: bool = False,
        save_eager: SaveEager | None = None,
    ) -> None:
        self.has_eager = save_eager is not None
        self._save_eager = save_eager
        self._eager_calls = max(_EAGER_CALLS, 3 * len(inputs.calls))
        self._model = model.absolute() if isinstance(model, Path) else model
        self._can_retrace = can_retrace
        self._prepared: dict[str, tuple[Scratch, dict[str, Any] | None]] = {}
        self._folders: list[Path] = []
        """All that it has run in."""
        self._save_inputs = save_inputs if inputs.calls and rounds != 0 else None
        self.subject = Subject(name, "model", _model_script(_MODEL, method, inputs, rounds))
        self._name, self._inputs, self._rounds, self._method = name, inputs, rounds, method

    @property
    def has_inputs(self) -> bool:
        return bool(self._inputs)

    def refresh(self) -> None:
        while self.has_eager and self._prepared:
            self._prepared.popitem()[1][0].close()

    def file(self) -> Path:
        """The saved model, as it is without settings."""
        model = self._model
        return model if isinstance(model, Path) else self._prepare({})[0] / _MODEL

    def of_file(self, path: Path, calls: bool) -> Model:
        """Another model with the same inputs. Without `calls` it is only loaded."""
        rounds = self._rounds if calls else 0
        save_inputs = self._save_inputs or (lambda path: None)
        return Model(self._name, path, self._inputs, rounds, save_inputs, self._method)

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        flags = trace_flags(settings) if self._can_retrace else {}
        folder, provenance = self._prepare(flags)
        launch = model_launch(folder / MODEL_SCRIPT, self.subject, settings, provenance)
        again = {f"trace_{name}": Effect(True, "the module was traced again") for name in flags}
        eager_results = ""
        if eager and self._save_eager and settings.device is None:
            eager_results = str(folder / "eager.pt")
            with writing_errors(TEMPORARY):
                self._save_eager(Path(eager_results), self._eager_calls, settings)
        decided = {**launch.decided, **again}
        return dataclasses.replace(launch, decided=decided, eager_results=eager_results)

    def pack(self, record: Record, weights: bool) -> Parcel:
        data = (_MODEL, _INPUTS) if self._save_inputs else (_MODEL,)
        attached = {}
        if weights:
            paths = self.file(), self._prepare({})[0] / _INPUTS
            attached = dict(zip(data, map(attachment_of, paths), strict=False))
        parcel = Parcel(record, Belongings(MODEL_SCRIPT, data=data), attached)
        own = [self._model.parent] if isinstance(self._model, Path) else []
        return shareable(parcel, [*self._folders, *own, Path.cwd()], weights)

    def _prepare(self, flags: dict[str, Any]) -> tuple[Path, dict[str, Any] | None]:
        """Each variant of the model is written once, however often it is replayed."""
        if repr(flags) not in self._prepared:
            scratch, model = Scratch(), self._model
            folder, is_saved = scratch.path, isinstance(model, Path)
            with writing_errors(TEMPORARY):
                provenance = None if isinstance(model, Path) else model(folder / _MODEL, flags)
                if self._save_inputs is not None:
                    self._save_inputs(folder / _INPUTS)
                path = str(model) if is_saved else _MODEL  # a saved one is read where it lies
                source = _model_script(path, self._method, self._inputs, self._rounds)
                (folder / MODEL_SCRIPT).write_text(source, encoding="utf-8")
            self._prepared[repr(flags)] = scratch, provenance
            self._folders.append(folder)
        scratch, provenance = self._prepared[repr(flags)]
        return scratch.path, provenance


def model_launch(
    path: Path, subject: Subject, settings: Settings, provenance: dict[str, Any] | None
) -> Launch:
    reason = 'nothing is traced; pass the nn.Module itself, with capture="trace"'
    return Launch(
        str(path),
        str(path.parent),
        str(path.parent),
        model_name=subject.name,
        decided=cannot_apply(settings, "trace_", reason),
        provenance=provenance,
    )


def trace_flags(settings: Settings) -> dict[str, Any]:
    given = overrides(settings).items()
    return {name.removeprefix("trace_"): on for name, on in given if name.startswith("trace_")}


def _model_script(path: str, method: str, inputs: Inputs, rounds: int | None) -> str:
    lines = [
        "import torch",
        "",
        'device = None if torch.cuda.is_available() else "cpu"',
        f"model = torch.jit.load({path!r}, map_location=device)",
    ]
    if rounds == 0:
        return "\n".join(lines) + "\n"
    if inputs.calls:
        lines.append(f"calls = torch.load({_INPUTS!r}, map_location=device)")
    else:
        made = (each + ".to(device=device)" * ("torch." in each) for each in inputs.expressions)
        lines += ["torch.manual_seed(0)", f"calls = [([{', '.join(made)}], {{}})]"]
    if rounds is None:
        count = max(len(inputs.calls), 1)
        rounds = max(-(-DEFAULT_MODEL_CALLS // count), 2)
    callee = "model" if method == "forward" else f"getattr(model, {method!r})"
    lines += [
        f"for _ in range({rounds}):",
        "    for args, kwargs in calls:",
        f"        {callee}(*args, **kwargs)",
    ]
    return "\n".join(lines) + "\n"
