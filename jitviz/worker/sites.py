"""Source locations: read out of torch's texts and Python's frames, with whose they are."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
import re
import sys
from typing import Any, Tuple

Site = Tuple[str, int, str, bool]

_OUR_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
ENTRY_FILES = ("launch.py", "main.py")
"""Those of ours that are on the main thread's stack throughout. Any other means a timed span."""
READING_FILES = (
    "torchscript/capture.py",
    "torchscript/capture_text.py",
    "compare/values.py",
    "compare/outcome.py",
    "compare/state.py",
)
"""Those of ours that read a graph or a result, which is no part of the script's time."""
TIMING_FRAME = "calls.py", "_time"
"""The file and function that do next to nothing but make a timed call."""
_TORCH_FILE = re.compile(
    r"-packages[/\\]torch[/\\]|^code/__torch__|^<(?!ipython-input-)|[/\\]c[a-z0-9]{51}\.py$"
)
"""The last is a file that Inductor generates."""
LIBRARY_FILE = re.compile(r"-packages[/\\]|[/\\](lib(64)?/python3\.\d+|Lib)[/\\]")
_LAYER_FILE = re.compile(r"torch[/\\]nn[/\\](?!modules[/\\]module\.py)")
_QUOTED = re.compile(r'^ *File "(.+)", line (\d+)', re.MULTILINE)
_TRACED = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_STAND_IN = re.compile(r"^(.+\(\d+\): )<lambda>\n(?=\1)", re.MULTILINE)  # see as_if_from
_MARKED = re.compile(r"^(.*)\n *~+(?:[ .]*<--- HERE)?$", re.MULTILINE)


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FOLDER)


def our_file(file: str) -> str:
    """Its path within the worker, or nothing if it is not ours."""
    return file[len(_OUR_FOLDER) :] if is_ours(file) else ""


def without_our_lines(text: str) -> str:
    """A traced node's error quotes the whole stack that traced it."""
    kept = "".join(line for line in text.splitlines(True) if not is_ours(line))
    return _STAND_IN.sub("", kept)


@functools.lru_cache(maxsize=None)
def in_torch(file: str) -> bool:
    if _TORCH_FILE.search(file):
        return True
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    return torch_file is not None and file.startswith(os.path.dirname(torch_file) + os.sep)


def site(file: str, line: int, text: str = "") -> Site:
    # A saved model names any path that its author liked: read none but Python source.
    is_the_script = file == getattr(sys.modules["__main__"], "__file__", None)
    if not text and (file.endswith(".py") or is_the_script) and os.path.isfile(file):
        text = linecache.getline(file, line)
    return file, line, text.strip()[:300], in_torch(file)


@functools.lru_cache(maxsize=None)
def _is_machinery(file: str) -> bool:
    return is_ours(file) or in_torch(file) or file == contextlib.__file__


def caller() -> Any:
    """The innermost frame that is neither torch's nor ours."""
    frame: Any = sys._getframe(1)
    while frame and _is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def as_if_from(caller: Any) -> Any:
    """A function that makes a call as if from the caller's line.

    torch's warnings name the frame above them, and Python shows or hides them by its module.
    """
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    ast.increment_lineno(tree, caller.f_lineno - 1)
    return eval(compile(tree, caller.f_code.co_filename, "eval"), caller.f_globals)


def depth_of_caller() -> int:
    """How many frames above the one that asks `caller()` is."""
    frame, wanted, depth = sys._getframe(1), caller(), 0
    while frame.f_back and frame is not wanted:
        frame, depth = frame.f_back, depth + 1
    return depth


def quoted_in(message: str) -> list[tuple[str, int]]:
    """The frames in a TorchScript error's own traceback, outermost first."""
    quoted = [(file, int(line)) for file, line in _QUOTED.findall(message)]
    if quoted:  # a loaded trace quotes its archive's code, and then the stack that traced it
        return quoted + _traced_in_the_model(message)[::-1]
    return [(file, int(line)) for file, line in _TRACED.findall(message)][::-1]


def users_own(frames: list[tuple[str, int]]) -> Site | None:
    """The innermost frame that the user wrote, of frames given outermost first."""
    own = [frame for frame in frames if not in_torch(frame[0]) and not is_ours(frame[0])]
    unpackaged = [frame for frame in own if not LIBRARY_FILE.search(frame[0])]
    return site(*(unpackaged or own)[-1]) if own else None


def own_of(frames: Any) -> list[Site]:
    """Of a traceback's frame summaries, those that are not torch's or ours, innermost first."""
    pairs = [(each.filename, each.lineno or 0) for each in frames or ()][::-1]
    return [site(*pair) for pair in pairs if not _is_machinery(pair[0])]


def all_of(frames: Any) -> list[Site]:
    """The same with torch's layers, but without its other machinery."""
    pairs = [(each.filename, each.lineno or 0) for each in frames][::-1]
    return [
        site(*pair) for pair in pairs if not _is_machinery(pair[0]) or _LAYER_FILE.search(pair[0])
    ]


def of_frame(frame: Any) -> Site | None:
    return site(frame.f_code.co_filename, frame.f_lineno) if frame else None


def of_source_range(text: str) -> list[Site]:
    """Innermost first. A scripted node has one line; a traced one has the stack that made it."""
    original = text.split("\nSerialized ")[0]
    marked = _MARKED.search(original)
    if marked:
        quoted = _QUOTED.search(original)
        file, line = (quoted.group(1), int(quoted.group(2))) if quoted else ("", 0)
        return [site(file, line, marked.group(1))]
    frames = _traced_in_the_model(original)
    kept = frames[:1] + [frame for frame in frames[1:] if not in_torch(frame[0])][:5]
    return [site(*frame) for frame in kept]


def of_assignment(previous_range: str, name: str) -> list[Site]:
    """Where an attribute is assigned: at or below the node before, whose line is the next best."""
    found = of_source_range(previous_range)[:1]
    for file, line, _, _ in found:
        nearby = (site(file, number) for number in (line, *range(line - 3, line + 20)))
        assigns = re.compile(rf"[^=#]*\.{re.escape(name)}\b[^=(]*=(?!=)")
        return [next((each for each in nearby if assigns.match(each[2])), found[0])]
    return []


def _traced_in_the_model(text: str) -> list[tuple[str, int]]:
    """The frames of the stack that traced a node, innermost first."""
    frames = []
    for file, number in _TRACED.findall(text):
        if in_torch(file) and re.search(r"jit[/\\](_trace|__init__)\.py$", file):
            break  # what lies beyond called the tracer, and is no part of the model
        if not is_ours(file):
            frames.append((file, int(number)))
    return frames
