"""What is observed of a TorchScript model that goes on to C++ or to Torch-TensorRT."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from jitviz.record.graph import Site


@dataclass(frozen=True)
class LibTorchComparison:
    """How a call's result in C++ stands to Python's."""

    KIND: ClassVar = "libtorch comparison"
    callable: str
    verdict: Literal["equal", "differs", "not comparable"]
    detail: str


@dataclass(frozen=True, kw_only=True)
class HandedToTensorRT:
    KIND: ClassVar = "handed to tensorrt"
    name: str
    graph: int | None
    """None unless it is a TorchScript model."""
    is_on_the_cpu: bool
    """Whether its weights are."""
    may_truncate: bool
    site: Site | None
    has_run: bool
    """False where a stand-in took the place of Torch-TensorRT."""
