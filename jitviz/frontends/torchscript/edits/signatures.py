"""Arguments and results whose declared types are not those that they really have."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.common.units import listed
from jitviz.frontends.torchscript.edits.calls import passed_as
from jitviz.frontends.torchscript.edits.messages import plain_type
from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.patches.annotations import Type, annotation_for, is_exact, spelled, type_of_literal
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit, Source, names_in, parameters_of

UNANNOTATED = "TorchScript takes an argument without an annotation to be a Tensor"
_KINDS = {"Tensor", "int", "float", "bool", "str", "None"}
_CONTAINERS = {
    "List": "List",
    "list": "List",
    "Tuple": "Tuple",
    "tuple": "Tuple",
    "Dict": "Dict",
    "dict": "Dict",
}
_UNSUPPORTED = {"Sequence", "Iterable", "Mapping", "OrderedDict", "Literal", "Collection", "Number"}


def accepts(annotation: ast.expr | None, seen: Type) -> bool:
    """Whether TorchScript takes such a value for it. A class that we do not know takes any."""
    if annotation is None:
        return bool(seen[0] == "Tensor")
    if isinstance(annotation, ast.BinOp):
        return accepts(annotation.left, seen) or accepts(annotation.right, seen)
    head, parts = annotation, []
    if isinstance(annotation, ast.Subscript):
        head, inner = annotation.value, annotation.slice
        parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
    name = re.sub(r"\w+Tensor", "Tensor", ast.unparse(head).rpartition(".")[2])
    if name in ("Optional", "Union"):
        return (name == "Optional" and seen[0] == "None") or any(accepts(p, seen) for p in parts)
    if name in _KINDS:
        return seen[0] == name or (name, seen[0]) == ("float", "int")
    if name not in _CONTAINERS:
        return name not in _UNSUPPORTED and (seen[0] != "None" or name == "Any")
    if not parts or "..." in map(ast.unparse, parts):
        return False
    if _CONTAINERS[name] == "List":
        return seen[0] in ("List", "Tuple") and all(accepts(parts[0], each) for each in seen[1:])
    groups = seen[1:] if seen[0] == "Dict" else [seen]
    return seen[0] == _CONTAINERS[name] and all(
        len(group) == len(parts) + 1 and all(map(accepts, parts, group[1:])) for group in groups
    )


def wrong_arguments(spot: Spot) -> dict[ast.arg, str]:
    """The parameters of its function that need another annotation, each with that."""
    function, found = spot.function, {}
    if function is None or re.search(r"# *type: *\(", spot.source.code(function)):
        return {}
    for parameter, default in parameters_of(function):
        given = spot.seen.arguments.get(parameter.arg, [])
        seen = [*given, *type_of_literal(default)]
        told = "" if any(each[0] != "None" for each in given) else _told(spot, parameter.arg)
        if not told and all(accepts(parameter.annotation, each) for each in seen):
            continue
        declared = spot.source.code(parameter.annotation) if parameter.annotation else "Tensor"
        is_optional = any(each[0] == "None" for each in seen)
        if told and is_optional and not told.startswith("Optional"):
            told = f"Optional[{told}]"
        if all(each[0] == "None" or accepts(parameter.annotation, each) for each in seen):
            wanted = told or f"Optional[{declared}]"
        else:
            wanted = told or annotation_for(_as_lists(seen) if "..." in declared else seen)
        if wanted and spelled(spot.source, wanted) != declared:
            found[parameter] = wanted
    return found


def _as_lists(types: list[Type]) -> list[Type]:
    return [["List", *each[1:]] if each[0] == "Tuple" else each for each in types]


def _told(spot: Spot, name: str) -> str:
    """Its type as the error gives it away, for a parameter that no run has shown."""
    problem = spot.problem
    marked = next((each for each in problem.spots[:1] if each.function is spot.function), None)
    # An Optional fits no overload, so each of them complains, also of the arguments that are right.
    is_about_none = any(found.found.startswith("Optional") for found in problem.mismatches)
    # In a report, nothing tells which of them was meant.
    is_unclear = (
        problem.evidence.run.is_quoted and len({m.expected for m in problem.mismatches}) > 1
    )
    for each in problem.mismatches:
        is_own = spot.function and each.function == spot.function.name and each.argument == name
        if is_own and each.expected == "Tensor":
            return "Optional[Tensor]" if each.found == "NoneType" else each.found
        passed = (
            passed_as(marked, each)
            if marked and each.found == "Tensor" and not is_unclear
            else None
        )
        is_plain = re.fullmatch(
            r"(Optional\[)?(List\[)?(int|float|bool|str|Tensor)\]*", each.expected
        )
        if isinstance(passed, ast.Name) and passed.id == name and is_plain and not is_about_none:
            return each.expected
    return ""


def _functions(problem: Problem) -> list[Spot]:
    """Those that refused an argument, then those that the error lies within."""
    refusing = {(each.function, each.owner) for each in problem.mismatches}
    callees = [
        each
        for each in problem.all_nodes(ast.FunctionDef)
        for name, owner in refusing
        if each.function and each.function.name == name and _is_of(each, owner)
    ]
    within = [each.at(each.function) for each in problem.spots if each.function]
    return list({each.node: each for each in (*callees, *within)}.values())


def _is_of(method: Spot, owner: str) -> bool:
    """Whether the class of that name has it, itself or from a base."""
    if method.owner is None or method.owner.name == owner:
        return bool(method.owner) == bool(owner)
    heirs = (each.owner for each in method.problem.all_nodes(ast.ClassDef) if each.owner)
    return any(
        heir.name == owner and method.owner.name in map(ast.unparse, heir.bases) for heir in heirs
    )


def arguments_at_fault(problem: Problem) -> list[Candidate]:
    """As `arguments`, but only if the error is plainly about one of them."""
    named = {each.argument for each in problem.mismatches}
    named |= {name for spot in problem.spots[:1] for each in spot.header for name in names_in(each)}
    wrong = {each.arg for spot in _functions(problem) for each in wrong_arguments(spot)}
    return arguments(problem) if named & wrong else []


def arguments(problem: Problem) -> list[Candidate]:
    return _annotations_for(_functions(problem))


def _annotations_for(functions: list[Spot]) -> list[Candidate]:
    found = []
    for spot in functions:
        if spot.function and (wrong := wrong_arguments(spot)):
            are = listed(f"`{each.arg}` is {wanted}" for each, wanted in wrong.items())
            has_annotation = any(each.annotation for each in wrong)
            why = (
                "its annotation does not say so in a way that TorchScript takes"
                if has_annotation
                else UNANNOTATED
            )
            defaults = dict(parameters_of(spot.function))
            edits = [_annotated(spot.source, each, defaults[each], wrong[each]) for each in wrong]
            advice = (
                f"Annotate {listed(f'`{each.arg}: {wanted}`' for each, wanted in wrong.items())}."
            )
            is_safe = all(_is_certain(spot, found, defaults[found]) for found in wrong)
            reason = f"In {spot.function.name}(), {are}, but {why}."
            found.append(spot.cause(reason, advice, edits, is_safe=is_safe))
    return found


@when(r"Expected a proper Tensor but got None|Unsupported value kind: Tensor")
def none_for_a_tensor(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """A default of None for what is taken to be a Tensor. torch names another line, or none."""
    compiled = [spot for spot in problem.all_nodes(ast.FunctionDef) if spot.seen.module is not None]
    yield from _annotations_for(compiled)


def _is_certain(spot: Spot, parameter: ast.arg, default: ast.expr | None) -> bool:
    """Not if its type is read off one of an operator's overloads, or its values are converted."""
    given = spot.seen.arguments.get(parameter.arg, [])
    name = spot.function.name if spot.function else ""
    is_passed = any(found.function == name for found in spot.problem.mismatches)
    is_known = bool(given or type_of_literal(default) or is_passed)
    return is_known and is_exact(given) and not isinstance(default, ast.List)


