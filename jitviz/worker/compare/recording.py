"""A folder in which one run leaves its outcomes, for a later run to be held against."""

from __future__ import annotations

import contextlib
import inspect
import json
import math
import os
import re
from typing import Any

import torch

_INDEX = "index.jsonl"
_SAME = 1e-5
# What a run of ours wrote may hold the script's own inputs, of any type.
TRUSTED = (
    {"weights_only": False} if "weights_only" in inspect.signature(torch.load).parameters else {}
)


def are_alike(first: list[float], second: list[float]) -> bool:
    """For two digests."""
    pairs = zip(first, second)
    return len(first) == len(second) and all(
        math.isclose(a, b, rel_tol=_SAME, abs_tol=1e-9) for a, b in pairs
    )


def _stem(call: dict[str, Any]) -> str:
    """`Net` for `Net.forward #2`."""
    return re.split(r"[. ]", call["name"])[0]


class Recording:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._unpaired: dict[int, tuple[str, list[float]]] | None = None

    def write(self, name: str, content: Any) -> None:
        """A run that is killed leaves no half of it."""
        path = os.path.join(self._folder, name)
        torch.save(content, path + ".part")
        os.replace(path + ".part", path)

    def read(self, name: str) -> Any:
        path = os.path.join(self._folder, name)
        return torch.load(path, **TRUSTED) if os.path.exists(path) else None

    def names(self, prefix: str) -> list[str]:
        found = (name for name in os.listdir(self._folder) if name.startswith(prefix))
        return sorted(name for name in found if not name.endswith(".part"))

    def write_call(self, call: dict[str, Any]) -> None:
        """Its `number` counts the script's calls of all models, and `digest` is its inputs'."""
        self.write(f"call-{call['number']}", call)
        with open(os.path.join(self._folder, _INDEX), "a", encoding="utf-8") as index:
            index.write(json.dumps([call["number"], [_stem(call), call["digest"]]]) + "\n")

    def pair(self, call: dict[str, Any]) -> dict[str, Any] | None:
        """Takes the same call of the other run: by its number, unless the inputs say otherwise.

        Threads, and a patch that adds a call, put the numbers out of step.
        """
        if self._unpaired is None:
            self._unpaired = {}
            path = os.path.join(self._folder, _INDEX)
            with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8") as index:
                self._unpaired.update(map(json.loads, index))
        own = [call["number"]] if call["number"] in self._unpaired else []
        earlier = (number for number in self._unpaired if own or number < call["number"])
        alike = [n for n in (*own, *earlier) if are_alike(self._unpaired[n][1], call["digest"])]
        namesakes = [n for n in alike if self._unpaired[n][0] == _stem(call)]
        number = next(iter(namesakes or alike or own), None)
        if number is None:
            return None
        del self._unpaired[number]
        found: dict[str, Any] = self.read(f"call-{number}")
        return found
