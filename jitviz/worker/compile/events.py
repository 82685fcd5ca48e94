"""The hooks on Dynamo's private parts that tell a CompileLog what is compiled, and why.

Each hook is put in by itself. One that a release lacks, or whose data has changed, is reported by
name, and the others go on working. None of them changes what torch compiles.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .hooks import dynamo_module, replace

GRAPHS = "the graphs"
BREAKS = "the graph breaks"


class FailedGuard(NamedTuple):
    texts: list[str]
    stack: Any
    scope: dict[str, Any]
    """What the names in the texts stand for."""


def installers(log: Any) -> dict[str, Callable[[], None]]:
    """`log` is a CompileLog. What installs each hook, by the words for what it shows."""

    def watch(what: str, owner: Callable[[], Any], name: str, before: Callable[..., Any]) -> Any:
        return what, lambda: _listen(log, what, owner(), name, before)

    def recompiling(entries: Any, frame: Any, *_: Any, **__: Any) -> None:
        log.guards_failed(list(_failed_guards(entries, frame.f_locals)))

    reasons, metrics = (
        "get_and_maybe_log_recompilation_reasons",
        "add_compilation_metrics_to_chromium",
    )
    return dict(
        [
            ("each compilation", lambda: _watch_frames(log)),
            ("the compilation of backward passes", lambda: _watch_lazy_backward(log)),
            (GRAPHS, lambda: _watch_graphs(log)),
            ("the recompile limit", lambda: _watch_limit(log)),
            watch(
                "why it recompiles", lambda: dynamo_module("convert_frame"), reasons, recompiling
            ),
            (BREAKS, lambda: _watch_breaks(log)),
            watch(
                "the phases of a compilation",
                lambda: dynamo_module("utils"),
                metrics,
                lambda found: log.measured(_seconds_in(found)),
            ),
        ]
    )


def _listen(log: Any, what: str, owner: Any, name: str, before: Callable[..., Any]) -> None:
    def make(original: Any) -> Any:
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if log.is_listening:
                with log.guarding(what):
                    before(*args, **kwargs)
            return original(*args, **kwargs)

        return hooked

    replace(owner, name, make)


def _watch_breaks(log: Any) -> None:
    convert = dynamo_module("symbolic_convert")
    translator, raised = convert.InstructionTranslatorBase, [None]

    def breaking(*args: Any, **kwargs: Any) -> None:
        # Before 2.11 the error is not passed: it is being handled, or a jump has only words.
        handled = sys.exc_info()[1] if "user_stack" in kwargs else None
        given = (each for each in (*args, *kwargs.values(), handled) if isinstance(each, Exception))
        error: Any = next(given, None)
        if error is None:
            error = RuntimeError(kwargs["reason"])
            error.real_stack = torch._guards.TracingContext.extract_stack()
        log.graph_broke(error)

    def raising(error: Any, *_: Any, **__: Any) -> None:
        raised[0] = error

    if hasattr(translator, "log_graph_break"):
        _listen(log, BREAKS, translator, "log_graph_break", breaking)
        return
    # Before 2.10. A break outside a call or a jump is not logged, and is made on a second pass.
    _listen(log, BREAKS, convert, "log_graph_break", breaking)
    _listen(log, BREAKS, dynamo_module("exc").Unsupported, "__init__", raising)
    _listen(log, BREAKS, translator, "step_graph_break", lambda *_: log.graph_broke(raised[0]))


def _watch_frames(log: Any) -> None:
    def make(original: Any) -> Any:
        def compile_frame(code: Any, names: Any, variables: Any, *args: Any, **kwargs: Any) -> Any:
            compile_it = functools.partial(original, code, names, variables, *args, **kwargs)
            return log.compiling(code, variables, compile_it) if log.is_listening else compile_it()

        return compile_frame

    replace(dynamo_module("convert_frame"), "_compile", make)


def _watch_lazy_backward(log: Any) -> None:
    def make(original: Any) -> Any:
        @contextlib.contextmanager
        def install(*args: Any, **kwargs: Any) -> Iterator[None]:
            with contextlib.ExitStack() as stack:
                # Before 2.8 there is no trigger, and the time counts to the backward pass.
                if any(getattr(each, "name", "") == "LAZY_BACKWARD" for each in args):
                    stack.enter_context(log.compiling_backward())
                yield stack.enter_context(original(*args, **kwargs))

        return install

    replace(type(dynamo_module("callback").callback_handler), "install_callbacks", make)


def _watch_graphs(log: Any) -> None:
    def make(original: Any) -> Any:
        def call_backend(output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            if not log.is_listening:
                return original(output, module, *args, **kwargs)
            with log.guarding(GRAPHS):
                log.traced(module)
            return log.in_the_backend(module, lambda: original(output, module, *args, **kwargs))

        return call_backend

    def installing(original: Any) -> Any:
        def install(output: Any, name: str, value: Any) -> Any:
            is_a_graph = log.is_listening and name.startswith("__compiled_fn")
            return original(output, name, log.noting_its_runs(value) if is_a_graph else value)

        return install

    replace(dynamo_module("output_graph").OutputGraph, "call_user_compiler", make)
    replace(dynamo_module("output_graph").OutputGraph, "install_global_unsafe", installing)


def _watch_limit(log: Any) -> None:
    def make(original: Any) -> Any:
        def exceeds(*args: Any, **kwargs: Any) -> Any:
            answer = original(*args, **kwargs)
            if log.is_listening:
                with log.guarding("the recompile limit"):
                    if answer[0]:
                        log.hit_the_limit(getattr(dynamo_module("config"), answer[1]))
            return answer

        return exceeds

    replace(dynamo_module("convert_frame"), "exceeds_recompile_limit", make)


def _failed_guards(entries: Any, variables: Any) -> Iterator[FailedGuard]:
    """For each earlier compilation, the latest used first."""
    while entries is not None and not isinstance(entries, list):  # a linked list, before 2.13
        yield from _failed_guards([entries], variables)
        entries = entries.next
    for entry in entries or ():
        guards = entry.guard_manager
        checked = guards.check_verbose(variables)
        scope = {**guards.global_scope, **guards.closure_vars, "L": variables}
        texts = list(checked.verbose_code_parts) or ["the backend changed"]
        yield FailedGuard(texts, getattr(checked, "user_stack", None), scope)


def _seconds_in(metrics: Any) -> dict[str, float]:
    """Each includes those after it."""
    names = {"all": "dynamo", "backend": "aot_autograd", "inductor": "inductor"}
    found = {k: getattr(metrics, f"{v}_cumulative_compile_time_us") for k, v in names.items()}
    return {name: each / 1e6 for name, each in found.items() if each}
