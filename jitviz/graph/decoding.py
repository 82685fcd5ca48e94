"""The worker's plain data as the record's types."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from jitviz.graph.notebook_cells import in_its_cell
from jitviz.record.graph import Block, Graph, Method, Module, Node, Provenance, Site, Value
from jitviz.record.value_summary import ValueSummary


def value_summary(row: Any) -> ValueSummary:
    plain = ValueSummary(*row)
    shape = None if plain.shape is None else tuple(plain.shape)
    return plain._replace(items=tuple(map(value_summary, plain.items)), shape=shape)


def site(row: Any) -> Site | None:
    return known_site(row) if row else None


def known_site(row: Any) -> Site:
    return in_its_cell(Site(*row))


def provenance(data: dict[str, Any]) -> Provenance:
    seen = data.get("provenance") or {}
    return Provenance(
        tuple(seen.get("steps", ())),
        seen.get("source"),
        seen.get("traced_in_training"),
        tuple((known_site(row), text) for row, text in seen.get("tracer_warnings", ())),
    )


def graph_from_nodes(data: dict[str, Any]) -> Graph:
    modules = tuple(
        Module(
            module["class_name"],
            module["children"],
            {name: value_summary(row) for name, row in module["attributes"].items()},
            tuple(module["parameters"]),
            module["methods"],
        )
        for module in data["modules"]
    )
    site_of = functools.cache(known_site)
    methods = {key: _method(method, site_of) for key, method in data["methods"].items()}
    return Graph(data["name"], data["origin"], methods, data["entries"], modules)


def _method(data: dict[str, Any], site_of: Callable[[Any], Site]) -> Method:
    stacks = [tuple([site_of(tuple(row)) for row in stack]) for stack in data["sites"]]
    ids = itertools.count()

    def block(row: Any) -> Block:
        params, nodes, returns = row
        return Block(tuple(params), tuple([node(*each) for each in nodes]), tuple(returns))

    def node(kind: str, inputs: Any, outputs: Any, blocks: Any, extra: dict[str, Any]) -> Node:
        return Node(
            next(ids),
            kind,
            tuple(inputs),
            tuple(outputs),
            tuple([block(each) for each in blocks]),
            extra.get("schema", ""),
            extra.get("name", ""),
            value_summary(extra["constant"]) if "constant" in extra else None,
            extra.get("callee", ""),
            stacks[extra["sites"]] if "sites" in extra else (),
            tuple(map(tuple, extra.get("scope", ()))),
        )

    body = block(data["body"])
    defaults = {
        body.params[position]: value_summary(row) for position, row in data.get("defaults", ())
    }
    return Method(data["name"], tuple(map(_value, data["values"])), body, defaults)


def _value(row: Any) -> Value:
    value = Value(*row)
    return value if value.shape is None else value._replace(shape=tuple(value.shape))
