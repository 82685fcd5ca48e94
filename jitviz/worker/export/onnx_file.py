"""An ONNX file in ONNX Runtime, called with the arguments of the module that it was made of."""

from __future__ import annotations

import importlib
import os
from typing import Any, Callable, Sequence

import torch

from ..compare.served import Served
from ..describe import dtype_name

WAY_OUT = "pip install 'jitviz[onnx]'"
_DTYPES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4


class Binding:
    """Which leaf of the module's arguments each of a file's inputs is.

    The older exporter makes inputs of numbers too, and drops those that are not used.
    """

    def __init__(self, example: Any, declared: Sequence[Any], names: Sequence[str] = ()) -> None:
        """`declared` is a session's inputs, and `names` the export's `input_names`."""
        self._leaves, self._structure = _pytree().tree_flatten(example)
        tensors = [at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]
        given = [at for at, leaf in enumerate(self._leaves) if _is_data(leaf)]
        by_name = dict(zip(names, given))
        named = [by_name[each.name] for each in declared if each.name in by_name]
        first = self._first_fitting(declared, given)
        is_unique = first == self._first_fitting(declared[::-1], given[::-1])[::-1]
        for positions in (tensors, named, first if is_unique else []):
            pairs = list(zip(declared, positions))
            is_whole = len(positions) == len(declared)
            if is_whole and all(_fits(each, self._leaves[at]) for each, at in pairs):
                self._inputs = {each.name: (at, each) for each, at in pairs}
                return
        raise LookupError("which argument each of its inputs is cannot be told. Give input_names")

    def _first_fitting(self, declared: Sequence[Any], positions: list[int]) -> list[int]:
        left = iter(positions)
        found = (next((at for at in left if _fits(d, self._leaves[at])), None) for d in declared)
        return [at for at in found if at is not None]

    def feed_for(self, args: Any, kwargs: Any) -> dict[str, Any]:
        leaves = _pytree().tree_flatten((tuple(args), kwargs))[0]
        return {name: _as_array(leaves[at], each) for name, (at, each) in self._inputs.items()}

    def inputs_for(self, feed: Any) -> tuple[Any, Any]:
        """The args and kwargs. What the file does not take stays as in the example."""
        leaves = list(self._leaves)
        for name, (at, _) in self._inputs.items():
            leaves[at] = _like(leaves[at], feed[name])
        return _pytree().tree_unflatten(leaves, self._structure)  # type: ignore[no-any-return]


class OnnxFile(Served):
    flattens = True
    keeps_buffers = False
    # It has a generator of its own, and never writes to what it is given.
    outcome_facts = {  # noqa: RUF012
        "random": True,
        "draws": None,
        "inputs": [],
        "changed_a_container": None,
    }

    def __init__(self, example: Any, names: Sequence[str] = ()) -> None:
        super().__init__(example)
        self.names = names
        self.guard: Callable[[Any, Any], None] = lambda args, kwargs: None
        """Raises for sizes that the script has ruled out, which the file does not check."""
        self.complex_outputs: Sequence[int] = ()
        self._session: Any = None
        self._refusal: Exception | None = None

    def open(self, source: Any) -> OnnxFile:
        """From a path or bytes. That ONNX Runtime refuses it shows at the first call."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the script may never have imported it
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        source = source if isinstance(source, bytes) else os.fspath(source)
        try:
            self._session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:
            self._refusal = error
        else:
            self._binding = Binding(self.example, self._session.get_inputs(), self.names)
            sizes = (size for each in self._session.get_inputs() for size in each.shape)
            self.has_free_sizes = not all(isinstance(size, int) for size in sizes)
            self._binding.feed_for(*self.example)  # NumPy may lack its dtype
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._refusal is not None:
            raise self._refusal
        self.guard(args, kwargs)
        return self.as_results(self._session.run(None, self._binding.feed_for(args, kwargs)))

    def as_results(self, outputs: Sequence[Any]) -> list[Any]:
        """ONNX has a complex number as two real ones."""
        return [
            output[..., 0] + 1j * output[..., 1] if at in self.complex_outputs else output
            for at, output in enumerate(outputs)
        ]


def _pytree() -> Any:
    return importlib.import_module("torch.utils._pytree")


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, (torch.Tensor, bool, int, float))


def _dtype_of(declared: Any) -> str:
    name = declared.type[len("tensor(") : -1]
    return str(_DTYPES.get(name, name))


def _real(tensor: Any) -> Any:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _fits(declared: Any, leaf: Any) -> bool:
    if not torch.is_tensor(leaf):
        return declared.shape in ([], [1])
    real = _real(leaf)
    sizes = zip(declared.shape, real.shape)
    is_alike = (_dtype_of(declared), len(declared.shape)) == (dtype_name(real.dtype), real.dim())
    return is_alike and all(size == own for size, own in sizes if isinstance(size, int))


def _as_array(leaf: Any, declared: Any) -> Any:
    if not torch.is_tensor(leaf):
        leaf = torch.full(declared.shape, leaf, dtype=getattr(torch, _dtype_of(declared)))
    return _real(leaf).detach().cpu().numpy()


def _like(example: Any, value: Any) -> Any:
    if not torch.is_tensor(example):
        return type(example)(value.item())
    if isinstance(value, list):
        value = torch.tensor(value, dtype=example.dtype)
    tensor = value if torch.is_tensor(value) else torch.from_numpy(value.copy())
    is_in_parts = example.is_complex() and not tensor.is_complex()
    return (torch.view_as_complex(tensor) if is_in_parts else tensor).to(example.device)
