"""A cut-down text of a script, in a folder of its own with copies of the files that it reads."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from jitviz.cleanup.scratch import TEMPORARY, Scratch
from jitviz.common.writing import writing_errors
from jitviz.subjects.replayable import Script

NAME = "script.py"
_MAX_COPIED_BYTES = 64 * 2**20


class CutScript(Script):
    def __init__(
        self, text: str, modules: Mapping[str, str], data: Mapping[str, Path], shown_as: str = ""
    ) -> None:
        self._scratch = Scratch()
        self.folder = self._scratch.path
        with writing_errors(TEMPORARY):
            for name in (*modules, *data):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name, source in {**modules, NAME: text}.items():
                (self.folder / name).write_text(source, encoding="utf-8")
            for name, path in data.items():
                if path.stat().st_size > _MAX_COPIED_BYTES:  # a write through the link is refused
                    (self.folder / name).symlink_to(path.absolute())
                else:
                    shutil.copyfile(path, self.folder / name)
        super().__init__(self.folder / NAME, name=shown_as)
        self._cwd = str(self.folder)

    def close(self) -> None:
        self._scratch.close()
