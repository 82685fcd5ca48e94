"""Errors of saving and loading."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import above_the_top
from jitviz.patches.source import Edit, argument, names_in, nodes_in

_SAVE_IT_SCRIPTED = "Or save `torch.jit.script(model)` with its save()."
_ARCHIVES = {
    "state dict": (
        "The file is a state dict or a checkpoint from torch.save, and holds no model.",
        f"Build the model, and give it `load_state_dict(torch.load(path))`. {_SAVE_IT_SCRIPTED}",
    ),
    "pickled model": (
        "The file is a whole Python model, pickled by torch.save, and not TorchScript.",
        "Use `torch.load(path, weights_only=False)` where its class can be imported. "
        f"{_SAVE_IT_SCRIPTED}",
    ),
    "old pickle": (
        "The file is a pickle, as torch.save wrote before 1.6, and not TorchScript.",
        f"Use torch.load. {_SAVE_IT_SCRIPTED}",
    ),
    "exported program": ("The file is from torch.export.", "Use torch.export.load."),
    "cut short": ("The file is a zip archive that is cut short.", "Copy or download it again."),
    "git lfs pointer": ("The file is a Git LFS pointer, and not the model.", "Run `git lfs pull`."),
    "other": ("The file is no archive of torch's.", "Check the path, and what was downloaded."),
}


@dataclass(frozen=True)
class EagerBackward:
    """With nothing compiled, a backward pass went through a call that the script compiles."""

    KIND: ClassVar = "eager backward"


def _as_torch_tells(said: str) -> tuple[str, str] | None:
    """A report comes without the file."""
    if re.search(r"failed locating file constants\.pkl", said):
        return (
            "The file is no TorchScript archive. It is most likely from torch.save.",
            "Read it with torch.load, or save the scripted model with torch.jit.save.",
        )
    if re.search(r"failed reading zip archive", said):
        return (
            "The file is no whole zip archive: it is cut short, or is in another format.",
            "Save or download it again. A file from torch.save is read with torch.load.",
        )
    return None


def failed_load(problem: Problem) -> Iterator[Candidate]:
    """The one true reason, from what the archive is."""
    archive, said, build = problem.facts.get("archive"), problem.failure.message, problem.build
    if problem.evidence.run.is_quoted and (told := _as_torch_tells(said)):
        yield problem.cause(*told)
        return
    operator = re.search(r"Unknown builtin op: (\w+)::(\w+)", said)
    custom_class = re.search(r"__torch__\.torch\.classes\.(\w+)\.(\w+)", said)
    if archive == "pickled model":
        cost = "The file is then TorchScript, which torch.load no longer reads as a Python model."
        edits = _saved_scripted(problem)
        yield problem.cause(*_ARCHIVES[archive], edits, cost=cost, changes_outputs=True)
    elif archive in _ARCHIVES:
        yield problem.cause(*_ARCHIVES[archive])
    elif (operator and operator[1] in ("aten", "prim", "quantized")) or re.search(
        r"maximum supported version|unsupported operator version", said
    ):
        what = f"the operator {operator[1]}::{operator[2]}" if operator else "a format"
        reason = f"The model uses {what} that this torch lacks, so a newer release saved it."
        yield problem.cause(
            reason, "Load it with the release that saved it, or save it again with this one."
        )
    elif found := operator or custom_class:
        package, can_import = found[1], problem.facts.get("is_importable")
        way_out = "Add" if problem.draft.script else "Give jitviz a script that has"
        yield problem.cause(
            f"The model uses {package}::{found[2]}, which exists only once `{package}` is "
            "imported.",
            f"{way_out} `import {package}` before the "
            f"load{'' if can_import else ', and install it if need be'}. "
            "For a library of your own, call torch.ops.load_library.",
            [build.source.before(build.statement, f"import {package}  # registers its operators")]
            if build and can_import
            else [],
            is_safe=True,
        )
    elif re.search(r"'CUDA' backend|No CUDA|NVIDIA driver|with CUDA|CUDA device", said):
        yield problem.cause(
            "The file holds CUDA tensors, and there is no such device here.",
            'Pass map_location="cpu".',
            [build.source.with_keyword(build.call, "map_location", '"cpu"')] if build else [],
            cost="The model runs on the CPU.",
        )
    elif archive == "optimized" or any(
        each.kind == "optimize_for_inference" for each in problem.evidence.run.builds
    ):
        steps = problem.calls_named(r"torch\.jit\.optimize_for_inference")
        yield (steps[0][0] if len(steps) == 1 else problem).cause(
            "The model was saved after optimize_for_inference, whose result saves but does not "
            "load.",
            "Save the model before that step, and optimize it after loading.",
            _optimized_after_loading(problem),
        )


def _saved_scripted(problem: Problem) -> list[Edit]:
    """Only where the script has one save and so wrote the file itself."""
    saves = problem.calls_named(r"torch\.save")
    if len(saves) != 1 or len(saves[0][1].args) != 2:
        return []
    source, (model, path) = saves[0][0].source, saves[0][1].args
    text = f"torch.jit.script({source.code(model)}).save({source.code(path)})"
    return [source.replace(saves[0][1], text)]


def _optimized_after_loading(problem: Problem) -> list[Edit]:
    load, edits = problem.build, []
    for spot in problem.all_nodes(ast.Call) if load else ():
        if spot.call and spot.source.dotted(spot.call.func) == "torch.jit.optimize_for_inference":
            model = spot.call.args[0]
            is_frozen = "freeze(" in spot.source.text
            code = spot.source.code(model)
            edits.append(
                spot.source.replace(
                    spot.call, code if is_frozen else f"torch.jit.freeze({code}.eval())"
                )
            )
    if load is None or len(edits) != 1:
        return []
    return [
        *edits,
        load.source.replace(
            load.call, f"{load.named('optimize_for_inference')}({load.source.code(load.call)})"
        ),
    ]


@when(r"Could not export Python function call '(\w+)'")
def python_operator(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    name = match[1]
    definitions = [*problem.all_nodes(ast.ClassDef), *problem.all_nodes(ast.FunctionDef)]
    defined = next((each for each in definitions if getattr(each.node, "name", "") == name), None)
    uses = [
        e
        for e in problem.all_nodes(ast.Call)
        if e.call and ast.unparse(e.call.func).endswith(f"{name}.apply")
    ]
    spot = next(iter(uses or problem.spots), None) or problem
    if defined and isinstance(defined.node, ast.FunctionDef):
        reason = (
            f"{name}() is marked with torch.jit.ignore, so it stays Python and cannot be saved."
        )
        yield spot.cause(
            reason,
            "Make it compile, or mark it with torch.jit.unused if the saved model never calls it.",
        )
        return
    # No edit will do where the compiled model's gradients are used.
    reference = problem.evidence.reference
    is_trained = reference and reference.observed(EagerBackward)
    yield spot.cause(
        f"{name} is an autograd.Function, which stays a Python operator and cannot be saved.",
        "For export, compute it with plain tensor operations.",
        _without_the_function(defined, uses) if defined and not is_trained else [],
        cost=f"The compiled model gets its gradients from autograd, and not from {name}.backward.",
        gives_up=f"{name}.backward is no longer used.",
    )


def _without_the_function(defined: Spot, uses: list[Spot]) -> list[Edit]:
    """Compiled code calls a copy of its forward. Eager mode keeps the custom backward."""
    source, name = defined.source, getattr(defined.node, "name", "")
    forward = next(
        (e for e in nodes_in(defined.node, ast.FunctionDef) if e.name == "forward"), None
    )
    if forward is None or not forward.args.args or any(each.source is not source for each in uses):
        return []
    context, *parameters = forward.args.args
    kept = [each for each in forward.body if context.arg not in names_in(each)]
    if not all(_only_saves(found, context.arg) for found in forward.body if found not in kept):
        return []
    is_one_line = forward.body[0].lineno == forward.lineno
    if not kept or not isinstance(kept[-1], ast.Return) or not uses or is_one_line:
        return []
    plain = source.new_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower() + "_formula")
    lines = (line for each in kept for line in source.lines[each.lineno - 1 : each.end_lineno])
    body = textwrap.indent(textwrap.dedent("\n".join(lines)), "    ")
    edits = [
        above_the_top(defined, f"def {plain}({', '.join(map(source.code, parameters))}):\n{body}")
    ]
    for each in uses:
        assert each.call is not None
        given = ", ".join(map(source.code, each.call.args))
        test = (
            "torch.jit.is_tracing()"
            if any(b.kind == "trace" for b in defined.problem.evidence.run.builds)
            else "torch.jit.is_scripting()"
        )
        text = f"{plain}({given}) if {test} else {source.code(each.call)}"
        edits.append(
            source.replace(
                each.call, text if isinstance(source.parent(each.call), ast.stmt) else f"({text})"
            )
        )
    return edits


def _only_saves(statement: ast.stmt, context: str) -> bool:
    """Whether all that it does is to keep something for the backward pass."""
    match statement:
        case ast.Assign(targets=targets):
            return not any(names_in(t, ast.Store) for t in targets) and all(
                ast.unparse(target).lstrip("(").startswith(f"{context}.") for target in targets
            )
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=owner)))):
            return owner == context
        case ast.If(body=body, orelse=orelse):
            return all(_only_saves(inner, context) for inner in (*body, *orelse))
    return False


@when(
    r"does not have a __getstate__ method|ScriptModules cannot be .*saved using "
    r"torch.save|ScriptFunction cannot be pickled"
)
def pickled(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    spot = problem.raised_at
    calls = (each for each in spot.header if isinstance(each, ast.Call)) if spot else ()
    saves = [each for each in calls if spot and spot.source.dotted(each.func) == "torch.save"]
    if spot and saves:
        loads = [
            e
            for e in nodes_in(spot.source.tree, ast.Call)
            if spot.source.dotted(e.func) == "torch.load"
        ]
        same = [
            e
            for e in loads
            if e.args
            and saves[0].args[1:]
            and ast.unparse(e.args[0]) == ast.unparse(saves[0].args[1])
        ]
        edits = [spot.source.replace(saves[0].func, "torch.jit.save")]
        edits += [
            spot.source.replace(e, f"torch.jit.load({spot.source.code(e.args[0])})") for e in same
        ]
        reason = "A compiled model cannot be pickled, which is what torch.save does."
        yield spot.cause(
            reason, "Use torch.jit.save and torch.jit.load.", edits, changes_outputs=True
        )
    elif spot:
        yield spot.cause(
            "A compiled model cannot be pickled.",
            "Pass on the bytes from torch.jit.save, or the Python module.",
        )


@when(r"'(?:torch._C.ScriptDict|collections.OrderedDict)' object (has no attribute|is not call)")
def weights_for_a_model(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """Scripting a dict succeeds, so the error comes some lines later."""
    loads = problem.calls_named(r"torch\.load")
    compiled = {
        name
        for _, call in problem.calls_named(r"torch\.jit\.(script|trace)")
        for name in names_in(argument(call, 0, "obj", "func"))
    }
    for spot, _ in loads:
        if names_in(spot.statement, ast.Store) & compiled:
            yield spot.cause(
                "This loads a state dict, which holds only weights, and it is then compiled as "
                "if it were the model.",
                "Build the model, give it `load_state_dict(torch.load(path))`, and compile that.",
            )
            return


ENTRIES = (python_operator, pickled, weights_for_a_model)
