"""Calls that are unlike a model's example in one respect each. The same example gives the same."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch

from ..describe import map_tensors
from .state import modules_of

_MAX_ELEMENTS = 2**24
_FAR = 257
_CHEAP_ELEMENTS = 2**15
_AFFORDABLE_FLOATS = 2**21
_MAX_FLAGS = 6
_NARROW = {"torch.uint8": 255, "torch.int8": 127, "torch.int16": 32767}
_CALLS_IN_A_ROW = 3


class Variation(NamedTuple):
    kind: str
    """example, sequence, batch, size, values, mask, gradients, mode or flag."""
    label: str
    change: Callable[[Any], Any] = lambda tensor: tensor
    """Is given each tensor."""
    flag: tuple[str, str] | None = None
    """The name of the class whose modules have it, or nothing for an argument, and its own."""
    learns: bool = False
    """Whether its gradients are compared too."""
    resizes: tuple[Axis, int] | None = None
    """With the new size."""

    @property
    def calls(self) -> int:
        return _CALLS_IN_A_ROW if self.kind == "sequence" else 1

    def of(self, inputs: Any) -> Any:
        def changed(tensor: Any) -> Any:
            new = self.change(tensor.detach()) if _is_plain(tensor) else tensor.detach()
            learns = self.learns and tensor.is_floating_point()
            return new.clone().requires_grad_(tensor.requires_grad or learns)

        return map_tensors(inputs, changed)


class Axis(NamedTuple):
    """One size of the inputs that can be varied."""

    positions: tuple[int, ...]
    size: int
    label: str
    """With a place for the new size."""
    batch: int
    elements: int
    has_floats: bool

    @property
    def is_the_batch(self) -> bool:
        return self.label.startswith("batch")

    def resized(self, new: int) -> Variation:
        resize = functools.partial(_resized, self.positions, self.size, new)
        kind = "batch" if self.is_the_batch else "size"
        return Variation(kind, self.label.format(new), resize, resizes=(self, new))

    def holding(self, new: int) -> float:
        """At most how many numbers the inputs would have."""
        return self.elements * (new / self.size) ** len(self.positions)

    def is_affordable(self, new: int) -> bool:
        """For a size far from the example's. An id becomes a vector, and attention a square."""
        most = _AFFORDABLE_FLOATS if self.has_floats else _CHEAP_ELEMENTS
        square = 0 if self.is_the_batch else self.batch * new**2
        return new < self.size or (self.holding(new) <= most and square <= _MAX_ELEMENTS)


def variations_of(inputs: Any, recorded: Iterable[str] = ()) -> list[Variation]:
    """The example itself first, then those that cost least.

    Last come the further sizes that `recorded` has labels of, which thresholds.py found.
    """
    tensors: list[Any] = []
    map_tensors(inputs, tensors.append)
    tensors = list(filter(_is_plain, tensors))
    found = [
        Variation("example", "the first input"),
        Variation("sequence", f"{_CALLS_IN_A_ROW} calls in a row"),
    ]
    # Floats that are all alike, as from torch.ones, are a mask only beside another input.
    if any(_is_a_mask(t) and (tensors[1:] or not _has_free_values(t)) for t in tensors):
        found.append(Variation("mask", "another mask", _other_mask))
    if any(not _is_a_mask(tensor) or tensor.is_floating_point() for tensor in tensors):
        found.append(Variation("values", "other values", _other_values))
    if any(map(_is_an_index, tensors)):
        found.append(Variation("values", "padding with 0", _padded))
    if any(str(tensor.dtype) in _NARROW for tensor in tensors):
        found.append(Variation("values", "the largest value of its dtype", _saturated))
    if any(map(_is_a_switch, tensors)):
        found.append(Variation("values", "the other truth value", _negated))
    if any(tensor.is_floating_point() for tensor in tensors):
        for factor in (100, 0.01, -1):
            scale = functools.partial(_scaled, factor)
            found.append(Variation("values", f"values × {factor}", scale))
    axes = list(_axes_of(tensors))
    found += _other_sizes(axes)
    labels = {variation.label for variation in found}
    return found + [v for label in recorded if label not in labels for v in _named(axes, label)]


