"""Note where the script's own comparison of two tensors fails."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

import torch

from .. import lines, sites
from ..jit import compat


def watch(on_failure: Callable[[Any], None], is_in_a_model: Callable[[], bool]) -> None:
    """`on_failure` is given the line."""
    testing = getattr(torch, "testing", None)
    for owner, name in ((torch, "allclose"), (torch, "equal"), (testing, "assert_close")):
        if hasattr(owner, name):
            setattr(owner, name, _watched(getattr(owner, name), on_failure, is_in_a_model))


def _watched(original: Any, on_failure: Any, is_in_a_model: Callable[[], bool]) -> Any:
    @functools.wraps(original)
    def check(*args: Any, **kwargs: Any) -> Any:
        frame, has_passed = sys._getframe(1), False
        try:
            result = original(*args, **kwargs)
            has_passed = result is not False
            return result
        finally:
            is_the_scripts = lines.is_the_users(frame.f_code.co_filename) and not is_in_a_model()
            if is_the_scripts and not has_passed:
                on_failure(sites.of_frame(frame))

    return compat.as_builtin(check, original)
