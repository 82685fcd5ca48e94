"""Subjects that can be started: a script or a notebook cell. subjects/model.py adds models."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from jitviz.cleanup.scratch import TEMPORARY, Scratch
from jitviz.common.large_graphs import deep_recursion
from jitviz.common.source_text import for_utf8
from jitviz.common.units import size
from jitviz.common.writing import current_folder, writing_errors
from jitviz.errors import JitvizError
from jitviz.patches import diffs
from jitviz.patches.draft import Draft
from jitviz.record.bundle import Attachment, Bundle
from jitviz.record.observation import FileRead
from jitviz.record.patch import Patch, checksum_of
from jitviz.record.record import Record, Subject
from jitviz.record.run import Effect
from jitviz.record.settings import Settings, overrides
from jitviz.record.source_map import OURS, SourceMap
from jitviz.runner.job import Launch
from jitviz.runner.spare import needs_cold_worker, preloads_for
from jitviz.subjects.pasted import Tidied, tidied
from jitviz.subjects.reports.report import BugReport

if TYPE_CHECKING:
    from jitviz.subjects.dependencies import OwnFiles, ScriptFolders

MAX_SCRIPT = 64 * 2**20


class Replayable(Protocol):
    @property
    def subject(self) -> Subject: ...

    @property
    def has_eager(self) -> bool:
        """Whether there may be an eager model to compare with."""

    def launch(self, settings: Settings, eager: bool = False) -> Launch: ...

    def draft(self) -> Draft | None:
        """Its source as it is now, to be edited. None if it has no lines of the user's."""

    def refresh(self) -> None:
        """Before a diagnosis, which must not hold today's eager module against an older copy."""

    def pack(self, record: Record, weights: bool) -> Bundle:
        """For sending. With `weights`, the data files too."""


class Pasted(NamedTuple):
    """A subject that is a bug report."""

    report: BugReport
    subject: Subject
    name: str
    """What its lines are called."""

    @property
    def revision(self) -> int:
        return checksum_of(self.subject.source)


class Script:
    """Run where it lies and read again at each run, so that edits count."""

    has_eager = True
    is_a_live_module = False
    is_of_cells = False
    """Whether a patch of it is handed over as new cells."""

    def __init__(self, path: Path, arguments: tuple[str, ...] = (), name: str = "") -> None:
        self._text, self._tidied = "", Tidied("")
        self._cwd = current_folder()
        self._path = path.absolute()
        self._arguments = arguments
        self._name = name or path.name
        self._made_at = time.time()
        self.subject = self._read()

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        if (pasted := self.pasted()) and pasted.report.obstacle:
            raise JitvizError(pasted.report.obstacle)
        launch = script_launch(self._path, self.subject, settings, self._cwd, self._import_folder())
        if not self._tidied.changes:
            return launch
        sources = {os.path.realpath(self._path): self._tidied.source}
        return dataclasses.replace(launch, sources=sources, notes=(self._tidied.note,))

    def pasted(self) -> Pasted | None:
        """As it is now. None for a plain script."""
        self.refresh()
        report = self._tidied.report
        return Pasted(report, self.subject, self._name) if report else None

    def source_map(self, patch: Patch | None) -> SourceMap | None:
        """For a notebook, whose lines are named by their cells."""
        if not self._tidied.parts:
            return None
        source, text, places = self.subject.source, self.text_of(patch), []
        for line in range(1, text.count("\n") + 2):
            line = diffs.original_line(source, text, line) if patch else line
            name, first = [(OURS, 1), *(p for p in self._tidied.parts if p[1] <= line)][-1]
            places.append((name, line - first + 1))
        return SourceMap.of_lines(str(self._path), places)

    def text_of(self, patch: Patch | None) -> str:
        """The script with that patch, unless it has been edited since."""
        for file in (file for file in patch.files if file.is_script) if patch else ():
            with contextlib.suppress(JitvizError):
                return diffs.patched(self.subject.source, file)
        return self.subject.source

    def listing(self, patch: Patch | None) -> str | None:
        """What to show in place of a script that jitviz put together."""
        return None

    def sources(self, patch: Patch) -> dict[str, str]:
        return sources_of(self.draft(), patch)

    def save_its_model_again(self) -> None:
        """Before a diagnosis of a live module, which may have been trained further."""

    def standalone(self, record: Record) -> Script:
        """As a script that needs as little as can be of this process, to be shrunk."""
        return self

    def model(self, patch: Patch | None) -> Any:
        """The live module that it was made from, as a copy with the patched classes."""

    def pack(self, record: Record, weights: bool) -> Bundle:
        from jitviz.subjects.packing import packed

        own = self._own_files(record)
        data = {name: attachment_of(path) for name, path in own.data.items() if weights}
        return shareable(packed(record, own, self._import_folder(), data), own.prefixes, weights)

    def own_files(self, record: Record) -> tuple[Mapping[str, str], dict[str, Path]]:
        """The source of the user's modules, and the paths of the data files, for one folder."""
        return self._own_files(record).in_one_folder()

    def draft(self) -> Draft:
        folder = Path(self._import_folder())
        is_below = folder.is_relative_to(cwd := Path(self._cwd).resolve())
        parts = folder.relative_to(cwd).parts if is_below else ()
        draft = Draft(str(self._path), str(folder), "".join(f"{part}/" for part in parts))
        self.refresh()
        return draft.with_script(self._tidied.source) if self._tidied.changes else draft

    def refresh(self) -> None:
        self.subject = self._read()

    def _own_files(self, record: Record) -> OwnFiles:
        from jitviz.subjects.dependencies import OwnFiles

        return OwnFiles(record.subject, self._folders(record))

    def _folders(self, record: Record) -> ScriptFolders:
        from jitviz.subjects.dependencies import ScriptFolders

        folders = Path(self._import_folder()), Path(self._cwd)
        own = (run for run in record.runs if run.baseline is None)
        read = [each for run in own for each in run.observed(FileRead)]
        ran_here = all(run.setup.in_own_python for run in record.runs)
        return ScriptFolders(self._path, *folders, read, self._made_at, ran_here)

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
            text = diffs.SourceFile.of(self._path.read_bytes()).text
        except OSError as error:
            raise JitvizError(f"{self._path} cannot be read: {error.strerror}.") from error
        except (SyntaxError, UnicodeDecodeError) as error:
            raise JitvizError(f"{self._path} is not Python text. Save it as UTF-8.") from error
        if text != self._text:
            self._text, self._tidied = text, tidied(text, self._path.name)
        return self._tidied.source


