"""Errors that eager mode has too, with the common causes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from jitviz.analysis.model_errors import common_cause
from jitviz.frontends.torchscript.edits.build_calls import build_call, in_mode
from jitviz.frontends.torchscript.edits.messages import complaint_in
from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.patches.candidates import Candidate
from jitviz.record.observation import ErrorReport

_TOO = "Eager mode fails here too, so TorchScript is not at fault."


@dataclass(frozen=True)
class EagerError:
    KIND: ClassVar = "eager error"
    error: ErrorReport


def fails_in_eager_too(problem: Problem) -> list[Candidate]:
    reference, site = problem.evidence.reference, problem.failure.location
    errors = [each.error for each in reference.observed(EagerError)] if reference else []
    alike = (
        e
        for e in errors
        if e.message[:40] in problem.failure.message
        or (e.location and site and e.location[:2] == site[:2])
    )
    error = next(alike, None)
    said = error.message if error else problem.said
    lead = f"{_TOO} " if error else ""
    if "Expected more than 1 value per channel when training" in said:
        builds = (each for each in problem.evidence.run.builds if each.kind in ("trace", "script"))
        build = build_call(problem.draft, next(builds, None))
        return [
            problem.cause(
                f"{lead}The model is in training mode, where batch norm needs more than one "
                "example.",
                "Call eval() before compiling it, or use a larger batch.",
                [in_mode(build, ".eval()")] if build else [],
                cost="In eval mode dropout is off, and batch norm uses its running statistics.",
                changes_outputs=True,
            )
        ]
    known = common_cause(said)
    if error is None:  # a report has no eager run, and these words are true without one
        is_quoted = problem.evidence.run.is_quoted
        return [(problem.raised_at or problem).cause(*known)] if known and is_quoted else []
    reason, advice = known or (
        f"It raises {error.type}: {complaint_in(said)}.",
        "Mend it in Python first.",
    )
    return [(problem.raised_at or problem).cause(lead + reason, advice)]
