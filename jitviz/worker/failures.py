"""Report the exceptions that end the script or one of its threads, without the worker's frames."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
import traceback
from typing import Any

from . import sites
from .channel import Channel

_MAX_KEPT_ERRORS = 8
_CATCHES_ALL = re.compile(r"[/\\](concurrent[/\\]futures[/\\]thread|threading)\.py$")


class Failures:
    def __init__(self, channel: Channel) -> None:
        self.has_any = self._has_a_failed_call = False
        self._channel = channel
        self._raised_in_threads: list[tuple[BaseException, int, str]] = []
        """Errors of compiled calls that are not reported yet, each with its span and its thread."""
        if hasattr(threading, "excepthook"):  # from Python 3.8 on
            print_it = threading.excepthook

            def report_and_print(ended: Any) -> None:
                if isinstance(ended.exc_value, Exception):
                    self._report_thread(ended.exc_value, threading.current_thread().name)
                print_it(ended)

            threading.excepthook = report_and_print

    def report_script(self, error: BaseException) -> str:
        """Gives the traceback as plain Python would print it."""
        self.has_any = True
        about = describe_error(error)
        from_span = any(map(sites.is_ours, _files_of(error)[1:]))
        self._channel.send("failure", error=about, from_span=from_span)
        return str(about["traceback"])

    def watch_futures(self) -> None:
        """An error that the script asks a future for is one that it handles."""
        from concurrent.futures import Future

        ask = Future.exception

        @functools.wraps(ask)
        def exception(future: Any, timeout: float | None = None) -> BaseException | None:
            error = ask(future, timeout)
            self._take(error)
            return error

        Future.exception = exception  # type: ignore[method-assign, assignment]

    def note_call(self, error: BaseException, span: int) -> None:
        """A compiled call has raised, and it is not known yet who will catch that."""
        thread, kept = threading.current_thread(), self._raised_in_threads
        if not self._has_a_failed_call:
            self._has_a_failed_call = True
            self._channel.observe("span error", span=span, error=describe_error(error), facts={})
        if thread is threading.main_thread():
            return
        if len(kept) >= _MAX_KEPT_ERRORS:  # each keeps its frames, and their tensors, alive
            self._take(next((each[0] for each in kept if not _is_unread(each[0])), kept[0][0]))
        kept.append((error, span, thread.name))

    def finish(self) -> None:
        for error, _, thread in list(self._raised_in_threads):
            if _is_unread(error):
                self._report_thread(error, thread)

    def _take(self, error: BaseException | None) -> tuple[BaseException, int, str] | None:
        kept = next((each for each in list(self._raised_in_threads) if each[0] is error), None)
        if kept is not None:
            with contextlib.suppress(ValueError):  # another thread took it
                self._raised_in_threads.remove(kept)
        return kept

    def _report_thread(self, error: BaseException, thread: str) -> None:
        kept = self._take(error)
        # A library's own threads often die noisily as a healthy script ends.
        if not all(map(_is_library, _files_of(error))):
            self.has_any = True
            about, span = describe_error(error), kept and kept[1]
            if about["location"] and _is_library(about["location"][0]):
                about["location"] = None  # the thread ran no line of the user's
            self._channel.send("thread_failure", error=about, thread=thread, span=span)


def cause_of(error: BaseException) -> BaseException:
    """The ONNX exporter wraps an error in one that only names the step that failed."""
    while error.__cause__ is not None and type(error).__module__.startswith("torch.onnx"):
        error = error.__cause__
    return error


def describe_error(error: BaseException) -> dict[str, Any]:
    """An error as plain data, with the fields of the host's Failure."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = _without_ours(link.stack)
        link = link.__cause__ or link.__context__
    frames = [(frame.filename, frame.lineno or 0) for frame in summary.stack]
    if cause_of(error) is not error:
        error = cause_of(error)
        frames += [
            (f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)
        ]
    text, message = map(sites.without_our_lines, ("".join(summary.format()), _said_by(error)))
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    location = sites.users_own(frames + sites.quoted_in(message))
    kind = type(error).__name__
    return {"type": kind, "message": message, "traceback": text, "location": location}


def _files_of(error: BaseException) -> list[str]:
    """The file of each frame in its traceback, outermost first."""
    return [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_unread(error: BaseException) -> bool:
    """Whether it was last caught by a pool that put it in a future, or by its dying thread.

    A traceback starts at the frame that caught it last.
    """
    return any(map(_CATCHES_ALL.search, _files_of(error)[:1]))


def _is_library(file: str) -> bool:
    is_the_script = file == getattr(sys.modules["__main__"], "__file__", None)
    return not is_the_script and not sites.is_ours(file) and bool(sites.LIBRARY_FILE.search(file))


def _said_by(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _without_ours(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    kept: list[traceback.FrameSummary] = []
    for frame in stack:
        repeats_caller = kept and (kept[-1].filename, kept[-1].lineno) == (
            frame.filename,
            frame.lineno,
        )
        is_stand_in = repeats_caller and frame.name == "<lambda>"  # see sites.as_if_from
        if not sites.is_ours(frame.filename) and not is_stand_in:
            kept.append(frame)
    return kept
