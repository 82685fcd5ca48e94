"""A comparison of torch releases as rows."""

from __future__ import annotations

from typing import NamedTuple

from jitviz.record.record import Record
from jitviz.record.releases import compared_releases, faults_of, release_changes
from jitviz.record.units import duration
from jitviz.record.workload import steady_of

COLUMNS = ("torch", "Python", "outcome", "worst call", "steady", "findings")


class ReleaseRow(NamedTuple):
    torch: str
    python: str
    outcome: str
    worst: str
    steady: str
    findings: str


def release_rows(record: Record) -> list[ReleaseRow]:
    rows = []
    for position in compared_releases(record):
        run = record.runs[position]
        worst = max(run.calls, key=lambda call: call.seconds, default=None)
        steady = steady_of(run)
        rows.append(
            ReleaseRow(
                run.release,
                run.environment.get("python", "–"),
                run.outcome,
                "> " * (not worst.finished) + duration(worst.seconds) if worst else "–",
                duration(steady) if steady else "–",
                ", ".join(faults_of(record, position)) or "none",
            )
        )
    return rows


def release_conclusions(record: Record) -> list[str]:
    outcomes = {record.runs[position].outcome for position in compared_releases(record)}
    is_complete = len(compared_releases(record)) > 1 and not outcomes & {"running", "stopped"}
    same = ["It behaves alike on all of these releases."] * is_complete
    return list(map(str, release_changes(record))) or same
