"""One worker process: started, fed one job, and killed with all its descendants."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import psutil

import jitviz.worker
from jitviz.cleanup import sweep
from jitviz.cleanup.lifeline import Lifeline
from jitviz.cleanup.scratch import TemporaryFolder
from jitviz.errors import JitvizError
from jitviz.facts.registry import all_frontends
from jitviz.runner.fork_server import Fork, ForkServer, surroundings
from jitviz.worker.channel import FORK_EVENTS, FORK_STACK

_LAUNCHER = str(Path(jitviz.worker.__file__).with_name("launch.py"))
_MAX_ASKED_FORKS = 8
_INDUCTORS_OWN = re.compile(rb"_inductor/compile_worker|cdll\.LoadLibrary")
"""The children that build its kernels, and that try out the CPU's vector instructions."""


def find_python(python: str | os.PathLike[str] | None) -> str:
    if python is None:
        return sys.executable
    is_a_path = isinstance(python, str | os.PathLike)
    found = shutil.which(os.path.expanduser(python)) if is_a_path else None
    if found is None:
        raise JitvizError(
            f"There is no Python at {str(python)!r}. "
            "Give the interpreter itself, such as path/to/venv/bin/python."
        )
    return os.path.abspath(found)  # not resolved: a virtual environment is known by its link


def _command(python: str) -> list[str]:
    adapters = (frontend.adapter for frontend in all_frontends().values())
    return [python, "-u", _LAUNCHER, *(f"--adapter={name}" for name in adapters if name)]


def environment_for(python: str) -> dict[str, str]:
    # With other hashes in each run, a set of words would give each run other inputs.
    seed = os.environ.get("PYTHONHASHSEED", "")
    variables = {**os.environ, "PYTHONHASHSEED": seed if seed.isdecimal() else "0"}
    # From glibc 2.41, a library that wants an executable stack no longer gets one by itself.
    # torch 1.12 has such a library.
    name, version = platform.libc_ver() if python != sys.executable else ("", "")
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if name != "glibc" or [*map(int, version.split(".")[:2])] < [2, 41] or "execstack" in tunables:
        return variables
    return {**variables, "GLIBC_TUNABLES": f"{tunables}:glibc.rtld.execstack=2".lstrip(":")}


def start_fork_server(python: str, preloads: Sequence[str] = ()) -> ForkServer | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # which starting the first worker will report
            command = [*_command(python), *(f"--preload={name}" for name in preloads)]
            command.append(f"--temporary={tempfile.gettempdir()}")
            return ForkServer(command, environment_for(python))
    return None


class WorkerProcess:
    def __init__(self, python: str, import_torch: bool, server: ForkServer | None = None) -> None:
        """With a `server` it is a fork of that, if the server can make one."""
        self.python = python
        self.surroundings = surroundings()
        # No longer than multiprocessing's own "pymp-", since a socket's path has 107 bytes at most.
        self._folder = TemporaryFolder(prefix="jviz-")
        self.lifeline = Lifeline()
        """It also carries the job, and a lock on it is the gate of runner/sampling/sampler.py."""
        fork = server and server.fork(self.lifeline.reader)
        self.is_a_fork = fork is not None
        try:
            self._popen: Fork | subprocess.Popen[bytes] = fork or subprocess.Popen(
                [*_command(python), *(["--import-torch"] if import_torch else [])],
                stdin=self.lifeline.reader,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=environment_for(python),
                start_new_session=True,  # out of reach of the terminal's and the kernel's interrupt
            )
        except OSError as error:
            self.lifeline.close()
            self._folder.close()
            raise JitvizError(f"{python} could not be started: {error.strerror}.") from error
        assert self._popen.stdout and self._popen.stderr
        self.events: IO[bytes] = self._popen.stdout
        self.output: IO[bytes] = self._popen.stderr
        self.pid = self._popen.pid
        sweep.set_tag(self.pid, self._folder.tag)
        self._process = psutil.Process(self.pid)
        self._descendants: list[psutil.Process] = []

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def send_job(self, job: dict[str, Any]) -> None:
        job = job | {"folder": str(self._folder.path), "host": os.getpid()}
        with open(self.lifeline.writer, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(job).encode() + b"\n")
        self.lifeline.tie(self.pid)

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

    def ask_forks_for_stacks(self) -> list[str]:
        """The Python stack of each fork that waits on a lock, and so uses no CPU. On Linux."""
        stacks = []
        for fork in self._descendants[:_MAX_ASKED_FORKS]:
            path = self._folder.path / f"{FORK_STACK}{fork.pid}"
            with contextlib.suppress(OSError, psutil.Error):
                if path.exists() and "futex" in Path(f"/proc/{fork.pid}/wchan").read_text():
                    fork.send_signal(signal.SIGUSR2)
                    time.sleep(0.03)
                    stacks.append(path.read_text(errors="replace"))
        return stacks

    def events_of_forks(self) -> list[bytes]:
        """What forks of the worker had to say. They cannot share its pipe."""
        with contextlib.suppress(OSError):
            return (self._folder.path / FORK_EVENTS).read_bytes().splitlines()
        return []

    def has_a_child_with_its_own_torch(self) -> bool:
        """Whether a descendant that is a new program, and no fork, has loaded torch. On Linux."""
        for pid in sweep.tagged(self._folder.tag) - {self.pid}:
            with contextlib.suppress(OSError):
                command = Path(f"/proc/{pid}/cmdline").read_bytes()
                is_new = command and os.fsencode(_LAUNCHER) not in command
                is_new = is_new and not _INDUCTORS_OWN.search(command)
                if is_new and b"libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes():
                    return True
        return False

    def resident_bytes(self) -> int:
        """The worker's resident memory, plus what its descendants do not share with it."""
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
            sweep.remove_openmp_marker(process.pid)
        sweep.kill_tagged(self._folder.tag)

    def await_death(self) -> None:
        """After `kill`, and before its files are read."""
        sweep.end_tagged(self._folder.tag)

    def reap(self) -> None:
        self._popen.wait()
        self.lifeline.close()
        self._folder.close()

    def discard(self) -> None:
        """End a worker that was never given a job."""
        self.kill()
        self.reap()
        self.events.close()
        self.output.close()
