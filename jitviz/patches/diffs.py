"""Make a file's hunks, and apply them again."""

from __future__ import annotations

import difflib
import functools
import io
import re
import tokenize
from collections import Counter
from typing import Any, NamedTuple

from jitviz.errors import JitvizError
from jitviz.record.patch import FilePatch, SignedLine, checksum_of, lines_of, with_its_end

_CONTEXT = 3


class SourceFile(NamedTuple):
    """Its text as Python reads it, and how that is written on the disk."""

    text: str
    newline: str = "\n"
    encoding: str = "utf-8"
    other_endings: tuple[tuple[int, str], ...] = ()

    @classmethod
    def of(cls, content: bytes) -> SourceFile:
        encoding, _ = tokenize.detect_encoding(iter(content.splitlines(True)).__next__)
        raw = content.decode(encoding)
        endings = re.findall(r"\r\n?|\n", raw)
        newline = Counter(endings).most_common(1)[0][0] if endings else "\n"
        if "\r" in endings and "\n" in endings:  # either could join its neighbour into one CRLF
            newline = "\r\n"
        others = tuple((at, end) for at, end in enumerate(endings, start=1) if end != newline)
        return cls(io.StringIO(raw, None).read(), newline, encoding, others)

    def patch_to(self, text: str, name: str, is_script: bool = False) -> FilePatch:
        has_lone_cr = "\r" in (self.newline, *dict(self.other_endings).values())
        return FilePatch(
            name=name,
            is_script=is_script,
            checksum=checksum_of(self.text),
            hunks=hunks_between(self.text, text, len(self.text) if has_lone_cr else _CONTEXT),
            newline=self.newline,
            encoding=self.encoding,
            other_endings=self.other_endings,
        )

    def holding(self, text: str) -> str | None:
        """That text as it reads once it is saved in this file. None if it would be another.

        What the encoding lacks becomes an escape here, before it is run, and not afterwards.
        """
        text = text.encode(self.encoding, "backslashreplace").decode(self.encoding)
        try:
            saved = SourceFile.of(patched_bytes(self.text, self.patch_to(text, "")))
        except (SyntaxError, UnicodeError):  # an edit has moved a coding line
            return None
        return text if saved.text == text else None


def hunks_between(before: str, after: str, context: int = _CONTEXT) -> str:
    lines = list(difflib.unified_diff(lines_of(before), lines_of(after), n=context))[2:]
    return "".join(map(with_its_end, lines))


def patched(text: str, patch: FilePatch) -> str:
    return "".join(line for sign, line in _signed(text, patch) if sign != "-")


def patched_bytes(text: str, patch: FilePatch) -> bytes:
    """What `git apply` makes of the file."""
    lines = patch.as_saved(_signed(text, patch))
    return encoded("".join(line for sign, line in lines if sign != "-"), patch)


def encoded(saved: str, patch: FilePatch) -> bytes:
    """`saved` has its BOM already."""
    return saved.encode(patch.encoding.removesuffix("-sig"), "backslashreplace")


def _signed(text: str, patch: FilePatch) -> list[SignedLine]:
    """Every line, old and new."""
    if checksum_of(text) != patch.checksum:
        raise JitvizError(
            f"{patch.name} has changed since the patch was made, so the patch does not apply. "
            "Nothing was written. Diagnose it again."
        )
    old, position = lines_of(text), 0
    signed: list[SignedLine] = []
    for _, number, lines in patch.read_hunks():
        quoted = [line for sign, line in lines if sign != "+"]
        signed += [*((" ", line) for line in old[position : number - 1]), *lines]
        position = number - 1 + len(quoted)
        if old[number - 1 : position] != quoted:  # or it would do what it does not show
            raise JitvizError(f"The patch of {patch.name} is damaged: it quotes other lines.")
    return [*signed, *((" ", line) for line in old[position:])]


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
