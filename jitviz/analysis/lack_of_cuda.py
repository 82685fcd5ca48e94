"""Errors that only say that there is no GPU."""

from __future__ import annotations

import re

from jitviz.record.run import Run
from jitviz.record.stand_in import cpu_stood_in

_NO_CUDA = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|no CUDA-capable device|libcuda"
    r"|driver on your system is too old|CUDA driver version is insufficient|without ATen_cuda"
    r"|not linked with support for cuda|from the 'CUDA' backend|deserialize object on (a )?CUDA"
    r"|torch\.cuda\.\w+ not available|dummy base class|has no attribute '_cuda_|CUDA not available"
    r"|Cannot access accelerator device|NVTX functions not installed|doesn't have NCCL built in"
    r"|ProcessGroupNCCL is only supported with GPUs",
    re.IGNORECASE,
)
_INSISTS = re.compile(r"assert .*cuda\.(is_available|device_count)\(")
_ONLY_A_GPU = re.compile(
    r"not implemented for '(Half|BFloat16)'|builtin op: cuda::|CUDAGraph|stand-in for CUDA has no"
    r"|No viable backend for scaled_dot_product_attention"
)
_DRIVES_THE_GPU = re.compile(
    r"\b(cuda|accelerator)\.(\w*[sS]tream|Event|synchronize|\w+Tensor)\b"
    r"|\.(wait|record)_(stream|event)\("
)
_ASKS_THE_DEVICE = re.compile(r"assert .*(is_cuda|\.device\b|get_device)")


def lacks_cuda(run: Run) -> bool:
    """Whether the script died of asking for CUDA."""
    failure = run.failure
    if failure is None or "gpu" in run.environment:
        return False
    line = failure.location.text if failure.location else ""
    return bool(_NO_CUDA.search(failure.message) or _INSISTS.match(line))


def lacks_tensorrt(run: Run) -> bool:
    """Whether the script died of importing Torch-TensorRT, which is not installed."""
    return run.failure is not None and run.failure.message == "No module named 'torch_tensorrt'"


def is_the_stand_ins_error(run: Run) -> bool:
    """Whether the script died of something that a GPU has and the CPU cannot give."""
    failure = run.failure
    if failure is None or not cpu_stood_in(run):
        return False
    line = failure.location.text if failure.location else ""
    has_autocast = any(each.kind == "cuda autocast" for each in run.observations)
    if has_autocast and re.search(r"Half|BFloat16", failure.message):  # which it would have cast
        return True
    if "from user code" in failure.message and _DRIVES_THE_GPU.search(line):
        return True  # Dynamo can follow only the real ones
    return lacks_cuda(run) or bool(
        _ONLY_A_GPU.search(failure.message) or _ASKS_THE_DEVICE.match(line)
    )
