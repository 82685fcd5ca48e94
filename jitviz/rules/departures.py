"""The place at which a model parts from eager, as the words and the location of a finding."""

from __future__ import annotations

import ast
import dataclasses
import re

from jitviz.common.source_text import parsed
from jitviz.graph.frames import Frame, Place
from jitviz.graph.module_paths import module_of, path_of_scope, unfrozen
from jitviz.graph.view.labels import clipped
from jitviz.record.departure import FaultPlace
from jitviz.record.finding import Finding
from jitviz.record.graph import Graph, Node, Site
from jitviz.rules.case import Case
from jitviz.rules.entry import Entry, own_site

_MAX_PLACES = 50
_CALLS = {
    "len": ("len",),
    "int": ("int",),
    "float": ("float", "ceil", "floor", "sqrt"),
    "item": ("item",),
    "tolist": ("tolist",),
    "numpy": ("numpy",),
}
_ADVICE = {
    "len": "Write `x.size(0)` for `len(x)`: the tracer follows that.",
    "int": "Leave the number a tensor, and compute with `//` and torch's own functions.",
    "float": "Leave the number a tensor, and compute with torch's own functions.",
    "no_grad": "Call `.detach()` on what the block computes, or script the model.",
    "rebound": "Write into the buffer with `copy_` or `mul_`, or script the model.",
    "container": "Return what it changes, and have the caller keep that.",
    "hook": "Register it on a parameter, or write a `torch.autograd.Function`.",
    "frozen": "Keep it in a buffer.",
    "folded": "Switch off Inductor's joint_graph_constant_folding, or give the buffer two values.",
    "layout": "Call .contiguous() on the example and on each input.",
    "stateless": "An ONNX file keeps nothing between calls. Take it as an input, and return it.",
    "translated": "Write that step with other options or operators, or do it outside the model.",
    "data": "Write `.detach()` for `.data`.",
    "bool": "Script the module that branches, or the whole model, or use `torch.where`.",
    "iter": "Script the module that loops, or the whole model.",
    "mode": "Put the module in the mode that it will run in before it is traced.",
    "attribute": (
        "Set it before compiling, or on the compiled module. To set it on a frozen one, name it "
        "in the `preserved_attrs` of `torch.jit.freeze`. A trace cannot keep such state."
    ),
}
_ADVICE |= {"item": _ADVICE["float"], "index": _ADVICE["iter"]}


def at_its_place(
    case: Case,
    finding: Finding,
    place: FaultPlace | None,
    graph: int | None,
    method: str,
    opens_with_the_cause: bool = True,
) -> Finding:
    """The finding, with the cause and pointing at it."""
    if place is None:
        return finding
    entry = next((e for e in case.entries if (e.key, e.method) == (graph, method)), None)
    whole = unfrozen(entry.graph, case.run.graphs) if entry else None
    module = place.module
    if module is None and whole and whole.modules and (place.scope or place.site):
        module = path_of_scope(place.scope, whole)
    places, site = _nodes_at(entry, whole, module, place) if entry and whole else ((), None)
    site = place.site if place.site and not place.site.in_torch else site
    built_at = entry.built_at if entry and module is not None else None
    sentences = cause_in_words(place, module), finding.message
    return dataclasses.replace(
        finding,
        message=" ".join(sentences if opens_with_the_cause else sentences[::-1]),
        remedy=_ADVICE.get(place.kind, finding.remedy),
        location=case.location(site) or built_at or finding.location,
        source_line=site.text if site and case.location(site) else "",
        module=module,
        graph=graph if places else None,
        method=method if places else "",
        places=places,
    )


def cause_in_words(place: FaultPlace, module: str | None) -> str:
    line = place.site.text if place.site else ""
    instead = f", but should be {place.now} here" if place.now else ""
    name = ".".join(filter(None, [module or "self", place.name]))
    if place.kind == "bool":
        test = "this `if`" if line.startswith(("if", "elif")) else "this condition"
        return f"The trace keeps one branch: {test} was {place.was} for the example{instead}."
    if place.kind == "iter" or (place.kind == "index" and line.startswith("for")):
        return f"The trace keeps one loop count: this loop ran {_turns(place, line)}."
    if place.kind == "mode":
        was = "training" if place.was == "True" else "eval"
        return (
            f"The trace keeps one mode: {f'module {module}' if module else 'it'} was in {was} mode."
        )
    if place.kind == "rebound":
        return f"The trace loses an update: this line gives `{name}` a new tensor."
    if place.kind in ("frozen", "stateless"):
        return f"`{name}` is frozen at its value during the export, though this line changes it."
    if place.kind == "folded":
        return f"AOTInductor takes `{name}` for a constant, as it does any buffer of one value."
    if place.kind == "attribute":
        value = place.was or "another tensor"
        return f"The model keeps an old value: `{name}` was {value} when it was compiled{instead}."
    if place.kind in ("data", "numpy"):
        return f"The trace keeps the example's values: the tracer cannot follow `.{place.kind}`."
    if place.kind in (*_CALLS, "index"):
        what = _expression(line, place.kind)
        return f"The trace keeps one number: {what} was {place.was} for the example{instead}."
    return _of_a_node(place)


