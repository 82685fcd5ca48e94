"""Calls of torch's and Python's that have no compiled form, and what to write in their place."""

from __future__ import annotations

import ast
import re

from jitviz.frontends.torchscript.edits.baked_values import code_for
from jitviz.frontends.torchscript.edits.problem import Spot
from jitviz.frontends.torchscript.edits.syntax import applied
from jitviz.patches.annotations import spelled
from jitviz.patches.edits.class_edits import above_the_top
from jitviz.patches.edits.legacy_calls import Replacement, modern_form
from jitviz.patches.edits.value_kinds import NUMBERS, kind_of
from jitviz.patches.source import is_pure, nodes_in, own_attribute

CHECKPOINT = "checkpoint.checkpoint"
_OF_CHECKPOINT = ("use_reentrant", "preserve_rng_state", "determinism_check", "debug", "early_stop")
_SUM = """\
def {}(tensors: List[Tensor]) -> Tensor:
    total = torch.tensor(0)
    for tensor in tensors:
        total = total + tensor
    return total"""


def replacement_for(spot: Spot, call: ast.Call, name: str) -> Replacement | None:
    source, given = spot.source, [spot.source.code(value) for value in call.args]
    if not given and isinstance(call.func, ast.Attribute) and call.func.attr == "nonzero":
        given = [source.code(call.func.value)]
    if not given:
        is_a_dict = name.endswith("collections.OrderedDict") and not call.keywords
        return Replacement(call, "{}", is_safe=True) if is_a_dict else None
    if modern := modern_form(spot, call):
        return modern
    if name in ("torch.spmm", "torch.dsmm"):
        return Replacement(call.func, "torch.mm", is_safe=True)
    if name.endswith(".nonzero") and [*map(ast.unparse, call.keywords)] == ["as_tuple=True"]:
        return Replacement(call, f"torch.where({given[0]})", is_safe=True)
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
            return Replacement(call, code_for(spot.source.code(module), path))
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
