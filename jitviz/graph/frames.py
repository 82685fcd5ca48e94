"""The call tree of a graph. A method is stored once; a Frame is one place where it runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jitviz.errors import JitvizError
from jitviz.record.graph import MAX_NODES, Graph, Method, Node, Site
from jitviz.record.value_summary import ValueSummary

Place = tuple[int, ...]
"""The ids of the calls that lead to a node, then its own."""
OUTPUT: Place = ()
"""The place of what a graph returns."""

MAX_CALL_DEPTH = 1_000


def place_of_input(value: int) -> Place:
    return (-1 - value,)


# Each output is the input at the same position, under another type.
PASS_THROUGH = frozenset(
    {
        "prim::unchecked_cast",
        "prim::unchecked_unwrap_optional",
        "aten::_unwrap_optional",
        "prim::profile",
        "prim::profile_ivalue",
        "prim::TypeCheck",
        "prim::RequiresGradCheck",
        "prim::Guard",
    }
)
CONSTRUCTORS = {"prim::ListConstruct": "list", "prim::TupleConstruct": "tuple"}
UNPACKS = ("prim::ListUnpack", "prim::TupleUnpack")


class Constant(NamedTuple):
    summary: ValueSummary
    is_frozen_attribute: bool = False


class Attribute(NamedTuple):
    path: str
    summary: ValueSummary | None
    module: int | None = None
    """Its position in `Graph.modules`, if the attribute is a module."""


class Result(NamedTuple):
    """A value that is computed, or passed in: then `node` is None."""

    frame: Frame
    node: Node | None
    value: int


Origin = Constant | Attribute | Result


class Frame:
    def __init__(
        self,
        graph: Graph,
        method: Method,
        parent: Frame | None = None,
        call: Node | None = None,
        receiver: Attribute | None = None,
    ) -> None:
        self.graph = graph
        self.method = method
        self.parent = parent
        self.call = call
        self.receiver = receiver
        """The module whose method this is, or in whose method this function was called."""
        self.path: Place = (*parent.path, call.id) if parent and call else ()
        self.path_text: str = f"{parent.path_text}{call.id}." if parent and call else ""
        self._nodes_in_tree: list[int] = parent._nodes_in_tree if parent else [0]
        self._callees: dict[int, Frame | None] = {}
        self._origins: dict[int, Origin] = {}
        self._nodes_in_tree[0] += len(method.nodes)
        if self._nodes_in_tree[0] > MAX_NODES or len(self.path) > MAX_CALL_DEPTH:
            raise JitvizError(
                f"{graph.name} has over {MAX_NODES:,} nodes or {MAX_CALL_DEPTH:,} nested calls. "
                "Look at one of its submodules instead."
            )
        passed = () if call is None else call.inputs[call.kind == "prim::CallFunction" :]
        self.passed = dict(zip(method.body.params, passed, strict=False))
        """For each parameter, the caller's value."""

    @classmethod
    def root(cls, graph: Graph, entry: str | None = None) -> Frame:
        method = graph.methods[graph.entries[entry or next(iter(graph.entries))]]
        return cls(graph, method, receiver=Attribute("", None, 0) if graph.modules else None)

    @property
    def module_path(self) -> str:
        return self.receiver.path if self.receiver else ""

    @property
    def is_module_call(self) -> bool:
        """Whether this frame enters another module than its caller's."""
        return self.parent is not None and self.receiver != self.parent.receiver

    @property
    def inputs(self) -> tuple[int, ...]:
        """A root frame's parameters, without `self`."""
        params = self.method.body.params
        has_self = params and (
            self.graph.modules or self.method.values[params[0]].type.startswith("__torch__")
        )
        return params[1:] if has_self else params

    def place(self, node: Node) -> Place:
        return (*self.path, node.id)

    def module_of(self, node: Node | None) -> str:
        """The path of the module that a node is in, or that it remembers in a flat graph."""
        names = (name for name, _ in (node.scope if node else ()))
        return ".".join(filter(None, [self.module_path, *names]))

    def callee(self, node: Node) -> Frame | None:
        if not node.callee and node.kind != "prim::CallMethod":
            return None
        if node.id not in self._callees:
            self._callees[node.id] = self._enter(node)
        return self._callees[node.id]

    def at(self, place: Place) -> tuple[Frame, Node]:
        """The node at a place below this frame, with its own frame."""
        node = self.method.nodes[place[0]]
        callee = self.callee(node) if place[1:] else None
        return callee.at(place[1:]) if callee else (self, node)

    def walk(self) -> Iterator[tuple[Frame, Node]]:
        """Every node of the call tree, as if all calls were inlined."""
        pending = [(self, iter(self.method.nodes))]
        while pending:
            frame, nodes = pending[-1]
            for node in nodes:
                yield frame, node
                if callee := frame.callee(node):
                    pending.append((callee, iter(callee.method.nodes)))
                    break
            else:
                pending.pop()

    def state_writes(self) -> dict[Spot, str]:
        """The nodes that change an attribute, each with its path.

        Those in torch's own layers are left out, since they depend on the training mode.
        """
        return {
            (frame, node): ".".join(filter(None, [owner.path, node.name]))
            for frame, node in self.walk()
            if node.kind == "prim::SetAttr" or node.writes_first_input
            if isinstance(owner := frame.origin(node.inputs[0]), Attribute)
            if not any(site.in_torch for site in node.sites[:1])
        }

    def sites(self, node: Node) -> list[Site]:
        """Where a node was written, and the calls that led to it, innermost first."""
        found = list(node.sites)
        frame = self
        while frame.parent and frame.call:
            found += frame.call.sites
            frame = frame.parent
        return list(dict.fromkeys(found))

    def origin(self, value: int) -> Origin:
        """Where a value comes from, seen through calls and casts."""
        if value not in self._origins:
            self._origins[value] = self._trace_back(value)
        return self._origins[value]

    def _enter(self, node: Node) -> Frame | None:
        if node.callee:
            method = self.graph.methods.get(node.callee)
            return Frame(self.graph, method, self, node, self.receiver) if method else None
        receiver = self.origin(node.inputs[0]) if node.inputs else None
        if not isinstance(receiver, Attribute) or receiver.module is None:
            return None
        key = self.graph.modules[receiver.module].methods.get(node.name)
        return Frame(self.graph, self.graph.methods[key], self, node, receiver) if key else None

    def _trace_back(self, value: int) -> Origin:
        node = self.method.producers.get(value)
        if node is None:
            if self.parent and value in self.passed:
                return self.parent.origin(self.passed[value])
            if not self.parent and value in self.method.body.params and value not in self.inputs:
                return self.receiver or Attribute("", None)
            return Result(self, None, value)
        position = node.outputs.index(value)
        if node.constant is not None:
            return Constant(node.constant, self.method.values[value].name.startswith("self."))
        if node.kind == "prim::GetAttr" and node.inputs:
            owner = self.origin(node.inputs[0])
            if isinstance(owner, Attribute):
                return self._attribute(owner, node.name)
        elif node.kind in PASS_THROUGH and position < len(node.inputs):
            return self.origin(node.inputs[position])
        elif node.kind in CONSTRUCTORS and not self._may_change(node):
            items = [self.origin(each) for each in node.inputs]
            data = tuple(item.summary for item in items if isinstance(item, Constant))
            if len(data) == len(items):
                return Constant(ValueSummary(CONSTRUCTORS[node.kind], len(data), data))
        elif node.kind != "prim::fork" and (callee := self.callee(node)):
            returns = callee.method.body.returns
            if position < len(returns):
                return callee.origin(returns[position])
        return Result(self, node, value)

    def _may_change(self, node: Node) -> bool:
        """Whether a list may be filled after it is made."""
        is_empty_list = node.kind == "prim::ListConstruct" and not node.inputs
        holds_tensors = self.method.values[node.outputs[0]].holds_tensor
        return (is_empty_list and holds_tensors) or node.outputs[0] in self.method.written

    def _attribute(self, owner: Attribute, name: str) -> Attribute:
        path = f"{owner.path}.{name}" if owner.path else name
        if owner.module is None:
            return Attribute(path, None)
        module = self.graph.modules[owner.module]
        return Attribute(path, module.attributes.get(name), module.children.get(name))


Spot = tuple[Frame, Node]
