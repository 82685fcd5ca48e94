"""Name the pass of the optimizer, of freezing or of optimize_for_inference that does harm."""

from __future__ import annotations

import collections
import contextlib
import time
from typing import Any, Callable, Iterator

import torch

from ..jit import compat, nodes

# As torch runs them, each under the name that follows `torch._C._jit_pass_`.
OPTIMIZER = (
    "constant_propagation",
    "cse",
    "constant_pooling",
    "peephole",
    "loop_unrolling",
    "remove_mutation",
    "batch_mm",
)
FREEZE = (
    "concat_frozen_linear",
    "fold_frozen_conv_bn",
    "fold_frozen_conv_add_or_sub",
    "fold_frozen_conv_mul_or_div",
    "fold_frozen_linear_bn",
)
FOR_INFERENCE = (
    *FREEZE,
    "fuse_frozen_conv_add_relu",
    "convert_frozen_ops_to_mkldnn",
    "transpose_frozen_linear",
)
_BISECTION_SECONDS = 10.0


def in_freezing(
    model: Any, method: str, stage: str, goes_wrong: Callable[[Any], bool]
) -> dict[str, Any] | None:
    """Freeze `model` again, a pass at a time. `goes_wrong` is given the module after each."""
    kept = [] if method == "forward" else [method]
    frozen = torch.jit._recursive.wrap_cpp_module(
        torch._C._freeze_module(compat.core_of(model), kept)
    )
    if goes_wrong(frozen):
        return {"kind": "pass", "name": "freeze_module"}
    names = FREEZE if stage == "freeze" else FOR_INFERENCE
    return first_bad(nodes.method_of(frozen, method).graph, names, lambda: goes_wrong(frozen))


def first_bad(
    graph: Any, names: tuple[str, ...], goes_wrong: Callable[[], bool]
) -> dict[str, Any] | None:
    """Apply them in turn. The place is that of the first operator which the bad one removed."""
    for name in names:
        apply = getattr(torch._C, "_jit_pass_" + name, None)
        if apply is None:
            continue
        before = [nodes.place_of(node) for node in nodes.operators(graph)]
        apply(graph)
        if goes_wrong():
            left = collections.Counter(repr(nodes.place_of(n)) for n in nodes.operators(graph))
            for place in before:
                left[repr(place)] -= 1
                if left[repr(place)] < 0:
                    return dict(place, kind="pass", name=name, was=place["name"])
            return {"kind": "pass", "name": name}
    return None


def first_bad_node(graph: Any, goes_wrong: Callable[[Any], bool]) -> dict[str, Any] | None:
    """Bisect for the shortest start of the graph that goes wrong once it is optimized."""
    ends = [at for at, node in enumerate(graph.nodes()) if _makes_a_tensor(node)]
    give_up = time.perf_counter() + _BISECTION_SECONDS
    right, wrong = -1, len(ends) - 1
    with _differentiating_single_nodes():
        if not ends or not goes_wrong(_start_of(graph, ends[wrong])):
            return None
        while wrong - right > 1:
            if time.perf_counter() > give_up:
                return None
            middle = (right + wrong) // 2
            is_wrong = goes_wrong(_start_of(graph, ends[middle]))
            right, wrong = (right, middle) if is_wrong else (middle, wrong)
    return dict(nodes.place_of(list(graph.nodes())[ends[wrong]]), kind="optimized")


def _makes_a_tensor(node: Any) -> bool:
    is_work = node.kind() not in ("prim::Constant", "prim::GetAttr")
    return is_work and any(map(_is_tensor, node.outputs()))


def _is_tensor(value: Any) -> bool:
    return bool(value.type().kind() == "TensorType")


def _start_of(graph: Any, end: int) -> Any:
    """Up to that node. It returns the tensors that the rest would have used."""
    start = graph.copy()
    all_nodes = list(start.nodes())
    last = all_nodes[end]
    made = (node for node in all_nodes[: end + 1] if _makes_a_tensor(node))
    live = [
        value
        for node in made
        for value in filter(_is_tensor, node.outputs())
        if node is last or any(use.user.isAfter(last) for use in value.uses())
    ]
    nodes.returning(start, live)
    for node in reversed(all_nodes[end + 1 :]):
        node.destroy()
    return start


@contextlib.contextmanager
def _differentiating_single_nodes() -> Iterator[None]:
    """Otherwise torch leaves a lone node to autograd, and the node after it would be blamed."""
    torch._C._debug_set_autodiff_subgraph_inlining(False)
    try:
        yield
    finally:
        torch._C._debug_set_autodiff_subgraph_inlining(True)
