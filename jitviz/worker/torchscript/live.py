"""Compile and read a model that lives in the user's own process.

Nothing here warms a compiled model up, and every module is left as it was found.
"""

from __future__ import annotations

import contextlib
import inspect
import warnings
from typing import Any, Iterator

import torch

from .. import modes
from ..compare import values
from ..compare.state import left_as_found
from ..describe import describe, detached_copy, map_tensors
from ..jit import compat
from . import tracing
from .capture import Capture

name_of = compat.name_of


def kind_of(target: Any) -> str | None:
    if isinstance(target, torch._C.ScriptMethod):
        return "method"
    if isinstance(target, (torch.jit.ScriptModule, *compat.FUNCTION_TYPES)):
        return "compiled"
    if isinstance(target, torch.nn.Module):
        return "module"
    if inspect.isfunction(target):
        return "function"
    return "graph" if isinstance(target, torch._C.Graph) else None


def is_exported(target: Any) -> bool:
    return isinstance(target, getattr(getattr(torch, "export", None), "ExportedProgram", ()))


def is_lazy(module: Any) -> bool:
    return any(map(torch.nn.parameter.is_lazy, module.parameters()))


def is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, torch.nn.Module)


def defaults_as_code() -> list[str]:
    """What this process has changed of torch's defaults, as lines that do the same in another."""
    cudnn, dtype = torch.backends.cudnn, torch.get_default_dtype()
    changes = {
        f"torch.set_default_dtype({dtype})": dtype != torch.float32,
        "torch.set_grad_enabled(False)": not torch.is_grad_enabled(),
        "torch.backends.cudnn.benchmark = True": cudnn.benchmark,
        "torch.backends.cudnn.deterministic = True": cudnn.deterministic,
        "torch.backends.cudnn.enabled = False": not cudnn.enabled,
    }
    return [f"import torch\n{line}\n" for line, is_changed in changes.items() if is_changed]


def call_modes() -> tuple[str, tuple[tuple[str, str], ...]]:
    """The grad mode, and the device and dtype of each autocast region."""
    return modes.current()["grad"], tuple((at, str(dtype)) for at, dtype in modes.autocasts())


def kind_of_inputs(args: Any, kwargs: Any) -> str:
    """The same for two calls that differ only in the numbers of their tensors."""
    leaves = (leaf for _, leaf in values.leaves((args, kwargs)))
    plain = (bool, int, float, str)
    return repr([leaf if isinstance(leaf, plain) else describe(leaf) for leaf in leaves])


def is_being_compiled() -> bool:
    return bool(getattr(torch, "compiler", None) and torch.compiler.is_compiling())


def detached(given: Any) -> Any:
    return map_tensors(given, detached_copy)


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def read(target: Any, origin: str, first_method: str) -> dict[str, Any]:
    if isinstance(target, torch._C.Graph):
        return Capture("graph", origin).read(target)
    is_module = isinstance(target, torch.jit.ScriptModule)
    if isinstance(target, torch.jit.TracedModule):
        origin = "trace"
    graph = Capture(name_of(target), origin).read(compat.core_of(target) if is_module else target)
    graph["entries"] = dict(sorted(graph["entries"].items(), key=lambda e: e[0] != first_method))
    return graph


def read_plan(compiled: Any) -> dict[str, Any] | None:
    """What the executor has made of a function or a module's forward, or None if nothing yet.

    Asking makes torch set up that executor, as a first call would, so it waits until it is wanted.
    """
    is_module = isinstance(compiled, torch.jit.ScriptModule)
    core: Any = compat.core_of(compiled) if is_module else None
    try:
        state = (core if is_module else compiled).get_debug_state()
    except RuntimeError:  # torch asserts that there is a plan
        return None
    plans = list(state.execution_plans.values())  # they are valid only while `state` is
    if not plans:
        return None
    function = core._get_method("forward") if is_module else compiled
    return Capture(name_of(compiled), "plan").read_plan(plans[-1].graph, function, core)


def describe_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[Any, ...]]:
    return [describe(value) for value in (*args, *kwargs.values())]


def script(module: Any) -> Any:
    with left_untouched(module):
        return compat.jit("script")(module)


def by_position(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    if bound.kwargs:
        raise TypeError(f"a trace takes inputs by position, and so not {', '.join(bound.kwargs)}")
    return bound.args


def trace(
    module: Any, args: Any, kwargs: dict[str, Any], wanted: dict[str, Any]
) -> tuple[Any, Any]:
    """Unchecked, since the check would call the trace. It gives the provenance too."""
    with left_untouched(module), tracing.watched(module, wanted) as seen:
        inputs = map_tensors(by_position(module, args, kwargs), detached_copy)
        traced = compat.jit("trace")(module, inputs, check_trace=False, strict=False)
    return traced, dict(seen, steps=["trace"])


@contextlib.contextmanager
def left_untouched(module: Any) -> Iterator[None]:
    """For the user's own module, in the user's own process."""
    with left_as_found(module, with_parameters=True), without_deprecations():
        yield


@contextlib.contextmanager
def without_deprecations() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*torch\.jit\..*(deprecated|not supported)")
        yield
