"""Edits that keep a trace from baking a value in: stay with tensors, or script the one module."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.build_calls import BuildCall, build_call
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, nodes_in
from jitviz.record.departure import FaultPlace
from jitviz.record.run import Run

_NUMBERS = ("len", "int", "float", "item", "data")
_MAX_NAMED_MODULES = 3
_ROUNDINGS = ("int", "math.floor", "math.ceil", "numpy.floor", "numpy.ceil")


def edits_for(draft: Draft, run: Run, place: FaultPlace) -> Iterator[Candidate]:
    source = draft.source(place.site.file) if place.site else None
    if source and place.site and source.is_editable and place.kind in _NUMBERS:
        rewriter = _Rewriter(source, place.kind)
        statements = source.statements_at(place.site.line)
        own = (
            e for each in statements for e in ast.iter_child_nodes(each) if isinstance(e, ast.expr)
        )
        pairs = [(each, source.rewritten(each, rewriter.as_a_tensor)) for each in own]
        if edits := [source.replace(each, new) for each, new in pairs if new != source.code(each)]:
            yield Candidate(reason="keeping the value a tensor", edits=edits, cost=rewriter.cost)
    if source and place.site and source.is_editable and place.kind == "rebound":
        yield Candidate(reason="writing into the buffer", edits=_in_place(source, place))
    traces = [each for each in run.builds if each.kind == "trace"]
    builds = (build_call(draft, each) for each in {s.location: s for s in traces}.values())
    for build in (
        filter(None, builds) if place.module and place.kind not in ("mode", "hook") else ()
    ):
        yield Candidate(
            reason=f"scripting module {place.module}",
            edits=_scripting_modules(build, place),
            cost="The scripted submodule also replaces the original in your Python model.",
        )


def _in_place(source: Source, place: FaultPlace) -> list[Edit]:
    match statement := source.statement_at(place.site.line) if place.site else None:
        case ast.Assign(targets=[ast.Attribute(attr=place.name) as buffer], value=value):
            return [
                source.instead_of(statement, f"{source.code(buffer)}.copy_({source.code(value)})")
            ]
    return []


class _Rewriter:
    def __init__(self, source: Source, kind: str) -> None:
        self._source, self._kind = source, kind
        self.cost = ""

    def as_a_tensor(self, node: ast.expr) -> str | None:
        """The same value in a form that the tracer follows. None to leave the node as it is."""
        source = self._source
        if isinstance(node, ast.Attribute) and node.attr == self._kind == "data":
            return f"{source.operand(node.value)}.detach()"
        if not isinstance(node, ast.Call) or node.keywords or self._kind == "data":
            return None
        name, function = source.dotted(node.func), node.func
        if isinstance(function, ast.Attribute) and function.attr == self._kind == "item":
            return f"{source.operand(function.value)}.detach()"
        if len(node.args) != 1:
            return None
        if name == self._kind == "len":
            is_a_shape = source.code(node.args[0]).endswith((".shape", ".size()"))
            return None if is_a_shape else f"{source.operand(node.args[0])}.size(0)"
        return self._unconverted(node, name) if self._kind in ("int", "float") else None

    def _unconverted(self, call: ast.Call, name: str) -> str | None:
        source, inner = self._source, call.args[0]
        rounding = source.dotted(inner.func) if isinstance(inner, ast.Call) and inner.args else ""
        if isinstance(inner, ast.Call) and name == "int" and rounding in _ROUNDINGS:
            name, inner = rounding, inner.args[0]
        if name in _ROUNDINGS and isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Div):
            self.cost = "It assumes that both sides of the division are whole and positive."
            top, bottom = (self._operand(each) for each in (inner.left, inner.right))
            top = f"({top} + {bottom} - 1)" if name.endswith("ceil") else top
            return self._in_place_of(call, f"{top} // {bottom}")
        if name == "math.sqrt":
            return self._in_place_of(call, f"{self._operand(inner)} ** 0.5")
        if name in ("int", "float") and _is_made_of_sizes(inner):
            return self._operand(inner)
        return f"{self._operand(inner)}.detach()" if name == "float" else None

    def _operand(self, node: ast.expr) -> str:
        text = self._source.rewritten(node, self.as_a_tensor)
        is_plain = self._source.operand(node) == self._source.code(node) and "//" not in text
        return text if is_plain else f"({text})"

    def _in_place_of(self, call: ast.Call, text: str) -> str:
        is_an_operand = isinstance(self._source.parent(call), ast.BinOp | ast.UnaryOp)
        return f"({text})" if is_an_operand else text


def _is_made_of_sizes(node: ast.expr) -> bool:
    """Whether it is a whole number anyway, so that converting it changes nothing."""
    if isinstance(node, ast.BinOp):
        is_whole = isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod)
        return is_whole and _is_made_of_sizes(node.left) and _is_made_of_sizes(node.right)
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int)
    node = node.value if isinstance(node, ast.Subscript) else node
    node = node.func if isinstance(node, ast.Call) else node
    return isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "numel")


def _scripting_modules(build: BuildCall, place: FaultPlace) -> list[Edit]:
    """Each module of the class at fault, since the others bake the same."""
    source, lines = build.source, []
    is_named = not nodes_in(build.subject, ast.Call)
    model = build.module if is_named else source.new_name("eager_model")
    edits = []
    if not is_named:
        lines.append(f"{model} = {build.module}")
        rest = ".forward" if source.code(build.subject).endswith(".forward") else ""
        edits.append(source.replace(build.subject, model + rest))
    script, paths = build.named("script"), [path for path in place.alike if path]
    if len(paths) <= _MAX_NAMED_MODULES:
        lines += [f"{each} = {script}({each})" for each in (code_for(model, p) for p in paths)]
    else:
        kind, parent, name, child = map(source.new_name, ("kind", "parent", "name", "child"))
        lines += [
            f"{kind} = type({code_for(model, paths[0])})",
            f"for {parent} in list({model}.modules()):",
            f"    for {name}, {child} in {parent}.named_children():",
            f"        if type({child}) is {kind}:",
            f"            setattr({parent}, {name}, {script}({child}))",
        ]
    return [source.before(build.statement, "\n".join(lines)), *edits]


def code_for(model: str, path: str) -> str:
    def step(name: str) -> str:
        return (
            f".{name}" if name.isidentifier() else f"[{name if name.isdecimal() else repr(name)}]"
        )

    return model + "".join(map(step, path.split(".")))
