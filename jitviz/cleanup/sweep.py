"""Find and remove what a run leaves behind. Run as a program, it does so once its stdin closes.

A run's processes are known by a tag, which is kept as their limit on file locks. Linux ignores that
limit, and every descendant inherits it, even one that starts a new session, clears its environment
or loses its parent.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

SHOWN = "shown"
"""The file, in a run's folder, that lists the links into its mirror: see worker/isolation/."""
_RLIMIT_LOCKS = 10
_SHARED_MEMORY = "/dev/shm"


def new_tag() -> int:
    """Far too large to be a limit that somebody chose."""
    return 2**61 + int.from_bytes(os.urandom(7), "big")


def set_tag(pid: int, tag: int) -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):  # then only its process group is ended
            resource.prlimit(pid, _RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def tagged(tag: int) -> set[int]:
    """The ids of the processes with this tag."""
    found: set[int] = set()
    if sys.platform == "linux":
        import resource

        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):  # it has ended, or is another user's
                if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == tag:
                    found.add(pid)
    return found


def kill_tagged(tag: int) -> None:
    killed: set[int] = set()
    while pids := tagged(tag) - killed:  # one of them may have forked in the meantime
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= pids


def end_tagged(tag: int) -> None:
    """Kill them and wait, since a killed process still finishes its write."""
    kill_tagged(tag)
    give_up = time.monotonic() + 10
    while any(map(_is_alive, tagged(tag))) and time.monotonic() < give_up:
        time.sleep(0.005)


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        status = file.read()
        return b"State:\tZ" not in status or b"Threads:\t1\n" not in status
    return False


@contextlib.contextmanager
def held(folder: str) -> Iterator[list[int]]:
    """The folder is not removed while any process has the descriptors that this gives."""
    if sys.platform == "win32":
        yield []
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield [descriptor]
    finally:
        os.close(descriptor)


def in_shared_memory(folder: str) -> list[str]:
    """multiprocessing's semaphores and an overlay's layer, which are named after the folder."""
    import glob

    return glob.glob(f"{_SHARED_MEMORY}/sem.{glob.escape(os.path.basename(folder))}-*")


def remove_openmp_marker(pid: int) -> None:
    """LLVM's OpenMP, which conda's torch has, removes its file only if the process exits."""
    import glob

    for path in glob.glob(f"{_SHARED_MEMORY}/__KMP_REGISTERED_LIB_{pid}_*"):
        _remove_tree(path)


def remove_shown_links(folder: str) -> None:
    """Only while they still lead into the folder, so that nothing of anybody's goes."""
    import json

    inside = os.path.realpath(folder) + os.sep
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, SHOWN), "rb") as rows:
        for row in rows:
            with contextlib.suppress(OSError, ValueError):
                if os.readlink(path := json.loads(row)).startswith(inside):
                    os.unlink(path)


def remove(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError), held(folder):
        remove_shown_links(folder)
        _remove_tree(folder)
    for path in in_shared_memory(folder):
        _remove_tree(path)


def _remove_tree(path: str) -> None:
    """Also what is read-only, as an overlay's work folder is."""
    import shutil

    if not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    for parent, folders, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    end_tagged(int(sys.argv[2]))
    remove(sys.argv[1])
