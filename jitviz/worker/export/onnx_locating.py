"""Where an ONNX file parts from eager: at its first wrong operator, or at what a trace baked in.

The module is exported once more, with the result of each of its operations as an output. That works
with both exporters, and gives each operation the name and the line that the user knows it by.
"""

from __future__ import annotations

import collections
import io
from typing import Any, Callable

import torch

from .. import sites
from ..compare import values
from ..compare.compare import difference
from ..compare.copies import copied, copy_sharing_parameters
from ..jit import compat
from ..locating import traces
from ..locating.python_values import Subject
from .onnx_file import OnnxFile

_MAX_STEPS = 4000
_Mode: Any = getattr(getattr(torch, "overrides", None), "TorchFunctionMode", object)


class _Noting(_Mode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.results: dict[tuple[Any, str, int], Any] = {}
        self._counts: dict[Any, int] = collections.Counter()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name, site = getattr(function, "__name__", ""), sites.of_frame(sites.caller())
        for _, part in values.leaves(args[0] if name == "__setitem__" else result):
            # While tracing, a size is a tensor too.
            is_telling = torch.is_tensor(part) and part.dim() and not part.is_complex()
            if is_telling and "empty" not in name and len(self.results) < _MAX_STEPS:
                self._counts[site, name] += 1
                self.results[site, name, self._counts[site, name]] = part.clone()
        return result


class _EveryStep(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, eager: Any, inputs: Any) -> None:
        super().__init__()
        self.eager = copy_sharing_parameters(eager)
        self.training = eager.training
        leaves, structure = torch.utils._pytree.tree_flatten(copied(inputs))
        self.tensors: Callable[[], Any] = lambda: tuple(
            leaf.clone() for leaf in leaves if torch.is_tensor(leaf)
        )
        steps: list[Any] = []
        self.steps: Callable[[], Any] = lambda: steps  # an export restores a plain attribute

        def inputs_of(tensors: Any) -> Any:
            own = [next(tensors).clone() if torch.is_tensor(leaf) else leaf for leaf in leaves]
            return torch.utils._pytree.tree_unflatten(own, structure)

        self._inputs_of = inputs_of

    def forward(self, *tensors: Any) -> Any:
        args, kwargs = self._inputs_of(iter(tensors))
        with _Noting() as noting:
            self.eager(*args, **kwargs)
        self.steps()[:] = noting.results
        return tuple(noting.results.values())


def first_wrong_operator(
    export: Callable[..., Any], eager: Any, inputs: Any
) -> dict[str, Any] | None:
    """`export` is torch.onnx.export, with the script's own choice of exporter and opset."""
    plain, exported = _EveryStep(eager, inputs), _EveryStep(eager, inputs)
    results = plain(*plain.tensors())
    expected = dict(zip(plain.steps(), results))
    example, file = exported.tensors(), io.BytesIO()
    names = [f"input{at}" for at in range(len(example))]
    export(exported, example, file, input_names=names)
    got = OnnxFile((example, {}), names).open(file.getvalue())(*example)
    for step, result in zip(exported.steps(), got):
        theirs = values.kept(expected.get(step))
        if theirs and difference(values.kept(result), theirs, ("values",), rounds=True):
            return {"kind": "translated", "name": step[1].strip("_"), "site": step[0]}
    return None


def baked_in(eager: Any, example: Any, inputs: Any) -> dict[str, Any] | None:
    """For the older exporter, which traces the module as torch.jit.trace does."""
    tensors = tuple(leaf for leaf in copied(example[0]) if torch.is_tensor(leaf))
    traced = compat.jit("trace")(
        copy_sharing_parameters(eager), tensors, check_trace=False, strict=False
    )
    before, now = (
        Subject(copy_sharing_parameters(eager), "forward", *each) for each in (example, inputs)
    )
    place = traces.locate(traced, before, now)
    return None if place is traces.NOT_BAKED else place
