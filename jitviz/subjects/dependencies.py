"""What a script needs besides torch: modules, packages and data files, wherever they lie.

Its runs tell which files it ran and read. Its text adds what they did not get to, or cannot see.
"""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import itertools
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jitviz.common.source_text import imports_in, parsed
from jitviz.environments import pins
from jitviz.errors import JitvizError
from jitviz.record.bundle import Dependencies, is_data_path, is_plain_path
from jitviz.record.format.secrets import names_a_secret
from jitviz.record.observation import FileRead
from jitviz.record.record import Subject
from jitviz.subjects.files import MODEL_SUFFIXES
from jitviz.subjects.layout import Layout, holds_homes
from jitviz.subjects.own_modules import NOT_THE_USERS, Module, modules_of

_DATA_SUFFIXES = (*MODEL_SUFFIXES, ".npy", ".npz", ".safetensors", ".ckpt")
_REQUIRED_VARIABLE = re.compile(r"""environ\[["'](\w+)["']\](?!\s*=[^=])""")


@dataclass(frozen=True)
class ScriptFolders:
    script: Path
    import_folder: Path
    cwd: Path
    read: Sequence[FileRead]
    """The files that its runs ran or read, the latest run's last."""
    since: float
    """What is newer than this, and was not read, the script wrote itself."""
    ran_here: bool
    """Whether this Python ran it, and so has the versions of its packages."""
    module: str = ""
    """Its dotted name, if it is run as by `python -m`."""
    import_path: Sequence[str] = ()
    """The other folders that it is known to import from."""
    beside: Sequence[Path] = ()
    """The files that jitviz wrote beside a script of its own making."""


def script_name(file_name: str) -> str:
    """The name under which a script is sent, which means nothing to a shell."""
    return re.sub(r"[^\w-]+|^-", "_", Path(file_name).stem)[:100] + ".py"


