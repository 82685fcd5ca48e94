"""Wait with torch imported, and fork a worker for each request of the host's.

Nothing of torch's has run here, so a fork has no warm caches and stalls as a new process does.
"""

from __future__ import annotations

import array
import contextlib
import gc
import importlib
import os
import socket
import sys
import tempfile
import threading

READY = b"r"
_DESCRIPTORS = 4


def serve(preloads: list[str], temporary: str) -> None:
    """Returns only in a fork, which then has the run's own stdin, stdout and stderr."""
    if not _can_fork():
        os._exit(0)
    host = socket.socket(fileno=os.dup(0))
    host.sendall(READY)
    _preload(preloads, temporary)  # beside the first run, which imports the same at that time
    if not _can_fork():
        os._exit(0)
    gc.freeze()  # or each fork's collector would copy every page that holds an object of torch's
    while True:
        descriptors = array.array("i")
        _, attached, _, _ = host.recvmsg(1, socket.CMSG_LEN(_DESCRIPTORS * descriptors.itemsize))
        if not attached:
            os._exit(0)
        descriptors.frombytes(attached[0][2])
        *streams, report = descriptors
        pid = os.fork()
        if not pid:
            os.setsid()
            host.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        for stream in streams:
            os.close(stream)
        if not pid:
            os.close(report)
            return
        _report_on(pid, report)


def _preload(names: list[str], temporary: str) -> None:
    # To find its folder, tempfile would write a file there, and we may be killed at any moment.
    tempfile.tempdir = temporary
    for name in names:
        with contextlib.suppress(Exception):  # this release lacks it
            importlib.import_module(name)
    tempfile.tempdir = None


def _can_fork() -> bool:
    """A fork has none of its parent's other threads, and cannot use its CUDA context."""
    return threading.active_count() == 1 and not sys.modules["torch"].cuda._initialized


def _report_on(pid: int, descriptor: int) -> None:
    """One line with the fork's id, and one with its exit status, in the form that Popen gives."""
    with open(descriptor, "wb", buffering=0) as report:
        report.write(b"%d\n" % pid)
        status = os.waitpid(pid, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        report.write(b"%d\n" % code)
