"""Make a Graph of FX graphs that are given as plain data.

    graph      {"inputs": [input], "nodes": [node], "outputs": [argument]}
    input      {"name", "about"}, and perhaps "label" and "default", or for state "path",
               "is_parameter" and "value"
    node       {"kind", "arguments": [[name, argument]], "outputs": [[name, about]]}, and perhaps
               "schema", "sites" and "scope"
    argument   a value's name, a list of arguments, {"constant": summary} or {"body": graph}
    about      the fields of a Value after its name

A step is {"graph": graph}, or {"break": reason, "sites": sites}. With torch.compile it also has
"grad", its mode, and perhaps "moved": the module that it was traced in, and the one that ran it.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jitviz.graph.decoding import known_site, value_summary
from jitviz.record.graph import (
    BREAK,
    GRAD_MODE,
    MAX_NESTING,
    START_OF_GRAPH,
    Block,
    Graph,
    Method,
    Module,
    Node,
    Value,
)
from jitviz.record.value_summary import ValueSummary

_Arguments = list[tuple[str, Any]]
_WRAPS_AN_OPERATOR = ("with_effects", "auto_functionalized", "auto_functionalized_v2")
_SHAPES_OF_LOOPS = {
    "map_impl": ("map", ("xs", "others")),
    "scan": ("scan", ("carried", "xs", "others")),
    "associative_scan": ("associative scan", ("xs", "others")),
    "while_loop": ("", ("carried", "others")),
    "while_loop_stack_output": ("", ("carried", "others")),
}
"""For each, its title and the lists that follow its functions."""


def graph_from_steps(
    name: str, origin: str, steps: Iterable[Mapping[str, Any]], **fields: Any
) -> Graph:
    builder = _Builder()
    for step in steps:
        builder.add_break(step["break"], step["sites"]) if "break" in step else builder.add(step)
    entries = {"forward": "forward"}
    root = Module(name, {}, builder.attributes, tuple(builder.parameters), entries)
    return Graph(name, origin, {"forward": builder.method()}, entries, (root,), **fields)


class _Builder:
    def __init__(self) -> None:
        self.attributes: dict[str, ValueSummary] = {}
        self.parameters: dict[str, None] = {}
        self._values = [Value("self", "Module")]
        self._inputs: list[int] = []
        self._defaults: dict[int, ValueSummary] = {}
        self._nodes: list[Node] = []
        """Of the block that is being built."""
        self._returns: tuple[int, ...] = ()
        self._known: dict[str, int] = {}
        self._ids = itertools.count()
        self._moved: Sequence[str] = ()
        self._depth = 0
        self._shared: dict[Any, Any] = {}
        """Sites and scopes, which most nodes have in common with others."""

    def method(self) -> Method:
        body = Block((0, *self._inputs), tuple(self._nodes), self._returns)
        return Method("forward", tuple(self._values), body, self._defaults)

    def add(self, step: Mapping[str, Any]) -> None:
        graph, self._known, self._moved = step["graph"], {}, step.get("moved", ())
        if self._nodes:
            self.add_break("back in Python", ())
        inputs = [self._input(given) for given in graph["inputs"] if "path" not in given]
        if self._nodes:
            self._nodes[-1] = self._nodes[-1]._replace(outputs=tuple(inputs))
        else:
            self._inputs = inputs
        if "grad" in step:
            self._set_grad_mode(ValueSummary("bool", step["grad"]), START_OF_GRAPH)
        for state in (given for given in graph["inputs"] if "path" in given):
            self._attribute(state)
        self._returns = self._results(graph)

    def add_break(self, reason: str, sites: Any) -> None:
        """Python takes what the last graph gave, and makes the inputs of the next."""
        if not self._nodes or self._nodes[-1].kind != BREAK:
            made = self._value("result", ["Tensor"])
            self._append(BREAK, self._returns, (made,), name=reason, sites=self._sites(sites))
            self._returns = (made,)

    def _input(self, given: Mapping[str, Any]) -> int:
        made = self._known[given["name"]] = self._value(
            given.get("label", given["name"]), given["about"]
        )
        if "default" in given:
            self._defaults[made] = value_summary(given["default"])
        return made

    def _attribute(self, given: Mapping[str, Any]) -> None:
        made, path = self._input(given), self._in_its_module(given["path"])
        _, kind, dtype, shape, device, needs_grad = self._values[made]
        sizes = [size for size in shape or () if isinstance(size, int)]
        fixed = tuple(sizes) if shape is not None and len(sizes) == len(shape) else None
        tensor = ValueSummary("tensor", given.get("value"), (), dtype, fixed, device, needs_grad)
        self.attributes[path] = tensor if kind == "Tensor" else ValueSummary("object", kind)
        if given.get("is_parameter"):
            self.parameters[path] = None
        self._append("prim::GetAttr", (0,), (made,), name=path)

    def _in_its_module(self, path: str) -> str:
        old, new = self._moved or ("", "")
        return new + path[len(old) :] if old and f"{path}.".startswith(f"{old}.") else path

    def _results(self, graph: Mapping[str, Any]) -> tuple[int, ...]:
        for node in graph["nodes"]:
            self._operation(node)
        return tuple(map(self._argument, graph["outputs"]))

    def _operation(self, node: Mapping[str, Any]) -> None:
        kind, arguments = node["kind"], [*map(tuple, node["arguments"])]
        name, schema = kind.partition("::")[2], node.get("schema", "")
        if name in _WRAPS_AN_OPERATOR:
            at = next(at for at, (_, given) in enumerate(arguments) if _operator_in(given))
            kind, arguments, schema = _operator_in(arguments[at][1]), arguments[at + 1 :], ""
        bodies = [given["body"] for _, given in arguments if _is_a_body(given)]
        about = {"sites": self._sites(node.get("sites", ())), "scope": self._scope(node)}
        if bodies and self._higher_order(name, bodies, arguments, node["outputs"], about):
            return
        arguments = [(key, given) for key, given in arguments if not _is_a_body(given)]
        inputs = tuple([self._argument(given) for _, given in arguments])
        number, blocks = next(self._ids), tuple(self._block(body, None) for body in bodies)
        schema = schema or _schema(kind.partition("::")[2], arguments)
        made = Node(number, kind, inputs, self._define(node["outputs"]), blocks, schema)
        self._nodes.append(made._replace(**about))

    def _higher_order(
        self, name: str, bodies: list[Any], arguments: _Arguments, outputs: Any, about: Any
    ) -> bool:
        """False if it is of no known form. Then its functions become blocks of a plain node."""
        last = max(at for at, (_, given) in enumerate(arguments) if _is_a_body(given))
        lists = [given for _, given in arguments[last + 1 :] if isinstance(given, list)]
        if name == "cond" and len(bodies) == 2 and lists:
            test, operands = self._argument(arguments[0][1]), [*map(self._argument, lists[0])]
            number, blocks = next(self._ids), tuple(self._block(b, operands) for b in bodies)
            self._nodes.append(
                Node(number, "prim::If", (test,), self._define(outputs), blocks, **about)
            )
            return True
        if name in _SHAPES_OF_LOOPS and len(lists) == len(_SHAPES_OF_LOOPS[name][1]):
            self._loop(name, bodies, lists, outputs, about)
            return True
        given = [item for _, value in arguments[last + 1 :] for item in _flat(value)]
        wanted = len(bodies[0]["inputs"])
        given = given if len(given) == wanted else [item for item in given if type(item) is str]
        if bodies[1:] or len(given) != wanted or len(bodies[0]["outputs"]) < len(outputs):
            return False
        switches = name == "wrap_with_set_grad_enabled"  # others are such as a checkpoint
        if switches:
            self._set_grad_mode(value_summary(arguments[0][1]["constant"]))
        results = self._inlined(bodies[0], [*map(self._argument, given)])
        if switches:
            self._set_grad_mode(ValueSummary("none"))
        self._known.update(zip((name for name, _ in outputs), results, strict=False))
        return True

    def _loop(
        self, name: str, bodies: list[Any], lists: list[Any], outputs: Any, about: Any
    ) -> None:
        """A prim::Loop carries all: its state, the inputs that it slices, and what it stacks."""
        title, roles = _SHAPES_OF_LOOPS[name]
        given = {role: [*map(self._argument, own)] for role, own in zip(roles, lists, strict=True)}
        state, xs, body = given.get("carried", []), given.get("xs", []), bodies[-1]
        stacked = len(body["outputs"]) - len(state)
        shape = self._values[xs[0]].shape if xs else (sys.maxsize,)
        count = shape[0] if shape and isinstance(shape[0], int) else None
        trips = ValueSummary("object", "each row") if count is None else ValueSummary("int", count)
        inputs = [self._constant(trips), self._constant(ValueSummary("bool", True)), *state, *xs]
        for _ in range(stacked):
            inputs.append(self._value("", ["Any"]))
            self._append("prim::Uninitialized", (), inputs[-1:])
        number, outer, self._nodes = next(self._ids), self._nodes, []
        own = body["inputs"][: len(state) + len(xs)]
        carried = [self._value(item.get("label", item["name"]), item["about"]) for item in own]
        operands = [*carried, *(carried if name == "associative_scan" else ()), *given["others"]]
        goes_on = self._inlined(bodies[0], operands)[0] if bodies[1:] else inputs[1]
        results = self._inlined(body, operands)
        params = (
            self._value("", ["int"]),
            *carried,
            *(self._value("", ["Any"]) for _ in range(stacked)),
        )
        returns = (goes_on, *results[: len(state)], *carried[len(state) :], *results[len(state) :])
        block, self._nodes = Block(params, tuple(self._nodes), returns), outer
        made = self._define(outputs)
        made = (*made[: len(state)], *(self._value("", ["Any"]) for _ in xs), *made[len(state) :])
        self._nodes.append(
            Node(number, "prim::Loop", tuple(inputs), made, (block,), name=title, **about)
        )

    def _block(self, body: Mapping[str, Any], operands: list[int] | None) -> Block:
        outer, self._nodes = self._nodes, []
        params = (
            []
            if operands is not None
            else [self._value(i["name"], i["about"]) for i in body["inputs"]]
        )
        returns = self._inlined(body, params if operands is None else operands)
        block, self._nodes = Block(tuple(params), tuple(self._nodes), returns), outer
        return block

    def _inlined(self, body: Mapping[str, Any], operands: list[int]) -> tuple[int, ...]:
        if self._depth > MAX_NESTING:
            raise ValueError("its functions nest too deeply")
        outer, names = self._known, (given["name"] for given in body["inputs"])
        self._known, self._depth = dict(zip(names, operands, strict=True)), self._depth + 1
        returns = self._results(body)
        self._known, self._depth = outer, self._depth - 1
        return returns

    def _set_grad_mode(self, mode: ValueSummary, kind: str = GRAD_MODE) -> None:
        self._append(kind, (self._constant(mode),), ())

    def _argument(self, given: Any) -> int:
        if isinstance(given, str):
            return self._known[given]
        if isinstance(given, dict):
            return self._constant(value_summary(given["constant"]))
        if not any(isinstance(item, str) for item in _flat(given)):
            return self._constant(_as_a_constant(given))
        items = tuple([self._argument(item) for item in given])
        has_tensors = any(self._values[item].holds_tensor for item in items)
        made = self._value("", ["List[Tensor]" if has_tensors else "List[int]"])
        self._append("prim::ListConstruct", items, (made,))
        return made

    def _constant(self, summary: ValueSummary) -> int:
        made = self._value("", ["Any"])
        self._append("prim::Constant", (), (made,), constant=summary)
        return made

    def _append(
        self, kind: str, inputs: Iterable[int], outputs: Iterable[int], **more: Any
    ) -> None:
        self._nodes.append(Node(next(self._ids), kind, tuple(inputs), tuple(outputs), **more))

    def _define(self, outputs: Any) -> tuple[int, ...]:
        made = tuple([self._value(name, about) for name, about in outputs])
        self._known.update(zip((name for name, _ in outputs), made, strict=True))
        return made

    def _value(self, name: str, about: Sequence[Any]) -> int:
        value = Value(str(name or len(self._values)), *about)
        self._values.append(value if value.shape is None else value._replace(shape=(*value.shape,)))
        return len(self._values) - 1

    def _sites(self, rows: Any) -> Any:
        key = tuple(map(tuple, rows))
        if key not in self._shared:
            self._shared[key] = tuple(map(known_site, key))
        return self._shared[key]

    def _scope(self, node: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
        scope = [(str(name), str(kind)) for name, kind in node.get("scope", ())]
        if scope and self._moved:
            scope[0] = self._in_its_module(scope[0][0]), scope[0][1]
        return tuple(scope)


def _is_a_body(given: Any) -> bool:
    return isinstance(given, dict) and "body" in given


def _operator_in(given: Any) -> str:
    return given.get("operator", "") if isinstance(given, dict) else ""


def _flat(given: Any) -> list[Any]:
    return [leaf for item in given for leaf in _flat(item)] if isinstance(given, list) else [given]


def _as_a_constant(given: Any) -> ValueSummary:
    if isinstance(given, list):
        return ValueSummary("list", len(given), tuple(map(_as_a_constant, given[:16])))
    return value_summary(given.get("constant", ["object", "function"]))


def _schema(name: str, arguments: _Arguments) -> str:
    """Only for the arguments' names, and the mark of an operator that works in place."""
    is_in_place = name.endswith("_") and not name.endswith("__")
    names = ("".join(c for c in key if c.isalnum() or c == "_") for key, _ in arguments)
    declared = (
        f"{'Tensor(a!)' if is_in_place and not at else 'Any'} {key or f'arg{at}'}"
        for at, key in enumerate(names)
    )
    return f"{name}({', '.join(declared)})"


def kind_of(target: str) -> str:
    """`aten::add` for `torch.ops.aten.add.Tensor`, and for `operator.add` too."""
    namespace, _, rest = target.removeprefix("torch.ops.").partition(".")
    if target.startswith("torch.ops.") and rest:
        return f"{namespace}::{rest.partition('.')[0]}"
    return f"aten::{target.rpartition('.')[2] or 'call'}"
