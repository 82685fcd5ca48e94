"""A change to the user's own source, as a unified diff."""

from __future__ import annotations

import itertools
import re
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

NO_NEWLINE = "\\ No newline at end of file"
_BOM = "\ufeff"

SignedLine = tuple[str, str]
"""A space, `-` or `+`, and a line with its ending."""


@dataclass(frozen=True, kw_only=True)
class FilePatch:
    name: str
    """Relative to the folder that the script imports from."""
    is_script: bool = False
    checksum: int
    """Of the text that it was made for. It is verified for no other."""
    hunks: str
    """Of its text as Python reads it: with no BOM, and with LF for every line ending."""
    newline: str = "\n"
    encoding: str = "utf-8"
    other_endings: tuple[tuple[int, str], ...] = ()
    """The number and the ending of each line of the file that does not end in `newline`."""

    def read_hunks(self) -> Iterator[tuple[str, int, list[SignedLine]]]:
        """Each one's header, the number of its first old line, and its lines."""
        for hunk in re.finditer(r"(@@ -(\d+).*\n)((?:[^@].*\n)*)", self.hunks):
            lines = re.findall(r"(?m)^([ +-])(.*\n)(\\)?", hunk[3])
            signed = [(sign, text[:-1] if is_cut else text) for sign, text, is_cut in lines]
            yield hunk[1], max(int(hunk[2]), 1), signed

    def as_saved(self, lines: Iterable[SignedLine], number: int = 1) -> list[SignedLine]:
        """With the file's own line endings and BOM. `number` is that of the first old line."""
        endings = dict(self.other_endings)
        saved: list[SignedLine] = []
        marks = dict.fromkeys("-+", _BOM if (self.encoding, number) == ("utf-8-sig", 1) else "")
        for sign, text in lines:
            ending = self.newline if sign == "+" else endings.get(number, self.newline)
            text, number = text.replace("\n", ending), number + (sign != "+")
            sides = {side: marks.pop(side, "") + text for side in "-+" if sign in (side, " ")}
            # The BOM stays at the start, so a line that moves to or from there is a changed one.
            is_kept = sign == " " and sides["-"] == sides["+"]
            saved += [(" ", sides["-"])] if is_kept else sides.items()
        return saved

    @property
    def saved_hunks(self) -> str:
        """Of the file as it is on the disk."""
        parts = []
        for header, number, signed in self.read_hunks():
            lines = self.as_saved(signed, number)
            if any(text.endswith("\r") for _, text in lines):
                header, lines = _as_git_splits(lines)
            parts += [header, *(with_its_end(sign + text) for sign, text in lines)]
        return "".join(parts)


@dataclass(frozen=True, kw_only=True)
class Patch:
    title: str
    """Such as `optimize=false`, or `5 edits`."""
    files: tuple[FilePatch, ...]
    costs: tuple[str, ...] = ()
    """What it costs or assumes, in sentences."""
    folder: str = ""
    """Where the files are, seen from the folder that jitviz ran in. It ends in a slash."""

    @property
    def diff(self) -> str:
        """What `git apply` takes, with each file's own line endings."""
        return "".join(self.header_of(file) + file.saved_hunks for file in self.files)

    def header_of(self, file: FilePatch) -> str:
        return f"--- a/{self.folder}{file.name}\n+++ b/{self.folder}{file.name}\n"

    @property
    def code(self) -> str:
        """The lines that it brings, each group on its own."""
        lines = (line for file in self.files for line in file.hunks.split("\n"))
        groups = itertools.groupby(lines, key=lambda line: line.startswith("+"))
        added = ("\n".join(line[1:] for line in group) for is_new, group in groups if is_new)
        return "\n".join(textwrap.dedent(text).strip("\n") for text in added)


def checksum_of(text: str) -> int:
    """That of a patch's file. It is also a script's revision."""
    return zlib.crc32(text.encode(errors="replace"))


def lines_of(text: str) -> list[str]:
    """`splitlines` would also split at a form feed, where Python and git do not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def with_its_end(line: str) -> str:
    """A line of a diff."""
    return line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}\n"


def _as_git_splits(lines: list[SignedLine]) -> tuple[str, list[SignedLine]]:
    """A lone CR ends a line for Python and not for git. The hunk of such a file is all of it."""
    old, new = (lines_of("".join(text for sign, text in lines if sign != other)) for other in "+-")
    signed = [*(("-", line) for line in old), *(("+", line) for line in new)]
    return f"@@ -1,{len(old)} +1,{len(new)} @@\n", signed
