"""What a call changes in the lists, dicts and objects that it is given."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from . import values


class Contents:
    def __init__(self, given: Any) -> None:
        self._given = given
        self.before = dict(values.parts(given))

    def changes(self, result: Any = None) -> dict[str, Any]:
        """By path, each new value, or None where one has gone."""
        now, before = dict(values.parts(self._given)), self.before
        new = {p: v for p, v in now.items() if p not in before or not _is_same(v, before[p])}
        found = {**{path: None for path in before if path not in now}, **new}
        # An object that is handed back, such as a cache of keys, reaches the caller that way.
        returned = {id(item) for _, item in values.items(result)} if found else ()
        kept = tuple(f"{path}." for path, item in values.items(self._given) if id(item) in returned)
        return {path: value for path, value in found.items() if not path.startswith(kept)}


def _is_same(first: Any, second: Any) -> bool:
    """An array is a new tensor each time that it is looked at."""
    if first is second or type(first) is not type(second):
        return first is second
    if not torch.is_tensor(first):
        return repr(first) == repr(second)  # NaN is itself too
    with contextlib.suppress(RuntimeError):  # such as a sparse or a meta tensor
        equal = (first == second) | ((first != first) & (second != second))
        return bool((first.shape, first.dtype) == (second.shape, second.dtype) and equal.all())
    return False
