"""Which of the user's own files a script runs and reads, so that an export can carry them."""

from __future__ import annotations

import contextlib
import os
import pathlib
import sys
import types
from stat import S_ISREG
from time import time
from typing import Any, Callable

from . import sites
from .channel import Channel

_MAX_FILES = 500
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib")
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class OwnFiles:
    def __init__(self, channel: Channel, folder: str, on_read: Callable[[str], None]) -> None:
        self._unrelated = (*_SYSTEM, os.path.realpath(folder) + os.sep)
        self._on_read = on_read
        self._channel = channel
        self._seen: set[str] = set()
        self._started = time()
        self._is_stopped = False
        self._getcwd, self._stat = os.getcwd, os.stat  # as they are now: a script may patch them

    def watch(self) -> None:
        """Python 3.7 cannot tell. There, the script's text has to."""
        note = self.note

        def hook(event: str, given: Any) -> None:  # called at every id() too, so it must be quick
            if event == "open":
                # os.open gives no mode, and does not say which folder its path starts from.
                if given[1] is not None and not given[2] & _WRITES:
                    note(given[0], (".py", ".pyc"))
            elif event == "exec":
                note(getattr(given[0], "co_filename", None))

        if hasattr(sys, "addaudithook"):
            sys.addaudithook(hook)

    def stop(self) -> None:
        """What is read from now on, jitviz reads."""
        self._is_stopped = True

    def note(self, file: Any, but: tuple[str, ...] = ()) -> None:
        if self._is_stopped or not isinstance(file, (str, bytes, pathlib.PurePath)):
            return
        if len(self._seen) >= _MAX_FILES and not str(file).endswith(".py"):
            return
        with contextlib.suppress(Exception):  # watching must never break the script
            path = os.path.normpath(os.path.join(self._getcwd(), os.fsdecode(file)))
            is_library = path.startswith(self._unrelated) or sites.LIBRARY_FILE.search(path)
            if is_library or path.endswith(but) or path in self._seen or sites.is_ours(path):
                return
            about = self._stat(path)
            is_its_own_work = self._started < about.st_mtime <= time() + 1
            if S_ISREG(about.st_mode) and not is_its_own_work:
                self._seen.add(path)
                self._channel.observe(
                    "file read",
                    False,
                    path=path,
                    changed=about.st_mtime_ns,
                    module=_module_of(file) if path.endswith(".py") else "",
                    is_relative=not os.path.isabs(file),
                )
                self._on_read(path)


def _module_of(file: Any) -> str:
    """A module is listed before its code runs. Asking a lazy one for an attribute would load it."""
    for name, module in reversed(list(sys.modules.items())):
        if type(module) is types.ModuleType and vars(module).get("__file__") == file:
            return name
    return ""