def switches_of(function: Any, model: Any) -> list[Variation]:
    """For an eager model: its other mode, each of its flags the other way, and its gradients."""
    modules = [module for _, module in modules_of(model)]
    flags = [
        (type(module).__name__, name)
        for module in modules
        if not type(module).__module__.startswith("torch.")
        for name, value in vars(module).items()
        if isinstance(value, bool) and name != "training" and not name.startswith("_is_")
    ]
    flags += [("", name) for name in _flag_arguments(function)]
    other = "eval" if modules and model.training else "training"
    learns = torch.is_grad_enabled()
    return [
        *([Variation("gradients", "gradients", learns=True)] if learns else []),
        *([Variation("mode", f"{other} mode", learns=learns)] if modules else []),
        *(
            Variation(
                "flag", f"{'.'.join(filter(None, flag))} the other way", flag=flag, learns=learns
            )
            for flag in list(dict.fromkeys(flags))[:_MAX_FLAGS]
        ),
    ]


def _flag_arguments(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # a builtin
        return []
    return [
        name
        for name, parameter in parameters.items()
        if isinstance(parameter.default, bool) or parameter.annotation in (bool, "bool")
    ]


def may_never_end(variation: Variation, graph: Any) -> bool:
    """Nothing interrupts a scripted `while`, and other values may keep it going."""
    loops = graph.findAllNodes("prim::Loop") if variation.kind in ("values", "mask") else ()
    return any(next(iter(loop.inputs())).toIValue() == sys.maxsize for loop in loops)


def _is_plain(tensor: Any) -> bool:
    is_special = any(getattr(tensor, name, False) for name in ("is_nested", "is_quantized"))
    is_dense = tensor.layout == torch.strided and tensor.device.type != "meta"
    return bool(is_dense and not is_special and tensor.numel())


def _axes_of(tensors: list[Any]) -> Iterator[Axis]:
    """Tensors that have the same size on an axis change together, as ids and their mask must."""
    axes = sorted({(axis, size) for tensor in tensors for axis, size in enumerate(tensor.shape)})
    batch = next((tensor.shape[0] for tensor in tensors if tensor.dim() > 1), None)
    elements = sum(tensor.numel() for tensor in tensors)
    about = batch or 1, elements, any(tensor.is_floating_point() for tensor in tensors)
    for axis, size in axes:
        which = f" in place of {size}" if sum(at == axis for at, _ in axes) > 1 else ""
        label = "batch {}" if (axis, size) == (0, batch) else f"size {{}}{which} on axis {axis}"
        yield Axis((axis,), size, label, *about)
        # Such as a square image, or a sequence with its square mask.
        sharing = tuple(at for at, other in axes if other == size)
        if size > 1 and sharing[1:] and axis == sharing[0]:
            yield Axis(sharing, size, f"size {{}} for each {size}", *about)


def _other_sizes(axes: list[Axis]) -> Iterator[Variation]:
    for axis in (each for each in axes if len(each.positions) == 1):
        size = axis.size
        joint = [a for a in axes if a.positions[1:] and (a.positions[:1], a.size) == axis[:2]]
        others = [2, 6] if size == 1 else [1, (size + 1) // 2, 2 * size + 3]
        others = [others[0], others[-1]] if axis.is_the_batch or size == 2 else others
        if size > 4 and not axis.is_the_batch:
            others.insert(-1, size - 1)  # no multiple of anything
        for new in others:
            yield from (a.resized(new) for a in (axis, *joint) if a.holding(new) <= _MAX_ELEMENTS)
        # Past the usual thresholds, also those in a library's code.
        if max(others) < _FAR and axis.holding(_FAR) <= _CHEAP_ELEMENTS:
            yield axis.resized(_FAR)


def _named(axes: list[Axis], label: str) -> Iterator[Variation]:
    size = re.search(r"\d+", label)
    resized = (axis.resized(int(size.group())) for axis in axes) if size else ()
    return (variation for variation in resized if variation.label == label)


def resized_to(tensors: list[Any], position: int, size: int, new: int) -> Variation | None:
    """None if the inputs would become too large."""
    for axis in _axes_of(list(filter(_is_plain, tensors))):
        if axis[:2] == ((position,), size) and axis.holding(new) <= _MAX_ELEMENTS:
            return axis.resized(new)
    return None


def _resized(axes: Any, size: int, new: int, tensor: Any) -> Any:
    """A mask repeats its own slices. Any other gets new ones, or its mean would stay the same."""
    for axis in axes:
        if axis < tensor.dim() and tensor.shape[axis] == size:
            tensor = tensor.index_select(axis, torch.arange(new, device=tensor.device) % size)
            if new > size and not _is_a_mask(tensor):
                added = tensor.narrow(axis, size, new - size)
                added.copy_(_other_values(tensor).narrow(axis, size, new - size))
    return tensor


def _is_a_mask(tensor: Any) -> bool:
    return tensor.numel() > 1 and bool(((tensor == 0) | (tensor == 1)).all())


def _other_mask(tensor: Any) -> Any:
    """An even mask gets its last third flipped, as padding does. An uneven one loses that."""
    if not _is_a_mask(tensor):
        return tensor
    first = tensor.reshape(-1)[0].item()
    mask = torch.full_like(tensor, first)
    if torch.equal(mask, tensor):
        axis = max(at for at, size in enumerate(tensor.shape) if size > 1)
        count = max(tensor.shape[axis] // 3, 1)
        mask.narrow(axis, tensor.shape[axis] - count, count).fill_(not first)
    return mask


def _has_free_values(tensor: Any) -> bool:
    """An additive mask has infinities, and a mask of floats that is uneven has a meaning."""
    is_a_pattern = _is_a_mask(tensor) and bool(tensor.min() != tensor.max())
    return bool(tensor.is_floating_point() and torch.isfinite(tensor).all() and not is_a_pattern)


def _scaled(factor: float, tensor: Any) -> Any:
    return tensor * factor if _has_free_values(tensor) else tensor


def _is_an_index(tensor: Any) -> bool:
    return "int" in str(tensor.dtype) and not _is_a_mask(tensor)


def _is_a_switch(tensor: Any) -> bool:
    return str(tensor.dtype) == "torch.bool" and tensor.numel() == 1


def _negated(tensor: Any) -> Any:
    return ~tensor if _is_a_switch(tensor) else tensor


def _padded(tensor: Any) -> Any:
    return _with_its_last(tensor, 0) if _is_an_index(tensor) else tensor


def _saturated(tensor: Any) -> Any:
    is_narrow = str(tensor.dtype) in _NARROW and not _is_a_mask(tensor)
    return _with_its_last(tensor, _NARROW[str(tensor.dtype)]) if is_narrow else tensor


def _with_its_last(tensor: Any, value: int) -> Any:
    changed = tensor.contiguous().clone()
    changed.view(-1)[-1] = value
    return changed


def _other_values(tensor: Any) -> Any:
    """Within the range that it has."""
    is_an_index = _is_an_index(tensor)
    if not (is_an_index or _has_free_values(tensor)):
        return tensor
    low, high = tensor.min().item(), tensor.max().item()
    if low == high:
        low, high = min(low, 0), high or 1
    state = torch.get_rng_state()  # torch 1.0 has no other generator
    torch.default_generator.manual_seed(0)
    shares = torch.rand(tensor.shape, dtype=torch.float64, device="cpu")
    torch.set_rng_state(state)
    values = low + shares * (high - low)
    return (values.round() if is_an_index else values).to(tensor.device, tensor.dtype)
