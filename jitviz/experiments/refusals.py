"""A file that does not load, or inputs that do not fit, are no finding about the model."""

from __future__ import annotations

from jitviz.analysis.endings import gist
from jitviz.analysis.missing_file import is_missing_file
from jitviz.common.units import listed
from jitviz.errors import JitvizError
from jitviz.experiments.explaining import causes_in
from jitviz.patches.candidates import Evidence
from jitviz.patches.draft import Draft
from jitviz.record.record import Subject
from jitviz.record.run import Run


def refuse_unusable_model(subject: Subject, run: Run) -> None:
    failure = run.failure
    if subject.kind != "model" or failure is None:
        return
    said = failure.message.strip().partition("\nframe #0")[0]
    if is_missing_file(failure):
        raise JitvizError(
            f"A file of {subject.name} is no longer there. Put it back, or give its new path. "
            f"It raised {gist(failure)}"
        )
    if failure.span is None and failure.type in ("AttributeError", "NotImplementedError"):
        methods = [name for graph in run.graphs.values() for name in graph.entries]
        if "forward" in methods:
            raise JitvizError(f"{subject.name} has no such method. It has {listed(methods)}.")
        own = f" It has {listed(methods[:8])}." if methods else ""
        raise JitvizError(
            f"{subject.name} has no compiled forward method; a scripted RNN is one such.{own} "
            "Name the method to call with --method, or pass it, or the nn.Module with "
            'capture="trace", or use a %%jitviz cell.'
        )
    # Among releases, that one does not load it is the answer.
    if failure.span and failure.span.category == "build" and run.purpose != "release":
        causes = causes_in(Evidence(run, Draft("", "")))
        why = " ".join(f"{each.reason} {each.advice}" for each in causes)
        raise JitvizError(
            f"torch {run.environment.get('torch')} cannot load {subject.name}. "
            + (why or "The file may be damaged, or from another release.")
            + f" torch said:\n{said[:2000]}"
        )
    methods = [name for graph in run.graphs.values() for name in graph.entries]
    if failure.span is None and not run.calls and methods and failure.type == "TypeError":
        raise JitvizError(f"{subject.name} has no such compiled method. It has {listed(methods)}.")
    is_before_any_call = failure.span is None and not run.calls and not run.settings.device
    if is_before_any_call and run.purpose != "release":
        raise JitvizError(
            f"The inputs of {subject.name} could not be made in a fresh process. Give plain "
            f"tensors, or make them in a %%jitviz cell. It raised {gist(failure)}"
        )
    if failure.call and said.startswith(("input_handles[", "expected inputs vector size")):
        raise JitvizError(
            f"The inputs do not fit {subject.name}: {said.splitlines()[0]}. Give inputs like those "
            "that it was exported with."
        )
    problem, has_signature, signature = said.partition("Declaration: ")
    if failure.call and has_signature and "interpreter" not in problem:
        raise JitvizError(
            f"The inputs do not fit {subject.name}: {problem.splitlines()[0].strip()}\n"
            f"Its signature: {signature.splitlines()[0]}\n"
            "Give one input for each argument: with --input, or with args= for lists and dicts."
        )
