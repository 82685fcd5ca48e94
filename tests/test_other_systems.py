"""What is particular to Linux, taken away. These show the branches, and not the systems."""

import subprocess
import sys

import pytest

from tests.support.scripts import SPIN

WITHOUT_UNIX = """
import importlib, os, pkgutil, signal, sys
import anywidget, click, filelock, msgspec, nbformat, platformdirs, plotly.offline, psutil, rich
import torch, uv
for name in ("fcntl", "resource", "pwd"):
    sys.modules[name] = None
del signal.SIGKILL, signal.SIGUSR2, signal.SIGSTOP, os.killpg, os.register_at_fork, os.pread
del os.O_ASYNC, os.sysconf, os.geteuid
import jitviz
sys.platform = "win32"
names = [each.name for each in pkgutil.walk_packages(jitviz.__path__, "jitviz.")]
wanted = [name for name in names if "gallery." not in name and "__main__" not in name]
print(len(list(map(importlib.import_module, wanted))))
"""
AS_ON_A_MAC = """
import sys, psutil, jitviz.api, jitviz.experiments.session
sys.platform = "darwin"
print(jitviz.replay(sys.argv[1], timeout=2))
"""


def python(*arguments):
    done = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_every_module_imports_without_what_windows_lacks():
    assert int(python(WITHOUT_UNIX)) > 150


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for another system")
def test_without_ptrace_a_hang_is_still_found_and_the_report_says_what_it_lacks(script):
    stuck = script(SPIN + "spin(torch.ones(1))")
    said = python(AS_ON_A_MAC, stuck)
    assert "error hang script.py:9" in said and "py-spy gives them only on Linux" in said
