"""Subjects that can be started: a script, a notebook cell, or a model in a script of ours."""

from __future__ import annotations

import os
import shutil
import tempfile
import tokenize
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from jitviz.errors import JitvizError
from jitviz.record.record import Subject
from jitviz.record.run import Effect
from jitviz.record.settings import Settings, overrides
from jitviz.runner.inputs import Inputs
from jitviz.runner.job import Launch
from jitviz.runner.spare import needs_cold_worker

DEFAULT_MODEL_CALLS = 10
_EAGER_CALLS = 12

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


class Script:
    """Run where it lies and read again at each run, so that edits count."""

    has_eager = True

    def __init__(self, path: Path, arguments: tuple[str, ...] = (), name: str = "") -> None:
        self._path = path.absolute()
        self._arguments = arguments
        self._name = name or path.name
        self._cwd = os.getcwd()
        self.subject = self._read()

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        self.refresh()
        return Launch(
            str(self._path),
            self._cwd,
            self._import_folder(),
            self._arguments,
            revision=zlib.crc32(self.subject.source.encode()),
            cold=needs_cold_worker(self.subject.source),
            decided=_cannot_apply(settings, "device", "a script chooses its own devices"),
        )

    def refresh(self) -> None:
        self.subject = self._read()

    def _import_folder(self) -> str:
        return str(self._path.resolve().parent)

    def _read(self) -> Subject:
        return Subject(self._name, "script", self._source(), self._arguments)

    def _source(self) -> str:
        try:
            with tokenize.open(self._path) as file:
                return file.read()
        except OSError as error:
            raise JitvizError(f"{self._path} cannot be read: {error.strerror}.") from error
        except (SyntaxError, UnicodeDecodeError) as error:
            raise JitvizError(f"{self._path} is not Python text. Save it as UTF-8.") from error


class Cell(Script):
    """TorchScript reads source from files, so a cell becomes one. It imports from the cwd."""

    def __init__(self, source: str, arguments: tuple[str, ...] = ()) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="jitviz-")
        path = Path(self._folder.name, "cell.py")
        path.write_text(source, encoding="utf-8")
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
        self._model = model
        self._can_retrace = can_retrace
        self._folder = tempfile.TemporaryDirectory(prefix="jitviz-")
        self._prepared: dict[str, tuple[Path, dict[str, Any] | None]] = {}
        self._save_inputs = save_inputs if inputs.calls and rounds != 0 else None
        path = str(model.absolute()) if isinstance(model, Path) else "model.pt"
        self.subject = Subject(name, "model", _model_script(path, method, inputs, rounds))
        self._name, self._inputs, self._rounds, self._method = name, inputs, rounds, method

    @property
    def has_inputs(self) -> bool:
        return bool(self._inputs)

    def refresh(self) -> None:
        while self.has_eager and self._prepared:
            shutil.rmtree(self._prepared.popitem()[1][0], ignore_errors=True)

    def file(self) -> Path:
        """The saved model, as it is without settings."""
        model = self._model
        return model if isinstance(model, Path) else self._prepare({})[0] / "model.pt"

    def of_file(self, path: Path, calls: bool) -> Model:
        """Another model with the same inputs. Without `calls` it is only loaded."""
        rounds = self._rounds if calls else 0
        save_inputs = self._save_inputs or (lambda path: None)
        return Model(self._name, path, self._inputs, rounds, save_inputs, self._method)

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        if self._can_retrace:
            flags = trace_flags(settings)
            decided = {
                f"trace_{name}": Effect(True, "the module was traced again") for name in flags
            }
        else:
            reason = 'nothing is traced; pass the nn.Module itself, with capture="trace"'
            decided, flags = _cannot_apply(settings, "trace_", reason), {}
        folder, provenance = self._prepare(flags)
        eager_results = ""
        if eager and self._save_eager and settings.device is None:
            eager_results = str(folder / "eager.pt")
            self._save_eager(Path(eager_results), self._eager_calls, settings)
        return Launch(
            str(folder / "replay.py"),
            str(folder),
            str(folder),
            model_name=self._name,
            decided=decided,
            provenance=provenance,
            eager_results=eager_results,
        )

    def _prepare(self, flags: dict[str, Any]) -> tuple[Path, dict[str, Any] | None]:
        """Each variant of the model is written once, however often it is replayed."""
        if repr(flags) not in self._prepared:
            folder = Path(tempfile.mkdtemp(dir=self._folder.name))
            provenance = None
            if not isinstance(self._model, Path):
                provenance = self._model(folder / "model.pt", flags)
            if self._save_inputs is not None:
                self._save_inputs(folder / "inputs.pt")
            (folder / "replay.py").write_text(self.subject.source, encoding="utf-8")
            self._prepared[repr(flags)] = folder, provenance
        return self._prepared[repr(flags)]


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
        lines.append('calls = torch.load("inputs.pt", map_location=device)')
    else:
        lines += ["torch.manual_seed(0)", f"calls = [([{', '.join(inputs.expressions)}], {{}})]"]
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
