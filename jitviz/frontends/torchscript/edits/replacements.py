"""Calls of torch's and Python's that have no compiled form, and what to write in their place."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from jitviz.frontends.torchscript.edits.class_edits import above_the_top
from jitviz.frontends.torchscript.edits.problem import Spot
from jitviz.frontends.torchscript.edits.syntax import applied
from jitviz.frontends.torchscript.edits.value_kinds import NUMBERS, kind_of
from jitviz.patches.annotations import spelled
from jitviz.patches.source import Edit, argument, is_pure, nodes_in, own_attribute

CHECKPOINT = "checkpoint.checkpoint"
_OF_CHECKPOINT = ("use_reentrant", "preserve_rng_state", "determinism_check", "debug", "early_stop")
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
_SUM = """\
def {}(tensors: List[Tensor]) -> Tensor:
    total = torch.tensor(0)
    for tensor in tensors:
        total = total + tensor
    return total"""


class Replacement(NamedTuple):
    node: ast.AST
    text: str = ""
    """Empty where the right form depends on something that is not known."""
    advice: str = ""
    is_safe: bool = False
    more: Sequence[Edit] = ()


def replacement_for(spot: Spot, call: ast.Call, name: str) -> Replacement | None:
    source, given = spot.source, [spot.source.code(value) for value in call.args]
    if not given:
        is_a_dict = name.endswith("collections.OrderedDict") and not call.keywords
        return Replacement(call, "{}", is_safe=True) if is_a_dict else None
    if legacy := _LEGACY.fullmatch(name):
        return _constructed(spot, call, legacy)
    if name.endswith(".type"):
        return _converted(spot, call)
    if name.endswith("autograd.Variable"):
        return _variable(spot, call)
    if name.endswith((".new", ".new_tensor")):
        return _like_its_receiver(spot, call)
    if name == "sum" and len(given) == 1 and "List[Tensor]" in spot.said:
        return _summed(spot, call)
    if name in ("max", "min") and len(given) == 2 and "Cannot input a tensor" in spot.said:
        return _extreme(spot, call, name)
    if name == "next":
        return _of_the_first_parameter(spot, call)
    if name.endswith(CHECKPOINT):
        return _unless_scripted(spot, call)
    if (step := re.fullmatch(r"torch\._foreach_(add|sub|mul|div)", name)) and len(given) == 2:
        a, b = source.new_name("a", spot.function), source.new_name("b", spot.function)
        passed = ", ".join([a, b, *map(source.code, call.keywords)])
        return Replacement(
            call, f"[torch.{step[1]}({passed}) for {a}, {b} in zip({given[0]}, {given[1]})]"
        )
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


def _summed(spot: Spot, call: ast.Call) -> Replacement:
    """Adding one by one broadcasts and takes an empty list, which torch.stack does not."""
    source, items = spot.source, spot.source.code(call.args[0])
    items = f"[{items[1:-1]}]" if isinstance(call.args[0], ast.GeneratorExp) else items
    name, before = "_sum_of", source.text[: source.range_of(call)[0]]
    if spelled(source, _SUM.format(name)) in before:
        return Replacement(call, f"{name}({items})")
    name = source.new_name(name)
    definition = above_the_top(spot, spelled(source, _SUM.format(name)))
    return Replacement(call, f"{name}({items})", "Add the tensors in a loop.", more=[definition])


def _extreme(spot: Spot, call: ast.Call, name: str) -> Replacement:
    """torch.max would take an int for the axis to reduce."""
    for tensor, bound in (call.args, call.args[::-1]):
        if kind_of(spot, bound) in NUMBERS:
            side, code = "min" if name == "max" else "max", spot.source.code
            return Replacement(call, f"torch.clamp({code(tensor)}, {side}={code(bound)})")
    return Replacement(call.func, f"torch.{name}imum")


def _of_the_first_parameter(spot: Spot, call: ast.Call) -> Replacement | None:
    """An input's device is no substitute: this is how a model moves its inputs to its own."""
    match call.args:
        case [ast.Call(func=ast.Attribute(value=module, attr="parameters"), args=[])]:
            is_known = own_attribute(module) or ast.unparse(module) == "self"
            path = spot.types.first_parameter(spot.owner, own_attribute(module)) if is_known else ""
            if not path:
                return Replacement(call, advice="Name a parameter, as in `self.layer.weight`.")
            steps = (f"[{step}]" if step.isdigit() else f".{step}" for step in path.split("."))
            return Replacement(call, spot.source.code(module) + "".join(steps))
    return None


def _unless_scripted(spot: Spot, call: ast.Call) -> Replacement:
    source, (function, *values) = spot.source, call.args
    keywords = [source.code(word) for word in call.keywords if word.arg not in _OF_CHECKPOINT]
    if isinstance(function, ast.Lambda):
        is_plain = all(map(is_pure, values)) and not nodes_in(call, ast.Starred)
        if keywords or not is_plain or len(values) != len(function.args.args):
            return Replacement(call, advice="Call the function itself if torch.jit.is_scripting().")
        plain = applied(source, function, [*map(source.operand, values)])
    else:
        plain = applied(source, function, [*map(source.code, values), *keywords])
    text = f"({plain} if torch.jit.is_scripting() else {source.code(call)})"
    return Replacement(call, text, is_safe=True)
