"""A Python `if` on a tensor's value, in a form that a graph can hold.

torch.where computes both sides. That is wrong where the `if` guards against an error or a NaN, or
a side changes something. So it is only for plain arithmetic, and all else gets torch.cond.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, changed_in_place, locals_of, nodes_in, own_attribute
from jitviz.record.graph import Site

_COSTS = {
    "torch.where": "Both branches are now computed in every call.",
    "torch.cond": (
        "A weight in the branch that is not taken now gets a gradient of zero, not None. "
        "Without AOTAutograd, torch.cond is slow."
    ),
}
_DEFINED_EVERYWHERE = {
    *("abs", "clamp", "clone", "cos", "gelu", "neg", "ones_like", "relu", "sigmoid", "silu", "sin"),
    *("tanh", "zeros_like"),
}
_NEW_VALUES = {
    *_DEFINED_EVERYWHERE,
    *("all", "any", "exp", "item", "len", "matmul", "max", "mean", "min", "norm", "ones", "size"),
    *("softmax", "sqrt", "std", "sum", "zeros"),
}
_LIBRARIES = ("torch", "F", "nn.functional", "torch.nn.functional")


class _Choice(NamedTuple):
    test: ast.expr
    then: _Choice | ast.expr
    otherwise: _Choice | ast.expr

    def sides(self) -> Iterator[ast.expr]:
        for each in (self.then, self.otherwise):
            yield from each.sides() if isinstance(each, _Choice) else [each]


_Value = _Choice | ast.expr


def without_the_branch(draft: Draft, site: Site | None) -> Candidate:
    """It has no edits unless each branch only computes a value, or returns one."""
    source = draft.source(site.file) if site else None
    statement = source.statement_at(site.line) if source and site else None
    edits = _edits(source, source.without_elif(statement)) if source and statement else []
    function = "torch.cond" if edits and "torch.cond(" in edits[0].text else "torch.where"
    return Candidate(reason=f"{function} in place of the if", edits=edits, cost=_COSTS[function])


def _edits(source: Source, statement: ast.stmt) -> list[Edit]:
    if not isinstance(statement, ast.If):
        return [
            source.replace(each, _code(source, _Choice(each.test, each.body, each.orelse)))
            for each in nodes_in(statement, ast.IfExp)[:1]
        ]
    block = source.block_of(statement)
    following = block[block.index(statement) + 1 :][:1]
    if returned := _returned([statement]):
        return [source.instead_of(statement, f"return {_code(source, returned)}")]
    if returned := _returned([statement, *following]):
        start, end = source.range_of(statement)[0], source.range_of(following[0])[1]
        return [Edit(source.path, start, end, f"return {_code(source, returned)}")]
    assigned = _assigned([statement]) or {}
    function = source.enclosing(statement, ast.FunctionDef)
    # With several names, the later lines would see what the first has changed.
    if len(assigned) != 1 or not assigned.keys() <= locals_of(function):
        return []
    ((name, value),) = assigned.items()
    code = _code(source, value)
    if nodes_in(statement, ast.AugAssign) and _may_be_shared(source, name, function, statement):
        # Whoever else holds the tensor must see the change.
        is_rebound = nodes_in(statement, ast.Assign)
        return [] if is_rebound else [source.instead_of(statement, f"{name}.copy_({code})")]
    if _is_changed_through(source, name, value, statement):
        return []
    return [source.instead_of(statement, f"{name} = {code}")]


def _may_be_shared(
    source: Source, name: str, function: ast.FunctionDef | None, branch: ast.stmt
) -> bool:
    """False only if the function computes the value itself, and has not handed it on by then."""
    if any(parameter.arg == name for parameter in nodes_in(function, ast.arg)):
        return True
    if any(name in getattr(node, "names", ()) for node in nodes_in(function, ast.stmt)):
        return True  # global or nonlocal
    last = [branch, *source.loops_around(branch)][-1].end_lineno or 0
    is_a_number = True
    is_handed_on = False
    for node in nodes_in(function, ast.Name):
        parent = source.parent(node)
        if node.id != name or node.lineno > last or isinstance(parent, ast.AugAssign):
            continue
        if isinstance(node.ctx, ast.Load):
            is_handed_on |= not _is_new(source, node)
        elif isinstance(parent, ast.Assign) and parent.targets == [node]:
            if not _makes_a_value(parent.value):
                return True
            is_a_number &= isinstance(parent.value, ast.Constant)
        else:
            return True
    return is_handed_on and not is_a_number


def _makes_a_value(node: ast.AST | None) -> bool:
    """Whether its result is never one of its operands, nor a view of one."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        is_in_place = any(word.arg in ("inplace", "out") for word in node.keywords)
        return name in _NEW_VALUES and not is_in_place and not own_attribute(node.func)
    return isinstance(node, ast.BinOp | ast.Compare | ast.Constant)


def _is_new(source: Source, read: ast.Name) -> bool:
    """Whether what is made of this read shares no memory with it."""
    parent = source.parent(read)
    if isinstance(parent, ast.Attribute):
        return parent.attr in ("shape", "dtype", "device") or _makes_a_value(source.parent(parent))
    return _makes_a_value(parent)