class OwnFiles:
    """The user's files that a script needs, and the names under which they are sent."""

    def __init__(self, subject: Subject, where: ScriptFolders) -> None:
        self._subject, self._where = subject, where
        self._folder, self._cwd = (_real(each) for each in (where.import_folder, where.cwd))
        self._layout = Layout(self._folder)
        name = where.module.replace(".", "/") + ".py" if where.module else ""
        self._script = Module(self._folder, name or script_name(where.script.name))
        others = (each for each in where.read if _real(each.path) != _real(where.script))
        self._read = {self._placed(each.path): each for each in others}
        self._lacking: list[str] = []
        self._needs_the_cwd = False
        self._modules = modules_of(self._script, subject.source, [*self._ran()], self._guesses())
        for folder in dict.fromkeys(each.folder for each in self._modules):
            self._layout.add(folder)
        self._texts = {m.name: text for m, text in self._modules.items() if text is not None}
        self._constants = _constants_in([subject.source, *self._texts.values()])
        data = [path for path in self._data_files() if self._make_room_for(path)]
        if self._needs_the_cwd and not holds_homes(self._cwd):
            self._layout.add(self._cwd)
        self.modules = {n: m for m in self._modules if (n := self._name_of_module(m))}
        self.data = {name: path for path in data if (name := self._name_of_data(path))}
        beside = self._name_of_folder(self._folder)
        self.data |= {posixpath.join(beside, path.name): path for path in where.beside}

    @property
    def dependencies(self) -> Dependencies:
        script, texts = self._script, {**self._texts, self._script.name: self._subject.source}
        imported = {p[0] for name, text in texts.items() for p in imports_in(parsed(text), name)}
        if any("onnx.export(" in text for text in texts.values()):  # torch imports them for it
            imported |= {name for name in ("onnx", "onnxscript") if importlib.util.find_spec(name)}
        own = {each.top for each in (*self._modules, script)}
        foreign = sorted(imported - own - NOT_THE_USERS)
        packages, strangers = _packages(foreign, self._subject.source, self._where.ran_here)
        unsent = [each.name for each in self._modules if each not in self.modules.values()]
        variables = dict.fromkeys(_REQUIRED_VARIABLE.findall("\n".join(texts.values())))
        carried = {**{name: each.path for name, each in self.modules.items()}, **self.data}
        name = posixpath.join(self._name_of_folder(self._folder), script.name)
        folders = dict.fromkeys([self._folder, *(each.folder for each in self.modules.values())])
        import_folders = tuple(map(self._name_of_folder, folders))
        return Dependencies(
            name,
            {name: self._modules[each] or "" for name, each in self.modules.items()},
            packages,
            tuple(self.data),
            (*unsent, *strangers, *self._lacking, *(f"the variable {name}" for name in variables)),
            tuple(name for name, path in carried.items() if self._has_changed(path)),
            cwd=self._name_of_cwd(),
            import_folders=() if import_folders == (posixpath.dirname(name),) else import_folders,
            module=self._where.module,
        )

    @property
    def prefixes(self) -> dict[str, str]:
        """For each of the sender's folders, what takes its place at the start of a path."""
        beside = posixpath.join(self._name_of_folder(self._folder), self._script.name)
        unsent = {
            self._where.cwd: self._name_of_cwd(),
            self._where.script.parent: posixpath.dirname(beside),
        }
        sent = (*self._layout.prefixes, *self._starting_points)
        names = {folder: self._name_of(folder) for folder in (*unsent, *sent)}
        return {
            str(folder): f"{unsent.get(folder, '') if name is None else name}/".lstrip("/")
            for folder, name in names.items()
            if not holds_homes(folder)
        }

    @property
    def arguments(self) -> tuple[str, ...]:
        """Each that leads to a file which is sent leads to it from the receiver's folder too."""

        def moved(argument: str) -> str:
            option, value = _option_and_value(argument)
            path = self._placed(self._cwd / value)
            name = self._name_of(path)
            leads_there = any(each.is_relative_to(path) for each in self.data.values())
            if name is None or not value or not (leads_there or os.path.isabs(value)):
                return argument
            new = posixpath.relpath(f"/{name}", f"/{self._name_of_cwd()}")
            return argument if new == os.path.normpath(value) else option + new

        return tuple(map(moved, self._subject.arguments))

    def in_one_folder(self) -> tuple[dict[str, str], dict[str, Path]]:
        """The modules and the data, for a script that imports and reads from where it lies."""
        data: dict[str, Path] = {}
        for path in self.data.values():
            from_cwd, from_script = _within(path, self._cwd), _within(path, self._folder)
            is_named = from_cwd and any(each.endswith(from_cwd) for each in self._constants)
            packaged = (_within(path, each.folder) for each in self._modules)
            name = from_cwd if is_named else from_script or next(filter(None, packaged), from_cwd)
            data |= {name: path} if name else {}
        return dict(self._texts), data | {path.name: path for path in self._where.beside}

    def _placed(self, path: str | Path) -> Path:
        """Links are followed, unless they are within the script's folder or the current one."""
        path = Path(os.path.abspath(path))
        is_within = path.is_relative_to(self._folder) or path.is_relative_to(self._cwd)
        return path if is_within else _real(path.parent) / path.name

    def _ran(self) -> Iterator[Module]:
        for path, each in self._read.items():
            module = Module.imported_as(each.module, Path(each.path))
            if path.suffix != ".py":
                continue
            if module and module.folder == self._folder:
                yield module
            elif module and module.top not in NOT_THE_USERS:
                yield from [] if self._layout.is_hidden(module.folder) else [module]
            elif name := _within(path, self._folder):
                yield Module(self._folder, name)
            elif self._layout.is_near(path) and path.name in self._subject.source:
                yield from [] if self._layout.is_hidden(path) else [Module(path.parent, path.name)]

    def _guesses(self) -> list[Path]:
        """Where `sys.path.append` usually leads. Python 3.7 does not tell what it ran."""
        above = [self._cwd, *self._folder.parents] if "sys.path" in self._subject.source else []
        known = [_real(each) for each in self._where.import_path]
        return [*known, *filter(self._layout.is_near, above)]

    def _data_files(self) -> list[Path]:
        named = [*self._constants, *(_option_and_value(a)[1] for a in self._subject.arguments)]
        found = []
        for name in (name for name in named if name.lower().endswith(_DATA_SUFFIXES)):
            path = next(filter(os.path.isfile, (self._cwd / name, self._folder / name)), None)
            if path and path.stat().st_mtime < self._where.since:
                path, is_relative = self._placed(path), not os.path.isabs(name)
                found.append(path)
                if path not in self._read:  # as when C code opens it
                    is_relative &= os.path.isfile(self._cwd / name)
                    self._read[path] = FileRead(str(path), _time(path), is_relative=is_relative)
        read = (path for path in self._read if path.suffix != ".py" and os.path.isfile(path))
        return list(dict.fromkeys([*read, *found]))

    def _make_room_for(self, path: Path) -> bool:
        """Whether the receiver's run could find it, once the layout has its folder."""
        layout, is_relative = self._layout, self._read[path].is_relative
        option, given = self._argument_for(path)
        way = layout.way_to(path)
        relative = (each.split("/") for each in self._constants if each[:1] not in "/~")
        is_named = any(way[0] in parts for parts in relative)
        is_private = layout.is_hidden(path) or names_a_secret(path.stem) or names_a_secret(option)
        is_in_the_cwd = path.is_relative_to(self._cwd) and not holds_homes(self._cwd)
        is_packaged = any(
            path.is_relative_to(each.folder / each.top) or path.parent == each.path.parent
            for each in self._modules
        )
        if path.is_relative_to(self._folder):
            pass
        elif is_private:
            return self._lacks(path, bool(given) or is_in_the_cwd)
        elif layout.is_near(path, is_relative) and (is_relative or is_named) and not given:
            layout.add_near(path)
        elif is_in_the_cwd:
            layout.add(self._cwd)
        elif given:
            layout.add_far(path.parent if given == path else given)
        elif not is_packaged and not (layout.is_near(path) and layout.name_of(path)):
            return self._lacks(path, is_relative)
        self._needs_the_cwd |= is_relative and not (given and layout.name_of(self._cwd) is None)
        return True

    def _argument_for(self, path: Path) -> tuple[str, Path | None]:
        """The option and the path by which the command line names it, or a folder that holds it."""
        for before, argument in itertools.pairwise(("", *self._subject.arguments)):
            option, value = _option_and_value(argument)
            given = self._placed(self._cwd / value)
            is_too_wide = self._folder.is_relative_to(given) or holds_homes(given)
            if value and path.is_relative_to(given) and not is_too_wide:
                return option.rstrip("=") or before, given
        return "", None

    def _lacks(self, path: Path, is_wanted: bool) -> bool:
        """A file that only a library reads, such as a font, is not worth a word."""
        is_named = any(each.endswith(path.name) for each in self._constants)
        if is_wanted or is_named or path.suffix.lower() in _DATA_SUFFIXES:
            self._lacking.append(path.name)
        return False

    def _name_of_folder(self, folder: Path) -> str:
        return self._plain(self._layout.name_of(folder) or "")

    def _name_of_cwd(self) -> str:
        is_kept = self._needs_the_cwd or self._folder.is_relative_to(self._cwd)
        is_sent = self._layout.name_of(self._cwd) is not None
        return self._name_of_folder(self._cwd if is_kept and is_sent else self._folder)

    def _name_of_module(self, module: Module) -> str:
        name = posixpath.join(self._name_of_folder(module.folder), module.name)
        return name if self._modules[module] is not None and is_plain_path(name) else ""

    @property
    def _starting_points(self) -> list[Path]:
        """The folders that paths are built from, the deepest first. Their names may be changed."""
        folders = {self._folder, self._cwd, *(each.folder for each in self._modules)}
        sent = (folder for folder in folders if self._layout.name_of(folder) is not None)
        return sorted(sent, key=lambda folder: -len(folder.parts))

    def _name_of(self, path: Path) -> str | None:
        for folder in filter(path.is_relative_to, self._starting_points):
            return "/".join(
                filter(None, [self._name_of_folder(folder), *path.relative_to(folder).parts])
            )
        return self._layout.name_of(path)

    def _name_of_data(self, path: Path) -> str:
        name = self._name_of(path) or ""
        return name if is_data_path(name) or self._lacks(path, True) else ""

    @staticmethod
    def _plain(folder: str) -> str:
        """A notebook's cell could not write to a folder that has a space in its name."""
        parts = (re.sub(r"[^\w.+=-]|^\W|\.$", "_", part)[:100] for part in folder.split("/"))
        return "/".join(parts)

    def _has_changed(self, path: Path) -> bool:
        return path in self._read and _time(path) != self._read[path].changed


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _time(path: Path) -> int:
    return path.stat().st_mtime_ns


