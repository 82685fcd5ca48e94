"""The JIT's switches that are set once, when the process starts."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ..overrides import no_such_switch, pin


def _executor(executor: str) -> tuple[bool, str]:
    modern, profiling = executor != "legacy", executor == "profiling"
    if not pin(torch._C, "_jit_set_profiling_executor", modern, modern):
        return no_such_switch() if modern else (True, "this torch has no other executor")
    pin(torch._C, "_jit_set_profiling_mode", profiling, profiling)
    return True, ""


def _fuser(on: bool) -> tuple[bool, str]:
    # Forced on without LLVM, the tensor-expression fuser raises at the first CPU kernel.
    on_cpu = on and getattr(torch._C, "_llvm_enabled", lambda: True)()
    pin(torch._C, "_jit_override_can_fuse_on_cpu", on_cpu)
    pin(torch._C, "_jit_set_texpr_fuser_enabled", on)
    if not on and torch.__version__.startswith(("1.", "2.0.")):  # nvFuser is the GPU's from 1.12
        pin(torch._C, "_jit_set_nvfuser_enabled", False)
    if not pin(torch._C, "_jit_override_can_fuse_on_gpu", on):
        return True, "on the CPU only: this torch has no switch for the GPU's fuser"
    return True, "" if on_cpu == on else "on the GPU only: this build has no LLVM for CPU kernels"


def _fusion_strategy(text: str) -> tuple[bool, str]:
    steps = [step.strip().split(":") for step in text.split(",")]
    strategy = [(kind, int(depth)) for kind, depth in steps]
    if not pin(torch._C, "_jit_set_fusion_strategy", strategy, strategy):
        return no_such_switch()
    return True, ""


AT_START: dict[str, Callable[[Any], tuple[bool, str]]] = {
    "executor": _executor,
    "fuser": _fuser,
    "fusion_strategy": _fusion_strategy,
}
