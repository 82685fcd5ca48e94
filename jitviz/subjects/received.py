"""The subject of a saved investigation. Nothing of it reaches the disk before its first run."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from pathlib import Path
from typing import Any

from jitviz.cleanup.scratch import TEMPORARY, Scratch
from jitviz.common.large_graphs import building_in_bulk
from jitviz.common.source_text import for_utf8, has_header
from jitviz.common.units import listed
from jitviz.common.writing import current_folder, writing_errors
from jitviz.environments import pins
from jitviz.errors import JitvizError
from jitviz.patches.diffs import original_line
from jitviz.patches.draft import Draft
from jitviz.record.bundle import Bundle
from jitviz.record.format.archive import read_bundle
from jitviz.record.model_files import EXPECTED, INPUTS, MODEL, loading, retraced_file, trace_flags
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.run import Effect, Run
from jitviz.record.settings import Settings
from jitviz.record.source_map import SourceMap, source_map_of
from jitviz.runner.job import DEFAULT_TIMEOUT, Launch, Options
from jitviz.subjects.model import model_launch
from jitviz.subjects.replayable import script_launch, shareable
from jitviz.subjects.stitched import loads
from jitviz.subjects.unpacking import unpack


def recorded_release(run: Run) -> str | None:
    """The torch that it ran on, if that is one which can be asked for."""
    try:
        return str(pins.release_of(run.environment.get("torch", "").partition("+")[0]))
    except JitvizError:
        return None


class Received:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.subject = bundle.record.subject
        self.has_eager = self.subject.kind != "model" or EXPECTED in bundle.attached
        self._cwd = current_folder()
        self._is_unpacked = False

    @property
    def obstacle(self) -> str:
        """Why it cannot be replayed, if it cannot."""
        if self.bundle.record.checked:
            return "This graph was only checked, so there is no script to replay."
        missing = self.bundle.left_out
        if self.subject.kind != "model":  # a script's own data may be in the current folder
            missing = [
                name for name in missing if loads(self.subject.source, os.path.basename(name))
            ]
        if not missing:
            return ""
        return (
            f"It was saved without {listed(missing)}, so it cannot be replayed. "
            "Ask the sender for the weights: they go in with weights=True."
        )

    @classmethod
    def read(cls, path: Path) -> Received:
        with building_in_bulk():
            return cls(read_bundle(path))

    def options_like(self, run: Run, given: Options) -> Options:
        """On its torch and within its time limit, unless `given` says otherwise."""
        if given.timeout == DEFAULT_TIMEOUT and run.setup.timeout:
            given = given.with_timeout(run.setup.timeout)
        is_chosen = given.torch_version or given.pinned or given.python != sys.executable
        if is_chosen or not run.has_its_own_torch:
            return given
        return given.on(recorded_release(run), has_header(self.subject.source))

    def draft(self) -> Draft | None:
        if self.subject.kind == "model" or self.obstacle:
            return None
        # Of the texts as they were saved: unpacking may change a line that names a coding.
        script, folder = self.bundle.dependencies.script, str(self._folder.path)
        draft = Draft.of_texts(self.bundle.sources, script, folder)
        return dataclasses.replace(draft, script_name=script)

    def source_map(self, patch: Patch | None) -> SourceMap | None:
        """Lines keep the names that they had in the sender's notebook."""
        unpatched = (run for run in self.bundle.record.runs if run.patch is None)
        sent, draft = next(filter(None, map(source_map_of, unpatched)), None), self.draft()
        if sent is None or draft is None:
            return None
        before = self.subject.source
        after = draft.with_patch(patch).texts.get(os.path.realpath(draft.script), before)
        lines = (original_line(before, after, at + 1) for at in range(after.count("\n")))
        return SourceMap.of_lines(draft.script, map(sent.place, lines))

    def refresh(self) -> None:
        """Nothing to do: a received subject never changes."""

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        if self.obstacle:
            raise JitvizError(self.obstacle)
        notes = self._unpack()
        if self.subject.kind == "model":
            return self._model_launch(settings, eager)
        folder, about = self._folder.path, self.bundle.dependencies
        first, *others = (str(folder / name) for name in about.import_path)
        # One that brought no data may read what the receiver has, by names that nobody saw.
        cwd = self._cwd if about.is_flat and not self.bundle.attached else str(folder / about.cwd)
        launch = script_launch(folder / about.script, self.subject, settings, cwd, first)
        own = [self._cwd] if about.lacking else []  # the receiver may have been sent that apart
        return dataclasses.replace(
            launch,
            arguments=tuple(map(os.path.expanduser, launch.arguments)),  # saving made a home `~`
            import_path=(first, *others, *own),
            module=about.module,
            cold=launch.cold or bool(about.module),
            notes=tuple(notes),
        )

    def pack(self, record: Record, weights: bool) -> Bundle:
        folders = [self._folder.path, Path(self._cwd)] if self._is_unpacked else []
        bundle = dataclasses.replace(self.bundle, record=record)
        if self.subject.kind == "model" and not weights:
            bundle = bundle.without({*bundle.dependencies.data} - {MODEL, INPUTS})
        return shareable(bundle, folders, weights)

    def _model_launch(self, settings: Settings, eager: bool) -> Launch:
        folder, flags = self._folder.path, trace_flags(settings)
        script, decided = folder / self.bundle.dependencies.script, {}
        retraced = retraced_file(self.bundle.record, settings)
        if retraced and retraced in self.bundle.attached:
            script = script.with_name(f"{Path(retraced).stem}-{script.name}")
            source = loading(for_utf8(self.subject.source), retraced)
            with writing_errors(TEMPORARY):
                script.write_text(source, "utf-8", "backslashreplace")
        else:
            unsent = Effect(False, "only the sender has the module, and can trace it again")
            flags, decided = {}, {f"trace_{name}": unsent for name in flags}
        launch = model_launch(script, self.subject, settings, self._provenance(flags), flags)
        compares = eager and self.has_eager and settings.device is None
        return dataclasses.replace(
            launch,
            decided={**launch.decided, **decided},
            eager_results=str(folder / EXPECTED) if compares else "",
        )

    @functools.cached_property
    def _folder(self) -> Scratch:
        return Scratch()

    def _unpack(self) -> list[str]:
        """What came with it is written once. What did not is looked for again before each run."""
        bundle, is_new = self.bundle, not self._is_unpacked
        with writing_errors(TEMPORARY):
            notes = unpack(
                Path(self._cwd),
                self._folder.path,
                bundle.dependencies.folders,
                {name: for_utf8(source) for name, source in bundle.sources.items() if is_new},
                {name: each.copy_to for name, each in bundle.attached.items() if is_new},
                beside={},
                left_out=[] if self.subject.kind == "model" else bundle.left_out,
                error=JitvizError,
            )
        self._is_unpacked = True
        return notes

    def _provenance(self, flags: dict[str, Any]) -> dict[str, Any] | None:
        """How the sender's model was made under these trace flags, which its file does not say."""
        runs = sorted(self.bundle.record.runs, key=lambda run: trace_flags(run.settings) != flags)
        seen = next((graph.provenance for run in runs for graph in run.graphs.values()), None)
        if seen is None:
            return None
        steps = ("script",) if flags.get("as_script") else seen.steps[:-1]
        if runs[0].graphs:
            return seen._asdict() | {"steps": steps}
        return {"steps": steps}  # a remedy's run may have read no graph
