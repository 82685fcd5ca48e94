"""Memory readings and GPU synchronisation, cheap enough to take at every call."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import platform
import sys
import time
from typing import Any

import torch

_RECENT_SECONDS = 0.02
_REFERENCE_SECONDS = 0.00072
"""What the job in `slowness` takes on the server core on which the rules' limits were set."""

if sys.platform == "linux":
    _PAGE = os.sysconf("SC_PAGE_SIZE")
    _statm: int

    def _open_statm() -> None:
        global _statm
        _statm = os.open("/proc/self/statm", os.O_RDONLY)

    _open_statm()
    os.register_at_fork(after_in_child=_open_statm)  # or a fork would read its parent's memory

    def resident_bytes() -> int:
        return int(os.pread(_statm, 128, 0).split()[1]) * _PAGE

else:

    def resident_bytes() -> int:
        return 0  # the supervisor fills in its own latest reading


class Starvation:
    """How long the process's threads were ready to run and had no core. Only Linux says.

    One starved thread holds up all the others of a parallel kernel, at every barrier, and that can
    make a healthy call a hundred times slower.
    """

    def __init__(self, process: int | str = "self") -> None:
        self._process = process
        self._waits: dict[str, int] = {}
        self._read_at = -1.0

    def mark(self) -> None:
        """Before a span. A recent reading will do, and spares quick calls the cost of a new one."""
        if time.perf_counter() - self._read_at > _RECENT_SECONDS:
            self._read()

    def since_mark(self) -> float:
        before = self._waits
        self._read()
        return sum(waited - before.get(task, 0) for task, waited in self._waits.items()) / 1e9

    def _read(self) -> None:
        waits = {}  # apart, since another thread may be summing the last ones
        for path in glob.glob(f"/proc/{self._process}/task/*/schedstat"):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                waits[path] = int(file.read().split()[1])
        self._waits, self._read_at = waits, time.perf_counter()


def slowness() -> float:
    """How many times longer than the reference machine this one takes, measured in about 4 ms.

    Like a compiler, the job allocates, hashes and compares on one thread. It is all C, so a tracer
    of Python does not slow it, and the quickest of several tries has had a core to itself.
    """
    tries = []
    for _ in range(5):
        started = time.perf_counter()
        sorted(set(map(str, range(4000))))
        tries.append(time.perf_counter() - started)
    return min(tries) / _REFERENCE_SECONDS


def held_bytes() -> int:
    """The resident memory once the allocator has given back what is free. Only glibc does that."""
    trim = sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None)
    if not trim:
        return 0
    trim(0)
    return resident_bytes()


def cuda_in_use() -> bool:
    # Asking is_available() would start the driver, and change what the script may still set.
    return bool(torch.cuda._initialized)


def cuda_bytes() -> int:
    if not cuda_in_use():
        return 0
    return sum(torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count()))


def busy_gpus(inputs: Any) -> list[int]:
    """The GPUs to wait for around a call: the current one, and those that hold its inputs."""
    if not cuda_in_use():
        return []
    if getattr(torch.cuda, "is_current_stream_capturing", bool)():
        return []  # waiting is an error while a CUDA graph is recorded
    return sorted({torch.cuda.current_device(), *_gpus_of(inputs)})


def _gpus_of(value: Any) -> list[int]:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return [index for item in items for index in _gpus_of(item)]
    return [value.get_device()] if getattr(value, "is_cuda", False) is True else []


def wait_for(gpus: list[int]) -> None:
    for index in gpus:
        with torch.cuda.device(index):
            torch.cuda.synchronize()


def environment() -> dict[str, str]:
    found = {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": str(torch.get_num_threads()),
    }
    found["cpus"] = str(os.cpu_count())
    found["torch_commit"] = str(getattr(torch.version, "git_version", "unknown"))
    if torch.version.cuda:
        found["cuda"] = str(torch.version.cuda)
    if cuda_in_use():
        found["gpu"] = torch.cuda.get_device_name(torch.cuda.current_device())
        with contextlib.suppress(RuntimeError):  # the library is not the one it was built with
            found["cudnn"] = str(torch.backends.cudnn.version())
    return found
