"""The thread that makes one pinned environment, with uv."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import filelock
import uv

from jitviz.cleanup.lifeline import Lifeline
from jitviz.environments.cache import Environment
from jitviz.environments.pins import Pin
from jitviz.errors import JitvizError

_NO_NETWORK = re.compile(
    r"error sending request|Failed to (fetch|download)|dns error|network (was|is) |offline",
    re.IGNORECASE,
)
_NO_PYTHON = re.compile(r"No interpreter found|No download found")
_NO_WHEEL = re.compile(r"no (usable )?wheels|no version of torch|wheels? (for|with) ")
_WITH_RATTLER = """
import asyncio, os, pathlib, sys, rattler

async def install(wanted, prefix, cache):
    here = rattler.VirtualPackage.detect()
    gateway = rattler.Gateway(cache_dir=pathlib.Path(cache))
    records = await rattler.solve(["conda-forge"], [wanted], gateway, virtual_packages=here)
    await rattler.install(records, prefix, pathlib.Path(cache), show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash Python's own shutdown
"""


class _Stopped(Exception):
    pass


class Installation:
    def __init__(self, pin: Pin) -> None:
        self.error: BaseException | None = None
        self._pin = pin
        self._environment = Environment.of(pin)
        self._stage = "starting"
        self._downloading: dict[str, str] = {}
        self._began = time.monotonic()
        self._stop = threading.Event()
        self._done = threading.Event()
        threading.Thread(target=self._work, name="jitviz-installation", daemon=True).start()

    @property
    def progress(self) -> str:
        pending = list(self._downloading.items())
        stage = self._stage
        if pending:
            name, size = next((each for each in pending if each[0] == "torch"), pending[0])
            more = f" and {len(pending) - 1} more" if len(pending) > 1 else ""
            stage = f"downloading {name} ({size}){more}"
        return f"installing {self._pin}: {stage}, {time.monotonic() - self._began:.0f} s"

    def stop(self) -> None:
        self._stop.set()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended."""
        return self._done.wait(seconds)

    def _work(self) -> None:
        folder = self._environment.folder
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            while not self._try_to_install():
                self._stage = "waiting for another installation of it"
                self._pause()
        except _Stopped:
            pass
        except OSError as error:
            self.error = JitvizError(
                f"{self._pin} could not be installed in {folder.parent}: {error.strerror}. "
                "Set JITVIZ_CACHE to another folder."
            )
        except BaseException as error:  # nobody watches this thread: hand it to whoever asks
            self.error = error
        finally:
            self._done.set()

    def _pause(self) -> None:
        if self._stop.wait(0.05):
            raise _Stopped

    def _try_to_install(self) -> bool:
        with contextlib.suppress(filelock.Timeout), self._environment.lock():
            if not self._environment.is_ready:
                self._install()
            return True
        return False

    def _install(self) -> None:
        environment = self._environment
        environment.folder.mkdir(exist_ok=True)
        environment.marker.unlink(missing_ok=True)
        shutil.rmtree(environment.venv, ignore_errors=True)
        version, python = interpreter_for(self._pin)
        try:
            self._stage = f"setting up Python {version}"
            if python is None:
                python = self._fetch_python(version)
            self._run_uv("venv", "--no-project", f"--python={python}", str(environment.venv))
            self._stage = "resolving and unpacking"
            options: tuple[str, ...] = f"--python={environment.python}", "--only-binary=torch"
            # Or the first run would spend its time limit on compiling torch's Python.
            options += ("--compile-bytecode",)
            options += (f"--torch-backend={self._pin.build}",) if self._pin.build else ()
            self._run_uv("pip", "install", *options, *self._pin.packages)
        except JitvizError:
            shutil.rmtree(environment.venv, ignore_errors=True)
            if environment.size < 2**27:  # nothing that is worth resuming from
                shutil.rmtree(environment.folder, ignore_errors=True)
            raise
        shutil.rmtree(environment.downloads, ignore_errors=True)
        environment.marker.write_text(f"{self._pin}; Python {version}", encoding="utf-8")

    def _fetch_python(self, version: str) -> str:
        """From conda-forge, with the user's own conda if there is one, and else with rattler."""
        prefix, wanted = self._environment.interpreter, f"python={version}"
        shutil.rmtree(prefix, ignore_errors=True)
        if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
            channel = "--override-channels", "--channel=conda-forge"
            self._run(conda, "create", "--yes", f"--prefix={prefix}", *channel, wanted)
        else:
            given = wanted, str(prefix), str(self._environment.downloads / "conda")
            own = f"--python={sys.executable}", "--with=py-rattler", "python"
            self._run_uv("run", "--no-project", *own, "-c", _WITH_RATTLER, *given)
        return str(prefix / ("python.exe" if sys.platform == "win32" else "bin/python"))

    def _run_uv(self, *arguments: str) -> None:
        self._run(uv.find_uv_bin(), "--color=never", *arguments)

    def _run(self, *command: str) -> None:
        log = self._environment.log
        # Its own download folder, so that clearing an environment frees all its space.
        variables = {"UV_CACHE_DIR": str(self._environment.downloads), **os.environ}
        with contextlib.closing(Lifeline()) as lifeline, log.open("wb") as file:
            process = subprocess.Popen(
                command,
                cwd=self._environment.folder,  # away from the settings of the user's project
                env=variables,
                stdin=lifeline.reader,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
            lifeline.tie(process.pid)
            try:
                while process.poll() is None:
                    self._downloading = downloads_in(log.read_text("utf-8", "replace"))
                    self._pause()
            finally:
                process.kill()
                process.wait()
        if process.returncode:
            raise JitvizError(explain(self._pin, log.read_text("utf-8", "replace")))


def interpreter_for(pin: Pin) -> tuple[str, str | None]:
    """A Python version, and how uv is to find it, if it can. One that is here saves a download."""
    own = "{}.{}".format(*sys.version_info)
    if own in pin.pythons and pin.allows(platform.python_version()):
        return own, sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for version in pin.pythons:  # uv stumbles on pyenv's shims, so it gets real paths
        on_path = shutil.which(f"python{version}")
        kept = pyenv.glob(f"versions/{version}.*/bin/python")
        found = [str(path) for path in kept if pin.allows(path.parents[1].name)]
        found += [on_path] if on_path and pin.allows(f"{version}.0") else []
        if real := [path for path in found if Path(path).parent.name != "shims"]:
            return version, real[0]
    newest = pin.pythons[0]
    if newest == "3.7":  # which uv no longer downloads
        return newest, None
    return newest, ",".join(filter(None, [f"=={newest}.*", pin.requires_python]))


def downloads_in(log: str) -> dict[str, str]:
    """The downloads in uv's log that have begun and not ended, with their sizes."""
    begun = dict(re.findall(r"^Downloading (\S+) .*?\(([0-9.]+\w+)\)$", log, re.MULTILINE))
    ended = re.findall(r"^ Download(?:ed|ing) (\S+)", log, re.MULTILINE)
    return {name: size for name, size in begun.items() if name not in ended}


def explain(pin: Pin, log: str) -> str:
    said = " ".join(
        re.sub(r"[×╰─▶│├]", " ", log[max(log.rfind("\nerror"), log.find("×"), 0) :]).split()
    )
    if _NO_NETWORK.search(said):
        way_out = (
            "it could not be downloaded. Check the network, or name your package index in "
            "UV_DEFAULT_INDEX"
        )
    elif _NO_PYTHON.search(said):
        way_out = f"it needs Python {' or '.join(pin.pythons)}. Install that first"
    elif _NO_WHEEL.search(said):
        way_out = (
            f"there is no wheel of it for {platform.system()} {platform.machine()}. Choose "
            "another release"
        )
    else:
        way_out = "uv failed"
    return f"{pin} was not installed: {way_out}. uv said: {said[:400]}"
