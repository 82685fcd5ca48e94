"""Python that TorchScript's parser refuses."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.patches.annotations import annotation_for, spelled
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import above_the_top
from jitviz.patches.imports import first_statement
from jitviz.patches.source import (
    Edit,
    Source,
    is_pure,
    locals_of,
    names_in,
    nodes_in,
    parameters_of,
)

LOGGING = re.compile(r"(?i)(^|[._])log(ger|ging)?\.(debug|info|warn\w*|error|exception|critical)$")
_NO_EDIT: dict[type, tuple[str, str]] = {
    ast.Try: ("`try`", "Test for the condition with `if`, or catch the error outside the model."),
    ast.Global: ("`global`", "Keep the value in an attribute of the module."),
    ast.Nonlocal: ("`nonlocal`", "Pass the value in, and return it."),
    ast.Yield: ("`yield`", "Collect the values in a list, and return that."),
    ast.YieldFrom: ("`yield`", "Collect the values in a list, and return that."),
    ast.Match: ("`match`", "Use `if` and `elif`."),
    ast.NamedExpr: ("`:=`", "Assign on a line of its own."),
    ast.SetComp: ("a set", "Use a list, or the keys of a dict."),
    ast.ClassDef: ("a class inside a function", "Move it to the top of the file."),
}


@when(r"n't supported|not supported yet|Don't support formatting|Don't support conversion")
def unsupported(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """torch names the first in a function. This gives them all."""
    function = spot.function
    if function is spot.statement and "function definitions" in spot.said and function:
        function = spot.source.enclosing(spot.source.parent(function), ast.FunctionDef)
    for node in nodes_in(function, ast.AST):
        inner = spot.source.enclosing(spot.source.parent(node), ast.FunctionDef)
        if node is not function and inner is function and (cause := _cause(spot.at(node))):
            yield cause


@when(r"UAdd|object has no attribute 'range'|unsupported kind of augmented|unsupported unary")
def unsupported_anywhere(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """For these, torch fails while it words its error, and so names no line."""
    for spot in problem.all_nodes(ast.FunctionDef):
        marks = map(spot.source.dotted, spot.function.decorator_list if spot.function else ())
        is_compiled = spot.seen.module is not None or "torch.jit.script" in marks
        is_compiled |= bool(
            spot.owner
            and spot.owner.name in problem.facts.get("classes", ())
            and not spot.seen.lines
        )
        for node in nodes_in(spot.node, ast.AST) if is_compiled else ():
            if isinstance(node, ast.UnaryOp | ast.AugAssign) and (cause := _cause(spot.at(node))):
                yield cause


@when(r"unexpected indent|Expected a single top-level function")
def left_of_its_function(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """torch takes the method's indent off each line, so each has to begin with it."""
    for spot in problem.all_nodes(ast.FunctionDef):
        source, function = spot.source, spot.function
        if function and ast.get_docstring(function):
            indent, (start, end) = source.indent_of(function), source.range_of(function.body[0])
            text = source.text[start:end]
            lined_up = re.sub(rf"\n(?!{indent})[ \t]*(?=\S)", f"\n{indent}", text)
            if lined_up != text:
                yield spot.at(function.body[0]).cause(
                    "A line of this docstring is not indented like its method, so torch cannot "
                    "parse the method.",
                    "Indent each of its lines alike.",
                    [Edit(source.path, start, end, lined_up)],
                    is_safe=True,
                )


