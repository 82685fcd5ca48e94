"""The errors that a report quotes, as Python, IPython and torch print them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from jitviz.patches.draft import is_installed
from jitviz.record.graph import Site

UNNAMED = "<quoted>"
"""The file of an excerpt whose heading was cut off."""
_DECORATION = re.compile(
    r"^(?:> ?(?!>))?"
    # A launcher's rank, process or time, or pytest's mark.
    r"(?:(?:\[(?:[a-z]+\d+|\d[\d:., T-]+)\]:|\([\w ]+ pid=\d+\) ?)+ ?|E   (?=.))?"
    # A logger's level, time and place, of which people cut off the beginning.
    r"(?:(?:(?:[VIWE]\d{4} [\d:.]+ \d+ |[A-Z]+ [\d-]+ [\d:]+ )?\S+\.py:\d+\]|\[\d{4}-[\d :,-]+\])"
    r"(?: \[[\d/_!]+\])?(?: \S+: \[[A-Z]+\]| \[__\w+\])? ?)?"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LINK = re.compile(r"\[([^\[\]]+)\]\((?:https?|vscode[\w-]*):\S+\)")
_IN_THE_INTERPRETER = "The following operation failed in the TorchScript interpreter"
_START = re.compile(r"\s*(?:\w+ +)?Traceback \(most recent call last\)")
_EXCEPTION = re.compile(
    r"\s*((?:\w+\.)*(?:_?[A-Z]\w*)?(?:Error|Exception)"
    r"|(?!torch\.nn\.)(?:torch|triton|onnx\w*)\.[\w.]+\._?[A-Z][a-z]\w+"
    r"|Unsupported|BackendCompilerFailed|GuardOnDataDependentSymNode)(?:: ?(.*)|$)"
)
_CHAINED = re.compile(r"\s*(During handling of the above|The above exception was the direct)")
_STILL_TORCHS = re.compile(
    r"\s|File \"|\w+(Error|Exception): |'.*' is being compiled|Traceback of TorchScript|Serialized"
    r"|(The|the) (original call|following (call|variants|operation)|error above)|Here are some"
    r"|from user code|Suggested fixes|Set TORCH|For (more|C\+\+|extended)|Caused by|consider using"
    r"|Potential framework|User Stack|While executing|Original traceback|Specializations"
    r"|.*<--- HERE|\S+\(\d+\): \w|at \S+:\d+|[\w:.]+\(.*\) -> |Expected a value|ERROR: "
    r"|## Exception summary|<class '"
)
_PLACE = re.compile(r'^(?: *Serialized)? *File "(.+)", line (\d+)(?:, in (.*))?$')
_TRACED_PLACE = re.compile(r"^\s*(\S+\.py|<.+>)\((\d+)\): (\S+)$")
_OLD_PLACE = re.compile(r"(?m)^ *at (\S+?):(\d+):\d+$")
_IPYTHON_PLACE = re.compile(
    r"(?:File )?(?:(Cell In ?\[\d+\]), line \d+|(?:Input )?(In \[\d+\]),"
    r"|(\S+\.py|<ipython\S+>)(?::\d+,)?)"
    r"(?:,? in ([\w.<>]+).*)?$"
)
_UNDERLINE = re.compile(r" *~+(\.\.\. )?( *<--- HERE)?$")
_CALLED = re.compile(r"'([\w.]+)' is being compiled since it was called from '([\w.]+)'")
_ONNX_WRAPPERS = ("TorchExportError", "ConversionError")
_HERE = "<--- HERE"
_CONTEXT = 3


class Frame(NamedTuple):
    site: Site
    function: str = ""
    excerpt: Mapping[int, str] = {}
    """The lines around it with their indents, by number, where TorchScript prints those."""


class Traceback(NamedTuple):
    lines: range
    """The indices of the report's lines that it takes."""
    stack: str
    type: str
    """With its module, where the report gives that."""
    message: str

    @property
    def text(self) -> str:
        return f"{self.stack}\n{self.type}: {self.message}".strip("\n")


def undecorated(line: str) -> str:
    """Without colours, links and backticks, or what a logger, a launcher or pytest adds."""
    line = _DECORATION.sub("", _COLOUR.sub("", line).replace("\xa0", " "))
    line = _LINK.sub(r"\1", line).rstrip()
    if line.count("`") == 1 or re.fullmatch(r"`[^`]+`", line):  # code across lines, or a whole one
        line = line.removeprefix("`").removesuffix("`")
    # A C++ caller or a server prints torch's message after words of its own.
    before, failed, rest = line.partition(_IN_THE_INTERPRETER)
    return f"RuntimeError: {failed}{rest}" if failed and not _EXCEPTION.match(before) else line


