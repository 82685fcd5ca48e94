"""The worker's life: take one job, run its script as Python would, and report how it ended."""

from __future__ import annotations

import atexit
import builtins
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import time
import types
from typing import Any

from . import children, patched_sources, spawned, tensorrt_stand_in
from .channel import Channel
from .failures import Failures
from .import_hook import after_import, expect
from .isolation import linux
from .isolation.isolation import Isolation
from .own_files import OwnFiles


def main() -> None:
    adapters = _given("adapter")
    linux.gain_right_to_mount()  # before torch starts any thread
    if "--fork-server" in sys.argv:
        importlib.import_module("torch")
        _import_watchers(adapters)
        server = importlib.import_module(".fork_server", __package__)
        server.serve(_given("preload"), *_given("temporary"))
    channel = Channel()
    if "--import-torch" in sys.argv:
        try:
            importlib.import_module("torch")
        except Exception as error:
            channel.send("unusable", reason=f"{type(error).__name__}: {error}")
            return
        _import_watchers(adapters)
    channel.send("ready")
    job = channel.read_job()
    isolation = Isolation(job["folder"], job["isolation"], channel.send_anywhere)
    isolation.begin(job["cwd"])
    spawned.pass_on(job["sources"], isolation)
    files, failures = OwnFiles(channel, job["folder"], isolation.note_read), Failures(channel)
    children.keep_files_in(job["folder"])

    def watch_torch() -> None:
        from .watch import Watcher

        # Exit handlers run once the script's threads are done, and its own handlers come first.
        atexit.register(Watcher(channel, job, files, failures, isolation, adapters).finish)

    if job["tensorrt_stand_in"]:
        tensorrt_stand_in.install()
    expect(tensorrt_stand_in.PACKAGE)
    after_import("torch", watch_torch, lambda: channel.send("importing"))
    files.watch()
    _run_script(channel, job, failures)


def _given(option: str) -> list[str]:
    return [each.partition("=")[2] for each in sys.argv if each.startswith(f"--{option}=")]


def _import_watchers(adapters: list[str]) -> None:
    """While nobody waits for them."""
    for name in ("watch", *adapters):
        importlib.import_module("." + name, __package__)


def _kept_set_up(asked: dict[str, Any]) -> Any:
    from .rehearsal import KeptSetUp  # which imports torch

    return KeptSetUp(asked)


def _run_script(channel: Channel, job: dict[str, Any], failures: Failures) -> None:
    path = job["script"]
    sys.argv = [path, *job["arguments"]]
    sys.path[:0] = [*job["import_path"], job["import_folder"]]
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
    if job["set_up"] and job["set_up"]["script"]:
        job["sources"][os.path.realpath(path)] = job["set_up"]["script"]
        vars(module)["__set_up__"] = _kept_set_up(job["set_up"])
    if job["sources"]:
        patched_sources.install(job["sources"])
    worker_ns, clock = time.perf_counter_ns(), {"time_ns": time.time_ns()}
    channel.send("started", worker_ns=worker_ns)
    channel.send("observation", kind="script started", data=clock, is_saved=False)
    try:
        if job["module"]:
            module.__spec__ = importlib.util.find_spec(job["module"])  # which imports its package
            module.__package__ = job["module"].rpartition(".")[0]
        with open(path, "rb") as file:
            source = job["sources"].get(os.path.realpath(path)) or file.read()
        code = compile(source, path, "exec", dont_inherit=True)
        exec(code, module.__dict__)
    except SystemExit as request:
        if request.code not in (None, 0):
            failures.report_script(request)
        raise
    except BaseException as error:
        text = failures.report_script(error)
        if sys.excepthook is sys.__excepthook__:
            sys.stderr.write(text)
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
