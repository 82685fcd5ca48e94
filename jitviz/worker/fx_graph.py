"""An FX graph, from torch.compile or torch.export, in the form that graph/fx.py reads."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import re
from typing import Any, Callable

import torch

from . import sites
from .describe import describe, dtype_name

_UNBACKED = re.compile(r"\b(u|zuf?|zf)\d")
_OPERATORS = {"truediv": "div", "floordiv": "floor_divide", "iadd": "add_", "imul": "mul_"}

Scope = Callable[[Any], Any]
"""Gives the (name, class) of each module that a node is in, outermost first."""


def example_of(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def own_sites(node: Any) -> list[sites.Site]:
    """Innermost first."""
    return list(_sites_in(node.meta.get("stack_trace") or ""))


def is_operation(node: Any) -> bool:
    return bool(node.op.startswith("call_")) and not is_a_size(example_of(node))


def operator_of(node: Any) -> str:
    if node.target is getattr:  # such as `x.T`
        return str(node.args[1])
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


def exported_scope(node: Any) -> list[list[str]]:
    found, above = [], ""
    for path, kind in (node.meta.get("nn_module_stack") or {}).values():
        if path and not path.startswith("_empty_nn_module_stack"):
            name = path[len(above) + 1 :] if path.startswith(above + ".") else path
            found.append([name, str(kind).rpartition(".")[2]])
            above = path
    return found


@functools.lru_cache(maxsize=4096)
def _sites_in(stack_trace: str) -> tuple[sites.Site, ...]:
    frames = [each for each in sites.quoted_in(stack_trace)[::-1] if not sites.is_ours(each[0])]
    return tuple(sites.site(*each) for each in frames if not sites.in_torch(each[0]))[:6]


def is_a_size(value: Any) -> bool:
    """A number that follows from the inputs' shapes. It is drawn as its formula."""
    if isinstance(value, torch.Size):
        return True
    return isinstance(value, (torch.SymInt, torch.SymBool)) and not _UNBACKED.search(str(value))


def hint(size: Any) -> Any:
    """A free size as it was in this call. `int()` would make torch guard on it."""
    return size if type(size) is int else size.node.hint


def read(module: Any, about_input: Callable[[Any], Any], scope: Scope) -> dict[str, Any]:
    """`int()` of a symbolic size would add a guard, so none is taken.

    `about_input` gives a placeholder's label, or the path of the attribute that it is. It gives
    None for one that is not to be drawn.
    """
    graph: dict[str, Any] = {"inputs": [], "nodes": [], "outputs": []}
    known: dict[Any, Any] = {}

    def argument(given: Any) -> Any:
        if isinstance(given, torch.fx.Node):
            return known[given]
        if isinstance(given, dict):
            given = list(given.values())
        if isinstance(given, (list, tuple)):
            return [argument(item) for item in given]
        if hasattr(given, "overloadpacket"):
            return {"operator": kind_of(given), "constant": ("object", kind_of(given))}
        return {"constant": _constant(given)}

    for node in module.graph.nodes:
        example = example_of(node)
        attribute = operator.attrgetter(node.target)(module) if node.op == "get_attr" else None
        if node.op == "output":
            graph["outputs"] = _flat(argument(node.args))
        elif isinstance(attribute, torch.fx.GraphModule):
            known[node] = {"body": read(attribute, lambda inner: {}, scope)}
        elif node.op == "get_attr" and not torch.is_tensor(attribute):
            known[node] = argument(type(attribute))
        elif node.op in ("placeholder", "get_attr"):
            more = {"path": node.target} if node.op == "get_attr" else about_input(node)
            about = _about(attribute if node.op == "get_attr" else example)
            if more is not None:
                graph["inputs"].append({"name": node.name, "about": about, **more})
            is_drawn = more is not None and not is_a_size(example)
            known[node] = node.name if is_drawn else {"constant": _constant(node)}
        elif node.op.startswith("call_") and is_a_pick(node) and type(known[node.args[0]]) is list:
            known[node] = known[node.args[0]][node.args[1]]
        else:
            given = (*node.args, *node.kwargs.values())
            names = (*("" for _ in node.args), *node.kwargs)
            outputs: list[Any] = []
            if operator_of(node) == "with_effects":  # its first result is a token
                example = (None, *example[1:])
            known[node] = _named(node, example, outputs, node.name)
            graph["nodes"].append(
                {
                    "kind": kind_of(node.target, node),
                    "arguments": [(name, argument(value)) for name, value in zip(names, given)],
                    "outputs": outputs,
                    "schema": _schema(node),
                    "sites": own_sites(node),
                    "scope": scope(node),
                }
            )
    return graph


