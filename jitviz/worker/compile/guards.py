"""A failed guard, which torch has as text, as the value that changed."""

from __future__ import annotations

import collections
import contextlib
import re
from typing import Any

import torch

from .. import sites
from .hooks import FailedGuard

_SOURCE = re.compile(r"[LG]\['[^']+'\](?:\.\w+\b(?!\()|\[[^\[\]]+\])*")
_OF_A_TENSOR = re.compile(
    r"^tensor '.*' (size|stride|rank|dtype|dispatch key set|requires_grad) mis"
)
_AXIS = re.compile(r"mismatch at index (\d+)|\.(?:size|stride)\(\)\[(\d+)\]")
_EXPECTED = re.compile(r"[Ee]xpected:? (.+?), (?:actual|got)| (?:==|is) (.+)$")
_COMMENTED_LINE = re.compile(r"# (\S+):(\d+) in ")
_OWNERS = ("L['self']", "L['args'][0]")
_KINDS = {
    r"^GLOBAL_STATE": "global state",
    r"\.size\(\)\[": "size",
    r"\.stride\(\)\[": "stride",
    r"^len\(|^not [LG]|___tuple_iterator_len": "length",
    r"dict\.keys|___dict_contains|KeyError": "keys",
    r"___check_obj_id": "identity",
    r"___check_type_id|expected type of": "type",
    r" == | is ": "value",
}


def change_in(failed: list[FailedGuard], files: list[str]) -> dict[str, Any]:
    """What most of the earlier compilations fail on. `files` are those that a guard may name."""
    changes = [_change(each, files) for each in failed]
    # A graph that was made for another module says nothing about this one.
    changes = [each for each in changes if each["kind"] != "owner"] or changes
    counts = collections.Counter(each["source"] for each in changes)
    return max(changes, key=lambda each: counts[each["source"]])


def readable(source: str) -> str:
    """`self.head.weight` for `L['self']._modules['head']._parameters['weight']`."""
    text = re.sub(r"\._(?:modules|parameters|buffers)\['([^']+)'\]", r".\1", source)
    text = re.sub(r"^[LG]\['([^']+)'\]", r"\1", text)
    text = re.sub(r"^__import_(\w+)", lambda found: found[1].replace("_dot_", "."), text)
    return re.sub(r"\.__code__$|\.__dict__", "", text)


def _change(failed: FailedGuard, files: list[str]) -> dict[str, Any]:
    whole = _failing_text(failed)
    text = re.split(r" +# ", whole)[0].strip()
    of_a_tensor, found, axis = _OF_A_TENSOR.match(text), _SOURCE.search(text), _AXIS.search(text)
    kinds = (kind for pattern, kind in _KINDS.items() if re.search(pattern, text))
    kind = (
        of_a_tensor[1].replace("dispatch key set", "device")
        if of_a_tensor
        else next(kinds, "other")
    )
    source, expected = found[0] if found else "", _EXPECTED.search(text)
    change = {
        "kind": kind,
        "source": source,
        "subject": readable(source) or text.partition("changed:")[2].strip(),
        "axis": int(axis[1] or axis[2]) if axis else None,
        "was": (expected[1] or expected[2])[:60] if expected else "",
        "guard": _SOURCE.sub(lambda each: readable(each[0]), text)[:300],
        "site": None if kind in ("size", "stride") else _site(failed, whole, files),
    }
    if text.startswith("not "):
        change["was"] = "0"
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
