"""A model and its inputs as a subject: saved once, and replayed by a script of ours."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jitviz.cleanup.scratch import TEMPORARY, Scratch
from jitviz.common.writing import writing_errors
from jitviz.errors import JitvizError
from jitviz.facts.frontend import ModelFile
from jitviz.record.bundle import Attachment, Bundle, Dependencies
from jitviz.record.departure import Departure, Reference, Variation
from jitviz.record.graph import Graph
from jitviz.record.model_files import (
    EXPECTED,
    INPUTS,
    MODEL,
    differing_aspects,
    retraced_file,
    trace_flags,
)
from jitviz.record.observation import Observation
from jitviz.record.record import MODEL_SCRIPT, Record, Subject
from jitviz.record.run import Effect, Run
from jitviz.record.settings import Settings
from jitviz.record.source_map import SourceMap
from jitviz.runner.job import Launch
from jitviz.subjects.inputs import Inputs, Modes, call_loop
from jitviz.subjects.replayable import attachment_of, cannot_apply, shareable

_EAGER_CALLS = 12
_LOCATED_VARIATIONS = 3
_TO_THE_MODELS_GPU = [
    "if device is None:  # the inputs go where the weights are; a frozen model's are constants",
    "    homes = [each.device for each in model.state_dict().values() if each.is_cuda]",
    '    nodes = model.graph.findAllNodes("prim::Constant") if hasattr(model, "code") else ()',
    "    constants = (node.output().toIValue() for node in nodes)",
    "    homes += [each.device for each in constants if torch.is_tensor(each) and each.is_cuda]",
    '    device = homes[0] if homes else "cpu"',
]

SaveModel = Callable[[Path, dict[str, Any]], dict[str, Any] | None]
"""Writes a model to a path, traced under the given settings, and gives its provenance."""


class EagerModule(NamedTuple):
    """What can be asked of a module that lives in this process."""

    save: Callable[[Path, int, Settings], None]
    """Writes what it gives in that many calls."""
    locate: Callable[[str, int | str], dict[str, Any] | None] = lambda stage, failing: None
    """Gives the place at fault, for a stage and a call's index or a variation's label."""
    times: Callable[[int, Settings], Mapping[str, Any]] = lambda index, settings: {}
    """For a profile of the call with that index."""


class NotCompiled(JitvizError):
    """An nn.Module could not be scripted or traced. A patch of its source may change that."""

    def __init__(self, what: str, way_out: str, said: str) -> None:
        super().__init__(f"{what} {way_out} torch said:\n{said}")
        self.cause = f"{what} torch said:\n{said}"


class Model:
    """A model and its inputs, as a short script that needs only torch."""

    def __init__(
        self,
        name: str,
        model: Path | SaveModel,
        inputs: Inputs,
        rounds: int | None,
        save_inputs: Callable[[Path], None],
        file_kind: ModelFile,
        method: str = "forward",
        can_retrace: bool = False,
        eager: EagerModule | None = None,
        read_graph: Callable[[], Graph] | None = None,
        is_training: bool | None = None,
    ) -> None:
        self._modes = inputs.modes_for(is_training)
        self.read_graph = read_graph
        """Of a compiled model in this process."""
        self.eager = eager
        self.reference = ""
        """The name of what `hold_against` was given."""
        self._older: Path | None = None
        self._eager_calls = max(_EAGER_CALLS, 3 * len(inputs.calls))
        self._model = model.absolute() if isinstance(model, Path) else model
        self._can_retrace = can_retrace
        self._prepared: dict[str, tuple[Scratch, dict[str, Any] | None]] = {}
        self._eager_files: dict[str | None, Path] = {}
        """By grad mode, the eager outcomes that go with the models prepared."""
        self._folders: list[Path] = []
        """All that it has run in."""
        self._save_inputs = save_inputs if inputs.calls and rounds != 0 else None
        self._name, self._inputs, self._rounds, self.method = name, inputs, rounds, method
        self._file_kind = file_kind
        self.subject = Subject(name, "model", self._script(MODEL))

    @property
    def has_eager(self) -> bool:
        return bool(self.eager or self._older)

    @property
    def is_exported(self) -> bool:
        return bool(self._file_kind.reader)

    def hold_against(self, name: str, reference: EagerModule | Path) -> None:
        """A path is that of another saved model."""
        if self._modes:
            raise JitvizError(
                "These calls were recorded under no_grad, autocast or another mode than the "
                "model's, and against= cannot repeat that. Diagnose the nn.Module with them."
            )
        self.reference = name
        if isinstance(reference, Path):
            self._older = reference.absolute()
        else:
            self.eager = reference

    @property
    def has_inputs(self) -> bool:
        return bool(self._inputs)

    def draft(self) -> None:
        """A model has no lines of the user's, so its remedies stay settings."""

    def refresh(self) -> None:
        self._eager_files.clear()
        while self.has_eager and self._prepared:
            self._prepared.popitem()[1][0].close()

    def file(self) -> Path:
        """The saved model, as it is without settings."""
        model = self._model
        return model if isinstance(model, Path) else self._prepare({})[0] / MODEL

    def of_file(self, path: Path, calls: bool) -> Model:
        """Another model with the same inputs. Without `calls` it is only loaded."""
        rounds = self._rounds if calls else 0
        save_inputs = self._save_inputs or (lambda path: None)
        return Model(
            self._name, path, self._inputs, rounds, save_inputs, self._file_kind, self.method
        )

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        flags = trace_flags(settings) if self._can_retrace else {}
        folder, provenance = self._prepare(flags)
        launch = model_launch(folder / MODEL_SCRIPT, self.subject, settings, provenance, flags)
        if eager and self._older:
            return dataclasses.replace(launch, older_model=str(self._older))
        if eager and self.eager and settings.device is None:
            return dataclasses.replace(launch, eager_results=str(self._run_eager(folder, settings)))
        return launch

    def located(self, comparing: Run) -> Run:
        """With the places of its differences, which only this process has the module to find."""
        locate = self.eager.locate if self.eager else lambda stage, failing: None
        observations = list(comparing.observations)
        if self.reference:
            observations.append(Observation(Reference.KIND, {"name": self.reference}))
        for each in comparing.comparisons:
            if each.stage in ("script", "trace") and (place := locate(each.stage, each.index)):
                data = {"callable": each.callable, "place": place}
                observations.append(Observation(Departure.KIND, data))
        wrong = (
            (at, each.data)
            for at, each in enumerate(observations)
            if each.kind == Variation.KIND and each.data["verdict"] in ("differs", "raises")
        )
        for at, row in itertools.islice(wrong, _LOCATED_VARIATIONS):
            place = locate("trace", row["label"])
            observations[at] = Observation(Variation.KIND, {**row, "place": place})
        return dataclasses.replace(comparing, observations=tuple(observations))

    def pack(self, record: Record, weights: bool) -> Bundle:
        needed = (MODEL, INPUTS) if self._save_inputs else (MODEL,)
        attached = {}
        if weights:
            paths = self.file(), self._prepare({})[0] / INPUTS
            attached = dict(zip(needed, map(attachment_of, paths), strict=False))
            attached |= self._expected(record) | self._retraced(record)
        bundle = Bundle(
            record, Dependencies(MODEL_SCRIPT, data=tuple(attached or needed)), attached
        )
        own = [self._model.parent] if isinstance(self._model, Path) else []
        return shareable(bundle, [*self._folders, *own, Path.cwd()], weights)

    def _script(self, path: str) -> str:
        load = self._file_kind.load_code.format(path=path)
        kind = self._file_kind
        return _model_script(load, self.method, self._inputs, self._rounds, kind, self._modes)

    def _run_eager(self, folder: Path, settings: Settings) -> Path:
        assert self.eager is not None
        path = folder / f"eager-{settings.grad}.pt"
        with writing_errors(TEMPORARY):
            self.eager.save(path, self._eager_calls, settings)
        self._eager_files[settings.grad] = path
        return path

    def _expected(self, record: Record) -> dict[str, Attachment]:
        """Eager's outputs, if a run differed from them. The module may have changed since."""
        differing = (run for at, run in enumerate(record.runs) if differing_aspects(record, at))
        run = next(differing, None)
        if run is None or self.eager is None:
            return {}
        from jitviz.worker.compare.twins import outcomes_for_sharing  # it imports torch

        kept = self._eager_files.get(run.settings.grad)
        path = kept or self._run_eager(self._prepare({})[0], run.settings)
        return {EXPECTED: Attachment.of(outcomes_for_sharing(str(path)))}

    def _retraced(self, record: Record) -> dict[str, Attachment]:
        """The model as the user's own runs and the cures traced it, which a receiver cannot."""
        wanted = [run.settings for run in record.runs if run.baseline is None]
        wanted += [remedy.settings for remedy in record.remedies if remedy.verdict == "cure"]
        found = {}
        for settings in wanted:
            prepared = self._prepared.get(repr(trace_flags(settings)))
            if prepared and (name := retraced_file(record, settings)):
                found[name] = attachment_of(prepared[0].path / MODEL)
        return found

    def _prepare(self, flags: dict[str, Any]) -> tuple[Path, dict[str, Any] | None]:
        """Each variant of the model is written once, however often it is replayed."""
        if repr(flags) not in self._prepared:
            scratch, model = Scratch(), self._model
            folder, is_saved = scratch.path, isinstance(model, Path)
            with writing_errors(TEMPORARY):
                provenance = None if isinstance(model, Path) else model(folder / MODEL, flags)
                if self._save_inputs is not None:
                    self._save_inputs(folder / INPUTS)
                path = str(model) if is_saved else MODEL  # a saved one is read where it lies
                source = self._script(path)
                (folder / MODEL_SCRIPT).write_text(source, encoding="utf-8")
            self._prepared[repr(flags)] = scratch, provenance
            self._folders.append(folder)
        scratch, provenance = self._prepared[repr(flags)]
        return scratch.path, provenance


