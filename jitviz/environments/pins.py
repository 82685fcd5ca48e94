"""What a pinned environment holds: a torch release or a script's own header, and what suits it."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import math
import operator
import os
import platform
import re
import sys
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jitviz.common.source_text import FIRST_TORCH_WITH_NUMPY_2, HEADER
from jitviz.errors import JitvizError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

INSTALLED = "installed"
OLDEST = Version("1.0.1")
_PYTHONS = (
    (Version("2.15"), range(11, 15)),
    (Version("2.9"), range(10, 15)),
    (Version("2.6"), range(9, 14)),
    (Version("2.5"), range(9, 13)),
    (Version("2.2"), range(8, 13)),
    (Version("2.0"), range(8, 12)),
    (Version("1.11"), range(7, 11)),
    (Version("1.7.1"), range(7, 10)),
    (Version("1.4"), range(7, 9)),
    (OLDEST, range(7, 8)),
)
"""From each release on, the minor versions of Python 3 that it has wheels for, from 3.7."""
_NEWEST_USABLE = {"1.7": 8, "2.0": 10, "2.2": 11, "2.3": 11, "2.9": 13}
"""These have wheels for a newer Python 3 than this, on which torch.compile refuses to run.

On 1.7, a process that took a backward pass may crash or hang as it ends.
"""
_SETUPTOOLS = (
    (Version("2.11"), ()),
    (Version("2.2"), ("setuptools",)),
    (Version("2.0"), ("setuptools<70",)),  # for pkg_resources.packaging, which 70 took away
    (Version("1.12"), ()),
    (Version("1.10"), ("setuptools<70",)),
)
"""From each release on, what torch or its Inductor imports, and does not always require."""
_CONCEIVABLE = [
    Version(f"{major}.{minor}.{patch}")
    for major, minors in ((2, 30), (1, 14))
    for minor in reversed(range(minors))
    for patch in (2, 1, 0)
][:-1]
_OLD_NUMPYS = [f"1.{minor}.{patch}" for minor in range(16, 27) for patch in range(7)]
_UV_SOURCES = {
    "pip",
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "sources",
    "torch-backend",
}
_OR_YOUR_OWN = "or make the environment yourself and give --python."
_FIRST_WITH_NUMPY_2 = Version(FIRST_TORCH_WITH_NUMPY_2)


@dataclass(frozen=True)
class Pin:
    requirements: tuple[str, ...]
    """torch comes first."""
    requires_python: str = ""
    build: str = ""
    """Such as `cu116` or `cpu`, as uv's torch backend. Empty for the index's own."""

    @property
    def torch(self) -> Version | None:
        """The release, if it is exactly one."""
        specifiers = Requirement(self.requirements[0]).specifier
        exact = [s.version for s in specifiers if s.operator[:2] == "==" and "*" not in s.version]
        return Version(exact[0]) if exact else None

    @property
    def name(self) -> str:
        """The name of its folder in the cache."""
        holds = (self.packages, self.pythons, *([self.backend] if self.backend else []))
        digest = hashlib.sha256(repr(holds).encode()).hexdigest()
        return f"torch-{self.torch or 'any'}-{digest[:8]}"

    @property
    def backend(self) -> str:
        return self.build or os.environ.get("UV_TORCH_BACKEND", "")

    @property
    def packages(self) -> tuple[str, ...]:
        """The requirements to install, with a NumPy and a setuptools that this torch can use."""
        torch, *others = self.requirements
        if not any(_is_named(each, "setuptools") for each in map(Requirement, others)):
            others += setuptools_for(self._newest)
        asked = [r.specifier for r in map(Requirement, others) if _is_named(r, "numpy")]
        allows_old = all(any(each.filter(_OLD_NUMPYS)) or not each for each in asked)
        is_exact = any(s.operator == "==" for each in asked for s in each)
        if self._newest < _FIRST_WITH_NUMPY_2 and allows_old and not is_exact:
            return torch, *others, "numpy<2"
        return (torch, *others) if asked else (torch, *others, "numpy")

    @property
    def pythons(self) -> tuple[str, ...]:
        """The Python versions that suit it, the newest first.

        One on which it does not fully work suits it only if the header allows no other.
        """
        release = self._newest
        newest = _NEWEST_USABLE.get(f"{release.major}.{release.minor}", math.inf)
        with_wheels = self._pythons_for(release)
        return tuple(v for v in with_wheels if Version(v).minor <= newest) or with_wheels

    @property
    def is_met_here(self) -> bool:
        """Whether this very interpreter will do, so that nothing need be downloaded."""
        suits = self.allows(platform.python_version())
        is_there = suits and all(map(_is_installed, map(Requirement, self.requirements)))
        build = self.build or ("" if self.backend in ("cpu", "auto") else self.backend)
        return is_there and build in ("", _build_of(importlib.metadata.version("torch")))

    def allows(self, python: str) -> bool:
        is_version = re.fullmatch(r"\d+(\.\d+)+", python) is not None
        return is_version and python in SpecifierSet(self.requires_python)

    @functools.cached_property
    def _newest(self) -> Version:
        """The release, or as late a one as a range may come to."""
        allowed = Requirement(self.requirements[0]).specifier.filter(_CONCEIVABLE)
        return self.torch or next(filter(self._pythons_for, allowed), _PYTHONS[0][0])

    def _pythons_for(self, release: Version) -> tuple[str, ...]:
        minors = next(minors for first, minors in _PYTHONS if release >= first)
        versions = (f"3.{minor}" for minor in reversed(minors))
        return tuple(v for v in versions if any(self.allows(f"{v}.{patch}") for patch in range(30)))

    def __str__(self) -> str:
        torch, *others = (re.sub(r"^([\w.-]+)==", r"\1 ", each) for each in self.requirements)
        return ", ".join([f"{torch}+{self.build}" if self.build else torch, *others])


def setuptools_for(release: Version) -> tuple[str, ...]:
    return next((needed for first, needed in _SETUPTOOLS if release >= first), ())


def release_of(version: object) -> Version:
    """`1.12` is 1.12.0, as it is to pip. It is given without its build, such as `+cpu`."""
    if not isinstance(version, str):
        raise JitvizError(f'Give a torch version as text, such as "1.12.0", not {version!r}.')
    text = importlib.metadata.version("torch") if version == INSTALLED else version
    try:
        parsed = Version(Version(text).public)
    except ValueError:
        raise JitvizError(f"{version[:40]!r} is not a torch version. Write it as 1.12.0.") from None
    if parsed < OLDEST:
        raise JitvizError(f"torch {version} is too old. jitviz replays on {OLDEST} and later.")
    return Version(f"{parsed}.0") if re.fullmatch(r"\d+\.\d+", str(parsed)) else parsed


def pin_for(version: str | None, header_of: str | None) -> Pin | None:
    """`header_of` is a script's source. A version given beside it takes the place of its torch."""
    if version is None and header_of is None:
        return None
    requirements, python = ([], "") if header_of is None else _read_header(header_of)
    others = sorted({str(each) for each in requirements if not _is_named(each, "torch")})
    if version is not None:
        return Pin((f"torch=={release_of(version)}", *others), build=_build_of(version))
    if url := next((r.url for r in requirements if _is_named(r, "torch") and r.url), None):
        raise JitvizError(
            f"The script's header takes torch from {url}, which jitviz does not install. Write a "
            f"version such as torch==1.12.0+cu116, {_OR_YOUR_OWN}"
        )
    pin = Pin((f"torch{_torch_in(requirements)}", *others), python)
    if pin.torch is not None:
        pin = Pin((f"torch=={release_of(str(pin.torch))}", *others), python, pin.torch.local or "")
    if not pin.pythons and not pin.is_met_here:
        raise JitvizError(
            f"The script's header asks for Python {python}, for which {pin.requirements[0]} has "
            "no wheel. Change its requires-python."
        )
    return pin


