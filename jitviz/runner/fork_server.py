"""A process that has imported torch, and forks a worker for each trial in a few milliseconds."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import time

from jitviz.cleanup import sweep
from jitviz.cleanup.lifeline import Lifeline
from jitviz.worker.fork_server import READY

_STARTUP_SECONDS = 60.0


def surroundings() -> object:
    """What a new process takes over from this one. torch cannot start in a folder that is gone."""
    return dict(os.environ), os.stat(os.curdir).st_ino


class Fork:
    """A worker that is the server's child and not ours. It has what we use of Popen."""

    def __init__(self, server: socket.socket, stdin: int) -> None:
        pipes = [os.pipe() for _ in range(3)]
        self.stdout, self.stderr, self._report = (open(r, "rb", 0) for r, _ in pipes)  # noqa: SIM115
        self._status: int | None = None
        try:
            try:
                socket.send_fds(server, [b"f"], [stdin, *(writer for _, writer in pipes)])
            finally:
                for _, writer in pipes:
                    os.close(writer)
            self.pid = int(self._report.readline())
        except (OSError, ValueError) as error:
            for reader in (self.stdout, self.stderr, self._report):
                reader.close()
            raise OSError("the fork server has ended") from error

    def poll(self) -> int | None:
        if self._status is None:
            poller = select.poll()
            poller.register(self._report, select.POLLIN)
            return self.wait() if poller.poll(0) else None
        return self._status

    def wait(self) -> int:
        if self._status is None:
            with self._report:  # which is empty if the server was killed
                self._status = int(self._report.readline() or -signal.SIGKILL)
        return self._status

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


class ForkServer:
    """The host's handle on the server, which forks one worker at a time. Linux only."""

    def __init__(self, command: list[str], variables: dict[str, str] | None = None) -> None:
        self.python = command[0]
        self.surroundings = surroundings()
        self._is_ready: bool | None = None
        self._give_up = time.monotonic() + _STARTUP_SECONDS
        self._socket, theirs = socket.socketpair()
        self._lifeline = Lifeline()
        with theirs:
            self._popen = subprocess.Popen(
                [*command, "--fork-server"],
                stdin=theirs.fileno(),
                # Never read. Python sets up its streams for a pipe, which is what a fork gets.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                pass_fds=[self._lifeline.reader],
                start_new_session=True,
            )
        self._lifeline.tie(self._popen.pid)

    @property
    def is_starting(self) -> bool:
        if self._is_ready is None:
            try:
                self._is_ready = self._socket.recv(1, socket.MSG_DONTWAIT) == READY
            except BlockingIOError:
                return time.monotonic() < self._give_up
            except OSError:
                self._is_ready = False
        return False

    def fork(self, stdin: int) -> Fork | None:
        """None if it cannot: it found forking unsafe, could not import torch, or has died."""
        if not self.is_starting and self._is_ready:
            with contextlib.suppress(OSError):
                return Fork(self._socket, stdin)
        return None

    def close(self) -> None:
        with self._popen, self._socket:
            self._popen.kill()
        sweep.remove_openmp_marker(self._popen.pid)
        self._lifeline.close()
