"""Run a patched text in place of a user's file, which stays as it is on the disk.

The file keeps its path, so `__file__`, imports and tracebacks are those of the real script.
"""

from __future__ import annotations

import importlib.machinery
import linecache
import os
import runpy
from typing import Any


def install(texts: dict[str, str]) -> None:
    """`texts` has the source of each patched file, by its real path."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code, update_cache = loader.get_code, linecache.updatecache

    def patched_code(self: Any, name: str) -> Any:
        text = texts.get(os.path.realpath(self.path))
        if text is None:
            return get_code(self, name)
        return compile(text, self.path, "exec", dont_inherit=True)

    def patched_lines(path: str, module_globals: Any = None) -> list[str]:
        """TorchScript reads source through linecache, which never drops an entry without a time."""
        text = texts.get(os.path.realpath(path))
        if text is None:
            return update_cache(path, module_globals)
        lines = [line + "\n" for line in text.split("\n")]
        linecache.cache[path] = len(text), None, lines, path
        return lines

    def patched_script(*given: Any) -> Any:
        """A spawned worker runs the script by its path, which is the last argument."""
        text = texts.get(os.path.realpath(given[-1]))
        if text is None:
            return read_script(*given)
        code = compile(text, given[-1], "exec", dont_inherit=True)
        return (code, given[-1]) if type(read_script(*given[:-1], os.devnull)) is tuple else code

    read_script = runpy._get_code_from_file  # type: ignore[attr-defined]
    runpy._get_code_from_file = patched_script  # type: ignore[attr-defined]
    loader.get_code = patched_code
    linecache.updatecache = patched_lines  # type: ignore[assignment]
