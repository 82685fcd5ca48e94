"""The user's files, rebuilt around the few lines that a report quotes, for the edits to read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jitviz.common.source_text import is_python, parsed, without_strings
from jitviz.patches.draft import Draft, is_installed
from jitviz.subjects.reports.tracebacks import Frame

_LAST_LINE = 100_000
_IMPORTS = "import math, torch, numpy as np, torch.nn.functional as F; from torch import nn"
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class Excerpts(NamedTuple):
    draft: Draft
    real_lines: Mapping[str, frozenset[int]]
    """By real path. The other lines are made up to hold these, and are never shown."""
    rebuilt: frozenset[str]
    """The paths that have such lines."""


def places_in(code: str, frames: Sequence[Frame]) -> dict[tuple[str, int], int]:
    """The line of the report's own code that each frame quotes, where that is clear."""
    lines, found = [line.strip() for line in code.split("\n")], {}
    for frame in (frame for frame in frames if frame.site.text and not frame.site.in_torch):
        site = frame.site
        same = [n for n, line in enumerate(lines, start=1) if line == site.text]
        agreeing = {
            n: sum(
                lines[n + at - site.line - 1 : n + at - site.line] == [text.strip()]
                for at, text in frame.excerpt.items()
            )
            for n in same
        }
        best = [n for n in same if agreeing[n] == max(agreeing.values())]
        if len(best) == 1:
            found[site.file, site.line] = best[0]
    return found


def excerpts_of(frames: Sequence[Frame], code: str, name: str) -> Excerpts:
    """`frames` has the most telling first. `code` is the report's own, under `name`."""
    texts, real = {}, {}
    for file in dict.fromkeys(frame.site.file for frame in frames if frame.site.file != name):
        path = os.path.realpath(file)
        texts[path], real[path] = _rebuilt([frame for frame in frames if frame.site.file == file])
    own = [path for path in texts if real[path] and not is_installed(path)]
    has_code = bool(parsed(code).body)
    script = os.path.realpath(name) if has_code or not own else own[0]
    rebuilt = frozenset(texts) | ({script} if not has_code else set())
    if has_code:
        texts[script], real[script] = code, frozenset(range(1, code.count("\n") + 2))
    elif not own:  # an option still needs a file to go in
        texts[script], real[script] = _rebuilt(())
    return Excerpts(Draft.of_texts(texts, script), real, rebuilt)


def _rebuilt(frames: Sequence[Frame]) -> tuple[str, frozenset[int]]:
    lines: dict[int, str] = {}
    real: set[int] = set()
    for frame in (
        frame for frame in frames if frame.site.text and 0 < frame.site.line < _LAST_LINE
    ):
        for quoted in _windows(frame) if frame.site.line not in real else ():
            added = _with_scaffold(quoted, frame)
            fits = min(added) > 0 and all(lines.get(n, added[n]) == added[n] for n in added)
            if fits and is_python(_text(lines | added)):
                lines |= added
                real |= quoted.keys()
                break
    return f"{_text(lines)}\n\n{_IMPORTS}\n", frozenset(real)


def _text(lines: Mapping[int, str]) -> str:
    return "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))


def _windows(frame: Frame) -> Iterator[dict[int, str]]:
    """The longest first. An excerpt may begin or end in the middle of a statement."""
    site, excerpt = frame.site, frame.excerpt
    if not excerpt or site.line not in excerpt:
        depth = (
            0
            if frame.function == "<module>"
            else 2
            if "self" in site.text or frame.function == "forward"
            else 1
        )
        excerpt = {site.line: "    " * depth + site.text}
    ranges = [
        range(first, last + 1)
        for first in range(min(excerpt), site.line + 1)
        for last in range(site.line, max(excerpt) + 1)
        if excerpt[first].strip() and excerpt[last].strip()
    ]
    for numbers in sorted(ranges, key=len, reverse=True)[:60]:
        yield {number: excerpt[number] for number in numbers}


def _with_scaffold(quoted: Mapping[int, str], frame: Frame) -> dict[int, str]:
    """The class, the function and the blocks that those lines must lie in, and their ends."""
    first, last = min(quoted), max(quoted)
    code = [line for line in quoted.values() if line.strip() and line.lstrip()[0] != "#"]
    if not code:
        return dict(quoted)
    indents = [line[: len(line) - len(line.lstrip())] for line in code]
    outer = min(indents, key=len)
    above = []
    # Each indent that the lines come back to must have been opened above them.
    levels = sorted({min(indents[: at + 1], key=len) for at in range(len(code))}, key=len)
    is_a_definition = any(re.match(rf"{outer}(def |@)", line) for line in code)
    owner, _, name = frame.function.rpartition(".")
    is_a_librarys = is_installed(frame.site.file)
    is_a_method = len(outer) > 4 or ("self" in "".join(code) and len(outer) > 1)
    if outer and (is_a_definition or is_a_method):
        owner = owner if owner.isidentifier() else "" if is_a_librarys else "TheModule"
        above.append(f"class {owner}(torch.nn.Module):" if owner else "if ...:")
    if outer and not is_a_definition:
        name = name if name.isidentifier() else "code" if is_a_librarys else "the_function"
        above.append(f"{outer[: len(outer) // 2] * bool(above)}def {name}({'self' * bool(above)}):")
    above += [f"{level}if ...:" for level in levels[:-1]]
    if re.match(r"\s*(elif|else)\b", code[0]):
        above.append(f"{indents[0]}if ...: ...")
    opened: list[str] = []
    for character in without_strings("\n".join(code)):
        if character in _CLOSING:
            opened.append(_CLOSING[character])
        elif opened and character == opened[-1]:
            opened.pop()
    is_a_header = re.match(r"\s*(def|if|for|while|with)\b", code[-1]) and opened
    below = ["".join(opened[::-1]) + ": ..." * bool(is_a_header)] if opened else []
    if not opened and without_strings(code[-1]).rstrip(" #").endswith(":"):
        below = [f"{indents[-1]}    ..."]
    return {
        **dict(enumerate(above, first - len(above))),
        **quoted,
        **dict(enumerate(below, last + 1)),
    }
