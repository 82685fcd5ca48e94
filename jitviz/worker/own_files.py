"""Which of the user's own files a script runs and reads, so that an export can carry them."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
from typing import Any

from . import sites
from .channel import Channel

_MAX_FILES = 500
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class OwnFiles:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._seen: set[str] = set()
        self._started = time.time()

    def watch(self) -> None:
        """Python 3.7 cannot tell. There, the script's text has to."""
        note = self.note

        def hook(event: str, given: Any) -> None:  # called at every id() too, so it must be quick
            if event == "open":
                if not given[2] & _WRITES and not str(given[0]).endswith((".py", ".pyc")):
                    note(given[0])
            elif event == "exec":
                note(getattr(given[0], "co_filename", None))

        if hasattr(sys, "addaudithook"):
            sys.addaudithook(hook)

    def note(self, file: Any) -> None:
        if not isinstance(file, (str, os.PathLike)) or len(self._seen) >= _MAX_FILES:
            return
        with contextlib.suppress(OSError, ValueError, TypeError):
            path = os.path.abspath(file)
            is_library = path.startswith(_SYSTEM) or sites.LIBRARY_FILE.search(path)
            if is_library or path in self._seen or sites.is_ours(path):
                return
            about = os.stat(path)
            is_its_own_work = self._started < about.st_mtime <= time.time() + 1
            if stat.S_ISREG(about.st_mode) and not is_its_own_work:
                self._seen.add(path)
                self._channel.send("read", path, about.st_mtime_ns)
