"""Send what compiled code asks of CUDA to another device. No wrapper of Python's reaches that."""

from __future__ import annotations

from typing import Any

import torch

from ..jit import compat, nodes, units
from .python_layer import is_cuda


def redirect(compiled: Any, device: str) -> None:
    """In place, before its first call."""
    if not compat.HAS_NODE_API:
        return
    if isinstance(compiled, compat.FUNCTION_TYPES):
        graphs = units.with_callees([compiled.graph], units.python_unit())
    elif isinstance(compiled, torch.jit.ScriptModule):
        graphs = [graph for _, graph in units.graphs_of(compat.core_of(compiled))]
        for module in compiled.modules():
            _redirect_attributes(compat.core_of(module), device)
    else:
        return
    for graph in graphs:
        for node in list(nodes.walk(graph)):
            _redirect_node(graph, node, torch.device(device))


def _redirect_attributes(core: Any, device: str) -> None:
    graphs = (core._get_method(name).graph for name in core._method_names())
    for name in {
        node.s("name") for graph in graphs for node in graph.findAllNodes("prim::GetAttr")
    }:
        value = core.getattr(name) if core.hasattr(name) else None
        if is_cuda(value):
            core.setattr(name, device if isinstance(value, str) else torch.device(device))


def _redirect_node(graph: Any, node: Any, device: Any) -> None:
    if node.kind() == "aten::cuda":
        with graph.insert_point_guard(node):
            moved = graph.insert("aten::to", [node.input(), graph.insertConstant(device)])
        node.output().replaceAllUsesWith(moved)
        node.destroy()
        return
    if node.kind() == "prim::is_cuda" and device.type == "meta":
        with graph.insert_point_guard(node):
            node.output().replaceAllUsesWith(graph.insert("prim::is_meta", [node.input()]))
        node.destroy()
        return
    # The text "cuda" may be compared or printed too, so it is replaced only where it is a device.
    is_made = node.kind() == "aten::device" and is_cuda(next(node.inputs()).toIValue())
    is_constant = node.kind() == "prim::Constant" and str(node.output().type()) == "Device"
    if is_made or (is_constant and is_cuda(node.output().toIValue())):
        with graph.insert_point_guard(node):
            node.output().replaceAllUsesWith(graph.insertConstant(device))
        node.destroy()
