"""The edits by which an exported script holds its compiled model against eager mode.

One wraps the function that compiles, to keep the eager model. The other wraps the faulty call.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from typing import Any

from jitviz.exports.eager_check import aspects_to_compare
from jitviz.exports.reproduction import Reproduction, plain_word
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, first_line
from jitviz.record.compilation import Compiled
from jitviz.record.departure import Variation
from jitviz.record.finding import is_fault
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.render.templating import fill
from jitviz.rules.registry import rule_named

_KEEP, _COMPARE = "_keeping_eager", "_against_eager"
_FROM_PYTHON = ("script", "trace", "trace_module", "export", "compile")
_UNSEEN_IN_OUTPUTS = ("gradients", "state", "raises")


def has_a_wrong_result(about: Reproduction) -> bool:
    """Of a script. A saved model has eager's outputs in a file."""
    symptoms = (rule_named(each.rule).symptom for each in about.findings if is_fault(each))
    return not about.is_model and "wrong outputs" in symptoms


def with_comparison(
    draft: Draft, about: Reproduction, place: Callable[[Site | None], Site | None]
) -> tuple[Draft, dict[str, str]]:
    """`place` gives a site's place in the draft. Also gives what each edited file begins with."""
    for name, graph, call, other_input in _faults(about) if has_a_wrong_result(about) else ():
        built, is_derived = _where_built(about.run, name, graph)
        keeps = _wrapped(draft, place(built), _builders_at, _KEEP)
        compares = _wrapped(draft, place(call.location), _callees_at, _COMPARE) if call else []
        if not keeps or (call and not compares):
            continue
        if edited := draft.with_edits([*keeps, *compares]):
            used = ((keeps, _KEEP), (compares, _COMPARE))
            starts: dict[str, str] = {}
            for path, helper in ((edits[0].path, helper) for edits, helper in used if edits):
                starts[path] = starts.get(path, "") + f"from __main__ import {helper}\n"
            method = call.method if call else "forward"
            starts[draft.script] = fill(
                "exports/wrong_result.py.jinja",
                aspects=aspects_to_compare(about.bundle.record),
                method=method,
                has_calls=bool(call),
                is_derived=is_derived or method != "forward",
                is_exported="export" in about.run.frontends,
                **{"label": "", **other_input},
            )
            return edited, starts
    return draft, {}


def _faults(about: Reproduction) -> Iterator[tuple[str, int | None, Call | None, dict[str, Any]]]:
    """Each callable that was wrong, its graph, the script's call of it, and the input to give."""
    comparing = about.bundle.record.comparison_for(about.position or 0)
    if comparing is None:
        return
    own = [call for call in about.run.calls if call.origin == "script"]
    differing = (each for each in comparing.comparisons if each.verdict == "differs")
    keys = {each.key for each in differing if each.aspect not in _UNSEEN_IN_OUTPUTS}
    for call in [call for call in own if call.key in keys][:1]:
        yield call.callable, call.graph, call, {}
    for row in comparing.observed(Variation):
        if row.is_a_fault and row.method == "forward" and (other := _other_input(row)):
            first = next((each for each in own if each.callable == row.callable), None)
            yield row.callable, first.graph if first else row.graph, first, other


def _other_input(row: Variation) -> dict[str, Any]:
    label = " ".join(map(plain_word, row.label.replace("×", "times").split()))
    if row.kind in ("batch", "size"):
        sizes = re.findall(r"\[([\d, ]*)\]", row.inputs)
        shapes = [[*map(int, re.findall(r"\d{1,9}", each))] for each in sizes]
        return {"label": label, "shapes": shapes} if shapes else {}
    factor = re.fullmatch(r"values × (-?\d{1,9}(?:\.\d+)?)", row.label)
    return {"label": label, "shapes": [], "factor": float(factor[1])} if factor else {}


def _where_built(run: Run, name: str, graph: int | None) -> tuple[Site | None, bool]:
    """And whether what is called was made from that, as by freezing, or by saving and loading."""
    for each in run.observed(Compiled):
        if each.callable == name:
            return each.site, False
    own = next((build for build in run.builds if build.graph == graph), None)
    earlier = [each for each in run.builds if own is None or each.started <= own.started]
    found = next((each for each in reversed(earlier) if each.kind in _FROM_PYTHON), None)
    if found is None:
        return None, False
    return found.location, found is not own or found.kind == "export"


def _wrapped(
    draft: Draft, site: Site | None, find: Callable[[Source, int], list[ast.expr]], helper: str
) -> list[Edit]:
    source = draft.source(site.file) if site else None
    if source is None or site is None:
        return []
    edits = []
    for node in find(source, site.line):
        start = source.range_of(node)[0]
        edits += [Edit(source.path, start, start, f"{helper}("), source.append(node, ")")]
    return edits


def _builders_at(source: Source, line: int) -> list[ast.expr]:
    def builds(node: ast.expr) -> bool:
        name = source.dotted(node.func if isinstance(node, ast.Call) else node)
        return name.startswith("torch.") and name.rpartition(".")[2] in _FROM_PYTHON

    functions = (f for f in source.nodes(ast.FunctionDef) if first_line(f) <= line <= f.lineno)
    decorators = [each for function in functions for each in function.decorator_list]
    called = [call.func for call in _calls_at(source, line) if call.args]
    return [*filter(builds, [*decorators, *called])][:1]


def _callees_at(source: Source, line: int) -> list[ast.expr]:
    """Only the run can tell which of them is the model."""

    def may_be_it(node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call):
            return False  # a method of a result
        name = source.dotted(node)
        return isinstance(node, ast.Call) or not (
            name.startswith("torch.") or name in vars(builtins)
        )

    found = [call.func for call in _calls_at(source, line) if may_be_it(call.func)]
    return [f for f in found if not any(f is not g and source.is_within(f, g) for g in found)]


def _calls_at(source: Source, line: int) -> list[ast.Call]:
    return [c for c in source.nodes(ast.Call) if c.lineno <= line <= (c.end_lineno or c.lineno)]
