"""All that jitviz knows of the private parts of Dynamo, Inductor and export.

Each hook is put in by itself. One that a release lacks, or whose data has changed, is reported by
name, and the others go on working. None of them changes what torch compiles.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import sys
import traceback
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .. import sites
from ..import_hook import after_import

DYNAMO = "torch._dynamo"
GRAPHS = "the graphs"
BREAKS = "the graph breaks"
CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_MAX_GUARDS = 200
_INTERNAL_USERS = ("_higher_order_ops", "attention", "export", "_export", "onnx", "_functorch")
"""The folders of torch that call torch.compile for their own ends, as eager torch.cond does."""


class Compiled(NamedTuple):
    """What one torch.compile was given."""

    function: Any
    """What runs if nothing is compiled."""
    module: Any
    options: dict[str, Any]


class FailedGuard(NamedTuple):
    texts: list[str]
    stack: Any
    scope: dict[str, Any]
    """What the names in the texts stand for."""


def _module(name: str) -> Any:
    return importlib.import_module(f"{DYNAMO}.{name}")


def _replace(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make(original)))


def hide_our_frames() -> None:
    """Or Dynamo would compile whichever function of ours runs after a graph break."""
    rules = _module("trace_rules")
    rules.SKIP_DIRS.append(os.path.dirname(sites.__file__).replace(os.sep, "/") + "/")
    rules._recompile_re()


def stand_in(watched: Any, compiled: Any) -> Any:
    """Make `watched` pass for `compiled`, also when it is compiled again or inlined."""
    functools.update_wrapper(watched, compiled)
    watched._torchdynamo_wrapper_id = id(watched)
    vars(watched).setdefault("_torchdynamo_inline", compiled)
    return watched


def tensor_guard(args: Any) -> Callable[..., bool] | None:
    """Dynamo's own check of tensors. Each call runs that code anyway, so it cools no cache."""
    if all(type(each) is torch.Tensor and each.layout == torch.strided for each in args):
        with contextlib.suppress(Exception):  # a nested tensor, or another release
            guards = torch._C._dynamo.guards.TensorGuards
            return guards(*args, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]
    return None


def eager_function(compiled: Any) -> Any:
    return getattr(compiled, "_torchdynamo_orig_callable", compiled)


def captured_anew(compiled: Any, backend: Any) -> Any:
    """The same function with another backend. All that was compiled before is forgotten."""
    dynamo = sys.modules[DYNAMO]
    dynamo.reset()
    return dynamo.optimize(backend)(eager_function(compiled))


def intercept_calls(module: Any, wrap: Callable[[Any], Any]) -> None:
    """As `module.compile()` does, so that the module keeps its type and can be pickled."""
    module._compiled_call_impl = stand_in(wrap(module._call_impl), module._call_impl)


def watch_compiling(wrap: Callable[[Any, Compiled], Any]) -> None:
    """`wrap` is given each function that torch.compile makes, and gives its stand-in."""
    frames = _module("eval_frame")
    optimizing = frames.OptimizeContext

    def make(original: Any) -> Any:
        def call(context: Any, target: Any) -> Any:
            made = original(context, target)
            is_wanted = isinstance(context, optimizing) and inspect.isfunction(made)
            if not is_wanted or getattr(context, "export", False) or is_for_torch_itself():
                return made
            function = eager_function(made)
            return wrap(made, Compiled(function, module_of(function), options_of(context)))

        return call

    _replace(frames._TorchDynamoContext, "__call__", make)


def watch_disabled_compiling(wrap: Callable[[Any, Compiled], Any]) -> None:
    """The same for `disable=True`, where torch hands back what it was given."""

    def make(original: Any) -> Any:
        def call(context: Any, target: Any) -> Any:
            def watched(function: Any) -> Any:
                return wrap(function, Compiled(function, module_of(function), {"backend": "none"}))

            if not isinstance(target, torch.nn.Module):
                return watched(original(context, target))
            intercept_calls(target, watched)
            return target

        return call

    _replace(_module("eval_frame")._NullDecorator, "__call__", make)


