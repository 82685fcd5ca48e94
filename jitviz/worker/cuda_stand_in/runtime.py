"""What torch.cuda and torch.accelerator tell a script: about the GPU, its memory and streams."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import time
from typing import Any

import torch

from .. import sites

NAME = "jitviz's stand-in for CUDA"
_BYTES = 2**34
_FOLDS_CONSTANTS = "torch/_dynamo/variables/torch.py"
"""It makes these calls for a script that is being compiled."""
_NOTHING_TO_DO = (
    *("synchronize", "init", "set_device", "set_device_index", "set_stream", "empty_cache"),
    *("ipc_collect", "set_per_process_memory_fraction", "set_sync_debug_mode"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated"),
    *("reset_max_memory_cached", "_record_memory_history", "_dump_snapshot"),
)
_ZERO = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("memory_cached", "max_memory_cached", "current_device_index"),
    *("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"),
)


def answer_for_the_gpu() -> None:
    answers = {
        **dict.fromkeys(_NOTHING_TO_DO),
        **dict.fromkeys(_ZERO, 0),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), True),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (_BYTES, _BYTES)),
        **dict.fromkeys(("memory_summary", "get_device_name"), NAME),
        **dict.fromkeys(("current_stream", "default_stream"), _Stream()),
        **dict.fromkeys(("stream", "device", "device_index"), contextlib.nullcontext()),
        "device_count": 1,
        "current_accelerator": torch.device("cuda"),
        "is_current_stream_capturing": False,
        "memory_stats": collections.defaultdict(int),
        "get_device_capability": (8, 0),
        "get_device_properties": _Properties(),
    }
    parts = ("cuda", "cuda.memory", "accelerator", "accelerator.memory")
    for owner in filter(None, (sys.modules.get("torch." + name) for name in parts)):
        for name in answers.keys() & vars(owner).keys():
            setattr(owner, name, _answering(answers[name], getattr(owner, name)))
    for owner in (torch.cuda, torch.cuda.random):  # the CPU draws the GPU's random numbers too
        owner.get_rng_state = lambda *args, **kwargs: torch.get_rng_state()
        owner.get_rng_state_all = lambda: [torch.get_rng_state()]
        owner.initial_seed = torch.initial_seed
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, lambda *args: 0)  # for a profiler that is not there
    for name in ("start", "stop"):
        setattr(torch.cuda.profiler, name, lambda: None)
    torch.cuda.current_device = lambda: 0  # for anyone, since Dynamo's guards ask too
    torch.cuda.Event, torch.cuda.Stream = _Event, _Stream


def _answering(answer: Any, original: Any) -> Any:
    """torch itself gets the truth, or DataParallel and fork_rng would look for the GPU."""

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename
        is_the_scripts = not sites.in_torch(file) and not sites.is_ours(file)
        is_folded = file.replace("\\", "/").endswith(_FOLDS_CONSTANTS)
        return answer if is_the_scripts or is_folded else original(*args, **kwargs)

    return call


class _StandIn:
    def __getattr__(self, name: str) -> Any:
        """By its name, the host knows that this is no fault of the script's."""
        raise AttributeError(f"{NAME} has no {name}")


class _Properties(_StandIn):
    name, major, minor, total_memory, multi_processor_count = NAME, 8, 0, _BYTES, 1
    warp_size, max_threads_per_multi_processor, is_integrated = 32, 2048, 0

    def __repr__(self) -> str:
        return NAME


class _Event(_StandIn):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return (end._seconds - self._seconds) * 1000

    def query(self) -> bool:
        return True

    def synchronize(self, *others: Any, **named: Any) -> None:
        """The CPU has always finished."""

    wait = synchronize


class _Stream(_Event):
    wait_stream = wait_event = _Event.synchronize
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __enter__(self) -> _Stream:
        return self

    def __exit__(self, *error: Any) -> None:
        """There is only one stream."""

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event
