"""The user's own modules that a script imports, wherever they lie."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import sys
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jitviz.common.source_text import imports_in, parsed
from jitviz.record.bundle import is_plain_path
from jitviz.record.observation import FileRead
from jitviz.record.run import Run

MAX_SOURCE = 4 * 2**20
NOT_THE_USERS = frozenset({"torch", "jitviz", *sys.stdlib_module_names})


class Module(NamedTuple):
    folder: Path
    """The one that it is imported from."""
    name: str
    """Such as `net/layers.py`."""

    @classmethod
    def imported_as(cls, dotted: str, file: Path) -> Module | None:
        """None if that name does not lead to that file, as for one that was loaded by its path."""
        parts = [*dotted.split("."), *(["__init__"] if file.stem == "__init__" else [])]
        if not dotted or [*file.with_suffix("").parts[-len(parts) :]] != parts:
            return None
        return cls(Path(os.path.realpath(file.parents[len(parts) - 1])), "/".join(parts) + ".py")

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def top(self) -> str:
        """The package that it is in, or its own name."""
        return self.name.partition("/")[0].removesuffix(".py")


def modules_of(
    script: Module, source: str, ran: Sequence[Module], guesses: Sequence[Path]
) -> dict[Module, str | None]:
    """Those that ran and those that any text imports, with their source if that can be sent.

    `guesses` are tried for a package that no run got to, and that is not installed.
    """
    found: dict[Module, str | None] = {}
    homes = {each.top: each.folder for each in ran}
    installed = functools.cache(importlib.metadata.packages_distributions)
    room = MAX_SOURCE

    def folders_for(top: str, importer: Module) -> Iterator[Path]:
        yield from [homes[top]] if top in homes else [importer.folder, script.folder]
        if top not in homes and top not in NOT_THE_USERS:
            others = dict.fromkeys([*homes.values(), *guesses])
            yield from (f for f in others if _is_in(f, top) and top not in installed())

    def imported_by(text: str, importer: Module) -> Iterator[Module]:
        for parts in filter(None, imports_in(parsed(text), importer.name)):
            own = ([*_files_of(parts, folder)] for folder in folders_for(parts[0], importer))
            yield from next(filter(None, own), [])

    pending = [*ran, *imported_by(source, script)]
    paths = {script.path}
    while pending:
        module = pending.pop()
        if module.path in paths or module.top in ("torch", "jitviz"):
            continue
        paths.add(module.path)
        can_be_named = is_plain_path(module.name) and " " not in module.name
        text = found[module] = source_of(module.path, room) if can_be_named else None
        if text is not None:
            room -= len(text)
            pending += imported_by(text, module)
    return found


def texts_run_by(run: Run) -> dict[str, str]:
    """The source of the modules that it ran, by their paths. Ask as soon as it has ended."""
    return dict(_texts(each for each in run.observed(FileRead) if each.path.endswith(".py")))


def _texts(files: Iterable[FileRead]) -> Iterator[tuple[str, str]]:
    room = MAX_SOURCE
    for each in files:
        text = source_of(Path(each.path), room)
        if text is not None and os.stat(each.path).st_mtime_ns == each.changed:
            room -= len(text)
            yield each.path, sys.intern(text)  # most runs have the same


def source_of(path: Path, room: int) -> str | None:
    try:
        with tokenize.open(path) as file:
            return file.read() if path.stat().st_size <= room else None
    except (OSError, SyntaxError, UnicodeDecodeError):
        return None


def _is_in(folder: Path, top: str) -> bool:
    return os.path.isdir(folder / top) or os.path.isfile(folder / f"{top}.py")


def _files_of(parts: list[str], folder: Path) -> Iterator[Module]:
    """The files in that folder that importing this dotted name runs."""
    for end in range(1, len(parts) + 1):
        names = (f"{'/'.join(parts[:end])}{ending}" for ending in ("/__init__.py", ".py"))
        yield from [Module(folder, name) for name in names if os.path.isfile(folder / name)][:1]
