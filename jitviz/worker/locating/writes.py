"""Find the line at which an eager call changes what it is given, or gives a buffer a new tensor."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .. import lines, sites
from ..compare import values
from ..compare.contents import Contents
from ..compare.copies import copied
from ..compare.outcome import outcome_of


def of_an_input(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = copied((args, kwargs))
    tensors = [leaf for _, leaf in values.leaves((args, kwargs)) if torch.is_tensor(leaf)]
    found = first_change(function, args, kwargs, lambda: values.digest(tensors))
    return found and found[0]


def of_a_container(function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    args, kwargs = copied((args, kwargs))
    contents = Contents((args, kwargs))
    found = first_change(function, args, kwargs, lambda: list(contents.changes()))
    return found and {"kind": "container", "site": found[0]}


def of_a_buffer(function: Any, model: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    held = []  # or a new tensor could get an old one's id

    def buffers() -> list[tuple[str, int]]:
        held.append(dict(model.named_buffers()))
        return [(name, id(buffer)) for name, buffer in held[-1].items()]

    found = first_change(function, copied(args), copied(kwargs), buffers)
    if found is None:
        return None
    site, before, after = found
    module, _, name = next(name for name, _ in set(before) ^ set(after)).rpartition(".")
    return {"kind": "rebound", "name": name, "module": module, "site": site}


def first_change(function: Any, args: Any, kwargs: Any, look: Callable[[], Any]) -> Any:
    """The line, and what `look` gave before and after it."""
    first = look()
    found: list[Any] = []
    latest: list[tuple[str, int]] = []

    def on_an_event(frame: Any, event: str, given: Any) -> None:
        if latest and not found and look() != first:
            found.append((sites.site(*latest[-1]), first, look()))
        running = frame.f_back if event == "return" else frame
        while running and not lines.is_the_users(running.f_code.co_filename):
            running = running.f_back
        if running and event != "call":
            latest[:] = [(running.f_code.co_filename, running.f_lineno)]

    with lines.following(on_an_event):
        outcome_of(function, args, kwargs, copies=False)
    return next(iter(found), None)
