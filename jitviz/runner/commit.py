"""Make a run's changes real, and never over what another program has written meanwhile."""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from jitviz.cleanup import sweep
from jitviz.worker.isolation import changes, layer
from jitviz.worker.isolation.changes import Change, is_within

_CONFLICT = ".jitviz-conflict"


@dataclass
class Commit:
    """What was done, by path."""

    created: list[Change] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    appended: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    set_beside: dict[str, str] = field(default_factory=dict)
    """Another program changed the file too, so the script's version has that other name."""
    spared: list[str] = field(default_factory=list)
    """Not deleted, for the same reason."""
    failed: dict[str, str] = field(default_factory=dict)
    undo: list[Change] = field(default_factory=list)
    """What makes the files look as before, for a rerun."""


def commit(
    wanted: list[Change], folder: Path, began_ns: int, keep: Callable[[str], str | None]
) -> Commit:
    """`keep` is given each file that is about to go, and tells where its content is kept."""
    planner = _Planner(folder, began_ns, keep)
    steps = [step for change in wanted if (step := planner.step_for(change))]
    done = planner.done
    done.undo.reverse()
    done.undo.sort(key=lambda change: change.kind != "delete")  # a folder before what is in it
    done.failed = _apply(steps, folder) if steps else {}
    return done


class _Planner:
    def __init__(self, folder: Path, began_ns: int, keep: Callable[[str], str | None]) -> None:
        self.done = Commit()
        self._folder, self._began_ns, self._keep = folder, began_ns, keep
        self._appended_from = dict(reversed(layer.rows_in(str(folder), layer.APPENDED)))
        self._gone: set[str] = set()
        self._new_folders: set[str] = set()
        self._open_elsewhere: set[str] | None = None

    def step_for(self, change: Change) -> Change | None:
        path = change.path
        is_new = path in self._gone or os.path.dirname(path) in self._new_folders
        was = None if is_new else layer.about(path)
        if change.kind == "delete":
            return self._deletion(change, was) if was else None
        if change.kind == "file" and not is_within(change.source, self._own_folders):
            change = self._with_its_own_copy(change)  # it was moved, and its source will go
        if change.kind == "folder" and (was is None or not layer.is_folder(path)):
            self._new_folders.add(path)
        if was is None:
            self.done.created.append(change)
            self.done.undo.append(Change("delete", path))
            return change
        return change if change.kind == "folder" else self._replacement(change, was)

    @property
    def _own_folders(self) -> list[str]:
        return [os.path.realpath(self._folder), *sweep.in_shared_memory(str(self._folder))]

    def _with_its_own_copy(self, change: Change) -> Change:
        copy = str(self._folder / os.urandom(8).hex())
        changes.link_or_copy(change.source, copy)
        return change._replace(source=copy)

    def _deletion(self, change: Change, was: os.stat_result) -> Change | None:
        if not layer.is_folder(change.path):
            if self._is_anothers(change.path, was):
                self.done.spared.append(change.path)
                return None
            self.done.deleted.append(change.path)
        self._gone.add(change.path)
        self._note_original(change.path, was)
        return change

    def _replacement(self, change: Change, was: os.stat_result) -> Change | None:
        path, source = change.path, change.source
        is_a_file = change.kind == "file" and os.path.isfile(path) and not os.path.islink(path)
        if is_a_file and (start := self._start_of_what_is_appended(change, was)) is not None:
            if start == os.path.getsize(source):
                return None
            self.done.appended.append(path)
            self.done.undo.append(Change("truncate", path, "", start))
            return Change("append", path, source, start)
        if not self._is_anothers(path, was):
            self.done.replaced.append(path)
            self._note_original(path, was)
            return change
        is_as_long = is_a_file and os.path.getsize(source) == was.st_size
        if is_as_long and layer.begins_with(source, path, was.st_size):
            return None
        names = (f"{path}{_CONFLICT}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        beside = self.done.set_beside[path] = next(e for e in names if not os.path.lexists(e))
        self.done.undo.append(Change("delete", beside))
        return change._replace(path=beside)

    def _start_of_what_is_appended(self, change: Change, was: os.stat_result) -> int | None:
        """Appending harms nobody who has the file open, or has added to it too."""
        source, start = os.stat(change.source), self._appended_from.get(change.path)
        if start is None or not self._has_changed(was):
            # As for a shell's >>. A new file that merely begins alike must not reach a hard link.
            has_grown = 0 < was.st_size < source.st_size and was.st_nlink == 1
            is_an_append = (has_grown or start == was.st_size) and source.st_mode == was.st_mode
            start = was.st_size if is_an_append else None
        is_intact = start is not None and layer.begins_with(change.source, change.path, start)
        return start if is_intact else None

    def _has_changed(self, was: os.stat_result) -> bool:
        return was.st_ctime_ns > self._began_ns

    def _is_anothers(self, path: str, was: os.stat_result) -> bool:
        if self._open_elsewhere is None:
            self._open_elsewhere = set(_open_for_writing())
        # Linking a moved file, above, has set its ctime.
        has_changed = self._has_changed(was) and (
            was.st_nlink == 1 or was.st_mtime_ns > self._began_ns
        )
        return has_changed or path in self._open_elsewhere

    def _note_original(self, path: str, was: os.stat_result) -> None:
        if layer.is_folder(path):
            self.done.undo.append(Change("folder", path, "", was.st_mode & 0o7777))
        elif target := layer.target_of(path):
            self.done.undo.append(Change("link", path, target))
        elif os.path.isfile(path) and (copy := self._keep(path)):
            self.done.undo.append(Change("file", path, copy))


def _open_for_writing() -> Iterable[str]:
    """The run is dead, so these are others'. A rename would cut them off from the file."""
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.lstat(link).st_mode & 0o200:
                yield os.readlink(link)


def _apply(steps: list[Change], folder: Path) -> dict[str, str]:
    """In a process that goes on if this one is killed, and keeps the folder until it has ended."""
    plan = folder / "commit"
    plan.write_text(json.dumps(steps))
    with sweep.held(str(folder)) as descriptors:
        done = subprocess.run(
            [sys.executable, "-I", "-S", changes.__file__, plan],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,
            check=True,
        )
    return dict(json.loads(done.stdout))


def kept_in(folder: Path, path: str) -> str | None:
    """Where there is room for it. On the same disk it takes none."""
    copy = str(folder / os.urandom(8).hex())
    with contextlib.suppress(OSError):
        with contextlib.suppress(OSError):
            os.link(path, copy)
            return copy
        if os.path.getsize(path) < shutil.disk_usage(folder).free / 4:
            return str(shutil.copy2(path, copy))
    return None
