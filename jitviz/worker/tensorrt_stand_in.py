"""Takes the place of Torch-TensorRT where that is not installed. It compiles nothing.

A script often imports it before torch, so this file imports none.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import types
from typing import Any

PACKAGE = "torch_tensorrt"


class Input:
    def __init__(self, shape: Any = None, **given: Any) -> None:
        self.shape, self.dtype = shape or given.get("opt_shape"), given.get("dtype")


class _Module(types.ModuleType):
    """Whatever else the script asks of it, such as a dtype or a logger, does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        mock = importlib.import_module("unittest.mock")  # which takes a while
        return vars(self).setdefault(name, mock.MagicMock(name=f"{self.__name__}.{name}"))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] != PACKAGE:
            return None
        return importlib.machinery.ModuleSpec(name, _Finder(), is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> Any:
        return _Module(spec.name)

    def exec_module(self, module: Any) -> None:
        vars(module).update(Input=Input, compile=_compile)
        if module.__name__ == PACKAGE:
            importlib.import_module("torch")
            for name in ("ts", "dynamo"):
                importlib.import_module(f"{PACKAGE}.{name}")
            vars(module.ts).update(convert_method_to_trt_engine=lambda *args, **kwargs: b"")
            vars(module).update(__version__="0 (a stand-in)")


def _compile(module: Any = None, *args: Any, **kwargs: Any) -> Any:
    module = kwargs.get("exported_program", module)
    return module.module() if hasattr(module, "graph_signature") else module


def install() -> None:
    sys.meta_path.append(_Finder())
