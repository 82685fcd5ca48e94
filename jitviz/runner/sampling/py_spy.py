"""One recording by py-spy, which can be parked between long stretches.

py-spy holds its target for about half a second while it reads torch's symbols, and it gives its
samples only when it ends. So a recording is kept for as long as it can be, and not begun anew.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from jitviz.cleanup.lifeline import Lifeline

RATE = 20
_PATIENCE = 3.0


class Unavailable(Exception):
    """There are no native stacks here. The message says why."""


def find_py_spy() -> str:
    if sys.platform != "linux":
        raise Unavailable("py-spy gives them only on Linux")
    found = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if found is None:
        raise Unavailable("py-spy is not installed")
    return found


def is_held(pid: int) -> bool:
    """Whether a tracer has stopped the process."""
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_TRACING_STOP
    return False


def _is_traced(pid: int) -> bool:
    """py-spy takes and lets go of the threads one by one."""
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        with contextlib.suppress(OSError):
            if b"TracerPid:\t0\n" not in status.read_bytes():
                return True
    return False


def _beside(target: int) -> list[str]:
    """Before Python 3.11, py-spy finds a process's threads only from within its mount namespace."""
    with contextlib.suppress(OSError):
        own, theirs = (Path(f"/proc/{pid}") for pid in ("self", target))
        is_recent = sys.version_info >= (3, 11) and (theirs / "exe").samefile(sys.executable)
        apart = [n for n in ("user", "mnt") if not (own / "ns" / n).samefile(theirs / "ns" / n)]
        if apart and not is_recent and (nsenter := shutil.which("nsenter")):
            user = ["--user", "--preserve-credentials"] if "user" in apart else []
            return [nsenter, f"--target={target}", *user, "--mount", "--"]
    return []


class Recording:
    def __init__(self, target: int) -> None:
        command = [find_py_spy(), "record", "--native", "--idle", "--nolineno", f"--rate={RATE}"]
        self._target = target
        self._lifeline = Lifeline()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        self._trace = tempfile.TemporaryFile()  # noqa: SIM115
        self._popen = subprocess.Popen(
            [
                *_beside(target),
                *command,
                "--format=chrometrace",
                f"--output=/dev/fd/{self._trace.fileno()}",
                f"--pid={target}",
            ],
            stdin=self._lifeline.reader,
            stdout=self._said,
            stderr=self._said,
            pass_fds=[self._trace.fileno()],
            start_new_session=True,
        )
        self.started = time.perf_counter()
        """Its timestamps count from here."""
        self.parked_at: float | None = None
        self._lifeline.tie(self._popen.pid)

    def check(self) -> None:
        if self._popen.poll():
            self._said.seek(0)
            said = self._said.read().decode(errors="replace").strip().partition("\n")[0]
            is_denied = "permi" in said.lower()
            raise Unavailable("ptrace is not allowed here" if is_denied else f"py-spy said: {said}")

    def park(self) -> None:
        """Stop it between two samples: stopped within one, it would hold the target for ever."""
        give_up = time.perf_counter() + _PATIENCE
        while self.parked_at is None and self._popen.poll() is None:
            if time.perf_counter() > give_up:
                raise Unavailable("py-spy would not let go of the process")
            if not _is_traced(self._target):
                self._popen.send_signal(signal.SIGSTOP)
                if self._has_stopped() and not _is_traced(self._target):
                    self.parked_at = time.perf_counter()
                    return
                self._popen.send_signal(signal.SIGCONT)
            time.sleep(0.0005)

    def resume(self) -> None:
        self.parked_at = None
        self._popen.send_signal(signal.SIGCONT)

    def finish(self) -> list[dict[str, Any]]:
        """Its trace events. It takes one more sample first, unless the target has gone."""
        self._popen.send_signal(signal.SIGINT)
        self.resume()
        give_up = time.perf_counter() + _PATIENCE
        while self._popen.poll() is None and time.perf_counter() < give_up:
            self._said.seek(0)
            if b"Wrote" in self._said.read():
                break  # it would go on to free its symbols, for a third of a second
            time.sleep(0.002)
        self._trace.seek(0)
        written = self._trace.read()
        self.discard()
        return list(json.loads(written)) if written.endswith(b"]\n") else []

    def discard(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self._lifeline.close()
        self._said.close()
        self._trace.close()

    def _has_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            threads = [
                psutil.Process(each.id) for each in psutil.Process(self._popen.pid).threads()
            ]
            for _ in range(200):
                if all(each.status() == psutil.STATUS_STOPPED for each in threads):
                    return True
                time.sleep(0.0002)
        return False
