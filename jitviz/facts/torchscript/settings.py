"""The settings that only TorchScript has."""

from __future__ import annotations

import re
from dataclasses import dataclass

from jitviz.facts.declaration import (
    AROUND_CALLS,
    AROUND_TRACES,
    AT_START,
    cudnn_flag,
    declare,
    spell,
)

_PRIVATE = "It uses a private switch of torch's, which holds for every model in the process."
_NO_NVFUSER = (  # comparing versions would import setuptools, on torch 1.12
    '\nif torch.__version__.startswith(("1.", "2.0.")): torch._C._jit_set_nvfuser_enabled(False)'
)


def _executor_code(executor: str) -> str:
    return (
        "# before the first call, and before any checked trace\n"
        f"torch._C._jit_set_profiling_executor({executor != 'legacy'})\n"
        f"torch._C._jit_set_profiling_mode({executor == 'profiling'})"
    )


def _executor_cpp(executor: str) -> str:
    return (
        f"torch::jit::getExecutorMode() = {spell(executor != 'legacy')};\n"
        f"torch::jit::getProfilingMode() = {spell(executor == 'profiling')};"
    )


def _fuser_cpp(on: bool) -> str:
    return (
        "// from <torch/csrc/jit/passes/tensorexpr_fuser.h>\n"
        f"torch::jit::setTensorExprFuserEnabled({spell(on)});"
    )


def _fuser_code(on: bool) -> str:
    cpu = "torch._C._llvm_enabled()" if on else "False"
    return (
        f"torch._C._jit_set_texpr_fuser_enabled({on})\n"
        f"torch._C._jit_override_can_fuse_on_cpu({cpu})\n"
        f"torch._C._jit_override_can_fuse_on_gpu({on})"
    ) + ("" if on else _NO_NVFUSER)


def _strategy_code(strategy: str) -> str:
    steps = [(kind, int(depth)) for kind, depth in re.findall(r"(\w+):(\d+)", strategy)]
    return f"torch._C._jit_set_fusion_strategy({steps})"


@dataclass(frozen=True, kw_only=True)
class TorchScriptSettings:
    optimize: bool | None = declare(
        AROUND_CALLS,
        "optimize",
        "Whether the JIT profiles and optimizes the graph (torch.jit.optimized_execution).",
        lambda on: f"torch.jit.optimized_execution({on})",
        lambda on: f"torch::jit::setGraphExecutorOptimize({spell(on)});  // in each calling thread",
        is_context=True,
        cost=lambda on: "" if on else "These calls run unoptimized, so no kernels are fused.",
        choices=(True, False),
    )
    runtime: str | None = declare(
        AROUND_CALLS,
        "runtime",
        "With libtorch, each call is made and timed in a C++ program, and compared with Python's.",
        lambda runtime: "",
        choices=("python", "libtorch"),
    )
    trace_cudnn_benchmark: bool | None = cudnn_flag("benchmark", AROUND_TRACES)
    trace_cudnn_deterministic: bool | None = cudnn_flag("deterministic", AROUND_TRACES)
    trace_cudnn_enabled: bool | None = cudnn_flag("enabled", AROUND_TRACES)
    trace_cudnn_allow_tf32: bool | None = cudnn_flag("allow_tf32", AROUND_TRACES)
    trace_training: bool | None = declare(
        AROUND_TRACES,
        "training",
        "Whether a module is in training mode while it is traced, which bakes it into the graph.",
        lambda on: f"module.{'train' if on else 'eval'}()  # before torch.jit.trace",
        cost=lambda on: f"The Python module stays in {'training' if on else 'eval'} mode too.",
        choices=(True, False),
        changes_outputs=True,
    )
    trace_as_script: bool | None = declare(
        AROUND_TRACES,
        "script instead",
        "Whether what the script traces is scripted instead, which keeps its control flow.",
        lambda on: "model = torch.jit.script(module)  # in place of torch.jit.trace" if on else "",
        choices=(True, False),
        changes_outputs=True,
    )
    executor: str | None = declare(
        AT_START,
        "executor",
        "Which of torch's three graph executors runs the calls.",
        _executor_code,
        _executor_cpp,
        choices=("profiling", "simple", "legacy"),
        cost=lambda executor: _PRIVATE,
    )
    fuser: bool | None = declare(
        AT_START,
        "fuser",
        "Whether the JIT fuses operations into generated kernels.",
        _fuser_code,
        _fuser_cpp,
        cost=lambda on: _PRIVATE,
        choices=(True, False),
    )
    fusion_strategy: str | None = declare(
        AT_START,
        "fusion strategy",
        "How many times fused kernels are specialized, for fixed shapes and for any shape.",
        _strategy_code,
        cost=lambda strategy: _PRIVATE,
        pattern=r"(STATIC|DYNAMIC):[0-9]{1,6}(, ?(STATIC|DYNAMIC):[0-9]{1,6})*",
        example="STATIC:2,DYNAMIC:10",
    )
