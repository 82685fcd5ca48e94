"""Report each compilation as a span, with why it happened, its phases, breaks and graph."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterator

import torch

from .. import fx_graph, sites
from . import events, guards, hooks, loops, wrong_node
from .callees import FRONTEND, CompiledCallee
from .choosers import chooser_of
from .pieces import MAX_PIECES, Piece, drawn
from .wrong_line import LineValues

if TYPE_CHECKING:
    from ..watch import Watcher

_MAX_GRAPHS = 12
"""Of one callable."""
_MAX_NOTED_GRAPHS = 1000
_RESUMED = re.compile(r"^(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+$")
_RANDOM = re.compile(r"^(rand\w*|\w*dropout\w*|(bernoulli|normal|uniform|multinomial|poisson)_?)$")
_HALVES = ("half", "bfloat16", "float16")


class _State(threading.local):
    callee: CompiledCallee | None = None
    """The one whose call this thread is making."""
    compilation: _Compilation | None = None

    def __init__(self) -> None:
        self.ran: list[tuple[Piece, int | None]] = []
        """In that call so far, each with the id of its module."""


class _Compilation:
    def __init__(self, callee: CompiledCallee, span: int, code: Any, variables: Any) -> None:
        self.callee, self.span, self.code = callee, span, code
        self.variables = variables
        self.module = callee.path_of(id(variables.get("self")))
        self.is_at_the_limit = False
        self.piece = Piece(self.module, variables.get("self"))
        self.breaks = self.piece.breaks
        self.fixed_sizes: list[dict[str, Any]] = []


class CompileLog:
    """events.py calls it. What Dynamo does outside a watched call is none of its business."""

    def __init__(self, watcher: Watcher, cache: str) -> None:
        self.thread = _State()
        self.latest: CompiledCallee | None = None
        self.line_values: LineValues | None = None
        self._watcher, self._channel, self._cache = watcher, watcher.channel, cache
        self._frames: dict[Any, int] = {}
        self._with_graphs: set[Any] = set()
        self._unwatched: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return self._channel.is_open and self.thread.callee is not None

    @contextlib.contextmanager
    def guarding(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # a change in torch's private parts must not break the script
            if what not in self._unwatched:
                self._unwatched.add(what)
                self._channel.observe("unwatched", what=what)
                words = f"On torch {torch.__version__}, jitviz could not watch {what}."
                self._channel.send("gap", words=f"{words} The calls are timed all the same.")

    def has_compiled(self, code: Any) -> bool:
        return code in self._with_graphs

    def compiling(self, code: Any, variables: Any, compile_it: Callable[[], Any]) -> Any:
        callee = self.thread.callee
        if callee is None or self.thread.compilation is not None:
            return compile_it()
        if self._cache:  # the script may have named its own
            os.environ[hooks.CACHE_VARIABLE] = self._cache
        callee.note_compiling()
        self.latest, failure = callee, None
        name = _RESUMED.sub(r"the rest of \1", code.co_name)
        with self._watcher.spans.timed(FRONTEND, "compile", "", name) as span:
            own = self.thread.compilation = _Compilation(callee, span, code, variables)
            self._observe(
                "compilation",
                frame=self._frames.setdefault(code, len(self._frames)),
                site=sites.site(code.co_filename, code.co_firstlineno),
                module=own.module,
            )
            try:
                with hooks.noting_fixed_sizes(own.fixed_sizes):
                    result = compile_it()
            except Exception as error:  # mostly torch's way to say that a frame stays eager
                failure = error
                with self.guarding(events.BREAKS):
                    self._note_failure(own, error)
            finally:
                self.thread.compilation = None
                callee.has_compiled = True
                if (
                    own.breaks and not own.piece.has_operations
                ):  # nothing of it will tell that it runs
                    self.thread.ran.append((own.piece, None))
        if failure is not None:
            try:
                raise failure
            finally:
                del failure  # its traceback has this frame
        return result

    @contextlib.contextmanager
    def compiling_backward(self) -> Iterator[None]:
        if self.latest is None or not self._channel.is_open:
            yield
            return
        with self._watcher.spans.timed(FRONTEND, "compile", "backward", self.latest.name):
            yield

    def guards_failed(self, failed: list[events.FailedGuard]) -> None:
        own = self.thread.compilation
        if own and failed:
            own.callee.is_recompiled = True
            script = getattr(sys.modules["__main__"], "__file__", "")
            self._observe(
                "recompilation", **guards.change_in(failed, [own.code.co_filename, script])
            )

    def hit_the_limit(self, limit: int) -> None:
        if self.thread.compilation:
            self.thread.compilation.is_at_the_limit = True
            self._observe("recompile limit", limit=limit)

    def graph_broke(self, error: BaseException) -> None:
        own, about = self.thread.compilation, hooks.about_error(error)
        if own is not None and not any(each["stack"] == about["stack"] for each in own.breaks):
            own.breaks.append(about)
            number = about["stack"] and _numpy_number_in(about["stack"][-1][2], own.variables)
            about["said"] = (
                f"`{number}` is a NumPy scalar.\n{about['said']}" if number else about["said"]
            )
            fields = {key: about[key] for key in ("kind", "stack", "inside")}
            if about["stack"] and "-packages" in about["stack"][0][0]:
                fields.update(chooser_of(about["stack"]))
            self._observe("graph break", said=about["said"][:1200], **fields)

    def measured(self, seconds: dict[str, float]) -> None:
        if self.thread.compilation:
            self._observe("compile phases", seconds=seconds)

    def traced(self, module: Any) -> None:
        own = self.thread.compilation
        if own is None:
            return
        self._with_graphs.update([own.code, own.callee.code])
        operations = list(filter(fx_graph.is_operation, module.graph.nodes))
        self._observe(
            "traced graph",
            operations=len(operations),
            loop=loops.unrolled_in(operations),
            random=_first(operations, lambda node: _RANDOM.match(fx_graph.operator_of(node))),
            half_cast=_first(operations, _casts_to_half),
            fixed_sizes={
                source: fixed["site"]
                for fixed in own.fixed_sizes
                for source in fixed.get("sources", ())  # equal sizes share one symbol
                if fixed["site"]
            },
            static_sizes=_static_sizes(module.graph, own.fixed_sizes),
        )
        callee, own.piece.has_operations = own.callee, True
        if self._watcher.job["graphs"] and len(callee.graphs) < _MAX_GRAPHS:
            own.piece.read(module, callee.scope_reader(own.module))
            if not callee.graphs and callee.next_key is None:  # the backend may never return
                self._send_graph(callee, [*self.thread.ran, (own.piece, None)])

    def noting_its_runs(self, compiled: Any) -> Any:
        """`compiled` is what the frame that is being compiled will call for its graph."""
        own, state = self.thread.compilation, self.thread
        if own is None or not self._watcher.job["graphs"]:
            return compiled
        piece = own.piece

        @functools.wraps(compiled)
        def run(*args: Any) -> Any:
            if state.callee is not None and len(state.ran) < MAX_PIECES:
                state.ran.append((piece, piece.running_module() if piece.module else None))
            return compiled(*args)

        return run

    def in_the_backend(self, module: Any, compile_it: Callable[[], Any]) -> Any:
        own, lines = self.thread.compilation, self.line_values
        if own is None or lines is None:
            return compile_it()
        if own.callee.backend == "eager":
            return lines.interpreted(module)
        scope = own.callee.scope_reader(own.module)

        def report(node: Any) -> None:
            path = node and ".".join(name for name, _ in scope(node))
            lines.report(node, path or own.module)

        return wrong_node.checking(
            module, compile_it, own.callee.backend, lambda: lines.is_due, report
        )

    def call_ended(self, callee: CompiledCallee) -> None:
        """It is needed only if the call ran other pieces than the one before."""
        ran = callee.ran = list(self.thread.ran)
        way = tuple(step for step in ran if step[0].has_operations)
        if way in callee.graphs:
            self._note_graph(callee, callee.graphs[way])
        elif len(callee.graphs) < _MAX_GRAPHS:
            with self.guarding(events.GRAPHS):
                if self._send_graph(callee, ran):
                    callee.graphs[way] = callee.next_key
        callee.next_key, callee.is_recompiled = None, False

    def _note_failure(self, own: _Compilation, error: Exception) -> None:
        about = hooks.about_error(error)
        if about["type"] == "ConstraintViolationError":  # which is raised once all is traced
            about["stack"] = [
                each["site"]
                for each in sorted(own.fixed_sizes, key=lambda each: "guard" in each)[:1]
                if each["site"]
            ]
        own.callee.failure = dict(about, is_the_compilers=True)
        if own.is_at_the_limit:
            return
        if about["is_unsupported"] and not own.breaks:
            self.graph_broke(error)
        self._observe(
            "left eager",
            type=about["type"],
            is_a_break=about["is_unsupported"],
            said=about["said"][:600],
            stack=about["stack"],
        )

    def _send_graph(self, callee: CompiledCallee, ran: list[tuple[Piece, int | None]]) -> bool:
        data = drawn(ran, callee.paths())
        if data is None:
            return False
        if callee.next_key is None:
            callee.next_key = next(self._watcher.spans.graph_keys)
        name = f"{callee.name.replace('.forward', '')} in call {callee.latest_index}"
        data.update(name=name, origin="recompile" if callee.is_recompiled else "compile")
        self._channel.send("graph", key=callee.next_key, frontend=FRONTEND, data=data)
        self._note_graph(callee, callee.next_key)
        return True

    def _note_graph(self, callee: CompiledCallee, key: int | None) -> None:
        if callee.noted_graphs < _MAX_NOTED_GRAPHS:
            callee.noted_graphs += 1
            index = callee.latest_index
            self._channel.observe("call graph", callable=callee.name, index=index, graph=key)

    def _observe(self, what: str, **data: Any) -> None:
        assert self.thread.compilation is not None
        data["span"] = self.thread.compilation.span
        self._channel.send("observation", kind=what, data=data)


def _static_sizes(graph: Any, fixed: list[dict[str, Any]]) -> list[int]:
    """Of the tensors that torch never tried to leave free, such as weights."""
    tried = {name.partition(".size()")[0] for entry in fixed for name in entry.get("sources", ())}
    found: set[int] = set()
    for node in graph.nodes:
        if node.op == "placeholder" and hooks.source_of(node) not in tried:
            shape = getattr(fx_graph.example_of(node), "shape", ())
            if all(isinstance(size, int) for size in shape):
                found.update(shape)
    return sorted(found)


def _numpy_number_in(line: str, variables: Any) -> str:
    """Dynamo makes a tensor of such a number, and its own message does not say so."""
    for owner, name in re.findall(r"\b(self\.)?([a-zA-Z_]\w*)", line):
        names = getattr(variables.get("self"), "__dict__", {}) if owner else variables
        if any(kind.__name__ == "generic" for kind in type(names.get(name)).__mro__):
            return str(owner + name)
    return ""


def _first(operations: list[Any], is_wanted: Callable[[Any], Any]) -> dict[str, Any] | None:
    node = next(filter(is_wanted, operations), None)
    site = node and next(iter(fx_graph.own_sites(node)), None)
    return node and {"operator": fx_graph.operator_of(node), "site": site}


def _casts_to_half(node: Any) -> bool:
    dtypes = [
        str(getattr(fx_graph.example_of(each), "dtype", ""))
        for each in (node, *node.all_input_nodes[:1])
    ]
    return dtypes[0].endswith(_HALVES) and dtypes[0] != dtypes[-1]
