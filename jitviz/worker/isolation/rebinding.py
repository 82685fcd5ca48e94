"""Replace functions of the standard library, also where a module has already taken them."""

from __future__ import annotations

import os
import sys
from typing import Any

_NATIVE = ("posix", "nt", "_io", "_frozen_importlib_external")
_SUPPORTS = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)


def rebind(replacements: dict[Any, Any]) -> None:
    """Such as `tarfile.bltn_open`, which is bound before a job comes if torch is imported."""
    by_id = {id(old): new for old, new in replacements.items()}
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in _NATIVE:
            own = getattr(module, "__dict__", {})
            own.update({key: by_id[id(value)] for key, value in own.items() if id(value) in by_id})
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)  # up to Python 3.10
    for key, value in list(vars(accessor).items()) if accessor else ():
        if id(value) in by_id:
            setattr(accessor, key, staticmethod(by_id[id(value)]))
    for supporting in _SUPPORTS:
        supporting.update([new for old, new in replacements.items() if old in supporting])
