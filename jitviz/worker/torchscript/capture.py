"""A module or function as plain data: the module tree, and each distinct method once."""

from __future__ import annotations

import collections
import sys
from typing import Any

import torch

from ..checksums import Checksums
from ..describe import describe
from ..jit import compat, units
from ..jit.read_method import MethodReader
from .capture_text import capture_as_text

_FLAT_ORIGINS = ("freeze", "optimize_for_inference", "plan")


class Capture:
    """Reads one compiled thing, maybe more than once. Unchanged methods are not reread."""

    def __init__(self, name: str, origin: str) -> None:
        self._name = name
        self._origin = origin
        self._methods: dict[str, Any] = {}
        self._keys: dict[Any, str] = {}
        self._attributes_read: dict[str, set[str]] = collections.defaultdict(set)
        self._checksums = Checksums()
        self._stacks: dict[Any, Any] = {}

    def read(self, compiled: Any) -> dict[str, Any]:
        """`compiled` is a C++ module, a function or a bare graph."""
        if not compat.HAS_NODE_API:
            return capture_as_text(self._name, self._origin, compiled)
        self._checksums = Checksums()
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 5000)  # a chain of early returns nests a block for each
        try:
            return self._read(compiled)
        finally:
            sys.setrecursionlimit(limit)

    def read_plan(self, graph: Any, function: Any, core: Any) -> dict[str, Any]:
        """An optimized graph, with the state that it reads from its module."""
        plan = self.read(graph)
        if compat.HAS_NODE_API:
            self._note_defaults(plan["entries"]["forward"], function.schema)
        if core is not None and compat.HAS_NODE_API:
            plan["modules"] = self._module_tree(core, with_methods=False)
        return plan

    def _read(self, compiled: Any) -> dict[str, Any]:
        modules = []
        if isinstance(compiled, torch._C.ScriptModule):
            modules = self._module_tree(compiled, with_methods=True)
            names = sorted(modules[0]["methods"], key=_prominence)
            entries = {name: modules[0]["methods"][name] for name in names}
            for name, key in entries.items():
                self._note_defaults(key, compiled._get_method(name).schema)
        elif isinstance(compiled, torch._C.Graph):
            entries = {"forward": self._add("forward", compiled, None, self._is_flat(compiled))}
        else:
            unit = units.python_unit()
            if unit.find_function(compiled.qualified_name) is None:
                unit = None
            entries = {"forward": self._add(compiled.name, compiled.graph, unit, False)}
            self._note_defaults(entries["forward"], compiled.schema)
        return {
            "name": self._name,
            "origin": self._origin,
            "methods": self._reachable(modules, entries),
            "entries": entries,
            "modules": modules,
        }

    def _note_defaults(self, key: str, schema: Any) -> None:
        self._methods[key]["defaults"] = [
            (position, describe(argument.default_value, True))
            for position, argument in enumerate(schema.arguments)
            if argument.has_default_value()
        ]

    def _is_flat(self, graph: Any) -> bool:
        return self._origin in _FLAT_ORIGINS or graph.findNode("prim::CallMethod") is None

    def _module_tree(self, root: Any, with_methods: bool) -> list[dict[str, Any]]:
        cores = [root]
        modules = []
        methods_by_type: dict[str, list[Any]] = collections.defaultdict(list)
        for core in cores:
            children = {}
            for name, child in torch._C.ModuleDict(core).items():
                children[name] = len(cores)
                cores.append(child)
            methods: dict[str, str] = {}
            if with_methods:
                # Types of one name may come from two units, and torch knows which are the same.
                kind = core._type()
                alike = methods_by_type[str(kind)]
                if not any(kind == other for other, _ in alike):
                    alike.append((kind, self._add_methods(core, units.unit_of(kind), core is root)))
                methods = next(found for other, found in alike if kind == other)
            modules.append(
                {"class_name": compat.class_name(core), "children": children, "methods": methods}
            )
        for core, module in zip(cores, modules):
            module.update(self._state(core, module["children"]))
        return modules

    def _add_methods(self, core: Any, unit: Any, is_root: bool) -> dict[str, str]:
        graphs = {name: core._get_method(name).graph for name in core._method_names()}
        return {
            name: self._add(name, graph, unit, is_root and self._is_flat(graph))
            for name, graph in graphs.items()
        }

    def _state(self, core: Any, children: Any) -> dict[str, Any]:
        parameters = dict(torch._C.ParameterDict(core).items())
        held = set(map(id, parameters.values()))  # an RNN has them in a list as well
        read = self._attributes_read[str(core._type())].difference(children)
        attributes = {}
        for name in sorted(read.union(parameters, ["training"])):
            try:
                value = core.getattr(name)
                is_weight = name in parameters
                attributes[name] = (
                    describe(value) if is_weight else self._checksums.describe(value, held)
                )
            except (AttributeError, RuntimeError):  # frozen away, or of a class unknown to Python
                continue
        return {"attributes": attributes, "parameters": list(parameters)}

    def _add(self, name: str, graph: Any, unit: Any, flat: bool) -> str:
        callees = tuple(
            str(next(call.inputs()).type()) for call in graph.findAllNodes("prim::CallFunction")
        )
        identity = name, "" if self._origin == "plan" else _text(graph), callees, id(unit)
        if identity not in self._keys:
            self._keys[identity] = key = str(len(self._keys))
            self._fill(key, name, graph, unit, flat)
        return self._keys[identity]

    def _fill(self, key: str, name: str, graph: Any, unit: Any, flat: bool) -> None:
        calls = []

        def link(node: Any) -> str:
            calls.append(self._callee(node, unit, flat))
            return calls[-1]

        reader = MethodReader(link, flat, self._checksums, self._stacks)
        self._methods[key] = dict(reader.read(name, graph), calls=calls)
        for node in graph.findAllNodes("prim::GetAttr"):
            self._attributes_read[str(node.input().type())].add(node.s("name"))

    def _callee(self, node: Any, unit: Any, flat: bool) -> str:
        if node.kind() != "prim::CallFunction":
            key = str(len(self._keys))
            self._keys[key] = key
            self._fill(key, node.kind().split("::")[1], node.g("Subgraph"), unit, flat)
            return key
        function = next(node.inputs())
        identity = str(function.type()), id(unit)
        if identity not in self._keys:
            graph = units.function_graph(unit, node)
            if graph is None:
                return ""
            self._keys[identity] = key = str(len(self._keys))
            self._fill(key, function.node().s("name"), graph, unit, False)
        return self._keys[identity]

    def _reachable(self, modules: list[Any], entries: dict[str, str]) -> dict[str, Any]:
        pending = [key for module in modules for key in module["methods"].values()]
        pending += entries.values()
        found = {}
        while pending:
            key = pending.pop()
            if key and key not in found:
                found[key] = self._methods[key]
                pending += found[key]["calls"]
        return found


def _prominence(method: str) -> tuple[bool, bool, str]:
    """A scripted RNN has no `forward`, but overloads such as `forward__0`."""
    return not method.startswith("forward"), method.startswith("_"), method


def _text(graph: Any) -> str:
    try:
        return str(graph)
    except UnicodeDecodeError as error:  # torch prints some names as broken UTF-8
        return repr(error.object)
