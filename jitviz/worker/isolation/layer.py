"""A run's layer on the disk: the files in its folder that describe it, and its changes.

The worker and the host both read it. It is the upper folders of overlays, or else a mirror.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from typing import Any, Iterator

from .changes import Change

UPPER_FOLDERS = "uppers"
"""Rows of a real folder, and the one that has the run's changes to it."""
PLACED = "placed"
"""Rows of a real path, and what was put into the mirror for it: a folder's names, or a file's
stamp. A row with None comes first, while that is being done."""
SHOWN = "shown"
"""The real paths that are links into the mirror. cleanup/sweep.py removes them."""
APPENDED = "appended"
"""Rows of a path, and its size when the run first opened it to append."""
ADDRESSES = "addresses"
"""The ports and socket files that the run has bound."""
LOOKED = "looked-"
"""With a number, the file by which the host says that it has looked at the layer."""
PLACEHOLDER = "/./"
"""How the target begins of a link that stands in the mirror for a real file or folder."""


def add_row(folder: str, name: str, row: Any) -> None:
    with open(os.path.join(folder, name), "ab", buffering=0) as file:  # forks add rows too
        file.write(json.dumps(row).encode() + b"\n")


def rows_in(folder: str, name: str) -> list[Any]:
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
        return [json.loads(line) for line in file if line.endswith(b"\n")]
    return []


def about(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.lstat(path)
    return None


def stamp_of(path: str) -> list[int] | None:
    """What changes when a file does: its size, time, mode and inode."""
    found = about(path)
    return [found.st_size, found.st_mtime_ns, found.st_mode, found.st_ino] if found else None


def target_of(path: str) -> str:
    """Nothing, if it is no link."""
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


def is_folder(path: str) -> bool:
    found = about(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def changes_in(folder: str) -> list[Change]:
    """A new folder comes before what is in it, and a deleted one after."""
    reader = _Reader(dict(rows_in(folder, PLACED)))
    pairs = rows_in(folder, UPPER_FOLDERS)
    return [each for real, upper in pairs for each in reader.folder(upper, real, False, False)]


class _Reader:
    def __init__(self, placed: dict[str, Any]) -> None:
        self._folders = {path: it["names"] for path, it in placed.items() if it and "names" in it}
        self._files = {path: it["stamp"] for path, it in placed.items() if it and "stamp" in it}
        self._unfinished = {path for path, it in placed.items() if it is None}

    def folder(self, stored: str, real: str, is_new: bool, is_remade: bool) -> Iterator[Change]:
        """`is_remade` if the real one was deleted first, so that what it holds is gone."""
        names = set(_names_in(stored))
        placed = set(self._folders.get(real, ()))
        for name in sorted(names):
            path = os.path.join(real, name)
            # A mirror has the folders that jitviz made on record. Any other is the script's.
            was_replaced = is_remade or (name in placed and path not in self._folders)
            yield from self._entry(os.path.join(stored, name), path, is_new, was_replaced)
        before = () if is_new else placed or (_names_in(real) if is_remade else ())
        for path in (os.path.join(real, name) for name in sorted(set(before) - names)):
            if path not in self._unfinished:
                yield from _deletion(path)

    def _entry(self, stored: str, real: str, is_new: bool, is_remade: bool) -> Iterator[Change]:
        found, target = about(stored), target_of(stored)
        if target.startswith(PLACEHOLDER):
            if target[2:] != real:  # it was moved here
                yield from self._entry(target[2:], real, is_new, True)
            return
        if found is None or real in self._unfinished:
            return
        is_a_folder, was_a_folder = stat.S_ISDIR(found.st_mode), not is_new and is_folder(real)
        is_a_whiteout = stat.S_ISCHR(found.st_mode) and not found.st_rdev
        if not is_new and (is_a_whiteout or is_a_folder != was_a_folder):
            yield from _deletion(real)
        if is_a_folder:
            if not was_a_folder and (is_new or real not in self._folders):
                yield Change("folder", real, "", stat.S_IMODE(found.st_mode))
            yield from self.folder(stored, real, not was_a_folder, is_remade or _is_opaque(stored))
        elif target:
            if is_new or target != target_of(real):
                yield Change("link", real, target)
        elif stat.S_ISREG(found.st_mode) and not self._is_unchanged(stored, real, is_new):
            yield Change("file", real, stored)

    def _is_unchanged(self, stored: str, real: str, is_new: bool) -> bool:
        """An overlay copies a file that is only opened for writing, and keeps its times."""
        if real in self._files and not is_new:
            return bool(self._files[real] == stamp_of(stored))
        was, now = stamp_of(real), stamp_of(stored)
        if is_new or was is None or now is None or was[:-1] != now[:-1]:
            return False
        # Two files of one archive have one time, and the script may rename one over the other.
        return begins_with(stored, real, was[0])


def begins_with(path: str, other: str, count: int) -> bool:
    """Whether both files have `count` bytes or more, and those are the same."""
    with contextlib.suppress(OSError), open(path, "rb") as first, open(other, "rb") as second:
        while count > 0:
            piece = first.read(min(count, 2**20))
            if not piece or piece != second.read(len(piece)):
                return False
            count -= len(piece)
        return True
    return False


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def _deletion(path: str) -> Iterator[Change]:
    for name in sorted(_names_in(path)) if is_folder(path) else ():
        yield from _deletion(os.path.join(path, name))
    if os.path.lexists(path):
        yield Change("delete", path)


def _is_opaque(folder: str) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
