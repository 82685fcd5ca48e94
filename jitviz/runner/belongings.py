"""What a script needs besides torch, as far as its text tells: modules, packages and data files."""

from __future__ import annotations

import ast
import importlib.metadata
import os
import re
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jitviz.errors import JitvizError
from jitviz.record.parcel import Belongings, is_plain_path
from jitviz.record.record import Subject
from jitviz.record.source_text import imports_in, parsed
from jitviz.runner import pins
from jitviz.runner.files import MODEL_SUFFIXES

MAX_SOURCE = 4 * 2**20
_DATA_SUFFIXES = (*MODEL_SUFFIXES, ".npy", ".npz", ".safetensors", ".ckpt")
_GIVEN = {*sys.stdlib_module_names, "torch", "jitviz"}


def belongings_of(
    subject: Subject, file_name: str, import_folder: Path, cwd: Path, ran_here: bool
) -> Belongings:
    """With `ran_here`, this Python ran it, and so has the versions of its packages."""
    script = re.sub(r"[^\w-]+|^-", "_", Path(file_name).stem)[:100] + ".py"
    modules: dict[str, str] = {}
    imported: set[str] = set()
    lacking: list[str] = []
    named = [*subject.arguments, *(each.partition("=")[2] for each in subject.arguments)]
    pending, room = [(script, subject.source)], MAX_SOURCE
    while pending:
        name, source = pending.pop()
        tree = parsed(source)
        nodes = ast.walk(tree)
        named += [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        for parts in imports_in(tree, name):
            found = list(_files_of(parts, import_folder))
            imported.update(parts[:1] if not found else ())
            for path in (each for each in found if each not in (script, *modules, *lacking)):
                room -= os.path.getsize(import_folder / path)
                text = _source_of(import_folder / path) if room >= 0 else None
                if text is None or not is_plain_path(path):
                    lacking.append(path)
                else:
                    modules[path] = text
                    pending.append((path, text))
    own = {path.partition("/")[0].removesuffix(".py") for path in (*modules, *lacking)}
    packages, strangers = _packages(sorted(imported - own - _GIVEN), subject.source, ran_here)
    plain = filter(is_plain_path, dict.fromkeys(name.removeprefix("./") for name in named))
    files = [n for n in plain if not n.endswith(".py") and data_file(n, import_folder, cwd)]
    data = tuple(name for name in files if name.lower().endswith(_DATA_SUFFIXES))
    others = [name for name in files if name not in data]
    return Belongings(script, modules, packages, data, (*lacking, *strangers, *others))


def data_file(name: str, import_folder: Path, cwd: Path) -> Path | None:
    return next(filter(os.path.isfile, (cwd / name, import_folder / name)), None)


def _source_of(path: Path) -> str | None:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeDecodeError):
        return None


def _files_of(parts: list[str], folder: Path) -> Iterator[str]:
    """Those of the user's own that importing this dotted name runs."""
    for end in range(1, len(parts) + 1) if parts[0] not in ("torch", "jitviz") else ():
        for path in (f"{'/'.join(parts[:end])}{ending}" for ending in ("/__init__.py", ".py")):
            if os.path.isfile(folder / path):
                yield path
                break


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
        strangers += [name] * (not known)
        for each in known:
            found.add(each.name + f"=={each.version.partition('+')[0]}" * ran_here)
    return tuple(sorted(found)), strangers


def _is_fetchable(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) != "jitviz" or bool(requirement.url)


def _is_from_an_address(distribution: importlib.metadata.Distribution) -> bool:
    is_condas = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return distribution.read_text("direct_url.json") is not None and not is_condas
