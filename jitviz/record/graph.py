"""A compiled model, method by method. Calls stay calls, so like layers share one Method."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jitviz.record.value_summary import ValueSummary

UNREADABLE = "jitviz::unreadable"
"""The kind of the node that stands for a line of text which could not be read."""
BREAK = "jitviz::graph break"
"""The kind of the node between two graphs of one torch.compile, where Python takes over."""
GRAD_MODE = "aten::_set_grad_enabled"
"""In an FX graph, it sets the grad mode. None restores the mode from before."""
START_OF_GRAPH = "jitviz::start of graph"
"""Each graph of a torch.compile call begins with this, and the grad mode that it is for."""
MAX_NODES = 2_000_000
MAX_NESTING = 500
"""Of blocks within blocks."""
CELL_FILE = r"(?:ipykernel_\d+[/\\]|ipython-input-[\d-]*)\d+\.py\b|<ipython-input-[\w-]+>"
"""The file names that Jupyter, Colab and IPython make up for a cell."""
_WRITES_FIRST = re.compile(r"[^(]*\((?:Dict\([^)]*\))?[^, ]*!")


class Site(NamedTuple):
    """A line of source."""

    file: str
    line: int
    text: str = ""
    in_torch: bool = False
    """In a stack, any library counts."""

    def __str__(self) -> str:
        path = self.file.replace("\\", "/")
        name = "notebook cell" if re.search(CELL_FILE, path) else path.rpartition("/")[2]
        return f"{name}:{self.line}"


class Value(NamedTuple):
    name: str
    type: str
    """As Python spells it: `Tensor`, `Optional[int]`, `List[Tensor]`."""
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None
    """A size that is free has its name or its formula, such as `2*s77`, where it has one."""
    device: str | None = None
    annotated_grad: bool | None = None
    """What IR text says of requires_grad. It holds for inputs and attributes, and no further."""

    @property
    def stem(self) -> str:
        """`x`, for `x.3`."""
        return self.name.partition(".")[0]

    @property
    def holds_tensor(self) -> bool:
        return "Tensor" in self.type and not self.type.startswith("__torch__")


class Block(NamedTuple):
    params: tuple[int, ...]
    nodes: tuple[Node, ...]
    returns: tuple[int, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, nested ones too, in the order of their ids."""
        pending = list(reversed(self.nodes))
        while pending:
            node = pending.pop()
            yield node
            for block in reversed(node.blocks):
                pending.extend(reversed(block.nodes))


class Node(NamedTuple):
    """One operation. Inputs and outputs are positions in its method's `values`."""

    id: int
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    blocks: tuple[Block, ...] = ()
    schema: str = ""
    name: str = ""
    """The attribute, method or function that it refers to; the text of an unreadable line."""
    constant: ValueSummary | None = None
    callee: str = ""
    """The key in `Graph.methods` of the function or subgraph that it runs."""
    sites: tuple[Site, ...] = ()
    """Where it was written, innermost first."""
    scope: tuple[tuple[str, str], ...] = ()
    """In a flat graph, the (name, class) of each module that it came from, outermost first."""

    @property
    def writes_first_input(self) -> bool:
        return bool(self.inputs) and _WRITES_FIRST.match(self.schema) is not None


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    values: tuple[Value, ...]
    body: Block
    defaults: Mapping[int, ValueSummary] = field(default_factory=dict)
    """For a method that is called from outside, the values of parameters that are left out."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self.body.walk())

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(node.kind for node in self.nodes)

    @cached_property
    def producers(self) -> Mapping[int, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def tensor_values(self) -> frozenset[int]:
        return frozenset(at for at, value in enumerate(self.values) if value.holds_tensor)

    @cached_property
    def written(self) -> frozenset[int]:
        """The values that some node changes in place."""
        return frozenset(node.inputs[0] for node in self.nodes if node.writes_first_input)


@dataclass(frozen=True, eq=False)
class Module:
    """One instance in the module tree."""

    class_name: str
    children: Mapping[str, int] = field(default_factory=dict)
    """Positions in `Graph.modules`."""
    attributes: Mapping[str, ValueSummary] = field(default_factory=dict)
    """Its parameters, and whatever else its graphs read."""
    parameters: tuple[str, ...] = ()
    methods: Mapping[str, str] = field(default_factory=dict)
    """Keys in `Graph.methods`."""


class Provenance(NamedTuple):
    """How a graph came to be, as far as that was seen."""

    steps: tuple[str, ...] = ()
    """Such as ("trace", "freeze")."""
    source: int | None = None
    """The key in `Run.graphs` of what was frozen or optimized to make it."""
    traced_in_training: bool | None = None
    tracer_warnings: tuple[tuple[Site, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    origin: str
    """script, trace, load, freeze, optimize_for_inference, plan (as it ran), text or unknown."""
    methods: Mapping[str, Method]
    entries: Mapping[str, str]
    """What can be called from outside, as keys in `methods`. The first is the usual one."""
    modules: tuple[Module, ...] = ()
    """The root comes first, and is the first argument of each entry. A function has none."""
    warnings: tuple[str, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)
    frontend: str = ""
    conditions: Mapping[str, str] = field(default_factory=dict)
    """What torch.compile made it for, such as the grad mode. Under others it compiles anew."""

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The names of the attributes that some method sets."""
        nodes = (node for method in self.methods.values() for node in method.nodes)
        return frozenset(node.name for node in nodes if node.kind == "prim::SetAttr")
