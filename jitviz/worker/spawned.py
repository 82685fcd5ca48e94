"""Give a spawned worker of multiprocessing what a fork inherits: the patch and the isolation."""

from __future__ import annotations

import os
import runpy
import sys
from typing import Any

from . import patched_sources
from .channel import FORK_EVENTS
from .import_hook import after_import
from .isolation import layer
from .isolation.isolation import Isolation

_LAUNCHER = os.path.join(os.path.dirname(__file__), "launch.py")


class _Inheritance:
    """A child unpickles it before it imports the script."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    def __reduce__(self) -> Any:
        return runpy.run_path, (_LAUNCHER, {"inherited": self._data}, "__spawned__")


def pass_on(sources: dict[str, str], isolation: Isolation) -> None:
    from multiprocessing import spawn

    def preload_no_script() -> None:
        """The server would import it from the disk, before any child is given the patch."""
        sys.modules["multiprocessing.forkserver"].set_forkserver_preload([])

    prepare = spawn.get_preparation_data
    own = _Inheritance({"sources": sources, "isolation": isolation.for_a_child()})
    spawn.get_preparation_data = lambda name: dict(prepare(name), jitviz=own)
    if sources:
        after_import("multiprocessing.forkserver", preload_no_script)


def take_over(inherited: dict[str, Any]) -> None:
    folder = inherited["isolation"]["folder"]

    def send(event: str, **fields: Any) -> None:
        layer.add_row(folder, FORK_EVENTS, [event, fields])

    if inherited["sources"]:
        patched_sources.install(inherited["sources"])
    pass_on(inherited["sources"], Isolation.resume(inherited["isolation"], send))
