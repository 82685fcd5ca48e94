"""A patch as lines to colour."""

from __future__ import annotations

import re
import unicodedata
from typing import Literal, NamedTuple

from jitviz.record.finding import Finding
from jitviz.record.patch import Patch

Kind = Literal["file", "hunk", "added", "removed", "context"]
_KINDS: dict[str, Kind] = {"@": "hunk", "+": "added", "-": "removed"}


class DiffLine(NamedTuple):
    kind: Kind
    text: str
    place: str = ""
    """For a hunk, such as `model.py:12`: where it starts in the file as written."""


def diff_lines(patch: Patch) -> list[DiffLine]:
    lines = []
    for file in patch.files:
        name = visible(f"{patch.folder}{file.name}")
        lines += [DiffLine("file", f"--- a/{name}"), DiffLine("file", f"+++ b/{name}")]
        for text in visible(file.hunks).removesuffix("\n").split("\n"):
            start = re.match(r"@@ -(\d+)", text)
            place = f"{name}:{start[1]}" if start else ""
            lines.append(DiffLine(_KINDS.get(text[:1], "context"), text, place))
    return lines


def untried_lines(finding: Finding) -> list[DiffLine]:
    lines = visible(finding.untried_edit).split("\n") if finding.untried_edit else []
    return [DiffLine(_KINDS.get(line[:1], "context"), line) for line in lines]


def visible(code: str) -> str:
    """With an escape for each character that could hide or reorder text."""
    return re.sub(r"[^\n\t -~]", _escaped, code)


def _escaped(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1] if unicodedata.category(found[0])[0] in "CZ" else found[0]
