"""A script and the user's modules, with the edits made so far. Nothing here writes a file."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jitviz.errors import JitvizError
from jitviz.patches import diffs
from jitviz.patches.diffs import SourceFile
from jitviz.patches.imports import missing_imports
from jitviz.patches.source import Edit, Source
from jitviz.record.graph import Site
from jitviz.record.patch import Patch

_INSTALLED = re.compile(r"-packages[/\\]|[/\\](lib(64)?/python3\.\d+|Lib)[/\\]")
_MAX_BYTES = 4 * 2**20
_TIDIED = "The diff is against the tidied text. Take the patched script, or make the edits by hand."
_NOWHERE = "/jitviz-texts"


def is_installed(path: str) -> bool:
    return _INSTALLED.search(path) is not None


def package_of(path: str) -> str:
    found = re.search(r"-packages[/\\](\w+)", path)
    return found[1] if found else "a library"


@functools.lru_cache(maxsize=32)
def _source(path: str, text: str, is_editable: bool) -> Source:
    return Source(path, text, is_editable)


@dataclass(frozen=True)
class Draft:
    script: str
    import_folder: str
    folder: str = ""
    """What goes before each name in a diff."""
    is_whole: bool = True
    """False for a script that is made of cells, and loads their values from temporary files."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Of the edited files, by their real paths."""
    costs: tuple[str, ...] = ()
    reads_files: bool = True
    """False if it has only the texts that it was given."""
    is_tidied: bool = False
    script_name: str = ""
    """In a diff, where it is not that of its file."""
    _read: dict[str, SourceFile | None] = field(default_factory=dict, compare=False)

    @classmethod
    def of_texts(cls, sources: Mapping[str, str], script: str, folder: str = _NOWHERE) -> Draft:
        """Of these files and no others, by their names within `folder`, which need not exist."""
        folder = os.path.realpath(folder)
        files: dict[str, SourceFile | None] = {
            os.path.normpath(os.path.join(folder, name)): SourceFile(re.sub(r"\r\n?", "\n", text))
            for name, text in sources.items()
        }
        return cls(os.path.join(folder, script), folder, reads_files=False, _read=files)

    def with_script(self, text: str) -> Draft:
        """With that text as the script's original, in place of its file's."""
        file = SourceFile(text)
        return dataclasses.replace(
            self, _read={os.path.realpath(self.script): file}, is_tidied=True
        )

    def source(self, path: str) -> Source | None:
        """As edited so far. None for what is no readable Python file."""
        path = os.path.realpath(path)
        if (file := self._file(path)) is None:
            return None
        is_editable = path == os.path.realpath(self.script) or not is_installed(path)
        return _source(path, self.texts.get(path, file.text), is_editable)

    def with_edits(self, edits: Sequence[Edit], costs: Iterable[str] = ()) -> Draft | None:
        """None if they overlap, touch an installed package, or leave a file that does not parse."""
        texts = dict(self.texts)
        for path in {edit.path for edit in edits}:
            source = self.source(path)
            if source is None or not source.is_editable:
                return None
            own = list(dict.fromkeys(edit for edit in edits if edit.path == path))
            text, position = "", 0
            for edit in sorted(
                [*missing_imports(source, own), *own], key=lambda e: (e.start, e.end)
            ):
                if edit.start < position:
                    return None
                text, position = text + source.text[position : edit.start] + edit.text, edit.end
            text, file = text + source.text[position:], self._file(source.path)
            # Text that was only given is in no file that could change its meaning.
            held = file.holding(text) if file and self.reads_files else text
            if held is None or not _source(path, held, True).tree.body:
                return None
            texts[path] = held
        all_costs = dict.fromkeys(filter(None, (*self.costs, *costs)))
        return dataclasses.replace(self, texts=texts, costs=tuple(all_costs))

    def with_patch(self, patch: Patch | None) -> Draft:
        """The files with that patch and no other edit. Raises if one has changed since."""
        texts = {}
        for each in patch.files if patch else ():
            path = self.script if each.is_script else os.path.join(self.import_folder, each.name)
            if (file := self._file(path := os.path.realpath(path))) is None:
                why = (
                    "cannot be read" if self.reads_files else "is not among the files that are sent"
                )
                raise JitvizError(f"{each.name} {why}, so the patch does not apply.")
            texts[path] = diffs.patched(file.text, each)
        return dataclasses.replace(self, texts=texts, costs=patch.costs if patch else ())

    def patch(self, title: str) -> Patch:
        files = []
        for path, text in self.texts.items():
            file, is_script = self._read[path], path == os.path.realpath(self.script)
            assert file is not None
            name = (
                self.script_name or Path(path).name
                if is_script
                else os.path.relpath(path, os.path.realpath(self.import_folder))
            )
            files.append(file.patch_to(text, Path(name).as_posix(), is_script))
        changed = tuple(each for each in files if each.hunks)
        tidied = [_TIDIED] if self.is_tidied and any(f.is_script for f in changed) else []
        costs = tuple(dict.fromkeys([*self.costs, *tidied]))
        return Patch(title=title, files=changed, costs=costs, folder=self.folder)

    def line_in(self, earlier: Draft, path: str, line: int) -> int:
        """The number that a line of this draft had in an earlier one."""
        was, now = earlier.source(path), self.source(path)
        is_edited = was and now and was.text != now.text
        return diffs.original_line(was.text, now.text, line) if was and now and is_edited else line

    def location_in(self, earlier: Draft, location: str | None) -> str | None:
        """The same for a finding's location, such as `net.py:14`."""
        name, _, line = (location or "").rpartition(":")
        for path in (path for path in self.texts if str(Site(path, 0)) == f"{name}:0"):
            return f"{name}:{self.line_in(earlier, path, int(line))}"
        return location

    def moved_to(self, other: Draft, edits: Iterable[Edit]) -> list[Edit] | None:
        """Edits of this draft, for one that lacks its earlier ones. None if their lines differ."""
        moved = []
        for edit in edits:
            here, there = self.source(edit.path), other.source(edit.path)
            assert here is not None and there is not None
            start = here.text.rfind("\n", 0, edit.start) + 1
            line = self.line_in(other, edit.path, here.text.count("\n", 0, start) + 1)
            shift = sum(len(each) + 1 for each in there.text.split("\n")[: line - 1]) - start
            if not there.text.startswith(here.text[start : edit.end], start + shift):
                return None
            moved.append(edit._replace(start=edit.start + shift, end=edit.end + shift))
        return moved

    def location(self, path: str, line: int) -> str:
        return str(Site(path, line))

    def _file(self, path: str) -> SourceFile | None:
        if path not in self._read and self.reads_files:
            self._read[path] = _read(path, path == os.path.realpath(self.script))
        return self._read.get(path)


def _read(path: str, is_script: bool) -> SourceFile | None:
    # An error's text may name any path, so nothing but Python source is read.
    if not (is_script or path.endswith(".py")) or not os.path.isfile(path):
        return None
    try:
        return (
            SourceFile.of(Path(path).read_bytes()) if os.path.getsize(path) <= _MAX_BYTES else None
        )
    except (OSError, SyntaxError, UnicodeDecodeError):
        return None
