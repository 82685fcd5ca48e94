"""The error that a run is left with: the one that ended it, or a build's that it caught."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jitviz.analysis.lack_of_cuda import is_the_stand_ins_error
from jitviz.record.graph import Site
from jitviz.record.observation import ErrorReport, SpanError
from jitviz.record.run import Failure, Run
from jitviz.record.span import Span


@dataclass(frozen=True)
class OpenError:
    failure: Failure
    is_caught: bool = False
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What else its front end saw."""


def open_error(run: Run) -> OpenError | None:
    """A caught error counts only if nothing of its category worked afterwards."""
    if is_the_stand_ins_error(run):
        return None
    errors = {each.span: each for each in run.observed(SpanError)}
    last = {span.category: span for span in run.other_spans}.values()
    failed = [span for span in last if span.raised and span.id in errors]
    if run.failure and (run.failure.span or not failed):
        own = errors.get(run.failure.span.id) if run.failure.span else None
        return OpenError(run.failure, False, own.facts if own else {})
    if not failed:
        return None
    error = errors[failed[0].id]
    return OpenError(failure_of(error.error, failed[0]), True, error.facts)


def failure_of(report: ErrorReport, span: Span | None = None) -> Failure:
    location = Site(*report.location) if report.location else None
    return Failure(report.type, report.message, report.traceback, location, span)
