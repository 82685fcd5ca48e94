"""Calls of NumPy, Python and torch that have no compiled form, and what replaces them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.messages import marks_in
from jitviz.frontends.torchscript.edits.problem import Problem, Spot, when
from jitviz.frontends.torchscript.edits.replacements import CHECKPOINT, replacement_for
from jitviz.frontends.torchscript.edits.specialising import static_expression
from jitviz.frontends.torchscript.edits.syntax import LOGGING, unmapped
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import class_edits, layers, random_numbers
from jitviz.patches.edits.numpy_calls import numpy_name, without_numpy
from jitviz.patches.source import Edit, is_pure, names_in, nodes_in, parameters_of

NUMPY = r"weak reference to 'numpy|<class 'numpy|<ufunc"
_DTYPES_OF = {
    "finfo": ("float16", "bfloat16", "float32", "float64"),
    "iinfo": ("uint8", "int8", "int16", "int32", "int64"),
}
# A new layer of these kinds has new weights, and is in training mode whatever its owner is in.
_HAS_STATE = re.compile(
    r"[Ll]inear\b|Conv|Norm|Embedding|LSTM|GRU|RNN|[PR]ReLU|Dropout|Attention|Transformer|Adaptive"
    r"Log|Parameter|register_buffer|\.training|rand"
)
# What the forward of one of torch's layers calls, and the attributes that it passes.
_FUNCTIONAL = {
    "Linear": ("{}.linear", "weight bias"),
    "LayerNorm": ("{}.layer_norm", "normalized_shape weight bias eps"),
    "GroupNorm": ("{}.group_norm", "num_groups weight bias eps"),
    "Embedding": (
        "{}.embedding",
        "weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
    ),
    **{f"Conv{n}d": ("self._conv_forward", "weight bias") for n in (1, 2, 3)},
}


@when(NUMPY)
def numpy_anywhere(problem: Problem, match: re.Match[str]) -> Iterator[Candidate]:
    """torch's error has no line, so the calls are looked for in the functions that it compiles."""
    classes = problem.facts.get("classes", {})
    for spot in problem.all_nodes(ast.Call):
        function, owner = spot.function, spot.owner
        if problem.evidence.reference and spot.seen.lines:
            is_compiled = spot.seen.module is not None and function and function.name != "__init__"
        else:
            is_own = (
                owner.name in classes
                if owner
                else function and function.name == problem.facts.get("subject")
            )
            is_compiled = is_own and function and (function.name == "forward" or not owner)
        marks = map(ast.unparse, function.decorator_list if function else ())
        if is_compiled and not any(each.endswith(("ignore", "unused")) for each in marks):
            outer = [e for e in spot.source.ancestors(spot.node) if numpy_name(spot, e)]
            if outer == [spot.node]:
                found = without_numpy(spot)
                hoisted = (cause for cause in static_expression(spot) if cause.edits)
                yield found if found.edits else next(hoisted, found)


def replaced_anywhere(problem: Problem) -> list[Candidate]:
    return [cause for each in problem.unmarked_calls for cause in replaced(each)]


def checkpoint_anywhere(problem: Problem) -> list[Candidate]:
    """torch's error lies in a decorator of its own, and does not say who called that."""
    inner = next((each.file for each in marks_in(problem.failure.message)), "")
    if problem.spots or not re.search(r"torch[/\\](_compile|utils[/\\]checkpoint)\.py$", inner):
        return []
    return [cause for each, _ in problem.calls_named(f".*{CHECKPOINT}") for cause in replaced(each)]


def replaced(spot: Spot) -> list[Candidate]:
    """By what the marked call is, since torch words these in a dozen ways."""
    source = spot.source
    calls = [each for each in source.ancestors(spot.node) if isinstance(each, ast.Call)]
    for call in calls[:2]:
        at, name = spot.at(call), source.dotted(call.func)
        is_marked = spot.node is call or call.func in source.ancestors(spot.node)
        if is_marked and numpy_name(spot, call):
            return [without_numpy(at)]
        if is_marked and (drawn := random_numbers.drawn_by_torch(at, call)):
            return [drawn]
        if is_marked and LOGGING.search(name) and isinstance(spot.statement, ast.Expr):
            edits = source.within(spot.statement, "if not torch.jit.is_scripting():")
            reason = "TorchScript cannot compile logging."
            return [
                at.cause(
                    reason,
                    "Log only in eager mode.",
                    edits,
                    cost="The compiled model does not log.",
                    is_safe=all(map(is_pure, [*call.args, *call.keywords])),
                )
            ]
        if name == "map":
            return [
                at.cause("TorchScript has no map().", "Use a comprehension.", unmapped(at, call))
            ]
        may_be_meant = is_marked or name.endswith(".type")
        if may_be_meant and (found := replacement_for(at, call, name)):
            reason = f"TorchScript has no {spot.at(found.node).code}."
            edits = [source.replace(found.node, found.text), *found.more] if found.text else []
            advice = found.advice or f"Write `{found.text}`."
            return [at.cause(reason, advice, edits, is_safe=found.is_safe)]
    return []


