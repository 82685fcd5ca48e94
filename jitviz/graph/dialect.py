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
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.flow import Flow
from jitviz.graph.frames import Frame
from jitviz.record.graph import Graph

MAX_TEXT = 64 * 2**20


class Dialect:
    """The defaults suit a front end whose adapter sends nodes, and whose graphs have no text."""

    flow: type[Flow] = Flow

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


def flow_through(root: Frame, assumptions: Assumptions) -> Flow:
    return dialect_of(root.graph.frontend).flow(root, assumptions)


def dialect_of_text(text: str) -> Dialect | None:
    dialects = map(dialect_of, all_frontends())
    return next((each for each in dialects if each.is_own_text(text)), None)


@building_in_bulk()
def decoded_graph(frontend: str, data: dict[str, Any]) -> Graph:
    plain = dialect_of(frontend).decode(data)
    return dataclasses.replace(plain, frontend=frontend, provenance=decoding.provenance(data))
