"""What is observed where the CPU stands in for CUDA."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from jitviz.record.run import Run


@dataclass(frozen=True)
class CudaStandIn:
    KIND: ClassVar = "cuda stand-in"
    device: str


@dataclass(frozen=True, kw_only=True)
class DeviceCheck:
    """What a second run showed, in which CUDA was a device of its own."""

    KIND: ClassVar = "device check"
    verdict: Literal["mixed", "clean", "undecided"]
    message: str = ""
    remedy: str = ""
    evidence: str = ""
    location: str | None = None
    module: str | None = None
    graph: int | None = None
    method: str = ""
    places: tuple[tuple[int, ...], ...] = ()
    is_baked: bool = False


def cpu_stood_in(run: Run) -> bool:
    return any(each.kind == CudaStandIn.KIND for each in run.observations)
