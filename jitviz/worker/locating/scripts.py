"""Where scripted code means something else than Python: the module, and then the line."""

from __future__ import annotations

import collections
from typing import Any

import torch

from .. import lines
from ..compare import values
from ..compare.compare import difference
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.outcome import outcome_of
from ..jit import nodes
from .python_values import Recorder, Subject, describe

_MAX_MODULE_CALLS = 400
_MAX_VALUES_OF_A_NAME = 64
_ASPECTS = ("dtype", "values")


def stale_attribute(subject: Subject, changes: dict[tuple[str, str], Any]) -> dict[str, Any] | None:
    """Of attributes that changed, with their old values, the first read that alters the result."""
    watched = collections.defaultdict(list)
    for path, name in changes:
        watched[path].append(name)
    recorder = Recorder(subject, watched, {})
    now = outcome_of(lambda *a, **k: recorder.call(a, k), subject.args, subject.kwargs)
    for (path, name), read in {(r.module, r.name): r for r in recorder.reads.values()}.items():
        if (path, name) in changes:
            as_built = copy_sharing_parameters(subject.eager)
            vars(dict(as_built.named_modules())[path])[name] = changes[path, name]
            then = outcome_of(getattr(as_built, subject.method), subject.args, subject.kwargs)
            if _differ(then, now):
                return describe(read, changes[path, name])
    return None


def locate(scripted: Any, subject: Subject) -> dict[str, Any] | None:
    if not isinstance(subject.eager, torch.nn.Module):
        return _first_other_line(scripted, subject)
    children = dict(scripted.named_modules())
    for path, call, expected in _module_calls(subject):
        child = children.get(path)
        if child is not None and child._c._has_method("forward"):
            got = outcome_of(nodes.runnable(child, "forward"), call.args, call.kwargs)
            if "result" in got and _differ(got, expected):
                return dict(_first_other_line(child, call) or {"kind": "script"}, module=path)
    found = _first_other_line(scripted, subject)
    return found and dict(found, module="")


def _differ(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if "result" not in first or "result" not in second:
        return ("result" in first) != ("result" in second)
    return difference(first["result"], second["result"], _ASPECTS)


def _module_calls(subject: Subject) -> list[tuple[str, Subject, dict[str, Any]]]:
    """Each submodule's call with its outcome, in the order of returning: so the innermost first."""
    calls: list[tuple[str, Subject, dict[str, Any]]] = []
    model, untouched = copy_sharing_parameters(subject.eager), dict(subject.eager.named_modules())

    def watch(path: str, forward: Any) -> Any:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if len(calls) >= _MAX_MODULE_CALLS:
                return forward(*args, **kwargs)
            call = Subject(untouched[path], "forward", *copied((args, kwargs)))
            state = torch.get_rng_state()
            returned = forward(*args, **kwargs)
            if torch.equal(state, torch.get_rng_state()):
                calls.append((path, call, {"result": values.kept(returned)}))
            return returned

        return watched

    for path, module in list(model.named_modules())[1:]:
        if not isinstance(module, torch.jit.ScriptModule):
            vars(module)["forward"] = watch(path, module.forward)
    outcome_of(getattr(model, subject.method), subject.args, subject.kwargs)
    return calls


def _first_other_line(scripted: Any, subject: Subject) -> dict[str, Any] | None:
    """That of the first variable whose value eager mode never gave it. Else the last operator's."""
    taken = _values_of_variables(subject)
    graph = nodes.method_of(scripted, subject.method).graph.copy()
    steps = [node for node in graph.nodes() if node.kind() != "prim::GetAttr"]
    named = [v for node in steps for v in node.outputs() if _variable(v) in taken]
    copies = []
    for value in named:  # a later line may write to a tensor
        if value.type().kind() == "TensorType":
            with graph.insert_point_guard(_next_of(value.node(), graph)):
                copies.append(graph.insert("aten::clone", [value]))
        else:
            copies.append(value)
    function = nodes.runnable(scripted, subject.method, nodes.returning(graph, copies))
    args, kwargs = copied((subject.args, subject.kwargs))
    for value, got in zip(named, function(*args, **kwargs)):
        seen, mine = taken[_variable(value)], {"result": values.kept(got)}
        if len(seen) < _MAX_VALUES_OF_A_NAME and all(_differ(mine, each) for each in seen):
            return dict(nodes.place_of(value.node()), kind="script", name=_variable(value))
    last = [node for node in steps if node.kind() not in ("prim::Constant", "prim::TupleConstruct")]
    return dict(nodes.place_of(last[-1]), kind="script", name="") if last else None


def _variable(value: Any) -> str:
    return str(value.debugName().partition(".")[0])


def _next_of(node: Any, graph: Any) -> Any:
    return next((each for each in graph.nodes() if each.isAfter(node)), graph.return_node())


def _values_of_variables(subject: Subject) -> dict[str, list[dict[str, Any]]]:
    eager = subject.eager
    is_module = isinstance(eager, torch.nn.Module)
    function = getattr(copy_sharing_parameters(eager), subject.method) if is_module else eager
    taken: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)

    def note(frame: Any, event: str, argument: Any) -> None:
        for name, value in frame.f_locals.items() if frame.f_code is function.__code__ else ():
            if isinstance(value, (torch.Tensor, bool, int, float)):
                seen, now = taken[name], {"result": values.kept(value)}
                if len(seen) < _MAX_VALUES_OF_A_NAME and (not seen or _differ(now, seen[-1])):
                    seen.append(now)

    with lines.following(note, lambda file: file == function.__code__.co_filename):
        outcome_of(function, subject.args, subject.kwargs)
    return taken
