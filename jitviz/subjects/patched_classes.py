"""Patched classes and functions in this process, beside the user's own, which stay as they are.

Only definitions are run again, and only those that a patch changes or that use a changed one.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from jitviz.cleanup.scratch import TEMPORARY, Scratch
from jitviz.common.source_text import parsed
from jitviz.common.writing import writing_errors
from jitviz.patches.draft import is_installed
from jitviz.patches.source import names_in
from jitviz.subjects.main_statements import DEFINITIONS, global_statements, only_names_code
from jitviz.subjects.rebuilding import is_a_definition

_numbers = itertools.count(1)


class PatchedClasses:
    def __init__(self, main: tuple[str, str], files: Mapping[str, str]) -> None:
        """`main` has the notebook's definitions before and after. `files` is by real path."""
        self._main, self._files = main, files
        self._copies: dict[str, types.ModuleType | None] = {}
        self._newer: dict[tuple[str, str], Any] = {}
        """By name, since the notebook may have defined a class again by now."""

    def newer(self, definition: Any) -> Any:
        self._copy_of(definition.__module__)
        return self._newer.get((definition.__module__, definition.__qualname__), definition)

    def _copy_of(self, name: str) -> types.ModuleType | None:
        """None for a Python module that the patch has no bearing on."""
        if name not in self._copies:
            self._copies[name] = None  # for modules that import each other
            module = sys.modules.get(name)
            if module and (texts := self._texts_of(module)):
                self._copies[name] = self._made(module, *texts)
        return self._copies[name]

    def _texts_of(self, module: types.ModuleType) -> tuple[str, str] | None:
        if module.__name__ == "__main__":
            return self._main
        file = getattr(module, "__file__", None) or ""
        is_ours = module.__name__.partition(".")[0] in ("jitviz", "torch")
        if not self._files or not file.endswith(".py") or is_installed(file) or is_ours:
            return None
        text = "".join(linecache.getlines(file))
        return text, self._files.get(os.path.realpath(file), text)

    def _made(self, module: types.ModuleType, old: str, new: str) -> types.ModuleType | None:
        imported = dict(self._newer_imports(module))
        statements = _to_run_again(old, new, set(imported))
        if not statements and not imported:
            return None
        stem = "cells" if module.__name__ == "__main__" else module.__name__.replace(".", "_")
        name, folder = f"{stem}_patched_{next(_numbers)}", Scratch()
        path = folder.path / f"{name}.py"  # TorchScript reads source from files
        with writing_errors(TEMPORARY):
            path.write_text(new, encoding="utf-8")
        copy = sys.modules[name] = types.ModuleType(name)
        own = {"__name__": name, "__file__": str(path), "__spec__": None, "__folder__": folder}
        vars(copy).update({**vars(module), **imported, **own})
        exec(compile(ast.Module(statements, []), path, "exec", dont_inherit=True), vars(copy))
        for key, value in vars(copy).items():
            if is_a_definition(value) and (value.__module__, value.__qualname__) == (name, key):
                self._note(module.__name__, value)
        return copy

    def _note(self, module: str, new: Any) -> None:
        self._newer[module, new.__qualname__] = new
        for name, inner in vars(new).items() if inspect.isclass(new) else ():
            if is_a_definition(inner) and inner.__qualname__ == f"{new.__qualname__}.{name}":
                self._note(module, inner)

    def _newer_imports(self, module: types.ModuleType) -> Iterator[tuple[str, Any]]:
        for key, value in list(vars(module).items()):
            if inspect.ismodule(value) and (copy := self._copy_of(value.__name__)):
                yield key, copy
            elif is_a_definition(value) and self.newer(value) is not value:
                yield key, self.newer(value)


def _to_run_again(old: str, new: str, replaced: set[str]) -> list[ast.stmt]:
    known = set(map(ast.dump, global_statements(parsed(old))))
    statements = list(global_statements(parsed(new)))
    # A switch that a patch sets, such as a flag of Dynamo's, is not for this process.
    kinds = (*DEFINITIONS, ast.Import, ast.ImportFrom)
    chosen = [
        statement
        for statement in statements
        if getattr(statement, "module", "") == "__future__"
        or (
            ast.dump(statement) not in known and (isinstance(statement, kinds) or _bound(statement))
        )
    ]
    while True:
        replaced = replaced.union(*map(_bound, chosen))
        users = (s for s in statements if only_names_code(s) and names_in(s) & replaced)
        if not (more := [statement for statement in users if statement not in chosen]):
            has_work = any(getattr(s, "module", "") != "__future__" for s in chosen)
            return [statement for statement in statements if has_work and statement in chosen]
        chosen += more


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return {target.id for target in targets if isinstance(target, ast.Name)}
