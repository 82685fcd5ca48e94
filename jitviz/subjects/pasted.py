"""A script as people paste it, made plain Python with every line left at its number."""

from __future__ import annotations

import ast
import builtins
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
_TIMER = re.compile(
    r"%(?:time|timeit|prun|lprun|memit|mprun)(?:\s+-[fnrplsT]\s*\S+|\s+-[qotc])*\s+(?=\S)"
)
_ASSIGNED_MAGIC = re.compile(r"^(\s*\w+\s*=\s*)(?:%time\s+(.*)|!.*)")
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
    bare = without_strings(text).split("\n")
    if blocks and (is_markdown or any(map(_FENCE.fullmatch, bare))):  # not just in a docstring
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
    scripts, left_out = [], []
    for language, own in (block for block in blocks if block[0] in ("", *_PYTHON)):
        text = "\n".join(lines[at] for at in own)
        if not _PROMPT.match(text.lstrip("\n")):
            text = re.sub(
                r"(?ms)^[ \t]*Traceback \(most.*", lambda m: "\n" * m[0].count("\n"), text
            )
        code = _of_code(text, name, own.start + 1)
        if _belongs(code.source, bool(language), "\n".join(kept)):
            kept[own.start : own.stop] = code.source.split("\n")[: len(own)]
            changes += code.changes
            is_whole = re.search(r"(?m)^(import|from) torch", code.source) and "jit" in code.source
            scripts += [own.start + 1] if is_whole else []
        elif text.strip():
            left_out.append(own.start + 1)
    if scripts[1:]:
        raise JitvizError(
            f"{name} has {len(scripts)} scripts that each import torch and compile, at lines "
            f"{listed(scripts)}. jitviz cannot tell which is the report: keep one."
        )
    if not any(kept):
        raise JitvizError(f"None of the code blocks in {name} is Python. Add the script in one.")
    changes += [f"left out the block at line {each} as output or a quotation" for each in left_out]
    return Tidied("\n".join(kept), tuple(dict.fromkeys(changes)))


def _belongs(code: str, is_tagged: bool, above: str) -> bool:
    """Whether a block is a part of the script. A broken part stays, so that its error shows."""
    if re.search(r"(?m)^import torch", code):
        return True
    known = {*re.findall(r"\w+", above), *dir(builtins)}
    is_printed_code = re.match(r"\s*def (forward\(self\b|\w+\(\w+: Tensor\b)", code)
    if is_printed_code and ("self" in is_printed_code[1] or "Tensor" not in known):
        return False
    if re.match(r"\s*([\w, ]+= *|return )?self\.", code):  # a line quoted from a method
        return False
    if not is_python(code):
        start = re.match(r"\s*(?:\w+ *= *)?(\w+)[.(]", code)
        return bool(is_tagged and start and start[1] in known)
    if is_tagged or not above.strip():
        return _is_code(code)
    # A printed module or an error may parse too.
    body = parsed(code).body
    is_said = any(isinstance(each, ast.AnnAssign) and each.value is None for each in body)
    first = body[0].value if body and isinstance(body[0], ast.Expr) else None
    is_strange = isinstance(first, ast.Call) and re.split(r"\W", ast.unparse(first))[0] not in known
    is_printed = isinstance(first, ast.Call) and ast.unparse(first)[:1].isupper()
    return _is_code(code) and not (is_said or is_strange or is_printed)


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
        "took off the indent under them": textwrap.dedent,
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
    first = next(at for at, line in enumerate(lines) if _PROMPT.match(line))
    has_a_script = _is_code("\n".join(lines[:first]))  # and not a banner
    kept, is_input = lines[:first] if has_a_script else [""] * first, False
    for line in lines[first:]:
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
    if word and word[1] in _CHANGE_WHAT_RUNS:
        raise JitvizError(
            f"{where} is {word[0]}, which decides what runs and is no Python. Write that in "
            "Python, or paste the code itself."
        )
    if variable := re.fullmatch(r"%env\s+(\w+)(?:\s*=|\s)(.*)", magic):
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
    text = "\n".join(lines)
    if not re.search(r"(import|def) .*\bdisplay\b", text):  # IPython's own
        text = re.sub(r"(?m)^([ \t]*)display\(", r"\1print(", text)
    return Tidied(text, tuple(dict.fromkeys(changes)), tuple(starts))
