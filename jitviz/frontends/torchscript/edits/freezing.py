"""Errors of `freeze`, and methods or attributes that a compiled module turns out not to have."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.build_calls import build_call, in_mode
from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit, argument


@when(r"Freezing is currently only implemented for modules in eval mode")
def not_in_eval_mode(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    build = problem.build
    yield problem.cause(
        "Only a module in eval mode can be frozen.",
        "Call eval() first.",
        [in_mode(build, ".eval()")] if build else [],
        cost="Dropout is off, and batch norm uses its running statistics.",
        changes_outputs=True,
    )


@when(
    r"expects a ScriptModule as input|object has no attribute '(save|_save_for_lite_interpreter)'"
)
def not_compiled(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    spot = problem.raised_at
    calls = [each for each in spot.header if isinstance(each, ast.Call)] if spot else []
    steps = (
        each
        for each in calls
        if spot
        and re.fullmatch(
            r"torch\.jit\.(freeze|optimize_for_inference|save)", spot.source.dotted(each.func)
        )
    )
    if spot and (call := next(steps, None)) and (model := argument(call, 0, "mod", "m")):
        yield spot.cause(
            f"{spot.at(call.func).code} takes a compiled module, and this is a Python one.",
            "Compile it first.",
            [spot.source.replace(model, f"torch.jit.script({spot.source.code(model)})")],
            changes_outputs=True,
        )


@when(r"'(?:RecursiveScriptModule|TopLevelTracedModule)' object has no attribute '(\w+)'")
def dropped(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    name, builds = match[1], problem.evidence.run.builds
    methods = (each for each in problem.all_nodes(ast.FunctionDef) if each.owner and each.function)
    method = next((each for each in methods if each.function and each.function.name == name), None)
    marks = map(ast.unparse, method.function.decorator_list) if method and method.function else ()
    is_exported = any(each.endswith("export") for each in marks)
    is_traced = any(each.kind == "trace" for each in builds)
    freezing = [each for each in builds if each.kind in ("freeze", "optimize_for_inference")]
    if method and not is_exported and not is_traced:
        yield method.cause(
            f"Only forward and what it calls are compiled, so the scripted module has no {name}().",
            "Mark it with @torch.jit.export.",
            [method.source.before(method.statement, "@torch.jit.export")],
            is_safe=True,
        )
    elif freezing and (is_exported or not is_traced):
        keyword = "preserved_attrs" if freezing[0].kind == "freeze" else "other_methods"
        reason = f"torch.jit.{freezing[0].kind} keeps only forward, and dropped `{name}`."
        advice = f'Pass {keyword}=["{name}"].'
        if build := build_call(problem.draft, freezing[0]):
            source, kept = build.source, argument(build.call, 1, keyword)
            if isinstance(kept, ast.List) and kept.elts:
                edit = source.append(kept.elts[-1], f', "{name}"')
            elif kept and ast.unparse(kept) != "None":
                edit = source.replace(kept, f'[*{source.operand(kept)}, "{name}"]')
            else:
                edit = source.with_keyword(build.call, keyword, f'["{name}"]')
            yield Spot(problem, source, build.call).cause(reason, advice, [edit], is_safe=True)
        else:
            yield problem.cause(reason, advice)
    elif is_traced:
        reason = f"A trace keeps only forward, the parameters and the buffers, and so not `{name}`."
        yield problem.cause(
            reason, "List the method in torch.jit.trace_module, or read it from the Python module."
        )


@when(r"'(?:RecursiveScriptModule|TopLevelTracedModule)' object has no attribute 'forward'")
def call_for_forward(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    for spot in problem.all_nodes(ast.FunctionDef):
        names = [getattr(each, "name", "") for each in spot.owner.body] if spot.owner else []
        if spot.function and spot.function.name == "__call__" and "forward" not in names:
            at = spot.source.text.index("__call__", spot.source.range_of(spot.function)[0])
            yield spot.cause(
                "The module defines `__call__` and no forward, so nothing of it was compiled.",
                "Name the method forward.",
                [Edit(spot.source.path, at, at + len("__call__"), "forward")],
                is_safe=True,
            )
            return


ENTRIES = (not_in_eval_mode, not_compiled, call_for_forward, dropped)