def tracebacks_in(lines: Sequence[str], in_a_fence: Collection[int]) -> Iterator[Traceback]:
    """Of a chain of exceptions, the last, or the one that it only wraps, over the lines of all."""
    at, first = 0, None
    while at < len(lines):
        if not (_START.match(lines[at]) or _PLACE.match(lines[at]) or _is_an_error(lines[at])):
            at += 1
            continue
        said = next((n for n in range(at, len(lines)) if _ends_the_stack(lines, n, at)), len(lines))
        error = _EXCEPTION.match(lines[said]) if said < len(lines) else None
        if error is None:  # it was cut off before the error
            said = max(said, at + 1)
            yield Traceback(range(at, said), "\n".join(lines[at:said]), "", "")
            at = said
            continue
        stop = _end_of_message(lines, said, in_a_fence)
        message = _with_headings("\n".join([error[2] or "", *lines[said + 1 : stop]]).rstrip())
        last = Traceback(range(at, stop), _as_pythons(lines[at:said]), error[1], message)
        first = first or last
        if not (stop < len(lines) and _CHAINED.match(lines[stop])):
            if first is not last and last.type.endswith(_ONNX_WRAPPERS):
                last = first._replace(stack=f"{last.stack}\n{first.stack}")
            yield last._replace(lines=range(first.lines.start, stop))
            first = None
        at = stop


def _is_an_error(line: str) -> bool:
    found = _EXCEPTION.match(line)
    return bool(found and found[2] is not None and found[1] != "Error")


def _ends_the_stack(lines: Sequence[str], at: int, start: int) -> bool:
    line = lines[at]
    if _EXCEPTION.match(line) and not _START.match(line):
        return True
    is_a_paragraph = at > start and not lines[at - 1] and re.match(r"[A-Za-z]+ \w+ \w", line)
    return bool(is_a_paragraph or line.lstrip().startswith("```"))


def _end_of_message(lines: Sequence[str], said: int, in_a_fence: Collection[int]) -> int:
    is_fenced = said in in_a_fence
    for at in range(said + 1, len(lines)):
        line = lines[at]
        if is_fenced != (at in in_a_fence) or line.startswith("```") or _CHAINED.match(line):
            return at
        if _START.match(line) and not lines[at - 1].endswith(":"):
            return at
        is_new = line and not lines[at - 1] and any([_said(lines[said]), *lines[said + 1 : at]])
        if is_new and not is_fenced and not _STILL_TORCHS.match(line):
            return at
    return len(lines)


def _said(line: str) -> str:
    return line.partition(":")[2].strip()


def _as_pythons(lines: Sequence[str]) -> str:
    """IPython prints a few lines for each frame, with an arrow at the one that ran."""
    found, place = [], None
    for line in lines:
        place = _IPYTHON_PLACE.match(line) or place
        if place and (arrow := re.match(r"-*> *(\d+) (.*)", line)):
            file = place[1] or place[2] or place[3]
            function = (place[4] or "<module>").rpartition(".")[2]
            found += [f'  File "{file}", line {arrow[1]}, in {function}', f"    {arrow[2].strip()}"]
    return "\n".join(["Traceback (most recent call last):", *found] if found else lines)


def _with_headings(message: str) -> str:
    """Each of TorchScript's excerpts gets the heading that it has today."""
    lines = _OLD_PLACE.sub(r'  File "\1", line \2', message).split("\n")
    marked = next((at for at, line in enumerate(lines) if _HERE in line), None)
    if marked is None or any(_PLACE.match(line) for line in lines[:marked]):
        return "\n".join(lines)
    start = marked - 1
    while start > max(marked - 1 - _CONTEXT, 1) and re.match(r" |def ", lines[start - 1]):
        start -= 1
    return "\n".join([*lines[:start], f'  File "{UNNAMED}", line 20', *lines[start:]])


def frames_in(text: str) -> list[Frame]:
    """In the order of the text."""
    lines, found, caller = text.split("\n"), [], ""
    places = [
        at for at, line in enumerate(lines) if _PLACE.match(line) or _TRACED_PLACE.match(line)
    ]
    for at, following in zip(places, [*places[1:], len(lines)], strict=False):
        place = _PLACE.match(lines[at]) or _TRACED_PLACE.match(lines[at])
        assert place is not None
        file, number, below = place[1], int(place[2]), lines[at + 1 : following]
        excerpt = _excerpt(below, number)
        first = below[0] if below and not _EXCEPTION.match(below[0]) else ""
        quoted = excerpt.get(number, first if first.strip(" .") else "").strip()
        # TorchScript names a function below its excerpt, and then the one that calls it.
        called = _CALLED.search("\n".join(below))
        function, caller = (
            place[3] or (called[1] if called else caller),
            called[2] if called else "",
        )
        is_a_librarys = is_installed(file) or re.search(
            r"(^|[/\\])torch[/\\]|^<(frozen|string|eval_with)", file
        )
        found.append(Frame(Site(file, number, quoted, bool(is_a_librarys)), function, excerpt))
    return found


def _excerpt(lines: Sequence[str], number: int) -> dict[int, str]:
    end = next((at for at, line in enumerate(lines) if _HERE in line), None)
    if end is None:
        return {}
    after = lines[end + 1 : end + 1 + _CONTEXT]
    cut = next((at for at, line in enumerate(after) if line[:1].strip()), len(after))
    marked = next(at for at, line in enumerate(lines) if _UNDERLINE.match(line) or at == end) - 1
    code = [line for line in lines[:end] if not _UNDERLINE.match(line)] + [*after[:cut]]
    return {n: line for n, line in enumerate(code, start=number - marked) if n > 0}


def renamed(text: str, places: Mapping[tuple[str, int], tuple[str, int]]) -> str:
    def moved(found: re.Match[str]) -> str:
        file, line = places.get((found[1], int(found[2])), found.groups())
        return f'File "{file}", line {line}'

    return re.sub(r'File "(.+)", line (\d+)', moved, text)