def _of_a_node(place: FaultPlace) -> str:
    mistake = f"wrongly removes an {place.was}" if place.was else "goes wrong"
    variable = f"`{place.name}`" if place.name else "this line"
    return {
        "constant": f"The trace keeps a value from Python as a constant of this {place.name}.",
        "operator": f"From {place.name} on, this input takes another path than the example did.",
        "pass": f"The optimizer's pass {place.name} {mistake}.",
        "no_grad": "The trace does not keep this `no_grad`.",
        "container": "This line's change to an argument does not reach the caller.",
        "hook": "The trace does not keep this hook.",
        "layout": "This input lies otherwise in memory than the example, which a package ignores.",
        "translated": f"The first operator that is wrong in ONNX is this `{place.name}`.",
        "optimized": f"The optimizer goes wrong at this {place.name}.",
        "script": f"TorchScript gives {variable} another value than Python does.",
    }.get(place.kind, "The fault is here.")


def _turns(place: FaultPlace, line: str) -> str:
    """A loop's bound is its count only in `range(n)`."""
    ranges = [call for call in _calls_in(line) if getattr(call.func, "id", "") == "range"]
    bounds = [each for call in ranges for each in call.args]
    if place.kind == "index" and (len(bounds) != 1 or not place.was.isdecimal()):
        return f"with a bound of {place.was} for the example, but should have {place.now} here"
    times = {"1": "once", "2": "twice"}
    was, now = (times.get(each, f"{each} times") for each in (place.was, place.now))
    return f"{was} for the example, but should run {now} here"


def _calls_in(line: str) -> list[ast.Call]:
    tree = parsed(line.removeprefix("el") + " pass" if line.endswith(":") else line)
    return [each for each in ast.walk(tree) if isinstance(each, ast.Call)]


def _expression(line: str, kind: str) -> str:
    """The code that made a Python number of a tensor, where the line has only one such."""
    named = {
        ast.unparse(call.args[0] if name in ("ceil", "floor", "sqrt") and call.args else call)
        for call in _calls_in(line)
        for name in [getattr(call.func, "id", getattr(call.func, "attr", ""))]
        if name in _CALLS.get(kind, ())
    }
    return f"`{clipped(named.pop(), 60)}`" if len(named) == 1 else "a value on this line"


def _nodes_at(
    entry: Entry, whole: Graph, module: str | None, fault: FaultPlace
) -> tuple[tuple[Place, ...], Site | None]:
    """The module's nodes on that line, and the user's own line for the first of them.

    A trace has no node for an `if`. Then the nearest line that follows it will do, or any other.
    A node that holds the baked value comes first, also if a later line uses that value.
    """
    site = fault.site

    def distance(sites: list[Site]) -> tuple[bool, int]:
        lines = (each.line - site.line for each in sites if site and each.file == site.file)
        return min(((gap < 0, abs(gap)) for gap in lines), default=(True, 10**9))

    if module is None and site is None:
        return (), None
    spots = [each for each in entry.nodes if not each[1].kind.startswith("prim::")]
    paths = [module_of(*each, whole) or "" for each in spots]
    outer = module or ""
    while outer and not any(f"{path}.".startswith(f"{outer}.") for path in paths):
        outer = outer.rpartition(".")[0]  # a module that did nothing is not in a trace
    inside = [
        s for s, p in zip(spots, paths, strict=True) if not outer or f"{p}.".startswith(f"{outer}.")
    ]
    if module and outer != module:
        calls = (frame.path for frame, _ in inside if frame.module_path == outer and frame.path)
        if place := next(calls, None):
            return (place,), None
    distances = [distance(frame.sites(node)) for frame, node in inside]
    least = min(distances, default=None)
    nearest = [spot for spot, each in zip(inside, distances, strict=True) if each == least]
    own = own_site(*nearest[0]) if nearest and least == (False, 0) else None
    later = sorted((d, at) for at, d in enumerate(distances) if not d[0])
    holder = next((inside[at] for _, at in later if _innocence(*inside[at], fault) == 0), None)
    nearest.sort(key=lambda spot: _innocence(spot[0], spot[1], fault))
    nearest = [holder] if holder and holder not in nearest else nearest
    return tuple(frame.place(node) for frame, node in nearest[:_MAX_PLACES]), own


def _innocence(frame: Frame, node: Node, fault: FaultPlace) -> int:
    """0 if it holds the value, 1 if it holds a constant that its line does not spell, else 2."""
    found = set()
    for value in node.inputs:
        producer = frame.method.producers.get(value)
        is_a_list = producer is not None and producer.kind == "prim::ListConstruct"
        items = map(frame.method.producers.get, producer.inputs) if producer and is_a_list else ()
        for constant in (item.constant for item in (producer, *items) if item and item.constant):
            # A bare 0 or 1 is mostly a default, such as the alpha of add.
            is_telling = is_a_list or constant.kind == "tensor" or constant.value not in (0, 1)
            if is_telling and constant.kind in ("tensor", "int", "float"):
                found.add(_number(constant.value))
    if fault.kind in (*_CALLS, "index") and fault.was and _number(fault.was) in found:
        return 0
    line = "".join(site.text for site in frame.sites(node)[:1])
    return 1 if found - set(map(_number, re.findall(r"[\d.]+(?:e-?\d+)?", line))) else 2


def _number(value: object) -> str:
    try:
        return f"{float(str(value)):g}"
    except ValueError:  # several numbers, or their checksum
        return str(value)
