"""Calls from before torch 0.4, such as Variable and FloatTensor, in today's form."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from jitviz.patches.edits.spots import Spot
from jitviz.patches.edits.value_kinds import kind_of
from jitviz.patches.source import Edit, argument, is_pure

_LEGACY = re.compile(r"torch\.(cuda\.)?(\w*)Tensor")
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}


class Replacement(NamedTuple):
    node: ast.AST
    text: str = ""
    """Empty where the right form depends on something that is not known."""
    advice: str = ""
    is_safe: bool = False
    more: Sequence[Edit] = ()


def modern_form(spot: Spot, call: ast.Call) -> Replacement | None:
    name = spot.source.dotted(call.func) if call.args else ""
    if legacy := _LEGACY.fullmatch(name):
        return _constructed(spot, call, legacy)
    if name.endswith(".type"):
        return _converted(spot, call)
    if name.endswith("autograd.Variable"):
        return _variable(spot, call)
    if name.endswith((".resize_", ".resize_as_")):
        return _resized(spot, call, name.endswith("as_"))
    receiver = getattr(call.func, "value", None)
    is_of_a_module = isinstance(receiver, ast.Name) and receiver.id in spot.source.imported
    if name.endswith((".new", ".new_tensor")) and not is_of_a_module:  # such as Image.new
        return _like_its_receiver(spot, call)
    return None


def _receiver(spot: Spot, call: ast.Call) -> str:
    return spot.source.operand(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def _sizes(spot: Spot, call: ast.Call) -> str:
    """A legacy constructor takes ints or a torch.Size as sizes, and any other list as data."""
    first, code = call.args[0], spot.source.code
    if isinstance(first, ast.Starred) and len(call.args) == 1:
        return code(first.value)
    kind = kind_of(spot, first)
    if len(call.args) > 1 or kind == "int":
        parts = (
            f"list({code(size.value)})" if isinstance(size, ast.Starred) else f"[{code(size)}]"
            for size in call.args
        )
        return " + ".join(parts).replace("] + [", ", ")
    return code(first) if kind == "Size" else ""


def _is_data(spot: Spot, node: ast.expr) -> bool:
    return kind_of(spot, node).startswith("List")


def _constructed(spot: Spot, call: ast.Call, legacy: re.Match[str]) -> Replacement:
    unknown = Replacement(call, advice="Use torch.tensor for data and torch.zeros for sizes.")
    sets_a_default = any(spot.problem.calls_named(r"torch\.set_default_(dtype|tensor_type)"))
    dtype = _DTYPES.get(legacy[2] or ("" if sets_a_default else "Float"))
    if dtype is None or call.keywords:
        return unknown
    options = f"dtype=torch.{dtype}" + (', device="cuda"' if legacy[1] else "")
    if sizes := _sizes(spot, call):
        return Replacement(call, f"torch.zeros({sizes}, {options})", is_safe=len(call.args) > 1)
    if _is_data(spot, call.args[0]):
        return Replacement(call, f"torch.tensor({spot.source.code(call.args[0])}, {options})")
    if kind_of(spot, call.args[0]) == "Tensor":
        return Replacement(call, f"{spot.source.operand(call.args[0])}.to({options})")
    return unknown


def _converted(spot: Spot, call: ast.Call) -> Replacement | None:
    """A legacy type names a device too: torch.FloatTensor moves a tensor to the CPU."""
    wanted = call.args[0]
    name = str(wanted.value) if isinstance(wanted, ast.Constant) else spot.source.dotted(wanted)
    if not _LEGACY.search(name):
        return None
    legacy = _LEGACY.fullmatch(name)
    if not legacy or legacy[2] not in _DTYPES:
        return Replacement(call, advice="Use to(), with a device and a dtype.")
    text = f'.to("{"cuda" if legacy[1] else "cpu"}", torch.{_DTYPES[legacy[2]]})'
    return Replacement(call, _receiver(spot, call) + text, is_safe=not legacy[1])


def _variable(spot: Spot, call: ast.Call) -> Replacement:
    """Variable(x) is x without its history, and not x itself."""
    source, data, flag = spot.source, call.args[0], argument(call, 1, "requires_grad")
    maker = source.dotted(data.func) if isinstance(data, ast.Call) else ""
    is_new = re.fullmatch(r"torch\.(zeros|ones|empty|randn?|arange|eye)(_like)?", maker)
    has_no_history = is_new and "requires_grad" not in source.code(data)
    text = source.operand(data) + ("" if has_no_history else ".detach()")
    if flag and source.code(flag) != "False":
        text += f".requires_grad_({source.code(flag)})"
    return Replacement(call, text, is_safe=True)


def _resized(spot: Spot, call: ast.Call, takes_a_tensor: bool) -> Replacement | None:
    """`x.new().resize_(size)` was the way to make a tensor like x."""
    match call.func:
        case ast.Attribute(value=ast.Call(func=ast.Attribute(attr="new"), args=[]) as empty):
            given = ", ".join(map(spot.source.code, call.args))
            sizes = f"[{given}]" if call.args[1:] else given
            sizes = f"{spot.source.operand(call.args[0])}.shape" if takes_a_tensor else sizes
            return Replacement(call, f"{_receiver(spot, empty)}.new_zeros({sizes})", is_safe=True)
    return None


def _like_its_receiver(spot: Spot, call: ast.Call) -> Replacement:
    source, receiver, data = spot.source, _receiver(spot, call), call.args[0]
    takes_sizes = getattr(call.func, "attr", "") == "new"
    if takes_sizes and not call.keywords and (sizes := _sizes(spot, call)):
        return Replacement(call, f"{receiver}.new_zeros({sizes})", is_safe=len(call.args) > 1)
    options = {"dtype": f"{receiver}.dtype", "device": f"{receiver}.device"}
    options |= {keyword.arg or "": source.code(keyword.value) for keyword in call.keywords}
    written = ", ".join(f"{key}={value}" for key, value in options.items())
    if is_pure(call.func) and len(call.args) == 1 and "" not in options:
        if not takes_sizes and kind_of(spot, data) == "Tensor":
            return Replacement(call, f"{source.operand(data)}.detach().clone().to({written})")
        if not takes_sizes or _is_data(spot, data):
            return Replacement(call, f"torch.tensor({source.code(data)}, {written})")
    return Replacement(call, advice="Use new_zeros for sizes, and torch.tensor for data.")
