"""The `.py` export: the user's own script, with the few lines that show the symptom."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Callable, Mapping

from packaging.version import Version

from jitviz.common.source_text import FIRST_TORCH_WITH_NUMPY_2, HEADER, imports_in, parsed
from jitviz.environments.pins import setuptools_for
from jitviz.exports.edited_files import EditedFiles, edited_files
from jitviz.exports.own_files import code_for_script
from jitviz.exports.reproduction import Reproduction, comment, plain_word
from jitviz.exports.unreproduced import unreproduced
from jitviz.record.finding import is_fault
from jitviz.record.settings import overrides
from jitviz.render.report.terminal import printable
from jitviz.render.templating import fill

SIGN = "# Exported by jitviz."
_FIRST_WITHOUT_PUBLIC_NAMES = Version("2.16")
_FIRST_WITH_NUMPY_2 = Version(FIRST_TORCH_WITH_NUMPY_2)
_SEEDS = {"random": "seed", "numpy": "random.seed", "torch": "manual_seed"}


def script_text(about: Reproduction, embeds_files: bool = True) -> str:
    """The exported script. Without `embeds_files`, its modules and data must lie beside it."""
    edited, script = edited_files(about), about.bundle.dependencies.script
    texts = dict(edited.texts)
    for name in edited.helpers.keys() - {script}:
        opening, rest = _opening_of(texts[name])
        texts[name] = _joined(opening, edited.helpers[name], f"\n{rest}")
    opening, rest = _opening_of(HEADER.sub("", texts[script], count=1).lstrip("\n"))
    early, rest = _split(rest, lambda at, statement: _may_import_torch(statement))
    surroundings = _surroundings(about, texts, embeds_files)
    helpers = edited.helpers.get(script, "")
    parts = opening, surroundings, early, _conditions(about, edited), helpers
    return _joined(_header(about, edited), *parts, f"\n{rest}" if helpers else rest)


def shortcomings(about: Reproduction, edited: EditedFiles | None = None) -> list[str]:
    """Where the script does not do what the run did, for both sender and receiver."""
    edited, found = edited or edited_files(about), []
    if overrides(edited.unwritten):
        found.append(
            f"The run had {edited.unwritten}, which cannot be written as an edit of this script. "
            "The script runs without that."
        )
    if edited.is_untimed:
        found.append("The script prints no times, as the slow calls are in no line that it has.")
    added = {call.key for call in about.run.calls if call.origin == "repeat"}
    if any(
        each.calls and added.issuperset(each.calls) for each in filter(is_fault, about.findings)
    ):
        found.append(
            "The fault showed in a call that jitviz added after the script's own. To see it, call "
            "the model a few more times."
        )
    return found


def _joined(*parts: str) -> str:
    return "\n\n".join([*filter(None, (part.strip("\n") for part in parts[:-1])), parts[-1]])


def _header(about: Reproduction, edited: EditedFiles) -> str:
    torch, python, cure, patch = about.torch, about.python, about.cure, about.run.patch
    needs = [f"torch=={torch}" if torch else "torch", *about.bundle.dependencies.packages]
    if not any(re.match(r"(?i)numpy\b(?![-.])", each) for each in needs):
        needs.append("numpy<2" if torch and torch < _FIRST_WITH_NUMPY_2 else "numpy")
    if torch and "compile" in about.run.frontends and not any("setuptools" in n for n in needs):
        needs += setuptools_for(torch)
    sentences = [
        f"A reproduction of {about.name}, from a run on {about.ran_on}.",
        *([f"It is patched: {patch.title}.", *patch.costs] if patch else []),
        *([f"It has {edited.written} written in."] if overrides(edited.written) else []),
        _verdict(about),
        *([f"Verified to cure it, and not applied here: {cure.label}."] if cure else []),
        *about.obstacles,
        *unreproduced(about, ".py"),
        *shortcomings(about, edited),
        "Run it with python, or on those very releases with `uv run`.",
    ]
    return "\n".join(
        [
            "# /// script",
            *([f'# requires-python = "=={python}.*"'] if python else []),
            f"# dependencies = {json.dumps(needs)}",
            "# ///",
            "",
            SIGN,
            comment(" ".join(printable(" ".join(sentences)).split())),
        ]
    )


def _verdict(about: Reproduction) -> str:
    if remedy := about.remedy:
        return f"jitviz tried {remedy.label} as a remedy. Its verdict: {remedy.verdict}."
    rules = dict.fromkeys(plain_word(each.rule) for each in about.findings if is_fault(each))
    found = f"jitviz found: {', '.join(rules)}." if rules else ""
    if about.unfinished:
        return f"{found} Its result was incomplete."
    return found or "jitviz found no fault."


def _surroundings(about: Reproduction, texts: Mapping[str, str], embeds_files: bool) -> str:
    return fill(
        "exports/surroundings.py.jinja",
        arguments=list(about.bundle.record.subject.arguments),
        files=code_for_script(about, texts, embeds_files),
        script="" if about.is_model else about.bundle.dependencies.script,
        package=about.bundle.dependencies.module.rpartition(".")[0],
    )


def _conditions(about: Reproduction, edited: EditedFiles) -> str:
    run, torch = about.run, about.torch
    is_stuck = run.outcome in ("timed-out", "stopped") and run.seconds > 0
    caveats = [*unreproduced(about, ".py"), *shortcomings(about, edited)]
    return fill(
        "exports/conditions.py.jinja",
        restores_names=bool(torch and torch >= _FIRST_WITHOUT_PUBLIC_NAMES),
        seeds=_seeds(edited.texts) if run.setup.seeded else {},
        patience=round(min(run.setup.timeout or run.seconds, 86400), 1) if is_stuck else 0,
        # A run that ends well must not pass for a healthy one.
        caveats=caveats if run.outcome == "finished" else [],
    )


def _seeds(texts: Mapping[str, str]) -> dict[str, str]:
    """By module, the function that seeds it, for those that the files use and do not seed."""
    whole = "\n".join(texts.values())
    imported = {parts[0] for text in texts.values() for parts in imports_in(parsed(text)) if parts}
    return {
        name: seed
        for name, seed in _SEEDS.items()
        if name in {*imported, "torch"} and not re.search(rf"(?m)^{name}\.{seed}\(", whole)
    }


def _opening_of(source: str) -> tuple[str, str]:
    """The docstring and the `__future__` imports, and then the rest."""
    return _split(source, lambda at, statement: not _must_come_first(at, statement))


def _split(source: str, is_the_place: Callable[[int, ast.stmt], bool]) -> tuple[str, str]:
    """Before the first statement that is the place, with the comments that lead up to it."""
    last = None
    for at, statement in enumerate(parsed(source).body):
        if is_the_place(at, statement):
            break
        last = statement
    if last is None:
        return "", source
    lines, end = source.split("\n"), last.end_lineno or 0
    line = lines[end - 1].encode()
    own, others = line[: last.end_col_offset].decode(), line[last.end_col_offset :].decode()
    if others.lstrip().startswith(";"):
        lines[end - 1 : end] = own, others.lstrip(" \t;")
    return "\n".join(lines[:end]), "\n".join(lines[end:]).lstrip("\n")


def _must_come_first(position: int, statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return (is_text and not position) or getattr(statement, "module", "") == "__future__"


def _may_import_torch(statement: ast.stmt) -> bool:
    """What comes before it, such as setting a variable, must still come before torch's import."""
    imported = (parts[:1] for parts in imports_in(statement))
    return any(not sys.stdlib_module_names.issuperset(each) for each in imported)
