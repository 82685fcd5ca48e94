"""What a model is, for someone who was handed its file."""

from __future__ import annotations

from collections import Counter

from jitviz.common.units import counted, listed, size
from jitviz.graph.frames import Frame
from jitviz.record.graph import UNREADABLE, Graph
from jitviz.record.record import Record
from jitviz.record.value_summary import ValueSummary

_MAX_NAMED = 8
_TORCHS_OWN = ("aten", "prim", "quantized", "_quantized", "prepacked", "mkldnn", "cuda", "profiler")


def model_summary(record: Record) -> list[tuple[str, str]]:
    """Rows, for a model that was checked. None for anything else."""
    if record.checked is None or record.checked.graph.origin == "text":
        return []
    graph = record.checked.graph
    parameters, state = _tensors_and_state(graph)
    dtypes = listed(dtype for dtype, _ in Counter(p.dtype for p in parameters).most_common())
    numbers = counted(sum(each.elements for each in parameters), "number")
    weight = size(sum(each.byte_count for each in parameters))
    return [
        ("methods", _first_of([_signature(graph, name) for name in graph.entries], "\n")),
        (
            "parameters",
            f"{numbers} in {counted(len(parameters), 'tensor')}, {weight} of {dtypes}"
            if parameters
            else "none, or frozen into constants",
        ),
        ("state", _first_of(state, ", ")),
        ("custom operators", _first_of(_custom_operators(graph), ", ")),
    ]


def _first_of(names: list[str], gap: str) -> str:
    more = [f"and {len(names) - _MAX_NAMED:,} more"] if names[_MAX_NAMED:] else []
    return gap.join([*names[:_MAX_NAMED], *more]) or "none"


def _signature(graph: Graph, name: str) -> str:
    root = Frame.root(graph, name)
    values, defaults = root.method.values, root.method.defaults
    arguments = (
        f"{values[at].stem}: {values[at].type}" + (f" = {defaults[at]}" if at in defaults else "")
        for at in root.inputs
    )
    returned = ", ".join(values[at].type for at in root.method.body.returns)
    return f"{name}({', '.join(arguments)}) -> {returned}"


def _tensors_and_state(graph: Graph) -> tuple[list[ValueSummary], list[str]]:
    """The parameters, and in words first what a call changes, and then the number of buffers."""
    written = {
        path for name in graph.entries for path in Frame.root(graph, name).state_writes().values()
    }
    parameters: list[ValueSummary] = []
    state, buffers = [], 0
    pending = [("", module) for module in graph.modules[:1]]
    for prefix, module in pending:
        pending += [(f"{prefix}{name}.", graph.modules[at]) for name, at in module.children.items()]
        for name, value in module.attributes.items():
            if prefix + name in written:
                state.append(f"{prefix}{name} ({value if value.kind == 'tensor' else value.kind})")
            elif name in module.parameters:
                parameters += value.tensors()
            else:
                buffers += value.kind == "tensor"
    changing = [f"calls change {state[0]}", *state[1:]] if state else []
    return parameters, [*changing, *([counted(buffers, "other tensor")] if buffers else [])]


def _custom_operators(graph: Graph) -> list[str]:
    kinds = {kind for method in graph.methods.values() for kind in method.kinds} - {UNREADABLE}
    own = {kind for kind in kinds if kind.partition("::")[0] not in _TORCHS_OWN}
    nodes = (node for method in graph.methods.values() for node in method.nodes)
    return sorted(own | {f"{n.name} (Python)" for n in nodes if n.kind == "prim::PythonOp"})
