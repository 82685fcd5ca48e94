"""The common errors of a model itself, which need no compiler."""

from __future__ import annotations

import re

_COMMON = (
    (
        r"aten::(add|mul|cat)\S*' with arguments from the 'Quantized",
        "Quantized tensors have no kernel for this operator.",
        "Make a torch.ao.nn.quantized.FloatFunctional in `__init__`, and use its add, mul or cat.",
    ),
    (
        r"'quantized::\S+' with arguments from the 'CPU'",
        "A quantized layer is given a float tensor.",
        "Pass the input through a QuantStub before the model is converted.",
    ),
    (
        r"from the 'Quantized",
        "A float layer is given a quantized tensor.",
        "Pass it through a DeQuantStub first.",
    ),
    (
        r"shapes cannot be multiplied|to have \d+ channels|same reduction dim|must match the size|"
        r"is invalid for input of size|Expected \dD",
        "The input does not have the shape that this layer expects.",
        "Compare the input's shape with the sizes that the layers were built with.",
    ),
    (
        r"same dtype|scalar type|Input type \(",
        "Two tensors have different dtypes or devices.",
        "Convert the input to the model's dtype and device.",
    ),
    (r"same device", "Two tensors are on different devices.", "Register the tensor as a buffer."),
    (
        r"index out of range",
        "An index is beyond the table.",
        "Give inputs below the embedding's size.",
    ),
)


def common_cause(said: str) -> tuple[str, str] | None:
    """The cause of an error with that message, and advice."""
    return next((each[1:] for each in _COMMON if re.search(each[0], said)), None)
