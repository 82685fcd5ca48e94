"""Errors that compiling brings about, though the compiler does not raise them itself."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jitviz.frontends.compile.edits.keywords import in_place, option
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import changed_in_place, names_in, nodes_in
from jitviz.record.compilation import Compiled
from jitviz.record.graph import Site
from jitviz.record.run import Failure, Run


class KnownError(NamedTuple):
    cause: str
    advice: str
    stage: str = ""
    """The one before which compiling may stop, as the last resort."""
    edits: Callable[[Draft, Run], Iterable[Candidate]] = lambda draft, run: ()
    is_conclusive: bool = True
    """If not, it counts only once the script is seen to finish with nothing compiled."""


def _no_donation(draft: Draft, run: Run) -> Iterator[Candidate]:
    line = "torch._functorch.config.donated_buffer = False"
    cause = option(draft, run, line, "The backward pass needs more memory.")
    yield dataclasses.replace(cause, is_safe=True)


def _in_place(draft: Draft, run: Run) -> Iterator[Candidate]:
    yield in_place(draft, run)
    script = draft.source(draft.script)
    lines = {each.site.line for each in run.observed(Compiled) if each.site}
    assigned = (script.statement_at(line) for line in lines) if script else ()
    names = {ast.unparse(each.targets[0]) for each in assigned if isinstance(each, ast.Assign)}
    edits = [
        script.append(node.value, "._orig_mod")
        for node in nodes_in(script.tree if script else None, ast.Attribute)
        if script and node.attr.endswith("state_dict") and ast.unparse(node.value) in names
    ]
    yield Candidate(reason="the state_dict of the module itself", edits=edits, is_safe=True)


def _reshape(draft: Draft, run: Run) -> Iterator[Candidate]:
    site = run.failure.location if run.failure else None
    if site and (source := draft.source(site.file)):
        statement = source.statement_at(site.line)
        views = [node for node in nodes_in(statement, ast.Attribute) if node.attr == "view"]
        edits = [source.replace(view, f"{source.operand(view.value)}.reshape") for view in views]
        # reshape may copy, and a write to the copy would not reach the tensor.
        names = names_in(statement, ast.Store)
        is_written = any(
            names & names_in(changed) or any(source.is_within(view, changed) for view in views)
            for changed in changed_in_place(
                source.enclosing(statement, ast.FunctionDef) or source.tree
            )
        )
        yield Candidate(reason="reshape in place of view", edits=[] if is_written else edits[-1:])


DOUBLE_BACKWARD = KnownError(
    "The gradient of a compiled model is differentiated again, which AOTAutograd cannot do.",
    "Call the uncompiled model for the term that needs create_graph=True.",
    "AOTAutograd",
)
_WRAPPER_ADVICE = (
    "Use model.compile(), which leaves the module itself in place, or use model._orig_mod."
)
_KNOWN = {
    r"does not currently support double backward": DOUBLE_BACKWARD,
    r"donated buffer": KnownError(
        "The compiled backward pass reuses the memory of what it saved, so it cannot run "
        "with retain_graph=True or create_graph=True.",
        "Set torch._functorch.config.donated_buffer to False.",
        "AOTAutograd",
        _no_donation,
    ),
    r"_orig_mod\.": KnownError(
        "torch.compile wraps the module, so each of its names, and each key of its "
        "state_dict, begins with `_orig_mod.`.",
        _WRAPPER_ADVICE,
        edits=_in_place,
    ),
    r"OptimizedModule": KnownError(
        "torch.compile returns a wrapper, an OptimizedModule, and not the module that it was "
        "given.",
        _WRAPPER_ADVICE,
        edits=_in_place,
    ),
    r"incorrect fake \(aka meta\) kernel": KnownError(
        "The fake kernel of an operator promises other sizes or strides than the real one returns.",
        "Make the function under register_fake match the real result. empty_like keeps its "
        "input's strides. torch.library.opcheck tests that.",
        "Inductor",
    ),
    r"output of CUDAGraphs that has been overwritten": KnownError(
        "With CUDA graphs, each call overwrites the output of the one before.",
        "Clone the output, or call torch.compiler.cudagraph_mark_step_begin() before each call.",
    ),
    r"FX to (torch\.jit\.trace|symbolically trace) a dynamo-optimized": KnownError(
        "A compiled model cannot be traced.", "Trace the module itself, which is model._orig_mod."
    ),
    r"fullgraph=True found no compiled frames": KnownError(
        "torch let the call run uncompiled, which fullgraph=True forbids.",
        "Look for what skips compiling there: torch.compiler.set_stance, torch.compiler.disable "
        "or a dispatch mode. If that is meant, leave fullgraph out.",
    ),
    r"appears to not have been used in the graph": KnownError(
        "All that one compiled call returns comes out of one autograd node, so there is no "
        "gradient from one of its results, or from the loss, to a value inside it.",
        "Compile the parts before and after that value separately.",
        "AOTAutograd",
        is_conclusive=False,
    ),
    r"backward through the graph a second time": KnownError(
        "All that one compiled call returns shares one autograd node, so a backward pass "
        "from one of its results frees what the others need.",
        "Add the losses and call backward once, or compile the parts separately.",
        "AOTAutograd",
        is_conclusive=False,
    ),
    r"modified by an inplace operation|is being modified inplace": KnownError(
        "The compiled backward pass saves other tensors than eager mode does, and one of "
        "them is changed in place before it runs.",
        "Clone that tensor, or change it after the backward pass.",
        "AOTAutograd",
        is_conclusive=False,
    ),
    r"view size is not compatible": KnownError(
        "A compiled call may return another memory layout than eager mode, and `view` "
        "depends on the layout.",
        "Use reshape, or call contiguous() first.",
        "Inductor",
        _reshape,
        is_conclusive=False,
    ),
    r"[Cc]an't (pickle|get local object)|cannot pickle": KnownError(
        "What torch.compile makes of a function or a method cannot be pickled.",
        "Pickle the uncompiled model or its state_dict, and compile after loading it.",
        is_conclusive=False,
    ),
}


def known_error(run: Run, is_fine_uncompiled: bool) -> tuple[KnownError, Failure] | None:
    if run.failure is None or not (run.observed(Compiled) or (run.is_quoted and not run.frontends)):
        return None
    fitting = (each for pattern, each in _KNOWN.items() if re.search(pattern, run.failure.message))
    if run.is_quoted and run.frontends:
        fitting = (each if each.is_conclusive else _hedged(each) for each in fitting)
    return next(((e, run.failure) for e in fitting if e.is_conclusive or is_fine_uncompiled), None)


def _hedged(known: KnownError) -> KnownError:
    cause = f"If it works uncompiled, this is why: {known.cause[0].lower()}{known.cause[1:]}"
    return known._replace(cause=cause, is_conclusive=True)


def site_of(known: KnownError, run: Run) -> Site | None:
    """The first backward pass is the one that asks for a graph."""
    earlier = [each for each in run.other_spans if each.category == "backward" and each.returned]
    if known is DOUBLE_BACKWARD and earlier:
        return earlier[-1].location
    return run.failure.location if run.failure else None
