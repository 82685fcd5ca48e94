"""A node's arguments under their names, and which of its constants can hurt."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jitviz.facts.registry import frontend_named
from jitviz.graph.frames import Attribute, Constant, Frame, Origin
from jitviz.graph.schema import schema_arguments
from jitviz.record.graph import Node, Value
from jitviz.record.value_summary import ValueSummary

Risk = Literal["backend flag", "device", "dtype", "training flag", "captured tensor"]

BACKEND_FLAGS = ("benchmark", "deterministic", "cudnn_enabled", "allow_tf32")
DTYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *("complex32", "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16"),
    *("quint4x2", "quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64"),
)
"""In the order of torch's ScalarType, whose numbers are what a graph holds."""
_ENUMS: dict[str, Sequence[str]] = {
    "dtype": DTYPES,
    "layout": ["strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc"],
    "memory_format": ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"],
    "reduction": ["none", "mean", "sum"],
}
_CONTROL_ARGUMENTS = {
    "prim::If": ("condition",),
    "prim::Loop": ("max_trip_count", "condition"),
    "prim::SetAttr": ("self", "value"),
}


class NamedArgument(NamedTuple):
    name: str
    value: int
    origin: Origin
    text: str
    """A constant's value or an attribute's path. Empty for what is computed."""
    risk: Risk | None = None
    is_default: bool = False

    def __str__(self) -> str:
        return f"{self.name}={self.text}"


def argument_names(node: Node) -> list[str]:
    known = _CONTROL_ARGUMENTS.get(node.kind) or [
        argument.name for argument in schema_arguments(node.schema)
    ]
    return [known[i] if i < len(known) else f"arg{i}" for i in range(len(node.inputs))]


def named_arguments(frame: Frame, node: Node) -> list[NamedArgument]:
    declared = schema_arguments(node.schema)
    found = []
    for position, (name, value) in enumerate(zip(argument_names(node), node.inputs, strict=True)):
        origin = frame.origin(value)
        if isinstance(origin, Constant):
            default = declared[position].default if position < len(declared) else None
            text = constant_text(name, origin.summary)
            is_default = origin.summary.kind == "none" or _is_default(origin.summary, default)
            is_guarded = frontend_named(frame.graph.frontend).guards_constants
            risk = None if is_guarded else _risk(node, name, origin)
            found.append(NamedArgument(name, value, origin, text, risk, is_default))
        else:
            text = "self." + origin.path if isinstance(origin, Attribute) else ""
            found.append(NamedArgument(name, value, origin, text.removesuffix(".")))
    return found


def constant_text(name: str, summary: ValueSummary) -> str:
    names = _ENUMS.get("dtype" if name.endswith("dtype") else name)
    if names and summary.kind == "int" and 0 <= summary.value < len(names):
        return str(names[summary.value])
    if summary.numbers is not None:
        return summary.numbers if summary.shape == () else f"{summary} {summary.numbers}"
    return str(summary)


def _is_default(summary: ValueSummary, default: str | None) -> bool:
    if default is None:
        return False
    if summary.kind == "list":  # `int[2] stride=1` stands for [1, 1]
        repeated = summary.items and all(str(item) == default for item in summary.items)
        return bool(repeated) or str(summary) == default
    if summary.kind == "float" and re.fullmatch(r"-?[0-9.]+(e-?[0-9]+)?", default):
        return math.isclose(summary.value, float(default))
    return str(summary) == default


def _risk(node: Node, name: str, constant: Constant) -> Risk | None:
    summary = constant.summary
    if summary.kind == "bool" and name in BACKEND_FLAGS:
        return None if node.kind == "aten::group_norm" else "backend flag"  # which ignores it
    if summary.kind == "bool" and name in ("train", "training", "use_input_stats"):
        return "training flag"
    if summary.kind == "device":
        return "device"
    if summary.kind == "int" and name.endswith("dtype"):
        return "dtype"
    if constant.is_frozen_attribute:  # freezing is asked to do just that
        return None
    # The tracer wraps every Python number in a tensor of no dimensions: that is no capture.
    return "captured tensor" if any(tensor.shape != () for tensor in summary.tensors()) else None


def variable(value: Value) -> str:
    """`x` for `x.12`; a value with no name of its own keeps its number."""
    name = value.stem
    return f"%{name}" if name.isdigit() else name
