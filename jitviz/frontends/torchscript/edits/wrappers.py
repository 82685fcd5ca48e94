"""What is wrapped around a model, or hooked into it, and keeps it from being scripted."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit, names_in

_INNER = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
}


def wrapped(problem: Problem) -> list[Candidate]:
    build, subject = problem.build, problem.facts.get("subject", "")
    if subject in _INNER and problem.module is None:
        edits = (
            [build.source.replace(build.subject, f"{build.module}.{_INNER[subject]}")]
            if build
            else []
        )
        return [
            problem.cause(
                f"The model is wrapped in {subject}, which cannot be compiled.",
                f"Compile the model inside it: `.{_INNER[subject]}`.",
                edits,
                cost="The compiled model runs on one device, and its keys lose their prefix.",
                module="",
            )
        ]
    inner = next((each.owner.name for each in problem.places[:1] if each.owner), "")
    if inner not in _INNER or subject in _INNER:
        return []
    calls = (each for each in problem.all_nodes(ast.Call) if each.call and each.call.args)
    return [
        each.cause(
            f"A part of the model is wrapped in {inner}, which cannot be compiled.",
            "Leave the wrapper out.",
            [each.source.replace(each.call, each.source.code(each.call.args[0]))],
            cost="That part runs on one device, and its keys lose their prefix.",
        )
        for each in calls
        if each.call and ast.unparse(each.call.func).rpartition(".")[2] == inner
    ]


@when(r"'(Weight|Spectral)Norm' object has no attribute '__name__'")
def norm_hook(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    name, build = f"{match[1].lower()}_norm", problem.build
    edits = []
    if build:
        source, is_named = build.source, isinstance(build.subject, ast.Name | ast.Attribute)
        model, each = (
            build.module if is_named else source.new_name("eager_model"),
            source.new_name("submodule"),
        )
        lines = [] if is_named else [f"{model} = {source.code(build.subject)}"]
        lines += [
            f"for {each} in {model}.modules():",
            f'    if hasattr({each}, "weight_{"g" if match[1] == "Weight" else "orig"}"):',
            f"        torch.nn.utils.remove_{name}({each})",
        ]
        edits = [
            source.before(build.statement, "\n".join(lines)),
            source.replace(build.subject, model),
        ]
    uses = (
        e for e in problem.all_nodes(ast.Call) if e.call and ast.unparse(e.call.func).endswith(name)
    )
    yield (next(uses, None) or problem).cause(
        f"{name} works through a Python hook, which cannot be compiled.",
        f"Call remove_{name} on those layers before scripting.",
        edits,
        cost=f"{name} is folded into the weights, so later training goes without it.",
    )


@when(r"inherits from nn.Module, pass an instance")
def class_for_an_instance(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    build, spot = problem.build, problem.raised_at
    edits = [build.source.append(build.subject, "()")] if build else []
    advice = "Script an instance, as in `torch.jit.script(Model())`."
    yield (spot or problem).cause(
        "A module's class is scripted, and not a module.", advice, edits, changes_outputs=True
    )


@when(r"undefined value (\w+)|python value of type 'TypeVar'")
def hidden_by_a_decorator(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    """torch compiles the function's own text, with the names of the decorator's module."""
    source, function = spot.source, spot.function
    decorators = function.decorator_list if function else []
    marks = [each for each in decorators if not source.dotted(each).startswith("torch.jit.")]
    name = match[1] or "F"  # in torch's decorators, F is a TypeVar
    is_defined = name in source.imported or any(
        name in (getattr(each, "name", ""), *names_in(getattr(each, "targets", [None])[0]))
        for each in source.tree.body
    )
    if function is None or not marks or not is_defined:
        return
    mark, edits = marks[0], []
    if re.fullmatch(r"torch\.(no_grad|inference_mode)(\(\))?", source.dotted(mark)):
        start, end = source.range_of(mark)[0] - 1, source.range_of(mark)[1]
        end = source.text.index("\n", end) + 1 + len(source.indent_of(function))
        body = function.body[1:] if ast.get_docstring(function) else function.body
        edits = [Edit(source.path, start, end, "")]
        edits += source.within(body[0], "with torch.no_grad():", body[-1])
    yield spot.at(mark).cause(
        f"Under the decorator {spot.at(mark).code}, TorchScript cannot see `{name}` or "
        "any other name of this file.",
        "Use `with torch.no_grad():` inside it." if edits else "Compile it without the decorator.",
        edits,
        is_safe=len(decorators) == 1,
    )


@when(r"'Tensor( \(inferred\))?' object has no attribute or method '(\w+)'")
def method_as_a_function(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    if isinstance(spot.node, ast.Attribute) and ast.unparse(spot.node) == f"self.{match[2]}":
        yield spot.cause(
            "This method is scripted as a plain function, so `self` is taken for a Tensor.",
            "Script the module, as in `torch.jit.script(Model())`, and put no "
            "@torch.jit.script on its methods.",
        )


def static_forward(problem: Problem) -> list[Candidate]:
    """TorchScript gives the first parameter the module, whatever the decorator says."""
    found = []
    for spot in problem.spots:
        function, source = spot.function, spot.source
        marks = [*map(ast.unparse, function.decorator_list)] if function else []
        if function and function.name == "forward" and marks == ["staticmethod"]:
            start = source.range_of(function.decorator_list[0])[0] - 1
            end = source.text.index("(", source.range_of(function)[0]) + 1
            found.append(
                spot.at(function).cause(
                    "forward is a static method, and TorchScript passes it the module anyway.",
                    "Make it a plain method.",
                    [Edit(source.path, start, end, "def forward(self, ")],
                    is_safe=not problem.calls_named(rf"(.*\.)?{source.qualified_name(function)}"),
                )
            )
    return found[:1]
