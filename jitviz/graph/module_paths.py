"""The path of a node's module, as `named_modules()` gives it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from jitviz.graph.frames import Frame
from jitviz.record.graph import Graph, Node

_MAX_CONTAINERS = 3


def unfrozen(graph: Graph, graphs: Mapping[int, Graph]) -> Graph:
    """The graph that it was made from, which still has all the modules."""
    seen = {id(graph)}
    while (source := graphs.get(graph.provenance.source)) and id(source) not in seen:  # type: ignore[arg-type]
        graph = source
        seen.add(id(graph))
    return graph


def module_of(frame: Frame, node: Node, whole: Graph) -> str | None:
    """None in a function. `whole` is the graph before any freezing."""
    if not frame.graph.modules:
        return None
    return ".".join(filter(None, [frame.module_path, path_of_scope(node.scope, whole)]))


def path_of_scope(scope: Sequence[tuple[str, str]], whole: Graph) -> str:
    """An inlined node forgets each container that was looped over, and not called."""
    found = next(_paths(scope, whole, 0, 0), None) if whole.modules else None
    return ".".join((name for name, _ in scope) if found is None else found)


def _paths(
    scope: Sequence[tuple[str, str]], graph: Graph, at: int, skipped: int
) -> Iterator[list[str]]:
    if not scope:
        yield []
        return
    (name, class_name), children = scope[0], graph.modules[at].children
    if name in children and class_name in ("", graph.modules[children[name]].class_name):
        yield from ([name, *rest] for rest in _paths(scope[1:], graph, children[name], 0))
    for container, inner in children.items() if skipped < _MAX_CONTAINERS else ():
        if graph.modules[inner].class_name in ("ModuleList", "ModuleDict", "Sequential"):
            yield from ([container, *rest] for rest in _paths(scope, graph, inner, skipped + 1))
