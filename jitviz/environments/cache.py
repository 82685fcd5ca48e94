"""The folder of pinned environments."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs
from packaging.requirements import Requirement
from packaging.version import Version

from jitviz.common.units import listed
from jitviz.environments.pins import INSTALLED, Pin, release_of
from jitviz.errors import JitvizError, NeedsDownload

_NAME = re.compile(r"torch-(any|\d+\.\d+[\w.+]*)-[0-9a-f]{8}")


def cache_folder() -> Path:
    chosen = os.environ.get("JITVIZ_CACHE")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("jitviz")
    )


@dataclass(frozen=True)
class Environment:
    """It counts only once its marker is there, which an installation writes last."""

    folder: Path

    @classmethod
    def of(cls, pin: Pin) -> Environment:
        return cls(cache_folder() / pin.name)

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    @property
    def interpreter(self) -> Path:
        """The folder of a Python from conda-forge, if it needs one."""
        return self.folder / "python"

    @property
    def downloads(self) -> Path:
        """Kept after an interrupted installation, so that the next need not fetch them again."""
        return self.folder / "downloads"

    @property
    def log(self) -> Path:
        return self.folder / "uv.log"

    @property
    def marker(self) -> Path:
        return self.folder / "holds.txt"

    @property
    def python(self) -> Path:
        return self.venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def is_ready(self) -> bool:
        return self.marker.exists() and self.python.exists()  # its Python may have been removed

    @property
    def release(self) -> str:
        return _NAME.sub(r"\1", self.folder.name)

    @property
    def holds(self) -> str:
        return self.marker.read_text(encoding="utf-8") if self.is_ready else "unfinished"

    @property
    def python_version(self) -> str:
        """Such as `3.7.0`, for any 3.7."""
        return self.holds.rpartition("Python ")[2] + ".0"

    @property
    def size(self) -> int:
        sizes = {}
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # an installation may be at work
                    about = Path(folder, name).lstat()
                    sizes[about.st_ino] = about.st_size
        return sum(sizes.values())

    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(f"{self.folder}.lock", timeout=0)


def reusing(pin: Pin) -> Pin:
    """For a range of releases, the newest one in the cache that fits it. Else the pin itself."""
    if pin.torch is not None or not is_missing(pin):
        return pin
    wanted = Requirement(pin.requirements[0]).specifier
    for release in wanted.filter(_releases()):
        for python in (pin.requires_python, ""):
            exact = Pin((f"torch=={release}", *pin.requirements[1:]), python)
            environment = Environment.of(exact)
            if environment.is_ready and pin.allows(environment.python_version):
                return exact
    return pin


def newest_at_hand(below: Version) -> Version | None:
    """Of the installed release and those in the cache, so that it needs no download."""
    own = [release_of(INSTALLED)] if importlib.util.find_spec("torch") else []
    ready = (each for each in _releases() if not is_missing(Pin((f"torch=={each}",))))
    return max((each for each in (*own, *ready) if each < below), default=None)


def _releases() -> list[Version]:
    known = {each.release for each in environments() if each.is_ready} - {"any"}
    return sorted(map(Version, known), reverse=True)


def python_for(pin: Pin) -> str:
    """Where it is, or will be once it is installed."""
    return sys.executable if pin.is_met_here else str(Environment.of(pin).python)


def is_missing(pin: Pin) -> bool:
    return not pin.is_met_here and not Environment.of(pin).is_ready


def ask_before_downloading(pins: Sequence[Pin], agreed: Collection[str], yes: bool) -> None:
    missing = [pin for pin in pins if is_missing(pin) and pin.name not in agreed]
    if missing and not yes:
        names = "; ".join(map(str, missing)) if missing[0].requirements[1:] else listed(missing)
        raise NeedsDownload(
            f"Running on {names} needs a large download. A release of torch takes 1 to 6 GB, "
            "and is kept in jitviz's cache.",
            tuple(pin.name for pin in missing),
        )


def environments() -> list[Environment]:
    """The environments that jitviz made, whatever else is in the cache's folder."""
    named = (each for each in cache_folder().glob("torch-*") if _NAME.fullmatch(each.name))
    return [each for each in map(Environment, sorted(named)) if each.log.exists()]


def clear(wanted: Sequence[str] = ()) -> list[Environment]:
    """Remove those with these names or releases, or else all."""
    present = environments()
    wanted = [f"{word}.0" if re.fullmatch(r"\d+\.\d+", word) else word for word in wanted]
    known = {word for each in present for word in (each.folder.name, each.release)}
    if unknown := [word for word in wanted if word not in known]:
        raise JitvizError(f"The cache has no {unknown[0]!r}. `jitviz cache` lists what it has.")
    chosen = [e for e in present if not wanted or {e.folder.name, e.release} & set(wanted)]
    for environment in chosen:
        try:
            with environment.lock():
                environment.marker.unlink(missing_ok=True)
                shutil.rmtree(environment.folder)
        except filelock.Timeout:
            raise JitvizError(
                f"{environment.folder.name} is being installed. Clear it once that has ended."
            ) from None
        except OSError as error:
            raise JitvizError(
                f"{error.filename} could not be removed: {error.strerror}."
            ) from error
    return chosen