@when(r"Cannot instantiate class '(\w+)'|Unknown builtin op: aten::([fi]info)")
def built_in_forward(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, call = spot.source, spot.call
    if call is None:
        return
    parent = source.parent(call)
    if match[2] and isinstance(parent, ast.Attribute):
        yield spot.cause(
            f"TorchScript has no torch.{match[2]}.",
            "Work the number out in `__init__`.",
            _limit_from_init(spot, call, parent, match[2]),
            is_safe=True,
        )
    elif match[1]:
        name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", match[1])
        can_move = class_edits.is_constant(spot, call) and _is_stateless(spot, call)
        is_of_torch = source.dotted(call.func).startswith("torch.nn.")
        edits = class_edits.hoisted(spot, {call: name}) if can_move else []
        yield spot.cause(
            f"A {match[1]} is made here at each call, and compiled code cannot make modules.",
            "Make it once in `__init__`, or use its function in torch.nn.functional.",
            edits or layers.as_a_function(spot.at(call), call),
            is_safe=is_of_torch and not any(map(names_in, [*call.args, *call.keywords])),
        )


def _limit_from_init(spot: Spot, call: ast.Call, read: ast.Attribute, kind: str) -> list[Edit]:
    """A tensor's dtype is known only at the call, so that gets a table of all dtypes."""
    source, name = spot.source, f"self.{kind}_{read.attr}"
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    if all(re.fullmatch(r"torch\.\w+", source.dotted(dtype)) for dtype in given):
        return class_edits.hoisted(spot, {read: f"{kind}_{read.attr}"})
    dtypes = ", ".join(f"torch.{dtype}" for dtype in _DTYPES_OF[kind])
    entry = f"dtype: {source.code(call.func)}(dtype).{read.attr}"
    table = f"{{\n    {entry}\n    for dtype in ({dtypes})\n}}"
    name += "_of"
    use = source.replace(read, f"{name}[{source.code(given[0])}]")
    if class_edits.initial_values(spot, name.removeprefix("self.")):
        return [use]
    start = class_edits.in_init(spot, f"{name} = {table}")
    return start and [*start, use]


def _is_stateless(spot: Spot, call: ast.Call) -> bool:
    """Whether one instance can serve every call."""
    for made in nodes_in(call, ast.Call):
        name = spot.source.dotted(made.func)
        if name.startswith("torch.") and not _HAS_STATE.search(name):
            continue
        classes = (found for found in spot.problem.all_nodes(ast.ClassDef) if found.owner)
        own = next(
            (c for c in classes if c.owner and c.owner.name == name.rpartition(".")[2]), None
        )
        if own is None or own.owner is None or _HAS_STATE.search(own.source.code(own.owner)):
            return False
        methods = (m for m in nodes_in(own.owner, ast.FunctionDef) if m.name != "__init__")
        attributes = (node for method in methods for node in nodes_in(method, ast.Attribute))
        if any(isinstance(node.ctx, ast.Store) for node in attributes):
            return False
    return True


@when(
    r"object has no attribute or method 'forward'|undefined value super|attribute or method '\w+'"
    r"|Python type cannot be used as a value"
)
def super_call(spot: Spot, match: re.Match[str]) -> Iterator[Candidate]:
    source, owner = spot.source, spot.owner
    calls = (node for node in source.ancestors(spot.node) if isinstance(node, ast.Call))
    call = next((found for found in calls if ast.unparse(found.func) != "super"), None)
    if not (
        call
        and owner
        and owner.bases
        and isinstance(call.func, ast.Attribute)
        and ast.unparse(call.func).startswith("super(")
    ):
        return
    base, method = source.dotted(owner.bases[0]).rpartition(".")[2], call.func.attr
    given, edits = ", ".join(map(source.code, call.args)), []
    is_of_torch = source.dotted(owner.bases[0]).startswith("torch.nn.")
    is_plain_forward = is_of_torch and method == "forward" and len(call.args) == 1
    is_plain_forward = is_plain_forward and not call.keywords
    is_safe = len(owner.bases) == 1
    methods = (
        e for e in spot.problem.all_nodes(ast.FunctionDef) if e.owner and e.owner.name == base
    )
    inherited = next((e for e in methods if e.function and e.function.name == method), None)
    if inherited and inherited.function:
        theirs, function = inherited.source, inherited.function
        name = f"_{re.sub('(?<=[a-z])(?=[A-Z])', '_', base).lower()}_{method}"
        header = "\n".join(theirs.lines[function.lineno - 1 : function.body[0].lineno - 1]).strip()
        names = ", ".join(each.arg for each, _ in parameters_of(function))
        takes_more = function.args.vararg or function.args.kwarg or function.args.kwonlyargs
        is_safe = is_safe and not takes_more and not function.decorator_list
        at = theirs.text.index(method, theirs.range_of(function)[0] + 3)
        edits = [source.replace(call.func, f"self.{name}")]
        if name not in theirs.text:
            edits.append(theirs.before(function, f"{header}\n    return self.{name}({names})\n"))
            edits.append(Edit(theirs.path, at, at + len(method), name))
    elif base in _FUNCTIONAL and is_plain_forward:
        function_name, fields = _FUNCTIONAL[base]
        own = "".join(f", self.{each}" for each in fields.split())
        edits = [source.replace(call, f"{function_name.format(spot.functional)}({given}{own})")]
    elif base == "Sequential" and is_plain_forward and source.runs_once(call):
        is_safe = is_safe and getattr(spot.statement, "value", None) is call
        result = source.new_name("output", spot.function)
        code = f"{result} = {given}\nfor module in self:\n    {result} = module({result})"
        edits = [source.before(spot.statement, code), source.replace(call, result)]
    advice = "Move the base's code to a method with another name, and call that."
    yield spot.cause("TorchScript has no super().", advice, edits, is_safe=is_safe)
