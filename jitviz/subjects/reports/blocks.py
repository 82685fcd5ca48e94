"""The blocks of a report that may be code: in Markdown's fences, or standing among the prose."""

from __future__ import annotations

import ast
import keyword
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jitviz.common.source_text import with_plain_punctuation
from jitviz.subjects.reports.tidying import PROMPT, is_code

if TYPE_CHECKING:
    from markdown_it.token import Token

_FENCE = re.compile(r"(?m)^[ \t\xa0>]*(```|~~~)")
_OPEN_COMMENT = re.compile(r"<!--(?!.*-->)", re.DOTALL)
_STATEMENT = re.compile(
    r"import [\w.]+\s*($|[,;#]|as )|from [\w.]+ import |(async )?def \w+ ?\("
    r"|class \w+ ?[(:]|@[\w.]+(\(|$)"
    r"|[a-zA-Z_][\w.]*(\[.*?\])?(, ?[\w.]+)*(: [\w.\[\], ]+)? *[-+*/]?=[^=]|[a-zA-Z_][\w.]*\("
    rf"|({'|'.join(keyword.kwlist)})\b.*:\s*(#.*)?$|[\[(].*[\])] *=[^=]"
)
_IMPORT = re.compile(r"\n(from \S+ )?import ")
_MAGIC = re.compile(r"[ \t]*[!%]+[a-z]")
_LONGEST_SCRIPT = 5000


class Block(NamedTuple):
    start: int
    """The index of its first line."""
    lines: list[str]
    language: str = ""
    is_fenced: bool = True

    @property
    def stop(self) -> int:
        return self.start + len(self.lines)


def has_a_fence(text: str) -> bool:
    return _FENCE.search(text) is not None


def starts_as_code(text: str) -> bool:
    first = with_plain_punctuation(text).strip().partition("\n")[0]
    is_a_remark = first.startswith(("#!", "# ", '"""', "'''")) and _IMPORT.search(text)
    return bool(
        _STATEMENT.match(first) or PROMPT.match(first) or _MAGIC.match(first) or is_a_remark
    )


def _tokens(text: str) -> list[Token]:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").disable("inline").parse(text.replace("\r", " "))


def visible(text: str) -> str:
    """With empty lines in place of HTML comments, which no reader of the page sees."""
    if "<!--" not in text:
        return text
    lines = text.split("\n")
    for token in (token for token in _tokens(text) if token.type == "html_block" and token.map):
        assert token.map is not None
        start, stop = token.map
        # A comment inside other HTML goes on past the end of that block.
        if _OPEN_COMMENT.search(token.content):
            ends = (at + 1 for at in range(stop, len(lines)) if "-->" in lines[at])
            stop = next(ends, len(lines))
        html = "\n".join(lines[start:stop])
        shown = re.sub(r"(?s)<!--.*?(-->|\Z)", lambda found: "\n" * found[0].count("\n"), html)
        lines[start:stop] = shown.split("\n")
    return "\n".join(lines)


def fenced(text: str, with_indented: bool = False) -> list[Block]:
    """As GitHub renders them. Markdown also takes an indented paragraph for code."""
    found = []
    for token in _tokens(text) if has_a_fence(text) else ():
        is_a_fence = token.type == "fence"
        if token.map and (is_a_fence or (with_indented and token.type == "code_block")):
            language = re.split(r"[^\w+-]", token.info.strip().lower())[0]
            lines = token.content.removesuffix("\n").split("\n") if token.content else []
            found.append(Block(token.map[0] + is_a_fence, lines, language))
    return found


def among_prose(lines: Sequence[str], quoted: Collection[int]) -> Iterator[Block]:
    """Each stretch that Python can read. One that ends in broken code keeps that, to show it."""
    plain = [with_plain_punctuation(line) for line in lines]
    at = floor = 0
    while at < len(lines):
        if PROMPT.match(plain[at]):
            stop = _end_of_session(plain, at)
        elif at not in quoted and _STATEMENT.match(plain[at].lstrip()):
            stop = _end_of_code(plain, at)
        else:
            stop = at
        if stop > at:
            while at > floor and re.match(r"[ \t]*(#(?!#)|[!%]+[a-z])", plain[at - 1]):
                at -= 1
            yield Block(at, [*lines[at:stop]], is_fenced=False)
            floor = stop
        at = max(stop, at + 1)


def _end_of_session(lines: Sequence[str], start: int) -> int:
    """An interactive one, whose prompts tell its input from all else."""
    stop = start + 1
    for at in range(start, len(lines)):
        if PROMPT.match(lines[at]) or (at == stop and lines[at].lstrip().startswith("...")):
            stop = at + 1
    return stop


def _end_of_code(lines: Sequence[str], start: int) -> int:
    indent = _indent_of(lines[start])
    window = []
    for line in lines[start : start + _LONGEST_SCRIPT]:
        if indent and line.strip() and _indent_of(line) < indent:
            break
        window.append(" " * _indent_of(line) + "pass" if _MAGIC.match(line) else line)
    body = _statements(textwrap.dedent("\n".join(window)).split("\n"))
    prose = next((at for at, each in enumerate(body) if _is_prose(each, body[:at])), len(body))
    if not is_code(ast.unparse(ast.Module(body[:prose], []))):
        return start
    stop = body[prose - 1].end_lineno or 0
    rest = [(at, line) for at, line in enumerate(window) if at >= stop and line.strip()]
    at, following = next(((at, line) for at, line in rest if line.lstrip()[0] != "#"), (0, ""))
    is_its_own = _indent_of(following) > indent or _STATEMENT.match(following.lstrip())
    if prose == len(body) and is_its_own and _goes_on(window, at, body):
        stop = next((n for n in range(at, len(window)) if not window[n].strip()), len(window))
    return start + stop


def _goes_on(window: Sequence[str], at: int, body: Sequence[ast.stmt]) -> bool:
    """Whether the unreadable line is of this script, and not output that looks like code."""
    has_an_import = any(isinstance(each, ast.Import | ast.ImportFrom) for each in body)
    return has_an_import and not re.match(r"\s*(graph|tensor|[A-Z]\w*)\(", window[at])


def _statements(lines: list[str]) -> list[ast.stmt]:
    """Of the longest beginning that parses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while lines:
            try:
                return ast.parse("\n".join(lines)).body
            except SyntaxError as error:
                lines = lines[: min(error.lineno or len(lines), len(lines)) - 1]
            except (ValueError, RecursionError, MemoryError):
                break
    return []


def _is_prose(statement: ast.stmt, before: Sequence[ast.stmt]) -> bool:
    """A heading, `Python: 3.9`, `[someone]` and printed output all parse."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    if not isinstance(statement, ast.Expr):
        return False
    code = ast.unparse(statement)
    if isinstance(statement.value, ast.Call):
        return not is_code(code) or code.startswith("RecursiveScriptModule(")
    known = {node.id for each in before for node in ast.walk(each) if isinstance(node, ast.Name)}
    return code[0] not in "'\"" and re.split(r"\W", code)[0] not in known


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())
