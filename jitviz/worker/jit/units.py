"""Find the functions that a graph calls, without running any of torch's passes on them.

Inlining would do, but it optimizes each callee and caches that, which is part of the very stall
that is to be timed. So functions are looked up in their compilation unit instead.
"""

from __future__ import annotations

import weakref
from typing import Any, Iterator

import torch

from . import compat

_loaded: list[Any] = []


def remember(unit: Any, module: Any) -> None:
    """Note the unit that `module` was loaded into, for as long as the module lives."""
    _loaded.append(unit)
    weakref.finalize(module, _loaded.remove, unit).atexit = False


def python_unit() -> Any:
    return getattr(torch.jit, "_state", torch.jit)._python_cu


def unit_of(class_type: Any) -> Any:
    """The compilation unit that defines a module's class, if it is one that we know."""
    for unit in [python_unit(), *_loaded]:
        found = unit.get_class(str(class_type)) if hasattr(unit, "get_class") else None
        if found is not None and found == class_type:
            return unit
    return None


def graphs_of(root: Any) -> Iterator[tuple[str, Any]]:
    """Every graph once, with its module's path. Modules of one class share their graphs."""
    seen: dict[int, Any] = {}
    modules = [("", root)]
    for path, core in modules:
        prefix = path + ("." if path else "")
        modules += [(prefix + name, child) for name, child in torch._C.ModuleDict(core).items()]
        own = [core._get_method(name).graph for name in core._method_names()]
        for graph in with_callees(
            [each for each in own if id(each) not in seen], unit_of(core._type())
        ):
            if id(graph) not in seen:
                seen[id(graph)] = graph
                yield path or compat.class_name(core), graph


def with_callees(graphs: list[Any], unit: Any) -> list[Any]:
    """Those graphs, and those of all the functions that they call."""
    found = list(graphs)
    for graph in found:
        calls = graph.findAllNodes("prim::CallFunction") if unit else ()
        for function in (unit.find_function(str(next(each.inputs()).type())) for each in calls):
            if function is not None and not any(function.graph is other for other in found):
                found.append(function.graph)
    return found


def function_graph(unit: Any, call: Any) -> Any:
    """The graph that a prim::CallFunction runs, or None if torch will not show it."""
    function = next(call.inputs())
    found = unit.find_function(str(function.type())) if unit is not None else None
    if found is not None:
        return found.graph
    if function.node().hasAttribute("fallback") or not hasattr(torch._C.Graph, "createClone"):
        return None
    graph = torch._C.Graph()
    constant = graph.appendNode(graph.createClone(function.node(), lambda value: value))
    arguments = list(call.inputs())[1:]
    inputs = [constant.output()] + [graph.addInput().setType(old.type()) for old in arguments]
    mapped = iter(inputs)
    clone = graph.appendNode(graph.createClone(call, lambda value: next(mapped)))
    for output in clone.outputs():
        graph.registerOutput(output)
    torch._C._jit_pass_inline(graph)
    return None if graph.findNode("prim::CallFunction") else graph
