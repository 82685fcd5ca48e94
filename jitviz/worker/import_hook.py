"""Act on a package the moment that it has been imported, whoever imports it and when."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any, Callable


def after_import(
    name: str, after: Callable[[], None], before: Callable[[], None] = lambda: None
) -> None:
    """If it is imported already, `after` is called at once."""
    hooks = (hook for hook in sys.meta_path if isinstance(hook, _ImportHook))
    waiting = next((hook for hook in hooks if hook.name == name), None)
    if waiting is not None:
        waiting.afterwards.append(after)
    elif name in sys.modules:
        after()
    else:
        sys.meta_path.insert(0, _ImportHook(name, before, after))


def expect(name: str) -> None:
    """For a package that may be what imports torch. It is only half there when we first ask."""
    after_import(name, lambda: None)


class _ImportHook:
    def __init__(self, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self.name = name
        self._before = before
        self.afterwards = [after]
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: Any) -> None:
            self._searching = True
            try:
                self._before()
                execute(module)
            finally:
                sys.meta_path.remove(self)
            for after in self.afterwards:
                after()

        spec.loader.exec_module = execute_and_tell
        return spec
