"""The values that a call takes and gives, as plain data that no later write can change."""

from __future__ import annotations

import contextlib
import enum
import re
from typing import Any, Dict, Iterator, Mapping

import torch

from ..describe import dtype_name

Leaf = Dict[str, Any]
"""Its `path`, its `values`, and as far as they are known its shape, dtype, device and the like."""

META = "a meta tensor has no values"
ALL_NAN = "it returns nothing but NaN"
NOTHING = "it returns no tensor or number"
_MAX_ELEMENTS = 2**26
_MAX_DEPTH = 12
_PARTS = 64
_PLAIN = (torch.Tensor, bool, int, float, str)
_NAMED = (torch.dtype, torch.device, enum.Enum, bytes, complex, range, slice)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors, numbers and strings in nested lists, tuples and dicts."""
    return ((at, item) for at, item in items(value, path) if isinstance(item, _PLAIN))


def items(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """All that is in nested lists, tuples and dicts. An object stays whole."""
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from items(item, f"{path}[{key!r}]")
    else:
        yield path, value


def parts(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Like `leaves`, but nothing is left out: not None, an array or an object's attributes."""
    if isinstance(value, (Mapping, list, tuple)) and depth < _MAX_DEPTH:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from parts(item, f"{path}[{key!r}]", depth + 1)
    elif isinstance(value, _PLAIN) or value is None:
        yield path, value
    elif type(value).__module__ == "numpy" and getattr(value.dtype, "kind", "O") in "biufc":
        yield path, torch.tensor(value.copy()) if value.shape else value.item()
    elif isinstance(value, (set, frozenset)):
        yield path, str(sorted(map(repr, value)))
    elif isinstance(value, _NAMED):
        yield path, str(value)
    elif callable(value):  # a model that is handed on is no data
        yield path, "a function or a module"
    elif getattr(value, "__dict__", None) and depth < _MAX_DEPTH // 2:
        for name, item in vars(value).items():
            yield from parts(item, f"{path}.{name}", depth + 1)
    else:
        yield path, value


def kept(value: Any, name: str = "output") -> list[Leaf]:
    """Plain enough for torch.save. Each None is left to `nones_in`."""
    return [dict(leaf_of(v), path=name + path) for path, v in parts(value) if v is not None]


def nones_in(value: Any) -> list[str]:
    return ["output" + path for path, part in parts(value) if part is None]


def leaf_of(value: Any) -> Leaf:
    if isinstance(value, str):
        return {"values": value}
    if isinstance(value, (bool, int, float)):  # a trace returns numbers as tensors
        is_whole = isinstance(value, int) and abs(value) < 2**63
        dtype = torch.int64 if is_whole else torch.float64
        return {"values": torch.tensor(value + 0, dtype=dtype), "shape": []}
    if not isinstance(value, torch.Tensor):
        return {"values": None, "doubt": f"a {type(value).__name__} cannot be compared"}
    about = {
        "dtype": dtype_name(value.dtype),
        "device": str(value.device),
        "requires_grad": value.requires_grad,
    }
    try:
        return dict(about, **_contents(value.detach()))
    except Exception:  # there are many kinds of tensor, and none may break the script
        return dict(about, values=None, doubt="an output is a kind of tensor that cannot be read")


def _contents(tensor: Any) -> Leaf:
    if getattr(tensor, "is_nested", False):
        tensor = tensor.to_padded_tensor(0.0)
    shape = list(tensor.shape)
    if tensor.device.type == "meta":
        return {"shape": shape, "values": None, "doubt": META}
    if tensor.numel() > _MAX_ELEMENTS:
        return {"shape": shape, "values": None, "doubt": "an output is too large to keep"}
    if getattr(tensor, "is_quantized", False):
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return {"shape": shape, "values": tensor.cpu().clone()}


def contents_of(value: Any, most_elements: int) -> Leaf:
    """Only its values, shape and dtype. A larger tensor is kept as sums of its parts."""
    is_dense = torch.is_tensor(value) and value.layout == torch.strided
    if not is_dense or getattr(value, "is_nested", False) or value.numel() <= most_elements:
        leaf = leaf_of(value)
        return {key: leaf[key] for key in ("values", "shape", "dtype") if key in leaf}
    try:
        sums = torch.stack([_sums_of(part) for part in value.detach().reshape(-1).chunk(_PARTS)])
    except RuntimeError:  # such as a meta or a quantized tensor
        return {"values": None}
    return {"values": sums, "shape": list(value.shape), "dtype": dtype_name(value.dtype)}


def _sums_of(part: Any) -> Any:
    """Each number counts by its position, so that a write to another row shows."""
    numbers = (part.abs() if "complex" in str(part.dtype) else part).float()
    numbers = numbers.abs() + numbers.clamp(min=0)  # these cannot cancel, and still show a sign
    weights = torch.linspace(1, 2, len(part), device=part.device)
    return (torch.where(torch.isfinite(numbers), numbers, -weights) * weights).sum().cpu()


def size_of(kept_leaves: list[Leaf]) -> int:
    tensors = (leaf["values"] for leaf in kept_leaves if torch.is_tensor(leaf["values"]))
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def digest(tensors: Any) -> list[float]:
    """Enough to tell whether two runs had the same."""
    found: list[float] = []
    for tensor in tensors:
        with contextlib.suppress(Exception), torch.no_grad():  # a meta or a nested tensor
            numbers = tensor.detach().reshape(-1)[: 2**20].double()
            numbers = torch.where(torch.isfinite(numbers), numbers, torch.zeros_like(numbers))
            found += [float(numbers.abs().sum()), float(numbers[::3].clamp(min=0).sum())]
    return found


def gist_of(error: BaseException) -> str:
    """One line. The TorchScript interpreter puts its own traceback before the cause."""
    lines = str(error).strip().split("\n")
    causes = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]
    return (causes or lines)[-1] if "TorchScript" in lines[0] else lines[0]


def doubt(result: list[Leaf]) -> str:
    """Why finding no difference from it would show nothing."""
    reasons = (str(leaf["doubt"]) for leaf in result if "doubt" in leaf)
    if not result:
        return NOTHING
    counts = _nan_counts(result)
    is_all_nan = bool(counts) and all(nans == size for _, nans, size in counts)
    return next(reasons, ALL_NAN if is_all_nan else "")


def nans_in(result: list[Leaf]) -> str:
    """Such as `output[0] is NaN in 2 of 8 values`, or nothing."""
    found = (count for count in _nan_counts(result) if count[1])
    return next((f"{path} is NaN in {nans:,} of {size:,} values" for path, nans, size in found), "")


def _nan_counts(result: list[Leaf]) -> list[tuple[str, int, int]]:
    """For each output with numbers: its path, how many are NaN, and how many there are."""
    tensors = [(leaf["path"], leaf["values"]) for leaf in result if torch.is_tensor(leaf["values"])]
    # Only NaN differs from itself, and this works for every dtype and release.
    return [(path, int((t != t).sum()), t.numel()) for path, t in tensors if t.numel()]
