"""Subjects that can be started: a script, a notebook cell, or a model in a script of ours."""

from __future__ import annotations

import dataclasses
import os
import time
import tokenize
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from jitviz.errors import JitvizError
from jitviz.ir.room import room_to_work
from jitviz.record.parcel import Attachment, Belongings, Parcel
from jitviz.record.record import Record, Subject
from jitviz.record.run import Effect
from jitviz.record.settings import Settings, overrides
from jitviz.record.source_text import for_utf8
from jitviz.record.units import size
from jitviz.record.writing import writing_errors
from jitviz.runner.inputs import Inputs
from jitviz.runner.job import Launch
from jitviz.runner.scratch import TEMPORARY, Scratch
from jitviz.runner.spare import needs_cold_worker

DEFAULT_MODEL_CALLS = 10
MAX_SCRIPT = 64 * 2**20
_EAGER_CALLS = 12
_MODEL, _INPUTS, _SCRIPT = "model.pt", "inputs.pt", "replay.py"

SaveModel = Callable[[Path, dict[str, Any]], dict[str, Any] | None]
"""Writes a model to a path, traced under the given settings, and gives its provenance."""
SaveEager = Callable[[Path, int, Settings], None]
"""Writes what the eager module gives in that many calls."""


class Replayable(Protocol):
    @property
    def subject(self) -> Subject: ...

    @property
    def has_eager(self) -> bool:
        """Whether there may be an eager model to compare with."""

    def launch(self, settings: Settings, eager: bool = False) -> Launch: ...

    def refresh(self) -> None:
        """Before a diagnosis, which must not hold today's eager module against an older copy."""

    def pack(self, record: Record, weights: bool) -> Parcel:
        """For sending. With `weights`, the data files too."""


class Script:
    """Run where it lies and read again at each run, so that edits count."""

    has_eager = True

    def __init__(self, path: Path, arguments: tuple[str, ...] = (), name: str = "") -> None:
        self._path = path.absolute()
        self._arguments = arguments
        self._name = name or path.name
        self._cwd = os.getcwd()
        self._made_at = time.time()
        self.subject = self._read()

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        self.refresh()
        return script_launch(self._path, self.subject, settings, self._cwd, self._import_folder())

    def pack(self, record: Record, weights: bool) -> Parcel:
        from jitviz.runner.belongings import Whereabouts, belongings_of

        folders = Path(self._import_folder()), Path(self._cwd)
        own = (run for run in record.runs if run.baseline is None)
        read = {path: at for run in own for path, at in run.files.items()}
        ran_here = all(run.in_own_python for run in record.runs)
        where = Whereabouts(self._path, *folders, read, self._made_at, ran_here)
        belongings = belongings_of(record.subject, where)
        paths = {name: where.find(name) for name in belongings.data if weights}
        parcel = Parcel(record, belongings, {n: _attachment(at) for n, at in paths.items() if at})
        return shareable(parcel, (self._path.parent, *folders), weights)

    def refresh(self) -> None:
        self.subject = self._read()

    def _import_folder(self) -> str:
        return str(self._path.resolve().parent)

    def _read(self) -> Subject:
        return Subject(self._name, "script", self._source(), self._arguments)

    def _source(self) -> str:
        try:
            if self._path.stat().st_size > MAX_SCRIPT:
                raise JitvizError(
                    f"{self._path} is over {size(MAX_SCRIPT)}. Move its data to a file of its own."
                )
            with tokenize.open(self._path) as file:
                return file.read()
        except OSError as error:
            raise JitvizError(f"{self._path} cannot be read: {error.strerror}.") from error
        except (SyntaxError, UnicodeDecodeError) as error:
            raise JitvizError(f"{self._path} is not Python text. Save it as UTF-8.") from error


class Cell(Script):
    """TorchScript reads source from files, so a cell becomes one. It imports from the cwd."""

    def __init__(self, source: str, arguments: tuple[str, ...] = ()) -> None:
        self._folder = Scratch()
        path = self._folder.path / "cell.py"
        with writing_errors(TEMPORARY):
            path.write_text(for_utf8(source), encoding="utf-8")
        super().__init__(path, arguments, "cell")

    def _import_folder(self) -> str:
        return self._cwd

    def _read(self) -> Subject:
        return Subject(self._name, "cell", self._source(), self._arguments)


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
        launch = model_launch(folder / _SCRIPT, self.subject, settings, provenance)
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
            attached = dict(zip(data, map(_attachment, paths), strict=False))
        parcel = Parcel(record, Belongings(_SCRIPT, data=data), attached)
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
                (folder / _SCRIPT).write_text(source, encoding="utf-8")
            self._prepared[repr(flags)] = scratch, provenance
            self._folders.append(folder)
        scratch, provenance = self._prepared[repr(flags)]
        return scratch.path, provenance


def script_launch(
    path: Path, subject: Subject, settings: Settings, cwd: str, import_folder: str
) -> Launch:
    return Launch(
        str(path),
        cwd,
        import_folder,
        subject.arguments,
        revision=zlib.crc32(subject.source.encode(errors="replace")),
        cold=needs_cold_worker(subject.source),
        decided=_cannot_apply(settings, "device", "a script chooses its own devices"),
    )


def model_launch(
    path: Path, subject: Subject, settings: Settings, provenance: dict[str, Any] | None
) -> Launch:
    reason = 'nothing is traced; pass the nn.Module itself, with capture="trace"'
    return Launch(
        str(path),
        str(path.parent),
        str(path.parent),
        model_name=subject.name,
        decided=_cannot_apply(settings, "trace_", reason),
        provenance=provenance,
    )


@room_to_work()
def shareable(parcel: Parcel, folders: Iterable[Path], weights: bool) -> Parcel:
    from jitviz.record.anonymous import anonymous

    record = anonymous(parcel.record, map(str, folders), with_numbers=weights)
    return Parcel(record, parcel.belongings, parcel.attached if weights else {})


def _attachment(path: Path) -> Attachment:
    try:
        return Attachment(path.stat().st_size, lambda: path.open("rb"))
    except OSError as error:
        raise JitvizError(f"{path} cannot be read: {error.strerror}.") from error


def trace_flags(settings: Settings) -> dict[str, Any]:
    given = overrides(settings).items()
    return {name.removeprefix("trace_"): on for name, on in given if name.startswith("trace_")}


def _cannot_apply(settings: Settings, prefix: str, reason: str) -> dict[str, Effect]:
    return {name: Effect(False, reason) for name in overrides(settings) if name.startswith(prefix)}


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
