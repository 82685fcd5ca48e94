"""Temporary folders that do not outlive this process, however it ends.

A killed kernel runs no clean-up. So they all lie in one folder, which a small process removes once
its pipe from this one closes.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from jitviz.cleanup import sweep
from jitviz.cleanup.lifeline import Lifeline
from jitviz.common.writing import writing_errors

TEMPORARY = "A file in the temporary folder, which TMPDIR sets,"


class TemporaryFolder:
    """A new folder, which goes when it is closed, when nothing refers to it, or when we die."""

    def __init__(self, path: Path | None = None, prefix: str = "jitviz-") -> None:
        self.tag = sweep.new_tag()
        """When we die, the processes that were given this tag are killed first."""
        with writing_errors(path.parent if path else TEMPORARY):
            if path is not None:
                path.mkdir()
            self.path = path or Path(tempfile.mkdtemp(prefix=prefix))
        lifeline = Lifeline()
        sweeper = subprocess.Popen(
            [sys.executable, "-I", "-S", sweep.__file__, self.path, str(self.tag)],
            stdin=lifeline.reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # or what kills the kernel's group would kill it too
        )

        def dismiss() -> None:
            sweeper.kill()
            sweeper.wait()
            lifeline.close()

        self.close = weakref.finalize(self, _remove, self.path, os.getpid(), dismiss, self.tag)


class Scratch:
    """A folder within the process's own, which goes when it is closed or nothing refers to it."""

    _lock = threading.RLock()
    _shared: ClassVar[weakref.WeakValueDictionary[int, TemporaryFolder]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        with self._lock:
            root = self._shared.get(os.getpid())
            if root is None or not root.path.is_dir():  # a system clears old temporary files
                root = self._shared[os.getpid()] = TemporaryFolder()
        with writing_errors(TEMPORARY):
            self.path = Path(tempfile.mkdtemp(dir=root.path))
        self.close = weakref.finalize(self, _remove, self.path, os.getpid(), lambda: root)


def _remove(path: Path, owner: int, then: Callable[[], object], tag: int | None = None) -> None:
    """`then` also keeps alive what the folder depends on."""
    if os.getpid() == owner:  # and not a fork of it
        if tag is not None and os.path.exists(path / sweep.SHOWN):
            sweep.end_tagged(tag)  # Python may be exiting in the middle of a run
        sweep.remove(str(path))
        then()
