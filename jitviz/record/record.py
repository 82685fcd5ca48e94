"""The one record in the middle: a subject, its runs and what was found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jitviz.record.finding import Finding
from jitviz.record.run import Run


@dataclass(frozen=True)
class Subject:
    """The script that is replayed. For a model, that is a script which jitviz wrote."""

    name: str
    kind: Literal["script", "cell", "model"]
    source: str
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    subject: Subject
    runs: tuple[Run, ...] = ()
    findings: tuple[Finding, ...] = ()
