"""Read an exported program: its graph, and which of its sizes are free."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .. import fx_graph
from ..checksums import Checksums
from ..describe import describe
from . import limits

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


def changes_its_state(program: Any) -> bool:
    """An export leaves a write to a buffer as it is, until its decompositions are run."""
    schemas = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
    writes = any(schema is not None and schema.is_mutable for schema in schemas)
    signature = program.graph_signature
    return bool(
        signature.buffers_to_mutate or (writes and (signature.buffers or program.constants))
    )


def guard_of(program: Any) -> Callable[[Any, Any], None]:
    """Is given args and kwargs, and raises where the program would before its first operation."""
    module = program.module()

    def guard(args: Any, kwargs: Any) -> None:
        if hasattr(module, "_guards_fn"):  # from torch 2.9
            in_order = {name: kwargs.get(name) for name in program.example_inputs[1]}
            module._guards_fn(*torch.utils._pytree.tree_leaves((args, in_order)))
        for hook in module._forward_pre_hooks.values():
            hook(module, args, kwargs)

    return guard


def complex_outputs(program: Any) -> list[int]:
    """Their positions among its tensors."""
    nodes = {node.name: node for node in program.graph.nodes}
    given = (nodes.get(name) for name in program.graph_signature.user_outputs if name is not None)
    examples: Any = (node and fx_graph.example_of(node) for node in given)
    return [at for at, each in enumerate(examples) if torch.is_tensor(each) and each.is_complex()]


def sizes_of(program: Any) -> list[list[Any]]:
    """For each input tensor, each axis: its size if that is fixed, or else its range."""
    ranges = {str(symbol): each for symbol, each in program.range_constraints.items()}

    def about(size: Any) -> Any:
        if str(size).isdigit():
            return int(str(size))
        own = ranges.get(str(size))
        ends = (str(own.lower), str(own.upper)) if own else ("", "")
        return [int(end) if end.isdigit() else None for end in ends]

    return [[*map(about, node.meta["val"].shape)] for node in limits.input_nodes(program)]