def kind_of(target: Any, node: Any = None) -> str:
    name = operator_of(node) if node else target.overloadpacket.__name__
    return f"{getattr(target, 'namespace', 'aten')}::{name}"


def _named(node: Any, example: Any, outputs: list[Any], name: str) -> Any:
    """What stands for a result as an argument. Each value in it is added to `outputs`."""
    if isinstance(example, (list, tuple)) and not isinstance(example, torch.Size):
        picks = {user.args[1]: user for user in node.users if is_a_pick(user)} if node else {}
        return [
            _named(picks.get(at), item, outputs, picks[at].name if at in picks else f"{name}.{at}")
            for at, item in enumerate(example)
        ]
    if example is None or is_a_size(example):
        return {"constant": ("none",) if example is None else ("object", str(example))}
    outputs.append((name, _about(example)))
    return name


def is_a_pick(node: Any) -> bool:
    return (
        node.target is operator.getitem
        and type(node.args[1]) is int
        and isinstance(node.args[0], torch.fx.Node)
    )


def _flat(given: Any) -> list[Any]:
    return [leaf for item in given for leaf in _flat(item)] if isinstance(given, list) else [given]


def _about(example: Any) -> list[Any]:
    if not torch.is_tensor(example):
        return ["number"]
    shape = [size if type(size) is int else str(size) for size in example.shape]
    return ["Tensor", dtype_name(example.dtype), shape, str(example.device), example.requires_grad]


def _constant(given: Any) -> Any:
    if isinstance(given, torch.fx.Node):
        example = example_of(given)
        return "object", str(example) if is_a_size(example) else given.name
    if isinstance(given, (list, tuple)):
        return "list", len(given), [_constant(each) for each in given[:16]]
    if isinstance(given, slice):
        parts = [_constant(each) for each in (given.start, given.stop, given.step)]
        return "object", re.sub(
            r"(.*:.*):$", r"\1", ":".join(str(p[1]) if p[1:] else "" for p in parts)
        )
    if given is Ellipsis or isinstance(given, (torch.dtype, torch.layout, torch.memory_format)):
        return "object", str(given).replace("torch.", "").replace("Ellipsis", "...")
    return describe(given, contents=True)


def _schema(node: Any) -> str:
    """One with this node's arguments, in its order, for their names and defaults."""
    declared = _declared(node.target, operator_of(node), len(node.args))
    by_position = [*declared.values()][: len(node.args)]
    by_position += [f"Any arg{at}" for at in range(len(by_position), len(node.args))]
    by_name = [declared.get(name, f"Any {name}") for name in node.kwargs]
    return f"{operator_of(node)}({', '.join([*by_position, *by_name])})"


@functools.lru_cache(maxsize=1024)
def _declared(target: Any, name: str, count: int) -> dict[str, str]:
    if inspect.isfunction(inspect.unwrap(target)):  # a wrapper of a builtin has no signature
        given = inspect.signature(target).parameters.values()
        named = [each for each in given if each.kind is not each.VAR_POSITIONAL]
        if named and len(named) == len(given):
            return {p.name: _spelled(p.name, p.default is not p.empty, p.default) for p in named}
    schemas = [target._schema] if hasattr(target, "_schema") else []
    with contextlib.suppress(RuntimeError):  # it is no operator's name
        schemas += torch._C._jit_get_schemas_for_operator(f"aten::{_OPERATORS.get(name, name)}")
    fitting = (s for s in schemas if sum(not a.kwarg_only for a in s.arguments) >= count)
    arguments: Any = next((each.arguments for each in fitting), [])
    return {
        a.name: _spelled(a.name, a.has_default_value(), a.default_value, _is_written(a))
        for a in arguments
    }


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def _spelled(name: str, has_default: bool, default: Any, is_written: bool = False) -> str:
    default = f'"{default}"' if isinstance(default, str) and default.isidentifier() else default
    is_plain = has_default and (
        isinstance(default, (bool, int, float, list)) or str(default)[0:1] == '"'
    )
    return f"{'Tensor(a!)' if is_written else 'Any'} {name}" + (f"={default}" if is_plain else "")
