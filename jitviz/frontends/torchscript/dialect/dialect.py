"""TorchScript's dialect. It also reads the graphs of releases before 1.8, which come as text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitviz.frontends.torchscript.dialect.text import looks_like_ir, parse_text
from jitviz.graph.decoding import known_site, value_summary
from jitviz.graph.dialect import Dialect
from jitviz.record.graph import Block, Graph, Method, Module, Node, Value
from jitviz.record.value_summary import ValueSummary


class TorchScriptDialect(Dialect):
    def decode(self, data: dict[str, Any]) -> Graph:
        return _graph_from_texts(data) if "texts" in data else super().decode(data)

    def is_own_text(self, text: str) -> bool:
        return looks_like_ir(text)

    def parse(self, text: str, schemas_of: Callable[[str], Sequence[str]], name: str) -> Graph:
        return parse_text(text, schemas_of, name)


def _graph_from_texts(data: dict[str, Any]) -> Graph:
    methods: dict[str, Method] = {}
    attributes: dict[str, ValueSummary] = {}
    for name, text in data["texts"].items():
        parsed = parse_text(text["text"], lambda kind: data["schemas"].get(kind, ()))
        state = {attribute: value_summary(row) for attribute, row in text["state"]}
        attributes.update(state)
        methods.update({key: each for key, each in parsed.methods.items() if key != "forward"})
        methods[name] = _with_receiver(name, parsed.methods["forward"], text)
    trainable = tuple(name for name, value in attributes.items() if value.requires_grad)
    entries = {name: name for name in data["texts"]}
    root = Module(data["name"], {}, attributes, trainable, entries)
    return Graph(data["name"], data["origin"], methods, entries, (root,))


def _with_receiver(name: str, method: Method, text: dict[str, Any]) -> Method:
    """The first releases pass a module's tensors as last inputs. Read them from `self` instead."""
    values, params = list(method.values), list(method.body.params)
    if not params or not values[params[0]].type.startswith(("__torch__", "ClassType")):
        params.insert(0, len(values))
        values.append(Value("self", "Module"))
    reads = []
    for position, (attribute, _) in enumerate(reversed(text["state"])):
        reads.append(Node(position, "prim::GetAttr", (params[0],), (params.pop(),), name=attribute))

    def block(old: Block) -> Block:
        nodes = [
            node._replace(
                id=node.id + len(reads),
                blocks=tuple(map(block, node.blocks)),
                sites=tuple(map(known_site, stacks.get(node.id, ()))),
            )
            for node in old.nodes
        ]
        return old._replace(nodes=tuple(nodes))

    stacks = dict(enumerate(text["sites"]))
    body = block(method.body)
    return Method(name, tuple(values), Block(tuple(params), (*reads, *body.nodes), body.returns))
