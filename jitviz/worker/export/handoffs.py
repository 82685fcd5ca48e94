"""A model that the script hands to another runtime in a file, and the loads of that file."""

from __future__ import annotations

import functools
import hashlib
import os
from typing import Any, Callable, NamedTuple

from ..callee import Callee, Invocation
from ..calls import directly
from ..compare.copies import copy_with_own_parameters
from ..compare.served import Served
from ..watch import Watcher
from .builds import Builds, ExportedCallee, Program
from .stand_in import EagerProgram


class ServedCallee(ExportedCallee):
    has_gradients = False

    @property
    def flattens(self) -> bool:  # type: ignore[override]
        return bool(self.module is not None and self.module.flattens)

    def plain_form(self, function: Any) -> Any:
        return function if self.module is None else self.module

    def timed_graphs(self, call: Invocation) -> Any:  # type: ignore[override]
        raise NotImplementedError("they run in another runtime. Profile the exported program.")


class Loaded(NamedTuple):
    name: str
    timed: Callable[..., Any]
    """Makes one of the script's calls, as `timed(function, *args)`."""


class Handoff:
    """`eager` is None unless the run compares. It has parameters of its own, as the file does."""

    def __init__(
        self, watcher: Watcher, about: Program, runtime: str, served: Served | None, eager: Any
    ) -> None:
        self.name, self.served = about.name, served
        self._watcher, self._about, self._eager = watcher, about, eager
        self._label = watcher.spans.unique_name(f"{about.name} in {runtime}")
        self._loads = 0
        self.unloaded: Program | None = self._introduced()
        """The probes' record of it, which its first load takes over."""
        if eager is not None and served is not None:  # it is tried even if it is never loaded
            callee = ServedCallee(about.name, self.unloaded)
            watcher.prepared(callee, served, served.example)

    def load(self) -> Loaded:
        """Each load has an eager twin of its own."""
        about, self.unloaded = self.unloaded or self._introduced(), None
        self._loads += 1
        name = about.label if self._loads == 1 else f"{about.label}, load {self._loads}"
        callee: Callee = ServedCallee(name, about)
        return Loaded(callee.name, self._watcher.calls.wrap(directly, lambda _: (callee, "script")))

    def _introduced(self) -> Program:
        step = "load" if self._about.provenance["steps"] == ["load"] else "export"
        about, served = Program(self.name, self._about.key, step), self.served
        about.label, about.module = self._label, lambda: served
        if served is not None and self._eager is not None:
            about.examples["forward"] = served.example
            self._watcher.built(self._eager, served, about, None)
        elif served is not None and step == "load" and self._watcher.job["compares"]["twin"]:
            self._watcher.built(None, served, about, None)  # the user may have named a reference
        return about


class EagerHandoff:
    """Takes a Handoff's place in a run with nothing compiled."""

    unloaded = None

    def __init__(self, watcher: Watcher, eager: Any, example: Any, shapes: Any) -> None:
        self.example = example
        self._make = functools.partial(EagerProgram, watcher, eager, example, shapes)
        self._first: EagerProgram | None = self._make()

    def load(self) -> EagerProgram:
        program, self._first = self._first or self._make(), None
        return program


class Files:
    """Knows a file by its content, since a script may move it, read it into bytes or rewrite it."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._by_content: dict[str, Any] = {}
        self._by_path: dict[str, str] = {}

    @property
    def has_any(self) -> bool:
        return bool(self._by_path or self._by_content)

    def note(self, file: Any, handoff: Handoff | EagerHandoff) -> None:
        digest = _digest_of(file)
        if isinstance(file, (str, os.PathLike)):  # a training loop may write one in every epoch
            older = self._by_content.pop(self._by_path.get(os.path.abspath(file), ""), handoff)
            if older is not handoff and older.unloaded is not None:
                self._watcher.replaced(older.unloaded)
            self._by_path[os.path.abspath(file)] = digest
        self._by_content[digest] = handoff

    def handoff_in(self, file: Any) -> Any:
        try:
            return self._by_content.get(_digest_of(file)) if self._by_content else None
        except (OSError, TypeError):  # the runtime will say what is wrong with it
            return None


def content_of(file: Any) -> bytes:
    """Of a path, of bytes, or of a buffer or a file that is open."""
    if isinstance(file, bytes):
        return file
    if hasattr(file, "getvalue"):
        return bytes(file.getvalue())
    getattr(file, "flush", bool)()
    with open(file if isinstance(file, (str, os.PathLike)) else file.name, "rb") as opened:
        return opened.read()


def write_to(file: Any, content: bytes) -> None:
    if hasattr(file, "write"):
        file.write(content)
    else:
        with open(file, "wb") as opened:
            opened.write(content)


def name_of(file: Any) -> str:
    path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "model")
    return os.path.basename(path)


def eager_behind(builds: Builds, program: Any) -> Any:
    """As it is now. For a program that was loaded, that is the program's own module."""
    eager = builds.about(program).eager
    with builds.watcher.calls.unwatched():
        twin = copy_with_own_parameters(program.module() if eager is None else eager)
    buffers = dict(twin.named_buffers())
    for name in buffers.keys() & program.state_dict.keys():  # calls may have moved them on
        buffers[name].data = program.state_dict[name].detach().clone()
    return twin


def _digest_of(file: Any) -> str:
    """ONNX keeps large weights in a second file, but two exports differ in little else."""
    beside = f"{os.fspath(file)}.data" if isinstance(file, (str, os.PathLike)) else ""
    digest = hashlib.sha256(content_of(file))
    digest.update(content_of(beside) if os.path.isfile(beside) else b"")
    return digest.hexdigest()
