"""The JSON that torch.export.save writes, as a Graph. It follows torch/_export/serde/schema.py."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jitviz.graph.arguments import DTYPES
from jitviz.graph.fx import graph_from_steps, kind_of
from jitviz.record.graph import Graph, Site
from jitviz.record.value_summary import ValueSummary

_FRAME = re.compile(r'File "(.+)", line (\d{1,9}), in .*(?:\n {2,}(?!File ")(.*))?')
_IN_TORCH = re.compile(r"(?:^|-packages[/\\])torch[/\\]|^<")
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)|Integer\((-?\d+)\)")
_UNBACKED = re.compile(r"Symbol\('(u|zuf?|zf)\d")
_OPERATION = re.compile(r"(Mul|Add|FloorDiv)\(([^()]*)\)")
_SIGNS = {"Mul": "*", "Add": "+", "FloorDiv": "//"}
_DTYPES = {
    **dict(enumerate((*DTYPES[:12], "bfloat16"), start=1)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"), start=28)),
    **dict(enumerate(("float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"), start=32)),
}
_LAYOUTS = (
    "sparse_coo",
    "sparse_csr",
    "sparse_csc",
    "sparse_bsr",
    "sparse_bsc",
    "_mkldnn",
    "strided",
)
_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
_ENUMS = {
    "as_scalar_type": _DTYPES,
    "as_layout": dict(enumerate(_LAYOUTS, start=1)),
    "as_memory_format": dict(enumerate(_FORMATS, start=1)),
}
_STATE = ("parameter", "buffer", "tensor_constant", "custom_obj")
_MUTATED = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
_ITEMS = {
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
    "as_optional_tensors": "as_optional_tensor",
}
"""For a list, the kind of its items, where that is not its own without the `s`."""
_UNNAMED = ("", "Wrapper", "GraphModule")  # torch's own, around a graph
_MAX_FORMULA = 200


def graph_of(program: Any, file_name: str, checksums: Mapping[str, str]) -> Graph:
    """`checksums` is by an attribute's path. Raises whatever the wrong kind of JSON leads to."""
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    reader = _Reader(graph)
    inputs = [reader.input(*_only(spec), checksums) for spec in signature["input_specs"]]
    nodes, outputs = reader.nodes(), []
    names = {given.get("path", given["name"]): given["name"] for given in inputs}
    for (kind, spec), output in zip(
        map(_only, signature["output_specs"]), graph["outputs"], strict=True
    ):
        if kind in _MUTATED:  # as the program's module does it
            arguments = [["self", names[spec[_MUTATED[kind]]]], ["src", reader.argument(output)]]
            nodes.append({"kind": "aten::copy_", "arguments": arguments, "outputs": []})
        elif kind != "token":
            outputs.append(reader.argument(output))
    inputs = [given for given in inputs if given["about"] != ["token"]]
    name = file_name if reader.class_name in _UNNAMED else reader.class_name
    step = {"graph": {"inputs": inputs, "nodes": nodes, "outputs": outputs}}
    return graph_from_steps(name, "load", [step], frontend="export")


def dense_bytes(tensor: Any) -> int | None:
    """The size of a saved tensor, if its elements lie in order from the start of their file."""
    if not tensor or _size(tensor["storage_offset"]) or tensor["dtype"] not in _DTYPES:
        return None
    elements = 1
    for size, stride in reversed([*zip(tensor["sizes"], tensor["strides"], strict=True)]):
        if size["as_int"] > 1 and stride["as_int"] != elements:
            return None
        elements *= size["as_int"]
    return ValueSummary("tensor", dtype=_DTYPES[tensor["dtype"]], shape=(elements,)).byte_count


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    return next((key, value) for key, value in union.items() if value is not None)


