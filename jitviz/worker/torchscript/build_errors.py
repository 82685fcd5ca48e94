"""What a failed build, save or load leaves to be seen, beyond torch's own message."""

from __future__ import annotations

import contextlib
import importlib.util
import pickletools
import re
import sys
import zipfile
from typing import Any

import torch

from .. import sites
from ..jit import compat
from ..probes.value_types import type_of

_MAX_PICKLE_BYTES = 2**24
_PLAIN = (torch.Tensor, bool, int, float, str, type(None), list, tuple, dict)


def attributes_of(subject: Any) -> dict[tuple[str, str, str], Any]:
    """By module path, class and name. Taken before a trace, to see what tracing changes."""
    owner = getattr(subject, "__self__", subject)
    modules = owner.named_modules() if isinstance(owner, torch.nn.Module) else ()
    return {
        (path, type(module).__name__, name): (
            value,
            len(value) if isinstance(value, (list, dict)) else 0,
        )
        for path, module in modules
        for name, value in (*vars(module).items(), *dict(module._buffers.items()).items())
        if isinstance(value, _PLAIN) and not name.endswith("_hooks")
    }


def facts_of(kind: str, subject: Any, before: dict[Any, Any], message: str) -> dict[str, Any]:
    facts: dict[str, Any] = {"subject": compat.name_of(subject)}
    with contextlib.suppress(Exception):  # looking must not hide the error itself
        if kind == "load":
            facts["archive"] = _archive_kind(subject)
            operator = re.search(r"Unknown builtin op: (\w+)::", message)
            facts["is_importable"] = bool(operator and importlib.util.find_spec(operator[1]))
            return facts
        owner = getattr(subject, "__self__", subject)
        facts["is_module"] = isinstance(subject, torch.nn.Module)
        modules = dict(owner.named_modules()) if isinstance(owner, torch.nn.Module) else {}
        facts["classes"] = {type(each).__name__: at for at, each in reversed(list(modules.items()))}
        homes = (sys.modules.get(type(each).__module__) for each in modules.values())
        files = {getattr(home, "__file__", None) or "" for home in homes}
        facts["files"] = [file for file in files if file and not sites.LIBRARY_FILE.search(file)]
        facts["unregistered"] = [
            [type(module).__name__, name]
            for module in modules.values()
            for name, value in vars(module).items()
            if name != "_modules" and "?Module" in repr(type_of(value))
        ]
        after = attributes_of(subject) if before else {}
        facts["changed"] = [
            key
            for key, (value, length) in after.items()
            if key not in before or before[key][0] is not value or before[key][1] != length
        ]
    return facts


def _archive_kind(file: Any) -> str:
    """Nothing is unpickled: the names that a pickle refers to tell what it holds."""
    if not zipfile.is_zipfile(file):
        with open(file, "rb") as opened:
            start = opened.read(16)
        kinds = {b"PK": "cut short", b"\x80": "old pickle", b"version https:": "git lfs pointer"}
        return next((name for magic, name in kinds.items() if start.startswith(magic)), "other")
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "archive_format" in members:
            return "exported program"
        if "data.pkl" not in members:
            return "other"
        with archive.open(members["data.pkl"]) as data:
            content = data.read(_MAX_PICKLE_BYTES)
        if "constants.pkl" in members:
            code = (archive.read(name) for part, name in members.items() if part.endswith(".py"))
            return "optimized" if any(b"mkldnn" in text.lower() for text in code) else "torchscript"
    texts = {value for _, value, _ in pickletools.genops(content) if isinstance(value, str)}
    return "pickled model" if "_forward_hooks" in texts else "state dict"
