"""Edits that let a size of an exported program vary."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import Source, argument, assignments_to, nodes_in
from jitviz.record.graph import Site

_RESHAPES = ("view", "reshape", "expand")
_DRAWS_NOTHING = ("zeros", "ones", "empty")


def export_at(draft: Draft, site: Site | None) -> tuple[Source, ast.Call] | None:
    source = draft.source(site.file) if site else None
    calls = nodes_in(source.statement_at(site.line), ast.Call) if source and site else []
    return next(((source, call) for call in calls if source and is_an_export(source, call)), None)


def is_an_export(source: Source, call: ast.Call) -> bool:
    """The two take the model, the example and dynamic_shapes alike."""
    return source.dotted(call.func).endswith(("export.export", "onnx.export"))


def example_of(source: Source, call: ast.Call, position: int) -> tuple[ast.expr, ast.expr] | None:
    """That input as the export is given it, and the expression that makes it."""
    inputs = _resolved(source, argument(call, 1, "args"))
    if not isinstance(inputs, ast.Tuple | ast.List) or position >= len(inputs.elts):
        return None
    return inputs.elts[position], _resolved(source, inputs.elts[position]) or inputs.elts[position]


def _resolved(source: Source, node: ast.expr | None) -> ast.expr | None:
    if not isinstance(node, ast.Name):
        return node
    earlier = [each for each in assignments_to(node.id, source.tree) if each.lineno < node.lineno]
    return earlier[-1].value if earlier else None


def larger_examples(source: Source, call: ast.Call, axes: Sequence[tuple[int, int]]) -> Candidate:
    """Each (input, axis) gets size 2. No other random number is drawn, and no other use changes."""
    edits = []
    for position in dict.fromkeys(at for at, _ in axes):
        found, own = example_of(source, call, position), [a for at, a in axes if at == position]
        if found is None:
            return Candidate(reason="")
        given, made = found
        uses = [n for n in source.nodes(ast.Name) if n.id == getattr(given, "id", "")]
        is_plain = isinstance(made, ast.Call) and source.dotted(made.func).endswith(_DRAWS_NOTHING)
        sizes = (
            [made.args[a] for a in own if a < len(made.args)] if isinstance(made, ast.Call) else []
        )
        if is_plain and len(uses) <= 2 and [*map(source.code, sizes)] == ["1"] * len(own):
            edits += [source.replace(each, "2") for each in sizes]
        else:
            repeats = "".join(f".repeat_interleave(2, dim={axis})" for axis in own)
            edits.append(source.replace(given, source.operand(given) + repeats))
    return Candidate(reason="an example of size 2", edits=edits)


def with_a_free_size(draft: Draft, site: Site, size: int) -> Iterator[Candidate]:
    """For the line that turns a symbolic size into that constant."""
    source = draft.source(site.file)
    if source is None:
        return
    calls = nodes_in(source.statement_at(site.line), ast.Call)
    for call in calls:
        match call:
            case ast.Call(
                func=ast.Attribute(attr=name, value=ast.Name(id=tensor)), args=[first, _, *_]
            ) if name in _RESHAPES and _may_be(first, size):
                yield Candidate(
                    reason=f"{tensor}.shape[0] in place of {source.code(first)}",
                    edits=[source.replace(first, f"{tensor}.shape[0]")],
                )


def _may_be(node: ast.expr, size: int) -> bool:
    return (
        node.value == size
        if isinstance(node, ast.Constant)
        else isinstance(node, ast.Name | ast.Attribute)
    )


def with_dynamic_shapes(
    source: Source, call: ast.Call, axes: Mapping[int, Iterable[int]], count: int
) -> Candidate:
    """`axes` has those that vary of each of the `count` inputs."""
    specs = (
        "{" + ", ".join(f"{axis}: torch.export.Dim.DYNAMIC" for axis in sorted(axes[at])) + "}"
        if at in axes
        else "None"
        for at in range(count)
    )
    value = f"({', '.join(specs)}{',' if count == 1 else ''})"
    return Candidate(
        reason="dynamic_shapes", edits=[source.with_keyword(call, "dynamic_shapes", value)]
    )
