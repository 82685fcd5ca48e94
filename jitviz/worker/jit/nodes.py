"""Run a copy of a graph, and say where one of its nodes was written."""

from __future__ import annotations

import functools
from typing import Any, Iterator

import torch

from .. import modes, sites
from . import compat
from .read_method import scope_of

IS_POSSIBLE = compat.HAS_NODE_API and hasattr(torch._C, "_create_function_from_graph")
UNOPTIMIZED = {"optimize": False} if "optimize" in modes.NAMES else {}


def method_of(model: Any, method: str) -> Any:
    is_module = isinstance(model, (torch.jit.ScriptModule, torch._C.ScriptModule))
    return compat.core_of(model)._get_method(method) if is_module else model


def inlined_graph(model: Any, method: str) -> Any:
    graph = method_of(model, method).graph.copy()
    torch._C._jit_pass_inline(graph)
    return graph


def runnable(model: Any, method: str, graph: Any = None) -> Any:
    """The method, or `graph` in its place, with a new executor.

    A model's own executor keeps its optimized plan, whatever the switch says.
    """
    function = method_of(model, method)
    if not IS_POSSIBLE:
        return function
    fresh = torch._C._create_function_from_graph(method, (graph or function.graph).copy())
    owner = [] if function is model else [compat.core_of(model)]
    return functools.partial(_call, fresh, function.schema.arguments, owner)


def _call(*given: Any, **kwargs: Any) -> Any:
    function, declared, owner, *args = given
    rest = declared[len(owner) + len(args) :]
    return function(*owner, *args, *[kwargs.get(each.name, each.default_value) for each in rest])


def returning(graph: Any, values: list[Any]) -> Any:
    """Make the graph return a tuple of these values."""
    for position in reversed(range(len(list(graph.outputs())))):
        graph.eraseOutput(position)
    packed = graph.appendNode(graph.create("prim::TupleConstruct", values))
    packed.output().setType(torch._C.TupleType([value.type() for value in values]))
    graph.registerOutput(packed.output())
    return graph


def walk(block: Any) -> Iterator[Any]:
    """Every node, each before those of its blocks. That is the order of the host's ids."""
    for node in block.nodes():
        yield node
        if not node.kind().startswith("aten::"):
            for inner in node.blocks():
                yield from walk(inner)


def operators(graph: Any) -> list[Any]:
    return [node for node in walk(graph) if not node.kind().startswith("prim::")]


def place_of(node: Any) -> dict[str, Any]:
    stack = sites.of_source_range(node.sourceRange())
    own = [site for site in stack if not site[3]]
    return {"site": next(iter(own or stack), None), "scope": scope_of(node), "name": node.kind()}
