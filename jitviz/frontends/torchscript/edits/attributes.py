"""Attributes of a module that TorchScript cannot see, cannot type, or cannot test."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.constants import whole_lookup
from jitviz.frontends.torchscript.edits.messages import plain_type
from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.annotations import annotation_for, is_exact, type_of_literal
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits
from jitviz.patches.edits.class_edits import at_definition, declare, initial_values
from jitviz.patches.edits.later_writes import later_write
from jitviz.patches.edits.rewrites import out_of_place
from jitviz.patches.source import Edit, is_pure, locals_of, names_in, nodes_in, own_attribute

_FROM_NUMPY = {
    "ndarray": "torch.from_numpy",
    "int": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
}
_SIZED = re.compile(r"(List|Dict|Tuple|str)\b")
_MODULES = re.compile(r"(Sequential|(Module|Parameter)(List|Dict))\b")
_NUMERIC = {"int", "float", "bool", "Tensor"}
_STATIC = "`{}` is fixed when the module is scripted."


def _stored(spot: Spot) -> str:
    targets = (each for each in spot.header if isinstance(getattr(each, "ctx", None), ast.Store))
    return next(filter(None, map(own_attribute, targets)), "")


@when(r"Wrong type for attribute assignment. Expected (.+?) but got (.+?):?$")
def changes_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    name, first, later = _stored(spot), plain_type(match[1]), plain_type(match[2])
    if not name or later == f"Optional[{first}]":
        return
    source, values = spot.source, initial_values(spot, name)
    reason = (
        f"`self.{name}` starts as {first.removesuffix('Type')} and later is "
        f"{later.removesuffix('Type')}, but an attribute keeps one type."
    )
    is_safe = False
    if "NoneType" in (first, later):
        is_safe = True
        other = later if first == "NoneType" else first
        wanted = other if other.startswith("Optional") else f"Optional[{other}]"
        advice, edits = f"Declare it in the class: `{name}: {wanted}`.", declare(spot, name, wanted)
    elif (first, later) == ("int", "float"):
        advice = "Start it as a float."
        is_safe = all(map(class_edits.is_an_int_literal, values))
        edits = [class_edits.as_float(spot, each) for each in values] or declare(spot, name, later)
    elif first in ("int", "float") and later == "Tensor":
        advice = "Start it as a tensor."
        edits = [source.replace(each, f"torch.tensor({source.code(each)})") for each in values]
        edits += out_of_place(spot, f"self.{name}") if edits else []
    else:
        advice, edits = "Keep the two values in attributes of their own.", []
    yield at_definition(spot, name).cause(reason, advice, edits, is_safe=is_safe)


@when(r"Tried to set nonexistent attribute: (\w+)")
def set_late(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    name = match[1]
    if initial_values(spot, name):  # it is there, but TorchScript could not type it
        yield from _untyped(spot, name, "")
        return
    wanted = (
        annotation_for([*spot.types.of_attribute(spot.owner, name), ["None"]]) or "Optional[Tensor]"
    )
    tests = _existence_tests(spot, name)
    start = class_edits.in_init(spot, f"self.{name} = None") if tests is not None else []
    yield spot.cause(
        f"`self.{name}` is first set here, and TorchScript knows only what `__init__` sets.",
        f"Set it to None in `__init__`, and declare `{name}: {wanted}` in the class.",
        start and [*declare(spot, name, wanted), *start, *(tests or ())],
        is_safe=not tests and is_exact(spot.types.of_attribute(spot.owner, name)),
    )


def _existence_tests(spot: Spot, name: str) -> list[Edit] | None:
    """Once it starts as None, hasattr is always true. None if it has another default to lose."""
    if getattr(class_edits.declaration_of(spot, name), "value", None):
        return None
    edits = []
    for call in nodes_in(spot.owner, ast.Call):
        given = [ast.unparse(value) for value in call.args]
        if given[:2] != ["self", repr(name)]:
            continue
        if ast.unparse(call.func) == "getattr" and given[2:] not in ([], ["None"]):
            return None
        parent = spot.source.parent(call)
        if ast.unparse(call.func) != "hasattr":
            continue
        if isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not):
            edits.append(spot.source.replace(parent, f"self.{name} is None"))
        else:
            edits.append(_as_a_test(spot, call, f"self.{name} is not None"))
    return edits


@when(r"Module '\w+' has no attribute '(\w+)' \(This .*?(?:convert Python type: '([\w.]+)'|$)")
def has_no_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    yield from _untyped(spot, match[1], match[2] or "")


def _untyped(spot: Spot, name: str, kind: str) -> Iterator[Candidate]:
    source, defined, values = spot.source, at_definition(spot, name), initial_values(spot, name)
    seen = spot.types.of_attribute(spot.owner, name)
    uses = [each for each in nodes_in(spot.function, ast.Attribute) if own_attribute(each) == name]
    if "torch.nn.Module" in spot.said or "?Module" in str(seen):
        yield plain_container(defined, name, kind == "dict" or "Dict" in str(seen))
    elif lambdas := [each for each in values if isinstance(each, ast.Lambda)]:
        yield _lambda(defined.at(lambdas[0]), name, lambdas[0])
    elif kind.startswith("numpy"):
        convert = next((to for word, to in _FROM_NUMPY.items() if word in kind), "")
        if not convert:
            reason = f"`self.{name}` is a {kind}, and TorchScript has no NumPy types."
            yield defined.cause(reason, "Convert it to a Python value in `__init__`.")
            return
        edits = [source.replace(each, f"{convert}({source.code(each)})") for each in values]
        for call in filter(None, (source.enclosing(each, ast.Call) for each in uses if edits)):
            if source.dotted(call.func) in ("torch.from_numpy", "torch.tensor"):
                edits.append(source.replace(call.func, "torch.as_tensor"))
            if source.dotted(call.func) == "torch.tensor":  # which made a copy
                edits.append(source.append(call, ".clone()"))
        reason = f"`self.{name}` is a {kind}, and TorchScript has no NumPy types."
        is_safe = "ndarray" not in kind and len(edits) == 1
        advice = f"Convert it with {convert}() in `__init__`."
        yield defined.cause(reason, advice, edits, is_safe=is_safe)
    elif (wanted := annotation_for(seen) or _if_empty(values)) and "Union" not in wanted:
        reason = f"TorchScript cannot tell the item type of `self.{name}` from its first value."
        advice = f"Declare it in the class: `{name}: {wanted}`."
        yield defined.cause(reason, advice, declare(spot, name, wanted), is_safe=is_exact(seen))
    else:
        lookups = {
            found[0]: found[1]
            for each in uses
            if (found := whole_lookup(spot, each))[0] is not each
        }
        yield spot.cause(
            f"`self.{name}` is of type {kind or 'object'}, which TorchScript does not have.",
            class_edits.stale_copy_advice(spot, lookups)
            or "Copy the values that are needed to attributes of their own, in `__init__`.",
            class_edits.hoisted(spot, lookups) if len(lookups) == len(uses) else [],
            cost=class_edits.READ_ONCE.format(f"`self.{name}`"),
        )


def _if_empty(values: list[ast.expr]) -> str:
    kinds = {"[]": "List[Tensor]", "{}": "Dict[str, Tensor]"}
    return next((kinds[code] for code in map(ast.unparse, values) if code in kinds), "")


def plain_container(defined: Spot, name: str, is_dict: bool) -> Candidate:
    source = defined.source
    nn = "nn" if source.imported.get("nn") == "torch.nn" else "torch.nn"
    wanted = f"{nn}.Module{'Dict' if is_dict else 'List'}"
    return defined.cause(
        f"`self.{name}` is a plain {'dict' if is_dict else 'list'} of modules, so torch does not "
        "know them as submodules.",
        f"Wrap it in {wanted}.",
        [
            source.replace(each, f"{wanted}({source.code(each)})")
            for each in initial_values(defined, name)
        ],
        cost=f"The modules in `self.{name}` now count for state_dict(), parameters() and eval().",
    )


def _lambda(spot: Spot, name: str, given: ast.Lambda) -> Candidate:
    source, edits = spot.source, []
    if not (names_in(given.body) - locals_of(given)) & (
        locals_of(spot.function) - locals_of(given)
    ):
        function = source.new_name(f"_{name}")
        code = f"def {function}({ast.unparse(given.args)}):\n    return {source.code(given.body)}"
        edits = [class_edits.above_the_top(spot, code), source.replace(given, function)]
    reason = f"`self.{name}` is a lambda, and TorchScript compiles only functions made with def."
    return spot.cause(
        reason, "Write it as a function or a module.", edits, is_safe=not given.args.defaults
    )


@when(
    r"Module '\w+' has no attribute '(\w+)' :|cannot call a value of type 'NoneType'|'NoneType' "
    r"object"
)
def absent(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """TorchScript compiles both branches of an `if`, unless it knows the test's result."""
    source = spot.source
    marked = (own_attribute(each) for each in nodes_in(spot.node, ast.Attribute))
    name = match[1] or next(filter(None, marked), "")
    declared = class_edits.declaration_of(spot, name)
    attribute = ast.Attribute(ast.Name("self"), name)
    if declared and (kind := annotation_for(type_of_literal(declared.value))):
        stale = later_write(spot, attribute)
        yield spot.at(declared).cause(
            f"`{name}` is an attribute of the class, and TorchScript sees only those of the "
            "instance.",
            "Set it in `__init__`, since it changes." if stale else "Mark it as a constant.",
            [] if stale else declare(spot, name, f"torch.jit.Final[{kind}]"),
            is_safe=True,
        )
        return
    around = (each for each in source.ancestors(spot.node) if isinstance(each, ast.If | ast.IfExp))
    guard = next((each for each in around if each.test not in source.ancestors(spot.node)), None)
    if (
        name
        and match[1] is None
        and annotation_for(seen := spot.types.of_attribute(spot.owner, name))
    ):
        wanted = annotation_for([*seen, ["None"]])
        reason = f"`self.{name}` starts as None, so TorchScript takes it to be None for good."
        advice, edits = f"Declare it in the class: `{name}: {wanted}`.", declare(spot, name, wanted)
        yield at_definition(spot, name).cause(reason, advice, edits, is_safe=is_exact(seen))
        return
    if not name or guard is None:
        return
    state = "does not exist" if match[1] else "is None"
    reason = (
        f"`self.{name}` {state} in this module, and TorchScript compiles this branch although it "
        "never runs."
    )
    test = guard.test.operand if isinstance(guard.test, ast.UnaryOp) else guard.test
    flag, is_there = (
        own_attribute(test),
        f'hasattr(self, "{name}")' if match[1] else f"self.{name} is not None",
    )
    is_a_flag = all(each[0] == "bool" for each in spot.types_of(test))
    is_fixed = flag and flag != "training" and is_a_flag and not later_write(spot, test)
    if is_fixed and not class_edits.declaration_of(spot, flag):
        edits = declare(spot, flag, "torch.jit.Final[bool]")
        advice = f"Make `{flag}` a constant."
        yield spot.cause(reason, advice, edits, cost=_STATIC.format(flag), is_safe=True)
        return
    branch = guard.body if isinstance(guard, ast.If) else [guard.body]
    is_in_the_body = any(source.is_within(spot.node, part) for part in branch)
    is_safe = _is_always_reached(spot, guard) and not later_write(spot, attribute)
    is_compound = isinstance(guard.test, ast.BoolOp | ast.IfExp)
    rest = source.operand(guard.test) if is_compound else source.code(guard.test)
    if isinstance(guard, ast.If) and not (is_in_the_body and is_safe and is_pure(guard.test)):
        # Skipping the whole branch would skip what else it does.
        edits = source.within(spot.statement, f"if {is_there}:")
        if isinstance(spot.statement, ast.Return):  # or the function could return None
            refusal = f'raise AttributeError("{name}")'
            edits.append(source.after(spot.statement, refusal))
        edits = edits if source.runs_once(spot.node) else []
        is_safe = not later_write(spot, attribute)
        yield spot.cause(reason, f"Test `{is_there}` first.", edits, is_safe=is_safe)
        return
    is_missing = f"not {is_there}" if match[1] else f"self.{name} is None"
    text = f"{is_there} and {rest}" if is_in_the_body else f"{is_missing} or {rest}"
    edits = [source.replace(guard.test, text)]
    yield spot.cause(reason, f"Test `{is_there}` too.", edits, is_safe=is_safe)