def is_for_torch_itself() -> bool:
    frame, outermost = sys._getframe(1), sites.caller()
    while frame.f_back and frame is not outermost:
        path = frame.f_code.co_filename
        if sites.in_torch(path) and os.path.basename(os.path.dirname(path)) in _INTERNAL_USERS:
            return True
        frame = frame.f_back
    return False


def module_of(function: Any) -> Any:
    """The module that a call of this runs, if it is one."""
    for each in (function, getattr(function, "__wrapped__", None)):
        is_whole = getattr(each, "__name__", "").endswith(("_call_impl", "forward", "__call__"))
        owner = getattr(each, "__self__", None) if is_whole else each
        if isinstance(owner, torch.nn.Module):
            return owner
    return None


def options_of(context: Any) -> dict[str, Any]:
    backend: Any = getattr(context, "callback", None)
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    while not hasattr(backend, "compiler_name") and hasattr(backend, "_torchdynamo_orig_callable"):
        backend = backend._torchdynamo_orig_callable
    return {
        "backend": str(getattr(backend, "compiler_name", getattr(backend, "__name__", "unknown"))),
        "dynamic": getattr(context, "_dynamic", None),
        "fullgraph": bool(getattr(context, "fullgraph", False)),
        "options": dict(getattr(backend, "config", None) or {}),
    }


def uncompiled(target: Any) -> tuple[Any, dict[str, Any]] | None:
    """For what torch.compile made of a module or a function: that, and the options."""
    if isinstance(target, torch.nn.Module):
        context = vars(target).get("dynamo_ctx")
        return None if context is None else (target._orig_mod, options_of(context))
    if not inspect.isfunction(target) or eager_function(target) is target:
        return None
    known = inspect.getclosurevars(target).nonlocals.values()
    context = next((value for value in known if hasattr(value, "callback")), None)
    return None if context is None else (eager_function(target), options_of(context))


