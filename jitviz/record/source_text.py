"""The two comments that tell how a script is to be run: its coding and its PEP 723 header."""

import re

HEADER = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_CODING = re.compile(r"^([ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


def for_utf8(source: str) -> str:
    """Written as UTF-8, it means what it reads as, whatever coding it came in."""
    lines = re.sub(r"\r\n?", "\n", source).split("\n", 2)
    return "\n".join([*(_CODING.sub(r"\1utf-8", line) for line in lines[:2]), *lines[2:]])