def model_launch(
    path: Path,
    subject: Subject,
    settings: Settings,
    provenance: dict[str, Any] | None,
    traced_with: Iterable[str],
) -> Launch:
    """`traced_with` names the trace settings that went into the model which it loads."""
    reason = 'nothing is traced; pass the nn.Module itself, with capture="trace"'
    again = {f"trace_{name}": Effect(True, "the module was traced again") for name in traced_with}
    return Launch(
        str(path),
        str(path.parent),
        str(path.parent),
        model_name=subject.name,
        decided=cannot_apply(settings, "trace_", reason) | again,
        provenance=provenance,
        source_map=SourceMap(str(path)),
    )


def _model_script(
    load: str, method: str, inputs: Inputs, rounds: int | None, kind: ModelFile, modes: list[Modes]
) -> str:
    lines = [
        "import torch",
        "",
        'device = None if torch.cuda.is_available() else "cpu"',
        f"model = {load}",
    ]
    if rounds == 0:
        return "\n".join(lines) + "\n"
    if inputs.follow_the_model and inputs:
        lines += [f"device = {kind.device_code}"] if kind.device_code else _TO_THE_MODELS_GPU
    if inputs.calls:
        lines.append(f"calls = torch.load({INPUTS!r}, map_location=device)")
    elif kind.example_code and not inputs:
        lines.append(f"calls = [{kind.example_code}]")
    else:
        made = (
            each + (".to(device=device)" if "torch." in each else "") for each in inputs.expressions
        )
        lines += ["torch.manual_seed(0)", f"calls = [([{', '.join(made)}], {{}})]"]
    callee = "model" if method == "forward" else f"getattr(model, {method!r})"
    count = len(inputs.calls)
    lines += call_loop(callee, "*args, **kwargs", "args, kwargs", "calls", count, rounds, modes)
    return "\n".join(lines) + "\n"
