"""A trace of a model whose arguments or outputs the tracer refuses, through a small wrapper."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import ClassVar

from jitviz.common.units import listed
from jitviz.frontends.torchscript.edits.build_calls import BuildCall
from jitviz.frontends.torchscript.edits.problem import Problem, Spot
from jitviz.patches.edits.class_edits import above_the_top
from jitviz.patches.source import Edit, Source, nodes_in


@dataclass(frozen=True)
class Argument:
    name: str
    code: str
    """Python that makes a value like it. Empty if there is none."""
    is_traceable: bool
    is_keyword: bool
    is_default: bool


@dataclass(frozen=True)
class EagerCall:
    """A model's example, or its first call. worker/torchscript/examples.py describes it."""

    KIND: ClassVar = "eager call"
    subject: str
    is_module: bool
    location: tuple[str, int] | None
    arguments: list[Argument]
    returns: str
    outputs: list[tuple[str | int, str]]

    @property
    def traced(self) -> list[Argument]:
        return [each for each in self.arguments if each.is_traceable]

    @property
    def baked(self) -> list[Argument]:
        return [each for each in self.arguments if not each.is_traceable and not each.is_default]

    @property
    def kept(self) -> list[str | int]:
        """The keys of the outputs that a trace can give."""
        return [key for key, kind in self.outputs if kind in ("tensor", "tensors")]

    @property
    def gives_a_dict(self) -> bool:
        """A traced dict holds values of one type."""
        return self.returns == "dict" and all(kind != "tensors" for _, kind in self.outputs)

    @property
    def needs_a_wrapper(self) -> bool:
        leading = self.arguments[: len(self.traced)]
        is_in_order = all(each.is_traceable and not each.is_keyword for each in leading)
        has_plain_outputs = self.returns != "dict" and len(self.kept) == len(self.outputs)
        return bool(self.baked) or not is_in_order or not has_plain_outputs


def eager_call(problem: Problem) -> EagerCall | None:
    reference, subject = problem.evidence.reference, problem.facts.get("subject")
    calls = reference.observed(EagerCall) if reference else []
    return next((each for each in calls if each.subject == subject), None)


def as_a_tuple(codes: list[str]) -> str:
    return f"({codes[0]},)" if len(codes) == 1 else f"({', '.join(codes)})"


def traced(
    problem: Problem, build: BuildCall, call: EagerCall, example: str, method: str = ""
) -> tuple[list[Edit], str]:
    """The edits that trace it on that example, and what they cost."""
    source, model = build.source, source_of_model(build, method)
    if not all(each.code for each in call.baked) or not call.traced:
        return [], ""
    edits, costs = [], []
    if call.needs_a_wrapper or method:
        name = source.new_name("TraceWrapper")
        definition = _wrapper(name, call, method)
        edits.append(above_the_top(Spot(problem, source, build.call), definition))
        model = f"{name}({model})"
    if call.baked:
        costs.append(f"The trace always uses {listed(f'{a.name}={a.code}' for a in call.baked)}.")
    if left := [str(key) for key, _ in call.outputs if key not in call.kept]:
        costs.append(f"The trace leaves out what holds no tensor: output {listed(left)}.")
    own = (source.code(e) for e in build.call.keywords if e.arg and e.arg.startswith("check_t"))
    options = [*own, *(["strict=False"] if call.gives_a_dict else [])]
    text = f"{build.named('trace')}({', '.join([model, example, *options])})"
    return [*edits, source.replace(build.call, text), *_at_its_calls(build, call)], " ".join(costs)


def source_of_model(build: BuildCall, method: str) -> str:
    return build.source.code(build.subject).removesuffix(f".{method}")


def _wrapper(name: str, call: EagerCall, method: str) -> str:
    passed = [
        (f"{each.name}=" if each.is_keyword else "")
        + (each.name if each.is_traceable else each.code)
        for each in call.arguments
        if each.code or each.is_traceable
    ]
    result = f"self.model{'.' if method else ''}{method}({', '.join(passed)})"
    if call.gives_a_dict:
        parts = "{" + ", ".join(f'"{key}": outputs["{key}"]' for key in call.kept) + "}"
    else:
        parts = as_a_tuple([f"outputs[{key!r}]" for key in call.kept])
    is_plain = call.returns != "dict" and len(call.kept) == len(call.outputs)
    return "\n".join(
        [
            f"class {name}(torch.nn.Module):",
            '    """Takes and gives only tensors, as a trace must."""',
            "",
            "    def __init__(self, model):",
            "        super().__init__()",
            "        self.model = model",
            *(["        self.training = model.training"] if call.is_module or method else []),
            "",
            f"    def forward(self, {', '.join(each.name for each in call.traced)}):",
            *(
                [f"        return {result}"]
                if is_plain
                else [f"        outputs = {result}", f"        return {parts}"]
            ),
        ]
    )


def calls_of(build: BuildCall) -> list[ast.Call]:
    """The later calls, in the same file, of the variable that the build is assigned to."""
    statement = build.statement
    names = [*map(ast.unparse, statement.targets)] if isinstance(statement, ast.Assign) else []
    later = (
        each for each in nodes_in(build.source.tree, ast.Call) if each.lineno > statement.lineno
    )
    return [each for each in later if ast.unparse(each.func).removesuffix(".forward") in names]


def _at_its_calls(build: BuildCall, described: EagerCall) -> list[Edit]:
    """They pass only what is traced, and read the outputs as the trace gives them."""
    source, edits = build.source, []
    names = {each.name for each in described.traced}
    positions = [at for at, each in enumerate(described.arguments) if each.is_traceable]
    for call in calls_of(build):
        given = [*call.args, *call.keywords]
        if len(call.args) == 1 and isinstance(starred := call.args[0], ast.Starred):
            kept = [f"{source.operand(starred.value)}[{at}]" for at in positions]
        else:
            kept = [source.code(each) for at, each in enumerate(call.args) if at in positions]
        kept += [source.code(each) for each in call.keywords if each.arg in (None, *names)]
        if len(positions) < len(described.arguments) and given:
            start, end = source.range_of(given[0])[0], source.range_of(given[-1])[1]
            edits.append(Edit(source.path, start, end, ", ".join(kept)))
        if described.returns == "dict":
            edits += _reads_of(source, call, described)
    return edits


def _reads_of(source: Source, call: ast.Call, described: EagerCall) -> list[Edit]:
    statement, keys, edits = source.parent(call), described.kept, []
    names = [*map(ast.unparse, statement.targets)] if isinstance(statement, ast.Assign) else []
    later = (e for e in source.nodes(ast.Name) if e.id in names and e.lineno > call.lineno)
    for value in (call, *later):
        read = source.parent(value)
        key = getattr(read, "attr", getattr(getattr(read, "slice", None), "value", None))
        key = keys[key] if type(key) is int and key not in keys and key < len(keys) else key
        if read and key in keys:
            index = f'"{key}"' if described.gives_a_dict else keys.index(key)
            edits.append(
                Edit(source.path, source.range_of(value)[1], source.range_of(read)[1], f"[{index}]")
            )
    return edits
