"""Other ways to write the same thing, for a line that a compiler cannot take.

None knows the error. Those near its line are offered, and a trial shows which one helps.
"""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits, layers
from jitviz.patches.edits.data_flow import sources_of
from jitviz.patches.edits.legacy_calls import modern_form
from jitviz.patches.edits.numpy_calls import numpy_name, without_numpy
from jitviz.patches.edits.out_argument import without_out_argument
from jitviz.patches.edits.random_numbers import drawn_by_torch
from jitviz.patches.edits.spots import Spot, UserCode
from jitviz.patches.edits.value_kinds import kind_of
from jitviz.patches.source import Edit, argument, assignments_to, is_pure, nodes_in, own_attribute
from jitviz.record.graph import Site

_NUMPY_TYPE = re.compile(r"\?u?(int|float|bool|ndarray)(\d+|_)?")
_NO_GRAD = "Unlike inference_mode, no_grad keeps the version counters of its tensors."


def rewrites_at(code: UserCode, stack: Iterable[Site]) -> Iterator[Candidate]:
    """For the user's lines of a stack, innermost first. With none, for all that the model ran."""
    found = filter(None, map(code.at, stack))
    spots = [spot for spot in found if spot.function and spot.source.is_editable]
    everywhere = [
        spot
        for spot in code.all_nodes(ast.stmt)
        if spot.function and spot.function.name != "__init__" and spot.seen.lines
    ]
    scopes = [scope for spot in spots for scope in _scopes_around(spot)]
    scopes = scopes or [[s for s in everywhere if s.has_run or s.node is s.function]]
    offered: set[frozenset[Edit]] = set()
    for scope in scopes:
        groups = rewrites_in(scope)
        if any(group.is_safe for group in groups):  # the same would stop it again further on
            wider = {group.reason: group for group in rewrites_in(everywhere) if group.is_safe}
            groups = [wider.get(g.reason, g) if g.is_safe else g for g in groups]
        for group in [*groups, *([_together(groups)] if groups[1:] else [])]:
            if frozenset(group.edits) not in offered:
                offered.add(frozenset(group.edits))
                yield group


def rewrites_in(statements: Sequence[Spot]) -> list[Candidate]:
    """One for each kind that they have."""
    kinds: dict[str, list[Candidate]] = {}
    for spot in statements:
        for node in (spot.statement, *spot.header):
            for found in (found for found in _rewrites(spot.at(node)) if found.edits):
                kinds.setdefault(found.reason, []).append(found)
    return [_together(group) for group in kinds.values()]


def _scopes_around(spot: Spot) -> list[list[Spot]]:
    earlier = [spot.at(statement) for statement in sources_of(spot, spot.header)]
    blocks = [node for node in spot.source.ancestors(spot.node) if isinstance(node, ast.stmt)]
    return [[spot], earlier, [spot.at(block) for block in blocks[1:]]]


def _together(group: Sequence[Candidate]) -> Candidate:
    """Of two that overlap, the first stays."""
    edits: list[Edit] = []
    taken = []
    for found in group:
        new = [edit for edit in found.edits if edit not in edits]
        if not any(
            a.path == b.path and a.start < b.end and b.start < a.end for a in new for b in edits
        ):
            edits += new
            taken.append(found)
    return dataclasses.replace(
        taken[0],
        reason=", ".join(dict.fromkeys(found.reason for found in taken)),
        edits=edits,
        cost=" ".join(dict.fromkeys(found.cost for found in taken if found.cost)),
        is_safe=all(found.is_safe for found in taken),
        changes_outputs=any(found.changes_outputs for found in taken),
    )


def _rewrites(spot: Spot) -> Iterator[Candidate]:
    source, node = spot.source, spot.node

    def rewritten(title: str, text: str, is_safe: bool = False, cost: str = "") -> Candidate:
        return spot.cause(title, "", [source.replace(node, text)], is_safe=is_safe, cost=cost)

    match node:
        case ast.Call():
            yield from _of_a_call(spot, node)
        case ast.Attribute(attr="inference_mode") if source.dotted(node) == "torch.inference_mode":
            if not any(getattr(source.parent(node), given, ()) for given in ("args", "keywords")):
                text = f"{source.code(node.value)}.no_grad"
                yield rewritten("no_grad in place of inference_mode", text, True, _NO_GRAD)
        case ast.Attribute(attr="data", ctx=ast.Load()) if not own_attribute(node):
            yield rewritten("detach() in place of .data", f"{source.operand(node.value)}.detach()")
        case ast.Attribute(attr="saved_variables", value=context):
            text = f"{source.code(context)}.saved_tensors"
            yield rewritten("saved_tensors in place of saved_variables", text, True)
        case ast.Attribute(ctx=ast.Load()) if own_attribute(node):
            yield from _of_a_numpy_attribute(spot, node.attr)
        case ast.Assign(targets=[ast.Attribute(attr="data", value=owner)], value=value):
            # Around the value, which may need edits of its own.
            between = source.range_of(owner)[1], source.range_of(value)[0]
            edits = [Edit(source.path, *between, ".detach().copy_("), source.append(node, ")")]
            yield spot.cause("copy_ in place of assigning .data", "", edits)
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad", value=owner)], value=value):
            text = f"{source.operand(owner)}.requires_grad_({source.code(value)})"
            if isinstance(owner, ast.Name) and source.code(value) == "False":
                yield rewritten(
                    "detach() to end requires_grad", f"{owner.id} = {owner.id}.detach()"
                )
            if kind_of(spot, owner) == "Tensor":  # on a module, that assignment does nothing
                yield rewritten("requires_grad_()", text, True)
        case ast.AugAssign(target=ast.Name(id=name)) if kind_of(spot, node.target) == "Tensor":
            is_given = any(arg.arg == name for arg in nodes_in(spot.function, ast.arg))
            edits = [] if is_given else out_of_place(spot, name)
            yield spot.cause("an operator that is not in place", "", edits)