def _annotated(source: Source, parameter: ast.arg, default: ast.expr | None, wanted: str) -> Edit:
    text = f"{parameter.arg}: {spelled(source, wanted)}"
    if default is None:
        return source.replace(parameter, text)
    value = source.operand(default) if isinstance(default, ast.NamedExpr) else source.code(default)
    if isinstance(default, ast.List):  # TorchScript refuses a default that can be changed
        value = f"({value[1:-1].rstrip(', ')}{',' if len(default.elts) == 1 else ''})"
    value += ".0" if "float" in wanted and re.fullmatch(r"-?\d+", value) else ""
    start, end = source.range_of(parameter)[0], source.range_of(default)[1]
    return Edit(source.path, start, end, f"{text} = {value}")


def _with_result(spot: Spot, annotation: str) -> list[Edit]:
    function, source = spot.function, spot.source
    if function is None or not annotation:
        return []
    if function.returns:
        return [source.replace(function.returns, spelled(source, annotation))]
    start, end = source.range_of(function)[0], source.range_of(function.body[0])[0]
    closings = re.finditer(r"\)(?=\s*:\s*(#.*)?$)", source.text[start:end], re.MULTILINE)
    at = next((start + each.end() for each in closings), None)
    return [Edit(source.path, at, at, f" -> {spelled(source, annotation)}")] if at else []


