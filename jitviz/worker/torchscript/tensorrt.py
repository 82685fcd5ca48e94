"""Times Torch-TensorRT's compilations as builds, and notes what is handed to them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from typing import Any

import torch

from .. import sites
from ..import_hook import after_import
from ..jit import compat
from ..tensorrt_stand_in import PACKAGE
from ..watch import Watcher
from .models import FRONTEND, CompiledModels

_COMPILERS = ("compile", "ts.compile", "dynamo.compile", "ts.convert_method_to_trt_engine")
_BACKENDS = ("tensorrt", PACKAGE)


class TensorRTWatcher:
    def __init__(self, watcher: Watcher, models: CompiledModels) -> None:
        self._watcher, self._models = watcher, models
        self._is_real = not watcher.job["tensorrt_stand_in"]
        if not self._is_real:
            words = (
                "TensorRT itself did not run: Torch-TensorRT is not installed, and was left out."
            )
            watcher.channel.send("note", words=words)
            after_import("torch._dynamo", self._lend_backends)

    def watch(self) -> None:
        """Once the package has been imported."""
        for path in _COMPILERS:
            *inner, name = path.split(".")
            with contextlib.suppress(AttributeError):  # a build may lack one of its front ends
                owner = functools.reduce(getattr, inner, sys.modules[PACKAGE])
                setattr(owner, name, self._timed(getattr(owner, name), f"{PACKAGE}.{path}"))

    def _timed(self, original: Any, kind: str) -> Any:
        @functools.wraps(original)
        def build(*args: Any, **kwargs: Any) -> Any:
            thread = self._watcher.spans.thread
            if thread.in_call or thread.span is not None or not self._watcher.channel.is_open:
                return original(*args, **kwargs)
            model = next(iter(inspect.signature(original).bind(*args, **kwargs).arguments.values()))
            model = kwargs.get("exported_program", model)
            if not self._is_real and kwargs.get("ir") in ("ts", "torchscript"):
                model = torch.jit.script(model)  # as the real one does
            self._note(compat.name_of(model), model, kwargs.get("truncate_long_and_double", False))
            if self._watcher.job["cuda_stand_in"] == "meta":
                _call_on_the_gpu(model, kwargs.get("inputs", args[1:2]))
            timed = self._watcher.spans.timed(FRONTEND, "build", kind, compat.name_of(model))
            with timed, self._watcher.calls.unwatched():
                return original(*args, **kwargs)

        return build

    def _note(self, name: str, model: Any, may_truncate: bool = False) -> None:
        known = self._models.known_as(model)
        weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
        # The stand-in for CUDA leaves every tensor on the CPU.
        is_on_the_cpu = not self._watcher.cuda and any(w.device.type == "cpu" for w in weights)
        self._watcher.channel.observe(
            "handed to tensorrt",
            False,
            name=name,
            graph=known and known.key,
            is_on_the_cpu=is_on_the_cpu,
            may_truncate=bool(may_truncate),
            site=sites.of_frame(sites.caller()),
            has_run=self._is_real,
        )

    def _lend_backends(self) -> None:
        def backend(graph: Any, *args: Any, **kwargs: Any) -> Any:
            self._note("a graph of torch.compile's", None)
            return graph

        for name in _BACKENDS:
            torch._dynamo.register_backend(backend, name)


def _call_on_the_gpu(model: Any, inputs: Any) -> None:
    """As Torch-TensorRT does to learn the shapes. That is where a baked device fails."""
    given = [part for each in inputs for part in (each if isinstance(each, list) else [each])]
    with contextlib.suppress(AttributeError, TypeError):  # they may be described in other ways
        dtypes = [each.dtype if isinstance(each.dtype, torch.dtype) else None for each in given]
        made = [torch.zeros(tuple(g.shape), dtype=d, device="meta") for g, d in zip(given, dtypes)]
        if made and isinstance(model, torch.jit.ScriptModule):
            model(*made)
