"""A script that is stitched from the user's cells, whose diff and locations are those cells'."""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitviz.errors import JitvizError
from jitviz.patches import diffs
from jitviz.patches.draft import Draft
from jitviz.record.patch import FilePatch, Patch, checksum_of
from jitviz.record.record import MODEL_SCRIPT

_OURS = (
    f"{MODEL_SCRIPT} stands for your own lines that compile and call the module. Make its edits "
    f"there, and give `git apply` the option --exclude={MODEL_SCRIPT}."
)


@dataclass(frozen=True, eq=False)
class Origin:
    """A notebook cell, the file that runs as `__main__`, or the lines that jitviz wrote."""

    name: str
    """As tracebacks call it, such as `Cell In[3]`."""
    text: str
    file: str = ""
    """The name that its code was compiled under. Empty for jitviz's lines."""
    is_on_disk: bool = False


class Piece(NamedTuple):
    """Lines of an origin, counted from 1, with the last included."""

    origin: Origin
    first: int
    last: int


Place = tuple[Origin, int]


class Stitching:
    def __init__(self, parts: Sequence[Piece | str]) -> None:
        """A text among the parts is a few whole lines of jitviz's."""
        ours = Origin(MODEL_SCRIPT, "".join(part for part in parts if isinstance(part, str)))
        lines: list[str] = []
        self.places: list[Place | None] = []
        """For each line of the script. Those between the pieces have none."""
        written = 0
        for part in parts:
            if isinstance(part, str):
                part = Piece(ours, written + 1, written := written + part.count("\n"))
            own = diffs.lines_of(part.origin.text)[part.first - 1 : part.last]
            between = ["\n", "\n"] if lines else []
            if part.origin is not ours:
                between.append(f"# {part.origin.name}:{part.first}\n")
            if own[0][0] in " \t":
                between.append("if True:\n")
            lines += [*between, *(line.removesuffix("\n") + "\n" for line in own)]
            self.places += [None] * len(between)
            self.places += [(part.origin, part.first + at) for at in range(len(own))]
        self.text = "".join(lines)
        self.origins = [*dict.fromkeys(place[0] for place in self.places if place)]
        self.edited: dict[tuple[FilePatch, ...], str] = {}
        """The script that each patch was made from. The cells alone would not give it back."""

    def origins_after(self, script: str) -> dict[Origin, str]:
        """The text of each origin that the edited script changes."""
        old, new = diffs.lines_of(self.text), diffs.lines_of(script)
        changes: dict[Origin, list[str]] = {}

        def lines_of(origin: Origin) -> list[str]:
            return changes.setdefault(origin, diffs.lines_of(origin.text))

        opcodes = difflib.SequenceMatcher(None, old, new, False).get_opcodes()
        edits = [each[1:] for each in opcodes if each[0] != "equal"]
        for first, last, _, _ in edits:
            for origin, line in filter(None, self.places[first:last]):
                lines_of(origin)[line - 1] = ""
        for first, last, start, end in reversed(edits):
            (origin, line), is_after = self._anchor(first, last)
            own, added = lines_of(origin)[line - 1], "".join(new[start:end])
            if is_after and own and added:
                own = own.removesuffix("\n") + "\n"
            lines_of(origin)[line - 1] = own + added if is_after else added + own
        changed = (each for each in self.origins if each in changes)
        return {each: _ending_as(each.text, "".join(changes[each])) for each in changed}

    def _anchor(self, first: int, last: int) -> tuple[Place, bool]:
        """Where the lines go that replace those, and whether after that line or before it."""
        replaced = next(filter(None, self.places[first:last]), None)
        before = self.places[first - 1] if first else None
        following = next(filter(None, self.places[first:]), None)
        if replaced is None and before:
            return before, True
        if following is None:
            return [*filter(None, self.places)][-1], True
        return following, False


def _ending_as(original: str, text: str) -> str:
    return text if original.endswith("\n") else text.removesuffix("\n")


