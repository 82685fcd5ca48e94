"""One torch graph as plain data, through the node API. IR text would lose names and constants."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable

from .. import sites
from ..checksums import Checksums

_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_NAMED = ("prim::GetAttr", "prim::SetAttr", "prim::CallMethod")
_HIERARCHY_STEP = re.compile(r"([^.()]*)\(([^()]*)\)")


class MethodReader:
    """`link` is given each node that runs a function or subgraph, and returns the callee's key.

    `stacks` keeps the sites of each source range, which the layers of a trace have in common.
    """

    def __init__(
        self, link: Callable[[Any], str], flat: bool, checksums: Checksums, stacks: Any
    ) -> None:
        self._stacks = stacks
        self._checksums = checksums
        self._link = link
        self._flat = flat
        self._positions: dict[int, int] = {}
        self._values: list[list[Any]] = []
        self._source_ranges: dict[tuple[str, str], int] = {}
        self._last_range = ""

    def read(self, name: str, graph: Any) -> dict[str, Any]:
        body = self._block(graph)
        for text, assigned in self._source_ranges.keys() - self._stacks.keys():
            found = sites.of_assignment(text, assigned) if assigned else sites.of_source_range(text)
            self._stacks[text, assigned] = found
        stacks = [self._stacks[key] for key in self._source_ranges]
        return {"name": name, "values": self._values, "body": body, "sites": stacks}

    def _block(self, block: Any) -> list[Any]:
        params = [self._define(value) for value in block.inputs()]
        nodes = [self._node(node) for node in block.nodes()]
        return [params, nodes, [self._positions[value.unique()] for value in block.outputs()]]

    def _define(self, value: Any) -> int:
        kind = value.type()
        row: list[Any] = [value.debugName(), str(kind)]
        if kind.kind() == "TensorType":
            row[1] = "Tensor"
            scalar = kind.scalarType()
            if scalar:
                device = kind.device() if hasattr(kind, "device") else None
                shape = kind.sizes() if value.isCompleteTensor() else None
                row += [_DTYPES.get(scalar, scalar.lower()), shape, device and str(device)]
        self._positions[value.unique()] = position = len(self._values)
        self._values.append(row)
        return position

    def _node(self, node: Any) -> list[Any]:
        kind = node.kind()
        inputs = [self._positions[value.unique()] for value in _inputs(node)]
        extra: dict[str, Any] = {}
        if kind == "prim::Constant":
            extra["constant"] = _constant(node, self._checksums)
        else:
            self._add_references(kind, node, extra)
        if kind != "prim::GetAttr":
            text = node.sourceRange().partition("\nSerialized ")[0]
            is_lost = kind == "prim::SetAttr" and not text  # torch gives these no line
            key = (self._last_range, extra["name"]) if is_lost else (text, "")
            self._last_range = text if text and kind != "prim::Constant" else self._last_range
            extra["sites"] = self._source_ranges.setdefault(key, len(self._source_ranges))
        is_simple = kind.startswith("aten::") or kind in _NAMED or kind == "prim::Constant"
        blocks = [] if is_simple else [self._block(block) for block in node.blocks()]
        outputs = [self._define(node.outputsAt(index)) for index in range(node.outputsSize())]
        return [kind, inputs, outputs, blocks, extra]

    def _add_references(self, kind: str, node: Any, extra: dict[str, Any]) -> None:
        if kind in _NAMED:
            extra["name"] = node.s("name")
        elif kind == "prim::CallFunction":
            extra["name"] = next(node.inputs()).node().s("name")
            extra["callee"] = self._link(node)
        elif kind == "prim::PythonOp":
            extra["name"] = node.pyname()
        elif node.hasAttribute("Subgraph"):
            extra["callee"] = self._link(node)
        else:
            schema = node.schema()
            if "::" in schema:
                extra["schema"] = schema
        if self._flat:
            extra["scope"] = scope_of(node)


def scope_of(node: Any) -> list[tuple[str, str]]:
    hierarchy = node.getModuleHierarchy() if hasattr(node, "getModuleHierarchy") else ""
    return _scope(hierarchy, node.scopeName())


def _inputs(node: Any) -> Any:
    # torch's iterators end in a C++ exception, which costs more than all else on a node.
    if hasattr(node, "inputsSize"):
        return [node.inputsAt(index) for index in range(node.inputsSize())]
    return node.inputs()


def _constant(node: Any, checksums: Checksums) -> tuple[Any, ...]:
    if node.hasAttribute("name"):
        return "object", node.s("name")
    if node.hasAttribute("value") and node.kindOf("value") == "t":
        return checksums.describe(node.t("value"))
    try:
        return checksums.describe(node.output().toIValue())
    except (RuntimeError, TypeError):  # such as an instance of a class that Python never saw
        return "object", str(node.output().type()).rsplit(".", 1)[-1]


@functools.lru_cache(maxsize=256)
def _scope(hierarchy: str, scope_name: str) -> list[tuple[str, str]]:
    """What an inlined node remembers of the modules that it came from."""
    steps = _HIERARCHY_STEP.findall(hierarchy)
    known = [step for step in steps if step[0] not in ("SELF", "TOP", "UNKNOWN_INSTANCE")]
    if known:
        return known
    paths = [part[len("__module") :] for part in scope_name.split("/") if part]
    return [(path[len(outer) + 1 :], "") for outer, path in zip(["", *paths], paths)]
