"""The worker's life: take one job, run its script as Python would, and report how it ended."""

from __future__ import annotations

import atexit
import builtins
import importlib
import importlib.machinery
import os
import sys
import time
import traceback
import types
from typing import Any

from . import sites
from .channel import Channel
from .import_hook import TorchImportHook
from .own_files import OwnFiles


def main() -> None:
    channel = Channel()
    if "--import-torch" in sys.argv:
        try:
            importlib.import_module("torch")
        except Exception as error:
            channel.send("unusable", f"{type(error).__name__}: {error}")
            return
        importlib.import_module(".watch", __package__)
    channel.send("ready")
    job = channel.read_job()
    files = OwnFiles(channel)

    def watch_torch() -> None:
        from .watch import Watcher

        # Exit handlers run once the script's threads are done, and its own handlers come first.
        atexit.register(Watcher(channel, job, files).finish)

    if "torch" in sys.modules:
        watch_torch()
    else:
        sys.meta_path.insert(0, TorchImportHook(lambda: channel.send("importing"), watch_torch))
    files.watch()
    _run_script(channel, job)


def _run_script(channel: Channel, job: dict[str, Any]) -> None:
    path = job["script"]
    os.chdir(job["cwd"])
    sys.argv = [path, *job["arguments"]]
    sys.path.insert(0, job["import_folder"])
    module = types.ModuleType("__main__")
    module.__dict__.update(
        __file__=path,
        __builtins__=builtins,
        __cached__=None,
        __annotations__={},
        __loader__=importlib.machinery.SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"] = module
    if "__mp_main__" in sys.modules:  # multiprocessing's alias, made when torch was imported
        sys.modules["__mp_main__"] = module
    channel.send("started", time.perf_counter_ns())
    try:
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, module.__dict__)
    except SystemExit as request:
        if request.code not in (None, 0):
            _report(channel, job, request)
        raise
    except BaseException as error:
        text = _report(channel, job, error)
        if sys.excepthook is sys.__excepthook__:
            sys.stderr.write(text)
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _report(channel: Channel, job: dict[str, Any], error: BaseException) -> str:
    job["failed"] = True
    summary = traceback.TracebackException.from_exception(error)
    from_span = any(sites.is_ours(frame.filename) for frame in summary.stack[1:])
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = _without_ours(link.stack)
        link = link.__cause__ or link.__context__
    text, message = map(sites.without_our_lines, ("".join(summary.format()), _said_by(error)))
    frames = [(frame.filename, frame.lineno or 0) for frame in summary.stack]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    location = sites.users_own(frames + sites.quoted_in(message))
    channel.send("failure", type(error).__name__, message, text, location, from_span)
    return text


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
        is_stand_in = repeats_caller and frame.name == "<lambda>"  # see builds.py
        if not sites.is_ours(frame.filename) and not is_stand_in:
            kept.append(frame)
    return kept
