"""The list of front ends. All else reaches their code only by the names that they give here."""

from __future__ import annotations

import functools
import importlib
import re

from jitviz.facts.frontend import Frontend

_PACKAGES = [
    "torchscript",
    "compile",
    "export",
]
"""Each has a FRONTEND."""


@functools.cache
def all_frontends() -> dict[str, Frontend]:
    """Every front end, by its name."""
    found = (importlib.import_module(f"jitviz.facts.{name}").FRONTEND for name in _PACKAGES)
    return {frontend.name: frontend for frontend in found}


def frontend_named(name: str) -> Frontend:
    """A saved file may name one that this release lacks. That gets the defaults."""
    return all_frontends().get(name) or Frontend(name=name)


def frontends_used_by(source: str) -> list[Frontend]:
    """Judging by the text alone."""
    return [each for each in all_frontends().values() if re.search(each.used_by, source)]
