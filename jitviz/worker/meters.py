"""Memory readings and GPU synchronisation, cheap enough to take at every call."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any

import torch

from . import compat

if sys.platform == "linux":
    _PAGE = os.sysconf("SC_PAGE_SIZE")
    _statm = os.open("/proc/self/statm", os.O_RDONLY)

    def resident_bytes() -> int:
        return int(os.pread(_statm, 128, 0).split()[1]) * _PAGE

else:

    def resident_bytes() -> int:
        return 0  # the supervisor fills in its own latest reading


def cuda_bytes() -> int:
    if not compat.cuda_in_use():
        return 0
    return sum(torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count()))


def busy_gpus(inputs: Any) -> list[int]:
    """The GPUs to wait for around a call: the current one, and those that hold its inputs."""
    if not compat.cuda_in_use():
        return []
    if getattr(torch.cuda, "is_current_stream_capturing", bool)():
        return []  # waiting is an error while a CUDA graph is recorded
    held = [item.get_device() for item in inputs if getattr(item, "is_cuda", False) is True]
    return sorted({torch.cuda.current_device(), *held})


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
    if compat.cuda_in_use():
        found["gpu"] = torch.cuda.get_device_name(torch.cuda.current_device())
        found["cuda"] = str(torch.version.cuda)
        found["cudnn"] = str(torch.backends.cudnn.version())
    return found
