"""Where a function's values come from."""

from __future__ import annotations

import ast

from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import names_in, nodes_in, parameters_of

_NOT_VALUES = ("shape", "size", "dim", "ndim", "dtype", "device")


def sources_of(spot: Spot, nodes: list[ast.expr]) -> list[ast.stmt]:
    """The earlier statements of its function that these depend on, the nearest first."""
    wanted, found = {name for node in nodes for name in names_in(node)} - {"self"}, []
    for statement in reversed(nodes_in(spot.function, ast.stmt)[1:]):
        own = spot.at(statement).header
        targets = [node for node in own if isinstance(getattr(node, "ctx", None), ast.Store)]
        is_earlier = statement.lineno < spot.statement.lineno
        if is_earlier and any(names_in(target) & wanted for target in targets):
            found.append(statement)
            wanted |= {name for node in own for name in names_in(node)} - {"self"}
    return found


def reads_an_inputs_values(spot: Spot, nodes: list[ast.expr]) -> bool:
    """False if only the sizes of the function's arguments bear on them."""
    given = {arg.arg for arg, _ in parameters_of(spot.function)} if spot.function else set()
    earlier = (node for statement in sources_of(spot, nodes) for node in spot.at(statement).header)
    names = (name for node in (*nodes, *earlier) for name in nodes_in(node, ast.Name))
    return any(
        name.id in given and getattr(spot.source.parent(name), "attr", "") not in _NOT_VALUES
        for name in names
    )
