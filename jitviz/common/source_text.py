"""What a script's text tells without being run: its coding, its PEP 723 header, its imports."""

import ast
import re
import warnings
from collections.abc import Iterator

from jitviz.errors import JitvizError

FIRST_TORCH_WITH_NUMPY_2 = "2.3"
"""A header for an older one must ask for an older NumPy."""
HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_CODING = re.compile(r"^([ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")
_TEXT = re.compile(
    r"#.*|(\"\"\"|''')(?:\\[\s\S]|[^\\])*?\1|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'"
)
_LOOKALIKES = {
    **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\ufeff\u2060", ""),
    **dict.fromkeys("\u2212\u2013", "-"),
}
_TYPOGRAPHY = re.compile(
    rf"{_TEXT.pattern}|[{''.join(_LOOKALIKES)}]"
    r"|[\u201c\u201d\u201e](?P<double>[^\u201c\u201d\n]*)[\u201c\u201d]"
    r"|[\u2018\u2019](?P<single>[^\u2018\u2019\n]*)[\u2018\u2019]"
)


def has_header(source: str) -> bool:
    return HEADER.search(source) is not None


def for_utf8(source: str) -> str:
    """Written as UTF-8, it means what it reads as, whatever coding it came in."""
    lines = re.sub(r"\r\n?", "\n", source).split("\n", 2)
    return "\n".join([*(_CODING.sub(r"\1utf-8", line) for line in lines[:2]), *lines[2:]])


def parsed(source: str) -> ast.Module:
    """The syntax tree. It is empty if this version of Python cannot parse the source."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def is_python(source: str) -> bool:
    return bool(parsed(source + "\npass").body)


def without_strings(source: str) -> str:
    """With spaces in place of what is in its strings and comments, so that no position moves."""
    return _TEXT.sub(lambda found: found[0][0] + re.sub(r".", " ", found[0][1:]), source)


def with_plain_punctuation(source: str) -> str:
    """Undo what a word processor or a web page does to code. Strings and comments stay."""

    def plain(found: re.Match[str]) -> str:
        if found["double"] is not None:
            return f'"{found["double"]}"'
        if found["single"] is not None:
            return f"'{found['single']}'"
        return _LOOKALIKES.get(found[0], found[0])

    quoted = re.sub(r"[“”]{3}", '"""', source)
    return _TYPOGRAPHY.sub(plain, quoted)


def refuse_bad_syntax(name: str, source: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(source)
        except (SyntaxError, ValueError) as error:
            line = f" at line {error.lineno}" if getattr(error, "lineno", None) else ""  # type: ignore[union-attr]
            raise JitvizError(
                f"{name} is not valid Python{line}: {getattr(error, 'msg', error)}. "
                "Mend that first. Nothing was run or written."
            ) from None


def imports_in(tree: ast.AST, path: str = "") -> Iterator[list[str]]:
    """Each dotted name, in parts. A relative one starts from `path`, the importing file's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = [*package, *(node.module.split(".") if node.module else ())]
            yield from ([*module, each.name] for each in node.names)
