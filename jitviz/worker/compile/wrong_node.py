"""Find the first operation of an FX graph that a backend gets wrong or fails on, by bisection."""

from __future__ import annotations

import copy
from typing import Any, Callable

import torch

from .. import fx_graph
from ..compare.compare import difference
from ..compare.outcome import outcome_of
from . import hooks


def checking(
    module: Any,
    compile_it: Callable[[], Any],
    backend: str,
    is_due: Callable[[], bool],
    report: Callable[[Any], None],
) -> Any:
    """The compiled graph, which in the call that is due is first held against the plain one."""
    graph, failure = copy.deepcopy(module.graph), None
    try:
        compiled = compile_it()
    except Exception as error:
        if not hooks.about_error(error)["in_the_backend"]:  # such as Dynamo starting over
            raise
        failure = error  # the search needs real inputs, which come only with the call

    def made(*inputs: Any) -> Any:
        if failure is not None:
            raise failure
        return compiled(*inputs)

    def run(*inputs: Any) -> Any:
        if is_due() and _differs(torch.fx.GraphModule(module, graph), made, inputs):
            report(_first_wrong(module, graph, inputs, backend))
        return made(*inputs)

    return run


def _differs(plain: Any, other: Any, inputs: Any) -> bool:
    mine, theirs = outcome_of(other, inputs, {}), outcome_of(plain, inputs, {})
    if "error" in mine or "error" in theirs:
        return "error" not in theirs
    return difference(mine["result"], theirs["result"], ("dtype", "values"), rounds=True)


def _first_wrong(module: Any, graph: Any, inputs: Any, backend: str) -> Any:
    def is_wrong(node: Any) -> bool:
        def compile_and_call(*given: Any) -> Any:
            return hooks.backend_named(backend)(_up_to(module, graph, node), list(given))(*given)

        return _differs(_up_to(module, graph, node), compile_and_call, inputs)

    nodes = [each for each in graph.nodes if fx_graph.is_operation(each)]
    nodes = [each for each in nodes if torch.is_tensor(fx_graph.example_of(each))]
    right, wrong = -1, len(nodes)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (right, middle) if is_wrong(nodes[middle]) else (middle, wrong)
    return nodes[wrong] if wrong < len(nodes) else None


def _up_to(module: Any, graph: Any, last: Any) -> Any:
    """It returns that node's value, and what later nodes use of the earlier ones."""
    part, copies, is_past = torch.fx.Graph(), {}, False  # type: ignore[var-annotated]
    for node in graph.nodes:
        if node.op == "placeholder" or not is_past:
            copies[node] = part.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        is_past = is_past or node is last
    live = [
        copy
        for node, copy in copies.items()
        if node.op != "placeholder" and torch.is_tensor(fx_graph.example_of(node))
        if node is last or any(user not in copies for user in node.users)
    ]
    part.output(tuple(live))
    return torch.fx.GraphModule(module, part)
