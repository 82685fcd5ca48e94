"""How much memory a run can have. In a container that is less than the host has."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

_VERSIONS = {
    "": ("memory.max", "memory.current"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes"),
}
"""By the controller's name in cgroup version 2 and in version 1: the limit, and what is used."""


def free_bytes(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().available, *_free_in_cgroups(root)])


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """A limit may be on any group above ours, and a container may see only its own as the top."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _VERSIONS else ():
            folder = root / "sys/fs/cgroup" / controller / group
            with contextlib.suppress(OSError, ValueError):  # no such group, or a limit of "max"
                limit, used = (int((folder / name).read_text()) for name in _VERSIONS[controller])
                stat = (folder / "memory.stat").read_text()
                # Cached files count as used, but are given back.
                cached = re.findall(r"^(?:total_)?(?:in)?active_file (\d+)", stat, re.MULTILINE)[
                    -2:
                ]
                yield max(limit - used + sum(map(int, cached)), 2**20)
