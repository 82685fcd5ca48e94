"""The worker's line to its supervisor.

The job comes in on the original stdin and events leave on the original stdout, one JSON list a
line: a kind and its named fields. The script gets what was piped into jitviz as its stdin, and its
stdout joins stderr.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import signal
import sys
import threading
import time
from os import write  # as it is now: a script may patch it
from typing import Any

QUIET_NS = 30_000_000
"""No shorter stretch between two events is ever sampled."""
FORK_EVENTS = "events"
"""The file, in the run's folder, to which forks of the worker add their events."""
FORK_STACK = "stack-"
"""With its process id, the file there to which a fork writes its stack when it is asked."""
_MAX_FORK_FILES = 1000
_PR_SET_PTRACER = 0x59616D61


def out_of_the_way(descriptor: int) -> int:
    """A copy with a high number, which no file of the script's gets if the script closes it."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):  # the limit on open files is low
            return int(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 900))
    return os.dup(descriptor)


class Channel:
    def __init__(self) -> None:
        self._jobs = os.fdopen(out_of_the_way(0), "rb")
        self._events = out_of_the_way(1)
        self._lock = threading.RLock()
        self._encode = json.JSONEncoder(separators=(",", ":")).encode
        self.is_open = True
        self.is_in_a_fork = False
        self.last_boundary = 0
        self._folder = ""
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
        if sys.platform != "linux":  # there, the kernel ends an orphan: see cleanup/lifeline.py
            threading.Thread(target=self._exit_with_supervisor, daemon=True).start()
        job: dict[str, Any] = json.loads(line)
        self._folder = job["folder"]
        if job["stdin"]:
            with open(job["stdin"], "rb") as piped:
                os.dup2(piped.fileno(), 0)
        return job

    def send(self, event: str, **fields: Any) -> None:
        self.send_line(self._line(event, fields))

    def observe(self, kind: str, is_saved: bool = True, **data: Any) -> None:
        """A fact for `Run.observations`. A new kind needs no change in the host's runner."""
        self.send("observation", kind=kind, data=data, is_saved=is_saved)

    def send_anywhere(self, event: str, **fields: Any) -> None:
        """Also in a fork."""
        (self.send_from_a_fork if self.is_in_a_fork else self.send)(event, **fields)

    def _line(self, event: str, fields: dict[str, Any]) -> bytes:
        return (self._encode((event, fields)) + "\n").encode()

    def send_line(self, line: bytes) -> None:
        if self.is_open:
            with self._lock:
                try:
                    written = write(self._events, line)
                    while written < len(line):
                        written += write(self._events, line[written:])
                except OSError:  # the script has closed every descriptor, and goes on unwatched
                    self.is_open = False

    def send_from_a_fork(self, event: str, **fields: Any) -> None:
        """On the pipe, it could land in the middle of a long line of the parent's."""
        path = os.path.join(self._folder, FORK_EVENTS)
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(self._line(event, fields))

    def send_boundary(self, event: str, **fields: Any) -> None:
        """An event that begins or ends a timed span."""
        now = time.perf_counter_ns()
        self.send(event, **fields)
        if now - self.last_boundary > QUIET_NS:
            self.wait_for_sampler()
        self.last_boundary = now

    def wait_for_sampler(self) -> None:
        """After a long stretch, so that no sample falls on a short call that follows it."""
        if sys.platform == "linux" and self.is_open:
            import fcntl

            fcntl.flock(self._jobs, fcntl.LOCK_SH)
            fcntl.flock(self._jobs, fcntl.LOCK_UN)

    def allow_sampling(self, host: int) -> None:
        """Under Yama, only a process that is named may attach, with its descendants."""
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(host), 0, 0, 0)

    def _exit_with_supervisor(self) -> None:
        os.read(self._jobs.fileno(), 1)
        os._exit(1)

    def _leave_to_parent(self) -> None:
        self.is_open, self.is_in_a_fork = False, True
        faulthandler.disable()
        with contextlib.suppress(OSError):
            path = os.path.join(self._folder, f"{FORK_STACK}{os.getpid()}")
            if self._folder and len(os.listdir(self._folder)) < _MAX_FORK_FILES:
                file = os.open(path, os.O_WRONLY | os.O_CREAT)
                faulthandler.register(signal.SIGUSR2, out_of_the_way(file), all_threads=False)
                os.close(file)
