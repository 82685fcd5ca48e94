"""Causes that torch's words show, for a report that quotes only a few lines of the model.

The other entries read the definition at fault, or the types that a run saw. These are asked only
where a report has neither, and make no edit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.libraries import NUMPY
from jitviz.frontends.torchscript.edits.messages import is_at_run_time, marks_in, plain_type
from jitviz.frontends.torchscript.edits.problem import Problem, when
from jitviz.frontends.torchscript.edits.signatures import UNANNOTATED
from jitviz.patches.candidates import Candidate


def _cause(problem: Problem, reason: str, advice: str) -> Candidate:
    return (problem.spots[0] if problem.spots else problem).cause(reason, advice)


@when(r"type 'Tensor \(inferred\)' for argument '(\w+)' but instead found type '(.+?)'")
def refused_by_a_callee(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    name, given = match[1], plain_type(match[2])
    wanted = "Optional[Tensor]" if given == "NoneType" else given
    reason = f"`{name}` is given {given.removesuffix('Type')}, but {UNANNOTATED}."
    yield _cause(problem, reason, f"Annotate it where the function is defined: `{name}: {wanted}`.")


@when(
    r"found type 'Tensor \(inferred\)'|index type 'str'"
    r"|'Tensor( \(inferred\))?' object has no attribute or method '(items|keys|get|append|extend)'"
)
def taken_for_a_tensor(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    reason = f"A value here is used as if it were no tensor, but {UNANNOTATED}."
    if "variants are available" in problem.said:  # some overload complains of any tensor
        reason = f"If an argument that is passed on here is no tensor, this is why: {UNANNOTATED}."
    yield _cause(problem, reason, "Annotate that argument with its real type.")


@when(r"has no attribute '(\w+)' \(This function exists as an attribute")
def function_attribute(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    reason = f"`self.{match[1]}` is a Python function that TorchScript cannot compile."
    yield _cause(problem, reason, "Write it with def and annotations, or as a module.")


@when(r"attribute '(\w+)' \(This .*Python type: '(list|dict)'(?!.*torch\.nn\.Module)")
def untyped_container(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield _cause(
        problem,
        f"TorchScript cannot tell one item type for the {match[2]} `self.{match[1]}`.",
        "Declare its type in the class. Modules go in an nn.ModuleList or an nn.ModuleDict.",
    )


@when(r"'RecursiveScriptModule' object has no attribute '(?!forward')(\w+)'")
def not_compiled_along(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield problem.cause(
        f"The compiled module has no `{match[1]}`. Only forward and what it calls are compiled.",
        "Mark a method with @torch.jit.export. To keep it in torch.jit.freeze, name it in "
        "preserved_attrs.",
    )


@when(r"'(RecursiveScriptModule|TopLevelTracedModule)' object has no attribute 'forward'")
def no_forward(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield problem.cause(
        "The compiled module has no forward. The report does not show why.",
        "If its class defines `__call__`, name that forward. Else look for @torch.jit.ignore on "
        "forward, or call the method that was compiled.",
    )


@when(r"Tracing failed sanity checks.*Graphs differed across invocations")
def two_traces(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield problem.cause(
        "torch.jit.trace checks by tracing again, and the model took another path the second time.",
        "Look for what its first call sets or caches, and call it once before tracing. A choice "
        "that depends on the grad mode or on random numbers does that too.",
    )


@when(NUMPY)
def numpy_somewhere(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    reason = "The compiled code calls a function of NumPy's, and TorchScript has none of those."
    yield problem.cause(reason, "Use torch's or math's function in its place.")


@when(r"Could not get name of python class object")
def no_model(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield problem.cause(
        "What is compiled here is neither a module nor a function.",
        "If it is from torch.load, it may be a checkpoint's dict: build the model, and give it "
        "that with load_state_dict.",
    )


@when(r"Can't get source for|could not get source code")
def no_source(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    yield problem.cause(
        "TorchScript compiles source text, and Python has none for this code, as after exec or in "
        "a frozen application.",
        "Put it in a .py file that is there at run time, or trace it.",
    )


@when(r"Attempted to use (\w+) without (?:a )?contained type")
def bare_container(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    reason = f"An annotation is a bare `{match[1]}`, and TorchScript must know what it holds."
    yield problem.cause(reason, "Write the types of its items, as in Dict[str, Tensor].")


@when(r"Expected integer literal for index")
def indexed_somewhere(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    if not problem.spots:
        reason = "A list of modules can be indexed only by a literal, and here it is by a variable."
        yield problem.cause(reason, "Loop over the list itself.")


@when("")
def own_check(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    message = problem.failure.message
    marks = marks_in(message)[:1] if is_at_run_time(message) else []
    if any(re.match(r"raise |assert |ops\.prim\.RaiseException", mark.text) for mark in marks):
        yield _cause(problem, "The model's own check raises.", "Give it what that check asks for.")


@when(r"must match the size|is invalid for input of size|Sizes of tensors must match")
def other_shape_for_a_trace(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    if problem.kind == "call" and re.search(r"traced|_slow_forward", problem.failure.traceback):
        yield _cause(
            problem,
            "Two sizes do not fit in a traced model. If it works for its example's shape, this is "
            "why: a trace keeps each size that Python worked out from the example.",
            "Give it inputs of the example's shape, or script the part that works out sizes.",
        )


ENTRIES = (
    no_model,
    no_source,
    bare_container,
    indexed_somewhere,
    own_check,
    other_shape_for_a_trace,
    numpy_somewhere,
    refused_by_a_callee,
    taken_for_a_tensor,
    function_attribute,
    untyped_container,
    not_compiled_along,
    no_forward,
    two_traces,
)
