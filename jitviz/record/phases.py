"""What a sampled stack was doing, in plain words. Each front end knows its own frames."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jitviz.facts.frontend import Activity
from jitviz.facts.registry import all_frontends

OPTIMIZER = tuple(phase for each in all_frontends().values() for phase in each.optimizer_phases)
"""The phases in which a compiler works on a graph."""

NOT_UNWOUND = "native code that could not be unwound"
GENERATED = "0x… in generated code"
"""The last frames of stacks that py-spy could not follow to a named function."""

_OPERATOR = re.compile(r"^at::(?:_ops|native)::(\w+)")
_KERNEL = re.compile(r"^at::|^(mkl|dnnl|cudnn|cublas|GOMP|gomp)|^0x.*torch_c|autograd::Engine")


def is_python(frame: str) -> bool:
    return frame.endswith((".py)", ">)"))


def activity_of(frames: Sequence[str]) -> Activity:
    python = [at for at, frame in enumerate(frames) if is_python(frame)]
    native = frames[python[-1] + 1 :] if python else frames
    if any(frame.startswith("_find_and_load ") for frame in frames):
        return Activity("Python", "imports")
    answers = (each.activity_of(frames, native) for each in all_frontends().values())
    own = next(filter(None, answers), None)
    if own is not None and own.phase != "interpreter":  # which may only be calling a kernel
        return own
    if any(map(_KERNEL.search, native)):
        operator = next(filter(None, map(_OPERATOR.search, native)), None)
        return Activity("kernels", operator[1] if operator else "")
    if GENERATED in native:  # as oneDNN and the fuser make. It hides its operator's frames.
        return Activity("kernels", "generated code")
    if own is not None:
        return own
    if NOT_UNWOUND in native:
        return Activity("unknown", NOT_UNWOUND)
    return Activity("Python", frames[python[-1]] if python else "")
