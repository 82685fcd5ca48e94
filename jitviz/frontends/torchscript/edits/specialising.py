"""What depends only on how a module was built is worked out in `__init__`, with its own text."""

from __future__ import annotations

import ast
import re

from jitviz.frontends.torchscript.edits.problem import Spot
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits
from jitviz.patches.edits.later_writes import later_write
from jitviz.patches.source import Edit, locals_of, names_in, nodes_in, own_attribute

_HARMLESS = re.compile(
    r"isinstance|callable|hasattr|getattr|type|len|int|float|bool|str|min|max|sum|abs|any|all|list"
    r"|tuple|round|sorted|(math|numpy)\.(?!random)[\w.]+|.*\.(lower|upper|startswith|endswith|get|find)"
    r"|torch\.cuda\.is_available"
)
_OF_A_MODULE = ("training", "weight", "bias")


def dead_branch(spot: Spot) -> list[Candidate]:
    """TorchScript skips a branch only if its test is a constant."""
    source, inner = spot.source, spot.node
    for outer in source.ancestors(source.parent(spot.node)):
        if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
            is_in_the_body = inner is outer.body or inner in getattr(outer.body, "__iter__", list)()
            if found := _decided(spot, outer, is_in_the_body):
                return [found]
        inner = outer
    # As after `if self.is_plain: return x`.
    earlier = (s for s in nodes_in(spot.function, ast.If) if s.lineno < spot.statement.lineno)
    exits = (
        s for s in earlier if isinstance(s.body[-1], ast.Return) and spot.at(s.body[-1]).has_run
    )
    return [found for branch in exits if (found := _decided(spot, branch, False))][:1]


def rules_out_a_branch(spot: Spot) -> bool:
    """Whether it is in a static test. What the other side reads need not even exist."""
    branch = spot.statement
    return (
        isinstance(branch, ast.If)
        and is_static(spot, branch.test)
        and not all(spot.at(side[0]).has_run for side in (branch.body, branch.orelse) if side)
    )


def _decided(spot: Spot, branch: ast.If | ast.IfExp, is_in_the_body: bool) -> Candidate | None:
    test = branch.test
    taken = branch.body if is_in_the_body else branch.orelse
    if isinstance(taken, list) and taken and spot.at(taken[0]).has_run:
        return None
    is_split = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == is_in_the_body
    parts = [test] if is_static(spot, test) else getattr(test, "values", []) if is_split else []
    static = [part for part in parts if is_static(spot, part) and not _is_constant(spot, part)]
    if not static or not (edits := _as_constants(spot, static)):
        return None
    words = " and ".join(spot.at(part).code for part in static)
    return spot.cause(
        f"TorchScript cannot compile {spot.code}, in a branch that {words} rules out.",
        "Make that test a constant, so that TorchScript skips the branch.",
        edits,
        cost=f"{words} is decided when the module is built.",
        is_safe=all(_is_always_set(spot, part) for part in static),
    )


def _flag_in(test: ast.expr) -> ast.expr:
    is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    return test.operand if is_negated and isinstance(test, ast.UnaryOp) else test


def _is_constant(spot: Spot, test: ast.expr) -> bool:
    declared = class_edits.declaration_of(spot, own_attribute(_flag_in(test)))
    is_about_none = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.IsNot)
    return bool(declared) or (is_about_none and ast.unparse(test).endswith("None"))


def _is_a_flag(spot: Spot, node: ast.expr) -> bool:
    return bool(own_attribute(node)) and [*map(tuple, spot.types_of(node))] == [("bool",)]


def _as_constants(spot: Spot, tests: list[ast.expr]) -> list[Edit]:
    """A flag that one of them reads becomes a constant too, or setting it would be ignored."""
    parts = (node for test in tests for node in nodes_in(test, ast.Attribute))
    flags = [own_attribute(node) for node in parts if _is_a_flag(spot, node)]
    others = {test: _name_for(test, "is") for test in tests if not _is_a_flag(spot, _flag_in(test))}
    edits = class_edits.hoisted(spot, others, _as_a_truth) if others else []
    if others and not edits:
        return []
    names = [edit.text[5:] for edit in edits if re.fullmatch(r"self\.\w+", edit.text)]
    new = (
        name for name in dict.fromkeys(flags + names) if not class_edits.declaration_of(spot, name)
    )
    return [
        *(e for name in new for e in class_edits.declare(spot, name, "torch.jit.Final[bool]")),
        *edits,
    ]


def _as_a_truth(node: ast.expr, code: str) -> str:
    is_one = isinstance(node, ast.UnaryOp) or re.match(r"(isinstance|hasattr|callable)\(", code)
    return code if is_one or isinstance(node, ast.Compare) else f"bool({code})"


