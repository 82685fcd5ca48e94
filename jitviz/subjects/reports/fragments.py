"""Code that was cut out of a program: the imports that it takes for granted, and what it lacks."""

from __future__ import annotations

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

from jitviz.common.source_text import parsed, without_strings
from jitviz.common.units import listed

COMPILES = re.compile(
    r"\bjit\.(?:script|trace|load|freeze)|\b(?:script|trace|export)\(|(?<!\bre)\.compile\b"
    r"|_dynamo\.optimize|\bexport\.load|\bScriptModule\b"
)
_TYPING = "Any Callable Dict Final Iterable List NamedTuple Optional Sequence Set Tuple Union"
_CONVENTIONAL = {
    "math": "import math",
    **{name: f"from typing import {name}" for name in _TYPING.split()},
    "np": "import numpy as np",
    "numpy": "import numpy",
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "Tensor": "from torch import Tensor",
    "Dim": "from torch.export import Dim",
}
_ALWAYS_THERE = {*dir(builtins), "__file__", "__annotations__", "__builtins__"}


class Completed(NamedTuple):
    source: str
    imported: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The names that it still uses and never defines, in the order of their first use."""
    stops: bool = False
    """Whether that is sure to stop it. In a whole script, one may be on a path that never runs."""
    has_moved: bool = False
    """Whether the imports needed a line of their own."""

    @property
    def changes(self) -> tuple[str, ...]:
        names = listed(f"`{name}`" for name in self.imported)
        return (f"added the usual import of {names}",) if self.imported else ()


def compiles(code: str) -> bool:
    """Whether it seems to compile a model."""
    return COMPILES.search(without_strings(code)) is not None


def is_a_fragment(code: str, defined: Collection[str]) -> bool:
    """A file with any import is a program, and one that it lacks is its own error."""
    has_an_import = re.search(r"\bimport\b", without_strings(code))
    return not has_an_import and bool(with_imports(code, defined).imported)


def with_imports(code: str, defined: Collection[str] = ()) -> Completed:
    undefined = {name: at_top for name, at_top in _undefined(code).items() if name not in defined}
    imported = tuple(name for name in _CONVENTIONAL if name in undefined)
    missing = tuple(name for name in undefined if name not in imported)
    stops = any(imported or undefined[name] for name in missing)
    if not imported:
        return Completed(code, (), missing, stops)
    lines, imports = code.split("\n"), "; ".join(_CONVENTIONAL[name] for name in imported)
    first = next(each for each in parsed(code).body if getattr(each, "module", "") != "__future__")
    start = min(each.lineno for each in (first, *getattr(first, "decorator_list", ()))) - 1
    free = [at for at in range(start) if not lines[at].strip()]
    if free:
        lines[free[-1]] = imports
    elif not hasattr(first, "body") and not isinstance(first, ast.Match):
        lines[start] = f"{imports}; {lines[start]}"
    else:
        return Completed(f"{imports}\n{code}", imported, missing, stops, has_moved=True)
    return Completed("\n".join(lines), imported, missing, stops)


def _undefined(code: str) -> dict[str, bool]:
    """Each with whether the top level reads it. A `*` import may define any but the usual ones."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tables = [*tables_in(symtable.symtable(code, "report", "exec"))]
    except (SyntaxError, ValueError, RecursionError):
        return {}
    symbols = [s for t in tables for s in t.get_symbols() if t is tables[0] or s.is_global()]
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    read = {each.get_name() for each in symbols if each.is_referenced()} - bound - _ALWAYS_THERE
    if re.search(r"\bimport \*", without_strings(code)):
        read &= _CONVENTIONAL.keys()
    at_top = {each.get_name() for each in tables[0].get_symbols() if each.is_referenced()}
    words = re.findall(r"\w+", without_strings(code)) + sorted(read)
    return {name: name in at_top for name in words if name in read}


def tables_in(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from tables_in(child)
