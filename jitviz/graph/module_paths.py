"""The path of a node's module, as `named_modules()` gives it."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from jitviz.graph.frames import Frame, Place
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
    names = tuple(name for name, _ in scope)
    return ".".join(_from_constants(names, whole) if found is None else found)


def modules_before_saving(loaded: Graph, live: Graph, method: str) -> dict[Place, str]:
    """Saving a frozen model loses its modules. Like operators on a line keep their order."""
    paths: dict[object, list[str]] = defaultdict(list)
    for frame, node in Frame.root(live, method).walk():
        paths[node.kind, node.sites[:1]].append(module_of(frame, node, live) or "")
    places: dict[object, list[Place]] = defaultdict(list)
    for frame, node in Frame.root(loaded, method).walk():
        places[node.kind, node.sites[:1]].append(frame.place(node))
    alike = (key for key in places if len(places[key]) == len(paths[key]))
    return {
        place: path for key in alike for place, path in zip(places[key], paths[key], strict=True)
    }


@functools.lru_cache(maxsize=1)
def _frozen_paths(graph: Graph) -> dict[tuple[str, ...], set[tuple[str, ...]]]:
    """From constants such as `self.layers.1.weight`, by each way of forgetting containers."""
    found = defaultdict(set)
    values = (value for method in graph.methods.values() for value in method.values)
    for steps in {tuple(v.name.split(".")[1:-1]) for v in values if v.name.startswith("self.")}:
        for path in (steps[:end] for end in range(1, len(steps) + 1)):
            choices = [
                ((name,), ()) if following.isdecimal() else ((name,),)
                for name, following in zip(path, (*path[1:], ""), strict=True)
            ]
            for kept in itertools.islice(itertools.product(*choices), 2**_MAX_CONTAINERS):
                found[sum(kept, ())].add(path)
    return found


def _from_constants(names: tuple[str, ...], graph: Graph) -> tuple[str, ...]:
    """Where all that is left of the modules is the names of their weights."""
    for end in range(len(names), 0, -1):
        paths = _frozen_paths(graph).get(names[:end], ())
        if len(paths) == 1:
            return (*next(iter(paths)), *names[end:])
    return names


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