@when(r"Return value was annotated as having type (.+?) but is actually of type (.+?):?$")
def wrong_result(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    declared, real = plain_type(match[1]), plain_type(match[2])
    wanted = f"Optional[{declared}]" if real == "NoneType" else real
    if spot.function:
        yield spot.at(spot.function).cause(
            f"{spot.function.name}() is declared to return {declared}, but returns {real}.",
            f"Annotate its result as {wanted}.",
            _with_result(spot, wanted),
            is_safe=True,
        )


@when(r"Previous return statement returned a value of type (.+?) but this .* of type (.+?):?$")
def two_results(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    first, second = plain_type(match[1]), plain_type(match[2])
    yield spot.cause(
        f"The function returns {first} in one place and {second} here, and needs one type.",
        "Return the same type on every path, or annotate the result as a Union.",
        _with_result(spot, f"Union[{first}, {second}]"),
        cost="Scripted code that calls it must test the result with isinstance.",
        is_safe=True,
    )


@when(
    r"Unknown type (name|constructor)|in a type expression|without a contained type|Mutable default"
)
def unknown_type(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    function = spot.function
    if function and function.returns and spot.source.is_within(spot.node, function.returns):
        start = spot.source.text.rindex(")", 0, spot.source.range_of(function.returns)[0]) + 1
        removal = Edit(spot.source.path, start, spot.source.range_of(function.returns)[1], "")
        yield spot.at(function.returns).cause(
            f"TorchScript does not know the type {spot.at(function.returns).code}.",
            "Use List, Tuple or Dict with their item types.",
            _with_result(spot, annotation_for(spot.seen.returns)) or [removal],
            is_safe=is_exact(spot.seen.returns),
        )
    elif function and (found := list(arguments(spot.problem))):
        yield from found
    elif function and match[0] == "Mutable default":  # torch may mark another argument
        defaults = (
            each for each in function.args.defaults if isinstance(each, ast.List | ast.Dict)
        )
        for default in map(spot.at, defaults):
            yield default.cause(
                f"The default {default.code} can be changed in place, which TorchScript forbids.",
                "Make the argument Optional with a default of None, and set it in the body.",
            )


@when(r"Unknown type annotation: '(.+?)'")
def quoted_annotation(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    for spot in problem.all_nodes(ast.AnnAssign):
        assert isinstance(spot.node, ast.AnnAssign)
        annotation, source = spot.node.annotation, spot.source
        if spot.function is None and ast.unparse(annotation).strip("'") == match[1]:
            futures = (
                each
                for each in source.tree.body
                if ast.unparse(each) == "from __future__ import annotations"
            )
            edits = [source.remove(each) for each in futures] or [
                source.replace(annotation, match[1])
            ]
            yield spot.cause(
                f"The annotation {match[1]} is a string at run time, which TorchScript cannot "
                "read.",
                "Write it without quotes, and without `from __future__ import annotations`.",
                edits,
                is_safe=True,
            )
            return


@when(r"found type '(\w+) \(aka NamedTuple")
def field_of_another_type(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    for spot in problem.all_nodes(ast.AnnAssign):
        field = spot.node
        assert isinstance(field, ast.AnnAssign)
        if spot.function is None and spot.owner and spot.owner.name == match[1]:
            name = ast.unparse(field.target)
            seen = problem.types.of_attribute(spot.owner, name)
            if not all(accepts(field.annotation, each) for each in seen):
                declared = spot.source.code(field.annotation)
                wanted = annotation_for(seen) or f"Optional[{declared}]"
                yield spot.cause(
                    f"{match[1]}.{name} is declared as {declared}, but holds {wanted}. "
                    "Python does not check that, and TorchScript does.",
                    f"Annotate it: `{name}: {wanted}`.",
                    [spot.source.replace(field.annotation, spelled(spot.source, wanted))],
                    is_safe=is_exact(seen),
                )
