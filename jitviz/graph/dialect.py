"""What a front end's graphs mean, beyond the vocabulary that all of them share.

That vocabulary is the record's Graph, with TorchScript's names for its few structural nodes:
prim::Constant, prim::GetAttr, prim::CallMethod, prim::CallFunction, prim::If and prim::Loop.
"""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from jitviz.common.large_graphs import building_in_bulk
from jitviz.errors import JitvizError
from jitviz.facts.registry import all_frontends, frontend_named
from jitviz.graph import decoding
from jitviz.record.graph import Graph

MAX_TEXT = 64 * 2**20


class Dialect:
    """The defaults suit a front end whose adapter sends nodes, and whose graphs have no text."""

    def decode(self, data: dict[str, Any]) -> Graph:
        """Make a Graph of what the front end's adapter sent."""
        return decoding.graph_from_nodes(data)

    def is_own_text(self, text: str) -> bool:
        return False

    def parse(self, text: str, schemas_of: Callable[[str], Sequence[str]], name: str) -> Graph:
        """`schemas_of` gives an operator's overloads."""
        raise JitvizError(f"{name} is no graph that jitviz can read.")


def dialect_of(frontend: str) -> Dialect:
    name = frontend_named(frontend).dialect
    dialect: Dialect = pkgutil.resolve_name(name)() if name else Dialect()
    return dialect


def dialect_of_text(text: str) -> Dialect | None:
    """An FX graph begins with `graph():`, as one of TorchScript may. So that is asked last."""
    dialects = map(dialect_of, reversed(list(all_frontends())))
    return next((each for each in dialects if each.is_own_text(text)), None)


@building_in_bulk()
def decoded_graph(frontend: str, data: dict[str, Any]) -> Graph:
    plain = dialect_of(frontend).decode(data)
    return dataclasses.replace(plain, frontend=frontend, provenance=decoding.provenance(data))
