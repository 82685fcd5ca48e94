"""Write an export, in the format that its name asks for."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from jitviz.common.large_graphs import deep_recursion
from jitviz.common.units import listed
from jitviz.common.writing import (
    check_writable,
    destination_of,
    draft_beside,
    replacing,
    writing_errors,
)
from jitviz.errors import JitvizError
from jitviz.exports.addresses import Repository, checked_source
from jitviz.exports.reproduction import MAX_EMBEDDED, Reproduction, words_to_the_sender
from jitviz.exports.unreproduced import unreproduced
from jitviz.record.bundle import IN_A_REPOSITORY, Attachment, Bundle
from jitviz.record.format.archive import write_bundle

FOLDER = "/"
FORMATS = (".jitviz", ".html", ".md", ".py", ".ipynb", ".zip")
_SIGNS = {
    ".py": (b"\n# Exported by jitviz.\n", b"_as_jitviz_ran_it()"),  # the second, of older releases
    ".ipynb": (b'"jitviz_export"',),
    ".zip": (IN_A_REPOSITORY.encode(),),
}
"""How our own are known, among the kinds of file that are people's work or models."""
_TO_READ = (".html", ".md")


@dataclass(frozen=True)
class Export:
    format: str
    run: int | None = None
    install_from: str = ""
    repository: Repository | None = None

    @classmethod
    def checked(
        cls,
        format: str,
        run: int | None = None,
        install_from: str | None = None,
        repository: str | None = None,
    ) -> Export:
        return cls(format, run, checked_source(install_from), Repository.at(repository))

    @property
    def can_hold_weights(self) -> bool:
        return self.format not in _TO_READ

    def reproduction(self, bundle: Bundle) -> Reproduction:
        """What to export, with only the files that this format takes along."""
        if self.format == ".jitviz":  # it holds every run, and opens on this one
            about = Reproduction.of(bundle, self.run)
            if self.run is None:
                return about
            record = replace(about.bundle.record, chosen=about.position)
            return replace(about, bundle=replace(about.bundle, record=record))
        about = Reproduction.of(bundle, self.run, takes_a_remedy=self.format == ".py")
        with_cure = about.trimmed(with_cure=self.format != ".py")
        is_too_large = self.format == ".ipynb" and with_cure.bundle.attached_size > MAX_EMBEDDED
        return about.trimmed(with_cure=False) if is_too_large else with_cure

    def remarks(self, bundle: Bundle, asked_for_weights: bool) -> list[str]:
        about = self.reproduction(bundle)
        has_every_run = self.format in (".jitviz", ".html", FOLDER, ".zip")
        found = words_to_the_sender(
            about.bundle, self.can_hold_weights, asked_for_weights, has_every_run
        )
        if self.can_hold_weights:
            found += unreproduced(about, ".zip" if self.format == FOLDER else self.format)
        if self.format in (".py", FOLDER, ".zip") and about.position is not None:
            from jitviz.exports.script import shortcomings

            found += shortcomings(about)
        if self.format in (FOLDER, ".zip") and not self.repository:
            found.append(
                "Its README has no Binder or Colab badge, since no repository was given for it."
            )
        return found

    def to_path(self, bundle: Bundle, destination: Path) -> None:
        if self.format == FOLDER:
            with deep_recursion():
                _write_folder(self._repository(bundle), destination)
            return
        with replacing(destination) as file:
            self.to_file(bundle, file)

    @deep_recursion()
    def to_file(self, bundle: Bundle, file: IO[bytes]) -> None:
        if self.format == ".jitviz":
            write_bundle(self.reproduction(bundle).bundle, file)
        elif self.format == ".zip":
            write_zip(self._repository(bundle), file)
        else:
            file.write(self._text(bundle).encode(errors="replace"))

    def _text(self, bundle: Bundle) -> str:
        # Each brings a large library with it.
        from jitviz.exports import issue, notebook, page, script

        about = self.reproduction(bundle)
        if self.format == ".ipynb":
            return notebook.notebook_text(about, self.install_from)
        writers = {".html": page.page_text, ".md": issue.issue_text}
        return writers[self.format](about) if self.format in writers else script.script_text(about)

    def _repository(self, bundle: Bundle) -> dict[str, Attachment]:
        from jitviz.exports.repository import repository_files

        return repository_files(self.reproduction(bundle), self.install_from, self.repository)


def format_of(path: str | os.PathLike[str]) -> str:
    """Raises if nothing may be written there."""
    destination = destination_of(path)
    suffix, is_a_name = destination.suffix.lower(), destination.name[:1] not in ".-"
    is_a_folder = os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(destination)
    if is_a_folder or (is_a_name and not suffix):
        return FOLDER
    if suffix not in FORMATS:
        raise JitvizError(
            f"{destination} must end in {', '.join(FORMATS)}, which sets the format, "
            "or in / for a repository."
        )
    if suffix in _SIGNS and os.path.isfile(destination) and not _is_an_export(destination):
        raise JitvizError(
            f"{destination} is a file of yours, which an export never replaces. Give another name."
        )
    return suffix


def check_destination(path: str | os.PathLike[str]) -> None:
    """Raise if no export can be written there. Called before the runs, so as not to waste them."""
    destination = destination_of(path)
    if format_of(path) == FOLDER:
        from jitviz.exports.repository import OWN_NAMES

        _refuse_taken(destination, OWN_NAMES)
    check_writable(destination)


def _refuse_taken(folder: Path, names: Sequence[str]) -> None:
    if os.path.isfile(folder):
        raise JitvizError(f"{folder} is a file. Give the name of a new folder.")
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise JitvizError(
            f"{folder} already has {listed(taken)}. Remove that, or give a new folder."
        )


def _is_an_export(path: Path) -> bool:
    with writing_errors(path), path.open("rb") as file:
        start = file.read(2**26)
    return not start or any(sign in start for sign in _SIGNS[path.suffix.lower()])


def _mode(name: str) -> int:
    return 0o755 if name.endswith("/postBuild") else 0o644


def write_zip(files: Mapping[str, Attachment], file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, attachment in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr, member.file_size = (0o100000 | _mode(name)) << 16, attachment.size
            with archive.open(member, "w") as copy:
                attachment.copy_to(copy)


def _write_folder(files: Mapping[str, Attachment], destination: Path) -> None:
    """An empty clone will do, but nothing in it is replaced."""
    tops = list(dict.fromkeys(name.partition("/")[0] for name in files))
    _refuse_taken(destination, tops)
    is_there = destination.is_dir()
    draft = draft_beside(destination / "any" if is_there else destination)
    try:
        with writing_errors(destination):
            for name, attachment in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("wb") as copy:
                    attachment.copy_to(copy)
                (draft / name).chmod(_mode(name))
            for name in tops if is_there else [""]:
                (draft / name).rename(destination / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
