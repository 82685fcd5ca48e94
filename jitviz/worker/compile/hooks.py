"""What jitviz asks of the private parts of Dynamo, Inductor and export, and its hooks on calls."""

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


def dynamo_module(name: str) -> Any:
    return importlib.import_module(f"{DYNAMO}.{name}")


def replace(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make(original)))


def hide_our_frames() -> None:
    """Or Dynamo would compile whichever function of ours runs after a graph break."""
    rules = dynamo_module("trace_rules")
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
    frames = dynamo_module("eval_frame")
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

    replace(frames._TorchDynamoContext, "__call__", make)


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

    replace(dynamo_module("eval_frame")._NullDecorator, "__call__", make)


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
    if dynamo_module("config").disable:
        return "TORCH_COMPILE_DISABLE, or torch._dynamo.config.disable"
    stance = getattr(getattr(dynamo_module("eval_frame"), "_stance", None), "stance", "default")
    if stance in ("force_eager", "eager_on_recompile"):
        return f"the stance {stance}"
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return f"the dispatch mode {type(modes[-1]).__name__.lstrip('_')}" if modes else ""


def backend_named(name: str) -> Any:
    return dynamo_module("backends.registry").lookup_backend(name)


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
            replace(sys.modules["torch._inductor.cpu_vec_isa"].VecISA, "check_build", make)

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
