"""The `.py` export: the subject's script, after a few lines that stand in for jitviz's worker."""

from __future__ import annotations

import ast
import json
import re
import sys
import warnings

from packaging.version import Version

from jitviz.record.settings import AT_START, DECLARED, overrides
from jitviz.record.source_text import HEADER
from jitviz.render.exports.reproduction import FOLDER, Reproduction, comment, plain_word
from jitviz.render.templating import fill

_FIRST_WITHOUT_PUBLIC_NAMES = Version("2.16")
_FIRST_WITH_NUMPY_2 = Version("2.3")
_SETTER = re.compile(r"^(torch[\w.]*)\.(\w+)\((.*)\)$", re.MULTILINE)


def script_text(reproduction: Reproduction, embeds_data: bool = True) -> str:
    """Without `embeds_data`, it looks for the data files in a folder beside it."""
    source = reproduction.sources[reproduction.parcel.belongings.script]
    lines = HEADER.sub("", source, count=1).lstrip("\n").split("\n")
    start = _first_line_that_may_import_torch("\n".join(lines))
    parts = _header(reproduction), "\n".join(lines[:start]), _stand_in(reproduction, embeds_data)
    return "\n\n".join(filter(None, (*map(str.rstrip, parts), "\n".join(lines[start:]))))


def _header(reproduction: Reproduction) -> str:
    torch, python, cure = reproduction.torch, reproduction.python, reproduction.cure
    needs = [f"torch=={torch}" if torch else "torch", *reproduction.parcel.belongings.packages]
    if not any(re.match(r"(?i)numpy\b(?![-.])", each) for each in needs):
        needs.append("numpy<2" if torch and torch < _FIRST_WITH_NUMPY_2 else "numpy")
    rules = dict.fromkeys(plain_word(f.rule) for f in reproduction.findings if f.severity != "note")
    found = f"jitviz found: {', '.join(rules)}." if rules else "jitviz found no fault."
    about = [
        f"A reproduction of {reproduction.name}, from a run on {reproduction.ran_on}. {found}",
        *([f"Verified to cure it: {cure.settings}."] if cure else []),
        *reproduction.gaps,
        "Run it with python, or on those very releases with `uv run`.",
    ]
    return "\n".join(
        [
            "# /// script",
            *([f'# requires-python = "=={python}.*"'] if python else []),
            f"# dependencies = {json.dumps(needs)}",
            "# ///",
            "",
            comment(" ".join(about)),
        ]
    )


def _stand_in(reproduction: Reproduction, embeds_data: bool) -> str:
    parcel, run, torch = reproduction.parcel, reproduction.run, reproduction.torch
    given = overrides(reproduction.settings)
    at_start = (DECLARED[n].code(v) for n, v in given.items() if DECLARED[n].applied == AT_START)

    def cudnn(prefix: str) -> dict[str, object]:
        return {n.removeprefix(prefix): on for n, on in given.items() if n.startswith(prefix)}

    is_stuck = run.outcome in ("timed-out", "stopped") and run.seconds > 0
    return fill(
        "exports/stand_in.py.jinja",
        settings=reproduction.settings,
        given=given,
        at_start=[each for code in at_start for each in _SETTER.findall(code)],
        call_flags=cudnn("cudnn_"),
        trace_flags=cudnn("trace_cudnn_"),
        wraps_trace=any(name.startswith("trace_") for name in given),
        restores_names=bool(torch and torch >= _FIRST_WITHOUT_PUBLIC_NAMES),
        patience=round(min(run.timeout or run.seconds, 86400), 1) if is_stuck else 0,
        arguments=list(parcel.record.subject.arguments),
        modules={n: reproduction.sources[n].splitlines(True) for n in parcel.belongings.modules},
        data=reproduction.embedded_data() if embeds_data else {},
        folder="" if embeds_data or not parcel.attached else FOLDER,
    )


def _first_line_that_may_import_torch(source: str) -> int:
    """From 0. What comes before it, such as setting a variable, must still come first."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            statements = ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError):
            return 0
    start = 0
    for statement in statements:
        if any(map(_may_import_torch, ast.walk(statement))):
            break
        start = statement.end_lineno or start
    else:
        return start
    shares_a_line = [each.lineno - 1 for each in statements if each.end_lineno == statement.lineno]
    return min([start, *shares_a_line])


def _may_import_torch(node: ast.AST) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = (
            [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
        )
        return any((name or "").partition(".")[0] not in sys.stdlib_module_names for name in names)
    return False
