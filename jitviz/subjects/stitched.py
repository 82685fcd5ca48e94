"""A script stitched from the user's cells and lines of jitviz's, and its edits as theirs."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitviz.common.source_text import parsed
from jitviz.errors import JitvizError
from jitviz.patches import built_modules, diffs
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, nodes_in
from jitviz.record.patch import FilePatch, Patch, checksum_of, lines_of

NEW_CELL = "new cell"
"""The name of the lines that compile and call a live model."""
_NOT_A_FILE = (
    f"The {NEW_CELL} stands for your own lines that compile and call the module. Make its edits "
    f'there, and give `git apply` the option --exclude="{NEW_CELL}".'
)
_LOADING = re.compile(r'^.* = torch\.load\(pathlib\.Path\(__file__\)\.with_name\(".*\n', re.M)
_CATCHING_UP = """\
def _catch_up(self, state, restore=torch.nn.Module.__setstate__):
    "The modules are built already, so they are given what the edits of __init__ do."
    import sys
    restore(self, state)
    for kind in reversed(type(self).__mro__):
        code = {edits!r}.get((kind.__module__.rpartition(".")[2], kind.__name__), "")
        exec(code, dict(vars(sys.modules[kind.__module__]), self=self))
torch.nn.Module.__setstate__ = _catch_up
"""
_CAUGHT_UP = "torch.nn.Module.__setstate__ = _catch_up.__defaults__[0]\n"
_ADDED = re.compile(
    rf"^def _catch_up\(.*\n(?: .*\n)+.* = _catch_up\n|^{re.escape(_CAUGHT_UP)}", re.M
)


END_OF_DEFINITIONS = "# The values that this takes from the notebook.\n"
"""The last such line in a script is that."""
BEFORE_LOADING = f"{END_OF_DEFINITIONS}import pathlib\nimport torch\n"


def loading(names: Sequence[str], file: str) -> str:
    variables = ", ".join(names) if names[1:] else f"({names[0]},)"
    path = f'pathlib.Path(__file__).with_name("{file}")'
    return f"{variables} = torch.load({path}, weights_only=False)"


def loads(script: str, file: str) -> bool:
    return any(f'"{file}"' in line for line in _LOADING.findall(script))


@dataclass(frozen=True, eq=False)
class Origin:
    """A notebook cell, the file that runs as `__main__`, or lines that jitviz wrote."""

    name: str
    """As tracebacks call it, such as `Cell In[3]`. Empty for lines that no user needs to see."""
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


def _without_repeated_imports(parts: Sequence[Piece | str]) -> Iterator[Piece | str]:
    """An import of jitviz's goes if an earlier part has made it."""
    made: set[str] = set()
    for part in parts:
        if isinstance(part, str):
            part = text = "".join(line for line in lines_of(part) if line not in made)
        else:
            text = "".join(lines_of(part.origin.text)[part.first - 1 : part.last])
        made.update(f"{ast.unparse(s)}\n" for s in parsed(text).body if isinstance(s, ast.Import))
        yield part


