"""The worker's line to its supervisor.

The job comes in on the original stdin and events leave on the original stdout, one JSON list a
line. The script gets an empty stdin, and its stdout joins stderr.
"""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
import threading
from typing import Any


class Channel:
    def __init__(self) -> None:
        self._jobs = os.fdopen(os.dup(0), "rb")
        self._events = os.dup(1)
        self._lock = threading.RLock()
        self._encode = json.JSONEncoder(separators=(",", ":")).encode
        self.is_open = True
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)  # type: ignore[union-attr]
        # These write the Python stack from a signal handler, so they work while C++ is stuck.
        faulthandler.enable(self._events, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGUSR2, self._events, all_threads=False)
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def read_job(self) -> dict[str, Any]:
        line = self._jobs.readline()
        if not line:
            os._exit(0)
        if sys.platform != "linux":  # there, the kernel ends an orphan: see runner/process.py
            threading.Thread(target=self._exit_with_supervisor, daemon=True).start()
        job: dict[str, Any] = json.loads(line)
        return job

    def send(self, *event: Any) -> None:
        self.send_line((self._encode(event) + "\n").encode())

    def send_line(self, line: bytes) -> None:
        if self.is_open:
            with self._lock:
                written = os.write(self._events, line)
                while written < len(line):
                    written += os.write(self._events, line[written:])

    def _exit_with_supervisor(self) -> None:
        os.read(self._jobs.fileno(), 1)
        os._exit(1)

    def _leave_to_parent(self) -> None:
        self.is_open = False
        faulthandler.disable()
