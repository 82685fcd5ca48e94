"""Watches AOTInductor: the packaging of a program, the load of a package, and its calls."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import sys
import tempfile
import uuid
import weakref
from typing import Any, Callable

import torch

from ..compare import values
from ..compare.copies import copied
from ..compare.served import Served
from ..describe import fingerprints
from ..import_hook import after_import
from . import programs
from .builds import Builds, is_a_program
from .handoffs import EagerHandoff, Files, Handoff, content_of, eager_behind, name_of, write_to
from .stand_in import EagerProgram

RUNTIME = "AOTInductor"
_PACKAGE = "torch._inductor.aoti_compile_and_package"
_LOAD = "torch._inductor.aoti_load_package"


class Package(Served):
    """Its code checks no input, and reads past one that is too small. So `guard` comes first."""

    def __init__(
        self, load: Callable[[], Any], example: Any, guard: Any, has_state: bool = True
    ) -> None:
        super().__init__(example)
        self.guard = guard
        self._load = load if has_state else functools.lru_cache(maxsize=None)(load)
        self._loaded: Any = None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.example is not None:
            self.guard(args, kwargs)
            args, kwargs = torch.utils._pytree.tree_map(_laid_out, (args, kwargs), self.example)
        self._loaded = self._loaded or self._load()
        return self._loaded(*args, **kwargs)

    def locate(self, eager: Any, inputs: Any) -> dict[str, Any] | None:
        pairs = zip(*(values.leaves(each) for each in (inputs, self.example)))
        tensors = ((given, example) for (_, given), (_, example) in pairs if torch.is_tensor(given))
        is_apart = any(_laid_out(t, example).stride() != t.stride() for t, example in tensors)
        return {"kind": "layout"} if is_apart else None


def _laid_out(value: Any, example: Any) -> Any:
    """With its axes in the example's order in memory, which the code takes for granted too."""
    if not torch.is_tensor(value) or value.stride() == example.stride():
        return value
    like = {"dtype": value.dtype, "device": value.device}
    return torch.empty_permuted(value.shape, example.dim_order(), **like).copy_(value)


def _broken_by(guard: Callable[[Any, Any], None], args: Any, kwargs: Any) -> str:
    with contextlib.suppress(TypeError, ValueError):  # other arguments, which torch refuses
        try:
            guard(args, kwargs)
        except (AssertionError, RuntimeError) as error:
            return values.gist_of(error)[:200]
    return ""


class AotiWatcher:
    def __init__(self, builds: Builds) -> None:
        self._builds, self._watcher = builds, builds.watcher
        self._files = Files(builds.watcher)
        self._timers: Any = weakref.WeakKeyDictionary()
        """For each loaded model, what times its calls."""
        self._watched_classes: set[type] = set()
        self._watch("torch._inductor", "aoti_compile_and_package", self._package)
        self._watch("torch._inductor", "aoti_load_package", self._load)
        self._watch("torch._inductor.package", "load_package", self._load)

    def _watch(self, module: str, name: str, watch: Callable[..., Any]) -> None:
        def install() -> None:
            if hasattr(sys.modules[module], name):
                self._builds.watch(sys.modules[module], name, watch)

        after_import(module, install)

    def _package(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        program: Any = args[0] if args else kwargs.get("exported_program")
        if isinstance(program, EagerProgram):
            return self._stand_in_for(program, kwargs.get("package_path"))
        if not is_a_program(program) or program.example_inputs is None:
            return make()
        about, example = self._builds.about(program), copied(program.example_inputs)
        eager = eager_behind(self._builds, program) if self._builds.is_compared else None
        with self._watcher.calls.unwatched():
            guard, has_state = programs.guard_of(program), programs.changes_its_state(program)
        with self._builds.timed("build", _PACKAGE, about.name) as span:
            made = make()
        self._watcher.channel.send("made", span=span, graph=about.key)
        file = kwargs.get("package_path") or made
        content = b"" if eager is None else content_of(file)  # the script may remove the file
        package = Package(
            lambda: torch._inductor.aoti_load_package(io.BytesIO(content)),
            example,
            guard,
            has_state,
        )
        self._files.note(file, Handoff(self._watcher, about, RUNTIME, package, eager))
        return made

    def _stand_in_for(self, program: EagerProgram, file: Any) -> Any:
        file = file or os.path.join(tempfile.mkdtemp(), "package.pt2")
        write_to(file, uuid.uuid4().bytes)
        self._files.note(file, EagerHandoff(self._watcher, *program.handed_on()))
        return file

    def _load(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        file = args[0] if args else kwargs.get("path")
        handoff = self._files.handoff_in(file)
        if isinstance(handoff, EagerHandoff):
            return handoff.load()
        target = self._watcher.job["model_name"]
        if target:  # it has no guard of ours, and the user's inputs may be of any size
            os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        name = handoff.name if handoff else target or name_of(file)
        with self._builds.timed("build", _LOAD, name) as span:
            loaded = make()
        self._watcher.note_file(file)
        about = self._builds.made(span, None, name, "load")
        if handoff is None:
            content = content_of(file) if target and self._builds.is_compared else b""
            again = Package(
                lambda: torch._inductor.aoti_load_package(io.BytesIO(content)), None, None
            )
            handoff = Handoff(self._watcher, about, RUNTIME, again if content else None, None)
        self._timers[loaded] = self._timer_of(handoff)
        self._watch_calls_of(type(loaded))
        return loaded

    def _timer_of(self, handoff: Handoff) -> Callable[..., Any]:
        (name, timed), numbers, checked = handoff.load(), itertools.count(1), set()
        guard = getattr(handoff.served, "guard", None)

        def call(function: Any, args: Any, kwargs: Any) -> Any:
            index, kind = next(numbers), fingerprints((*args, *kwargs.values()))
            if guard and kind not in checked:  # before the call, which may kill the process
                checked.add(kind)
                with self._watcher.calls.unwatched():
                    broken = _broken_by(guard, args, kwargs)
                if broken:
                    about: Any = {"callable": name, "index": index, "guard": broken}
                    self._watcher.channel.observe("unguarded call", **about)
            return timed(function, *args, **kwargs)

        return call

    def _watch_calls_of(self, kind: type) -> None:
        def call(make: Any, loaded: Any, *args: Any, **kwargs: Any) -> Any:
            timer = self._timers.get(loaded)
            return timer(functools.partial(make.func, loaded), args, kwargs) if timer else make()

        if kind not in self._watched_classes:
            self._watched_classes.add(kind)
            self._builds.watch(kind, "__call__", call)