class Stitching:
    def __init__(self, parts: Sequence[Piece | str], built: Collection[str] = ()) -> None:
        """A text is a few whole lines of jitviz's. `built` names the classes that are unpickled."""
        parts = [*_without_repeated_imports(parts)]
        ours = Origin("", "".join(part for part in parts if isinstance(part, str)))
        lines: list[str] = []
        self.places: list[Place | None] = []
        """For each line of the script. Those between the pieces have none."""
        written = 0
        for part in parts:
            if isinstance(part, str):
                part = Piece(ours, written + 1, written := written + part.count("\n"))
            own = lines_of(part.origin.text)[part.first - 1 : part.last]
            between = ["\n", "\n"] if lines and own else []
            if part.origin.file:
                between.append(f"# {part.origin.name}:{part.first}\n")
            if own and own[0][0] in " \t":
                between.append("if True:\n")
            lines += [*between, *(line.removesuffix("\n") + "\n" for line in own)]
            self.places += [None] * len(between)
            self.places += [(part.origin, part.first + at) for at in range(len(own))]
        self.text, self.built = "".join(lines), built
        self.origins = [*dict.fromkeys(place[0] for place in self.places if place)]
        self.last = next((p.origin for p in parts[-1:] if isinstance(p, Piece)), ours)
        """The part that compiles and calls the model."""
        self.edited: dict[tuple[FilePatch, ...], str] = {}
        """The script that each patch was made from. The cells alone would not give it back."""

    def script_of(self, patch: Patch | None) -> str:
        return self.edited.get(patch.files, self.text) if patch else self.text

    def places_in(self, script: str) -> list[Place | None]:
        """For each line of the edited script. As in any file, a number is of the text that ran."""
        if script == self.text:
            return self.places
        edited, found = self.origins_after(script), []
        for line in range(1, script.count("\n") + 1):
            unedited = diffs.original_line(self.text, script, line)
            found.append(self.places[min(unedited, len(self.places)) - 1])
        for origin, text in edited.items():
            own = [at for at, place in enumerate(found) if place and place[0] is origin]
            lines = script.split("\n")
            quoted = "\n".join(lines[at] for at in own)
            for number, at in enumerate(own, start=1):
                found[at] = origin, diffs.original_line(text, quoted, number)
        return found

    def listing(self, script: str) -> str:
        """Without the lines that load what the notebook has."""
        lines = zip(lines_of(script), self.places_in(script), strict=False)
        shown = "".join(line for line, place in lines if place is None or place[0].name)
        return re.sub(r"\n{4,}", "\n\n\n", _ADDED.sub("", shown)).lstrip("\n")

    def origins_after(self, script: str) -> dict[Origin, str]:
        """The text of each origin that the edited script changes."""
        old, new = lines_of(self.text), lines_of(_ADDED.sub("", script))
        changes: dict[Origin, list[str]] = {}

        def changed_lines(origin: Origin) -> list[str]:
            return changes.setdefault(origin, lines_of(origin.text))

        opcodes = difflib.SequenceMatcher(None, old, new, False).get_opcodes()
        edits = [(i, j, "".join(new[k:m])) for kind, i, j, k, m in opcodes if kind != "equal"]
        loose = [edit for edit in edits if self._is_loose(*edit)]
        edits = [edit for edit in edits if edit not in loose]
        for first, last, _ in edits:
            for origin, line in filter(None, self.places[first:last]):
                changed_lines(origin)[line - 1] = ""
        for first, last, added in reversed(edits):
            (origin, line), is_after = self._anchor(first, last)
            own = changed_lines(origin)[line - 1]
            if is_after and own and added:
                own = own.removesuffix("\n") + "\n"
            changed_lines(origin)[line - 1] = own + added if is_after else added + own
        first_changed = next((o for o in self.origins if o in changes and o.name), self.last)
        for _, _, added in reversed(loose):
            is_for_all = all(isinstance(s, ast.Import | ast.ImportFrom) for s in parsed(added).body)
            lines = changed_lines(first_changed if is_for_all else self.last)
            top = (at for at, line in enumerate(lines) if not re.match(r"\n|from __future__", line))
            at = next(top, 0)
            lines[at] = added.strip("\n") + "\n" + lines[at]
        changed = (each for each in self.origins if each in changes and each.name)
        return {each: _ending_as(each.text, "".join(changes[each])) for each in changed}

    def _is_loose(self, first: int, last: int, added: str) -> bool:
        """A new import or switch is no reason to run the notebook's cell of imports again."""
        origin = self._anchor(first, last)[0][0]
        if origin is self.last or origin.is_on_disk or not added.strip():
            return False
        statements = parsed(added).body
        is_plain = bool(statements) and not any(hasattr(s, "body") for s in statements)
        return not origin.name or (first == last and is_plain)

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

    def with_edits(self, edits: Sequence[Edit], costs: Iterable[str] = ()) -> Draft | None:
        """Also None if the modules, which are built already, cannot be given an edit."""
        draft = super().with_edits(edits, costs)
        if draft is None or not self.stitching.built:
            return draft
        try:
            inits = dict(self._edits_of_inits(draft))
        except built_modules.NotRepeatable:
            return None
        path = os.path.realpath(self.script)
        if not inits and path not in draft.texts:
            return draft
        self.source(path)  # `patch` needs it to have been read
        script = _ADDED.sub("", draft.texts.get(path, self.stitching.text))
        before, after = (_CATCHING_UP.format(edits=inits), _CAUGHT_UP) if inits else ("", "")
        script = _LOADING.sub(lambda line: before + line[0] + after, script)
        return dataclasses.replace(draft, texts={**draft.texts, path: script})

    def _edits_of_inits(self, draft: Draft) -> Iterator[tuple[tuple[str, str], str]]:
        """By the last part of its module's name and its own, the statements for each class."""
        for path in draft.texts:
            old, new = dataclasses.replace(draft, texts={}).source(path), draft.source(path)
            assert old is not None and new is not None
            stem = os.path.basename(path.removesuffix(".py").removesuffix(f"{os.sep}__init__"))
            module = "__main__" if path == os.path.realpath(self.script) else stem
            inits = {c.name: built_modules.init_of(c) for c in nodes_in(old.tree, ast.ClassDef)}
            for kind in nodes_in(new.tree, ast.ClassDef):
                is_built = kind.name in self.stitching.built and kind.name in inits
                init = built_modules.init_of(kind) if is_built else None
                if code := built_modules.catching_up(inits.get(kind.name), init):
                    yield (module, kind.name), code

    def patch(self, title: str) -> Patch:
        whole = super().patch(title)
        files = [each for each in whole.files if not each.is_script]
        script = self.texts.get(os.path.realpath(self.script), self.stitching.text)
        origins = self.stitching.origins_after(script)
        own = [self._file_patch(*each) for each in origins.items()]
        changed = tuple(each for each in (*files, *own) if each.hunks)
        self.stitching.edited[changed] = script
        has_files = files or any(origin.is_on_disk for origin in origins)
        costs = [cost for cost in whole.costs if cost != _NOT_A_FILE]
        costs += [_NOT_A_FILE] if has_files and any(f.name == NEW_CELL for f in changed) else []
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
        hunks = diffs.hunks_between(before, self.stitching.script_of(patch))
        checksum = checksum_of(before)
        name = os.path.basename(self.script)
        files = [FilePatch(name=name, is_script=True, checksum=checksum, hunks=hunks)]
        for each in self._modules_in(patch):
            name = _name_of(os.path.join(self.import_folder, each.name), import_folder)
            files.append(dataclasses.replace(each, name=name))
        return Patch(
            title=patch.title,
            files=tuple(each for each in files if each.hunks),
            costs=tuple(cost for cost in patch.costs if cost != _NOT_A_FILE),
        )

    def _modules_in(self, patch: Patch) -> tuple[FilePatch, ...]:
        """The files that the script imports. The others are stitched into it."""
        files = (each for each in patch.files if not each.is_script and each.name.endswith(".py"))
        return tuple(each for each in files if not self._is_main_file(each))

    def _is_main_file(self, file: FilePatch) -> bool:
        paths = (each.file for each in self.stitching.origins if each.is_on_disk)
        return not file.is_script and file.name in {_name_of(p, self.import_folder) for p in paths}

    def _file_patch(self, origin: Origin, text: str) -> FilePatch:
        plain = diffs.SourceFile(origin.text)
        if not origin.is_on_disk:
            return plain.patch_to(text, origin.name)
        file = (self._file(os.path.realpath(origin.file)) or plain)._replace(text=origin.text)
        return file.patch_to(text, _name_of(origin.file, self.import_folder))


def _name_of(path: str, folder: str) -> str:
    return os.path.relpath(os.path.realpath(path), os.path.realpath(folder)).replace(os.sep, "/")
