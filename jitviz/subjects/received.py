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

    @property
    def obstacle(self) -> str:
        """Why it cannot be replayed, if it cannot."""
        if self.bundle.record.checked:
            return "This graph was only checked, so there is no script to replay."
        missing = self.bundle.left_out
        if self.subject.kind != "model":  # a script's own data may be in the current folder
            missing = [name for name in missing if loads(self.subject.source, name)]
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
        script, folder = self.bundle.dependencies.script, str(self._unpacked.path)
        return Draft.of_texts(self.bundle.sources, script, folder)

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
        if self.subject.kind == "model":
            return self._model_launch(settings, eager)
        folder = self._unpacked.path
        script = folder / self.bundle.dependencies.script
        cwd = str(folder) if self.bundle.attached else self._cwd
        launch = script_launch(script, self.subject, settings, cwd, str(folder))
        arguments = tuple(map(os.path.expanduser, launch.arguments))  # saving made a home `~`
        return dataclasses.replace(launch, arguments=arguments)

    def pack(self, record: Record, weights: bool) -> Bundle:
        folders = [self._unpacked.path] if "_unpacked" in vars(self) else []
        bundle = dataclasses.replace(self.bundle, record=record)
        if self.subject.kind == "model" and not weights:
            bundle = bundle.without({*bundle.dependencies.data} - {MODEL, INPUTS})
        return shareable(bundle, folders, weights)

    def _model_launch(self, settings: Settings, eager: bool) -> Launch:
        folder, flags = self._unpacked.path, trace_flags(settings)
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
    def _unpacked(self) -> Scratch:
        folder, sources = Scratch(), self.bundle.sources
        with writing_errors(TEMPORARY):
            for name in (*sources, *self.bundle.attached):
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            for name, source in sources.items():
                (folder.path / name).write_text(for_utf8(source), "utf-8", "backslashreplace")
            for name, attachment in self.bundle.attached.items():
                with (folder.path / name).open("wb") as copy:
                    attachment.copy_to(copy)
        return folder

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
