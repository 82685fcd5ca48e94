"""A script as people paste it, made plain Python with every line left at its number."""

from __future__ import annotations

import ast
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jitviz.common.source_text import is_python, parsed, with_plain_punctuation, without_strings
from jitviz.common.units import listed
from jitviz.errors import JitvizError

MARKDOWN = (".md", ".markdown")
_FENCE = re.compile(r"[ \t\xa0]*(`{3,}|~{3,})[ \t]*([\w+-]*)[^`]*")
_PYTHON = ("python", "python3", "py", "pycon", "ipython", "ipython3", "py3")
_PROMPT = re.compile(r"[ \t]*(?:>>>|In \[\d*\]:)(?: |$)")
_MORE = re.compile(r"[ \t]*\.\.\.:?(?: |$)")
_TIMER = re.compile(r"%(?:time|timeit|prun)(?:\s+-[nrplsT]\s*\S+|\s+-[qotc])*\s+(?=\S)")
_CELLS_OF_PYTHON = ("time", "timeit", "prun", "capture", "jitviz")
_CHANGE_WHAT_RUNS = ("run", "load", "cd", "writefile", "file")
_CODE = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.Call)


class Tidied(NamedTuple):
    source: str
    changes: tuple[str, ...] = ()
    """What was done, in words."""
    cells: tuple[tuple[int, int], ...] = ()
    """For a notebook: the number of each code cell among all, and its first line in `source`."""

    @property
    def note(self) -> str:
        return (
            f"jitviz tidied the text to run it: it {listed(self.changes)}." if self.changes else ""
        )


def tidied(text: str, name: str) -> Tidied:
    """Valid Python is given back as it is."""
    if name.lower().endswith(".ipynb"):
        return _of_a_notebook(text, name)
    is_markdown = name.lower().endswith(MARKDOWN)
    if not is_markdown and is_python(text):
        return Tidied(text)
    lines = text.split("\n")
    blocks = list(_fenced(lines))
    if blocks:
        return _of_blocks(lines, blocks, name)
    found = _of_code(text, name, 1)
    if is_markdown and not _is_code(found.source):
        raise JitvizError(f"{name} has no Python in it. Put the script between ```python and ```.")
    return found


def _fenced(lines: list[str]) -> Iterator[tuple[str, range]]:
    """Each block's language and lines. A fence that is never closed runs to the end."""
    opening, start = None, 0
    for number, line in enumerate(lines):
        fence = _FENCE.fullmatch(line)
        if fence and opening is None:
            opening, start = fence, number + 1
        elif fence and opening and fence[1].startswith(opening[1]) and not fence[2]:
            yield opening[2].lower(), range(start, number)
            opening = None
    if opening:
        is_only_an_end = not any(line.strip() for line in lines[start:])
        yield opening[2].lower(), range(start - 1) if is_only_an_end else range(start, len(lines))


def _of_blocks(lines: list[str], blocks: list[tuple[str, range]], name: str) -> Tidied:
    kept = [""] * len(lines)
    changes = ["took the Python out of its Markdown fences"]
    scripts = []
    for own in (own for language, own in blocks if language in ("", *_PYTHON)):
        text = "\n".join(lines[at] for at in own)
        if not _PROMPT.match(text.lstrip("\n")) and re.search(r"(?m)^\s*Traceback \(most", text):
            continue
        code = _of_code(text, name, own.start + 1)
        # What is meant as the script stays even if it is broken, so that its error shows.
        if _is_code(code.source) or re.search(r"(?m)^import torch", code.source):
            kept[own.start : own.stop] = code.source.split("\n")
            changes += code.changes
            is_whole = re.search(r"(?m)^(import|from) torch", code.source) and "jit" in code.source
            scripts += [own.start + 1] if is_whole else []
    if scripts[1:]:
        raise JitvizError(
            f"{name} has {len(scripts)} scripts that each import torch and compile, at lines "
            f"{listed(scripts)}. jitviz cannot tell which is the report: keep one."
        )
    if not any(kept):
        raise JitvizError(f"None of the code blocks in {name} is Python. Add the script in one.")
    return Tidied("\n".join(kept), tuple(dict.fromkeys(changes)))


def _is_code(text: str) -> bool:
    """A line of output such as `Python: 3.9` may parse too."""
    return any(isinstance(node, _CODE) for node in ast.walk(parsed(text))) and not re.fullmatch(
        r"\s*(tensor|torch\.Size)\(.*\)\s*", text, re.DOTALL
    )


def _of_code(text: str, name: str, first_line: int) -> Tidied:
    steps: dict[str, Callable[[str], str]] = {
        "made typographic spaces and quotes plain": with_plain_punctuation,
        "took out the prompts and their output": _without_prompts,
        "took off the indent": textwrap.dedent,
        "left out IPython's ! and % lines, and installed nothing": (
            lambda text: "\n".join(_without_magics(text, name, first_line))
        ),
    }
    changes = []
    for words, step in steps.items():
        new = text if is_python(text) else step(text)
        if [*map(str.rstrip, new.split("\n"))] != [*map(str.rstrip, text.split("\n"))]:
            changes.append(words)
        text = new
    return Tidied(text, tuple(changes))


def _without_prompts(text: str) -> str:
    lines = text.split("\n")
    if not any(map(_PROMPT.match, without_strings(text).split("\n"))):
        return text
    kept, is_input = [], False
    for line in lines:
        prompt = _PROMPT.match(line) or (is_input and _MORE.match(line))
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
            yield line
        if not is_dropped:
            depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
        goes_on = line.endswith("\\")


def _as_python(magic: str, where: str) -> str:
    word = re.match(r"%+(\w*)", magic)
    if word and word[1] in _CHANGE_WHAT_RUNS:
        raise JitvizError(
            f"{where} is {word[0]}, which decides what runs and is no Python. Write that in "
            "Python, or paste the code itself."
        )
    if variable := re.fullmatch(r"%env\s+(\w+)[= ](.*)", magic):
        return f"import os; os.environ[{variable[1]!r}] = {variable[2].strip()!r}"
    timer = _TIMER.match(magic)
    return magic[timer.end() :] if timer else ""


def _of_a_notebook(text: str, name: str) -> Tidied:
    try:
        cells = json.loads(text)["cells"]
        sources = {
            n: "".join(c["source"]) for n, c in enumerate(cells, 1) if c["cell_type"] == "code"
        }
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise JitvizError(
            f"{name} is not a Jupyter notebook. Save or download it again."
        ) from error
    lines: list[str] = []
    starts, changes = [], ["joined the notebook's code cells"]
    for number, source in sources.items():
        magic = re.match(r"\s*%%(\w+)", source)
        if magic and magic[1] not in (*_CELLS_OF_PYTHON, *_CHANGE_WHAT_RUNS):
            changes.append(f"left out the %%{magic[1]} cell")
            continue
        code = _of_code(re.sub(r"\r\n?", "\n", source), f"cell {number} of {name}", 1)
        starts.append((number, len(lines) + 1))
        lines += [*code.source.split("\n"), ""]
        changes += code.changes
    if not any(line.strip() for line in lines):
        raise JitvizError(f"{name} has no Python code in it.")
    return Tidied("\n".join(lines), tuple(dict.fromkeys(changes)), tuple(starts))
