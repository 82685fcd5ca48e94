"""Module-level values, which a compiled function cannot read."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.annotations import annotation_for, type_of_literal
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits
from jitviz.patches.edits.later_writes import later_write
from jitviz.patches.edits.value_kinds import kind_of
from jitviz.patches.source import Edit, assignments_to, locals_of, nodes_in

_ANNOTATIONS = {"device": "torch.device", "dtype": "torch.dtype", "Parameter": "Tensor"}
_VALUES = {"int", "float", "bool", "str", "list", "tuple", "dict", "Tensor", *_ANNOTATIONS}


def whole_lookup(spot: Spot, node: ast.expr) -> tuple[ast.expr, str]:
    """From `config`, the whole of `config.model["size"]`, and its last word."""
    name = ast.unparse(node).rpartition(".")[2]
    while True:
        parent = spot.source.parent(node)
        call = spot.source.parent(parent) if parent else None
        is_called = isinstance(call, ast.Call) and call.func is parent
        if isinstance(parent, ast.Attribute) and not is_called:
            node, name = parent, parent.attr
        elif (
            isinstance(parent, ast.Subscript)
            and isinstance(parent.slice, ast.Constant)
            and parent.value is node
        ):
            node, name = parent, parent.slice.value if isinstance(parent.slice.value, str) else name
        elif (
            isinstance(call, ast.Call)
            and getattr(parent, "attr", "") == "get"
            and all(map(type_of_literal, call.args))
        ):
            node, name = call, ast.unparse(call.args[0])
        else:
            return node, name


@when(r"python value of type '(\w+)'")
def global_value(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, kind = spot.source, match[1]
    root = next(
        (e for e in nodes_in(spot.node, ast.Name) if e.id not in locals_of(spot.function)), None
    )
    if (
        root is None
        or spot.function is None
        or (kind == "module" and spot.problem.evidence.run.is_quoted)
    ):
        return
    uses = [each for each in nodes_in(spot.function, ast.Name) if each.id == root.id]
    uses = [each for each in uses if spot.function.args not in source.ancestors(each)]
    is_plain = kind in _VALUES - {"dict"} and spot.node is root
    wanted = dict((each, each.id) if is_plain else whole_lookup(spot, each) for each in uses)
    if not is_plain and kind not in _VALUES and any(isinstance(each, ast.Name) for each in wanted):
        return  # an object that is used as a whole
    edits = class_edits.hoisted(spot, wanted)
    advice = "Keep it as an attribute of the module."
    cost = class_edits.READ_ONCE.format(f"`{root.id}`")
    if not edits:
        edits, advice = _as_arguments(spot, wanted, kind if is_plain else ""), "Pass it in."
        cost = f"`{root.id}` is read once, when {spot.function.name}() is defined."
    if not edits:
        advice = class_edits.stale_copy_advice(spot, wanted) or advice
    reason = f"`{root.id}` is a module-level value, which compiled code cannot read."
    value = _only_value(spot, root.id)
    is_a_literal = is_plain and kind != "list" and type_of_literal(value)
    yield spot.cause(reason, advice, edits, cost=cost, is_safe=is_a_literal)


def _only_value(spot: Spot, name: str) -> ast.expr | None:
    """Of a global that the file's own top level assigns once."""
    tree = spot.source.tree
    assigned = assignments_to(name, tree)
    outside = [found for found in assigned if not spot.source.enclosing(found, ast.FunctionDef)]
    return outside[0].value if len(outside) == 1 and outside[0] in tree.body else None


def _type_of_member(spot: Spot, lookup: ast.expr, key: str) -> str:
    """As the eager run saw it, or as the global's own definition writes it."""
    if (kind := kind_of(spot, lookup)) and "[]" not in kind and kind != "Size":
        return kind
    owner = getattr(lookup, "value", None)
    value = _only_value(spot, owner.id) if isinstance(owner, ast.Name) else None
    if isinstance(value, ast.Dict):
        pairs = zip(value.keys, value.values, strict=True)
        found = [item for name, item in pairs if getattr(name, "value", None) == key]
    else:
        found = [word.value for word in getattr(value, "keywords", ()) if word.arg == key]
    return annotation_for(seen for item in found for seen in type_of_literal(item))


def _as_arguments(spot: Spot, wanted: dict[ast.expr, str], kind: str) -> list[Edit]:
    source, function = spot.source, spot.function
    assert function is not None
    first = next(iter(wanted))
    code, name = source.code(first), re.sub(r"\W", "", wanted[first])
    value = _only_value(spot, code)
    literal = annotation_for(type_of_literal(value))
    if value and literal and (kind == "list" or value.lineno > function.lineno):
        if later_write(spot, first, copied_at=value):
            return []
        return [source.before(class_edits.first_in(function), f"{code} = {source.code(value)}")]
    annotation = literal or _ANNOTATIONS.get(kind, kind) or _type_of_member(spot, first, name)
    if annotation in ("", "list", "tuple") or later_write(spot, first, copied_at=function):
        return []
    new = name.lower() if name.lower() == code else source.new_name(name.lower(), function)
    alike = [source.replace(each, new) for each in wanted if source.code(each) == code != new]
    added = class_edits.with_parameter(spot, f"{new}: {annotation} = {code}")
    return added and [*added, *alike]
