"""The call that a graph is looked at for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from jitviz.facts.registry import frontend_named
from jitviz.graph.frames import Frame
from jitviz.record.value_summary import ValueSummary


@dataclass(frozen=True)
class Assumptions:
    """The call that the flags are worked out for."""

    grad: bool = True
    inputs: tuple[ValueSummary, ...] | None = None
    """None if no call is known. Then neither are the inputs' flags."""
    input_names: tuple[str, ...] = ()

    def given_inputs(self, root: Frame) -> Mapping[int, ValueSummary]:
        """What the call passes for each of the root's parameters."""
        inputs = frontend_named(root.graph.frontend).inputs
        if self.inputs is None or inputs == "guarded":
            return {}
        if inputs == "flattened":
            return self._flattened(root, self.inputs)
        count = len(self.inputs) - len(self.input_names)
        given = dict(root.method.defaults)
        given.update(zip(root.inputs, self.inputs[:count], strict=False))
        named = dict(zip(self.input_names, self.inputs[count:], strict=True))
        for value in root.inputs:
            name = root.method.values[value].stem
            if name in named:
                given[value] = named[name]
        return given

    def _flattened(self, root: Frame, inputs: tuple[ValueSummary, ...]) -> dict[int, ValueSummary]:
        """Nothing, unless the call has as many tensors as the graph. Keywords go by their names."""
        values = root.method.values
        wanted = [value for value in root.inputs if values[value].type == "Tensor"]
        count = len(inputs) - len(self.input_names)
        tensors = [tensor for given in inputs[:count] for tensor in given.tensors()]
        named = dict(zip(self.input_names, inputs[count:], strict=True))
        rest = [named.get(values[value].name) for value in wanted[len(tensors) :]]
        tensors += [given for given in rest if given and given.kind == "tensor"]
        return dict(zip(wanted, tensors, strict=True)) if len(wanted) == len(tensors) else {}
