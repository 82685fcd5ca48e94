"""A record with all that its subject needs to run on another machine."""

from __future__ import annotations

import functools
import io
import posixpath
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple

from jitviz.common.units import listed, size
from jitviz.record.record import Record
from jitviz.record.run import SCRIPT, Run

MANIFEST = "jitviz.json"
"""The member by which a `.jitviz` file is known."""
IN_A_REPOSITORY = "investigation.jitviz"
_IMPORTABLE = (".py", ".pyc", ".pyw", ".pyd", ".so")
_PART = r"\w(?:[\w .+=-]{0,120}[\w+=-])?"


def is_plain_path(name: str) -> bool:
    """Whether it stays within the folder that it is put in, and means nothing to any shell."""
    return re.fullmatch(rf"{_PART}(?:/{_PART}){{0,20}}", name) is not None


def is_data_path(name: str) -> bool:
    """Python imports no such file, so none can take the place of code that a receiver has read."""
    return is_plain_path(name) and not name.lower().endswith(_IMPORTABLE)


@dataclass(frozen=True)
class Dependencies:
    """Paths are relative to the folder that all is unpacked in."""

    script: str = "script.py"
    modules: Mapping[str, str] = field(default_factory=dict)
    """The source of each of the user's own files that the script imports."""
    packages: tuple[str, ...] = ()
    """Requirements besides torch."""
    data: tuple[str, ...] = ()
    """Weights, inputs and whatever else it reads, which are carried only on request."""
    lacking: tuple[str, ...] = ()
    """Imports and other files that it seems to need, and that are never carried."""
    edited: tuple[str, ...] = ()
    """Modules and data that have changed since they were run or read."""
    cwd: str = ""
    """The folder in which the script is started."""
    import_folders: tuple[str, ...] = ()
    """Those that it imports from, unless that is only its own."""
    module: str = ""
    """The script's dotted name, if it is run as by `python -m`."""

    @property
    def import_path(self) -> tuple[str, ...]:
        return self.import_folders or (posixpath.dirname(self.script),)

    @property
    def is_flat(self) -> bool:
        """Whether the script lies at the top, is started there, and imports only from there."""
        return not self.cwd and not self.import_folders and "/" not in self.script

    @property
    def folders(self) -> list[str]:
        """All that unpacking makes."""
        files = self.script, *self.modules, *self.data
        return sorted({self.cwd, *self.import_folders, *map(posixpath.dirname, files)})


class Attachment(NamedTuple):
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    @classmethod
    def of(cls, content: bytes) -> Attachment:
        return cls(len(content), functools.partial(io.BytesIO, content))

    def copy_to(self, file: IO[bytes]) -> None:
        with self.open() as content:
            shutil.copyfileobj(content, file)


@dataclass(frozen=True)
class Bundle:
    record: Record
    dependencies: Dependencies = field(default_factory=Dependencies)
    attached: Mapping[str, Attachment] = field(default_factory=dict)
    """Those of `dependencies.data` that it holds."""

    @property
    def sources(self) -> dict[str, str]:
        """The source of each file, by its name. The script comes last."""
        return {**self.dependencies.modules, self.dependencies.script: self.record.subject.source}

    @property
    def left_out(self) -> list[str]:
        return [name for name in self.dependencies.data if name not in self.attached]

    def as_run_by(self, position: int) -> Bundle:
        """With the script and the modules as that run had them. Other runs keep what differs."""
        runs = self.record.runs
        baseline = runs[position].baseline
        old = {SCRIPT: self.record.subject.source, **self.dependencies.modules}

        def texts_of(run: Run) -> dict[str, str]:
            return {name: run.sources.get(name, text) for name, text in old.items()}

        def with_what_differs(run: Run) -> Run:
            texts = {name: text for name, text in texts_of(run).items() if text != new[name]}
            is_kept = run.baseline is not None or texts == run.sources
            return run if is_kept else replace(run, sources=texts)

        new = texts_of(runs[position if baseline is None else baseline])
        subject = replace(self.record.subject, source=new[SCRIPT])
        record = replace(self.record, subject=subject, runs=tuple(map(with_what_differs, runs)))
        modules = {name: text for name, text in new.items() if name != SCRIPT}
        return Bundle(record, replace(self.dependencies, modules=modules), self.attached)

    def without(self, names: Collection[str]) -> Bundle:
        """A copy that neither holds nor needs those data files."""
        data = tuple(name for name in self.dependencies.data if name not in names)
        attached = {name: each for name, each in self.attached.items() if name in data}
        return Bundle(self.record, replace(self.dependencies, data=data), attached)

    @property
    def attached_size(self) -> int:
        return sum(each.size for each in self.attached.values())

    @property
    def contents(self) -> str:
        """Such as `model.pt (1.2 MiB) and inputs.pt (2 KiB)`."""
        return listed(f"{name} ({size(each.size)})" for name, each in self.attached.items())
