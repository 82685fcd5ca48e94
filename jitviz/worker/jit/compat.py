"""What differs between torch 1.0.1 and 2.16."""

from __future__ import annotations

import importlib
from typing import Any

import torch

_HOMES = {
    "script": "_script",
    "script_method": "_script",
    "interface": "_script",
    "trace": "_trace",
    "trace_module": "_trace",
    "load": "_serialization",
    "save": "_serialization",
    "freeze": "_freeze",
    "optimize_for_inference": "_freeze",
    "set_fusion_strategy": "_fuser",
    "fork": "_async",
    "wait": "_async",
}

# Before this, the node API cannot list a block's inputs or a node's schema.
HAS_NODE_API = hasattr(torch._C, "ModuleDict") and hasattr(torch._C.Node, "schema")

FUNCTION_TYPES = tuple(
    getattr(torch._C, name) for name in ("ScriptFunction", "Function") if hasattr(torch._C, name)
)


def home_of(name: str) -> Any:
    """The private module that defines `torch.jit.<name>`, or torch.jit before it was split."""
    try:
        return importlib.import_module("torch.jit." + _HOMES[name])
    except ImportError:
        return torch.jit


def jit(name: str) -> Any:
    """`torch.jit.<name>`, even on releases that removed the public name."""
    return getattr(torch.jit, name, None) or getattr(home_of(name), name)


def restore_public_names() -> list[str]:
    removed = [
        name for name in _HOMES if not hasattr(torch.jit, name) and hasattr(home_of(name), name)
    ]
    for name in removed:
        setattr(torch.jit, name, jit(name))
    return removed


def as_builtin(wrapper: Any, original: Any) -> Any:
    """Scripted code that calls the wrapper must still get torch's operator."""
    builtins = getattr(torch.jit, "_builtins", torch.jit)
    operator = builtins._find_builtin(original)
    if operator:
        builtins._register_builtin(wrapper, operator)
    return wrapper


def core_of(module: Any) -> Any:
    """The C++ module. In 1.0.1 a ScriptModule is its own."""
    return module if isinstance(module, torch._C.ScriptModule) else module._c


def address_of(compiled: Any) -> int:
    """The same for all the Python objects that stand for one C++ module."""
    return hash(compiled) if hasattr(torch._C.ScriptMethod, "owner") else id(compiled)


def class_name(core: Any) -> str:
    if hasattr(type(core), "_type"):
        return str(core._type()).rsplit(".", 1)[-1]
    return str(getattr(core, "name", "") or "ScriptModule").rsplit(".", 1)[-1]


def name_of(subject: Any) -> str:
    """What a person calls a module, function or file."""
    if isinstance(subject, FUNCTION_TYPES):
        return str(subject.name)
    if isinstance(subject, (torch.jit.ScriptModule, torch._C.ScriptModule)):
        core = core_of(subject)
        return type(core).__name__ if isinstance(core, torch.nn.Module) else class_name(core)
    if isinstance(getattr(subject, "__self__", None), torch.nn.Module):
        return name_of(subject.__self__)
    if isinstance(subject, str) or hasattr(subject, "__fspath__"):
        return str(subject).replace("\\", "/").rsplit("/", 1)[-1]
    return str(getattr(subject, "__name__", type(subject).__name__))


def example_args(example: Any) -> tuple[Any, ...]:
    """The arguments with which `trace` calls a model, given its example inputs."""
    if example is None:
        return ()
    return (example,) if isinstance(example, (torch.Tensor, dict)) else tuple(example)
