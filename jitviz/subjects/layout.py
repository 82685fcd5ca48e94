"""The names under which the user's files are sent.

Files near the script keep their places relative to it, so that `../data/a.json` still leads there.
A folder that is far away is sent as `elsewhere/1/`, and the way to it is not.
"""

from __future__ import annotations

import os
from pathlib import Path

from jitviz.record.format.anonymous import home_pattern

FAR = "elsewhere"
_MAX_UP = 3


def _is_a_home(folder: Path) -> bool:
    return home_pattern().fullmatch(str(folder)) is not None


def holds_homes(folder: Path) -> bool:
    """A name that starts from such a folder would tell whose file it is."""
    is_above_ours = folder in Path(os.path.realpath(os.path.expanduser("~"))).parents
    return is_above_ours or folder == folder.parent or _is_a_home(folder / "anyone")


class Layout:
    def __init__(self, script_folder: Path) -> None:
        self._script_folder = self._root = script_folder
        self._far: list[Path] = []

    @property
    def prefixes(self) -> dict[Path, str]:
        """For each folder that is sent, what the names of its files start with."""
        far = (folder for folder in self._far if not folder.is_relative_to(self._root))
        return {self._root: "", **{f: f"{FAR}/{n}/" for n, f in enumerate(far, start=1)}}

    def name_of(self, path: Path) -> str | None:
        """Empty for the top folder, and None for what is in no folder that is sent."""
        for folder, prefix in self.prefixes.items():
            if path.is_relative_to(folder):
                return (prefix + "/".join(path.relative_to(folder).parts)).rstrip("/")
        return None

    def way_to(self, path: Path) -> tuple[str, ...]:
        """Its parts below the folder that holds both it and the script."""
        return path.parts[len(self._shared(path).parts) :]

    def is_hidden(self, path: Path) -> bool:
        """As are caches and keys."""
        return any(part.startswith(".") for part in self.way_to(path))

    def is_near(self, path: Path, by_way_of_home: bool = False) -> bool:
        """Two folders are no project for being in one home."""
        shared = self._shared(path)
        if shared == self._script_folder:
            return True
        if holds_homes(shared) or len(self._script_folder.parts) - len(shared.parts) > _MAX_UP:
            return False
        return by_way_of_home or shared == path or not _is_a_home(shared)

    def add_near(self, path: Path) -> None:
        self._root = min(self._root, self._shared(path), key=lambda folder: len(folder.parts))

    def add_far(self, folder: Path) -> None:
        if self.name_of(folder) is None:
            self._far.append(folder)

    def add(self, folder: Path) -> None:
        (self.add_near if self.is_near(folder) else self.add_far)(folder)

    def _shared(self, path: Path) -> Path:
        folders = self._script_folder, *self._script_folder.parents
        return next(filter(path.is_relative_to, folders), Path(path.anchor))
