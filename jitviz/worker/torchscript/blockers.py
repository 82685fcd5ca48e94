"""After a failed `torch.jit.script`, find the first error of each module, and not only one.

Modules are scripted from the leaves up. Above one that fails, only the syntax can be checked.
"""

from __future__ import annotations

import time
from typing import Any, Iterator

import torch

from ..failures import describe_error

_MAX_SECONDS = 15.0


def survey(model: Any, script: Any) -> Iterator[dict[str, Any]]:
    """Yields the path and the class of each module that fails, with its error."""
    give_up = time.perf_counter() + _MAX_SECONDS
    compiles: dict[Any, bool] = {}

    def visit(path: str, module: Any) -> Iterator[dict[str, Any]]:
        children = [each for each in module._modules.items() if each[1] is not None]
        for name, child in children:
            if _kind_of(child) not in compiles:
                yield from visit(f"{path}.{name}".lstrip("."), child)
        is_whole = all(compiles[_kind_of(child)] for _, child in children)
        compiles[_kind_of(module)] = False
        if time.perf_counter() > give_up:
            return
        try:
            if is_whole:
                # Or a second try on a class says "Can't redefine method".
                torch.jit._recursive.concrete_type_store.type_store.clear()
                script(module)
                compiles[_kind_of(module)] = True
            elif type(module).forward is not torch.nn.Module.forward:
                torch.jit.frontend.get_jit_def(type(module).forward, "forward", self_name="self")
        except Exception as error:
            yield {
                "module": path,
                "class_name": type(module).__name__,
                "error": describe_error(error),
            }

    if isinstance(model, torch.nn.Module) and hasattr(torch.jit, "_recursive"):
        yield from visit("", model)


def _kind_of(module: Any) -> Any:
    """The same for modules that compile alike, so that one of a dozen like layers is tried."""
    own = (each for each in vars(module).items() if not each[0].startswith("__"))
    attributes = tuple((name, type(value)) for name, value in own)  # scripting adds the others
    children = tuple(_kind_of(child) for child in module._modules.values() if child is not None)
    return type(module), attributes, children