def _name_for(node: ast.expr, lead: str = "") -> str:
    """Such as `mode_is_sum` for `self.mode == "sum"`."""
    text = re.sub(r"\b(self|np|nn|torch|math|isinstance|type|int|float)\b", "", ast.unparse(node))
    signs = {"==": "is", "!=": "is not", ">=": "from", "<=": "up to", ">": "above", "<": "below"}
    text = re.sub(r"[=!<>]=|[<>]", lambda sign: f" {signs[sign[0]]} ", text)
    words = re.findall(r"\w+", text)[:5]
    return "_".join(words if "is" in words or not lead else [lead, *words])


def is_static(spot: Spot, node: ast.expr) -> bool:
    """Whether it reads attributes that are no tensors, and nothing that a call could change."""
    attributes = [part for part in nodes_in(node, ast.Attribute) if own_attribute(part)]
    kinds = [spot.types_of(part) for part in attributes]
    calls = [spot.source.dotted(call.func) for call in nodes_in(node, ast.Call)]
    return (
        (bool(attributes) or "torch.cuda.is_available" in calls)
        and not (names_in(node) - names_in(node, ast.Store)) & locals_of(spot.function) - {"self"}
        and all(map(_HARMLESS.fullmatch, calls))
        and not any(
            part.attr in _OF_A_MODULE and not own_attribute(part)
            for part in nodes_in(node, ast.Attribute)
        )
        and all(
            seen and ("Tensor" not in str(seen) or _is_tested(spot, part))
            for part, seen in zip(attributes, kinds, strict=True)
        )
        and not later_write(spot, node)
    )


def _is_tested(spot: Spot, node: ast.expr) -> bool:
    """Only for None, or for its type."""
    parent = spot.source.parent(node)
    return parent is not None and bool(re.search(r"^isinstance\(| None$", ast.unparse(parent)))


def _is_always_set(spot: Spot, node: ast.expr) -> bool:
    """Whether the end of `__init__` can work it out, however the module is built."""
    init = class_edits.init_of(spot)
    plain = (s for s in (init.body if init else ()) if isinstance(s, ast.Assign | ast.AnnAssign))
    known = {own_attribute(part) for s in plain for part in nodes_in(s, ast.Attribute)}
    parts = nodes_in(node, ast.expr)
    is_deep = any(
        isinstance(p, ast.Subscript) or (isinstance(p, ast.Attribute) and own_attribute(p.value))
        for p in parts
    )
    guards = _guards_of(spot, node)
    return (
        {own_attribute(part) for part in parts} <= known | {""}
        and not (is_deep and (guards or not spot.at(node).has_run))
        and not any(re.search(r"None|hasattr|isinstance", guard) for guard in guards)
        and not nodes_in(init, ast.Return)
    )


def _guards_of(spot: Spot, node: ast.expr) -> list[str]:
    """The earlier tests of the module's attributes, which may be there to keep it from raising."""
    source = spot.source
    tests = [b.test for b in nodes_in(spot.function, ast.If)]
    tests += [b.test for b in nodes_in(spot.function, ast.IfExp)]
    parts = (part for test in tests for part in getattr(test, "values", [test]))
    earlier = (part for part in parts if source.range_of(part)[1] <= source.range_of(node)[0])
    # Another case of the same setting guards nothing.
    setting = f"{ast.unparse(node.left)} == " if isinstance(node, ast.Compare) else "?"
    texts = map(ast.unparse, earlier)
    return [text for text in texts if "self." in text and not text.startswith(setting)]


def static_expression(spot: Spot) -> list[Candidate]:
    """The largest around the marked one that is worked out alike in every call."""
    source = spot.source
    around = [node for node in source.ancestors(spot.node) if node in spot.header]
    within = [node for node in nodes_in(spot.node, ast.expr) if node in spot.header]
    for node in (*reversed(around), *within):
        assert isinstance(node, ast.expr)
        is_a_part = isinstance(node, ast.Starred | ast.Slice) or own_attribute(node)
        is_a_method = (
            isinstance(node, ast.Attribute) and getattr(source.parent(node), "func", 0) is node
        )
        if (
            is_a_part
            or is_a_method
            or isinstance(getattr(node, "ctx", None), ast.Store)
            or not is_static(spot, node)
        ):
            continue
        is_a_test = getattr(source.parent(node), "test", None) is node
        edits = (
            _as_constants(spot, [node])
            if is_a_test
            else class_edits.hoisted(spot, {node: _name_for(node)})
        )
        code = spot.at(node).code
        return [
            spot.cause(
                f"TorchScript cannot compile {code}, which depends only on how the module "
                "was built.",
                "Work it out in `__init__`, and keep it in an attribute.",
                edits,
                cost=class_edits.READ_ONCE.format(code),
                is_safe=is_a_test and _is_always_set(spot, node),
            )
        ]
    return []
