"""`*args` and `**kwargs`, in a definition and in a call."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Spot, when
from jitviz.patches.annotations import annotation_for, spelled, type_of_literal
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import first_in
from jitviz.patches.source import (
    Edit,
    Source,
    argument,
    locals_of,
    names_in,
    nodes_in,
    parameters_of,
)

_TAKES_A_SIZE = re.compile(r"view|reshape|permute|expand|repeat|(new_)?(zeros|ones|empty)|randn?")
_Named = tuple[list[str], list[Edit]]
"""The parameters that take its place, and the edits of the function's body."""


@when(r"can't take variable number of arguments")
def in_a_definition(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    function, source = spot.function, spot.source
    if function is None or spot.statement is not function:
        return
    given = function.args
    starred = [f"*{given.vararg.arg}"] if given.vararg else []
    starred += [f"**{given.kwarg.arg}"] if given.kwarg else []
    parts = [
        _positional(spot, given.vararg.arg) if given.vararg else ([], []),
        _keywords(spot, given.kwarg.arg) if given.kwarg else ([], []),
    ]
    edits: list[Edit] = []
    # A report shows neither the whole function nor what it is given.
    if parts[0] is not None and parts[1] is not None and not spot.problem.evidence.run.is_quoted:
        own = [
            (each, source.text[source.range_of(each)[0] : source.range_of(default or each)[1]])
            for each, default in parameters_of(function)
        ]
        texts = ["self"] if given.args and given.args[0].arg == "self" else []
        texts += [text for each, text in own if each not in given.kwonlyargs] + parts[0][0]
        texts += [text for each, text in own if each in given.kwonlyargs] + parts[1][0]
        nodes = [*nodes_in(given, ast.arg), *given.defaults, *filter(None, given.kw_defaults)]
        start = source.text.index("(", source.range_of(function)[0]) + 1
        end = max(source.range_of(each)[1] for each in nodes)
        edits = [Edit(source.path, start, end, ", ".join(texts)), *parts[0][1], *parts[1][1]]
    what = " and ".join(starred) or "keyword-only arguments with defaults"
    yield spot.at(function).cause(
        f"{function.name}() takes {what}, and TorchScript needs a fixed list of arguments.",
        "Name each argument that it is really given.",
        edits,
        cost=f"{function.name}() now takes only the arguments that it reads or was given."
        if starred
        else "",
        is_safe=not any(_uses(spot, name.lstrip("*")) for name in starred),
    )


def _uses(spot: Spot, name: str) -> list[ast.Name]:
    return [each for each in nodes_in(spot.function, ast.Name) if each.id == name]


def _parameter(spot: Spot, name: str, annotation: str, default: str = "") -> str:
    text = name if annotation == "Tensor" else f"{name}: {spelled(spot.source, annotation)}"
    return f"{text}{' = ' if ':' in text else '='}{default}" if default else text


def _in_place_of(source: Source, starred: ast.AST, texts: list[str]) -> Edit:
    """For an argument of a call. With nothing in its place, its comma goes too."""
    start, end = source.range_of(starred)
    before = source.text[:start].rstrip()
    if not texts and before.endswith(","):
        start = len(before) - 1
    return Edit(source.path, start, end, ", ".join(texts))


def _positional(spot: Spot, name: str) -> _Named | None:
    seen, source, function = spot.seen.arguments, spot.source, spot.function
    assert function is not None
    annotations = [annotation_for(seen[key]) for key in seen if re.fullmatch(r"\*\d+", key)]
    names = [
        source.new_name(f"{name.rstrip('s') or name}{at}", function)
        for at in range(len(annotations))
    ]
    uses, edits = _uses(spot, name), []
    if not all(annotations) or (uses and not spot.seen.lines):
        return None
    for use in uses:
        parent = source.parent(use)
        index = getattr(getattr(parent, "slice", None), "value", -1)
        if isinstance(parent, ast.Starred):
            edits.append(_in_place_of(source, parent, names))
        elif isinstance(parent, ast.Subscript) and index in range(len(names)):
            edits.append(source.replace(parent, names[index]))
        else:
            packed = f"[{', '.join(names)}]" if len({*annotations}) < 2 else f"({', '.join(names)})"
            edits.append(source.before(first_in(function), f"{name} = {packed}"))
    return [_parameter(spot, *each) for each in zip(names, annotations, strict=True)], edits


def _keywords(spot: Spot, name: str) -> _Named | None:
    source = spot.source
    seen = {key[2:]: types for key, types in spot.seen.arguments.items() if key.startswith("**")}
    defaults: dict[str, ast.expr | None] = {}
    edits, passed_on, popped = [], [], set()
    for use in _uses(spot, name):
        parent = source.parent(use)
        call = source.parent(parent) if parent else None
        if isinstance(parent, ast.keyword):
            passed_on.append(parent)
            continue
        if isinstance(parent, ast.Subscript):
            read, key, default = parent, parent.slice, None
        elif getattr(parent, "attr", "") in ("get", "pop") and isinstance(call, ast.Call):
            read, key, default = call, call.args[0], argument(call, 1) or ast.Constant(None)  # type: ignore[assignment]
        else:
            return None
        if not isinstance(key, ast.Constant) or not str(key.value).isidentifier():
            return None
        word = str(key.value)
        if not _can_be_a_parameter(spot, word, read, default, defaults.get(word, default)):
            return None
        defaults[word] = default
        popped |= {word} if getattr(parent, "attr", "") == "pop" else set()
        edits.append(source.replace(read, word))
    if passed_on and not spot.seen.lines:
        return None
    unread = [key for key in seen if key not in popped]
    edits += [_in_place_of(source, each, [f"{key}={key}" for key in unread]) for each in passed_on]
    parameters = []
    for word in {**seen, **defaults}:
        default = defaults.get(word, None if passed_on else ast.Constant(None))
        types = [*seen.get(word, ()), *type_of_literal(default)]
        is_unknown = all(each[0] == "None" for each in types)
        annotation = ("Optional[Tensor]" if types else "") if is_unknown else annotation_for(types)
        if not annotation:
            return None
        parameters.append(
            _parameter(spot, word, annotation, ast.unparse(default) if default else "")
        )
    return sorted(parameters, key=lambda text: "=" in text), edits


def _can_be_a_parameter(
    spot: Spot, word: str, read: ast.expr, default: ast.expr | None, earlier: ast.expr | None
) -> bool:
    """A parameter has one default, which is worked out once, and shares its name with no local."""
    if isinstance(getattr(read, "ctx", None), ast.Store | ast.Del):
        return False
    if (default and ast.dump(default)) != (earlier and ast.dump(earlier)):
        return False
    if names_in(default) & locals_of(spot.function):
        return False
    uses = (use for use in _uses(spot, word) if isinstance(use.ctx, ast.Store))
    ends = (spot.source.range_of(spot.at(use).statement)[1] for use in uses)
    return all(end >= spot.source.range_of(read)[1] for end in ends)


@when(r"cannot statically infer the expected size of a list")
def starred_list(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, call, statement = spot.source, spot.call, spot.statement
    reason = f"{spot.code} unpacks a list, whose length TorchScript cannot know."
    name = ast.unparse(call.func).rpartition(".")[2] if call else ""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if call and name == "tuple":
        yield spot.at(call).cause(
            f"{spot.at(call).code} makes a tuple of a list, whose length TorchScript cannot know.",
            "Keep it a list.",
            [source.replace(call.func, "list")],
            cost="The value is now a list, and not a tuple.",
        )
    elif call and _TAKES_A_SIZE.fullmatch(name) and nodes_in(call, ast.Starred):
        parts = [
            f"list({source.code(each.value)})"
            if isinstance(each, ast.Starred)
            else f"[{source.code(each)}]"
            for each in call.args
        ]
        text = " + ".join(parts).replace("] + [", ", ") if parts[1:] else parts[0][5:-1]
        start, end = source.range_of(call.args[0])[0], source.range_of(call.args[-1])[1]
        yield spot.cause(
            reason,
            "Pass the sizes as one list.",
            [Edit(source.path, start, end, text)],
            is_safe=True,
        )
    elif (
        isinstance(statement, ast.Assign)
        and isinstance(target, ast.Tuple)
        and nodes_in(target, ast.Starred)
    ):
        star = next(at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred))
        whole, after = source.new_name("items", spot.function), len(target.elts) - star - 1
        lines = [f"{whole} = {source.code(statement.value)}"]
        for at, each in enumerate(target.elts):
            index = (
                f"{star or ''}:{-after or ''}"
                if at == star
                else at
                if at < star
                else at - len(target.elts)
            )
            lines += (
                [f"{source.code(each).lstrip('*')} = {whole}[{index}]"]
                if source.code(each) != "*_"
                else []
            )
        yield spot.cause(
            reason,
            "Index the list.",
            [source.instead_of(statement, "\n".join(lines))],
            is_safe=True,
        )
    else:
        yield spot.cause(reason, "Pass its items one by one, or pass the list itself.")


@when(r"keyword-arg expansion is not supported")
def starred_dict(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    keyword, edits = spot.source.enclosing(spot.node, ast.keyword), []
    given = keyword.value if keyword else None
    keys = [getattr(key, "value", None) for key in getattr(given, "keys", ())]
    are_names = all(isinstance(key, str) and key.isidentifier() for key in keys)
    if keyword and isinstance(given, ast.Dict) and are_names:
        items = zip(given.keys, given.values, strict=True)
        texts = [f"{getattr(key, 'value', '')}={spot.source.code(value)}" for key, value in items]
        edits = [_in_place_of(spot.source, keyword, texts)]
    yield spot.cause(
        "TorchScript cannot pass `**` arguments.",
        "Pass each keyword by its name.",
        edits,
        is_safe=True,
    )
