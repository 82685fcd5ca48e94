"""A function or a submodule on its own, compiled as the script compiles, with made-up inputs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from jitviz.record.run import Run
from jitviz.shrinking.trees import (
    DEFINITIONS,
    IMPORTS,
    Needs,
    is_literal,
    text_of,
    tree_of,
    undefined_in,
    used_by,
)

_INPUTS_TRIED = 2
_MAX_CALLS = 12
_SAVED = "jitviz-shrunk-model.pt"
"""No name that a real model has: the user runs the result with no guard."""
_COMPILING = re.compile(r"\bjit\.\w+\(|\bcompile\(|\.module\(\)")


@dataclass(frozen=True)
class SeenCall:
    """A call of one of the script's functions or modules, as code with made-up tensors."""

    KIND: ClassVar = "seen call"
    target: str
    """Such as `align`, or `Gate(16).eval()`."""
    arguments: str | None
    """None for a module that was only made."""
    grad: bool = True
    line: int = 0
    """The one at the top of the script that led to it. 0 for a call within another module's."""


@dataclass(frozen=True)
class SeenTensor:
    """What a line at the top of the script assigned."""

    KIND: ClassVar = "seen tensor"
    name: str
    line: int
    code: str


def lifted(
    text: str,
    run: Run,
    seen: Sequence[SeenCall],
    is_about_time: bool,
    may_hold_the_fault: Callable[[str], bool],
) -> Iterator[str]:
    """The smallest first, each made when it is asked for.

    `run` had the fault, and `seen` is from a run with nothing compiled.
    """
    by_target: dict[str, list[SeenCall]] = {}
    for call in seen:
        by_target[call.target] = [*by_target.pop(call.target, []), call]
    calls = sum(call.origin == "script" for call in run.calls)
    rounds = min(max(calls, 4), _MAX_CALLS) if is_about_time else 1
    tree = tree_of(text)
    keywords = {function: _keywords(tree, function) for function in ("compile", "export")}
    definitions = [each for each in tree.body if _is_a_definition(each)]
    definitions.sort(key=lambda each: getattr(each, "module", "") != "__future__")
    texts = [ast.unparse(each) for each in definitions]
    suspects = {at for at, each in enumerate(texts) if may_hold_the_fault(each)}
    needs = Needs(definitions)
    imports = {at for at, each in enumerate(definitions) if isinstance(each, IMPORTS)}
    parts = []
    for target, own in reversed(by_target.items()):
        called = [each for each in own if each.arguments is not None] or own
        for call in called[::-1][:_INPUTS_TRIED]:
            lines = _building(keywords, run, target, called[0].arguments or "")
            if run.calls and call.arguments is not None:
                line = f"model({call.arguments})" + (
                    ".sum().backward()" if run.backward_passes and call.grad else ""
                )
                line = f"for _ in range({rounds}): {line}" if rounds > 1 else line
                lines.append(line if call.grad else f"with torch.no_grad():\n    {line}")
            needed = needs.of(re.findall(r"\w+", "\n".join(lines)))
            if needed & suspects or may_hold_the_fault("\n".join(lines)):
                parts.append((sum(len(texts[at]) for at in needed), target, needed, lines))
    for _, target, needed, lines in sorted(parts, key=lambda part: part[0]):
        tree = tree_of("\n".join([*(texts[at] for at in sorted(needed | imports)), *lines]))
        for each in (each for each in tree.body if getattr(each, "name", "") == target):
            each.decorator_list = []  # type: ignore[attr-defined]
        futures = sum(getattr(each, "module", "") == "__future__" for each in tree.body)
        tree.body.insert(futures, tree_of("import torch").body[0])
        yield text_of(tree)


def called_directly(text: str, seen: Sequence[SeenCall]) -> Iterator[str]:
    """A plain call of the compiled model in place of each statement that led to one.

    What happens between the calls stays, such as eval() or a new hook.
    """
    tree = tree_of(text)
    builds = [
        each
        for each in tree.body
        if isinstance(each, ast.Assign) and _COMPILING.search(ast.unparse(each.value))
    ]
    if not builds:
        return
    model = ast.unparse(builds[-1].targets[0])
    calls = [each for each in seen if each.arguments is not None and "(" in each.target]
    body: list[ast.stmt] = []
    for statement in tree.body:
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
        own = [each for each in calls if each.line in lines and lines[0] > builds[-1].lineno]
        body += [tree_of(f"{model}({c.arguments})").body[0] for c in own[:_MAX_CALLS]] or [
            statement
        ]
    known, tree.body = undefined_in(tree), body
    while missing := undefined_in(tree) - known:
        known |= missing
        tree.body = [s for s in tree.body if isinstance(s, DEFINITIONS) or not used_by(s) & missing]
    yield text_of(tree)


def made_up(text: str, seen: Sequence[SeenTensor]) -> Iterator[str]:
    """A made-up tensor in place of one that was loaded or worked out. `seen` is of that text."""
    for tensor in reversed(seen):
        tree = tree_of(text)
        for statement in tree.body:
            if isinstance(statement, ast.Assign) and statement.lineno == tensor.line:
                statement.targets = [ast.Name(tensor.name, ast.Store())]
                statement.value = ast.parse(tensor.code, mode="eval").body
                yield text_of(tree)


def _is_a_definition(statement: ast.stmt) -> bool:
    is_a_constant = isinstance(statement, ast.Assign) and is_literal(statement.value)
    return is_a_constant or isinstance(statement, (*DEFINITIONS, *IMPORTS))


def _building(keywords: dict[str, str], run: Run, target: str, example: str) -> list[str]:
    inputs = f"({example},)" if example else "()"
    options = keywords["compile"]
    steps = {
        ("torchscript", "script"): "torch.jit.script({})",
        ("torchscript", "trace"): f"torch.jit.trace({{}}, {inputs})",
        ("torchscript", "freeze"): "torch.jit.freeze({}.eval())",
        ("torchscript", "optimize_for_inference"): "torch.jit.optimize_for_inference({}.eval())",
        (
            "export",
            "export",
        ): f"torch.export.export({{}}, {inputs}{keywords['export']}).module()",
    }
    kinds = dict.fromkeys((span.frontend, span.kind) for span in run.other_spans)
    code = f"torch.compile({target}{options})" if "compile" in run.frontends else target
    own = [kind for kind in kinds if kind in steps]
    firsts = [kind for kind in own if kind[1] in ("script", "trace", "export")]
    for kind in (each for each in own if each not in firsts[:-1]):
        code = steps[kind].replace("{}", code, 1)
    lines = [f"model = {code}"]
    lines += [f"model.save({_SAVED!r})"] if ("torchscript", "save") in kinds else []
    return lines + (
        [f"model = torch.jit.load({_SAVED!r})"] if ("torchscript", "load") in kinds else []
    )


def _keywords(tree: ast.Module, function: str) -> str:
    """Those of its first call, with a variable's value in place of its name."""
    nodes = list(ast.walk(tree))
    values = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
    calls = (each for each in nodes if isinstance(each, ast.Call))
    own = [each for each in calls if ast.unparse(each.func).rpartition(".")[2] == function]
    given = (each for call in own[:1] for each in call.keywords)
    keywords = [ast.keyword(e.arg, values.get(ast.unparse(e.value), e.value)) for e in given]
    return "".join(f", {ast.unparse(each)}" for each in keywords)
