"""What Dynamo cannot trace, in plain words, with the edits that get past each kind."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from jitviz.frontends.compile.edits.keywords import option
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.edits.branches import without_the_branch
from jitviz.record.graph import Site
from jitviz.record.run import Run

_CONFIG = "torch._dynamo.config."
_SCALARS = f"{_CONFIG}capture_scalar_outputs = True"
_SHAPES = f"{_CONFIG}capture_dynamic_output_shape_ops = True"
_MOVE_IT = "Move it out of the compiled code, or into a function under @torch.compiler.disable."


class Construct(NamedTuple):
    what: str
    """The subject of a sentence."""
    advice: str
    options: tuple[str, ...] = ()
    is_a_branch: bool = False
    is_expected: bool = False
    """Whether the break is asked for, or cannot be avoided."""


_OF_A_JUMP = (
    "Data-dependent branching|Data dependent jump|Dynamic control flow is not supported"
    "|generic_jump TensorVariable"
)
_ON_A_NUMBER = Construct(
    "A decision by a number that depends on a tensor's values, in your code or within an operator,",
    "Keep the number a tensor, or state what you know of it with torch._check.",
)
_KNOWN = {
    r"is a NumPy scalar": Construct(
        "A NumPy scalar, which Dynamo treats as a tensor and not as a number,",
        "Make it a Python number where it is set, with int() or float().",
    ),
    r"Call to `torch\._dynamo\.graph_break": Construct(
        "A call of graph_break()", "", is_expected=True
    ),
    r"torch\.compiler\.disable": Construct(
        "A function that is left out of compiling", "", is_expected=True
    ),
    r"module: torch\.optim\.|`Optimizer\.": Construct("The optimizer", "", is_expected=True),
    r"skip_frame": Construct("A call of skip_frame()", "", is_expected=True),
    r"Tensor\.backward\(\)": Construct("backward()", "", is_expected=True),
    rf"{_OF_A_JUMP}|guard on data-dependent expression": Construct(
        "A Python branch on a tensor's value",
        "Compute both sides and choose with torch.where, or use torch.cond.",
        is_a_branch=True,
    ),
    r"Tensor\.item\b|tolist|_local_scalar_dense|[Dd]ata dependent operator": Construct(
        "Reading a tensor's value as a Python number",
        "Keep the value as a tensor, or let Dynamo capture it with capture_scalar_outputs.",
        (_SCALARS,),
    ),
    r"[Dd]ynamic shape operator": Construct(
        "An operation whose result's size depends on the values",
        "Use a mask with torch.where, or set capture_dynamic_output_shape_ops.",
        (_SHAPES,),
    ),
    r"RNN, GRU,( or)? LSTM": Construct(
        "A recurrent layer (nn.RNN, nn.GRU or nn.LSTM)",
        "Set allow_rnn, or compile only the layers around it.",
        (f"{_CONFIG}allow_rnn = True",),
    ),
    r"builtin (operator )?`?print|BuiltinVariable\(print\)|builtin: print": Construct(
        "print",
        "Take it out, or let Dynamo print after the graph, with reorderable_logging_functions.",
        (f"{_CONFIG}reorderable_logging_functions.add(print)",),
    ),
    r"sparse Tensor": Construct(
        "A sparse tensor, which Dynamo cannot trace,",
        "Make it dense, or keep the sparse product in a function under @torch.compiler.disable.",
    ),
    r"running with fake tensors|no fake impl": Construct(
        "An operator with no fake kernel", "Give it one with torch.library.register_fake."
    ),
    r"requires_grad_\(\)|setattr\(\) on Tensor\.requires_grad": Construct(
        "Changing requires_grad", "Set it before the compiled call."
    ),
    r"nn\.Parameter\(\)": Construct("Making an nn.Parameter", "Make it in __init__."),
    r"logging\.Logger|[Ll]ogger": Construct("Logging", _MOVE_IT),
    r"autograd\.grad|qualname: grad\b": Construct(
        "torch.autograd.grad",
        "Call it outside the compiled code, or set trace_autograd_ops.",
        (f"{_CONFIG}trace_autograd_ops = True",),
    ),
}


def construct_of(kind: str, said: str, site: Site | None) -> Construct:
    explanation = re.search(r"Explanation: (.+)", said)
    context = re.search(r"Developer debug context: (.*)", said)
    first = said.strip().partition("\n")[0]
    text = " ".join([kind, first, *(each[1] for each in (explanation, context) if each)])
    known = next((each for pattern, each in _KNOWN.items() if re.search(pattern, text)), None)
    if known and known.options == (_SCALARS,) and site and re.match(r"(el)?if\b", site.text):
        return next(each for each in _KNOWN.values() if each.is_a_branch)
    is_a_test = site and re.search(r"\b(if|elif|while|assert|and|or|not|bool)\b", site.text)
    if known and known.is_a_branch and not is_a_test and not re.search(_OF_A_JUMP, text):
        return _ON_A_NUMBER  # an operator may ask the same of a size
    called = explanation and re.search(
        r"(?:builtin|function|method|operator) `([\w.]+?)\.?`", explanation[1]
    )
    if known or called:
        return known or Construct(
            f"The call of `{called and called[1]}`, which Dynamo cannot trace,", _MOVE_IT
        )
    detail = explanation[1].partition(". ")[0] if explanation else kind or first
    return Construct(f"Code that Dynamo cannot trace ({detail.rstrip('.')[:200]})", _MOVE_IT)


def edits_for(
    construct: Construct, site: Site | None, run: Run, draft: Draft
) -> Iterator[Candidate]:
    if construct.is_a_branch:
        yield without_the_branch(draft, site)
    for line in construct.options:
        cost = "What it prints now comes after the graph has run." if "print" in line else ""
        yield dataclasses.replace(option(draft, run, line, cost), is_safe=not cost)
