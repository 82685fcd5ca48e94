"""A failed guard, which torch has as text, as the value that changed."""

from __future__ import annotations

import collections
import contextlib
import re
from typing import Any

import torch

from .. import sites
from .events import FailedGuard
from .guard_text import read_guard

_COMMENTED_LINE = re.compile(r"# (\S+):(\d+) in ")
_OWNERS = ("L['self']", "L['args'][0]")


def change_in(failed: list[FailedGuard], files: list[str]) -> dict[str, Any]:
    """What most of the earlier compilations fail on. `files` are those that a guard may name."""
    changes = [_change(each, files) for each in failed]
    # A graph that was made for another module says nothing about this one.
    changes = [each for each in changes if each["kind"] != "owner"] or changes
    counts = collections.Counter(each["source"] for each in changes)
    return max(changes, key=lambda each: counts[each["source"]])


def _change(failed: FailedGuard, files: list[str]) -> dict[str, Any]:
    whole = _failing_text(failed)
    change = read_guard(whole)
    change["site"] = None if change["kind"] in ("size", "stride") else _site(failed, whole, files)
    with contextlib.suppress(Exception):  # the guard may have failed because it is gone
        change.update(_as_it_is_now(change, failed.scope))
    return change


def _failing_text(failed: FailedGuard) -> str:
    """torch checks the guards on symbolic values together, and does not say which one failed."""
    for text in failed.texts if failed.texts[1:] else ():
        with contextlib.suppress(Exception):
            if not eval(text, dict(failed.scope)):
                return text
    return failed.texts[0]


def _as_it_is_now(change: dict[str, Any], scope: dict[str, Any]) -> dict[str, Any]:
    source, kind = change["source"], change["kind"]
    value = eval(source, dict(scope))
    owner = re.sub(r"(\._\w+s\['\w+'\]|\.\w+)$", "", source)
    is_attribute = owner != source and isinstance(eval(owner, dict(scope)), torch.nn.Module)
    if kind == "size":
        now = str(value.shape[change["axis"]])
    elif kind in ("rank", "length"):
        now = str(value.dim() if kind == "rank" else len(value))
    else:
        is_plain = isinstance(value, (bool, int, float, str, type(None)))
        now = repr(value)[:60] if kind == "value" and is_plain else ""
    if kind == "type" and source in _OWNERS and isinstance(value, torch.nn.Module):
        kind = "owner"
    return {"kind": kind, "now": now, "type": type(value).__name__, "is_attribute": is_attribute}


def _site(failed: FailedGuard, text: str, files: list[str]) -> sites.Site | None:
    """A guard on a symbolic value has no stack, but its comment has the end of a path."""
    own = sites.own_of(failed.stack)
    commented = _COMMENTED_LINE.search(text)
    if own or not commented:
        return own[0] if own else None
    named = (file for file in files if file.endswith(commented[1]) and not sites.in_torch(file))
    return next((sites.site(file, int(commented[2])) for file in named), None)
