"""Edits of the class or the function that a spot lies in, which several entries need."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Mapping

from jitviz.patches import built_modules
from jitviz.patches.annotations import spelled
from jitviz.patches.edits.later_writes import later_write
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import Edit, assignments_to, locals_of, names_in, nodes_in, parameters_of

READ_ONCE = "{} is read once, when the module is built."


def init_of(spot: Spot) -> ast.FunctionDef | None:
    return built_modules.init_of(spot.owner) if spot.owner else None


def initial_values(spot: Spot, attribute: str) -> list[ast.expr]:
    return [each.value for each in assignments_to(f"self.{attribute}", init_of(spot)) if each.value]


def at_definition(spot: Spot, attribute: str) -> Spot:
    methods = nodes_in(spot.owner, ast.FunctionDef)
    inits = (each for each in methods if each.name == "__init__")
    defined = assignments_to(f"self.{attribute}", next(inits, None))
    return spot.at(defined[-1]) if defined else spot


def declaration_of(spot: Spot, attribute: str) -> ast.Assign | ast.AnnAssign | None:
    body = spot.owner.body if spot.owner else ()
    return next((each for each in assignments_to(attribute, spot.owner) if each in body), None)


def declare(spot: Spot, attribute: str, annotation: str) -> list[Edit]:
    """Annotate it in the class's body, which is the only place where TorchScript looks."""
    if spot.owner is None or not annotation:
        return []
    source, text = spot.source, f"{attribute}: {spelled(spot.source, annotation)}"
    if known := declaration_of(spot, attribute):
        value = f" = {source.code(known.value)}" if known.value else ""
        return [source.replace(known, text + value)]
    first = first_in(spot.owner)
    return [source.before(first, text + ("\n" if isinstance(first, ast.FunctionDef) else ""))]


def first_in(definition: ast.ClassDef | ast.FunctionDef) -> ast.stmt:
    """Its first statement after any docstring."""
    has_more = ast.get_docstring(definition) is not None and len(definition.body) > 1
    return definition.body[int(has_more)]


def in_init(spot: Spot, code: str) -> list[Edit]:
    """Add statements at the end of `__init__`. A direct subclass of Module gets one."""
    if init := init_of(spot):
        return [spot.source.after(init.body[-1], code)]
    owner = spot.owner
    bases = [spot.source.dotted(each) for each in owner.bases] if owner else []
    if not owner or bases != ["torch.nn.Module"]:
        return []
    first = next(each for each in owner.body if isinstance(each, ast.FunctionDef))
    body = "".join(f"    {line}\n" for line in ["super().__init__()", *code.split("\n")])
    return [spot.source.before(first, f"def __init__(self):\n{body}")]


def is_constant(spot: Spot, node: ast.expr) -> bool:
    """Whether it reads no variable of its function."""
    return not (names_in(node) & locals_of(spot.function)) - {"self"}


def hoisted(
    spot: Spot,
    wanted: Mapping[ast.expr, str],
    written: Callable[[ast.expr, str], str] = lambda node, code: code,
) -> list[Edit]:
    """Work these out in `__init__`, and keep them as attributes with such names.

    There are no edits if something that they read is written later: the copy would be stale.
    """
    source = spot.source
    if any(later_write(spot, node) for node in wanted):
        return []
    taken = {
        each.attr
        for each in nodes_in(spot.owner, ast.Attribute)
        if ast.unparse(each.value) == "self"
    }
    taken |= {each.name for each in nodes_in(spot.owner, ast.FunctionDef)}
    taken |= {"training", "type", "float", "double", "half", "to", "train", "eval", "apply"}
    shadowed = any(names_in(node) & locals_of(init_of(spot)) - {"self"} for node in wanted)
    names: dict[str, str] = {}
    for node, wish in wanted.items():
        name = re.sub(r"\W+", "_", wish).strip("_").lower()
        while source.code(node) not in names and (name in taken or not name.isidentifier()):
            name = f"{name}_value" if name.isidentifier() else f"value_{name}"
        taken.add(names.setdefault(source.code(node), name))
    values = {names[source.code(node)]: written(node, source.code(node)) for node in wanted}
    edits = in_init(spot, "\n".join(f"self.{name} = {code}" for name, code in values.items()))
    if not edits or shadowed or "self" not in locals_of(spot.function):
        return []
    return [*edits, *(source.replace(node, f"self.{names[source.code(node)]}") for node in wanted)]


def stale_copy_advice(spot: Spot, nodes: Iterable[ast.expr]) -> str:
    """Empty if none of them is written after the module is built."""
    write = next(filter(None, (later_write(spot, node) for node in nodes)), None)
    if write is None:
        return ""
    where = f"{write.function.name}()" if write.function else "the script"
    return (
        f"A copy would go stale, since {where} changes {write.code}. Keep the value in an "
        "attribute of the module and write to that, or pass it in."
    )


def with_parameter(spot: Spot, text: str) -> list[Edit]:
    """Add one with a default to the spot's function, after the others."""
    function = spot.function
    named = parameters_of(function) if function else []
    if function is None or not function.args.args:
        return []
    last = (named[-1][1] or named[-1][0]) if named else function.args.args[-1]
    return [spot.source.append(last, f", {spelled(spot.source, text)}")]


def is_an_int_literal(node: ast.expr | None) -> bool:
    return node is not None and re.fullmatch(r"-?\d+", ast.unparse(node)) is not None


def as_float(spot: Spot, node: ast.expr) -> Edit:
    code = spot.source.code(node)
    return spot.source.replace(
        node, f"{code}.0" if re.fullmatch(r"-?\d+", code) else f"float({code})"
    )


def above_the_top(spot: Spot, definition: str) -> Edit:
    """A new function or class, before the outermost statement that the spot is in."""
    top = spot.source.top_level(spot.node)
    is_spaced = not "".join(spot.source.lines[max(top.lineno - 2, 0) : top.lineno - 1]).strip()
    lead = "" if is_spaced or getattr(top, "decorator_list", None) else "\n\n"
    return spot.source.before(top, f"{lead}{definition}\n\n")