@dataclass(frozen=True)
class StitchedDraft(Draft):
    """Its `import_folder` is the one that the names in a diff start from."""

    stitching: Stitching = field(default_factory=lambda: Stitching([]))

    def patch(self, title: str) -> Patch:
        whole = super().patch(title)
        files = [each for each in whole.files if not each.is_script]
        script = self.texts.get(os.path.realpath(self.script), self.stitching.text)
        own = [self._file_patch(*each) for each in self.stitching.origins_after(script).items()]
        changed = tuple(each for each in (*files, *own) if each.hunks)
        self.stitching.edited[changed] = script
        costs = [cost for cost in whole.costs if cost != _OURS]
        costs += [_OURS] if any(each.is_script for each in changed) else []
        return dataclasses.replace(whole, files=changed, costs=tuple(costs))

    def with_patch(self, patch: Patch | None) -> Draft:
        if patch is None or not patch.files:
            return super().with_patch(patch)
        if (script := self.stitching.edited.get(patch.files)) is None:
            raise JitvizError("This patch was made for another module, so it does not apply.")
        on_disk = [*self._modules_in(patch), *(f for f in patch.files if self._is_main_file(f))]
        super().with_patch(dataclasses.replace(patch, files=tuple(on_disk)))  # only to check them
        draft = super().with_patch(dataclasses.replace(patch, files=self._modules_in(patch)))
        self.source(self.script)  # `patch` needs it to have been read
        texts = {**draft.texts, os.path.realpath(self.script): script}
        return dataclasses.replace(draft, texts=texts)

    def of_the_script(self, patch: Patch, import_folder: str) -> Patch:
        """The same edits as a plain script's patch, with the modules named from that folder."""
        before = self.stitching.text
        hunks = diffs.hunks_between(before, self.stitching.edited.get(patch.files, before))
        checksum = checksum_of(before)
        files = [FilePatch(name=MODEL_SCRIPT, is_script=True, checksum=checksum, hunks=hunks)]
        for each in self._modules_in(patch):
            name = _name_of(os.path.join(self.import_folder, each.name), import_folder)
            files.append(dataclasses.replace(each, name=name))
        return Patch(
            title=patch.title,
            files=tuple(each for each in files if each.hunks),
            costs=tuple(cost for cost in patch.costs if cost != _OURS),
        )

    def location(self, path: str, line: int) -> str:
        if os.path.realpath(path) != os.path.realpath(self.script):
            return super().location(path, line)
        script = self.texts.get(os.path.realpath(path), self.stitching.text)
        unedited = diffs.original_line(self.stitching.text, script, line)
        place = next(filter(None, self.stitching.places[unedited - 1 :]), None)
        if place is None or not place[0].file:
            return super().location(path, line)
        origin, number = place
        edited = self.stitching.origins_after(script).get(origin, origin.text)
        # As in any file, the number is that of the text which ran.
        return f"{origin.name}:{diffs.original_line(edited, origin.text, number)}"

    def _modules_in(self, patch: Patch) -> tuple[FilePatch, ...]:
        """The files that the script imports. The others are stitched into it."""
        files = (each for each in patch.files if not each.is_script and each.name.endswith(".py"))
        return tuple(each for each in files if not self._is_main_file(each))

    def _is_main_file(self, file: FilePatch) -> bool:
        paths = (each.file for each in self.stitching.origins if each.is_on_disk)
        return not file.is_script and file.name in {_name_of(p, self.import_folder) for p in paths}

    def _file_patch(self, origin: Origin, text: str) -> FilePatch:
        patch = FilePatch(
            name=origin.name,
            is_script=not origin.file,
            checksum=checksum_of(origin.text),
            hunks=diffs.hunks_between(origin.text, text),
        )
        if not origin.is_on_disk:
            return patch
        file = self._file(os.path.realpath(origin.file))
        return dataclasses.replace(
            patch,
            name=_name_of(origin.file, self.import_folder),
            newline=file.newline if file else "\n",
            encoding=file.encoding if file else "utf-8",
        )


def _name_of(path: str, folder: str) -> str:
    return os.path.relpath(os.path.realpath(path), os.path.realpath(folder)).replace(os.sep, "/")
