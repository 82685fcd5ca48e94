"""The imports that an edit's new code needs."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from jitviz.patches.source import Edit, Source

_TYPING = re.compile(r"(?<![.\w])(Any\b|(?:Dict|List|Optional|Tuple|Union)(?=\[))")
_MODULES = re.compile(r"(?<![.\w])(contextlib|faulthandler|itertools|math|time|torch)\.\w")
_OWN_IMPORT = re.compile(r"^import (\w+)(?:\.[\w.]+)?$", re.MULTILINE)
"""At the top level of the first edit, so that all the others have it too."""


def missing_imports(source: Source, edits: Iterable[Edit]) -> Iterator[Edit]:
    edits = list(edits)
    text, first = "\n".join(each.text for each in edits), min(each.start for each in edits)
    statements = [
        each
        for each in source.tree.body
        if isinstance(each, ast.Import | ast.ImportFrom) and source.range_of(each)[1] <= first
    ]
    bound = {n.asname or n.name.partition(".")[0] for each in statements for n in each.names}
    bound |= {*_OWN_IMPORT.findall("".join(each.text for each in edits if each.start == first))}
    modules = sorted({*_MODULES.findall(text)} - bound)
    names = sorted({*_TYPING.findall(text)} - bound)
    lines = [f"import {name}" for name in modules if name != "torch"]
    typing = next((each for each in statements if getattr(each, "module", "") == "typing"), None)
    if names and typing:
        yield source.append(typing.names[-1], "".join(f", {name}" for name in names))
    elif names:
        lines.append(f"from typing import {', '.join(names)}")
    of_torch = next(
        (each for each in statements if re.search(r"\btorch\b", source.code(each))), None
    )
    if "torch" in modules and of_torch:  # no earlier: what comes before it may prepare its import
        yield source.before(of_torch, "import torch")
    elif "torch" in modules:
        lines.append("import torch")
    if lines:
        yield source.before(first_statement(source), "\n".join(lines))


def first_statement(source: Source) -> ast.stmt:
    """The first that an import may come before."""
    body = source.tree.body[ast.get_docstring(source.tree) is not None :]
    return next(each for each in body if getattr(each, "module", "") != "__future__")
