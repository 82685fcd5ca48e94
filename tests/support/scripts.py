"""Scripts that several tests run."""

import subprocess
import sys

SPIN = """\
import torch

@torch.jit.script
def spin(x):
    while bool(x.sum() > 0):
        x = x.abs()
    return x

"""
"""For positive numbers, `spin` never returns. What is added to this starts on line 9."""


def plain_python(path):
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
