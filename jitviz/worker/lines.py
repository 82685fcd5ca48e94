"""The one line tracer: follow the user's Python as it runs."""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from typing import Any, Callable, Iterator

from . import sites

Listener = Callable[[Any, str, Any], None]
"""Is given what a trace function is: the frame, the event and its argument."""

_MAX_OPCODES = 50_000


@functools.lru_cache(maxsize=None)
def is_the_users(file: str) -> bool:
    return not (sites.is_ours(file) or sites.in_torch(file) or sites.LIBRARY_FILE.search(file))


@contextlib.contextmanager
def following(
    listener: Listener, wants: Callable[[str], bool] = is_the_users, opcodes: bool = False
) -> Iterator[None]:
    """In this thread, for the files that it `wants`. A tracer that is there already goes on."""
    earlier: Any = sys.gettrace()

    def on_a_call(frame: Any, event: str, given: Any) -> Any:
        theirs = earlier(frame, event, given) if callable(earlier) else None
        if not wants(frame.f_code.co_filename):
            return theirs
        frame.f_trace_opcodes = frame.f_trace_opcodes or opcodes
        listener(frame, event, given)

        def on_an_event(frame: Any, event: str, given: Any) -> Any:
            nonlocal theirs
            if theirs is not None and not (opcodes and event == "opcode"):
                theirs = theirs(frame, event, given) or theirs
            listener(frame, event, given)
            return on_an_event

        return on_an_event

    # Python 3.12 sends opcodes only if some frame asked for them before the tracer was set.
    sys._getframe().f_trace_opcodes = opcodes
    sys.settrace(on_a_call)
    try:
        yield
    finally:
        sys.settrace(earlier)


class Coverage:
    """Which of the user's lines a call ran, and where each of their conditional jumps went."""

    def __init__(self) -> None:
        self._lines: set[tuple[str, int]] = set()
        self._jumps: set[tuple[str, int, str, int]] = set()
        self._pending: dict[int, tuple[str, int, str]] = {}
        self._opcodes = 0

    def following(self) -> Any:
        return following(self._on_an_event, opcodes=True)

    def as_data(self) -> dict[str, list[Any]]:
        return {"lines": sorted(self._lines), "jumps": sorted(self._jumps)}

    def _on_an_event(self, frame: Any, event: str, given: Any) -> None:
        code = frame.f_code
        if event == "line":
            self._lines.add((code.co_filename, frame.f_lineno))
        elif event == "return":
            self._pending.pop(id(frame), None)
        elif event == "opcode":
            jump = self._pending.pop(id(frame), None)
            if jump:
                self._jumps.add((*jump, frame.f_lasti))
            if frame.f_lasti in _jumps_in(code):
                where = f"{code.co_name} {code.co_firstlineno} {frame.f_lasti}"
                self._pending[id(frame)] = code.co_filename, frame.f_lineno or 0, where
            self._opcodes += 1
            frame.f_trace_opcodes = self._opcodes < _MAX_OPCODES


def lines_run(coverages: list[dict[str, list[Any]]]) -> dict[str, list[tuple[str, int]]]:
    """Of all those calls: the lines that ran, and those with a test, by how that went."""
    targets: dict[tuple[str, int, str], set[int]] = {}
    for *jump, target in (jump for coverage in coverages for jump in coverage["jumps"]):
        targets.setdefault(tuple(jump), set()).add(target)
    return {
        "lines": sorted({tuple(line) for coverage in coverages for line in coverage["lines"]}),
        "one_way": sorted({jump[:2] for jump, to in targets.items() if len(to) == 1}),
        "both_ways": sorted({jump[:2] for jump, to in targets.items() if len(to) > 1}),
    }


@functools.lru_cache(maxsize=4096)
def _jumps_in(code: Any) -> frozenset[int]:
    """A long jump is announced at the EXTENDED_ARG before it."""
    found, start = set(), None
    for step in dis.get_instructions(code):
        start = step.offset if start is None else start
        if "JUMP" in step.opname and "_IF_" in step.opname and "EXC" not in step.opname:
            found.add(start)
        start = start if step.opname == "EXTENDED_ARG" else None
    return frozenset(found)
