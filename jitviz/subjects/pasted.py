"""A script as people paste it, made plain Python with every line left at its number."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import NamedTuple

from jitviz.common.source_text import for_utf8, is_python, without_strings
from jitviz.common.units import listed
from jitviz.errors import JitvizError
from jitviz.subjects.reports import blocks, fragments, scripts
from jitviz.subjects.reports.report import BugReport
from jitviz.subjects.reports.tidying import CHANGE_WHAT_RUNS, Code, is_code, plain_code

MARKDOWN = (".md", ".markdown")
_PROSE = (*MARKDOWN, ".txt", ".log")
_CELLS_OF_PYTHON = ("time", "timeit", "prun", "capture", "jitviz")
_NO_SCRIPT = 'raise SystemExit("This report has no script to run.")'


class Tidied(NamedTuple):
    source: str
    changes: tuple[str, ...] = ()
    """What was done, in words."""
    parts: tuple[tuple[str, int], ...] = ()
    """Where lines have other names, as in a notebook: each name, and its first line in `source`."""
    report: BugReport | None = None
    """What else the text says. None for a plain script."""

    @property
    def note(self) -> str:
        return (
            f"jitviz tidied the text to run it: it {listed(self.changes)}." if self.changes else ""
        )


def tidied(text: str, name: str, defined: Collection[str] = ()) -> Tidied:
    """A whole script is given back as it is. `defined` are the names that a notebook gives it."""
    if name.lower().endswith(".ipynb"):
        return _of_a_notebook(text, name)
    is_prose = name.lower().removesuffix(".py.txt").endswith(_PROSE)
    is_plain = is_python(text) and (is_code(text) or not is_prose)
    if is_plain and not fragments.is_a_fragment(text, defined):
        return Tidied(text)
    report = BugReport.of("" if is_plain else blocks.visible(text))
    code = Code(text) if is_plain else _script_in(text, name, report, is_prose)
    if code is None and not report.quotes_a_fault:
        raise JitvizError(
            f"{name} has no Python in it, and no traceback. Put the script between ```python "
            "and ```, or paste the whole error."
        )
    if code is None:
        quoted = [f"# {line}".rstrip() for line in report.text.replace("\0", "").split("\n")]
        return Tidied(
            for_utf8("\n".join([*quoted, _NO_SCRIPT, ""])), ("found no script",), (), report
        )
    whole = fragments.with_imports(code.source, defined)
    changes = (*code.changes, *whole.changes)
    parts = ((f"{name} as pasted", 2),) if whole.has_moved else ()
    report = report.with_script(code.source, whole)
    return Tidied(for_utf8(whole.source) if changes else text, changes, parts, report)


def is_a_report(text: str) -> bool:
    """Whether text of no known kind has a fragment of a model's code, or quotes a fault."""
    has_code = "\0" not in text and re.search(r"\b(torch|nn)\.\w[\w.]*[()]", text)
    return bool(has_code) or BugReport.of(text).quotes_a_fault


def _script_in(text: str, name: str, report: BugReport, is_prose: bool) -> Code | None:
    is_fenced = blocks.has_a_fence(text if is_prose else without_strings(text))
    if not is_fenced:
        code = plain_code(text, name, 1) if not is_prose or blocks.starts_as_code(text) else None
        if code and is_python(code.source) and is_code(code.source):
            return code
        # A slip in a script must show as one, and not cut the script short.
        if code and not is_prose and not report.quotes_a_fault and blocks.starts_as_code(text):
            return code
    found = scripts.first_script(text, name, report.quoted_lines)
    if found is None and not (is_prose or is_fenced or report.quotes_a_fault):
        return plain_code(text, name, 1)
    return found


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
        if magic and magic[1] not in (*_CELLS_OF_PYTHON, *CHANGE_WHAT_RUNS):
            changes.append(f"left out the %%{magic[1]} cell")
            continue
        code = plain_code(re.sub(r"\r\n?", "\n", source), f"cell {number} of {name}", 1)
        starts.append((f"{name} cell {number}", len(lines) + 1))
        lines += [*code.source.split("\n"), ""]
        changes += code.changes
    if not any(line.strip() for line in lines):
        raise JitvizError(f"{name} has no Python code in it.")
    text = "\n".join(lines)
    if not re.search(r"(import|def) .*\bdisplay\b", text):  # IPython's own
        text = re.sub(r"(?m)^([ \t]*)display\(", r"\1print(", text)
    return Tidied(text, tuple(dict.fromkeys(changes)), tuple(starts))
