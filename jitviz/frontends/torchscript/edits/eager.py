"""Errors that eager mode has too, with the common causes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar

from jitviz.frontends.torchscript.edits.build_calls import build_call, in_mode
from jitviz.frontends.torchscript.edits.messages import complaint_in
from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.patches.candidates import Candidate
from jitviz.record.observation import ErrorReport

_TOO = "Eager mode fails here too, so TorchScript is not at fault."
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
        r"shapes cannot be multiplied|to have \d+ channels|must match the size|is invalid for "
        r"input of size|Expected \dD",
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


@dataclass(frozen=True)
class EagerError:
    KIND: ClassVar = "eager error"
    error: ErrorReport


def fails_in_eager_too(problem: Problem) -> list[Candidate]:
    reference, site = problem.evidence.reference, problem.failure.location
    errors = [each.error for each in reference.observed(EagerError)] if reference else []
    alike = (
        e
        for e in errors
        if e.message[:40] in problem.failure.message
        or (e.location and site and e.location[:2] == site[:2])
    )
    error = next(alike, None)
    said = error.message if error else problem.said
    lead = f"{_TOO} " if error else ""
    if "Expected more than 1 value per channel when training" in said:
        builds = (each for each in problem.evidence.run.builds if each.kind in ("trace", "script"))
        build = build_call(problem.draft, next(builds, None))
        return [
            problem.cause(
                f"{lead}The model is in training mode, where batch norm needs more than one "
                "example.",
                "Call eval() before compiling it, or use a larger batch.",
                [in_mode(build, ".eval()")] if build else [],
                cost="In eval mode dropout is off, and batch norm uses its running statistics.",
                changes_outputs=True,
            )
        ]
    known = (each[1:] for each in _COMMON if re.search(each[0], said))
    if error is None:  # a report has no eager run, and these words are true without one
        causes = [(problem.raised_at or problem).cause(*words) for words in known]
        return causes[:1] if problem.evidence.run.is_quoted else []
    reason, advice = next(
        known, (f"It raises {error.type}: {complaint_in(said)}.", "Mend it in Python first.")
    )
    return [(problem.raised_at or problem).cause(lead + reason, advice)]
