"""Watches torch.export: each export, save and load, and each call of a program's module."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import weakref
from typing import Any, Callable

from ..adapter import Adapter
from ..callee import Callee
from ..calls import directly
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.state import state_of
from ..compile import hooks
from ..watch import Watcher
from . import programs
from .aoti import AotiWatcher
from .builds import Builds, ExportedCallee, Program
from .migration import Conversion, ConversionCheck
from .onnx_watcher import OnnxWatcher
from .stand_in import EagerProgram


def _key_of(file: Any) -> str:
    return str(file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", id(file)))


class ExportAdapter(Adapter):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._builds = Builds(watcher)
        for probe in (Conversion, ConversionCheck):
            if probe.is_wanted(watcher.job):
                watcher.add_probe(probe(watcher.context))
        OnnxWatcher(self._builds)
        api: Any = sys.modules.get("torch.export")
        if not hasattr(api, "ExportedProgram"):
            return
        AotiWatcher(self._builds)
        self._callees: Any = weakref.WeakKeyDictionary()
        self._asked = watcher.job["compares"]
        self._saved: dict[str, EagerProgram] = {}
        self._signature = inspect.signature(api.export)
        for owner, name, watch in (
            (api, "export", self._export),
            (api, "load", self._load),
            (api, "save", self._save),
            (api.ExportedProgram, "module", self._module),
            (api.ExportedProgram, "run_decompositions", self._decompose),
        ):
            self._builds.watch(owner, name, watch)

    def finish(self) -> None:
        self._builds.survey()

    def _export(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError:
            return make()
        given.setdefault("mod", given.pop("f", None))  # its name before 2.3
        module, inputs = given["mod"], (given["args"], given.get("kwargs") or {})
        if self._builds.is_uncompiled:
            self.watcher.building()
            return EagerProgram(self.watcher, module, inputs, given.get("dynamic_shapes"))
        name = getattr(module, "__name__", type(module).__name__)
        is_timed = self.watcher.job["task"].get("name") == "profile"  # beside its eager twin
        is_compared = self._builds.is_compared or is_timed
        eager, example = (
            (copy_sharing_parameters(module), copied(inputs)) if is_compared else (None, None)
        )
        with self._builds.exporting("export", name, given) as span:
            program = make()
        about = self._builds.programs[program] = self._builds.made(span, program, name, "export")
        if is_compared:
            about.examples["forward"], about.state_names = example, list(state_of(eager))
            about.eager = eager
            self._introduce(eager, program, about, None)
        return program

    def _introduce(self, eager: Any, program: Any, about: Program, source: Any) -> None:
        """To the probes, which try it even if the script never calls it."""
        with contextlib.suppress(Exception), self.watcher.calls.unwatched():
            module = program.module()
            about.module = weakref.ref(module)
            self.watcher.built(eager, module, about, source)
            if source is None:
                callee = ExportedCallee(about.name, about)
                self.watcher.prepared(callee, module, about.examples["forward"])

    def _load(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        file = args[0] if args else kwargs.get("f")
        name = self.watcher.job["model_name"]
        if _key_of(file) in self._saved:
            return self._saved[_key_of(file)]
        with self._builds.timed("build", "load", name or str(getattr(file, "name", file))) as span:
            program = make()
        self.watcher.note_file(file)
        name = name or programs.class_name(program)
        self._builds.programs[program] = self._builds.made(span, program, name, "load")
        return program

    def _decompose(self, make: Callable[[], Any], source: Any, *_: Any, **__: Any) -> Any:
        about = self._builds.about(source)
        with self._builds.timed("build", "run_decompositions", about.name) as span:
            program = make()
        made = self._builds.made(span, program, about.name, "run_decompositions")
        self._builds.programs[program] = made
        made.state_names, made.eager = about.state_names, about.eager
        if self._asked["twin"]:
            self._introduce(None, program, made, about)
        return program

    def _save(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        program = args[0] if args else kwargs.get("ep")
        if isinstance(program, EagerProgram):
            self._saved[_key_of(args[1] if args[1:] else kwargs.get("f"))] = program
            return None
        with self._builds.timed("save", "save", self._builds.about(program).name):
            return make()

    def _module(self, make: Callable[[], Any], program: Any, *_: Any, **__: Any) -> Any:
        module, thread = make(), self.watcher.spans.thread
        identity = self._callee(program), "script"
        about = identity[0].model
        about.module = weakref.ref(module)
        if self._asked["twin"]:
            self.watcher.built(None, module, about, about)
        timed = self.watcher.calls.wrap(directly, lambda function: identity)

        def wrap(function: Any) -> Any:
            def watched(*args: Any, **kwargs: Any) -> Any:
                if thread.in_call or thread.span is not None:
                    return function(*args, **kwargs)
                return timed(function, *args, **kwargs)

            return watched

        hooks.intercept_calls(module, wrap)
        return module

    def _callee(self, program: Any) -> Callee:
        if program not in self._callees:
            about = self._builds.about(program)
            name = self.watcher.spans.unique_name(about.label)
            self._callees[program] = ExportedCallee(name, about)
        return self._callees[program]  # type: ignore[no-any-return]


ADAPTER = ExportAdapter