def events(log: Any) -> dict[str, Callable[[], None]]:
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
            watch("why it recompiles", lambda: _module("convert_frame"), reasons, recompiling),
            (BREAKS, lambda: _watch_breaks(log)),
            watch(
                "the phases of a compilation",
                lambda: _module("utils"),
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

    _replace(owner, name, make)


def _watch_breaks(log: Any) -> None:
    convert = _module("symbolic_convert")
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
    _listen(log, BREAKS, _module("exc").Unsupported, "__init__", raising)
    _listen(log, BREAKS, translator, "step_graph_break", lambda *_: log.graph_broke(raised[0]))


def _watch_frames(log: Any) -> None:
    def make(original: Any) -> Any:
        def compile_frame(code: Any, names: Any, variables: Any, *args: Any, **kwargs: Any) -> Any:
            compile_it = functools.partial(original, code, names, variables, *args, **kwargs)
            return log.compiling(code, variables, compile_it) if log.is_listening else compile_it()

        return compile_frame

    _replace(_module("convert_frame"), "_compile", make)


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

    _replace(type(_module("callback").callback_handler), "install_callbacks", make)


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

    _replace(_module("output_graph").OutputGraph, "call_user_compiler", make)
    _replace(_module("output_graph").OutputGraph, "install_global_unsafe", installing)


def _watch_limit(log: Any) -> None:
    def make(original: Any) -> Any:
        def exceeds(*args: Any, **kwargs: Any) -> Any:
            answer = original(*args, **kwargs)
            if log.is_listening:
                with log.guarding("the recompile limit"):
                    if answer[0]:
                        log.hit_the_limit(getattr(_module("config"), answer[1]))
            return answer

        return exceeds

    _replace(_module("convert_frame"), "exceeds_recompile_limit", make)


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


def source_of(placeholder: Any) -> str:
    """Such as `L['self']._parameters['weight']`."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    name = getattr(source, "name", "")
    return str(name() if callable(name) else name)


def about_error(error: BaseException) -> dict[str, Any]:
    """What one of the compiler's exceptions knows. `stack` is the user's, where it has one."""
    inner = getattr(error, "inner_exception", None)
    stack = getattr(error, "real_stack", None) or getattr(error.__cause__, "real_stack", None)
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return {
        "type": kinds[0],
        "is_the_compilers": type(error).__module__.startswith((DYNAMO, "torch._inductor")),
        "is_unsupported": "Unsupported" in kinds or "UserError" in kinds,
        "in_the_backend": "BackendCompilerFailed" in kinds,
        "kind": str(getattr(error, "gb_type", "")),
        "said": (f"{type(inner).__name__}: {inner}" if inner else str(error))[:3000],
        "stack": sites.own_of(stack),
        "whole_stack": sites.all_of(stack or traceback.extract_tb(error.__traceback__)),
        "inside": sites.site(stack[-1].filename, stack[-1].lineno or 0) if stack else None,
    }


def what_stops_compiling() -> str:
    """In words, if Dynamo will skip whatever is called now."""
    if _module("config").disable:
        return "TORCH_COMPILE_DISABLE, or torch._dynamo.config.disable"
    stance = getattr(getattr(_module("eval_frame"), "_stance", None), "stance", "default")
    if stance in ("force_eager", "eager_on_recompile"):
        return f"the stance {stance}"
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return f"the dispatch mode {type(modes[-1]).__name__.lstrip('_')}" if modes else ""


def backend_named(name: str) -> Any:
    return _module("backends.registry").lookup_backend(name)


def use_cache(folder: str) -> None:
    """Inductor's probes of the CPU say nothing of a model, and stay where they usually are."""
    usual = os.environ.get(CACHE_VARIABLE)
    os.environ[CACHE_VARIABLE] = folder

    def make(original: Any) -> Any:
        def check_build(*args: Any, **kwargs: Any) -> Any:
            os.environ.pop(CACHE_VARIABLE, None)
            os.environ.update({CACHE_VARIABLE: usual} if usual else {})
            try:
                return original(*args, **kwargs)
            finally:
                os.environ[CACHE_VARIABLE] = folder

        return check_build

    def share_probes() -> None:
        with contextlib.suppress(AttributeError):  # they are then made again
            _replace(sys.modules["torch._inductor.cpu_vec_isa"].VecISA, "check_build", make)

    after_import("torch._inductor.cpu_vec_isa", share_probes)


@contextlib.contextmanager
def noting_fixed_sizes(found: list[dict[str, Any]]) -> Iterator[None]:
    """While a model is traced, each line that fixes a symbolic size, or puts a guard on one."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes").ShapeEnv

    def line() -> sites.Site | None:
        traced = sites.own_of(torch._guards.TracingContext.extract_stack())
        return traced[0] if traced else sites.of_frame(sites.caller())

    def fixing(environment: Any, symbol: Any, value: Any, *_: Any) -> None:
        if value.is_Integer and symbol not in environment.replacements:
            sources = (source.name for source in environment.var_to_sources[symbol])
            names = [str(name() if callable(name) else name) for name in sources]
            found.append({"source": names[0], "sources": names, "size": int(value), "site": line()})

    def guarding(environment: Any, prefix: str, guard: Any, *_: Any) -> None:
        if len(found) < _MAX_GUARDS:
            found.append({"guard": str(guard)[:300], "site": line()})

    def noting(original: Any, note: Any) -> Any:
        def hooked(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):  # the finding then points at the call
                note(*args)
            return original(*args, **kwargs)

        return hooked

    with contextlib.ExitStack() as undo:
        for name, note in {"_set_replacement": fixing, "_log_guard": guarding}.items():
            if hasattr(shapes, name):
                undo.callback(setattr, shapes, name, getattr(shapes, name))
                setattr(shapes, name, noting(getattr(shapes, name), note))
        yield


def converter_of(model: Any, args: Any) -> Any:
    """torch's own, from TorchScript to an exported program. It has `convert` and `ts_graph`."""
    return importlib.import_module("torch._export.converter").TS2EPConverter(model, args)
