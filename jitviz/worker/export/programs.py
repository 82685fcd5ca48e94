"""Read an exported program: its graph, and which of its sizes are free."""

from __future__ import annotations

from typing import Any

import torch

from .. import fx_graph
from ..checksums import Checksums
from ..describe import describe

_MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")


def graph_of(program: Any, name: str, origin: str) -> dict[str, Any]:
    signature, checksums = program.graph_signature, Checksums()
    specs = {spec.arg.name: spec for spec in signature.input_specs}
    state = {**program.constants, **program.state_dict}

    def about_input(node: Any) -> dict[str, Any] | None:
        spec = specs[node.name]
        if spec.kind.name == "TOKEN":
            return None
        if hasattr(spec.arg, "value"):  # the program takes only the example's
            return {"default": describe(spec.arg.value, contents=True)}
        if not spec.target:
            return {}
        real, is_parameter = state.get(spec.target), spec.kind.name == "PARAMETER"
        if not torch.is_tensor(real):
            return {"path": spec.target}
        _, value, _, *about = checksums.describe(real, [id(real)] if is_parameter else ())
        known = {"about": ["Tensor", *about], "value": value, "is_parameter": is_parameter}
        return dict(known, path=spec.target)

    graph = fx_graph.read(program.graph_module, about_input, fx_graph.exported_scope)
    names = {given.get("path", given["name"]): given["name"] for given in graph["inputs"]}
    results, graph["outputs"] = graph["outputs"], []
    for spec, result in zip(signature.output_specs, results):
        if spec.kind.name in _MUTATIONS:  # as the program's module does it
            arguments = [("self", names[spec.target]), ("src", result)]
            graph["nodes"].append({"kind": "aten::copy_", "arguments": arguments, "outputs": []})
        elif spec.kind.name != "TOKEN":
            graph["outputs"].append(result)
    return {"name": name, "origin": origin, "graphs": [graph], "steps": [{"graph": 0}]}


def class_name(program: Any) -> str:
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    roots = (str(kind) for stack in stacks for path, kind in stack.values() if not path)
    return next(roots, "program").rpartition(".")[2]


def sizes_of(program: Any) -> dict[str, list[Any]]:
    """For each input tensor, each axis: its size if that is fixed, or else its name and range."""
    ranges = {str(symbol): each for symbol, each in program.range_constraints.items()}

    def about(size: Any) -> Any:
        if str(size).isdigit():
            return int(str(size))
        own = ranges.get(str(size))
        limits = (str(own.lower), str(own.upper)) if own else ("", "")
        return [str(size), *(int(each) if each.isdigit() else None for each in limits)]

    given = program.graph_signature.user_inputs
    inputs = (
        node for node in program.graph.nodes if node.op == "placeholder" and node.name in given
    )
    examples = {node.name: fx_graph.example_of(node) for node in inputs}
    return {k: [*map(about, v.shape)] for k, v in examples.items() if torch.is_tensor(v)}
