"""Local variables: empty containers, types that change, and paths that leave one undefined."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.messages import plain_type
from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.annotations import annotation_for, is_exact, spelled, type_of_literal
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import as_float, is_an_int_literal
from jitviz.patches.edits.rewrites import out_of_place
from jitviz.patches.source import Edit, assignments_to, names_in, nodes_in

_EMPTY = {
    "[]": "List[Tensor]",
    "list()": "List[Tensor]",
    "{}": "Dict[str, Tensor]",
    "dict()": "Dict[str, Tensor]",
}
_PLACEHOLDERS = {
    "Tensor": "torch.empty(0)",
    "int": "0",
    "float": "0.0",
    "bool": "False",
    "str": '""',
}
_NUMBERS = {"int", "float"}


def _annotated(spot: Spot, statement: ast.Assign | ast.AnnAssign, annotation: str) -> Edit:
    text = spelled(spot.source, annotation)
    if isinstance(statement, ast.AnnAssign):
        return spot.source.replace(statement.annotation, text)
    return spot.source.append(statement.targets[0], f": {text}")


def empty_container(spot: Spot) -> list[Candidate]:
    told = re.search(r"Could not match type (.+?) to t in argument '(el|v)'", spot.said)
    for name in sorted({name for each in spot.header for name in names_in(each)}):
        for statement in assignments_to(name, spot.function):
            assumed = _EMPTY.get(ast.unparse(statement.value)) if statement.value else None
            real = annotation_for(
                e for e in spot.seen.variables.get(name, []) if e[0] == (assumed or "")[:4]
            )
            if assumed and not real and told:
                real = assumed.replace("Tensor", plain_type(told[1]))
            if assumed and real and real != assumed and isinstance(statement, ast.Assign):
                reason = (
                    f"`{name}` holds {real}, but TorchScript takes an empty one to be {assumed}."
                )
                edits = [_annotated(spot, statement, real)]
                advice = f"Annotate it: `{name}: {real}`."
                is_safe = is_exact(spot.seen.variables.get(name, []))
                return [spot.at(statement).cause(reason, advice, edits, is_safe=is_safe)]
    return []


@when(
    r"Variable '(\w+)' previously had type (.+?) but is now being assigned to .*? type ([^\n]+)"
    r"|Type mismatch: (\w+) is set to type (.+?) in the true branch and type (.+?) in the false"
)
def changes_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    name, *types = (plain_type(each).strip(": ") for each in match.groups() if each)
    if not types[1].startswith("Optional") or "NoneType" in types:
        yield _one_type_for(spot, name, *types)


@when(r"Cannot input a tensor of .* as (a scalar|an integral) argument")
def number_takes_a_tensor(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """`total = 0; total += tensor` compiles, as a sum of numbers."""
    for name in names_in(spot.statement, ast.Store):
        values = (each.value for each in assignments_to(name, spot.function))
        if kinds := {kind[0] for each in values for kind in type_of_literal(each)} & _NUMBERS:
            yield _one_type_for(spot, name, kinds.pop(), "Tensor")


@when(r"(?:found type|^)\s*'(int|float)'")
def tensor_became_a_number(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """`extra = 0; extra = tensor` compiles too, and the error comes where it is used."""
    for name in sorted({name for each in spot.header for name in names_in(each, ast.Load)}):
        values = (each.value for each in assignments_to(name, spot.function))
        is_a_number = any([match[1]] in type_of_literal(each) for each in values)
        if is_a_number and any(each[0] == "Tensor" for each in spot.seen.variables.get(name, [])):
            yield _one_type_for(spot, name, match[1], "Tensor")


def _one_type_for(spot: Spot, name: str, first: str, second: str) -> Candidate:
    source, assigned, kinds = spot.source, assignments_to(name, spot.function), {first, second}
    reason = f"`{name}` is {first} and also {second}, and in TorchScript a variable keeps one type."
    literals = {
        each: type_of_literal(each.value)[0][0] for each in assigned if type_of_literal(each.value)
    }
    if nones := [each for each, kind in literals.items() if kind == "None" and "NoneType" in kinds]:
        wanted = f"Optional[{(kinds - {'NoneType'}).pop()}]".replace(
            "Optional[Optional[", "Optional["
        )
        wanted = wanted[: len(wanted) - wanted.count("]") + wanted.count("[")]
        edits = [_annotated(spot, nones[0], wanted)]
        return spot.at(nones[0]).cause(
            reason, f"Annotate it: `{name}: {wanted}`.", edits, is_safe=True
        )
    numbers = [each for each, kind in literals.items() if kind in _NUMBERS]
    if kinds == _NUMBERS and assigned:
        ints = [each for each in numbers if literals[each] == "int"]
        ints = ints or [assigned[0] if first == "int" else assigned[-1]]
        edits = [as_float(spot, each.value) for each in ints if each.value]
        is_safe = all(is_an_int_literal(found.value) for found in ints)
        advice = "Make it a float from the start."
        return spot.at(ints[0]).cause(reason, advice, edits, is_safe=is_safe)
    if "Tensor" in kinds and kinds & _NUMBERS and numbers:
        edits = [
            source.replace(e.value, f"torch.tensor({source.code(e.value)})")
            for e in numbers
            if e.value
        ]
        edits += out_of_place(spot, name)
        return spot.at(numbers[0]).cause(reason, "Make it a tensor from the start.", edits)
    advice, is_safe = "Give the new value a name of its own.", not source.loops_around(spot.node)
    return spot.cause(reason, advice, _renamed(spot, name), is_safe=is_safe)


def _renamed(spot: Spot, name: str) -> list[Edit]:
    """The new value gets a new name, up to where the old name is assigned again in its block."""
    source, statement = spot.source, spot.statement
    block, parent = source.block_of(statement), source.parent(statement)
    if not isinstance(statement, ast.Assign):
        return []
    uses = [each for target in statement.targets for each in nodes_in(target, ast.Name)]
    for later in block[block.index(statement) + 1 :]:
        if isinstance(later, ast.Assign) and name in names_in(later, ast.Store):
            uses += nodes_in(later.value, ast.Name)
            break
        uses += nodes_in(later, ast.Name)
    else:
        after = (
            each
            for each in nodes_in(spot.function, ast.Name)
            if each.lineno > (block[-1].end_lineno or 0)
        )
        outside = (each for each in after if not source.is_within(each, parent))
        if not isinstance(block[-1], ast.Return) and any(each.id == name for each in outside):
            return []
        next_turn = (n for loop in source.loops_around(statement) for n in nodes_in(loop, ast.Name))
        reads = (node for node in next_turn if node.id == name and isinstance(node.ctx, ast.Load))
        is_carried = any(node not in uses for node in reads)
        if is_carried and not any(_sets_first(name, s) for s in source.loops_around(statement)[:1]):
            return []
    new = source.new_name(name, spot.function)
    return [source.replace(each, new) for each in uses if each.id == name]


def _sets_first(name: str, loop: ast.For | ast.While) -> bool:
    """Whether each turn gives it a new value before reading it."""
    if isinstance(loop, ast.For) and name in names_in(loop.target):
        return True
    first = next(statement for statement in loop.body if name in names_in(statement))
    return isinstance(first, ast.Assign) and name not in names_in(first, ast.Load)


@when(r"if-expression's true branch has type (.+?) but false branch has type (.+?):?$")
def branches_differ(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    choice, kinds = spot.source.enclosing(spot.node, ast.IfExp), [*map(plain_type, match.groups())]
    edits = []
    for value, kind in zip((choice.body, choice.orelse), kinds, strict=True) if choice else ():
        if kind in _NUMBERS and "Tensor" in kinds:
            edits.append(spot.source.replace(value, f"torch.tensor({spot.source.code(value)})"))
        elif kind == "int" and "float" in kinds:
            edits.append(as_float(spot, value))
    reason = f"{spot.code} is {kinds[0]} or {kinds[1]}, and TorchScript needs one type."
    is_safe = "Tensor" not in kinds
    yield spot.cause(reason, "Give both branches the same type.", edits, is_safe=is_safe)


@when(r"(\w+) is not defined in the (?:true|false) branch|undefined value (\w+)")
def undefined(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    name, source = match[1] or match[2], spot.source
    uses = [each for each in nodes_in(spot.function, ast.Name) if each.id == name]
    stores = [each for each in uses if isinstance(each.ctx, ast.Store)]
    if not stores:
        return
    blocks = (
        each
        for each in source.ancestors(stores[0])
        if isinstance(each, ast.If | ast.For | ast.While)
    )
    outer = [*blocks]
    reads = [each for each in uses if each not in stores]
    # The outermost block that some later read lies outside of.
    left = (
        b
        for b in reversed(outer)
        if any(b not in source.ancestors(r) and r.lineno > b.lineno for r in reads)
    )
    block = next(left, outer[-1] if outer else None)
    if block is None:
        return
    block = source.without_elif(block)  # type: ignore[assignment]
    # In a loop, an earlier turn may have set it.
    loops = source.loops_around(block)
    reason = f"`{name}` is set on only some paths through this block, and is read after it."
    last = block
    while (
        isinstance(last, ast.If) and last.orelse and source.code(last.orelse[0]).startswith("elif")
    ):
        last = last.orelse[0]  # type: ignore[assignment]
    following = source.block_of(block)[source.block_of(block).index(block) + 1 :]
    first_use = next((e for e in following if name in names_in(e) or nodes_in(e, ast.Return)), None)
    is_always_read = isinstance(first_use, ast.Return | ast.Assign | ast.AugAssign | ast.Expr)
    is_always_read = (
        is_always_read
        and not loops
        and any(source.is_within(r, first_use) and source.runs_once(r) for r in reads)
    )
    if (
        isinstance(last, ast.If)
        and not last.orelse
        and is_always_read
        and last is source.parent(source.enclosing(stores[-1], ast.stmt) or last)
    ):
        code = f'else:\n    raise RuntimeError("{name} is not set")'
        edit = source.after(block, code, source.indent_of(block))
        yield spot.at(block).cause(
            reason, "Set it on the other path too, or raise there.", [edit], is_safe=True
        )
        return
    annotation = annotation_for(spot.seen.variables.get(name, [])) or "Tensor"
    value = _PLACEHOLDERS.get(annotation)
    empty = {"List": "[]", "Dict": "{}"}.get(annotation[:4])
    wanted = annotation if empty or annotation.startswith("Optional") else f"Optional[{annotation}]"
    code = f"{name} = {value}" if value else f"{name}: {spelled(source, wanted)} = {empty}"
    yield spot.at(block).cause(
        reason,
        "Give it a value before the block.",
        [source.before(loops[-1] if loops else block, code)],
        is_safe=is_exact(spot.seen.variables.get(name, [])),
        cost=f"Where Python would raise because `{name}` is not set, it now holds a placeholder.",
    )
