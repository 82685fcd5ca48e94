"""What the runs of one investigation may see and change.

Only a *first run* sees the files as they are, and may connect. Its changes are committed if it is
the script as written and ends by itself. Every other run is a *rerun*: it sees the files as the
first run saw them, and its changes are dropped.
"""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from jitviz.cleanup import sweep
from jitviz.cleanup.scratch import Scratch
from jitviz.record.isolation import Connected, FilesChanged, Isolated, ScriptStarted
from jitviz.record.observation import FileRead, Observation
from jitviz.record.run import Run
from jitviz.runner import obstacles
from jitviz.runner.commit import Commit, commit, kept_in
from jitviz.runner.file_notes import dropped_note, notes_on
from jitviz.runner.script_end import ScriptEnd
from jitviz.worker.isolation import layer
from jitviz.worker.isolation.changes import Change, is_within
from jitviz.worker.isolation.isolation import kept_copy

# Any run may fill these: they are safe to share, and filling them again takes seconds.
_EVERY_RUNS_CACHE = re.compile(r"/torchinductor_[^/]+(/|$)|-packages/(.*/)?__pycache__(/|$)")
_CACHE_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_CLOCK_TICK_NS = 20_000_000


@dataclass(frozen=True)
class Plan:
    """How one run is isolated. worker/isolation/isolation.py carries it out."""

    revision: int
    is_first: bool
    commits: bool
    """If it ends by itself."""
    has_network: bool
    allows_network: bool
    """Whether the user asked for that."""
    may_overlay: bool
    rewind: list[Change]
    """What makes the files look as the first run saw them."""
    places: list[str]
    """The working folder, the script's, and others where it is likely to write."""
    shared: list[str]
    """The folders that it writes to directly: its results, and libraries' caches."""
    caches: list[str]
    ports: list[int]
    """Those on which the first run's own servers listened."""
    keeps_reads_in: str

    def is_cached(self, path: str) -> bool:
        """Whether a library wrote it for itself, so that it stays however the run ends."""
        is_a_download = self.has_network and is_within(path, self.caches)
        return is_a_download or bool(_EVERY_RUNS_CACHE.search(path))


