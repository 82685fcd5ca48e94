"""Both layers of the stand-in, for one run."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .. import sites
from ..channel import Channel
from ..import_hook import after_import
from ..spans import ThreadState
from . import graph_layer
from .python_layer import PythonLayer


class CudaStandIn(PythonLayer):
    def __init__(self, device: str, channel: Channel, thread: ThreadState) -> None:
        self._channel = channel
        self._gpus: set[str] = set()
        super().__init__(device)
        self._has_autocast = False
        channel.observe("cuda stand-in", device=device)
        if device == "meta":
            from .mixed_devices import MixedDevices  # it needs torch 1.13

            MixedDevices(channel, thread).__enter__()
            torch.jit.ScriptModule._apply = _replacing_tensors
            torch.Tensor.is_cuda = property(_is_on_the_stand_in)
            after_import("torch._dynamo", _compile_nothing)
        if hasattr(torch, "autocast"):
            self._wrap(torch.autocast, "__init__", self._noting_autocast)

    def _noting_autocast(self, original: Any) -> Any:
        def start(autocast: Any, device_type: Any, *args: Any, **kwargs: Any) -> None:
            if device_type == "cuda" and not self._has_autocast:
                self._has_autocast = True
                self._channel.observe("cuda autocast")
            original(autocast, device_type, *args, **kwargs)

        return start

    def note_gpu(self, index: str) -> None:
        index = "0" if index == "-1" else index  # what get_device() says of a stand-in
        if index not in self._gpus:
            self._gpus.add(index)
            if len(self._gpus) == 2:
                self._channel.observe("several gpus", False)

    def before_build(self, arguments: dict[str, Any], kind: str) -> None:
        if kind == "load":
            where = self.mapped(arguments.get("map_location"))
            arguments["map_location"] = where or ("cpu" if self.device == "cpu" else None)
        if kind == "trace" and self.device == "meta":  # its check compares values
            arguments["check_trace"] = False

    def after_build(self, compiled: Any) -> None:
        graph_layer.redirect(compiled, self.device)


def _compile_nothing() -> None:
    """Dynamo runs no frame under a dispatch mode anyway, but with fullgraph=True it objects."""
    frames = sys.modules["torch._dynamo.eval_frame"]
    if hasattr(frames, "DynamoStance"):
        frames._set_stance(frames.DynamoStance("force_eager"))


def _is_on_the_stand_in(tensor: Any) -> bool:
    """For a guard such as `if model_is_cuda: x = x.cuda()`. torch itself gets the truth."""
    file = sys._getframe(1).f_code.co_filename
    return bool(tensor.is_meta) and not sites.in_torch(file) and not sites.is_ours(file)


def _replacing_tensors(module: Any, change: Any, *_: Any, **__: Any) -> Any:
    """For `.to()`. torch cannot move a compiled module's parameters to meta in place."""
    for each in module.modules():
        for table in (each._parameters, each._buffers):
            for name, tensor in list(table.items()):
                if tensor is not None:
                    table[name] = change(tensor.detach()).requires_grad_(tensor.requires_grad)
    return module


def stand_in_for(job: dict[str, Any], channel: Channel, thread: ThreadState) -> CudaStandIn | None:
    device = job["cuda_stand_in"]
    return (
        CudaStandIn(device, channel, thread) if device and not torch.cuda.is_available() else None
    )
