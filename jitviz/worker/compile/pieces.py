"""The graphs that one call of a compiled function ran, in order, with the breaks between them."""

from __future__ import annotations

import re
import sys
from typing import Any

import torch

from .. import fx_graph, modes
from . import guard_text, hooks

MAX_PIECES = 1000
"""Of one call. A break in a loop can make any number."""


class Piece:
    """What Dynamo made of one frame: a graph, the break that ends it, or both."""

    def __init__(self, module: str | None, owner: Any) -> None:
        self.module = module
        """The path of the module whose frame it was traced in. It serves all that are like it."""
        self.breaks: list[dict[str, Any]] = []
        self.graph: dict[str, Any] | None = None
        self.has_operations = False
        self.conditions = {
            "grad mode": modes.current()["grad"],
            "autocast": ", ".join(f"{at} {str(d)[6:]}" for at, d in modes.autocasts()) or "off",
        }
        self._kind = type(owner) if module else None

    def read(self, module: Any, scope: fx_graph.Scope) -> None:
        self.graph = fx_graph.read(module, self._about_input, scope)

    def running_module(self) -> int | None:
        """Its id. Reading the locals of the module's own frame would keep its tensors alive."""
        frame: Any = sys._getframe(1) if self._kind else None
        while frame and frame.f_code.co_name != "_call_impl":
            frame = frame.f_back
        found = frame and frame.f_locals.get("self")
        return id(found) if type(found) is self._kind else None

    def _about_input(self, node: Any) -> dict[str, Any] | None:
        source, example = hooks.source_of(node), fx_graph.example_of(node)
        if fx_graph.is_a_size(example):
            return None
        name = guard_text.readable(source)
        # torch calls a built-in layer `fn`.
        owner = next((owner for owner in ("self.", "fn.") if name.startswith(owner)), "")
        is_state = (
            owner or source.startswith("G[") or re.search(r"\._(parameters|buffers)\[", source)
        )
        if is_state and torch.is_tensor(example):
            path = ".".join(filter(None, [self.module if owner else "", name[len(owner) :]]))
            return {"path": path, "is_parameter": isinstance(example, torch.nn.Parameter)}
        label = re.sub(r"^___stack(\d+)", r"value\1", name).replace(".", "_")
        if torch.is_tensor(example) and example.layout == torch.strided and not example.is_nested:
            self.conditions[f"strides of {label}"] = str(
                tuple(map(fx_graph.hint, example.stride()))
            )
        return {"label": label}


def drawn(ran: list[tuple[Piece, int | None]], paths: dict[int, str]) -> dict[str, Any] | None:
    """`ran` has each piece with the id of its module. None if some graph was not read."""
    graphs: dict[Piece, int] = {}
    steps: list[dict[str, Any]] = []
    for piece, module in ran:
        if piece.has_operations:
            if piece.graph is None:
                return None
            moved = piece.module or "", paths.get(module or 0, piece.module) or ""
            grad = piece.conditions["grad mode"] == "enabled"
            steps.append(
                {"graph": graphs.setdefault(piece, len(graphs)), "grad": grad, "moved": moved}
            )
        for found in piece.breaks[:1]:
            reason = re.sub(r"^Unsupported | with \w+=False$", "", found["kind"] or found["type"])
            steps.append({"break": reason, "sites": found["stack"]})
    if not graphs:
        return None
    is_cut = len(ran) >= MAX_PIECES
    return {
        "graphs": [piece.graph for piece in graphs],
        "steps": steps,
        "conditions": {**next(iter(graphs)).conditions, **ran[0][0].conditions},
        "warnings": [f"Only the first {MAX_PIECES:,} graphs of this call are drawn."] * is_cut,
    }
