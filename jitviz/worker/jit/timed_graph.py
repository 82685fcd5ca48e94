"""A copy of a method that reads the clock around each operator.

Each distinct method is prepared once, and then inlined wherever it is called. A run leaves marks
from which the place of every operator can be told: the ids of the calls to it, and then its own.
"""

from __future__ import annotations

import collections
import re
from typing import Any

import torch

from .. import meters
from . import nodes, units

_ENTER, _LEAVE, _TIMED = range(3)
_PLUMBING = re.compile(
    r"prim::(Constant|ConstantMKLDNNTensor|GetAttr|(List|Tuple|Dict)\w+|If|Loop|Uninitialized"
    r"|unchecked_cast|NumToTensor)|aten::(append|__getitem__)"
)
_WAITS = ("aten::item", "aten::Bool", "aten::tolist")


class TimedMethod:
    def __init__(self, model: Any, method: str) -> None:
        """`model` is a C++ module or a function."""
        core = model if isinstance(model, torch._C.ScriptModule) else None
        self._prepared: dict[Any, Any] = {}
        self._unit = units.python_unit() if core is None else units.unit_of(core._type())
        graph = self._with_marks(nodes.method_of(model, method).graph, core)
        marks = list(graph.inputs())[-1]
        graph.setInsertPoint(next(iter(graph.nodes())))
        empty = graph.insertNode(graph.create("prim::ListConstruct"))
        marks.replaceAllUsesWith(empty.output().setType(marks.type()))
        graph.eraseInput(len(list(graph.inputs())) - 1)
        nodes.returning(graph, [empty.output(), *graph.outputs()])
        self.function = nodes.runnable(model, method, graph)
        """It returns the marks, and then the method's result."""

    def _with_marks(self, original: Any, core: Any) -> Any:
        """Its last input is the list of marks."""
        graph = original.copy()
        marks = graph.addInput().setType(torch._C.ListType.ofInts())

        def mark(*values: Any) -> None:
            for each in values:
                value = graph.insertConstant(each) if isinstance(each, int) else each
                graph.insert("aten::append", [marks, value])

        for number, node in enumerate(list(nodes.walk(graph))):
            callee = self._callee(node, core) if node.kind().startswith("prim::Call") else None
            if callee is not None:
                given = list(node.inputs())[node.kind() == "prim::CallFunction" :]
                graph.setInsertPoint(node)
                mark(_ENTER, number)
                for old, new in zip(node.outputs(), graph.insertGraph(callee, [*given, marks])):
                    old.replaceAllUsesWith(new)
                mark(_LEAVE)
                graph.setInsertPoint(graph.return_node())
                node.destroy()
            elif _is_work(node):
                graph.setInsertPoint(node)
                started = _clock(graph)
                ended = _clock(graph, waits=meters.cuda_in_use())
                mark(_TIMED, number, started, ended)
                node.moveAfter(started.node())
        return graph

    def _callee(self, node: Any, core: Any) -> Any:
        first = next(node.inputs())
        key = str(first.type()), node.s("name") if node.hasAttribute("name") else ""
        if key not in self._prepared:
            if node.kind() == "prim::CallFunction":
                graph = units.function_graph(self._unit, node)
            else:
                core = submodule_at(first, core)[1]
                graph = None if core is None else core._get_method(key[1]).graph
            self._prepared[key] = graph and self._with_marks(graph, core)
        return self._prepared[key]


def seconds_by_place(marks: list[int]) -> dict[tuple[int, ...], float]:
    found: dict[tuple[int, ...], float] = collections.defaultdict(float)
    path: list[int] = []
    values = iter(marks)
    for kind in values:
        if kind == _ENTER:
            path.append(next(values))
        elif kind == _LEAVE:
            path.pop()
        else:
            number, started, ended = next(values), next(values), next(values)
            found[(*path, number)] += (ended - started) / 1e9
    return found


def submodule_at(value: Any, core: Any) -> tuple[str, Any]:
    """The path and the C++ module that a value of one of `core`'s methods stands for, or None."""
    node = value.node()
    if node.kind() == "prim::Param":
        return "", core if value.offset() == 0 else None
    path, owner = submodule_at(node.input(), core) if node.kind() == "prim::GetAttr" else ("", None)
    if owner is None:
        return "", None
    child = dict(torch._C.ModuleDict(owner).items()).get(node.s("name"))
    return f"{path}.{node.s('name')}".lstrip("."), child


def _is_work(node: Any) -> bool:
    if _PLUMBING.fullmatch(node.kind()):
        return False
    return node.kind() in _WAITS or any("Tensor" in str(each.type()) for each in node.outputs())


def _clock(graph: Any, waits: bool = False) -> Any:
    if waits:
        graph.insert("cuda::synchronize", [])
    reading = graph.insertNode(graph.create("prim::TimePoint")).output()
    return reading.setType(torch._C.IntType.get())
