"""Arguments that Python converts as it goes, and that TorchScript refuses."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.messages import Mismatch, plain_type
from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import as_float
from jitviz.patches.edits.value_kinds import kind_of
from jitviz.patches.source import Edit, argument, nodes_in

# What is wanted, what was found, and the conversion. Of several overloads, the first here wins.
_CONVERSIONS = (
    ("float", "int", "float({})"),
    (r"List\[float\]", r"(List|Tuple)\[(int|float)[\w, ]*\]", "[float(each) for each in {}]"),
    (r"List\[\w+\]", r"Tuple\[.*", "list({})"),
    ("bool", "int|Tensor", "bool({})"),
    ("int", "Tensor|float|bool", "int({})"),
    ("float", "Tensor", "float({})"),
    (r"List\[int\]", r"List\[(Tensor|float)\]", "[int(each) for each in {}]"),
    (r"List\[int\]", "int", "[{}]"),
    ("Tensor", "int|float", "torch.tensor({})"),
)
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input"}


def passed_as(spot: Spot, mismatch: Mismatch) -> ast.expr | None:
    """The expression that was given for the refused argument."""
    names, node, call = mismatch.parameters, spot.node, spot.call
    if mismatch.argument not in names:
        return None
    position = names.index(mismatch.argument)
    if isinstance(node, ast.BinOp):
        return (node.left, node.right)[position] if position < 2 else None
    if call is None or node not in (call, call.func):
        return None
    is_of_a_library = re.fullmatch(r"(torch|math)\.[\w.]+", spot.source.dotted(call.func))
    is_method = isinstance(call.func, ast.Attribute) and not is_of_a_library
    if names[0] == "self" and (is_method or mismatch.owner):
        if position == 0:
            return getattr(call.func, "value", None)
        position -= 1
    return argument(call, position, mismatch.argument)


def needs_converting(spot: Spot) -> list[Candidate]:
    for wanted, found, conversion in _CONVERSIONS:
        for each in spot.problem.mismatches:
            expected = re.sub(r"^Optional\[(.*)\]$", r"\1", each.expected)
            value = passed_as(spot, each)
            if value and re.fullmatch(wanted, expected) and re.fullmatch(found, each.found):
                if _truncates(spot, value, each):
                    continue
                edit = spot.source.replace(value, conversion.format(spot.source.code(value)))
                edit = as_float(spot, value) if (wanted, found) == ("float", "int") else edit
                reason = (
                    f"{each.function}() wants {expected} for `{each.argument}` and gets "
                    f"{each.found}, which TorchScript does not convert."
                )
                is_safe = wanted in (r"List\[float\]", r"List\[\w+\]") or (wanted, found) == (
                    "float",
                    "int",
                )
                advice = f"Write `{edit.text}`."
                return [spot.at(value).cause(reason, advice, [edit], is_safe=is_safe)]
    return []


@when(r"type 'int' for argument '<varargs>'")
def size_of_another_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """A power of ints is a float in TorchScript, and a tensor is no size there."""
    given = [s for a in (spot.call.args if spot.call else ()) for s in getattr(a, "elts", [a])]
    for size in given:
        kind = kind_of(spot, size)
        if kind == "Tensor" or (kind != "float" and nodes_in(size, ast.Pow)):
            edit = spot.source.replace(size, f"int({spot.source.code(size)})")
            reason = f"{spot.at(size).code} is no int in TorchScript, and a size must be one."
            yield spot.at(size).cause(reason, f"Write `{edit.text}`.", [edit], is_safe=True)


def _truncates(spot: Spot, value: ast.expr, mismatch: Mismatch) -> bool:
    """Whether int() may cut a fraction off. Some ints, such as `2 ** n`, are floats only here."""
    if "int" not in mismatch.expected or "float" not in mismatch.found:
        return False
    if kind := kind_of(spot, value):
        return "float" in kind
    # torch's own functions would refuse a real float in Python too, but the user's take it.
    functions = (found.function for found in spot.problem.all_nodes(ast.FunctionDef))
    return any(function and function.name == mismatch.function for function in functions)


@when(r"Keyword argument (\w+) unknown")
def unknown_keyword(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, call = spot.source, spot.call
    named = set(re.findall(r"Keyword argument (\w+) unknown", spot.said))
    for keyword in call.keywords if call else ():
        name, (start, end) = keyword.arg or "", source.range_of(keyword)
        if call and name in named and name == "requires_grad":
            edits = [Edit(source.path, source.text.rindex(",", 0, start), end, "")]
            if (wanted := source.code(keyword.value)) != "False":
                edits.append(source.append(call, f".requires_grad_({wanted})"))
            reason = f"In TorchScript, {spot.code} does not take requires_grad."
            yield spot.cause(
                reason, "Leave it out, or call requires_grad_() on the result.", edits, is_safe=True
            )
        elif name in named and name in _NUMPY_KEYWORDS:
            edits = [Edit(source.path, start, start + len(name), _NUMPY_KEYWORDS[name])]
            reason = f"`{name}=` is NumPy's word, which only eager mode accepts."
            yield spot.cause(reason, f"Write `{_NUMPY_KEYWORDS[name]}=`.", edits, is_safe=True)


@when(r"Variable '\w+' is annotated with type (\w+) but is being assigned to a value of type (\w+)")
def assigned_another_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    statement = spot.statement
    if isinstance(statement, ast.AnnAssign) and statement.value:
        wanted, found = map(plain_type, match.groups())
        fits = (wanted, found) == ("float", "int")
        edit = (
            as_float(spot, statement.value)
            if fits
            else spot.source.replace(statement.annotation, found.replace("Tensor", "torch.Tensor"))
        )
        yield spot.cause(
            f"The variable is annotated as {wanted}, but its value is {found}.",
            "Make the two agree.",
            [edit],
            is_safe=True,
        )