def _within(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""


def _option_and_value(argument: str) -> tuple[str, str]:
    """Such as `--data=` and `a.csv`."""
    option, sign, value = argument.rpartition("=")
    return option + sign, value


def _constants_in(sources: Sequence[str]) -> list[str]:
    nodes = (node for text in sources for node in ast.walk(parsed(text)))
    found = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return [each for each in dict.fromkeys(found) if 0 < len(each) < 1000 and "\0" not in each]


def _packages(
    imported: list[str], source: str, ran_here: bool
) -> tuple[tuple[str, ...], list[str]]:
    """The requirements, and the imports that no package index is known to have."""
    try:
        pin = pins.pin_for(None, source)
    except JitvizError:  # it has no header
        pin = None
    if pin is not None:
        return tuple(each for each in pin.requirements[1:] if _is_fetchable(Requirement(each))), []
    providers = importlib.metadata.packages_distributions() if imported else {}
    found, strangers = set(), []
    for name in imported:
        distributions = map(importlib.metadata.distribution, providers.get(name, ()))
        # One that came from a folder or an address may share its name with a stranger's.
        known = [each for each in distributions if not _is_from_an_address(each)]
        strangers += [name] if not known else []
        for each in known:
            found.add(each.name + (f"=={each.version.partition('+')[0]}" if ran_here else ""))
    return tuple(sorted(found)), strangers


def _is_fetchable(requirement: Requirement) -> bool:
    """Not jitviz by its bare name, nor a path of this machine or an address with a password."""
    if requirement.url:
        return re.match(r"(git\+)?https://[^/@]+/", requirement.url) is not None
    return canonicalize_name(requirement.name) != "jitviz"


def _is_from_an_address(distribution: importlib.metadata.Distribution) -> bool:
    is_condas = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return distribution.read_text("direct_url.json") is not None and not is_condas
