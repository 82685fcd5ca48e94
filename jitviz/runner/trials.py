"""The processes that make one experiment's runs cheap: its fork server, and the next spare."""

from __future__ import annotations

import time

from jitviz.runner.fork_server import ForkServer, surroundings
from jitviz.runner.job import Job
from jitviz.runner.process import start_fork_server
from jitviz.runner.spare import spare

_POLL = 0.01


class ServerStart:
    """What a trial waits for, while its fork server imports torch."""

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True

    def wait(self, seconds: float) -> bool:
        """Whether the waiting is over."""
        give_up = time.monotonic() + seconds
        while self._server.is_starting and not self._is_stopped:
            if time.monotonic() >= give_up:
                return False
            time.sleep(_POLL)
        return True


class Trials:
    """Where there is no server, a trial gets a new process like any run."""

    def __init__(self) -> None:
        self._server: ForkServer | None = None
        self._postponed: Job | None = None
        """The job whose server starts once its run has ended."""

    def prepare(self, job: Job) -> None:
        """Start the server beside a run that has the same to import, and otherwise after it.

        A run that has a spare then begins at once, and does not share the memory with the server.
        """
        if self._server or self._postponed or job.cold:  # a cold job acts before its import
            return
        spare.hold_back()
        self._postponed = job
        if job.preloads or not spare.suits(job.python):
            self.start_postponed()

    def start_postponed(self) -> None:
        job, self._postponed = self._postponed, None
        if job is not None:
            self._server = start_fork_server(job.python, job.preloads)
            if self._server is None:
                spare.run_ended()

    def awaited_by(self, job: Job) -> ServerStart | None:
        server = self.server_for(job) if job.spec.is_trial else None
        return ServerStart(server) if server and server.is_starting else None

    def server_for(self, job: Job) -> ForkServer | None:
        server = self._server
        if server is None or job.cold:
            return None
        is_alike = server.python == job.python and server.surroundings == surroundings()
        return server if is_alike else None

    def prepare_new_process(self, job: Job) -> None:
        if self.server_for(job):
            spare.prepare(job.python)

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
        if self._server or self._postponed:
            spare.run_ended()
        self._server = self._postponed = None