def _of_a_call(spot: Spot, call: ast.Call) -> Iterator[Candidate]:
    source, name = spot.source, spot.source.dotted(call.func)
    if (modern := modern_form(spot, call)) and modern.text:
        title = f"today's form of {name.rpartition('.')[2]}()"
        yield spot.cause(title, "", [source.replace(call, modern.text)], is_safe=modern.is_safe)
    elif drawn := drawn_by_torch(spot, call):
        yield dataclasses.replace(drawn, reason="torch's random numbers")
    elif text := _of_a_size(spot, call, name):
        title = f"{text} in place of len" if name == "len" else f"the size without {name}()"
        yield spot.cause(title, "", [source.replace(call, text)])
    elif text := _of_copies(spot, call, name) or _of_an_extreme(spot, call, name):
        yield spot.cause(f"torch's own form of {name}()", "", [source.replace(call, text)])
    elif [node for node in source.ancestors(call) if numpy_name(spot, node)] == [call]:
        yield dataclasses.replace(without_numpy(spot), reason="torch or math in place of NumPy")
    elif any(keyword.arg == "out" for keyword in call.keywords):
        yield without_out_argument(spot.problem.draft, Site(source.path, spot.statement.lineno))
    elif edits := layers.as_a_function(spot, call):
        yield spot.cause("a function in place of a new layer", "", edits)


def _of_a_size(spot: Spot, call: ast.Call, name: str) -> str:
    """These make a plain number of a size, which then is no longer free."""
    if len(call.args) != 1 or call.keywords:
        return ""
    value = call.args[0]
    code, kind = spot.source.operand(value), kind_of(spot, value)
    if name == "len":
        return f"{code}.shape[0]" if kind in ("Tensor", "") else ""
    if name == "int" and isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div):
        is_whole = kind_of(spot, value.left) == kind_of(spot, value.right) == "int"
        left, right = map(spot.source.operand, (value.left, value.right))
        return f"({left} // {right})" if is_whole else ""
    if kind != "int" or isinstance(value, ast.Constant):
        return ""
    forms = {"int": code, "float": f"(1.0 * {code})", "math.sqrt": f"({code} ** 0.5)"}
    return forms.get(name.replace("numpy.", "math."), "")


def _of_copies(spot: Spot, call: ast.Call, name: str) -> str:
    """A list of n copies needs n as a plain number."""
    axis = argument(call, 1, "dim")
    match name, call.args[:1], ast.unparse(axis) if axis else "0":
        case "torch.cat" | "torch.stack", [ast.BinOp(op=ast.Mult()) as copies], at if at.isdigit():
            items: list[ast.expr] = getattr(copies.left, "elts", [])
            if len(items) == 1 and is_pure(items[0]):
                one, count = spot.source.operand(items[0]), spot.source.code(copies.right)
                one += f".unsqueeze({at})" if name == "torch.stack" else ""
                rest = f"*[1] * ({one}.dim() - {int(at) + 1})"
                return f"{one}.repeat({'1, ' * int(at)}{count}, {rest})"
    return ""


def _of_an_extreme(spot: Spot, call: ast.Call, name: str) -> str:
    """Python's max and min branch on the values."""
    if name not in ("max", "min") or call.keywords:
        return ""
    given = [spot.source.operand(value) for value in call.args]
    if len(given) == 1:
        return f"{given[0]}.{name}()" if kind_of(spot, call.args[0]) == "Tensor" else ""
    reads_a_value = any(code.endswith(".item()") for code in given)
    return f"torch.sym_{name}({', '.join(given)})" if len(given) == 2 and reads_a_value else ""


def _of_a_numpy_attribute(spot: Spot, name: str) -> Iterator[Candidate]:
    kinds = {seen[0] for seen in spot.types.of_attribute(spot.owner, name)}
    if len(kinds) != 1 or not (found := _NUMPY_TYPE.fullmatch(kinds.pop())):
        return
    source, values = spot.source, class_edits.initial_values(spot, name)
    forms = (
        ["{}.tolist()", "torch.from_numpy({})"] if found[1] == "ndarray" else [found[1] + "({})"]
    )
    for form in forms:
        code = source.operand if form.startswith("{") else source.code
        lead, _, tail = form.partition("{}")
        is_done = [
            source.code(v).startswith(lead) and source.code(v).endswith(tail) for v in values
        ]
        edits = [source.replace(value, form.format(code(value))) for value in values]
        title = f"{form.format(f'self.{name}')} in place of NumPy's"
        yield spot.cause(title, "", [] if any(is_done) else edits)


def out_of_place(spot: Spot, target: str) -> list[Edit]:
    """`x = x + y` for each `x += y` in its function."""
    values = (found.value for found in assignments_to(target, spot.function))
    if any(isinstance(value, ast.Name | ast.Attribute | ast.Subscript) for value in values):
        return []  # it may be another name for a tensor, which `+=` changes too
    edits = []
    for each in nodes_in(spot.function, ast.AugAssign):
        if ast.unparse(each.target) == target:
            sign = ast.unparse(ast.BinOp(ast.Name("a"), each.op, ast.Name("b")))[2:-2]
            text = f"{target} = {target} {sign} {spot.source.operand(each.value)}"
            edits.append(spot.source.replace(each, text))
    return edits