class _Reader:
    def __init__(self, graph: Any) -> None:
        self.class_name = ""
        self._graph = graph
        self._unnamed = itertools.count()

    def input(self, kind: str, spec: Any, checksums: Mapping[str, str]) -> dict[str, Any]:
        if kind == "constant_input":
            default = self.argument(spec["value"])["constant"]
            return {"name": str(spec["name"]), "about": [default[0]], "default": default}
        if kind == "token":
            return {"name": spec["arg"]["name"], "about": ["token"]}
        if kind not in _STATE:
            return self._given(spec["arg"], True)
        path, name = str(spec[f"{kind}_name"]), spec["arg"]["name"]
        about = ["object"] if kind == "custom_obj" else self._about(name, True)
        state = {"path": path, "is_parameter": kind == "parameter"}
        value = {} if kind == "parameter" else {"value": checksums.get(path)}
        return {"name": name, "about": about, **state, **value}

    def nodes(self) -> list[dict[str, Any]]:
        return [self._node(node) for node in self._graph["nodes"]]

    def argument(self, argument: dict[str, Any]) -> Any:
        return self._of_a_kind(*_only(argument))

    def _given(self, argument: dict[str, Any], has_its_flag: bool = False) -> dict[str, Any]:
        name, about = next(
            self._made(argument, has_its_flag), (f"arg{next(self._unnamed)}", ["Any"])
        )
        return {"name": name, "about": about}

    def _node(self, node: Any) -> dict[str, Any]:
        outputs = [made for output in node["outputs"] for made in self._made(output)]
        if node["target"].endswith(".with_effects"):  # its first result is a token
            outputs = [made for output in node["outputs"][1:] for made in self._made(output)]
        class_name, scope = _scope_in(node["metadata"].get("nn_module_stack", ""))
        self.class_name = self.class_name or class_name
        return {
            "kind": kind_of(node["target"]),
            "arguments": [
                (str(each["name"]), self.argument(each["arg"])) for each in node["inputs"]
            ],
            "outputs": outputs,
            "sites": _sites_in(node["metadata"].get("stack_trace", "")[:20_000]),
            "scope": scope,
        }

    def _made(self, argument: Any, has_its_flag: bool = False) -> Iterator[tuple[str, list[Any]]]:
        """The name and the type of each value that an input or a result stands for."""
        kind, value = _only(argument)
        if kind == "as_tensor":
            yield value["name"], self._about(value["name"], has_its_flag)
        elif kind == "as_custom_obj":
            yield value["name"], ["object"]
        elif kind in ("as_sym_int", "as_sym_bool", "as_sym_float") and value.get("as_name"):
            yield value["as_name"], [kind.removeprefix("as_sym_")]
        elif kind == "as_optional_tensor":
            yield from self._made(value)
        elif isinstance(value, list):
            for item in value:
                yield from self._made({_ITEMS.get(kind, kind[:-1]): item})

    def _of_a_kind(self, kind: str, value: Any) -> Any:
        if kind in ("as_tensor", "as_custom_obj"):
            return str(value["name"])
        if kind == "as_optional_tensor":
            return self.argument(value)
        if isinstance(value, list):
            return [self._of_a_kind(_ITEMS.get(kind, kind[:-1]), item) for item in value]
        if kind == "as_string_to_argument":
            return [self.argument(item) for item in value.values()]
        if kind == "as_graph":
            inner = _Reader(value["graph"])
            inputs = [inner._given(given) for given in value["graph"]["inputs"]]
            outputs = [*map(inner.argument, value["graph"]["outputs"])]
            return {"body": {"inputs": inputs, "nodes": inner.nodes(), "outputs": outputs}}
        if kind == "as_operator":
            return {"operator": kind_of(value), "constant": ["object", kind_of(value)]}
        if kind.startswith("as_sym_"):
            return self._symbol(kind.removeprefix("as_"), *_only(value))
        return {"constant": _constant(kind, value)}

    def _symbol(self, table: str, kind: str, value: Any) -> Any:
        """A size that follows from the inputs' shapes is given as its formula."""
        if kind != "as_name":
            return {"constant": _constant(kind, value)}
        known = self._graph[f"{table}_values"].get(value) if table == "sym_int" else None
        if known is None or _UNBACKED.search(str(known.get("as_expr"))):
            return str(value)
        return {"constant": ["object", str(_size(known))]}

    def _about(self, name: str, has_its_flag: bool) -> list[Any]:
        """The file says of every computed value that it needs no grad."""
        about = self._graph["tensor_values"].get(name)
        if about is None:  # a token
            return ["token"]
        flag = bool(about["requires_grad"]) if has_its_flag else None
        sizes = [*map(_size, about["sizes"])]
        return ["Tensor", _DTYPES.get(about["dtype"]), sizes, _device(about["device"]), flag]


def _constant(kind: str, value: Any) -> list[Any]:
    if kind == "as_none":
        return ["none"]
    if kind in _ENUMS:
        return ["object", _ENUMS[kind].get(value, f"{value:d}")]
    if kind == "as_device":
        return ["device", _device(value)]
    if kind == "as_float":
        return ["float", float(value)]
    if kind == "as_complex":
        return ["object", str(complex(float(value["real"]), float(value["imag"])))]
    is_plain = isinstance(value, bool | int | str)
    return [type(value).__name__, value] if is_plain else ["object", kind[3:]]


def _device(device: Any) -> str:
    return str(device["type"]) + ("" if device["index"] is None else f":{device['index']:d}")


def _size(size: dict[str, Any]) -> int | str:
    kind, value = _only(size)
    return int(value) if kind == "as_int" else _formula(value["expr_str"])


@functools.lru_cache(maxsize=1024)
def _formula(expression: str) -> int | str:
    """`2*s77` for `Mul(Integer(2), Symbol('s77', ...))`."""
    if len(expression) > 50 * _MAX_FORMULA:
        return "?"
    text, count = _SYMBOL.sub(lambda found: found[1] or found[2], expression), 1
    while count:
        text, count = _OPERATION.subn(lambda f: f"<{_SIGNS[f[1]].join(f[2].split(', '))}>", text)
    text = text[1:-1] if text.startswith("<") else text
    text = text.replace("<", "(").replace(">", ")").replace("+-", "-")
    return int(text) if text.isdecimal() else text[:_MAX_FORMULA]


@functools.lru_cache(maxsize=1024)
def _sites_in(stack_trace: str) -> tuple[Site, ...]:
    own = (
        Site(file, int(line), text.strip()[:300])
        for file, line, text in _FRAME.findall(stack_trace)[::-1]
        if not _IN_TORCH.search(file)
    )
    return tuple(itertools.islice(own, 6))


@functools.lru_cache(maxsize=1024)
def _scope_in(module_stack: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The root's class, and the modules below it."""
    found, above, root = [], "", ""
    for entry in filter(None, module_stack.split(";")):
        path, kind = [*entry.split(","), "", ""][1:3]
        if not path:
            root = root or kind.rpartition(".")[2]
        elif not path.startswith("_empty_nn_module_stack"):
            found.append((path.removeprefix(f"{above}."), kind.rpartition(".")[2]))
            above = path
    return root, tuple(found)