class Magic(NamedTuple):
    """A cell that begins with `%%jitviz`."""

    name: str = "cell"
    line: str = "%%jitviz"

    def above(self, sources: dict[str, str]) -> dict[str, str]:
        """With this line put back in the cell. A fragment's imports may have taken its place."""
        if self.name not in sources:
            return sources
        return sources | {self.name: f"{self.line}\n" + sources[self.name].removeprefix("\n")}


class Cell(Script):
    """TorchScript reads source from files, so a cell becomes one. It imports from the cwd."""

    is_of_cells = True

    def __init__(
        self, source: str, arguments: tuple[str, ...] = (), magic: Magic | None = None
    ) -> None:
        """The source's first line is empty, and stands for that of the magic."""
        self._folder, self._magic = Scratch(), magic or Magic()
        path = self._folder.path / "cell.py"
        with writing_errors(TEMPORARY):
            path.write_text(for_utf8(source), encoding="utf-8")
        super().__init__(path, arguments, "cell")

    def source_map(self, patch: Patch | None) -> SourceMap:
        return SourceMap(str(self._path), ((1, self._magic.name, 1),))

    def draft(self) -> Draft:
        return dataclasses.replace(super().draft(), script_name=self._magic.name)

    def sources(self, patch: Patch) -> dict[str, str]:
        return self._magic.above(super().sources(patch))

    def pasted(self) -> Pasted | None:
        found = super().pasted()
        return found and found._replace(name=self._magic.name)

    def _import_folder(self) -> str:
        return self._cwd

    def _read(self) -> Subject:
        return Subject(self._name, "cell", self._source(), self._arguments)


class Package(Script):
    """Run as by `python -m`, from the folder that holds it."""

    def __init__(self, path: Path, module: str, arguments: tuple[str, ...]) -> None:
        is_a_package = path.name == "__main__.py" and not module.endswith("__main__")
        self._module = f"{module}.__main__" if is_a_package else module
        super().__init__(path, arguments)

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        # Its __init__.py runs first, and may prepare the import of torch.
        return dataclasses.replace(super().launch(settings, eager), module=self._module, cold=True)

    def _folders(self, record: Record) -> ScriptFolders:
        return dataclasses.replace(super()._folders(record), module=self._module)

    def _import_folder(self) -> str:
        return str(self._path.resolve().parents[self._module.count(".")])


def sources_of(draft: Draft, patch: Patch) -> dict[str, str]:
    """The whole text of each file that it changes, by its name in the diff."""
    texts = draft.with_patch(patch).texts.values()
    return {patch.folder + file.name: text for file, text in zip(patch.files, texts, strict=True)}


def script_launch(
    path: Path, subject: Subject, settings: Settings, cwd: str, import_folder: str
) -> Launch:
    return Launch(
        str(path),
        cwd,
        import_folder,
        subject.arguments,
        revision=checksum_of(subject.source),
        cold=needs_cold_worker(subject.source),
        preloads=preloads_for(subject.source),
        decided=cannot_apply(settings, "device", "a script chooses its own devices"),
    )


@deep_recursion()
def shareable(bundle: Bundle, folders: Iterable[Path] | Mapping[str, str], weights: bool) -> Bundle:
    from jitviz.record.format.anonymous import anonymous

    bundle = bundle if weights else dataclasses.replace(bundle, attached={})
    if (latest := bundle.record.latest) is not None:  # which drops the texts that it does not send
        bundle = bundle.as_run_by(latest)
    starts = folders if isinstance(folders, Mapping) else dict.fromkeys(map(str, folders), "")
    return anonymous(bundle, starts, with_numbers=weights)


def attachment_of(path: Path) -> Attachment:
    try:
        return Attachment(path.stat().st_size, lambda: path.open("rb"))
    except OSError as error:
        raise JitvizError(f"{path} cannot be read: {error.strerror}.") from error


def cannot_apply(settings: Settings, prefix: str, reason: str) -> dict[str, Effect]:
    return {name: Effect(False, reason) for name in overrides(settings) if name.startswith(prefix)}
