"""Edits that teach torch.export to take an object of the user's own class apart."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.export.edits.programs import calls_of_programs
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import changed_in_place, names_in, nodes_in, own_attribute

_FROM_ITS_FIELDS = """\
def {unflatten}(values, names):
    made = {name}.__new__({name})
    vars(made).update(zip(names, values))
    return made

torch.utils._pytree.register_pytree_node(
    {name},
    lambda made: (list(vars(made).values()), list(vars(made))),
    {unflatten},
    serialized_type_name="{plain}",
    flatten_with_keys_fn=lambda made: (
        [(torch.utils._pytree.GetAttrKey(key), value) for key, value in vars(made).items()],
        list(vars(made)),
    ),
)"""
_FROM_ITS_ITEMS = """\
torch.utils._pytree.register_pytree_node(
    {name},
    lambda made: (list(made.values()), list(made.keys())),
    lambda values, keys: {name}(**dict(zip(keys, values))),
    serialized_type_name="{plain}",
    flatten_with_keys_fn=lambda made: (
        [(torch.utils._pytree.MappingKey(key), value) for key, value in made.items()],
        list(made.keys()),
    ),
)"""
_NOT_CHANGED = (
    "The program gets the fields of the {0}, and cannot change the object as eager mode does. To "
    "keep what it adds, return that."
)


def registered(export: Spot, kind: str, is_an_input: bool) -> Iterator[Candidate]:
    source, plain = export.source, kind.rpartition(".")[2]
    classes = (spot.owner for spot in export.problem.all_nodes(ast.ClassDef))
    definition = next((owner for owner in classes if owner and owner.name == plain), None)
    name = _spelled(export, kind) if definition else ""
    changes = is_an_input and definition is not None and _is_changed(export, definition)
    if definition is None or not name or (changes and _is_an_input_used_again(export)):
        return
    if any("dataclass" in ast.unparse(mark) for mark in definition.decorator_list):
        code = f"torch.export.register_dataclass({name})"
    elif any(ast.unparse(base).lower().endswith("dict") for base in definition.bases):
        if _fields_of(definition):  # its items are not all of it
            return
        code = _FROM_ITS_ITEMS.format(name=name, plain=plain)
    else:
        unflatten = source.new_name(
            "rebuild_" + re.sub(r"(?<=.)(?=[A-Z][a-z])", "_", plain).lower()
        )
        code = _FROM_ITS_FIELDS.format(name=name, plain=plain, unflatten=unflatten)
    # A class can be registered only once, so not in a function or a loop.
    top = source.top_level(export.node)
    is_defined_later = source.is_within(definition, source.tree) and definition.lineno > top.lineno
    edit = source.after(definition, f"\n\n{code}") if is_defined_later else source.before(top, code)
    cost = _NOT_CHANGED.format(plain) if changes else ""
    yield Candidate(reason=f"registering {plain}", edits=[edit], cost=cost, is_safe=True)


def _spelled(export: Spot, kind: str) -> str:
    """As the file with the export can name it."""
    for name, dotted in export.source.imported.items():
        if f"{kind}.".startswith(f"{dotted}."):
            return name + kind[len(dotted) :]
    return "" if "." in kind else kind


def _fields_of(definition: ast.ClassDef) -> set[str]:
    stored = (a for a in nodes_in(definition, ast.Attribute) if isinstance(a.ctx, ast.Store))
    declared = (s.target for s in definition.body if isinstance(s, ast.AnnAssign))
    return {*filter(None, map(own_attribute, stored)), *map(ast.unparse, declared)}


def _is_changed(export: Spot, definition: ast.ClassDef) -> bool:
    """By its own methods, or by a function that writes to a field of such a name."""
    functions = [spot.node for spot in export.problem.all_nodes(ast.FunctionDef)]
    targets = (target for function in functions for target in _written_in(function))
    parts = (part for target in targets for part in nodes_in(target, ast.Attribute))
    fields = {part.attr for part in parts if not own_attribute(part)}
    return bool(fields & _fields_of(definition)) or _changes_itself(definition)


def _written_in(function: ast.AST) -> list[ast.expr]:
    stored = (a for a in nodes_in(function, ast.Attribute) if isinstance(a.ctx, ast.Store))
    return [*changed_in_place(function), *stored]


def _changes_itself(definition: ast.ClassDef) -> bool:
    methods = (m for m in nodes_in(definition, ast.FunctionDef) if "init__" not in m.name)
    return any("self" in names_in(node) for method in methods for node in _written_in(method))


def _is_an_input_used_again(export: Spot) -> bool:
    """After a call of the program. What reads it then would miss that call's changes."""
    source = export.source
    for call in calls_of_programs(export):
        given = {name for value in (*call.args, *call.keywords) for name in names_in(value)}
        later = (n for n in source.nodes(ast.Name) if n.lineno > (call.end_lineno or 0))
        is_repeated = source.loops_around(call) or source.enclosing(call, ast.ListComp)
        if is_repeated or export.function or any(name.id in given for name in later):
            return True
    return False
