"""What a rule concluded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jitviz.record.settings import Settings

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, however many places it has. To be read, not constructed.

    Only the attributes that docs/reference.md lists are public.
    """

    rule: str = ""
    severity: Severity
    message: str
    remedy: str = ""
    location: str | None = None
    """Such as `model.py:12`: the user's own line where torch keeps it."""
    module: str | None = None
    """The path of the module at fault, as in `named_modules()`, where that is known."""
    source_line: str = ""
    """The text at `location`."""
    evidence: str = ""
    """Preformatted: a traceback, a stack or a few figures."""
    run: int | None = None
    """Its position in the investigation's runs. None for a graph that was only checked."""
    calls: tuple[tuple[str, int], ...] = ()
    """The (callable, index) of each call that it is about."""
    graph: int | None = None
    """The key in `Run.graphs` of the graph that `places` are in."""
    method: str = ""
    places: tuple[tuple[int, ...], ...] = ()
    """For each node that it is about, the ids of the calls that lead to it, then its own."""
    settings: Settings | None = None
    """The remedy, where it is a matter of settings."""
    alternatives: tuple[Settings, ...] = ()
    """What else a diagnosis should try."""
    verified: bool = False
    """Whether a replay has shown a remedy to cure it."""
    untried_edit: str = ""
    """For a line that a report only quotes: the lines to take out and put in. Nothing ran them."""


def is_fault(finding: Finding) -> bool:
    return finding.severity != "note"
