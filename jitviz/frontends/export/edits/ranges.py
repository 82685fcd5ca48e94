"""Edits of the `Dim`s that a script declares, for a model that does not take all their sizes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.common.source_text import parsed
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit, Source

_NO_LIMIT = 2**31
_REFUSES = "The program refuses a size that the model's code does not allow."
_LESS_FREE = "A size is no longer as free as the script asked for."


def edits_for(source: Source, said: str) -> Iterator[Candidate]:
    violated = re.search(r"Constraints violated \((.*?)\)!", said)
    names = set(re.findall(r"\w+", violated[1])) if violated else set()
    declared, suggested = _declared_in(source), _suggested_in(said)
    is_capped = any(
        (most := _limit(value, "max")) and most < (_limit(declared[name], "max") or _NO_LIMIT)
        for name, value in suggested.items()
        if name in declared
    )
    gives_up = _LESS_FREE if is_capped else ""
    if not any(isinstance(value, ast.Constant) for value in suggested.values()):
        edits = _as_suggested(source, declared, suggested)
        reason = "the range that the model allows"
        yield Candidate(reason=reason, edits=edits, cost=_REFUSES, gives_up=gives_up)
    for hint in ("DYNAMIC", "AUTO"):  # unlike DYNAMIC, AUTO may fix a size in silence
        yield Candidate(
            reason=f"Dim.{hint}",
            edits=[
                source.replace(call, f"{source.code(call.func)}.{hint}")
                for name, call in declared.items()
                if name in names
            ],
            cost=_REFUSES,
            gives_up=gives_up or (_LESS_FREE if hint == "AUTO" else ""),
        )


def _declared_in(source: Source) -> dict[str, ast.Call]:
    calls = (c for c in source.nodes(ast.Call) if source.dotted(c.func).endswith(".Dim"))
    return {
        str(c.args[0].value): c for c in calls if c.args and isinstance(c.args[0], ast.Constant)
    }


def _suggested_in(said: str) -> dict[str, ast.expr]:
    """torch writes them as Python: `_side = Dim('_side', max=48)`, and then `side = 2*_side`."""
    lines = said.partition("Suggested fixes:")[2].strip().partition("\n\n")[0].split("\n")
    statements = (statement for line in lines for statement in parsed(line.strip()).body)
    return {ast.unparse(s.targets[0]): s.value for s in statements if isinstance(s, ast.Assign)}


def _limit(dim: ast.expr, name: str) -> int | None:
    given = (word.value for word in getattr(dim, "keywords", ()) if word.arg == name)
    value = getattr(next(given, None), "value", None)
    return value if isinstance(value, int) and value < _NO_LIMIT else None


def _as_suggested(
    source: Source, declared: dict[str, ast.Call], suggested: dict[str, ast.expr]
) -> list[Edit]:
    """Two Dims of one name are the same, so each may be written out where it is needed."""
    edits = []
    for name, call in declared.items():
        spelled = source.code(call.func)

        def code(node: ast.expr, spelled: str = spelled) -> str:
            if isinstance(node, ast.Name):
                known = suggested.get(node.id) or declared.get(node.id)
                return code(known) if known else node.id
            if isinstance(node, ast.BinOp):
                sign = {ast.Add: "+", ast.Sub: "-"}.get(type(node.op), "*")
                return f"{code(node.left)} {sign} {code(node.right)}"
            if not isinstance(node, ast.Call):
                return ast.unparse(node)
            limits = (f", {end}={_limit(node, end)}" for end in ("min", "max") if _limit(node, end))
            return f'{spelled}("{getattr(node.args[0], "value", "")}"{"".join(limits)})'

        if name in suggested and code(suggested[name]) != source.code(call):
            edits.append(source.replace(call, code(suggested[name])))
    return edits
