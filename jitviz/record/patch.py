"""A change to the user's own source, as a unified diff."""

from __future__ import annotations

import itertools
import textwrap
import zlib
from dataclasses import dataclass

NO_NEWLINE = "\\ No newline at end of file"


@dataclass(frozen=True, kw_only=True)
class FilePatch:
    name: str
    """Relative to the folder that the script imports from."""
    is_script: bool = False
    checksum: int
    """Of the text that it was made for. It is verified for no other."""
    hunks: str
    newline: str = "\n"
    encoding: str = "utf-8"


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
        return "".join(
            f"--- a/{self.folder}{file.name}\n+++ b/{self.folder}{file.name}\n{_as_saved(file)}"
            for file in self.files
        )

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


def _as_saved(file: FilePatch) -> str:
    lines = file.hunks.split("\n")[:-1]
    if file.encoding == "utf-8-sig" and lines and lines[0].startswith(("@@ -1,", "@@ -1 ")):
        for side in "-+":
            at = next(at for at, line in enumerate(lines) if line[0] in (" ", side))
            lines[at] = lines[at][0] + "\ufeff" + lines[at][1:].removeprefix("\ufeff")
    return "".join(
        line + ("\n" if line[0] in "@\\" or following == NO_NEWLINE else file.newline)
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
    )
