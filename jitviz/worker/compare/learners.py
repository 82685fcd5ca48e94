"""The tensors that a backward pass from a result gives a gradient, named alike in two runs."""

from __future__ import annotations

from typing import Any

from . import values

_MAX_GRAPH_NODES = 50_000


def learners_of(module: Any, returned: Any) -> dict[str, Any]:
    pending = [getattr(part, "grad_fn", None) for _, part in values.parts(returned)]
    visited: set[Any] = set()
    while pending and len(visited) < _MAX_GRAPH_NODES:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    names = {} if module is None else {id(p): name for name, p in module.named_parameters()}
    found: dict[str, list[Any]] = {}
    for leaf in (node.variable for node in visited if hasattr(node, "variable")):
        # The two graphs have their leaves in other orders, so a nameless one goes by its values.
        described = (
            f"a tensor of shape {list(leaf.shape)} (its sum is "
            f"{float(leaf.detach().real.sum()):.4g})"
        )
        found.setdefault(names.get(id(leaf), described), []).append(leaf)
    return {name: own[0] for name, own in sorted(found.items()) if len(own) == 1}