def _is_changed_through(source: Source, name: str, value: _Value, branch: ast.stmt) -> bool:
    """A side that only names a tensor becomes a copy, which a later change in place would miss."""
    function = source.enclosing(branch, ast.FunctionDef)
    sides = value.sides() if isinstance(value, _Choice) else [value]
    aliases = {
        ast.unparse(s) for s in sides if isinstance(s, ast.Name | ast.Attribute | ast.Subscript)
    }
    if not _may_be_shared(source, name, function, branch):
        aliases.discard(name)
    first = [branch, *source.loops_around(branch)][-1].lineno
    later = (
        ast.unparse(node)
        for node in changed_in_place(function)
        if node.lineno >= first and not source.is_within(node, branch)
    )
    return bool(aliases) and any(changed in (name, *aliases) for changed in later)


def _returned(block: list[ast.stmt]) -> _Value | None:
    first, *rest = block or [None]  # type: ignore[list-item]
    if isinstance(first, ast.Return) and not isinstance(first.value, ast.Tuple):
        return first.value
    if not isinstance(first, ast.If) or (first.orelse and rest):
        return None
    then, otherwise = _returned(first.body), _returned(first.orelse or rest)
    return _Choice(first.test, then, otherwise) if then and otherwise else None


def _assigned(block: list[ast.stmt]) -> dict[str, _Value] | None:
    """What a block of one statement leaves in each name. None if it does anything else."""
    if len(block) != 1:
        return None if block else {}
    match block[0]:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return {name: value}
        case ast.AugAssign(target=ast.Name(id=name) as target, op=operator, value=value):
            return {name: ast.BinOp(target, operator, value)}
        case ast.If(test=test, body=body, orelse=orelse):
            then, otherwise = _assigned(body), _assigned(orelse)
            if then is not None and otherwise is not None:
                return {
                    n: _Choice(test, then.get(n, ast.Name(n)), otherwise.get(n, ast.Name(n)))
                    for n in then | otherwise
                }
    return None


def _code(source: Source, value: _Value, is_lazy: bool = False) -> str:
    if not isinstance(value, _Choice):
        code = source.code(value) if hasattr(value, "lineno") else ast.unparse(value)
        is_an_alias = is_lazy and isinstance(value, ast.Name | ast.Attribute)
        return f"{code}.clone()" if is_an_alias else code  # torch.cond returns no input as it is
    test = _as_a_tensor(source, value.test)
    # With the same operands, both sides have the same shape.
    operands = set(map(_operands_of_arithmetic, value.sides()))
    if len(operands) == 1 and None not in operands and not is_lazy:
        return f"torch.where({test}, {_code(source, value.then)}, {_code(source, value.otherwise)})"
    then, otherwise = (_code(source, each, True) for each in value[1:])
    return f"torch.cond({test}, lambda: {then}, lambda: {otherwise})"


def _operands_of_arithmetic(node: ast.expr) -> frozenset[str] | None:
    """None unless it is elementwise, and has a value and a gradient for any numbers."""
    match node:
        case ast.Constant(value=int() | float()):
            return frozenset()
        case ast.Name() | ast.Attribute(value=ast.Name(id="self")):
            return frozenset([ast.unparse(node)])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            parts = [operand]
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult(), left=left, right=right):
            parts = [left, right]
        case ast.BinOp(op=ast.Div(), left=left, right=ast.Constant()):
            parts = [left]
        case ast.BinOp(op=ast.Pow(), left=left, right=ast.Constant(value=2 | 3)):
            parts = [left]
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in _DEFINED_EVERYWHERE:
            is_in_place = any(each.arg in ("inplace", "out") for each in node.keywords)
            is_in_place |= name in ("relu", "silu") and len(node.args) > 1
            if is_in_place or ast.unparse(owner) == "self":
                return None
            parts = [*node.args, *(each.value for each in node.keywords)]
            parts += [] if ast.unparse(owner) in _LIBRARIES else [owner]
        case _:
            return None
    found = [each for each in map(_operands_of_arithmetic, parts) if each is not None]
    return frozenset().union(*found) if len(found) == len(parts) else None


def _as_a_truth(source: Source, test: ast.expr) -> str:
    """`&` works on the bits of an integer, so that 1 & 2 would be false."""
    method = getattr(getattr(test, "func", None), "attr", "")
    is_a_truth = isinstance(test, ast.Compare | ast.BoolOp | ast.UnaryOp) or method in (
        "any",
        "all",
    )
    code = _as_a_tensor(source, test)
    return code if is_a_truth else f"({code}) != 0"


def _as_a_tensor(source: Source, test: ast.expr) -> str:
    def without_reading(node: ast.expr) -> str | None:
        match node:
            case ast.Call(func=ast.Attribute(attr="item", value=value), args=[]):
                return source.operand(value)
            case ast.Call(func=ast.Name(id="float" | "bool"), args=[value]):
                return source.operand(value)
        return None

    match test:
        case ast.BoolOp(op=operator, values=values):
            sign = " & " if isinstance(operator, ast.And) else " | "
            return sign.join(f"({_as_a_truth(source, value)})" for value in values)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return f"torch.logical_not({_as_a_tensor(source, operand)})"
    return source.rewritten(test, without_reading)
