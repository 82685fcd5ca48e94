"""Trace only the modules that do not script, and script all that is around them."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import ClassVar

from jitviz.common.units import listed
from jitviz.frontends.torchscript.edits.baked_values import code_for
from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.patches.candidates import Candidate

_MAX_PARTS = 8


@dataclass(frozen=True)
class PartCalls:
    """For each submodule that is only ever given tensors, by its path: an example, as code."""

    KIND: ClassVar = "part calls"
    examples: dict[str, str]
    alike: list[list[str]]
    """The paths of the modules of each class."""


def traced_in_parts(problem: Problem, failing: list[str]) -> Candidate | None:
    """The judge refuses it if a part has a branch on values, sizes or its mode."""
    build, reference = problem.build, problem.evidence.reference
    calls = next(iter(reference.observed(PartCalls)), None) if reference else None
    if build is None or calls is None or not failing or not all(failing):
        return None
    paths = {path for group in calls.alike if {*group} & {*failing} for path in group}
    leaves = sorted(p for p in paths if not any(p.startswith(f"{other}.") for other in paths))
    if len(leaves) > _MAX_PARTS or not all(path in calls.examples for path in leaves):
        return None
    source, is_named = build.source, isinstance(build.subject, ast.Name | ast.Attribute)
    model = build.module if is_named else source.new_name("eager_model")
    lines = [] if is_named else [f"{model} = {source.code(build.subject)}"]
    for path in leaves:
        part = code_for(model, path)
        lines.append(f"{part} = {build.named('trace')}({part}, {calls.examples[path]})")
    return Candidate(
        reason=f"tracing only {listed(leaves)}",
        edits=[
            source.before(build.statement, "\n".join(lines)),
            source.replace(build.subject, model),
        ],
        cost=f"In the eager model too, {listed(f'`{path}`' for path in leaves)} is now a trace.",
    )
