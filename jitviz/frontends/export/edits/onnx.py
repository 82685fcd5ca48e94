"""Edits of a call of torch.onnx.export: another opset, the other exporter, or a free axis."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.analysis.errors import open_error
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Source
from jitviz.record.run import Run

LATER_OPSET = re.compile(r"added in version (\d+)")


def other_translations(source: Source, call: ast.Call, run: Run) -> Iterator[Candidate]:
    if not source.dotted(call.func).endswith("onnx.export"):
        return
    error = open_error(run)
    if later := error and LATER_OPSET.search(error.failure.message):
        yield Candidate(
            reason=f"opset {later[1]}",
            edits=[source.with_keyword(call, "opset_version", later[1])],
            cost=f"The runtime that serves the file must know opset {later[1]}.",
        )
    if run.baseline is not None:  # a trial, which may have changed the exporter already
        return
    given = {keyword.arg: source.code(keyword.value) for keyword in call.keywords}
    if given.get("dynamo") == "False":
        yield Candidate(
            reason="the newer exporter",
            edits=[source.with_keyword(call, "dynamo", "True")],
            cost="It needs the package onnxscript.",
        )
    elif "dynamic_shapes" not in given:
        yield Candidate(
            reason="the older exporter",
            edits=[source.with_keyword(call, "dynamo", "False")],
            gives_up="It uses the exporter that is built on TorchScript, which is deprecated.",
        )


def with_dynamic_axes(source: Source, call: ast.Call, name: str, axes: list[int]) -> Candidate:
    """Both exporters take it, for an input that the call names."""
    given = {keyword.arg for keyword in call.keywords}
    if "input_names" not in given or given & {"dynamic_axes", "dynamic_shapes"}:
        return Candidate(reason="")
    value = {name: {axis: f"{name}_{axis}" if axis else "batch" for axis in axes}}
    return Candidate(
        reason="dynamic_axes", edits=[source.with_keyword(call, "dynamic_axes", repr(value))]
    )
