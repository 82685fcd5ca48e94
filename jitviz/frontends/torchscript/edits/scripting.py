"""The causes of an error in scripted code: the catalog's entries, in the order they are asked."""

from __future__ import annotations

import ast
import dataclasses
import re

from jitviz.frontends.torchscript.edits import (
    attributes,
    calls,
    constants,
    layer_arguments,
    libraries,
    module_lists,
    optionals,
    signatures,
    specialising,
    syntax,
    varargs,
    variables,
    wrappers,
)
from jitviz.frontends.torchscript.edits.messages import complaint_in
from jitviz.frontends.torchscript.edits.problem import Problem, Spot
from jitviz.patches.annotations import annotation_for, spelled
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import package_of
from jitviz.patches.edits.rewrites import rewrites_in
from jitviz.patches.source import Edit, parameters_of

_WITHOUT_A_PLACE = (
    wrappers.wrapped,
    wrappers.norm_hook,
    wrappers.class_for_an_instance,
    wrappers.static_forward,
    libraries.numpy_anywhere,
    libraries.checkpoint_anywhere,
    libraries.replaced_anywhere,
    signatures.quoted_annotation,
    signatures.field_of_another_type,
    layer_arguments.at_the_constructor,
    syntax.unsupported_anywhere,
    syntax.left_of_its_function,
    signatures.none_for_a_tensor,
)
_WHATEVER_THE_TYPES = (
    varargs.in_a_definition,
    varargs.starred_dict,
    syntax.unsupported,
    signatures.unknown_type,
    libraries.super_call,
    libraries.built_in_forward,
    attributes.has_no_type,
    attributes.set_late,
    module_lists.indexed,
    module_lists.looked_up_by_name,
    module_lists.leaves_the_loop,
    module_lists.reordered,
    module_lists.called_from_a_slice,
    variables.undefined,
    wrappers.hidden_by_a_decorator,
    wrappers.method_as_a_function,
    libraries.replaced,
    constants.global_value,
)
_ABOUT_TYPES = (
    attributes.absent,
    attributes.changes_type,
    attributes.tested_for_truth,
    variables.empty_container,
    variables.changes_type,
    calls.assigned_another_type,
    variables.number_takes_a_tensor,
    variables.tensor_became_a_number,
    variables.branches_differ,
    optionals.unrefined,
    signatures.wrong_result,
    signatures.two_results,
    varargs.starred_list,
    calls.unknown_keyword,
    calls.needs_converting,
    calls.size_of_another_type,
)
"""A wrong argument type can cause any of these, so it is looked for before them."""
_IN_A_PACKAGE = "That code is in an installed package. Replace the call, or trace the model."


def known_causes(problem: Problem) -> list[Candidate]:
    """The catalog's, unless a general means has a better edit."""
    found, spot = _in_the_catalog(problem), next(iter(problem.spots), None)
    has_edits = any(cause.edits for cause in found)
    if spot is None or not spot.seen.lines or (has_edits and all(c.is_safe for c in found)):
        return found
    # No call could show that an edit of a line that never runs is right.
    if not spot.has_run and (skipping := specialising.dead_branch(spot)):
        return skipping
    if specialising.rules_out_a_branch(spot):
        fixed = [cause for cause in specialising.static_expression(spot) if cause.edits]
        if fixed:
            return fixed
    if has_edits:
        return found
    general = [
        *specialising.static_expression(spot),
        *_rewritten(spot),
        *specialising.dead_branch(spot),
    ]
    return [cause for cause in general if cause.edits][:1] or found


def _rewritten(spot: Spot) -> list[Candidate]:
    reason = (
        f"TorchScript cannot compile {spot.code}: {complaint_in(spot.problem.failure.message)}."
    )
    return [
        spot.cause(
            reason,
            f"Try {found.reason}.",
            found.edits,
            cost=found.cost,
            is_safe=found.is_safe,
            changes_outputs=found.changes_outputs,
        )
        for found in rewrites_in([spot])
    ]


def _in_the_catalog(problem: Problem) -> list[Candidate]:
    for explain in _WITHOUT_A_PLACE:
        if found := explain(problem):
            return found
    spots = problem.spots[:1]
    for entry in _WHATEVER_THE_TYPES:
        if found := [cause for spot in spots for cause in entry(spot)]:
            return _with_bypass(found, spots[0])
    if found := signatures.arguments_at_fault(problem):
        return found
    for entry in _ABOUT_TYPES:
        if found := [cause for spot in spots for cause in entry(spot)]:
            return _with_bypass(found, spots[0])
    return signatures.arguments(problem)


def unknown_cause(problem: Problem) -> Candidate:
    """At least the place, and torch's one sentence that matters."""
    complaint, inner = complaint_in(problem.failure.message), problem.places[:1]
    spot = next(iter(problem.spots or problem.unmarked_calls), None)
    if inner and not inner[0].source.is_editable:
        name = inner[0].source.qualified_name(inner[0].node)
        place = problem.draft.location(inner[0].source.path, inner[0].statement.lineno)
        where = f"{package_of(inner[0].source.path)}'s {name} ({place})"
        reason = f"TorchScript cannot compile {where}: {complaint}."
        advice = _IN_A_PACKAGE
    elif not inner and problem.facts.get("is_module") and not problem.facts.get("files"):
        what = "this module" if problem.module else "the model"
        reason = f"TorchScript cannot compile {what}: {complaint}."
        advice = _IN_A_PACKAGE
    else:
        reason = f"TorchScript cannot compile {spot.code if spot else 'the model'}: {complaint}."
        advice = ""
    frames = re.findall(r'File "(.+)", line (\d+), in (\S+)', problem.failure.traceback)
    if not inner and frames:
        file, line, name = frames[-1]
        reason += f" torch raises that in {name}() ({problem.draft.location(file, int(line))})."
    if spot:
        return _with_bypass([spot.cause(reason, advice)], spot)[0]
    cause = problem.cause(reason, advice)
    # A package's modules fail alike by the dozen, and nobody can edit the lines that torch quotes.
    return dataclasses.replace(cause, torch_said="") if problem.module is not None else cause


def _with_bypass(causes: list[Candidate], spot: Spot) -> list[Candidate]:
    """A body that only raises, under the types that were seen, lets the callers be compiled."""
    function, source = spot.function, spot.source
    returns = annotation_for(spot.seen.returns)
    if function is None or not returns or function.args.vararg or function.args.kwarg:
        return causes
    parameters = ["self"] if isinstance(source.parent(function), ast.ClassDef) else []
    for each, default in parameters_of(function):
        seen = spot.seen.arguments.get(each.arg, [])
        kind = annotation_for(seen) or "Optional[Tensor]"
        kind = (
            f"Optional[{kind}]"
            if ast.unparse(default or each) == "None" and "Optional" not in kind
            else kind
        )
        parameters.append(f"{each.arg}: {kind}" + (f" = {source.code(default)}" if default else ""))
    header = spelled(source, f"def {function.name}({', '.join(parameters)}) -> {returns}:")
    stub: list[Edit] = [
        source.instead_of(function, f'{header}\n    raise RuntimeError("left out")')
    ]
    return [dataclasses.replace(each, bypass=stub) for each in causes]
