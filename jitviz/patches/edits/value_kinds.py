"""What kind of value an expression has, from the eager run or from how it is written."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from jitviz.patches.annotations import Type, annotation_for
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import assignments_to, nodes_in, own_attribute

NUMBERS = ("int", "float")
_MAX_DEPTH = 8
_INTS = ("len", "int", "math.floor", "math.ceil")
_TENSOR_METHODS = {
    *("abs", "clamp", "clone", "cpu", "detach", "double", "float", "long", "max", "mean", "min"),
    *("norm", "numpy", "reshape", "std", "sum", "to", "var", "view"),
}


def kind_of(spot: Spot, node: ast.expr, depth: int = 0) -> str:
    """An annotation such as `float` or `List[int]`, or `Size`. Empty if it is not known."""

    def inner(part: ast.expr) -> str:
        return kind_of(spot, part, depth + 1)

    if depth > _MAX_DEPTH:
        return ""
    if isinstance(node, ast.Name) or own_attribute(node):
        return _of_a_name(spot, node, depth)
    match node:
        case ast.Constant(value=value):
            return type(value).__name__
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
            return inner(operand)
        case ast.BinOp(left=left, op=operator, right=right):
            kind = common_kind([inner(left), inner(right)])
            return "float" if kind == "int" and isinstance(operator, ast.Div) else kind
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return f"List[{common_kind(map(inner, items))}]"
        case ast.ListComp(elt=item):
            return f"List[{inner(item)}]"
        case ast.Attribute(attr="shape") | ast.Call(func=ast.Attribute(attr="size"), args=[]):
            return "int" if getattr(node, "keywords", None) else "Size"
        case ast.Attribute() if spot.source.dotted(node).startswith(("math.", "numpy.")):
            return "float" if node.attr in ("pi", "e", "inf") else ""
        case ast.Attribute(value=owner, attr=name):
            return _annotation(spot.types_of_member(owner, name))
        case ast.Subscript(value=owner, slice=index):
            return _of_an_item(spot, owner, inner(owner), index)
        case ast.Call():
            return _of_a_call(spot, node, depth)
    return ""


def common_kind(kinds: Iterable[str]) -> str:
    """Of the result of arithmetic on them."""
    found = set(kinds)
    if "Tensor" in found:
        return "Tensor"
    return "" if not found or found - {*NUMBERS} else "float" if "float" in found else "int"


def item_kind(kind: str) -> str | None:
    """None for what is not known to be a list."""
    return "int" if kind == "Size" else kind[5:-1] if kind.startswith("List[") else None


def _annotation(types: list[Type]) -> str:
    present = (["List", *t[1:]] if t[0] == "Tuple" else t for t in types if t[0] != "None")
    of_numpy = {"?float64": "float", "?float32": "float", "?int64": "int", "?int32": "int"}
    return annotation_for([of_numpy.get(t[0], t[0]), *t[1:]] for t in present)


def _of_a_name(spot: Spot, node: ast.expr, depth: int) -> str:
    name = ast.unparse(node)
    if seen := spot.types_of(node):
        return "Size" if spot.held_a_size(node) else _annotation(seen)
    if not isinstance(node, ast.Name):
        return ""
    parameter = next((arg for arg in nodes_in(spot.function, ast.arg) if arg.arg == name), None)
    stores = [
        found
        for found in nodes_in(spot.function, ast.Name)
        if found.id == name and isinstance(found.ctx, ast.Store)
    ]
    if parameter:
        declared = ast.unparse(parameter.annotation) if parameter.annotation else ""
        return "" if stores else declared.removeprefix("torch.")
    if not stores and (seen := spot.seen.lookups.get(name, [])):
        return _annotation(seen)
    assigned = assignments_to(name, spot.function if stores else spot.source.tree)
    if len(stores) == 1 and not assigned:
        unpacking = spot.source.enclosing(stores[0], ast.Assign)
        is_an_axis = unpacking and kind_of(spot, unpacking.value, depth + 1) == "Size"
        return "int" if is_an_axis and not nodes_in(unpacking, ast.Starred) else ""
    value = assigned[0].value if len(assigned) == 1 >= len(stores) else None
    return kind_of(spot, value, depth + 1) if value else ""


def _of_an_item(spot: Spot, owner: ast.expr, kind: str, index: ast.expr) -> str:
    if isinstance(index, ast.Constant) and isinstance(index.value, str):
        return _annotation(spot.types_of_member(owner, index.value))
    return kind if kind == "Tensor" or isinstance(index, ast.Slice) else item_kind(kind) or ""


def _of_a_call(spot: Spot, call: ast.Call, depth: int) -> str:
    name, method = spot.source.dotted(call.func), getattr(call.func, "attr", "")
    given = [kind_of(spot, value, depth + 1) for value in call.args]
    if name in _INTS or method in ("size", "dim", "numel"):
        return "int"
    if name == "float" or name.startswith("math."):
        return "float"
    if name in ("list", "tuple") and given and (item := item_kind(given[0])) is not None:
        return f"List[{item}]"
    if name.startswith("numpy."):
        return _of_numpy(name.removeprefix("numpy."), given)
    if name in ("abs", "max", "min"):
        return common_kind(item_kind(kind) or kind for kind in given)
    if isinstance(call.func, ast.Attribute) and method in _TENSOR_METHODS:
        is_of_torch = name == f"torch.{method}" or method == "numpy"
        return (
            "Tensor" if is_of_torch or kind_of(spot, call.func.value, depth + 1) == "Tensor" else ""
        )
    return ""


def _of_numpy(name: str, given: list[str]) -> str:
    """An array counts as the tensor that takes its place."""
    if name in ("arange", "zeros", "ones", "eye", "linspace"):
        return "Tensor"
    if name in ("sum", "prod", "max", "min"):
        return (item_kind(given[0]) or "") if len(given) == 1 else ""
    kind = common_kind(given)
    return "float" if kind == "int" and name not in ("abs", "power", "square", "sign") else kind
