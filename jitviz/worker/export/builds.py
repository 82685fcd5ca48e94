"""What the watchers of torch.export, ONNX and AOTInductor share: spans, graphs and records."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import Any, Callable, Iterator

import torch

from .. import sites
from ..callee import Callee
from ..compile import hooks
from ..compile.fx_times import TimedGraphs
from ..failures import cause_of, describe_error
from ..watch import Watcher
from . import declared, obstacles, programs

FRONTEND = "export"


class Program:
    """What the probes know of one, as they do of a TorchScript model."""

    def __init__(self, name: str, key: int | None = None, step: str = "") -> None:
        self.name, self.key = name, key
        self.label = f"{name}.forward"
        """What its calls go by."""
        self.provenance: dict[str, Any] = {"steps": [step]}
        self.examples: dict[str, Any] = {}
        self.module: Callable[[], Any] = lambda: None
        """A weak reference to the latest module that was made of it."""
        self.state_names: list[str] = []
        self.eager: Any = None
        """In a run that compares, a copy of the module from before its export."""


class ExportedCallee(Callee):
    has_modes = False
    timed_graphs = TimedGraphs

    def __init__(self, name: str, program: Program) -> None:
        super().__init__(FRONTEND, name, model=program)
        self.graph, self.state_names = program.key, program.state_names
        self.is_loaded = program.provenance["steps"] == ["load"]

    @property
    def module(self) -> Any:
        return self.model.module()


class Builds:
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.programs: Any = weakref.WeakKeyDictionary()
        """The record of each ExportedProgram."""
        asked = watcher.job["compares"]
        self.is_uncompiled = asked["uncompiled"] == "all"
        self.is_compared = bool(asked["twin"] or asked["original"])
        self._unexported: dict[str, Any] | None = None
        """The arguments of an export that failed, for `survey`."""

    def watch(self, owner: Any, name: str, watch: Callable[..., Any]) -> None:
        """Only the script's own calls. torch calls these too, and handles what they raise."""
        original = getattr(owner, name, None)
        if original is None:  # so the script cannot call it either
            return

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            thread = self.watcher.spans.thread
            is_nested = thread.in_call or thread.span is not None
            is_own = sys._getframe(1) is sites.caller() and self.watcher.channel.is_open
            make = functools.partial(original, *args, **kwargs)
            return watch(make, *args, **kwargs) if is_own and not is_nested else make()

        setattr(owner, name, watched)

    def about(self, program: Any) -> Program:
        is_known = is_a_program(program) and program in self.programs
        return self.programs[program] if is_known else Program("program")

    @contextlib.contextmanager
    def exporting(self, kind: str, name: str, given: dict[str, Any]) -> Iterator[int]:
        """A build that runs torch.export. `given` has the arguments, by torch.export's names."""
        module, inputs = given["mod"], (given["args"], given.get("kwargs") or {})
        self._note_aliases(name, module, inputs)
        facts: dict[str, Any] = {"fixed_sizes": [], "strict": bool(given.get("strict"))}
        with contextlib.suppress(Exception):  # the inputs may be anything
            facts["names"], facts["flags"] = declared.names_of(module), declared.flags_of(module)
            shapes = given.get("dynamic_shapes")
            facts["declared"] = declared.free_sizes(facts["names"], inputs, shapes)
        self._unexported = given if self.watcher.job["surveys"] else None
        with self.timed("build", kind, name, facts) as span:  # noqa: SIM117
            with hooks.noting_fixed_sizes(facts["fixed_sizes"]):
                yield span
        self._unexported = None

    def survey(self) -> None:
        if self._unexported and self.watcher.job["purpose"] == "replay":
            for found in obstacles.in_a_draft(self._unexported):
                self.watcher.channel.observe("export blocker", **found)

    @contextlib.contextmanager
    def timed(self, category: str, kind: str, name: str, facts: Any = ()) -> Iterator[int]:
        with self.watcher.spans.timed(FRONTEND, category, kind, name, category == "build") as span:
            try:
                yield span
            except Exception as error:
                facts = dict(facts, **hooks.about_error(cause_of(error)))
                facts.update(obstacles.untranslated(error))
                self.watcher.channel.observe(
                    "span error", span=span, error=describe_error(error), facts=facts
                )
                raise

    def made(self, span: int, program: Any, name: str, origin: str) -> Program:
        """`program` is None for a build that has no graph to read."""
        channel, key = self.watcher.channel, None
        if self.watcher.job["graphs"] and program is not None:
            try:
                data = programs.graph_of(program, name, origin)
            except Exception as error:  # reading must never break the script
                channel.send("gap", words=f"The graph of {name} could not be read: {error!r}")
            else:
                key = next(self.watcher.spans.graph_keys)
                channel.send("graph", key=key, frontend=FRONTEND, data=data)
        if key is None and origin == "onnx":  # which ties its calls to this build
            key = next(self.watcher.spans.graph_keys)
        channel.send("made", span=span, graph=key)
        return Program(name, key, origin)

    def _note_aliases(self, name: str, module: Any, inputs: Any) -> None:
        with contextlib.suppress(Exception):  # the inputs may be anything
            names = declared.names_of(module)
            named = (*zip(names, inputs[0]), *inputs[1].items())
            given = [pair for pair in named if torch.is_tensor(pair[1])]
            for at, (second, tensor) in enumerate(given):
                for first in [first for first, other in given[:at] if other is tensor][:1]:
                    self.watcher.channel.observe(
                        "aliased inputs",
                        name=name,
                        first=first,
                        second=second,
                        position=names.index(second),
                        site=sites.of_frame(sites.caller()),
                    )


def is_a_program(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch.export"), "ExportedProgram", ()))
