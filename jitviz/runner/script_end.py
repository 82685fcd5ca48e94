"""Tell what the script wrote from what the calls wrote that jitviz added after it.

The worker waits while this looks at its layer: at the script's end, and after those calls.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from jitviz.worker.isolation import layer
from jitviz.worker.isolation.changes import Change
from jitviz.worker.isolation.isolation import MAX_KEPT_BYTES

_Stamped = list[tuple[Change, list[int] | None]]


class ScriptEnd:
    def __init__(self, folder: Path, is_cached: Callable[[str], bool]) -> None:
        self._folder, self._is_cached = folder, is_cached
        self._looks: list[_Stamped] = []
        self._set_aside: _Stamped = []

    def look(self) -> None:
        found = layer.changes_in(str(self._folder))
        own = (each for each in found if not self._is_cached(each.path))
        self._looks.append([(each, layer.stamp_of(each.source)) for each in own])
        if len(self._looks) == 1:
            self._set_aside = self._copies_of(self._looks[0])
        (self._folder / f"{layer.LOOKED}{len(self._looks)}").touch()

    def changes(self, final: list[Change], has_exited: bool) -> list[Change] | None:
        """None if the script did not end by itself, or an added call wrote into its files.

        `final` also has what Python wrote as it exited, so it is the better one if it is pure.
        """
        looks = [[row for row in look if "__pycache__" not in row[0].path] for look in self._looks]
        if has_exited and looks[:1] == looks[1:]:
            return final
        files = ((c, stamp) for c, stamp in self._set_aside if c.kind == "file")
        is_whole = looks and all(layer.stamp_of(c.source) == stamp for c, stamp in files)
        return [change for change, _ in self._set_aside] if is_whole else None

    def _copies_of(self, look: _Stamped) -> _Stamped:
        """A large file is only linked, so a write to it shows in its stamp."""
        room = min(MAX_KEPT_BYTES, shutil.disk_usage(self._folder).free // 4)
        copies = []
        for change, stamp in look:
            if change.kind == "file" and stamp:
                copy, is_small = str(self._folder / os.urandom(8).hex()), stamp[0] < room
                room -= stamp[0] if is_small else 0
                with contextlib.suppress(OSError):
                    (shutil.copy2 if is_small else os.link)(change.source, copy)
                    change = change._replace(source=copy)
            copies.append((change, layer.stamp_of(change.source)))
        return copies
