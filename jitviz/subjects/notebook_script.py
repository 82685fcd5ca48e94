"""A script made of this process's own definitions and values. Importing this imports torch."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitviz.cleanup.scratch import Scratch
from jitviz.errors import JitvizError
from jitviz.record.bundle import Bundle
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.settings import Settings
from jitviz.record.source_map import OURS, SourceMap
from jitviz.runner.job import Launch
from jitviz.subjects.new_cells import Carried, new_cells, preparing
from jitviz.subjects.notebook_values import Pickles
from jitviz.subjects.patched_classes import PatchedClasses
from jitviz.subjects.rebuilding import rebuilt
from jitviz.subjects.replayable import Script
from jitviz.subjects.stitched import END_OF_DEFINITIONS, Piece, StitchedDraft, Stitching
from jitviz.worker.sites import LIBRARY_FILE
from jitviz.worker.torchscript import live_copies

if TYPE_CHECKING:
    from jitviz.subjects.dependencies import OwnFiles


class NotebookScript(Script):
    """It holds the values as they were when it was made."""

    def __init__(self, name: str, needed_for: str, way_out: str) -> None:
        """`_write` finishes the job. Its files are named after `name`, since exports show them."""
        self._stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:60] or "model"
        self._folder = Scratch()
        self._pickles = Pickles(self._folder.path, self._stem, needed_for, way_out)
        self._carried = Carried({})
        self._model: Any = None

    def _write(
        self, name: str, parts: list[Piece | str], values: Any, arguments: tuple[str, ...] = ()
    ) -> None:
        kinds = filter(inspect.isclass, live_copies.objects_in(values))
        self._stitching = Stitching(parts, {b.__name__ for kind in kinds for b in kind.__mro__})
        is_on_disk = any(origin.is_on_disk for origin in self._stitching.origins)
        self.is_of_cells = not is_on_disk and "__file__" not in vars(sys.modules["__main__"])
        path = self._folder.path / f"run-{self._stem}.py"
        path.write_text(self._stitching.text, encoding="utf-8")
        self._folders_on_the_path = tuple(self._import_path())
        Script.__init__(self, path, arguments, name)

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        launch = super().launch(settings, eager)
        return dataclasses.replace(launch, import_path=self._folders_on_the_path)

    def draft(self) -> StitchedDraft:
        return StitchedDraft(str(self._path), self._cwd, is_whole=False, stitching=self._stitching)

    def source_map(self, patch: Patch | None) -> SourceMap:
        places = self._stitching.places_in(self._stitching.script_of(patch))
        named = (
            (place[0].name, place[1]) if place and place[0].file else (OURS, line)
            for line, place in enumerate(places, start=1)
        )
        return SourceMap.of_lines(str(self._path), named)

    def text_of(self, patch: Patch | None) -> str:
        return self._stitching.script_of(patch)

    def listing(self, patch: Patch | None) -> str:
        text = self._stitching.listing(self.text_of(patch))
        with contextlib.suppress(JitvizError):  # a module may have been edited since
            for path, source in self._patched_modules(patch).items():
                text = f"# {os.path.basename(path)}\n{source}\n\n{text}"
        return text

    def sources(self, patch: Patch) -> dict[str, str]:
        texts = self._patched_modules(patch)
        files = {Path(os.path.relpath(path, self._cwd)).as_posix(): texts[path] for path in texts}
        return files | new_cells(self._stitching, self.text_of(patch), self._carried)

    def model(self, patch: Patch | None) -> Any:
        if self._model is None:
            return None
        main = self._definitions_in(self.text_of(None)), self._definitions_in(self.text_of(patch))
        classes = PatchedClasses(main, self._patched_modules(patch))
        model = rebuilt(self._model, classes.newer)
        for name in self._carried.built[:1]:
            code = preparing(self._stitching, self.text_of(patch), name)
            exec(
                code, {**vars(sys.modules["__main__"]), "torch": sys.modules["torch"], name: model}
            )
        return model

    def _patched_modules(self, patch: Patch | None) -> dict[str, str]:
        texts = self.draft().with_patch(patch).texts
        return {path: texts[path] for path in texts if path != os.path.realpath(self._path)}

    def _definitions_in(self, script: str) -> str:
        """What comes before the values are loaded."""
        return script.rpartition(END_OF_DEFINITIONS)[0]

    def pack(self, record: Record, weights: bool) -> Bundle:
        """Its patches are against the script, since a receiver gets that and not the cells."""
        draft = self.draft()
        plain = record.with_patches(lambda patch: draft.of_the_script(patch, self._import_folder()))
        return super().pack(plain, weights)

    def _own_files(self, record: Record) -> OwnFiles:
        from jitviz.subjects.dependencies import OwnFiles

        # Unpickling imports what the script's text does not name.
        imported = sorted(self._pickles.imported - {"__main__"})
        source = self.subject.source + "".join(f"import {name}\n" for name in imported)
        where = self._folders(record)
        where = dataclasses.replace(
            where,
            import_folder=where.cwd,
            read=[each for each in where.read if Path(each.path).parent != self._path.parent],
            import_path=self._roots(),
            beside=[self._folder.path / name for name in self._pickles.files],
        )
        return OwnFiles(dataclasses.replace(record.subject, source=source), where)

    def _import_folder(self) -> str:
        return next(iter(self._roots()), self._cwd)

    def _roots(self) -> list[str]:
        """The folders from which the user's own classes are imported."""
        found = []
        for name in sorted(self._pickles.imported - {"__main__"}):
            file = getattr(sys.modules[name], "__file__", None)
            if file and not LIBRARY_FILE.search(file):
                path = Path(file).resolve()
                found.append(str(path.parents[name.count(".") + (path.stem == "__init__")]))
        return found

    def _import_path(self) -> list[str]:
        """Without this Python's own libraries, since another may run the script."""
        folders = (os.path.abspath(each) for each in sys.path if isinstance(each, str))
        own = (f for f in folders if os.path.isdir(f) and not LIBRARY_FILE.search(f + os.sep))
        return list(dict.fromkeys([*self._roots(), *own]))
