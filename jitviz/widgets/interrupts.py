"""Notice an interrupt of the kernel while no cell runs.

An idle kernel ignores the signal. But Jupyter sends it to the kernel's whole process group, so a
small child in that group can end on it.
"""

from __future__ import annotations

import signal
import subprocess
import sys
import threading
from collections.abc import Callable

_WAITS = "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); sys.stdin.read()"


class InterruptWatch:
    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self._on_interrupt = on_interrupt
        self._child: subprocess.Popen[bytes] | None = None

    def keep(self, is_wanted: bool) -> None:
        if is_wanted and self._child is None:
            command = [sys.executable, "-I", "-S", "-c", _WAITS]
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            threading.Thread(target=self._watch, args=[self._child], daemon=True).start()
        elif not is_wanted and self._child and self._child.stdin:
            self._child.stdin.close()
            self._child = None

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        if child.wait() == -signal.SIGINT:
            self._on_interrupt()
