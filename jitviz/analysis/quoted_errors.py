"""What a quoted error points to, whichever front end raised it, where no rule knows more."""

from __future__ import annotations

import re

from jitviz.analysis.lacks import lack_in
from jitviz.analysis.model_errors import common_cause
from jitviz.record.quotation import QuotedError
from jitviz.record.run import Run

_MISSING_NAME = re.compile(
    r"module '(\w+)[\w.]*' has no attribute|cannot import name '\w+' from '(\w+)"
)
_OF_CPP = re.compile(
    r"INTERNAL ASSERT FAILED|_M_range_check|map::at|_Map_base::at|bad[_ ]optional[_ ]access"
)
_UNKNOWN = "The text shows no more. With the script, jitviz can tell if compiling is at fault."


def likely_cause(run: Run) -> tuple[str, str]:
    """A sentence that claims no more than the text shows, which may be empty, and advice."""
    said = run.failure.message if run.failure else ""
    is_in_a_library = any(
        each.stack[0].in_torch for each in run.observed(QuotedError) if each.stack
    )
    if is_in_a_library and (missing := _MISSING_NAME.search(said)):
        package = missing[1] or missing[2]
        return (
            f"An installed package asks {package} for a name that it lacks, so their releases "
            "most likely do not fit each other.",
            f"Install the release of {package} that goes with the package that raises.",
        )
    if opset := re.search(r"Unsupported ONNX opset version: (\d+)", said):
        return (
            f"That release of torch cannot write opset {opset[1]}.",
            "Ask for an opset_version that it knows, or take a later torch for a later opset.",
        )
    if _OF_CPP.search(said):
        return (
            "A check inside torch's own C++ code fails. If the model works uncompiled, that is "
            "a bug of torch's.",
            "Try a later release. With the script, jitviz can look for the line that sets it off.",
        )
    return common_cause(said.partition("\n")[0]) or ("", lack_in(run) or _UNKNOWN)
