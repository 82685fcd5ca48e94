"""Build a repository's `binder/` folder as Binder does, with micromamba and never as root."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import nbformat

_NOT_INHERITED = ("PYTHON", "VIRTUAL_ENV", "JUPYTER", "JITVIZ", "XDG_", "CONDA", "MAMBA", "TMPDIR")


@contextlib.contextmanager
def visitors_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="binder-") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


class Binder:
    def __init__(self, folder, repository):
        self.home = folder / repository.name
        self.prefix = folder / f"{repository.name}-environment"
        self._as_visitor = {}
        shutil.copytree(repository, self.home)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as_visitor = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.home, *self.home.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self._environment = inherited | {
            "HOME": str(self.home),
            "PATH": f"{self.prefix}/bin:{os.defpath}",
            "MAMBA_ROOT_PREFIX": str(folder / "downloads"),
        }
        create = ("create", "--yes", "--quiet", "--prefix", self.prefix)
        self.run(shutil.which("micromamba"), *create, "--file", "binder/environment.yml")

    def start(self, *command, cwd=".", **options):
        return subprocess.Popen(
            command, cwd=self.home / cwd, env=self._environment, **self._as_visitor, **options
        )

    def run(self, *command, cwd="."):
        pipe = subprocess.PIPE
        with self.start(*command, cwd=cwd, stdout=pipe, stderr=pipe, text=True) as process:
            output, errors = process.communicate()
        assert process.returncode == 0, (output + errors)[-4000:]
        return output

    def execute(self, notebook):
        """The text of each cell's outputs."""
        convert = ("jupyter", "nbconvert", "--to", "notebook", "--execute", "--stdout", notebook)
        return [
            "".join(each.get("data", {}).get("text/plain", "") for each in cell.get("outputs", ()))
            for cell in nbformat.reads(self.run(*convert), 4).cells
        ]
