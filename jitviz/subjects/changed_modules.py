"""A fresh process imports a file as it is now, which may not be the code that a live model runs."""

from __future__ import annotations

import inspect
import os
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from jitviz.errors import JitvizError
from jitviz.patches.draft import is_installed


def refuse_a_changed_module(module: ModuleType) -> None:
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or is_installed(file) or module.__name__.startswith("torch."):
        return
    try:
        with tokenize.open(file) as opened, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            on_disk = set(map(_essence, _all_in(compile(opened.read(), file, "exec", 0, True))))
    except (OSError, SyntaxError, ValueError):
        on_disk = set()
    for name, function in _functions_of(module):
        code = function.__code__
        # pytest compiles its files in a way of its own.
        is_comparable = code.co_filename == file and "@pytest_ar" not in vars(module)
        if is_comparable and _essence(code) not in on_disk:
            raise JitvizError(
                f"{os.path.basename(file)} has changed since it was imported, at {name}. Import "
                "it again, as with importlib.reload, and make the model anew."
            )
        if function.__module__ == "__main__":
            raise JitvizError(
                f"{module.__name__}.{name} has been replaced by your {function.__name__}, which "
                "a fresh process would not have. Do that in a %%jitviz cell, or in the file."
            )


def _functions_of(module: ModuleType) -> Iterator[tuple[str, FunctionType]]:
    for name, value in vars(module).items():
        is_own_class = inspect.isclass(value) and value.__module__ == module.__name__
        members = {f"{name}.{key}": v for key, v in vars(value).items()} if is_own_class else {}
        yield from ((n, f) for n, f in {name: value, **members}.items() if inspect.isfunction(f))


def _all_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _all_in(inner) if isinstance(inner, CodeType) else ()


def _essence(code: CodeType) -> object:
    """All but where it stands in its file."""
    constants = (_essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts)
    return code.co_name, code.co_code, code.co_names, tuple(constants)
