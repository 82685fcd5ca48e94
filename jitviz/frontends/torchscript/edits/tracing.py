"""Errors of `torch.jit.trace`."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import re
from collections.abc import Iterator

from jitviz.common.units import listed
from jitviz.frontends.torchscript.edits import attributes
from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.frontends.torchscript.edits.trace_wrapper import as_a_tuple, eager_call, traced
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits
from jitviz.patches.source import Edit, assignments_to, locals_of, nodes_in, parameters_of

_LAYOUT_ONLY = re.compile(
    r"size|shape|n?dim|numel|device|dtype|is_cuda|len|new\w*|.*(_like|_as|\.to)"
)


@when(r"Encountering a (dict|list) at the output of the tracer")
def container_output(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    build = problem.build
    yield problem.cause(
        f"The model returns a {match[1]}, which a strict trace refuses.",
        "Pass strict=False, or return a tuple.",
        [build.source.with_keyword(build.call, "strict", "False")] if build else [],
        cost=f"The {match[1]} always has the entries that it had for the example.",
    )


def _through_a_wrapper(problem: Problem, method: str = "") -> tuple[list[Edit], str]:
    build, call = problem.build, eager_call(problem)
    if build is None or call is None:
        return [], ""
    source, example = build.source, build.example
    positions = [at for at, each in enumerate(call.arguments) if each.is_traceable]
    if example is None:  # example_kwarg_inputs
        given = next(each.value for each in build.call.keywords if "kwarg" in (each.arg or ""))
        text = as_a_tuple([f'{source.operand(given)}["{each.name}"]' for each in call.traced])
    elif len(positions) == len(call.arguments):
        text = source.code(example)
    elif isinstance(example, ast.Tuple | ast.List) and len(example.elts) == len(call.arguments):
        text = as_a_tuple([source.code(example.elts[at]) for at in positions])
    elif positions == [*range(len(positions))]:
        text = f"{source.operand(example)}[:{len(positions)}]"
    else:
        text = as_a_tuple([f"{source.operand(example)}[{at}]" for at in positions])
    return traced(problem, build, call, text, method)


@when(r"Type '(.+?)' cannot be traced|Tracer cannot infer type of \(")
def not_a_tensor(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    call = eager_call(problem)
    others = [f"`{each.name}`" for each in call.arguments if not each.is_traceable] if call else []
    if call and not others:
        return
    which = (
        f"the example's {listed(others)} {'are' if others[1:] else 'is'} not"
        if others
        else f"the example is {match[1] or 'not'}"
    )
    edits, cost = _through_a_wrapper(problem)
    advice = "Leave out the arguments that have their default, and pass the rest from a wrapper."
    yield problem.cause(f"A trace takes only tensors, and {which}.", advice, edits, cost=cost)


@when(r"can be output from traced functions|Tracer cannot infer type of|output of traced region")
def other_output(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    call = eager_call(problem)
    is_safe = (
        call and call.kept and (call.returns == "dict" or call.kept == [*range(len(call.kept))])
    )
    is_safe = is_safe and call and all(kind != "other" for _, kind in call.outputs)
    edits, cost = _through_a_wrapper(problem) if is_safe else ([], "")
    methods = (
        e
        for e in problem.all_nodes(ast.Return)
        if e.function and e.owner and e.function.name == "forward"
    )
    returns = [
        each for each in methods if each.owner and each.owner.name == problem.facts.get("subject")
    ]
    yield (returns[-1] if returns else problem).cause(
        "A trace can return only tensors, in tuples or in a dict of one type, and this model "
        "returns something else.",
        "Return only the tensors, from the model or from a wrapper around it.",
        edits,
        cost=cost,
    )


@when(r"Please use trace_module")
def method(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    name = getattr(problem.build and problem.build.subject, "attr", "")
    edits, cost = _through_a_wrapper(problem, name) if name else ([], "")
    advice = "Use torch.jit.trace_module, or a wrapper whose forward calls the method."
    yield problem.cause("torch.jit.trace takes no method but forward.", advice, edits, cost=cost)


@when(r"forward\(\) (takes .* given|missing \d+ required)")
def example_is_unpacked(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    build = problem.build
    if build is None or (example := build.example) is None or problem.raised_at is None:
        return
    if problem.raised_at.statement is not build.statement:
        return
    source, code = build.source, build.source.code(example)
    values = [example, *(each.value for each in assignments_to(code, source.tree))]
    if "takes" in match[1]:
        reason = "torch.jit.trace unpacks a list or a tuple, and passes each item as an argument."
        edit = source.replace(example, f"({code},)")
        yield problem.cause(reason, f"Pass `({code},)`.", [edit], changes_outputs=True)
    elif any(isinstance(each, ast.Dict) for each in values) and example in build.call.args:
        reason = "torch.jit.trace passes a dict as one argument, and not as keywords."
        edit = source.replace(example, f"example_kwarg_inputs={code}")
        yield problem.cause(
            reason, "Pass it as example_kwarg_inputs.", [edit], changes_outputs=True
        )


@when(r"Cannot insert a Tensor that requires grad as a constant")
def unregistered_weights(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    for owner, name in problem.facts.get("unregistered", ()):
        for spot in problem.all_nodes(ast.ClassDef):
            if spot.owner and spot.owner.name == owner:
                is_dict = "Dict" in str(problem.types.of_attribute(spot.owner, name))
                yield attributes.plain_container(
                    class_edits.at_definition(spot, name), name, is_dict
                )
                return
    build = problem.build
    if problem.facts.get("is_module") or build is None:
        yield (problem.raised_at or problem).cause(
            "A tensor that requires grad is used here, and it is no parameter or buffer of the "
            "model.",
            "Assign the nn.Parameter or the layer to an attribute in `__init__`, with no .to() "
            "after it.",
        )
        return
    source, named = build.source, ast.unparse(build.subject)
    defined = (each for each in source.nodes(ast.FunctionDef) if each.name == named)
    function = build.subject if isinstance(build.subject, ast.Lambda) else next(defined, None)
    callees = {ast.unparse(each.func).partition(".")[0] for each in nodes_in(function, ast.Call)}
    modules = [
        name
        for name in sorted(callees - locals_of(function) - {*source.imported, *dir(builtins)})
        if name.isidentifier() and assignments_to(name, source.tree)
    ]
    code = "\n".join(f"{name}.requires_grad_(False)" for name in modules)
    yield problem.cause(
        "A function is traced that uses a module's weights, which would become constants.",
        "Trace a module that holds them, or switch off their requires_grad.",
        [source.before(build.statement, code)] if modules else [],
        cost="The weights are constants of the trace, and no longer get gradients.",
    )


@when(r"Tracing failed sanity checks")
def state_changed(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """The check traces again, and a model that kept something takes another path."""
    changed = {(owner, name): path for path, owner, name in problem.facts.get("changed", ())}
    for spot in problem.all_nodes(ast.Attribute):
        node, source = spot.node, spot.source
        assert isinstance(node, ast.Attribute)
        parent = source.parent(node)
        is_set = isinstance((parent if isinstance(parent, ast.Subscript) else node).ctx, ast.Store)
        is_late = spot.function and spot.function.name != "__init__"
        if not (is_set and is_late and spot.owner and (spot.owner.name, node.attr) in changed):
            continue
        path = changed.pop((spot.owner.name, node.attr))
        guard = source.enclosing(spot.statement, ast.If)
        reason = (
            f"The first trace sets `self.{node.attr}`, so the check's second trace differs from it."
        )
        is_a_cache = (
            guard
            and guard.body
            and spot.statement not in guard.orelse
            and f"self.{node.attr}" not in source.code(getattr(spot.statement, "value", node))
            and not _reads_an_input(spot, guard)
        )
        if guard and is_a_cache:
            edit = source.replace(
                guard.test, f"torch.jit.is_tracing() or {source.code(guard.test)}"
            )
            advice, cost = (
                "Do not use the cached value while tracing.",
                f"The trace makes `self.{node.attr}` anew at each call.",
            )
            cause = spot.cause(reason, advice, [edit], cost=cost)
        else:
            cause = spot.cause(reason, "A trace keeps no state. Pass the state in and return it.")
        yield dataclasses.replace(cause, module=path)
    if changed and not any(problem.all_nodes(ast.Attribute)):
        names = listed(f"{owner}.{name}" for owner, name in changed)
        yield problem.cause(
            f"The first trace changes {names}, so the second differs.",
            "Call the model once before tracing.",
        )


def _reads_an_input(spot: Spot, guard: ast.If) -> bool:
    """What is kept from the first input's values is state: making it anew changes the result."""
    parameters = parameters_of(spot.function) if spot.function else []
    names = {parameter.arg for parameter, _ in parameters}
    for node in (name for statement in guard.body for name in nodes_in(statement, ast.Name)):
        parent = spot.source.parent(node)
        user = getattr(parent, "attr", "") or ast.unparse(getattr(parent, "func", node))
        is_a_tensor = any(seen[0] == "Tensor" for seen in spot.types_of(node))
        if node.id in names and is_a_tensor and not _LAYOUT_ONLY.fullmatch(user):
            return True
    return False


@when(r"Modules that have backward hooks assigned can't be compiled: (\w+)")
def backward_hook(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    hooked = problem.calls_named(r".*\.register_(full_)?backward_hook")
    yield (hooked[0][0] if hooked else problem).cause(
        f"A {match[1]} has a backward hook, and a module with one cannot be traced.",
        "Remove the hooks before tracing, or trace a copy that has none. No compiled model runs "
        "them.",
    )


ENTRIES = (
    backward_hook,
    container_output,
    not_a_tensor,
    other_output,
    method,
    example_is_unpacked,
    unregistered_weights,
    state_changed,
)
