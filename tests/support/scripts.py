"""Scripts that several tests run."""

SPIN = """\
import torch

@torch.jit.script
def spin(x):
    while bool(x.sum() > 0):
        x = x.abs()
    return x

"""
"""For positive numbers, `spin` never returns. What is added to this starts on line 9."""
