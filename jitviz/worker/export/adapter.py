"""Watches torch.export: each export, save and load, and each call of a program's module."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import weakref
from typing import Any, Callable, Iterator

import torch

from .. import sites
from ..adapter import Adapter
from ..callee import Callee
from ..calls import directly
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.state import state_of
from ..compile import hooks
from ..compile.fx_times import TimedGraphs
from ..failures import describe_error
from ..watch import Watcher
from . import declared, obstacles, programs
from .migration import Conversion, ConversionCheck
from .stand_in import EagerProgram

FRONTEND = "export"


class _Program:
    """What the probes know of one, as they do of a TorchScript model."""

    def __init__(self, name: str, key: int | None = None, step: str = "") -> None:
        self.name, self.key = name, key
        self.provenance: dict[str, Any] = {"steps": [step]}
        self.examples: dict[str, Any] = {}
        self.module: Callable[[], Any] = lambda: None
        """A weak reference to the latest module that was made of it."""
        self.state_names: list[str] = []


class _ExportedCallee(Callee):
    has_modes = False
    timed_graphs = TimedGraphs

    def __init__(self, name: str, program: _Program) -> None:
        super().__init__(FRONTEND, name, model=program)
        self.graph, self.state_names = program.key, program.state_names
        self.is_loaded = program.provenance["steps"] == ["load"]

    @property
    def module(self) -> Any:
        return self.model.module()


def _key_of(file: Any) -> str:
    return str(file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", id(file)))


class ExportAdapter(Adapter):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._unexported: dict[str, Any] | None = None
        """The arguments of an export that failed, for `finish` to survey."""
        for probe in (Conversion, ConversionCheck):
            if probe.is_wanted(watcher.job):
                watcher.add_probe(probe(watcher.context))
        api: Any = sys.modules.get("torch.export")
        if not hasattr(api, "ExportedProgram"):
            return
        self._programs: Any = weakref.WeakKeyDictionary()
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
            setattr(owner, name, self._when_the_script_calls(getattr(owner, name), watch))

    def finish(self) -> None:
        if self._unexported and self.watcher.job["purpose"] == "replay":
            for found in obstacles.in_a_draft(self._unexported):
                self.watcher.channel.observe("export blocker", **found)

    def _when_the_script_calls(self, original: Any, watch: Callable[..., Any]) -> Any:
        """torch calls these too, as the ONNX exporter does, and handles what they raise."""

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            thread = self.watcher.spans.thread
            is_nested = thread.in_call or thread.span is not None
            is_own = sys._getframe(1) is sites.caller() and self.watcher.channel.is_open
            make = functools.partial(original, *args, **kwargs)
            return watch(make, *args, **kwargs) if is_own and not is_nested else make()

        return watched

    def _export(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError:
            return make()
        module, inputs = given["mod"], (given["args"], given.get("kwargs") or {})
        if self._asked["uncompiled"] == "all":
            self.watcher.building()
            return EagerProgram(self.watcher, module, inputs, given.get("dynamic_shapes"))
        name = getattr(module, "__name__", type(module).__name__)
        is_timed = self.watcher.job["task"].get("name") == "profile"  # beside its eager twin
        is_compared = self._asked["twin"] or self._asked["original"] or is_timed
        eager, example = (
            (copy_sharing_parameters(module), copied(inputs)) if is_compared else (None, None)
        )
        self._note_aliases(name, module, inputs)
        facts: dict[str, Any] = {"fixed_sizes": [], "strict": bool(given.get("strict"))}
        with contextlib.suppress(Exception):  # the inputs may be anything
            facts["names"], facts["flags"] = declared.names_of(module), declared.flags_of(module)
            shapes = given.get("dynamic_shapes")
            facts["declared"] = declared.free_sizes(facts["names"], inputs, shapes)
        self._unexported = given if self.watcher.job["surveys"] else None
        with self._timed("build", "export", name, facts) as span:  # noqa: SIM117
            with hooks.noting_fixed_sizes(facts["fixed_sizes"]):
                program = make()
        self._unexported = None
        about = self._programs[program] = self._made(span, program, name, "export")
        if is_compared:
            about.examples["forward"], about.state_names = example, list(state_of(eager))
            self._introduce(eager, program, about, None)
        return program

    def _introduce(self, eager: Any, program: Any, about: _Program, source: Any) -> None:
        """To the probes, which try it even if the script never calls it."""
        with contextlib.suppress(Exception), self.watcher.calls.unwatched():
            module = program.module()
            about.module = weakref.ref(module)
            self.watcher.built(eager, module, about, source)
            if source is None:
                callee = _ExportedCallee(about.name, about)
                self.watcher.prepared(callee, module, about.examples["forward"])

    def _note_aliases(self, name: str, module: Any, inputs: Any) -> None:
        with contextlib.suppress(Exception):  # the inputs may be anything
            names = declared.names_of(module)
            given = [
                each
                for each in (*zip(names, inputs[0]), *inputs[1].items())
                if torch.is_tensor(each[1])
            ]
            for at, (second, tensor) in enumerate(given):
                for first in [first for first, other in given[:at] if other is tensor][:1]:
                    site = sites.of_frame(sites.caller())
                    self.watcher.channel.observe(
                        "aliased inputs",
                        name=name,
                        first=first,
                        second=second,
                        position=names.index(second),
                        site=site,
                    )

    def _load(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        file = args[0] if args else kwargs.get("f")
        name = self.watcher.job["model_name"]
        if _key_of(file) in self._saved:
            return self._saved[_key_of(file)]
        with self._timed("build", "load", name or str(getattr(file, "name", file)), {}) as span:
            program = make()
        self.watcher.note_file(file)
        name = name or programs.class_name(program)
        self._programs[program] = self._made(span, program, name, "load")
        return program

    def _decompose(self, make: Callable[[], Any], source: Any, *_: Any, **__: Any) -> Any:
        about = self._about(source)
        with self._timed("build", "run_decompositions", about.name, {}) as span:
            program = make()
        made = self._made(span, program, about.name, "run_decompositions")
        self._programs[program], made.state_names = made, about.state_names
        if self._asked["twin"]:
            self._introduce(None, program, made, about)
        return program

    def _save(self, make: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        program = args[0] if args else kwargs.get("ep")
        if isinstance(program, EagerProgram):
            self._saved[_key_of(args[1] if args[1:] else kwargs.get("f"))] = program
            return None
        about = self._about(program)
        with self._timed("save", "save", about.name, {}):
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

    def _about(self, program: Any) -> _Program:
        is_known = isinstance(program, torch.export.ExportedProgram) and program in self._programs
        return self._programs[program] if is_known else _Program("program")

    def _callee(self, program: Any) -> Callee:
        if program not in self._callees:
            about = self._about(program)
            name = self.watcher.spans.unique_name(f"{about.name}.forward")
            self._callees[program] = _ExportedCallee(name, about)
        return self._callees[program]  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _timed(self, category: str, kind: str, name: str, facts: dict[str, Any]) -> Iterator[int]:
        with self.watcher.spans.timed(FRONTEND, category, kind, name, category == "build") as span:
            try:
                yield span
            except Exception as error:
                facts = dict(facts, **hooks.about_error(error))
                self.watcher.channel.observe(
                    "span error", span=span, error=describe_error(error), facts=facts
                )
                raise

    def _made(self, span: int, program: Any, name: str, origin: str) -> _Program:
        channel, key = self.watcher.channel, None
        if self.watcher.job["graphs"]:
            try:
                data = programs.graph_of(program, name, origin)
            except Exception as error:  # reading must never break the script
                channel.send("gap", words=f"The graph of {name} could not be read: {error!r}")
            else:
                key = next(self.watcher.spans.graph_keys)
                channel.send("graph", key=key, frontend=FRONTEND, data=data)
        channel.send("made", span=span, graph=key)
        return _Program(name, key, origin)


ADAPTER = ExportAdapter
