"""What keeps a model from being exported or converted, each with its module and line."""

from __future__ import annotations

import contextlib
import re
import traceback
import warnings
from typing import Any

import torch

from .. import sites
from ..compile import hooks
from ..failures import cause_of
from ..jit import nodes

BRANCH = "a Python branch or number that depends on a tensor's values"
_MAX_NAMED = 8
_IN_A_DRAFT = {
    "DATA_DEPENDENT_ERROR": BRANCH,
    "GUARD_ADDED": "an assumption about a size that is declared dynamic",
}
_DECISIONS = ("prim::If", "prim::Loop", "aten::item")
_CONSTRUCTS = {
    "prim::Loop": "a loop whose length is not a constant",
    "prim::If": "a branch",
    "prim::PythonOp": "a call of Python code",
    "prim::SetAttr": "an assignment to an attribute",
    "prim::fork": "torch.jit.fork",
}


def _gist(error: BaseException) -> str:
    first = str(error).strip().split("\n")[0]
    return f"{type(error).__name__}: {first}"[:300]


def of_export(error: Exception, classes: dict[Any, str]) -> list[dict[str, Any]]:
    """`classes` has the path of each submodule, by its id."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    owners = [classes.get(id(frame.f_locals.get("self"))) for frame in frames]
    own = sites.own_of(traceback.extract_tb(error.__traceback__))
    is_on_data = re.search(r"DataDependent|data-dependent", _gist(error))
    module = next((each for each in reversed(owners) if each is not None), None)
    return [
        {
            "what": BRANCH if is_on_data else _gist(error),
            "module": module,
            "site": own[0] if own else None,
        }
    ]


def of_state(name: str) -> dict[str, Any]:
    return {
        "what": f"a call changes `{name}`, which an export would keep at its first value",
        "module": None,
        "site": None,
        "advice": "Keep it in a buffer, and use torch.where to decide by it. Or take it out.",
    }


def of_writing(error: Exception, is_for_onnx: bool) -> dict[str, Any]:
    node = untranslated(error)
    what = "it cannot be written as ONNX" if is_for_onnx else "it cannot be saved and loaded"
    own = (site for site in node.get("stack", ()) if not site[3])
    return {"what": f"{what}: {_gist(cause_of(error))}", "module": None, "site": next(own, None)}


def untranslated(error: BaseException) -> dict[str, Any]:
    """For an ONNX exporter's error about one node: its operator, and the lines that made it."""
    chain = [error]
    while chain[-1].__cause__ is not None and type(chain[-1]).__module__.startswith("torch.onnx"):
        chain.append(chain[-1].__cause__)
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    own = (f for f in reversed(frames) if f.f_globals.get("__name__", "").startswith("torch.onnx"))
    for node in (frame.f_locals["node"] for frame in own if "node" in frame.f_locals):
        if isinstance(node, torch._C.Node):
            return {"operator": node.kind(), "stack": sites.of_source_range(node.sourceRange())}
        if getattr(node, "op", "") == "call_function":
            quoted = sites.quoted_in(node.meta.get("stack_trace") or "")[::-1]
            called = (node.meta.get("torch_fn") or ("", str(node.target)))[1].rpartition(".")[2]
            return {"operator": called, "stack": [sites.site(*frame) for frame in quoted]}
    return {}


def in_a_draft(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    """torch's draft_export goes on past each blocker, with the example's real values."""
    found = []
    with contextlib.suppress(Exception):  # it fails too, or this release lacks it
        given = {name: value for name, value in arguments.items() if name != "strict"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            report = torch.export.draft_export(**given)._report
        for failure in report.failures:
            frames = failure.data.get("user_stack") or ()
            files = [
                (report.str_to_filename.get(f["filename"], f["filename"]), f["line"])
                for f in frames
            ]
            what = _IN_A_DRAFT.get(failure.failure_type.name)
            site = sites.users_own(files)
            found += [{"what": what, "site": site}] if what and site else []
    return found[:_MAX_NAMED]


def of_conversion(error: Exception, model: Any, args: Any) -> list[dict[str, Any]]:
    """torch's converter names the kinds of node that it cannot take, and no more."""
    said = "".join(traceback.format_exception(type(error), error, None))
    with contextlib.suppress(Exception):
        said += hooks.converter_of(model, args).explain(print_output=False)
    found: list[dict[str, Any]] = []
    with contextlib.suppress(Exception):  # then there is only the error
        kinds = {*re.findall(r"(?:failed for node|\d\.) (\w+::\w+)", said)}
        graph = nodes.inlined_graph(model, "forward")
        for node in (each for each in nodes.walk(graph) if _is_at_fault(each, kinds)):
            place = nodes.place_of(node)
            module = ".".join(name for name, _ in place["scope"])
            found.append(
                {
                    "what": f"{_CONSTRUCTS.get(node.kind(), 'the operator')} ({node.kind()})",
                    "module": module,
                    "site": place["site"],
                }
            )
    distinct = list({repr(each): each for each in found}.values())
    # An inner node fails its outer ones too, and each of its kind is listed.
    return distinct[:_MAX_NAMED] or [
        {"what": f"torch's converter raised {_gist(error)}", "module": None, "site": None}
    ]


def _is_at_fault(node: Any, kinds: set[str]) -> bool:
    if node.kind() == "prim::Loop" and "prim::Loop" in kinds:
        count = next(iter(node.inputs())).toIValue()
        return count is None or count > 2**31
    return node.kind() in kinds and (node.kind() != "prim::If" or len(kinds) == 1)


def keeps(model: Any, obstacle: dict[str, Any]) -> bool:
    """Whether that TorchScript model has the branch or the number which export could not take."""
    with contextlib.suppress(Exception):  # no model, or no line
        graph = nodes.inlined_graph(model, "forward")
        own = (each for each in nodes.walk(graph) if each.kind() in _DECISIONS)
        places = (nodes.place_of(each)["site"] for each in own)
        return any(each and each[2] == obstacle["site"][2] for each in places)
    return False