def _build_of(version: str) -> str:
    return version.partition("+")[2].strip()


def header_objection(source: str, version: str) -> str:
    """What a script's header asks for that this torch release does not meet, if anything."""
    try:
        (requirements, python), release = _read_header(source), release_of(version)
    except (JitvizError, importlib.metadata.PackageNotFoundError):  # no header, or no torch
        return ""
    wanted = _torch_in(requirements)
    public = SpecifierSet(re.sub(r"\+[\w.]+", "", str(wanted)))
    if not public.contains(release, prereleases=True):
        return "torch" + ",".join(sorted(map(str, wanted), reverse=True))
    pin = Pin((f"torch=={release}",), python)
    suits = pin.allows(platform.python_version()) if version == INSTALLED else pin.pythons
    return "" if suits else f"Python{python}"


def _torch_in(requirements: list[Requirement]) -> SpecifierSet:
    torches = (each for each in requirements if _is_named(each, "torch"))
    wanted = [each.specifier for each in torches if not each.marker or each.marker.evaluate()]
    return functools.reduce(operator.and_, wanted, SpecifierSet())


def _read_header(source: str) -> tuple[list[Requirement], str]:
    found = HEADER.search(source)
    if found is None:
        raise JitvizError(
            "Only a script with a PEP 723 header can be run as pinned. Add one, from "
            "'# /// script' to '# ///', or name a torch version."
        )
    try:
        header = tomllib.loads(re.sub(r"^# ?", "", found[1], flags=re.MULTILINE))
        listed, python = header.get("dependencies", []), header.get("requires-python", "")
        if not isinstance(listed, list) or not all(isinstance(s, str) for s in [*listed, python]):
            raise InvalidRequirement("dependencies is a list of strings, requires-python a string")
        if unread := _UV_SOURCES & header.get("tool", {}).get("uv", {}).keys():
            raise JitvizError(
                f"The script's header has [tool.uv] {', '.join(sorted(unread))}, which jitviz does "
                "not follow. Write a build into the version, as in torch==1.12.0+cu116, or name "
                f"the index in UV_DEFAULT_INDEX, {_OR_YOUR_OWN}"
            )
        parsed = list(map(Requirement, listed))
        # Those for other platforms go. One about Python's version is uv's to judge, later.
        here = [
            r for r in parsed if not r.marker or r.marker.evaluate() or "python" in str(r.marker)
        ]
        return here, str(SpecifierSet(python))
    except (ValueError, AttributeError) as error:  # of tomllib or packaging, or for no table
        reason = str(error).partition("\n")[0]
        raise JitvizError(f"The script's PEP 723 header cannot be read: {reason}.") from error


def _is_named(requirement: Requirement, name: str) -> bool:
    return canonicalize_name(requirement.name) == name


def _is_installed(requirement: Requirement) -> bool:
    if requirement.marker and not requirement.marker.evaluate():
        return True
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    is_plain = not requirement.url and not requirement.extras
    return is_plain and requirement.specifier.contains(version, prereleases=True)
