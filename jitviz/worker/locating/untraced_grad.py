"""Find where a model steers autograd in a way that no trace keeps."""

from __future__ import annotations

import linecache
import sys
from typing import Any
from unittest import mock

import torch

from .. import sites
from ..compare.outcome import outcome_of


def locate(eager: Any, function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """The first `no_grad` block or tensor hook in a call of `function`, which is `eager`'s."""
    modules = eager.named_modules() if isinstance(eager, torch.nn.Module) else ()
    paths = {id(module): path for path, module in modules}
    found: list[dict[str, Any]] = []

    def noting(kind: str, original: Any) -> Any:
        def call(*given: Any) -> Any:
            frame: Any = sys._getframe(1)
            while sites.in_torch(frame.f_code.co_filename):
                frame = frame.f_back
            file, line = frame.f_code.co_filename, frame.f_lineno
            if not sites.is_ours(file):
                site = sites.site(file, line, linecache.getline(file, line).strip())
                module = paths.get(id(frame.f_locals.get("self")))
                found.append({"kind": kind, "site": site, "module": module})
            return original(*given)

        return call

    enter, hook = torch.no_grad.__enter__, torch.Tensor.register_hook
    with mock.patch.object(torch.no_grad, "__enter__", noting("no_grad", enter)):  # noqa: SIM117
        with mock.patch.object(torch.Tensor, "register_hook", noting("hook", hook)):
            outcome_of(function, args, kwargs)
    return next(iter(found), None)