def _is_always_reached(spot: Spot, guard: ast.If | ast.IfExp) -> bool:
    """Whether Python would raise on that attribute whenever it takes the spot's branch."""
    source = spot.source
    between = itertools.takewhile(lambda node: node is not guard, source.ancestors(spot.node))
    if any(
        isinstance(node, ast.BoolOp | ast.ListComp | ast.For | ast.While) and node is not spot.node
        for node in between
    ):
        return False
    if isinstance(guard, ast.IfExp):
        return True
    block = source.block_of(spot.statement)
    earlier = (node for before in block[: block.index(spot.statement)] for node in ast.walk(before))
    return not any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in earlier)


@when(r"Could not cast value of type (.+?) to bool|has no attribute or method '__(ne|eq)__'")
def tested_for_truth(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, node, kind = spot.source, spot.node, plain_type(match[1] or "")
    reason = f"TorchScript cannot test {spot.code} as Python does."
    if isinstance(node, ast.Compare) and [*map(ast.unparse, node.comparators)] == ["None"]:
        sign = "is not" if isinstance(node.ops[0], ast.NotEq) else "is"
        text, is_safe = f"{source.code(node.left)} {sign} None", True
    elif kind and isinstance(node, ast.expr):
        text, is_safe = _truth_of(spot, node, kind)
        if not _is_a_condition(spot, node):  # `a or b` gives a itself, and not its truth
            yield spot.cause(reason, f"Choose the value with `if {text}`.")
            return
        if " and " in text and not is_pure(node):
            yield spot.cause(reason, "Assign it to a variable, and test that.")
            return
    else:
        return
    yield spot.cause(reason, f"Write `{text}`.", [_as_a_test(spot, node, text)], is_safe=is_safe)


def _truth_of(spot: Spot, node: ast.expr, kind: str) -> tuple[str, bool]:
    """Python's own test for that type, and whether it is that for every value."""
    code, inner = spot.source.operand(node), re.sub(r"^Optional\[(.*)\]$", r"\1", kind)
    # Only a local variable is narrowed, and TorchScript's len() of an Optional is always 1.
    is_narrowed = inner == kind or isinstance(node, ast.Name)
    value = code if is_narrowed else f"torch.jit._unwrap_optional({code})"
    is_there, has_items = f"{code} is not None", f"len({value}) > 0"
    # Each instance is compiled alone, so an attribute may have another type in the next one.
    seen = {found[0] for found in spot.types_of(node)}
    if _SIZED.match(inner):
        is_optional = inner != kind or "None" in seen
        return (f"{is_there} and {has_items}" if is_optional else has_items), True
    if inner in _NUMERIC or seen & _NUMERIC:
        return f"{is_there} and {value}", True
    lengths = spot.types.numbers(spot.owner, own_attribute(node))
    may_be_empty = any(length[0] == 0 for length in lengths) if lengths else _MODULES.match(inner)
    if may_be_empty or any(map(_SIZED.match, seen)):
        return f"{is_there} and {has_items}", True
    return is_there, False


def _is_a_condition(spot: Spot, node: ast.AST) -> bool:
    parent = spot.source.parent(node)
    if isinstance(parent, ast.BoolOp):
        return _is_a_condition(spot, parent)
    is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
    return is_negated or getattr(parent, "test", None) is node


def _as_a_test(spot: Spot, node: ast.AST, text: str) -> Edit:
    is_bare = getattr(spot.source.parent(node), "test", None) is node
    return spot.source.replace(node, text if is_bare else f"({text})")
