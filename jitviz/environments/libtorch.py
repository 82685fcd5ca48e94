"""The C++ program for runtime=libtorch: built once for each installed torch, and then cached."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jitviz.cleanup.lifeline import Lifeline
from jitviz.environments.cache import cache_folder
from jitviz.errors import JitvizError

_SOURCES = Path(__file__).parents[1] / "worker" / "libtorch"
_FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').origin)"
_INSTALL = (
    "Install one: `sudo apt install g++`, or `conda install -c conda-forge cxx-compiler`. "
    "CXX names another."
)


def caller_for(python: str) -> Path:
    """Where it is, once it has been built."""
    key = hashlib.sha256(_torch_of(python).encode())
    for name in ("caller.cpp", "compiling.py"):
        key.update((_SOURCES / name).read_bytes())
    return cache_folder() / "libtorch" / f"caller-{key.hexdigest()[:16]}"


@functools.cache
def _torch_of(python: str) -> str:
    """Its place and its date, which another release changes."""
    found = subprocess.run([python, "-c", _FIND_TORCH], capture_output=True, text=True, check=False)
    if found.returncode:
        raise JitvizError(f"{python} has no torch. Install it there, or choose another Python.")
    return f"{found.stdout.strip()} {os.stat(found.stdout.strip()).st_mtime_ns}"


class Compilation:
    """A session waits for it as it does for an installation."""

    def __init__(self, python: str) -> None:
        if sys.platform != "linux":
            raise JitvizError("runtime=libtorch works only on Linux. Leave it out to use Python.")
        compiler = shutil.which(os.environ.get("CXX") or "c++")
        if compiler is None:
            raise JitvizError(f"runtime=libtorch needs a C++ compiler, and found none. {_INSTALL}")
        self.error: BaseException | None = None
        self._caller, self._began = caller_for(python), time.monotonic()
        try:
            self._caller.parent.mkdir(parents=True, exist_ok=True)
            self._folder = tempfile.TemporaryDirectory(dir=self._caller.parent)
        except OSError as error:
            raise JitvizError(
                f"{self._caller.parent} cannot be written: {error.strerror}. Set JITVIZ_CACHE to "
                "another folder."
            ) from error
        self._draft, self._log = Path(self._folder.name, "caller"), Path(self._folder.name, "log")
        self._lifeline, self._is_over = Lifeline(), False
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, _SOURCES / "compiling.py", compiler, _SOURCES / "caller.cpp", self._draft],
                env={**os.environ, "TMPDIR": self._folder.name},
                stdin=self._lifeline.reader,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._lifeline.tie(self._process.pid)

    @property
    def progress(self) -> str:
        return f"building the C++ program, once: {time.monotonic() - self._began:.0f} s"

    def stop(self) -> None:
        self._lifeline.close()
        self._process.kill()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended."""
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        if not self._is_over:
            self._is_over = True
            self._keep_the_result()
        return True

    def _keep_the_result(self) -> None:
        self._lifeline.close()
        with self._folder:
            if self._process.returncode == 0:
                self._draft.replace(self._caller)
                return
            lines = self._log.read_text("utf-8", "replace").splitlines()
            said = "\n".join([line for line in lines if "error" in line.lower()][:5] or lines[-5:])
        self.error = JitvizError(
            "The C++ program could not be built. It needs torch 1.12 or later, and a compiler as "
            f"new as g++ 11. CXX names another. The compiler said:\n{said}"
        )