def _cause(spot: Spot) -> Candidate | None:
    node, source = spot.node, spot.source
    edits: list[Edit] = []
    cost, is_safe = "", True
    if type(node) in _NO_EDIT:
        what, advice = _NO_EDIT[type(node)]
    elif isinstance(node, ast.Import | ast.ImportFrom):
        what, advice = "an import inside a function", "Move it to the top of the file."
        top = source.top_level(node)
        above = [
            e
            for e in source.tree.body
            if isinstance(e, ast.Import | ast.ImportFrom) and e.lineno < top.lineno
        ]
        code = source.code(node)
        added = (
            source.after(above[-1], code) if above else source.before(first_statement(source), code)
        )
        edits = [source.remove(node), added]
        is_safe = source.parent(node) is spot.function
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd):
        what, advice = "a `+` in front of a value", "Drop it."
        start = source.range_of(node)[0]
        edits = [Edit(source.path, start, start + 1, "")]
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.FloorDiv | ast.MatMult):
        sign, target = "//" if isinstance(node.op, ast.FloorDiv) else "@", source.code(node.target)
        what, advice = f"`{sign}=`", f"Write `{target} = {target} {sign} …`."
        edits = [source.replace(node, f"{target} = {target} {sign} {source.operand(node.value)}")]
        is_safe = all(seen[0] in ("int", "float") for seen in spot.types_of(node.target) or [[""]])
    elif isinstance(node, ast.Set):
        what, advice = "a set", "Use a list."
        test = source.parent(node)
        is_searched = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In | ast.NotIn)
        if is_searched and getattr(test, "comparators", None) == [node]:
            edits = [source.replace(node, f"[{source.code(node)[1:-1]}]")]
    elif isinstance(node, ast.JoinedStr) and _is_formatted(source, node):
        what, advice = "a format such as `:.2f` in an f-string", "Leave the format out."
        plain = [
            ast.FormattedValue(e.value, -1) if isinstance(e, ast.FormattedValue) else e
            for e in node.values
        ]
        is_a_message = _is_a_message(spot)
        edits = [source.replace(node, ast.unparse(ast.JoinedStr(plain)))] if is_a_message else []
        cost = "The values in a message are no longer formatted."
    elif isinstance(node, ast.ListComp | ast.GeneratorExp) and (
        node.generators[0].ifs or node.generators[1:]
    ):
        what, advice = "a comprehension with `if` or a second `for`", "Write it as a loop."
        edits = _as_a_loop(spot, node)
        is_alone = getattr(spot.statement, "value", None) is node
        is_safe = (is_alone and isinstance(node, ast.ListComp)) or is_pure(spot.statement)
    elif isinstance(node, ast.FunctionDef):
        what, advice = "a function inside a function", "Move it out, and pass it what it reads."
        edits = _moved_out(spot, node)
        is_safe = not any(map(names_in, node.args.defaults))
    elif isinstance(node, ast.Lambda):
        what, advice = "a lambda", "Write the expression where it is used, or use a function."
        edits, is_safe = _inlined(spot, node), False
    else:
        return None
    return spot.cause(
        f"TorchScript cannot compile {what}.", advice, edits, cost=cost, is_safe=is_safe
    )


def _is_a_message(spot: Spot) -> bool:
    """Whether only a person reads it. Any other text may be a key or a result."""
    match spot.statement:
        case ast.Assert(msg=message):
            return spot.source.is_within(spot.node, message)
        case ast.Expr(value=ast.Call(func=function)):
            name = spot.source.dotted(function)
            return name in ("print", "warnings.warn") or LOGGING.search(name) is not None
    return isinstance(spot.statement, ast.Raise)


def _is_formatted(source: Source, text: ast.JoinedStr) -> bool:
    values = (each for each in text.values if isinstance(each, ast.FormattedValue))
    is_outermost = not isinstance(source.parent(text), ast.FormattedValue)
    return is_outermost and any(each.format_spec or each.conversion != -1 for each in values)


def _as_a_loop(spot: Spot, node: ast.ListComp | ast.GeneratorExp) -> list[Edit]:
    source, statement = spot.source, spot.statement
    loop_names = {name for each in node.generators for name in names_in(each.target)}
    others = {e.id for e in nodes_in(spot.function, ast.Name) if node not in source.ancestors(e)}
    if loop_names & others or not source.runs_once(node):
        return []  # a loop's variable outlives it, and the loop runs before the statement
    target = (
        statement.targets[0]
        if isinstance(statement, ast.Assign) and statement.value is node
        else None
    )
    kind = annotation_for(each for each in spot.types_of(target) if each[0] == "List")
    name = source.new_name("items", spot.function)
    blocks = [
        line
        for each in node.generators
        for line in (
            f"for {source.code(each.target)} in {source.code(each.iter)}:",
            *(f"if {source.code(test)}:" for test in each.ifs),
        )
    ]
    blocks.append(f"{name}.append({source.code(node.elt)})")
    start = f"{name}: {spelled(source, kind)} = []" if kind else f"{name} = []"
    code = "\n".join([start, *("    " * depth + line for depth, line in enumerate(blocks))])
    is_the_argument = isinstance(node, ast.GeneratorExp) and isinstance(
        source.parent(node), ast.Call
    )
    return [
        source.before(statement, code),
        source.replace(node, f"({name})" if is_the_argument else name),
    ]


