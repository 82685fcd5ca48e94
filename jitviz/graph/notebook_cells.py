"""Source lines in the cells of this process's notebook, which are in no file.

IPython compiles a cell under a made-up file name, and keeps its text in `linecache`. That name is
all that torch remembers, also in a model that is saved and then loaded by a worker.
"""

from __future__ import annotations

import inspect
import linecache
import re
import sys
from typing import Any

from jitviz.record.graph import CELL_FILE, Site

_CELL_PATH = re.compile(rf"""(?<![^\s"'])[^\s"'<]*?(?:{CELL_FILE})""")


def in_its_cell(site: Site) -> Site:
    """Under the name that tracebacks give its cell, and with its text. Other sites are kept."""
    name = _cell_name(site.file)
    if name is None:
        return site
    text = site.text or linecache.getline(site.file, site.line).strip()[:300]
    return Site(name, site.line, text)


def with_cell_names(text: str) -> str:
    """A message or traceback of torch's, with cells in place of their made-up files."""
    if "ipykernel_" not in text and "ipython-input-" not in text:  # far quicker than the pattern
        return text
    return _CELL_PATH.sub(lambda path: _cell_name(path[0]) or "notebook cell", text)


def as_typed(file: str, text: str) -> str:
    """An edited cell with its magics, which IPython had turned into Python."""
    number, history = _number_of(file), getattr(_shell(), "history_manager", None)
    typed = "".join(history.input_hist_raw[number : number + 1]) if history and number else ""
    lines, ran = typed.strip("\n").split("\n"), "".join(linecache.getlines(file)).strip("\n")
    pairs = zip(ran.split("\n"), lines, strict=True) if ran.count("\n") + 1 == len(lines) else ()
    magics = {python: line for python, line in pairs if "get_ipython()" in python}
    return "\n".join(magics.get(line, line) for line in text.rstrip("\n").split("\n"))


def name_of_the_running_cell() -> str | None:
    frame = inspect.currentframe()
    while frame and not (name := _cell_name(frame.f_code.co_filename)):
        frame = frame.f_back
    return name if frame else None


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _number_of(file: str) -> Any:
    numbers = getattr(getattr(_shell(), "compile", None), "_filename_map", None)
    if numbers is not None or file not in linecache.cache or not re.search(CELL_FILE, file):
        return (numbers or {}).get(file)
    # IPython 7, which Colab has, keeps no such map. Its history has each cell's text.
    history = getattr(getattr(_shell(), "history_manager", None), "input_hist_parsed", [])
    text = "".join(linecache.getlines(file)).strip()
    return max((at for at, cell in enumerate(history) if cell.strip() == text), default=None)


def _cell_name(file: str) -> str | None:
    number = _number_of(file)
    if number is None and file in linecache.cache:  # IPython 7 has the number in the name, or none
        in_name = re.search(r"<ipython-input-(\d+)-", file)
        number = in_name and in_name[1]
    if number is not None:
        return f"Cell In[{number}]"
    return "notebook cell" if re.search(CELL_FILE, file) else None
