"""Tensors from `.npy`, `.npz` and `.pt` files. Nothing in a file is run."""

from __future__ import annotations

import importlib
import re
from typing import Any

import torch

from .compare import values

SAFE_FROM = 2, 10
"""Up to torch 2.9.1, a crafted file can run code despite `weights_only`: GHSA-63cw-57p8-fm3p."""


def is_safe_to_load(path: str) -> bool:
    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    return _is_numpys(path) or release >= SAFE_FROM


def _is_numpys(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))


def load(path: str) -> Any:
    """An `.npz` gives a dict."""
    if not _is_numpys(path):
        return torch.load(path, map_location="cpu", weights_only=True)
    numpy = importlib.import_module("numpy")

    def as_a_tensor(array: Any) -> Any:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))

    found = numpy.load(path, allow_pickle=False)
    if isinstance(found, numpy.ndarray):
        return as_a_tensor(found)
    with found:
        return {name: as_a_tensor(found[name]) for name in found.files}


def made_by(expression: str, seed: int) -> Any:
    """The value of an expression that jitviz has written for an input."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return eval(expression, {"torch": torch})


def has_tensors(value: Any) -> bool:
    return any(torch.is_tensor(leaf) for _, leaf in values.leaves(value))


def save_as_outcomes(outputs: list[Any], path: str) -> None:
    """One for each call. Saved outputs say nothing of a device or of requires_grad."""
    outcomes = [{"result": values.kept(each), "grad": True, "random": False} for each in outputs]
    for leaf in (leaf for outcome in outcomes for leaf in outcome["result"]):  # type: ignore[attr-defined]
        for aspect in ("dtype", "device", "requires_grad"):
            leaf.pop(aspect, None)
    torch.save(outcomes, path)
