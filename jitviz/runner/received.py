"""The subject of a saved investigation. Nothing of it reaches the disk before its first run."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from pathlib import Path
from typing import Any

from jitviz.errors import JitvizError
from jitviz.ir.room import room_to_work
from jitviz.record.parcel import Parcel
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.saved import read_parcel
from jitviz.record.settings import Settings
from jitviz.record.source_text import for_utf8, has_header
from jitviz.record.units import listed
from jitviz.record.writing import current_folder, writing_errors
from jitviz.runner import pins
from jitviz.runner.job import DEFAULT_TIMEOUT, Launch, Options
from jitviz.runner.model import model_launch
from jitviz.runner.replayable import script_launch, shareable
from jitviz.runner.scratch import TEMPORARY, Scratch


def recorded_release(run: Run) -> str | None:
    """The torch that it ran on, if that is one which can be asked for."""
    try:
        return str(pins.release_of(run.environment.get("torch", "").partition("+")[0]))
    except JitvizError:
        return None


class Received:
    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self.subject = parcel.record.subject
        self.has_eager = self.subject.kind != "model"
        self._cwd = current_folder()

    @property
    def obstacle(self) -> str:
        """Why it cannot be replayed, if it cannot."""
        if self.parcel.record.checked:
            return "This graph was only checked, so there is no script to replay."
        missing = self.parcel.left_out
        if self.subject.kind != "model" or not missing:
            return ""  # for a script, they may be in the current folder
        return (
            f"It was saved without {listed(missing)}, so it cannot be replayed. "
            "Ask for it to be saved with weights=True."
        )

    @classmethod
    def read(cls, path: Path) -> Received:
        with room_to_work():
            return cls(read_parcel(path))

    def options_like(self, run: Run, given: Options) -> Options:
        """On its torch and within its time limit, unless `given` says otherwise."""
        if given.timeout == DEFAULT_TIMEOUT and run.timeout:
            given = given.with_timeout(run.timeout)
        is_chosen = given.torch_version or given.pinned or given.python != sys.executable
        if is_chosen or not run.has_its_own_torch:
            return given
        return given.on(recorded_release(run), has_header(self.subject.source))

    def refresh(self) -> None:
        """It never changes."""

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        if self.obstacle:
            raise JitvizError(self.obstacle)
        folder = self._unpacked.path
        script = folder / self.parcel.belongings.script
        cwd = str(folder) if self.parcel.attached else self._cwd
        if self.subject.kind == "model":
            launch = model_launch(script, self.subject, settings, self._provenance())
            return dataclasses.replace(launch, cwd=cwd)
        launch = script_launch(script, self.subject, settings, cwd, str(folder))
        arguments = tuple(map(os.path.expanduser, launch.arguments))  # saving made a home `~`
        return dataclasses.replace(launch, arguments=arguments)

    def pack(self, record: Record, weights: bool) -> Parcel:
        folders = [self._unpacked.path] if "_unpacked" in vars(self) else []
        parcel = dataclasses.replace(self.parcel, record=record)
        return shareable(parcel, folders, weights)

    @functools.cached_property
    def _unpacked(self) -> Scratch:
        folder, sources = Scratch(), self.parcel.sources
        with writing_errors(TEMPORARY):
            for name in (*sources, *self.parcel.attached):
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            for name, source in sources.items():
                (folder.path / name).write_text(for_utf8(source), "utf-8", "backslashreplace")
            for name, attachment in self.parcel.attached.items():
                with (folder.path / name).open("wb") as copy:
                    attachment.copy_to(copy)
        return folder

    def _provenance(self) -> dict[str, Any] | None:
        """How the sender's model was made, which its file does not say."""
        graphs = (graph for run in self.parcel.record.runs for graph in run.graphs.values())
        seen = next((graph.provenance for graph in graphs), None)
        return seen and seen._asdict() | {"steps": seen.steps[:-1]}
