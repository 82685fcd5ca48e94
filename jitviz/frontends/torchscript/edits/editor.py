"""Hands an error to the part of the catalog that knows its stage."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from jitviz.analysis.errors import failure_of, open_error
from jitviz.frontends.torchscript.edits import (
    archives,
    baked_values,
    freezing,
    loops,
    other_way,
    parts,
    scripting,
    signatures,
    tracing,
    words_alone,
)
from jitviz.frontends.torchscript.edits.build_calls import trace_switch_edits
from jitviz.frontends.torchscript.edits.eager import fails_in_eager_too
from jitviz.frontends.torchscript.edits.messages import is_at_run_time
from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.patches.candidates import Candidate, Editor, Evidence
from jitviz.record.observation import ErrorReport

# A class that failed once is left half defined, and a second try complains of that.
_LEFT_OVER = re.compile(r"Can't redefine|'__init__' is called recursively")


@dataclass(frozen=True)
class ModuleError:
    """What one submodule raised when it was scripted alone."""

    KIND: ClassVar = "module error"
    module: str
    error: ErrorReport


class TorchScriptEditor(Editor):
    knows_errors = True
    switch_edits = staticmethod(trace_switch_edits)
    hang_edits = staticmethod(loops.edits_for)
    departure_edits = staticmethod(baked_values.edits_for)

    def causes(self, evidence: Evidence) -> Iterable[Candidate]:
        problem = _problem_of(evidence)
        if problem is None:
            return []
        found = _causes_of(problem)
        if evidence.run.is_quoted:
            return _in_a_report(problem, found)
        is_wrapped = found and found[0].module == "" and not problem.spots and found[0].edits
        for each in evidence.run.observed(ModuleError):
            failure = failure_of(each.error, problem.failure.span)
            is_new = failure.message != problem.failure.message and (each.module or not is_wrapped)
            if is_new and not _LEFT_OVER.search(failure.message):
                found += _causes_of(Problem(evidence, failure, problem.facts, each.module))
        return {(each.file, each.line, each.reason): each for each in found}.values()

    def other_ways(self, evidence: Evidence) -> Iterable[Candidate]:
        problem = _problem_of(evidence)
        if problem is None or evidence.run.is_quoted:
            return []
        if problem.kind != "script" and fails_in_eager_too(problem):
            return []
        if problem.kind == "script":
            errors = evidence.run.observed(ModuleError)
            failing = [e.module for e in errors if not _LEFT_OVER.search(e.error.message)]
            ways = [parts.traced_in_parts(problem, failing), other_way.traced_instead(problem)]
            return filter(None, ways)
        is_a_traces = problem.kind == "trace" or (not problem.kind and freezing.dropped(problem))
        return filter(None, [other_way.scripted_instead(problem) if is_a_traces else None])


def _problem_of(evidence: Evidence) -> Problem | None:
    error = open_error(evidence.run)
    return Problem(evidence, error.failure, error.facts) if error else None


def _in_a_report(problem: Problem, found: list[Candidate]) -> list[Candidate]:
    """With no edit, an entry has not found what it reads. A conversion may hide an annotation."""
    annotated = signatures.arguments_at_fault(problem)
    if annotated or (
        any(each.edits for each in found) and not words_alone.refused_by_a_callee(problem)
    ):
        return found
    return next(filter(None, (entry(problem) for entry in words_alone.ENTRIES)), found)


def _causes_of(problem: Problem) -> list[Candidate]:
    if problem.kind == "load":
        return list(archives.failed_load(problem))
    of_traces = tracing.ENTRIES if problem.kind == "trace" else ()
    for entry in (*of_traces, *archives.ENTRIES, *freezing.ENTRIES):
        if found := entry(problem):
            return found
    if problem.kind in ("trace", "call") and (found := fails_in_eager_too(problem)):
        return found
    message = problem.failure.message
    is_compiling = problem.kind == "script" or (
        "<--- HERE" in message and not is_at_run_time(message)
    )
    if is_compiling:
        return scripting.known_causes(problem) or [scripting.unknown_cause(problem)]
    return scripting.known_causes(problem) if problem.kind == "call" else []