class Workspace:
    def __init__(self) -> None:
        self._is_first_due = self._may_connect = True
        self._committed_revision: int | None = None
        self._may_overlay = True
        self._has_connected_in_vain = False
        """Whether the first run has to be made again, and its requests must not be."""
        self._originals: Scratch | None = None
        self._undo: list[Change] = []
        self._stamps: dict[str, object] = {}
        """Of the committed files, to tell when the user has changed one since."""
        self._downloads: list[Change] = []
        """The files that the first run made before it compiled anything."""
        self._keeps_downloads: bool | None = None
        """None until a rerun has failed for want of the network."""
        self._ports: list[int] = []
        self._reads: dict[str, int] | None = None
        """The time of change of each data file that the experiment's leading run read."""
        self._read_copies: Scratch | None = None
        self._leading: Run | None = None

    def begin_experiment(self, is_a_plain_run: bool) -> None:
        """A plain run is like pressing Run in an editor, however often."""
        self._is_first_due = True
        self._committed_revision = None if is_a_plain_run else self._committed_revision
        self._reads = self._leading = None
        edited = {path for path, stamp in self._stamps.items() if layer.stamp_of(path) != stamp}
        self._undo = [change for change in self._undo if change.path not in edited]

    def plan(
        self,
        *,
        revision: int,
        is_as_written: bool,
        is_patched: bool,
        allows_network: bool,
        places: Iterable[str],
        outputs: Iterable[str],
        precedes_reruns: bool,
    ) -> Plan:
        is_first = self._is_first_due and revision != self._committed_revision and not is_patched
        commits = is_first and is_as_written
        may_connect = is_first and (self._may_connect or commits)
        reads = ""
        if self._leading is None and precedes_reruns:
            self._read_copies = Scratch()
            reads = os.path.realpath(self._read_copies.path)
        own = [os.path.realpath(each) for each in places]
        caches = [each for each in _library_caches() if not is_within(own[0], [each])]
        shared = [each for each in caches if commits or (may_connect and os.path.isdir(each))]
        shared += glob.glob(os.path.join(glob.escape(_temporary()), "torchinductor_*"))
        return Plan(
            revision=revision,
            is_first=is_first,
            commits=commits,
            has_network=allows_network or (may_connect and not self._has_connected_in_vain),
            allows_network=allows_network,
            may_overlay=self._may_overlay,
            rewind=[] if is_first else self._rewind(),
            places=[*own, os.path.realpath(os.path.expanduser("~")), _temporary(), "/dev/shm"],
            shared=[*shared, *(os.path.realpath(each) for each in (reads, *outputs) if each)],
            caches=caches,
            ports=self._ports,
            keeps_reads_in=reads,
        )

    def settle(self, plan: Plan, folder: Path, run: Run, end: ScriptEnd, has_exited: bool) -> Run:
        """Once the run's processes are dead. Gives it with what there is to say of its files."""
        sweep.remove_shown_links(str(folder))
        isolated = next(iter(run.observed(Isolated)), None)
        if isolated is None or obstacles.blockage(run):
            return run
        found = layer.changes_in(str(folder))
        cached = [c for c in found if c.kind != "delete" and plan.is_cached(c.path)]
        own = [c for c in found if not plan.is_cached(c.path)]
        final = end.changes(own, has_exited) if plan.commits else None
        if plan.is_first:
            self._originals, self._undo, self._stamps = Scratch(), [], {}
            self._ports = [e for e in layer.rows_in(str(folder), layer.ADDRESSES) if type(e) is int]
            self._note_downloads(own if final is None else final, run, final is not None)
        with contextlib.suppress(OSError):  # a cache is filled again
            commit(cached, folder, 2**63, lambda path: None)
        existing = [c.path for c in own if c.kind != "folder" and os.path.lexists(c.path)]
        changed = Observation(FilesChanged.KIND, {"paths": existing}, is_saved=False)
        if final is not None:
            self._committed_revision = plan.revision
            notes = notes_on(self._commit(final, folder, isolated), plan.places[0])
        else:
            notes = (
                dropped_note(own, plan.places[0]) if run.baseline is None and not run.patch else []
            )
        return dataclasses.replace(
            run, notes=(*run.notes, *notes), observations=(*run.observations, changed)
        )

    def calls_for_another_try(self, plan: Plan, run: Run) -> bool:
        """Whether it failed in a way that a changed plan may mend. Ask once for each run."""
        if self._may_overlay and obstacles.needs_a_mirror(run):
            self._may_overlay = False
            self._has_connected_in_vain = plan.is_first and bool(run.observed(Connected))
            return True
        self._is_first_due = self._may_connect = self._has_connected_in_vain = False
        if self._leading is None and not obstacles.blockage(run):
            reads = (each for each in run.observed(FileRead) if not each.path.endswith(".py"))
            self._reads = {each.path: each.changed for each in reads if plan.keeps_reads_in}
        if not plan.has_network and obstacles.lacks_the_network(run, self._leading):
            is_new = self._keeps_downloads is None and bool(self._downloads)
            self._keeps_downloads = is_new
            return is_new
        rewound = {change.path for change in plan.rewind}
        return any(self._copy_of(path) and path not in rewound for path in self._edited_for(run))

    def obstacle_in(self, plan: Plan, run: Run) -> str:
        """Why the run says nothing about the script. Nothing, if it does."""
        words = obstacles.in_words(run, self._leading, plan.has_network, self._edited_for(run))
        self._leading = self._leading or (None if words else run)
        return words

    def _commit(self, final: list[Change], folder: Path, isolated: Isolated) -> Commit:
        originals = self._originals
        assert originals is not None
        done = commit(final, folder, isolated.began_ns, lambda path: kept_in(originals.path, path))
        self._undo = [change for change in done.undo if "__pycache__" not in change.path]
        files = (change.path for change in self._undo if not layer.is_folder(change.path))
        self._stamps = {path: layer.stamp_of(path) for path in files}
        return done

    def _note_downloads(self, changes: list[Change], run: Run, are_committed: bool) -> None:
        first = min((span.started for span in run.spans), default=run.seconds)
        began = max((each.time_ns for each in run.observed(ScriptStarted)), default=0)
        until = began + int(first * 1e9) + _CLOCK_TICK_NS
        new = (each for each in changes if each.kind == "file" and not os.path.lexists(each.path))
        early = [each for each in new if os.stat(each.source).st_mtime_ns <= until]
        self._downloads, self._keeps_downloads = [], None
        for change in early if run.observed(Connected) and self._originals else ():
            assert self._originals is not None
            copy = change.path if are_committed else kept_in(self._originals.path, change.source)
            self._downloads += [change._replace(source=copy)] if copy else []

    def _rewind(self) -> list[Change]:
        """A script that downloads its data cannot do so again, so it may find that in place."""
        downloads = self._downloads if self._keeps_downloads else []
        kept = {change.path for change in downloads}
        rewind = [change for change in self._undo if change.path not in kept]
        rewind += [change for change in downloads if change.source != change.path]
        undone = {change.path for change in rewind}
        for path, changed in (self._reads or {}).items():
            real, copy = os.path.realpath(path), self._copy_of(path)
            if copy and real not in undone and _changed_at(path) != changed:
                rewind.append(Change("file", real, copy))
        return rewind

    def _copy_of(self, path: str) -> str:
        copy = kept_copy(str(self._read_copies.path), path) if self._read_copies else ""
        return copy if os.path.exists(copy) else ""

    def _edited_for(self, run: Run) -> list[str]:
        """The data files that it read in another state than the leading run did."""
        appended = {change.path for change in self._undo if change.kind == "truncate"}
        reads = {} if self._leading is None else self._reads or {}
        edited = (
            e.path for e in run.observed(FileRead) if reads.get(e.path, e.changed) != e.changed
        )
        return [path for path in map(os.path.realpath, edited) if path not in appended]


def _library_caches() -> list[str]:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    usual = [f"{home}/{name}" for name in ("huggingface", "torch", "torch_extensions")]
    folders = [*usual, "~/.triton", "~/.nv", *map(os.environ.get, _CACHE_VARIABLES)]
    return [os.path.realpath(os.path.expanduser(each)) for each in folders if each]


def _temporary() -> str:
    return os.path.realpath(tempfile.gettempdir())


def _changed_at(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None