def _calls_of(source: Source, name: str, scope: ast.AST | None) -> list[ast.Call] | None:
    """None if it is also used in any other way."""
    uses = [e for e in nodes_in(scope, ast.Name) if e.id == name and isinstance(e.ctx, ast.Load)]
    calls = [each for each in nodes_in(scope, ast.Call) if each.func in uses]
    return calls if len(calls) == len(uses) else None


def _moved_out(spot: Spot, inner: ast.FunctionDef) -> list[Edit]:
    source = spot.source
    outer = spot.at(source.parent(inner) or inner)
    calls = _calls_of(source, inner.name, outer.function)
    if calls is None or outer.function is None or inner.decorator_list:
        return []
    if nodes_in(inner, ast.Nonlocal) or inner.args.vararg or inner.args.kwarg:
        return []
    outside = {each.arg for each in outer.function.args.args}
    outside |= {
        e.id
        for e in nodes_in(outer.function, ast.Name)
        if isinstance(e.ctx, ast.Store) and inner not in source.ancestors(e)
    }
    read = sorted(names_in(inner) & outside - locals_of(inner))
    is_method, passed = "self" in read, [name for name in read if name != "self"]

    def typed(name: str, seen: list[list[object]]) -> str:
        kind = annotation_for(seen)
        return name if kind in ("", "Tensor") else f"{name}: {spelled(source, kind)}"

    parameters = ["self"] if is_method else []
    parameters += [typed(name, outer.seen.variables.get(name, [])) for name in passed]
    for each, default in parameters_of(inner):
        text = (
            source.code(each)
            if each.annotation
            else typed(each.arg, spot.seen.arguments.get(each.arg, []))
        )
        parameters.append(f"{text} = {source.code(default)}" if default else text)
    body = textwrap.dedent("\n".join(source.lines[inner.body[0].lineno - 1 : inner.end_lineno]))
    name = f"_{inner.name.lstrip('_')}"
    while re.search(rf"\b{name}\b", source.text):
        name += "_inner"
    code = f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
    edits = [
        source.before(outer.function, code + "\n") if is_method else above_the_top(outer, code)
    ]
    for call in calls:
        start = source.range_of(call.func)[0]
        lead = ", ".join(passed) + (", " if passed and (call.args or call.keywords) else "")
        text = f"{'self.' if is_method else ''}{name}({lead}"
        edits.append(Edit(source.path, start, source.text.index("(", start) + 1, text))
    return [*edits, source.remove(inner)]


def applied(source: Source, function: ast.expr, values: list[str]) -> str:
    """The code of a call with these arguments. A lambda's body takes the place of the call."""
    if not isinstance(function, ast.Lambda):
        return f"{source.code(function)}({', '.join(values)})"
    given = dict(zip((each.arg for each in function.args.args), values, strict=False))
    text = source.rewritten(function.body, lambda each: given.get(getattr(each, "id", "")))
    return text if source.operand(function.body) == source.code(function.body) else f"({text})"


def _inlined(spot: Spot, given: ast.Lambda) -> list[Edit]:
    source, statement, parent = spot.source, spot.statement, spot.source.parent(given)
    if isinstance(parent, ast.Call) and ast.unparse(parent.func) == "map":
        return unmapped(spot, parent)
    if not isinstance(statement, ast.Assign) or statement.value is not given:
        return []
    calls = _calls_of(source, ast.unparse(statement.targets[0]), spot.function)
    if not calls or any(each.keywords or len(each.args) != len(given.args.args) for each in calls):
        return []
    reads = [name.id for name in nodes_in(given.body, ast.Name)]
    for call in calls:
        for parameter, value in zip(given.args.args, call.args, strict=True):
            if reads.count(parameter.arg) != 1 and not is_pure(value):
                return []  # it would run as often as the body reads it
    edits = (
        source.replace(e, applied(source, given, [*map(source.operand, e.args)])) for e in calls
    )
    return [source.remove(statement), *edits]


def unmapped(spot: Spot, call: ast.Call) -> list[Edit]:
    if len(call.args) != 2:
        return []
    source, (function, items) = spot.source, call.args
    name = source.new_name("each", spot.function)
    text = f"[{applied(source, function, [name])} for {name} in {source.code(items)}]"
    return [source.replace(call, text)]
