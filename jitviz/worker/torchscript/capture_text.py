"""Graphs from torch releases with too poor a node API: their text, for the host to parse."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from .. import sites
from ..describe import describe
from ..jit import compat


def capture_as_text(name: str, origin: str, compiled: Any) -> dict[str, Any]:
    if hasattr(type(compiled), "_method_names"):
        names = sorted(compiled._method_names(), key=lambda name: (name != "forward", name))
        methods = {name: compiled._get_method(name) for name in names}
    else:
        methods = {"forward": compiled}
    texts = {name: _method(method, compiled) for name, method in methods.items()}
    kinds = {kind for text in texts.values() for kind in re.findall(r"\w+::\w+", text["text"])}
    schemas = {kind: schemas_of(kind) for kind in kinds}
    return {"name": name, "origin": origin, "texts": texts, "schemas": schemas}


@functools.lru_cache(maxsize=None)
def schemas_of(kind: str) -> list[str]:
    """Every overload of an operator, as text."""
    if not re.fullmatch(r"[a-z_]\w*::\w+", kind, re.ASCII):
        return []
    return [_schema_text(schema) for schema in torch._C._jit_get_schemas_for_operator(kind)]


def _schema_text(schema: Any) -> str:
    if "::" in str(schema):
        return str(schema)
    arguments = ", ".join(
        f"{str(argument.type).replace(' ', '')} {argument.name}" for argument in schema.arguments
    )
    return f"{schema.name}({arguments})"


def _method(method: Any, owner: Any) -> dict[str, Any]:
    graph = getattr(method, "graph", method)
    if "prim::Call" in str(graph):
        graph = graph.copy()
        torch._C._jit_pass_inline(graph)
    # Here a module's tensors are extra inputs at the end.
    lifted = getattr(method, "params", None) or getattr(method, "initial_ivalues", list)
    names = dict(_tensor_names(owner, "")) if hasattr(type(owner), "_get_parameters") else {}
    state = [
        [names.get(id(value), f"attribute{position}"), describe(value)]
        for position, value in enumerate(lifted())
    ]
    return {"text": str(graph), "state": state, "sites": list(_sites(graph))}


def _tensor_names(core: Any, prefix: str) -> Any:
    for name, tensor, *_ in core._get_parameters():
        yield id(tensor), prefix + name
    for name, child in core._get_modules():
        yield from _tensor_names(compat.core_of(child), f"{prefix}{name}.")


def _sites(block: Any) -> Any:
    for node in block.nodes():
        text = node.sourceRange() if hasattr(node, "sourceRange") else node.getSourceLocation()
        yield sites.of_source_range(text or "")
        for inner in node.blocks():
            yield from _sites(inner)
