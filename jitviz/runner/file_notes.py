"""What became of a run's files, in words."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from jitviz.common.units import listed
from jitviz.runner.commit import Commit
from jitviz.worker.isolation.changes import Change

_NOBODYS = re.compile(r"__pycache__|/export_[^/]+/dedicated_log_torch_trace_")
"""Python's caches, and the log that torch.export keeps of a failure."""
_MAX_NAMED = 40
_MAX_DROPPED = 5


def notes_on(done: Commit, cwd: str) -> list[str]:
    notes = []
    lists = {"replaced": done.replaced, "added to": done.appended, "deleted": done.deleted}
    for verb, paths in lists.items():
        if names := _names((path for path in paths if path not in done.failed), cwd):
            notes.append(f"The script {verb} {names}.")
    if done.set_beside:
        notes.append(
            f"Another program was writing to {_names(done.set_beside, cwd)} too, so jitviz put the "
            f"script's version in {_names(done.set_beside.values(), cwd)}."
        )
    if names := _names(done.spared, cwd):
        notes.append(f"Another program was writing to {names}, so jitviz did not delete it.")
    if names := _names(done.failed, cwd):
        reason = next(iter(done.failed.values()))
        notes.append(f"The script's changes to {names} could not be written: {reason}.")
    return notes


def dropped_note(changes: list[Change], cwd: str) -> list[str]:
    names = _names((each.path for each in changes if each.kind != "folder"), cwd, _MAX_DROPPED)
    words = (
        f"This run's changes to {names} were not kept. Only the script as written, ending by "
        "itself, changes files, and only once."
    )
    return [words] if names else []


def _names(paths: Iterable[str], cwd: str, most: int = _MAX_NAMED) -> str:
    names = [path.removeprefix(cwd + os.sep) for path in paths if not _NOBODYS.search(path)]
    if names[most + 1 :]:
        names[most:] = [f"{len(names) - most:,} more"]
    return listed(names)
