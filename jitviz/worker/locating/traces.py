"""Where a trace parts from eager: at a baked Python value, or else where a new trace differs."""

from __future__ import annotations

from typing import Any

from .. import lines
from ..compare import values
from ..compare.compare import difference
from ..compare.copies import copy_sharing_parameters
from ..compare.outcome import outcome_of
from ..describe import map_tensors
from ..jit import nodes
from . import python_values
from .python_values import HOLDER, Subject

NOT_BAKED = {"kind": "not baked"}
"""A trace made on the failing input would give the same, so the example is not to blame."""


def locate(
    traced: Any, example: Subject, failing: Subject, result: Any = None
) -> dict[str, Any] | None:
    """`result` is what the trace gave for the failing call, if that is known."""
    if _catches_an_error(failing):  # tracing on after an operator has raised can crash torch
        return None
    watched = python_values.changed_attributes(example.eager, failing.eager)
    now = python_values.retrace(failing, watched)
    if now.result is None:
        return None
    if result is not None and not difference(result, now.result, ("dtype", "values")):
        return NOT_BAKED
    tensors: list[Any] = []
    map_tensors((failing.args, failing.kwargs), tensors.append)
    if result is None and "error" in outcome_of(now.traced, tensors, {}):
        return NOT_BAKED
    found = python_values.first_baked(example, failing, now)
    if found and found["module"] is not None:
        modules = dict(failing.eager.named_modules())
        kind = type(modules[found["module"]])
        found["alike"] = [path for path, module in modules.items() if type(module) is kind]
    return found or _first_other_node(traced, failing.method, now.traced)


def _catches_an_error(subject: Subject) -> bool:
    raised = []

    def on_an_event(frame: Any, event: str, given: Any) -> None:
        if event == "exception" and issubclass(given[0], (RuntimeError, IndexError)):
            raised.append(given)

    eager = copy_sharing_parameters(subject.eager)
    function = eager if subject.method == "forward" else getattr(eager, subject.method)
    with lines.following(on_an_event):
        outcome_of(function, subject.args, subject.kwargs)
    return bool(raised)


def _first_other_node(traced: Any, method: str, again: Any) -> dict[str, Any] | None:
    graphs = nodes.inlined_graph(traced, method), nodes.inlined_graph(again, "forward")
    for old, new in zip(*map(_steps, graphs)):
        is_alike = (old.kind(), old.outputsSize()) == (new.kind(), new.outputsSize())
        if not is_alike or difference(_constants(old), _constants(new), ("values",)):
            is_unpacking = old.kind() == "prim::ListUnpack"  # which has no line
            place = nodes.place_of(old.input().node() if is_unpacking else old)
            if not place["scope"]:  # a new trace of a function may know more
                place["scope"] = [s for s in nodes.place_of(new)["scope"] if s[0] != HOLDER]
            return dict(place, kind="constant" if is_alike else "operator")
    return None


def _steps(graph: Any) -> list[Any]:
    """The operators, and the unpacking of a list that one of them made."""
    return [
        node
        for node in nodes.walk(graph)
        if not node.kind().startswith("prim::")
        or (node.kind() == "prim::ListUnpack" and node.input().node().kind().startswith("aten::"))
    ]


def _constants(node: Any) -> list[dict[str, Any]]:
    found, pending = [], list(node.inputs())
    for value in pending:
        if value.node().kind() == "prim::ListConstruct":
            pending += value.node().inputs()
        elif value.node().kind() == "prim::Constant":
            found.append(value.toIValue())
    return values.kept(found)
