"""One worker process: started, fed one job, and killed with all its descendants."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

import psutil

import jitviz.worker
from jitviz.errors import JitvizError

_LAUNCHER = str(Path(jitviz.worker.__file__).with_name("launch.py"))


def find_python(python: str | os.PathLike[str] | None) -> str:
    if python is None:
        return sys.executable
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise JitvizError(
            f"There is no Python at {os.fspath(python)!r}. "
            "Give the interpreter itself, such as path/to/venv/bin/python."
        )
    return os.path.abspath(found)  # not resolved: a virtual environment is known by its link


class WorkerProcess:
    def __init__(self, python: str, import_torch: bool) -> None:
        self.python = python
        self.environment = dict(os.environ)
        self._job_reader, self._job_writer = os.pipe()
        self._open_ends = [self._job_reader, self._job_writer]
        try:
            self._popen = subprocess.Popen(
                [python, "-u", _LAUNCHER, *(["--import-torch"] if import_torch else [])],
                stdin=self._job_reader,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # out of reach of the terminal's and the kernel's interrupt
            )
        except OSError as error:
            self._close_pipe()
            raise JitvizError(f"{python} could not be started: {error.strerror}.") from error
        assert self._popen.stdout and self._popen.stderr
        self.events: IO[bytes] = self._popen.stdout
        self.output: IO[bytes] = self._popen.stderr
        self.pid = self._popen.pid
        self._process = psutil.Process(self.pid)
        self._descendants: list[psutil.Process] = []

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def send_job(self, job: dict[str, Any]) -> None:
        with open(self._job_writer, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(job).encode() + b"\n")
        if sys.platform == "linux":
            self._die_with_host()

    def _die_with_host(self) -> None:
        """Have Linux kill the worker's group when our end of the pipe closes, however we die.

        A watching thread in the worker could not: a hang in C++ may hold the GIL.
        """
        import fcntl

        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(self._job_reader, fcntl.F_SETOWN, -self.pid)
        fcntl.fcntl(self._job_reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._job_reader, fcntl.F_SETFL, os.O_ASYNC)

    def ask_for_stack(self) -> bool:
        """Have the worker write its Python stack to `events`. False where it cannot."""
        if sys.platform == "win32" or self.status is not None:
            return False
        self._popen.send_signal(signal.SIGUSR2)
        return True

    def find_descendants(self) -> None:
        with contextlib.suppress(psutil.Error):
            # Those found earlier stay: once the worker has gone they are no longer its children.
            known = [*self._descendants, *self._process.children(recursive=True)]
            self._descendants = [each for each in dict.fromkeys(known) if each.is_running()]

    def resident_bytes(self) -> int:
        """Its own, and what its descendants do not share with it."""
        total = 0
        with contextlib.suppress(psutil.Error):
            total = self._process.memory_info().rss
        for descendant in self._descendants:
            with contextlib.suppress(psutil.Error):
                total += descendant.memory_full_info().uss
        return total

    def kill(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        for process in (self._process, *self._descendants):
            with contextlib.suppress(psutil.Error):
                process.kill()

    def reap(self) -> None:
        self._popen.wait()
        self._close_pipe()

    def discard(self) -> None:
        """End a worker that was never given a job."""
        self.kill()
        self.reap()
        self.events.close()
        self.output.close()

    def _close_pipe(self) -> None:
        while self._open_ends:
            os.close(self._open_ends.pop())
