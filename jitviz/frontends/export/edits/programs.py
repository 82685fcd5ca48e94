"""The script's own calls of the program that it exports, and edits of those."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import Edit, argument, assignments_to, locals_of, nodes_in

_MAX_FLAGS = 4


def calls_of_programs(export: Spot) -> list[ast.Call]:
    """Such as `program.module()(x)`, or `run(x)` after `run = program.module()`."""
    tree = export.source.tree
    modules = [c for c in nodes_in(tree, ast.Call) if getattr(c.func, "attr", "") == "module"]
    kept = (s for s in nodes_in(tree, ast.Assign) if s.value in modules)
    names = {ast.unparse(statement.targets[0]) for statement in kept}
    calls = nodes_in(tree, ast.Call)
    return [call for call in calls if call.func in modules or ast.unparse(call.func) in names]


def through_its_module(spot: Spot) -> Candidate:
    """For a file that calls an ExportedProgram itself."""
    source = spot.source
    makers = ("export.export", "export.load", ".run_decompositions")
    made = [c for c in source.nodes(ast.Call) if source.dotted(c.func).endswith(makers)]
    edits = [
        source.append(call.func, ".module()")
        for call in source.nodes(ast.Call)
        if call.func in made or _is_a_program(spot.at(call), ast.unparse(call.func), made)
    ]
    return Candidate(reason="calling the program's module", edits=edits, is_safe=True)


def _is_a_program(spot: Spot, name: str, made: list[ast.Call]) -> bool:
    """By the latest assignment to that name, in the scope that it comes from."""
    is_local = name in locals_of(spot.function)
    assigned = assignments_to(name, spot.function if is_local else spot.source.tree)
    earlier = [each for each in assigned if each.lineno < spot.statement.lineno] or assigned
    return bool(earlier) and earlier[-1].value in made


def with_a_flag_off(export: Spot, flags: tuple[tuple[str, str], ...]) -> Iterator[Candidate]:
    """Each flag is a parameter of forward, with the attribute that is its default, if any."""
    source, call = export.source, export.call
    model = argument(call, 0, "mod") if call else None
    for name, setting in flags[:_MAX_FLAGS] if call and model else ():
        if setting and isinstance(model, ast.Name | ast.Attribute):
            edits = [source.before(export.statement, f"{source.code(model)}.{setting} = False")]
        else:
            edits = _passed_everywhere(export, name)
        yield Candidate(
            reason=f"{name}=False",
            edits=edits,
            cost=f"The model no longer returns what {name} adds to its outputs.",
            changes_outputs=True,
        )


def _passed_everywhere(export: Spot, name: str) -> list[Edit]:
    source, call = export.source, export.call
    assert call is not None

    def added(given: ast.expr, entry: str) -> Edit:
        if isinstance(given, ast.Dict) and given.values:
            return source.append(given.values[-1], f", {entry}")
        return source.replace(given, f"{{**{source.operand(given)}, {entry}}}")

    keywords, shapes = argument(call, 2, "kwargs"), argument(call, 3, "dynamic_shapes")
    entry = f'"{name}": False'
    edits = [
        added(keywords, entry) if keywords else source.with_keyword(call, "kwargs", f"{{{entry}}}")
    ]
    if isinstance(shapes, ast.Tuple | ast.List) and shapes.elts:
        edits.append(source.append(shapes.elts[-1], ", None"))
    elif shapes:
        edits.append(added(shapes, f'"{name}": None'))
    return edits + [source.with_keyword(own, name, "False") for own in calls_of_programs(export)]
