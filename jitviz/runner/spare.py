"""The one worker that waits with torch imported, so that a toggle is answered at once."""

from __future__ import annotations

import ast
import atexit
import sys
import threading

from jitviz.common.source_text import imports_in, parsed
from jitviz.facts.registry import frontends_used_by
from jitviz.runner.fork_server import ForkServer, surroundings
from jitviz.runner.process import WorkerProcess

# What a script can do before `import torch` that changes what the import means.
_SHAPES_THE_IMPORT = {"environ", "putenv", "unsetenv", "meta_path", "modules", "sched_setaffinity"}
_HARMLESS_IMPORTS = sys.stdlib_module_names | {"numpy"}


def needs_cold_worker(source: str) -> bool:
    """Whether the script might mean something else in a process that already has torch."""
    statements = parsed(source).body
    for statement in statements:
        if (
            isinstance(statement, ast.Import | ast.ImportFrom)
            and _imported(statement)[0] == "torch"
        ):
            return False
        if any(map(_may_shape_the_import, ast.walk(statement))):
            return True
    return not statements  # it may be valid for the Python that will run it


def preloads_for(source: str) -> tuple[str, ...]:
    """None for a script that may set a variable which they read as they are imported."""
    modules = (name for frontend in frontends_used_by(source) for name in frontend.preloads)
    return () if "environ" in source or "putenv" in source else tuple(dict.fromkeys(modules))


def _imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [parts[0] for parts in imports_in(node)]


def _may_shape_the_import(node: ast.AST) -> bool:
    if isinstance(node, ast.alias):
        return node.name in _SHAPES_THE_IMPORT
    if isinstance(node, ast.Import | ast.ImportFrom):
        return not _HARMLESS_IMPORTS.issuperset(name for name in _imported(node) if name != "torch")
    if isinstance(node, ast.Attribute):
        return node.attr in _SHAPES_THE_IMPORT or ast.unparse(node) == "sys.path"
    return isinstance(node, ast.Name) and node.id in _SHAPES_THE_IMPORT


class _Spare:
    """It is used once. The next starts only when no run is going, so as not to disturb timings."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._worker: WorkerProcess | None = None
        self._wanted_by: dict[int, str] = {}
        self._running = 0
        atexit.register(self._discard)

    @property
    def pid(self) -> int | None:
        return self._worker.pid if self._worker else None

    def want(self, owner: int, python: str) -> None:
        """Keep a spare after each run, until every owner has released it."""
        with self._lock:
            self._wanted_by.pop(owner, None)
            self._wanted_by[owner] = python

    def release(self, owner: int) -> None:
        with self._lock:
            self._wanted_by.pop(owner, None)
            if not self._wanted_by:
                self._discard()

    def prepare(self, python: str) -> None:
        """Start one now, beside a run whose timings do not matter, for the run after it."""
        with self._lock:
            if not self.suits(python):
                self._discard()
                self._worker = WorkerProcess(python, import_torch=True)

    def hold_back(self) -> None:
        """Start none until `run_ended`. Between two forked trials there is no time to import."""
        with self._lock:
            self._running += 1

    def take(self, python: str, cold: bool, server: ForkServer | None = None) -> WorkerProcess:
        """A worker for one run, forked if there is a `server`. Call `run_ended` when it is over."""
        with self._lock:
            if server is not None:
                worker = WorkerProcess(python, import_torch=True, server=server)
            elif not cold and self.suits(python):
                assert self._worker is not None
                worker, self._worker = self._worker, None
            else:
                self._discard()  # it may still be importing, on a core that the run needs
                worker = WorkerProcess(python, import_torch=not cold)
            self._running += 1
            return worker

    def run_ended(self) -> None:
        with self._lock:
            self._running -= 1
            if not self._running and not self._wanted_by:
                self._discard()  # one that was prepared, and not needed after all
            elif not self._running and self._worker is None:
                self._worker = WorkerProcess([*self._wanted_by.values()][-1], import_torch=True)

    def suits(self, python: str) -> bool:
        """Whether there is one, and a run under that Python can take it."""
        worker = self._worker
        if worker is None or worker.status is not None:
            return False
        return worker.python == python and worker.surroundings == surroundings()

    def _discard(self) -> None:
        if self._worker is not None:
            self._worker.discard()
            self._worker = None


spare = _Spare()
