"""How one argument differs between two graphs, and what of it cannot be compared."""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.graph.arguments import NamedArgument, variable
from jitviz.graph.frames import Attribute, Constant, Result
from jitviz.record.value_summary import ValueSummary

_STATISTICS = ("running_mean", "running_var")
"""Buffers that are learned, as weights are."""
_WEIGHTS = "the numbers in weights"


class ArgumentDiff:
    def __init__(self, compares_buffers: bool) -> None:
        self._compares_buffers = compares_buffers
        self.not_compared: dict[str, None] = {}

    def between(
        self, old: NamedArgument | None, new: NamedArgument | None, is_rewired: bool
    ) -> Iterator[str]:
        """`is_rewired` if the two come from operations that are not each other's partners."""
        if old and new and (_is_unwrapped(old, new) or _is_unwrapped(new, old)):
            return
        before, after = (_describe(each) if each else "absent" for each in (old, new))
        if old is None or new is None or (before != after and not _same_input(old, new)):
            yield f"{before} → {after}"
        elif is_rewired:
            yield f"{before} → another {after}"
        elif _are_parameters(old, new) and not _same_input(old, new):
            yield f"{before} → {after}, in another position"
        elif not isinstance(old.origin, Result) and not isinstance(new.origin, Result):
            first, second = old.origin.summary, new.origin.summary
            if first and second:
                is_attribute = isinstance(new.origin, Attribute)
                yield from dict.fromkeys(self._of_data(new.name, first, second, is_attribute))
            elif isinstance(new.origin, Attribute) and new.origin.path and not new.origin.module:
                self.not_compared["the values of attributes"] = None

    def _of_data(
        self, name: str, old: ValueSummary, new: ValueSummary, is_attribute: bool
    ) -> Iterator[str]:
        if old.kind == new.kind == "tensor":
            if is_attribute and old.requires_grad != new.requires_grad:
                yield f"requires_grad {old.requires_grad} → {new.requires_grad}"
            yield from self._of_numbers(name, old, new, is_attribute)
        elif str(old) != str(new):
            yield f"{old} → {new}"
        elif new.kind == "dict":
            self.not_compared["the keys of dicts"] = None
        elif new.kind == "object" and is_attribute:
            self.not_compared[f"what a {new} holds"] = None
        if new.is_container and not new.is_complete:
            self.not_compared[f"what follows the first {len(new.items)} items of a {new.kind}"] = (
                None
            )
        for pair in zip(old.items, new.items, strict=False):
            yield from self._of_data(name, *pair, is_attribute)

    def _of_numbers(
        self, name: str, old: ValueSummary, new: ValueSummary, is_attribute: bool
    ) -> Iterator[str]:
        is_learned = name in _STATISTICS or old.requires_grad or new.requires_grad
        if is_attribute and (is_learned or not self._compares_buffers):
            self.not_compared[_WEIGHTS] = None
        elif None in (old.value, new.value) or old.has_checksum != new.has_checksum:
            what = _WEIGHTS if is_attribute else "the numbers in some constants"
            self.not_compared[what] = None
        elif old.value.strip("[]") != new.value.strip("[]"):  # IR text has no brackets
            is_small = old.numbers and new.numbers
            yield f"{old.numbers} → {new.numbers}" if is_small else f"other numbers in its {new}"


def _describe(argument: NamedArgument) -> str:
    origin = argument.origin
    if isinstance(origin, Constant):
        on_device = origin.summary.device not in (None, "cpu")
        text = str(origin.summary) if origin.summary.shape else argument.text  # numbers come later
        return f"{text} on {origin.summary.device}" if on_device else text
    if isinstance(origin, Attribute):
        return f"{argument.text} ({origin.summary})" if origin.summary else argument.text
    if origin.node is None:
        return variable(origin.frame.method.values[origin.value])
    position = origin.node.outputs.index(origin.value)
    return (
        f"result {position} of {origin.node.kind}" if position else f"result of {origin.node.kind}"
    )


def _is_unwrapped(wrapped: NamedArgument, bare: NamedArgument) -> bool:
    """The tracer wraps a Python number in a tensor, which is kept to six digits."""
    if not isinstance(wrapped.origin, Constant) or not isinstance(bare.origin, Constant):
        return False
    tensor, number = wrapped.origin.summary, bare.origin.summary
    return tensor.shape == () and number.kind == "float" and tensor.numbers == f"{number.value:g}"


def _same_input(first: NamedArgument, second: NamedArgument) -> bool:
    """Inputs count by position, and attributes by path where one graph lacks their values."""
    a, b = first.origin, second.origin
    if isinstance(a, Attribute) and isinstance(b, Attribute):
        return a.path == b.path and None in (a.summary, b.summary)
    if isinstance(a, Result) and isinstance(b, Result) and _are_parameters(first, second):
        return _position(a) == _position(b)
    return False


def _are_parameters(*arguments: NamedArgument) -> bool:
    return all(isinstance(each.origin, Result) and each.origin.node is None for each in arguments)


def _position(parameter: Result) -> tuple[str, int]:
    frame, value = parameter.frame, parameter.value
    if frame.parent is None and value in frame.inputs:
        return "input", frame.inputs.index(value)
    blocks = (block for node in frame.method.nodes for block in node.blocks)
    return "block", next((each.params.index(value) for each in blocks if value in each.params), -1)
