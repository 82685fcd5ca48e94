"""A piece of pasted code, made plain Python with every line left at its number."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jitviz.common.source_text import is_python, parsed, with_plain_punctuation, without_strings
from jitviz.errors import JitvizError

PROMPT = re.compile(r"[ \t]*(?:>>>|In \[\d*\]:)(?: |$)")
_MORE = re.compile(r"[ \t]*\.\.\.:?(?: |$)")
_TIMER = re.compile(
    r"%(?:time|timeit|prun|lprun|memit|mprun)(?:\s+-[fnrplsT]\s*\S+|\s+-[qotc])*\s+(?=\S)"
)
_ASSIGNED_MAGIC = re.compile(r"^(\s*\w+\s*=\s*)(?:%time\s+(.*)|!.*)")
CHANGE_WHAT_RUNS = ("run", "load", "cd", "writefile", "file")
_CODE = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.Call)


class Code(NamedTuple):
    source: str
    changes: tuple[str, ...] = ()
    """What was done, in words."""


def is_code(text: str) -> bool:
    """A line of output such as `Python: 3.9` may parse too."""
    return any(isinstance(node, _CODE) for node in ast.walk(parsed(text))) and not re.fullmatch(
        r"\s*(tensor|torch\.Size)\(.*\)\s*", text, re.DOTALL
    )


def plain_code(text: str, name: str, first_line: int) -> Code:
    steps: dict[str, Callable[[str], str]] = {
        "made typographic spaces and quotes plain": with_plain_punctuation,
        "took out the prompts and their output": _without_prompts,
        "took off the indent": textwrap.dedent,
        "left out IPython's ! and % lines, and installed nothing": (
            lambda text: "\n".join(_without_magics(text, name, first_line))
        ),
        "took off the indent under them": textwrap.dedent,
    }
    changes = []
    for words, step in steps.items():
        new = text if is_python(text) else step(text)
        if [*map(str.rstrip, new.split("\n"))] != [*map(str.rstrip, text.split("\n"))]:
            changes.append(words)
        text = new
    return Code(text, tuple(changes))


def _without_prompts(text: str) -> str:
    lines = text.split("\n")
    if not any(map(PROMPT.match, without_strings(text).split("\n"))):
        return text
    first = next(at for at, line in enumerate(lines) if PROMPT.match(line))
    has_a_script = is_code("\n".join(lines[:first]))  # and not a banner
    kept, is_input = lines[:first] if has_a_script else [""] * first, False
    for line in lines[first:]:
        prompt = PROMPT.match(line) or (is_input and _MORE.match(line))
        is_input = bool(prompt)
        kept.append(line[prompt.end() :] if prompt else "")
    return "\n".join(kept)


def _without_magics(text: str, name: str, first_line: int) -> Iterator[str]:
    depth, goes_on, is_dropped = 0, False, False
    pairs = zip(text.split("\n"), without_strings(text).split("\n"), strict=True)
    for number, (line, bare) in enumerate(pairs, start=first_line):
        code = line.lstrip()
        if is_dropped and goes_on:
            yield ""
        elif depth <= 0 and not goes_on and bare.lstrip().startswith(("!", "%")):
            indent, plain = line[: -len(code)], _as_python(code, f"Line {number} of {name}")
            is_dropped = not plain
            yield indent + (plain or ("pass" if indent else ""))
        else:
            is_dropped = False
            assigns = depth <= 0 and _ASSIGNED_MAGIC.match(bare)
            yield _ASSIGNED_MAGIC.sub(_assigned_as_python, line) if assigns else line
        if not is_dropped:
            depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
        goes_on = line.endswith("\\")


def _assigned_as_python(found: re.Match[str]) -> str:
    """`y = %time f(x)` has the result, and `lines = !nvidia-smi` has none."""
    return found[1] + (found[2] or "[]")


def _as_python(magic: str, where: str) -> str:
    word = re.match(r"%+(\w*)", magic)
    if word and word[1] in CHANGE_WHAT_RUNS:
        raise JitvizError(
            f"{where} is {word[0]}, which decides what runs and is no Python. Write that in "
            "Python, or paste the code itself."
        )
    if variable := re.fullmatch(r"%env\s+(\w+)(?:\s*=|\s)(.*)", magic):
        return f"import os; os.environ[{variable[1]!r}] = {variable[2].strip()!r}"
    timer = _TIMER.match(magic)
    return magic[timer.end() :] if timer else ""
