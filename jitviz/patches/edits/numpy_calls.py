"""Calls of NumPy, written with torch for arrays and with math for numbers."""

from __future__ import annotations

import ast
import re

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits, random_numbers
from jitviz.patches.edits.spots import Spot
from jitviz.patches.edits.value_kinds import NUMBERS, common_kind, item_kind, kind_of
from jitviz.patches.source import Edit, locals_of, nodes_in

_REAL = ("sqrt", "log", "log10", "log1p", "exp", "sin", "cos", "tan", "tanh")
_ON_TENSORS = {*_REAL, "log2", "ceil", "floor", "abs", "power", "sign", "square", "triu", "tril"}
_FACTORIES = {"arange": (1, 2, 3), "zeros": (1,), "ones": (1,), "eye": (1, 2), "linspace": (3,)}
"""With the numbers of arguments for which torch's function means the same."""
_FOLDS = {"sum": " + ", "prod": " * ", "max": ", ", "min": ", "}


class _NoEquivalent(Exception):
    pass


def numpy_name(spot: Spot, node: ast.AST | None) -> str:
    name = spot.source.dotted(node.func) if isinstance(node, ast.Call) else ""
    return name.removeprefix("numpy.") if re.fullmatch(r"numpy\.[\w.]+", name) else ""


def without_numpy(spot: Spot) -> Candidate:
    call = spot.node
    assert isinstance(call, ast.Call)
    if drawn := random_numbers.drawn_by_torch(spot, call):
        return drawn
    try:
        edits = _edits(spot, call)
    except _NoEquivalent:
        edits = []
    reason = f"{spot.at(call.func).code} is NumPy, which {spot.problem.compiler} cannot compile."
    if len(edits) == 1 and edits[0].text.startswith("math."):
        return spot.cause(reason, f"For a number, use {edits[0].text.partition('(')[0]}.", edits)
    return spot.cause(reason, "Use torch for arrays, and math for numbers.", edits)


def _edits(spot: Spot, call: ast.Call) -> list[Edit]:
    source, wrapper = spot.source, spot.source.parent(call)
    if not isinstance(wrapper, ast.Call) or not re.fullmatch(
        r"torch\.(from_numpy|tensor|as_tensor)", source.dotted(wrapper.func)
    ):
        if kind_of(spot, call) == "Tensor" and _makes_an_array(spot, call):
            raise _NoEquivalent  # what follows expects an array
        return [source.replace(call, _translated(spot, call))]
    is_random = any("random" in numpy_name(spot, inner) for inner in nodes_in(call, ast.Call))
    if class_edits.is_constant(spot, wrapper) and not is_random:
        name = numpy_name(spot, call).rpartition(".")[2]
        if edits := class_edits.hoisted(spot, {wrapper: name}):
            return [*edits, source.append(wrapper, ".clone()")]  # a call may change it in place
    kind, text = kind_of(spot, call), _translated(spot, call)
    if kind == "Tensor":
        return [source.replace(wrapper.func, "torch.as_tensor"), source.replace(call, text)]
    has_a_dtype = any(keyword.arg == "dtype" for keyword in wrapper.keywords)
    if kind not in NUMBERS and not has_a_dtype:
        raise _NoEquivalent
    keeps_double = kind == "float" and not has_a_dtype
    dtype = [source.with_keyword(wrapper, "dtype", "torch.float64")] if keeps_double else []
    return [source.replace(call, text), *dtype]


def _makes_an_array(spot: Spot, call: ast.Call) -> bool:
    return any(numpy_name(spot, inner) in _FACTORIES for inner in nodes_in(call, ast.Call))


def _code(spot: Spot, node: ast.expr, as_operand: bool = False) -> str:
    def new(part: ast.expr) -> str | None:
        match part:
            case ast.Call(func=ast.Attribute(attr="numpy", value=tensor), args=[]):
                return _code(spot, tensor, as_operand=True)
            case ast.Call() if numpy_name(spot, part):
                return _translated(spot, part)
            case ast.Attribute(attr="pi" | "e" | "inf"):
                is_of_numpy = spot.source.dotted(part.value) == "numpy"
                return f"math.{part.attr}" if is_of_numpy else None
        return None

    text = spot.source.rewritten(node, new)
    is_bare = spot.source.operand(node) == spot.source.code(node)
    return f"({text})" if as_operand and not is_bare else text


def _translated(spot: Spot, call: ast.Call) -> str:
    name = numpy_name(spot, call)
    if call.keywords or not call.args or any(isinstance(v, ast.Starred) for v in call.args):
        raise _NoEquivalent
    if name in _FOLDS and len(call.args) == 1:
        return _folded(spot, name, call.args[0])
    kinds = [kind_of(spot, value) for value in call.args]
    given, kind = ", ".join(_code(spot, value) for value in call.args), common_kind(kinds)
    if len(call.args) in _FACTORIES.get(name, ()):
        return f"torch.{name}({given}{_dtype_of(spot, call, kind)})"
    if len(call.args) != (2 if name == "power" else 1) and name not in ("triu", "tril"):
        raise _NoEquivalent  # a further argument is where the result goes
    if kind == "Tensor" and name in _ON_TENSORS:
        return f"torch.{name.replace('power', 'pow')}({given})"
    if kind in NUMBERS:
        return _on_numbers(spot, call, given, kind)
    if kinds == [""] and name == "sqrt":  # right for a number and for a tensor
        return f"({_code(spot, call.args[0], as_operand=True)} ** 0.5)"
    raise _NoEquivalent


def _dtype_of(spot: Spot, call: ast.Call, kind: str) -> str:
    """NumPy computes in float64, where torch would choose float32."""
    double = ", dtype=torch.float64"
    if numpy_name(spot, call) != "arange" or kind == "float":
        return double
    outer = [name for node in spot.source.ancestors(call) if (name := numpy_name(spot, node))][1:]
    if any(name in _REAL for name in outer):
        return double
    if kind != "int" or outer:
        raise _NoEquivalent
    return ""


def _on_numbers(spot: Spot, call: ast.Call, given: str, kind: str) -> str:
    name = numpy_name(spot, call)
    if name in _REAL:
        return f"math.{name}({given})"
    if name in ("floor", "ceil"):  # math gives an int, and NumPy a float
        outer = getattr(spot.source.parent(call), "func", None)
        text = f"math.{name}({given})"
        return text if getattr(outer, "id", "") == "int" else f"float({text})"
    if name == "power" and kind != "int":  # TorchScript's power of two ints is a rounded float
        return f"math.pow({given})"
    if name == "abs":
        return f"abs({given})"
    raise _NoEquivalent


def _folded(spot: Spot, name: str, values: ast.expr) -> str:
    """Python's own arithmetic keeps an int an int and a float a float."""
    kind = item_kind(kind_of(spot, values))
    if name in locals_of(spot.function) or name in spot.source.imported:
        raise _NoEquivalent
    if isinstance(values, ast.List | ast.Tuple) and len(values.elts) > 1:
        kinds = {kind_of(spot, item) for item in values.elts}
        # max() refuses a list or an array in TorchScript, but + and * would take them.
        if kinds - {*NUMBERS, *([""] if name in ("max", "min") else [])}:
            raise _NoEquivalent
        is_a_call = name in ("max", "min")
        items = [_code(spot, item, as_operand=not is_a_call) for item in values.elts]
        return f"{name if is_a_call else ''}({_FOLDS[name].join(items)})"
    if kind in NUMBERS and name != "prod":
        return f"{name}({_code(spot, values)})"
    if kind == "int":
        return f"int(torch.tensor({_code(spot, values)}).prod())"
    raise _NoEquivalent
