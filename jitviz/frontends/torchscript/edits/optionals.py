"""A value that may be None, where TorchScript wants one that is not."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.calls import passed_as
from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import declaration_of
from jitviz.patches.source import Edit, is_pure, nodes_in, own_attribute

_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.GeneratorExp, ast.While)


@when(r"(found type '|^'|of type |match type |^|has type )Optional\[")
def unrefined(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    value = _suspect(spot)
    if value is None:
        return
    source, code = spot.source, spot.at(value).code
    if attribute := own_attribute(value):
        name = source.new_name(attribute.lstrip("_"), spot.function)
        reason = f"{code} is Optional, and `is not None` narrows only a local variable."
        advice = f"Copy it first, as in `{name} = self.{attribute}`, and test the copy."
        copy = _with_a_copy(spot, value, name)
        edits = copy or _asserted(spot, value, name)
        yield spot.at(value).cause(reason, advice, edits, is_safe=copy or _none_raises(spot, value))
    else:
        reason = f"{code} is Optional here, and nothing tells TorchScript that it is not None."
        name = value.id if isinstance(value, ast.Name) else source.new_name("value", spot.function)
        advice, edits = "Assert that it is not None.", _asserted(spot, value, name)
        yield spot.at(value).cause(reason, advice, edits, is_safe=_none_raises(spot, value))


def _none_raises(spot: Spot, value: ast.expr) -> bool:
    """Whether Python raises too if it is None. A function that it is passed to may take None."""
    parent = spot.source.parent(value)
    is_used = isinstance(parent, ast.BinOp | ast.AugAssign | ast.For) or (
        isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is value
    )
    return is_used and is_pure(value)


def _changes_of(spot: Spot, value: ast.expr, scope: ast.AST) -> list[ast.expr]:
    """The assignments to that attribute, and the calls of methods that may make one."""
    code = ast.unparse(value)

    def stores(node: ast.AST | None) -> list[ast.expr]:
        found = (n for n in nodes_in(node, ast.Attribute) if not isinstance(n.ctx, ast.Load))
        return [target for target in found if ast.unparse(target) == code]

    methods = [found for found in nodes_in(spot.owner, ast.FunctionDef) if found.name != "__init__"]
    setters = {method.name for method in methods if stores(method)}
    for _ in methods:
        setters |= {
            method.name
            for method in methods
            if any(own_attribute(call.func) in setters for call in nodes_in(method, ast.Call))
        }
    calls = (call for call in nodes_in(scope, ast.Call) if own_attribute(call.func) in setters)
    return [*stores(scope), *calls]


def _suspect(spot: Spot) -> ast.expr | None:
    marked = [each for each in nodes_in(spot.node, ast.expr) if each in spot.header]
    refused = (each for each in spot.problem.mismatches if each.found.startswith("Optional"))
    passed = next(filter(None, (passed_as(spot, each) for each in refused)), None)
    if passed and not isinstance(passed, ast.List | ast.Tuple):
        return passed
    if "object" in spot.said and isinstance(spot.node, ast.Attribute | ast.Subscript):
        return spot.node.value
    known = (each for each in (*marked, *spot.header) if _may_be_none(spot, each))
    return next(known, marked[0] if "used as a tuple" in spot.said and marked else None)


def _may_be_none(spot: Spot, node: ast.expr) -> bool:
    parent = spot.source.parent(node)
    is_set = isinstance(parent, ast.Assign) and node in parent.targets
    if is_set or not (isinstance(node, ast.Name) or own_attribute(node)) or _is_tested(parent):
        return False
    if attribute := own_attribute(node):
        declared = [getattr(declaration_of(spot, attribute), "annotation", None)]
    else:
        declared = [
            e.annotation for e in nodes_in(spot.function, ast.arg) if e.arg == ast.unparse(node)
        ]
        declared += [
            e.annotation
            for e in nodes_in(spot.function, ast.AnnAssign)
            if ast.unparse(e.target) == ast.unparse(node)
        ]
    is_declared = any(
        re.search(r"^(\w+\.)?Optional|None", ast.unparse(each)) for each in declared if each
    )
    return is_declared or any(each[0] == "None" for each in spot.types_of(node))


def _is_tested(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)


def _reads(nodes: list[ast.expr], value: ast.expr) -> list[ast.expr]:
    alike = (each for each in nodes if ast.unparse(each) == ast.unparse(value))
    return [each for each in alike if not isinstance(getattr(each, "ctx", None), ast.Store)]


def _with_a_copy(spot: Spot, value: ast.expr, name: str) -> list[Edit]:
    """For an attribute that an enclosing `if` tests, and that is not set before it is read."""
    source, code = spot.source, ast.unparse(value)
    tests = (each for each in source.ancestors(value) if isinstance(each, ast.If | ast.IfExp))
    guard = next(
        (e for e in tests if re.search(rf"{re.escape(code)} is\b", ast.unparse(e.test))), None
    )
    if guard is None or (
        isinstance(spot.statement, ast.AugAssign) and spot.statement.target is value
    ):
        return []
    anchor = source.without_elif(source.enclosing(guard, ast.stmt) or spot.statement)
    if isinstance(anchor, ast.While):
        return []
    changes = _changes_of(spot, value, anchor)
    reads = [
        read
        for read in _reads(nodes_in(guard, ast.expr), value)
        if not any(_may_precede(spot, change, read, anchor) for change in changes)
    ]
    if value not in reads:
        return []
    return [source.before(anchor, f"{name} = {code}"), *(source.replace(r, name) for r in reads)]


def _may_precede(spot: Spot, change: ast.expr, read: ast.expr, anchor: ast.stmt) -> bool:
    source = spot.source
    loops = (loop for loop in source.loops_around(read) if source.is_within(loop, anchor))
    if any(source.is_within(change, loop) for loop in loops):
        return True
    for choice in nodes_in(anchor, ast.If):
        is_before = any(source.is_within(change, statement) for statement in choice.body)
        if is_before and any(source.is_within(read, statement) for statement in choice.orelse):
            return False
    done = change if isinstance(change, ast.Call) else source.enclosing(change, ast.stmt)
    return source.range_of(done)[1] <= source.range_of(read)[0]


def _asserted(spot: Spot, value: ast.expr, name: str) -> list[Edit]:
    source, statement, code = spot.source, spot.statement, spot.source.code(value)
    inner = [*source.ancestors(value)]
    is_conditional = any(
        isinstance(each, _CONDITIONAL) for each in inner[: inner.index(statement) + 1]
    )
    # A copy in front of the statement would miss what a call within it sets.
    is_set_first = any(
        isinstance(change, ast.Call) and change in spot.header
        for change in _changes_of(spot, value, statement)
    )
    if is_conditional or is_set_first or source.without_elif(statement) is not statement:
        return [source.replace(value, f"torch.jit._unwrap_optional({code})")]
    copy = "" if code == name else f"{name} = {code}\n"
    edits = [source.before(statement, f"{copy}assert {name} is not None")]
    if copy and isinstance(statement, ast.AugAssign) and statement.target is value:
        return [*edits, source.replace(value, name), source.after(statement, f"{code} = {name}")]
    return edits + [source.replace(each, name) for each in _reads(spot.header, value) if copy]
