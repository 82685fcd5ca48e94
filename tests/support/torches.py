"""The other torch releases that the worker is tested on. Run this to install them."""

import os
import subprocess
from pathlib import Path

import uv

FOLDER = Path(__file__).parents[2] / ".torches"
RELEASES = {
    "1.0.1": ("3.7", "numpy"),
    "1.12.0": ("3.10", "numpy<2"),
    "2.16.0": ("3.11", "numpy"),
}


def python_of(release):
    return FOLDER / release / "bin" / "python"


def is_installed(release):
    return (FOLDER / release / "installed").exists()


def interpreter(version):
    """uv stumbles on pyenv's shims, so it gets the real path where pyenv has the version."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(pyenv.glob(f"versions/{version}.*/bin/python"), version)


def install(release):
    version, numpy = RELEASES[release]
    for arguments in (
        ["venv", "--clear", "--python", interpreter(version), FOLDER / release],
        ["pip", "install", "--python", python_of(release), f"torch=={release}", numpy],
    ):
        subprocess.run([uv.find_uv_bin(), "--quiet", *arguments], check=True)
    (FOLDER / release / "installed").touch()


if __name__ == "__main__":
    for each in RELEASES:
        if not is_installed(each):
            print(f"Installing torch {each}")
            install(each)
