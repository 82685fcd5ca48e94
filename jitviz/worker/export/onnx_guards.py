"""Make an ONNX file raise for sizes that its export does not hold for, as a program does."""

from __future__ import annotations

import functools
import importlib
import itertools
from typing import Any, Iterator, NamedTuple

from . import limits

_OPERATORS = {
    "Add": "Add",
    "Mul": "Mul",
    "Mod": "Mod",
    "PythonMod": "Mod",
    "Max": "Max",
    "Min": "Min",
    "And": "And",
    "Or": "Or",
    "Equality": "Equal",
    "LessThan": "LessOrEqual",
    "StrictLessThan": "Less",
    "GreaterThan": "GreaterOrEqual",
    "StrictGreaterThan": "Greater",
}
"""By the name of SymPy's class."""


class Assumptions(NamedTuple):
    """SymPy's expressions. Each symbol stands for the size of one axis of an input."""

    conditions: list[Any]
    axes: dict[Any, tuple[str, int]]


def assumptions_of(program: Any, names: list[str], least: list[limits.Least]) -> Assumptions:
    """`names` are those of the file's inputs. `program` is None for the older exporter."""
    sympy = importlib.import_module("sympy")
    found = Assumptions([], {})

    def size_of(at: int, axis: int) -> Any:
        symbol = sympy.Symbol(f"{names[at]}.size()[{axis}]", integer=True)
        found.axes[symbol] = names[at], axis
        return symbol

    found.conditions.extend(size_of(at, axis) >= size for at, axis, size in least)
    sizes = list(_free_sizes(program))
    own = {node.expr: size_of(at, axis) for at, axis, node in sizes[::-1] if node.expr.is_Symbol}
    for at, axis, node in sizes:
        found.conditions.append(sympy.Eq(size_of(at, axis), node.expr.xreplace(own)))
    for environment in {node.shape_env for _, _, node in sizes}:
        guards = (environment.replace(guard.expr) for guard in environment.guards)
        found.conditions.extend(guard.xreplace(own) for guard in guards)
    distinct = [each for each in dict.fromkeys(found.conditions) if each is not sympy.true]
    return found._replace(conditions=distinct)


def _free_sizes(program: Any) -> Iterator[tuple[int, int, Any]]:
    for at, node in enumerate(limits.input_nodes(program) if program else ()):
        for axis, size in enumerate(node.meta["val"].shape):
            if not isinstance(size, int) and size.node.expr.free_symbols:
                yield at, axis, size.node


def finish(path: str, assumptions: Assumptions) -> None:
    """Add the guards, and take out the paths and source lines that the exporter has put in."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(path, load_external_data=False)
    for node in _all_nodes(model.graph):
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    taken = {each.name for each in model.graph.input}
    missing = {symbol for symbol, (name, _) in assumptions.axes.items() if name not in taken}
    conditions = [each for each in assumptions.conditions if not each.free_symbols & missing]
    if conditions:
        _Guards(onnx, model.graph, assumptions.axes).add(conditions)
    onnx.save(model, path)


def _all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


class _Guards:
    """ONNX has no assertion. So a broken condition gives an index that is out of bounds."""

    def __init__(self, onnx: Any, graph: Any, axes: dict[Any, tuple[str, int]]) -> None:
        self._onnx, self._graph, self._axes = onnx, graph, axes
        self._numbers = itertools.count()
        self._known: dict[Any, str] = {}

    def add(self, conditions: list[Any]) -> None:
        """The first output depends on them, so that no runtime can leave them out."""
        output = self._graph.output[0].name
        unguarded = f"{output}_unguarded"
        for node in _all_nodes(self._graph):
            for names in (node.input, node.output):
                names[:] = [unguarded if name == output else name for name in names]
        shape = self._node("Shape", unguarded)
        for condition in conditions:
            is_broken = self._node("Not", self._value_of(condition))
            index = self._node("Cast", is_broken, to=self._onnx.TensorProto.INT64)
            zero = self._node(
                "Gather", self._constant([0]), index, name=f"Guard failed: {condition}"
            )
            shape = self._node("Add", shape, zero)
        reshape = self._onnx.helper.make_node("Reshape", [unguarded, shape], [output], allowzero=1)
        self._graph.node.append(reshape)

    def _value_of(self, expression: Any) -> str:
        if expression not in self._known:
            self._known[expression] = self._translated(expression)
        return self._known[expression]

    def _translated(self, expression: Any) -> str:
        if expression.is_Integer:
            return self._constant(int(expression))
        if expression in self._axes:
            name, axis = self._axes[expression]
            return self._node("Gather", self._node("Shape", name), self._constant(axis))
        kind, parts = type(expression).__name__, [self._value_of(arg) for arg in expression.args]
        if kind in _OPERATORS:
            return functools.reduce(functools.partial(self._node, _OPERATORS[kind]), parts)
        if kind == "Unequality":
            return self._node("Not", self._node("Equal", *parts))
        if kind in ("FloorDiv", "CleanDiv"):  # Div rounds towards zero
            multiple = self._node("Sub", parts[0], self._node("Mod", *parts))
            return self._node("Div", multiple, parts[1])
        if kind == "Pow" and expression.args[1].is_Integer and expression.args[1] > 0:
            return self._node("Pow", *parts)
        raise NotImplementedError(f"the export assumes something of {expression}")

    def _constant(self, value: Any) -> str:
        array = importlib.import_module("numpy").array(value, dtype="int64")
        return self._node("Constant", value=self._onnx.numpy_helper.from_array(array))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"guard_{next(self._numbers)}"
        self._graph.node.append(
            self._onnx.helper.make_node(operator, inputs, [output], **attributes)
        )
        return output
