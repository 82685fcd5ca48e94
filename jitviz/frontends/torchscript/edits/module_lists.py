"""Lists and dicts of modules. TorchScript unrolls a loop over one, and cannot index it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.annotations import annotation_for, spelled
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit, is_pure, names_in, nodes_in, own_attribute

_LOOKUP = r"getattr|.+\.__getattr__"
_Loop = ast.For | ast.comprehension


@when(r"Expected integer literal for index|Unable to extract string literal index")
def indexed(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, item = spot.source, spot.source.enclosing(spot.node, ast.Subscript)
    if item is None:
        return
    modules, index = source.code(item.value), source.code(item.slice)
    reason = f"`{modules}` holds modules, and TorchScript can index those only by a literal."
    advice = f"Loop over `{modules}` itself."
    if "string" in match[0]:
        yield spot.cause(reason, advice, _selected(spot, item, f"{modules}.items()", item.slice))
    elif edits := _iterated(spot, item):
        loops = (loop for loop in source.loops_around(item) if isinstance(loop, ast.For))
        is_safe = any(
            (source.code(loop.target), source.code(loop.iter)) == (index, f"range(len({modules}))")
            for loop in loops
        )
        yield spot.cause(reason, advice, edits, is_safe=is_safe)
    else:
        yield spot.cause(reason, advice, _selected(spot, item, f"enumerate({modules})", item.slice))


@when(r"getattr's second argument must be a string literal|Unknown type name 'Module'")
def looked_up_by_name(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    calls = (each for each in spot.header if isinstance(each, ast.Call))
    call = next((c for c in calls if re.fullmatch(_LOOKUP, ast.unparse(c.func))), None)
    if call:
        given = [call.func.value, *call.args] if isinstance(call.func, ast.Attribute) else call.args
        owner, name = spot.source.code(given[0]), given[1]
        yield spot.at(call).cause(
            f"{spot.at(call).code} makes a name at run time, and TorchScript needs a literal.",
            "Keep the modules in an nn.ModuleList, and loop over that.",
            _selected(spot, call, f"{owner}.named_children()", name),
        )


def _name_for(spot: Spot, modules: ast.expr) -> str:
    name = own_attribute(modules).strip("_")
    single = re.sub(r"(?<=ch|ss)es$|s$|_?list$", "", name)
    is_free = single != name and single.isidentifier() and len(single) > 2 and single != "filter"
    return spot.source.new_name(single if is_free else "layer", spot.function)


def _has_the_length(spot: Spot, count: ast.expr, modules: ast.expr) -> bool:
    """Whether `count`, a number or another list, was always as long as that list of modules."""
    if isinstance(count, ast.Call) and ast.unparse(count.func) == "len":
        count = count.args[0]
    lengths = spot.types.numbers(spot.owner, own_attribute(modules))
    literal = [[count.value]] if isinstance(count, ast.Constant) else None
    counts = literal or spot.types.numbers(spot.owner, own_attribute(count))
    return ast.unparse(count) == ast.unparse(modules) or bool(lengths and counts == lengths)


def _iterated(spot: Spot, item: ast.Subscript) -> list[Edit]:
    """Turn the loop that counts the index into one over the modules."""
    source, index = spot.source, ast.unparse(item.slice)
    loops: list[tuple[ast.AST, _Loop]] = [
        (each, loop)
        for each in source.ancestors(item)
        for loop in ([each] if isinstance(each, ast.For) else getattr(each, "generators", ()))
        if ast.unparse(getattr(loop.target, "elts", [loop.target])[0]) == index
    ]
    if not loops or any(isinstance(e, ast.Break | ast.Continue) for e in ast.walk(loops[0][0])):
        return []
    whole, loop = loops[0]
    if isinstance(whole, ast.For) and (
        _is_read_after(spot, whole) or any(index in names_in(s, ast.Store) for s in whole.body)
    ):
        return []
    if not isinstance(loop.iter, ast.Call) or len(loop.iter.args) != 1:
        return []
    counter, given = ast.unparse(loop.iter.func), loop.iter.args[0]
    zipped = (
        given.args if isinstance(given, ast.Call) and ast.unparse(given.func) == "zip" else [given]
    )
    if counter not in ("range", "enumerate") or not _has_the_length(spot, zipped[0], item.value):
        return []
    names, modules = [_name_for(spot, item.value)], [source.code(item.value)]
    uses = [
        each for each in nodes_in(whole, ast.Subscript) if ast.unparse(each) == ast.unparse(item)
    ]
    edits = [source.replace(each, names[0]) for each in uses]
    alias = spot.statement
    if (
        isinstance(alias, ast.Assign)
        and uses == [alias.value]
        and isinstance(alias.targets[0], ast.Name)
    ):
        names, edits = [alias.targets[0].id], [source.remove(alias)]
    if counter == "enumerate" and isinstance(loop.target, ast.Tuple):
        names.insert(0, source.code(loop.target.elts[1]).strip("()"))
        modules[:0] = map(source.code, zipped)
    target, iterable = ", ".join(names), f"zip({', '.join(modules)})" if modules[1:] else modules[0]
    reads = [
        e
        for e in nodes_in(spot.function, ast.Name)
        if e.id == index and whole in source.ancestors(e)
    ]
    if len(reads) > len(uses) + 1:
        target, iterable = (
            f"{index}, {f'({target})' if names[1:] else target}",
            f"enumerate({iterable})",
        )
    return [source.replace(loop.target, target), source.replace(loop.iter, iterable), *edits]


def _is_read_after(spot: Spot, loop: ast.For) -> bool:
    """Whether the code after it reads what its variables were last."""
    later = [n for n in nodes_in(spot.function, ast.Name) if n.lineno > (loop.end_lineno or 0)]
    firsts = {node.id: node for node in reversed(later) if node.id in names_in(loop.target)}
    return any(
        isinstance(node.ctx, ast.Load) and not spot.source.enclosing(node, ast.ListComp)
        for node in firsts.values()
    )


def _is_wanted(spot: Spot, key: str, item: ast.expr, wanted: ast.expr, pairs: str) -> str:
    """The test for the key. A negative index counts from the end."""
    source = spot.source
    counters = {
        ast.unparse(getattr(loop.target, "elts", [loop.target])[0])
        for loop in source.loops_around(item)
        if isinstance(loop, ast.For)
        and re.fullmatch(r"(range|enumerate)\([^,]*\)", source.code(loop.iter))
    }
    code = source.operand(wanted)
    if not pairs.startswith("enumerate") or code in counters:
        return f"{key} == {code}"
    return f"{key} == {code} or {key} == {code} + len{pairs.removeprefix('enumerate')}"


def _selected(spot: Spot, item: ast.expr, pairs: str, wanted: ast.expr) -> list[Edit]:
    """Loop over all the modules, and use the one whose key is wanted."""
    source, statement = spot.source, spot.statement
    key = source.new_name("index" if pairs.startswith("enumerate") else "name", spot.function)
    name = _name_for(spot, getattr(item, "value", item))
    header = f"for {key}, {name} in {pairs}:\nif {_is_wanted(spot, key, item, wanted, pairs)}:"
    if not is_pure(wanted):  # it is worked out again for each module
        return []
    inner = [*source.ancestors(item)]
    if any(
        isinstance(e, ast.ListComp | ast.IfExp | ast.BoolOp)
        for e in inner[: inner.index(statement)]
    ):
        return []
    if (
        isinstance(statement, ast.Assign)
        and statement.value is item
        and source.parent(statement) is not spot.function
    ):
        block = source.block_of(statement)
        rest = block[block.index(statement) :]
        if any(names_in(wanted) & names_in(later, ast.Store) for later in rest):
            return []  # a later module would match too
        return [*source.within(statement, header, block[-1]), source.replace(item, name)]
    used: ast.expr = item
    while (
        isinstance(parent := source.parent(used), ast.Attribute)
        or getattr(parent, "func", None) is used
    ):
        used = parent  # type: ignore[assignment]
    result = source.new_name("selected", spot.function)
    is_assigned = isinstance(statement, ast.Assign) and statement.value is used
    target = statement.targets[0] if isinstance(statement, ast.Assign) and is_assigned else None
    if isinstance(target, ast.Tuple):
        kinds = [annotation_for(spot.types_of(each)) or "Tensor" for each in target.elts]
        present = (re.sub(r"^Optional\[(.*)\]$", r"\1", each) for each in kinds)
        kind = f"Tuple[{', '.join(present)}]"
    else:
        kind = (
            annotation_for(each for each in spot.types_of(target) if each[0] != "None") or "Tensor"
        )
    value = source.rewritten(used, lambda each: name if each is item else None)
    first, second = header.split("\n")
    code = (
        f"{result}: {spelled(source, f'Optional[{kind}]')} = None\n"
        f"{first}\n    {second}\n        {result} = {value}\nassert {result} is not None"
    )
    return [source.before(statement, code), source.replace(used, result)]


@when(r"do not support break or continue")
def leaves_the_loop(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, loop, edits = spot.source, spot.source.enclosing(spot.node, ast.For), []
    jump = spot.statement
    test = source.parent(jump)
    can_run_on = loop and not (
        isinstance(jump, ast.Break) and (loop.orelse or _is_read_after(spot, loop))
    )
    if loop and can_run_on and isinstance(test, ast.If) and test in loop.body and not test.orelse:
        rest, is_break = loop.body[loop.body.index(test) + 1 :], isinstance(jump, ast.Break)
        done = source.new_name("done", spot.function)
        new = source.replace(jump, f"{done} = True") if is_break else source.remove(jump)
        edits = [new, *(source.within(rest[0], "if True:", rest[-1])[1:] if rest else ())]
        if rest:
            at = source.range_of(rest[0])[0]
            edits.append(Edit(source.path, at, at, source.one_indent))
            edits.append(source.after(test, "else:"))
        if is_break:
            edits = [*_in_a_guard(spot, loop, done, edits), source.before(loop, f"{done} = False")]
    reason = "A loop over modules is unrolled, so it cannot be left by break or continue."
    yield spot.at(jump).cause(reason, "Put the rest of the loop under an `if`.", edits)


def _in_a_guard(spot: Spot, loop: ast.For, done: str, edits: list[Edit]) -> list[Edit]:
    """Rewrite the loop's body whole, since indenting it overlaps the other edits."""
    source = spot.source
    start, end = source.range_of(loop.body[0])[0], source.range_of(loop.body[-1])[1]
    text = source.text
    for edit in sorted(edits, key=lambda each: each.start, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    body = text[start : end + len(text) - len(source.text)].replace("\n", "\n" + source.one_indent)
    indent = source.indent_of(loop.body[0]) + source.one_indent
    return [Edit(source.path, start, end, f"if not {done}:\n{indent}{body}")]


@when(r"^reversed\(.*ModuleList|cannot call a value of type 'Tuple\[__torch__")
def reordered(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, call = spot.source, spot.call
    if call and "reversed" in match[0]:
        text = f"{source.code(call.args[0])}[::-1]"
        edits = [source.replace(call, text), *_through_forward(spot, call)]
        yield spot.cause(
            "reversed() does not take modules.",
            f"Write `{text}`.",
            edits,
            is_safe=_has_no_hooks(spot),
        )
    elif call and isinstance(call.func, ast.Subscript) and len(call.args) == 1:
        result, name = source.new_name("output", spot.function), _name_for(spot, call.func.value)
        code = (
            f"{result} = {source.code(call.args[0])}\n"
            f"for {name} in {source.code(call.func)}:\n    {result} = {name}.forward({result})"
        )
        edits = [source.before(spot.statement, code), source.replace(call, result)]
        edits = edits if source.runs_once(call) else []
        reason = "In TorchScript a slice of a Sequential is a tuple, which cannot be called."
        yield spot.cause(reason, "Loop over the slice.", edits)


@when(r"has no attribute (or method )?'?__call__")
def called_from_a_slice(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    if spot.call:
        yield spot.cause(
            f"{spot.at(spot.call.func).code} comes from a slice of modules, and TorchScript can "
            "call only its methods.",
            "Call its forward().",
            [spot.source.append(spot.call.func, ".forward")],
            is_safe=_has_no_hooks(spot),
        )


def _has_no_hooks(spot: Spot) -> bool:
    """A call of forward() goes past a module's hooks."""
    return not spot.problem.calls_named(r".*(\.register_\w*hook|(weight|spectral)_norm)")


def _through_forward(spot: Spot, modules: ast.expr) -> list[Edit]:
    """For the calls in a loop over a slice of modules."""
    loop = spot.source.enclosing(modules, ast.For)
    names = names_in(loop.target) if loop else set()
    callees = (each.func for each in nodes_in(loop, ast.Call))
    return [spot.source.append(each, ".forward") for each in callees if ast.unparse(each) in names]
