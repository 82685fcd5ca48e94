"""Scripting cures most faults of a trace. It is no advice where it was done, or has failed."""

from __future__ import annotations

from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.rules.case import Case
from jitviz.rules.entry import Entry


def has_failed(case: Case) -> bool:
    """In this run, or in the script as written, which a patch then made to trace."""
    earlier = case.record.runs[: case.position] if case.run.patch else ()
    failed = any(False in _results(run) for run in (*earlier, case.run) if run.baseline is None)
    return failed and True not in _results(case.run)


def _results(run: Run) -> set[bool]:
    return {each.returned for each in run.builds if each.kind == "script" and each.parent is None}


def settings(case: Case, entry: Entry) -> Settings | None:
    traces = any(build.kind == "trace" for build in case.run.builds)
    may_be_its_own = traces and entry.graph.provenance.steps[:1] == ("load",)
    is_open = (entry.can_be_traced_again or may_be_its_own) and not has_failed(case)
    return case.with_settings(trace_as_script=True) if is_open else None


def advice(case: Case, entry: Entry, words: str) -> str:
    """`words`, if they can be followed."""
    was_scripted = entry.graph.provenance.steps[:1] == ("script",)
    return "" if was_scripted or has_failed(case) else words
