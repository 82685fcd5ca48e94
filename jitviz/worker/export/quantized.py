"""A quantized model rounds to steps, and two runtimes may round a value at the edge apart."""

from __future__ import annotations

from typing import Any, Iterable

import torch

from ..compare.compare import Outcome
from ..compare.state import modules_of
from ..jit import nodes

# As shares of a step. With these, the comparison allows one step in up to 1% of the values.
_LARGEST, _MEAN = 0.11, 1 / 400


def is_quantized(model: Any) -> bool:
    if isinstance(model, torch.jit.ScriptModule):
        graph = nodes.inlined_graph(model, "forward")
        return any(node.kind().startswith("quantized::") for node in nodes.walk(graph))
    return any(".quantized" in type(module).__module__ for _, module in modules_of(model))


def allow_for_steps(outcomes: Iterable[Outcome | None]) -> float:
    """Give each the rounding of the steps that its outputs are seen to have. Gives the largest."""
    own = [outcome for outcome in outcomes if outcome and "result" in outcome]
    seen: dict[str, list[Any]] = {}
    for leaf in (leaf for outcome in own for leaf in outcome["result"]):
        if "float" in leaf.get("dtype", "") and leaf["values"] is not None:
            seen.setdefault(leaf["path"], []).append(leaf["values"].reshape(-1))
    gaps = {path: torch.cat(parts).unique().diff() for path, parts in seen.items()}
    steps = {path: float(gap.min()) for path, gap in gaps.items() if len(gap) > 1}
    for outcome in own:
        outcome["rounding"] = {p: (_LARGEST * step, _MEAN * step) for p, step in steps.items()}
    return max(steps.values(), default=0.0)
