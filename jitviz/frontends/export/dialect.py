"""The dialect of torch.compile and torch.export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitviz.frontends.export import text as fx_text
from jitviz.graph.dialect import Dialect
from jitviz.graph.fx import graph_from_steps
from jitviz.record.graph import Graph


class FxDialect(Dialect):
    def decode(self, data: dict[str, Any]) -> Graph:
        """A graph that ran many times is sent once."""
        steps = (
            {**step, "graph": data["graphs"][step["graph"]]} if "graph" in step else step
            for step in data["steps"]
        )
        more = {"conditions": data.get("conditions", {}), "warnings": (*data.get("warnings", ()),)}
        return graph_from_steps(data["name"], data["origin"], steps, **more)

    def is_own_text(self, text: str) -> bool:
        return fx_text.looks_like_fx(text)

    def parse(self, text: str, schemas_of: Callable[[str], Sequence[str]], name: str) -> Graph:
        return fx_text.parse_text(text, schemas_of, name)
