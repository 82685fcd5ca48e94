"""Make a file's hunks, and apply them again."""

from __future__ import annotations

import difflib
import functools
import re
from typing import Any

from jitviz.errors import JitvizError
from jitviz.record.patch import NO_NEWLINE, FilePatch, checksum_of


def lines_of(text: str) -> list[str]:
    """`splitlines` would also split at a form feed, where Python and git do not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def hunks_between(before: str, after: str) -> str:
    lines = list(difflib.unified_diff(lines_of(before), lines_of(after)))[2:]
    return "".join(line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}\n" for line in lines)


def patched(text: str, patch: FilePatch) -> str:
    if checksum_of(text) != patch.checksum:
        raise JitvizError(
            f"{patch.name} has changed since the patch was made, so the patch does not apply. "
            "Nothing was written. Diagnose it again."
        )
    old, new, position = lines_of(text), [], 0
    for line in lines_of(patch.hunks.replace(f"\n{NO_NEWLINE}\n", "\0\n")):
        if header := re.match(r"@@ -(\d+)", line):
            start = max(int(header[1]) - 1, 0)
            new += old[position:start]
            position = start
            continue
        content = line[1:].removesuffix("\0\n")
        if line[0] in " -":
            if old[position : position + 1] != [content]:  # or it would do what it does not show
                raise JitvizError(f"The patch of {patch.name} is damaged: it quotes other lines.")
            position += 1
        if line[0] in " +":
            new.append(content)
    return "".join([*new, *old[position:]])


@functools.lru_cache(maxsize=8)
def _aligned(before: str, after: str) -> tuple[list[str], list[str], list[Any]]:
    old, new = ([each.strip() for each in text.split("\n")] for text in (before, after))
    return old, new, difflib.SequenceMatcher(None, old, new, False).get_opcodes()


def original_line(before: str, after: str, line: int) -> int:
    """The line of `before` that a line of `after` came from, or lies nearest to."""
    old, new, opcodes = _aligned(before, after)
    for kind, first, last, start, end in opcodes:
        if start < line <= end and kind == "equal":
            return int(first + line - start)
        if start < line <= end:
            close = difflib.get_close_matches(new[line - 1], old[first:last], 1, 0.0)
            is_shifted = last - first != end - start and close
            return (
                old.index(close[0], first) + 1
                if is_shifted
                else min(first + line - start, max(last, first + 1))
            )
    return line
