"""Read IR text, from torch 1.0 to today, as people paste it.

The structure comes from the `block0(...)`, `->` and `return` lines and never from indentation, so
a paste that lost its layout still reads. A line that cannot be read becomes an opaque node.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from jitviz.common.source_text import with_plain_punctuation
from jitviz.common.units import counted, size
from jitviz.errors import JitvizError
from jitviz.facts.torchscript import FRONTEND
from jitviz.frontends.torchscript.dialect.text_values import (
    python_type,
    read_constant,
    read_string,
    read_value,
)
from jitviz.graph.dialect import MAX_TEXT
from jitviz.graph.notebook_cells import in_its_cell
from jitviz.graph.schema import closing, schema_arguments
from jitviz.record.graph import (
    MAX_NESTING,
    MAX_NODES,
    UNREADABLE,
    Block,
    Graph,
    Method,
    Node,
    Site,
    Value,
)

SchemaSource = Callable[[str], Sequence[str]]


_MARGIN = re.compile(r"^(?:[\s>\ufeff]|\[(?:DUMP|UPDATE|DEBUG) [^\]]*\])*")
_HEADER = re.compile(r"(?:^with (\S+) = |(?<![\w.]))graph\((?=\s*(?:%|\)|$))")
_NAME = r"%([^\s,()]+)"
_DEFINITION = re.compile(rf"(?<![^\s,()]){_NAME} : ")  # from a word's start only, to stay linear
_OPERATION = re.compile(r"(?:^| )= (\^?[\w.]+(?:::[\w.]+)?)")
_SOURCE = re.compile(r"(.*):([0-9]{1,9}):[0-9]+")
_SCOPE = re.compile(r", scope: (\S+)")


def looks_like_ir(text: str) -> bool:
    return any(_HEADER.search(line) or _is_node(line) for line in _lines(text))


def parse_text(text: str, schemas: SchemaSource, name: str = "pasted graph") -> Graph:
    """Each graph in the text becomes an entry, so that a before and after can be compared."""
    if len(text) > MAX_TEXT or text.count("\n") > MAX_NODES:
        raise JitvizError(
            f"The IR text is over {size(MAX_TEXT)} or {counted(MAX_NODES, 'line')}. "
            "Open the saved model instead."
        )
    methods: dict[str, Method] = {}
    entries: dict[str, str] = {}
    warnings: list[str] = []
    for subgraph, lines in _sections(text):
        if not subgraph:
            entry = f"graph {len(entries) + 1}" if entries else "forward"
            entries[entry] = entry
        prefix = f"{len(entries)}/"
        reader = _Reader(schemas, prefix)
        key = prefix + subgraph if subgraph else entry
        methods[key] = reader.read(re.sub(r"^.*::|_[0-9]+$", "", subgraph) or key, lines)
        warnings += reader.warnings
    if not entries:
        raise JitvizError(
            "There is no TorchScript IR in this text. Paste what print(model.graph) prints: "
            "it starts with 'graph(%'."
        )
    called = {node.callee for method in methods.values() for node in method.nodes if node.callee}
    if missing := called - methods.keys():
        warnings.append(
            f"The text is cut short: it lacks {counted(len(missing), 'subgraph')}, "
            "which torch prints after the graph."
        )
    return Graph(
        name,
        "text",
        methods,
        entries,
        warnings=tuple(dict.fromkeys(warnings)),
        frontend=FRONTEND.name,
    )


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        line = line if line.isascii() else with_plain_punctuation(line.replace("\u00a0", " "))
        yield _MARGIN.sub("", line, count=1).rstrip()


def _is_node(line: str) -> bool:
    return line.startswith(("%", "= ")) and bool(re.search(r"(?:^| )= (\^|\w+::)", line))


def _sections(text: str) -> Iterator[tuple[str, list[str]]]:
    """The lines of each graph, under its name if it is a subgraph. Prose is left out."""
    name, lines = "", None
    for line in _lines(text):
        header = None if _is_node(line) else _HEADER.search(line)
        if header or line.startswith(("```", "~~~")):
            if lines:
                yield name, lines
            name, lines = (header[1] or "", [line[header.end() - 1 :]]) if header else ("", None)
        elif lines is None and _is_node(line):
            name, lines = "", ["", line]
        elif lines is not None and line:
            lines.append(line)
            if re.match(r"return \(", line):
                yield name, lines
                lines = None
    if lines:
        yield name, lines


@dataclass
class _OpenBlock:
    params: list[int]
    nodes: list[Node] = field(default_factory=list)


class _Reader:
    def __init__(self, schemas: SchemaSource, subgraph_prefix: str) -> None:
        self.warnings: list[str] = []
        self._schemas = schemas
        self._subgraph_prefix = subgraph_prefix
        self._values: list[Value] = []
        self._positions: dict[str, int] = {}
        self._open: list[_OpenBlock] = []
        self._node_count = 0
        self._unreadable = 0

    def read(self, name: str, lines: list[str]) -> Method:
        body_start = self._read_header(lines)
        returned = lines[-1].startswith("return (") and ")" in lines[-1]
        body = lines[body_start : -1 if lines[-1].startswith("return") else None]
        if not returned:
            self.warnings.append("The text is cut short. It is drawn as far as it goes.")
            while body and not re.match(r"[%=}]|->|block[0-9]", body[-1]):
                body.pop()  # prose after the cut
        for line in body:
            self._read_line(line)
        while len(self._open) > 1:
            self._close_block(())
            self._add_a_lost_arm()
        self._add_a_lost_arm()
        if self._unreadable:
            self.warnings.append(f"{counted(self._unreadable, 'line')} could not be read.")
        returns = self._uses(lines[-1]) if returned else ()
        root = self._open[0]
        block = Block(tuple(root.params), tuple(root.nodes), returns)
        return Method(name, tuple(self._values), block)

    def _read_header(self, lines: list[str]) -> int:
        if not lines[0]:
            self.warnings.append("The text starts in the middle of a graph.")
        end = 1
        while end < len(lines) and lines[end].startswith("%") and not _is_node(lines[end]):
            end += 1
        header = " ".join(lines[:end])
        self._open.append(_OpenBlock(self._define_all(header[1 : closing(header, 0)])))
        return end

    def _read_line(self, line: str) -> None:
        block = re.match(r"block[0-9]+(?=\()", line)
        if block and self._open[-1].nodes:
            if len(self._open) > MAX_NESTING:
                raise JitvizError(f"The IR text nests more than {MAX_NESTING} blocks deep.")
            params = line[block.end() + 1 : closing(line, block.end())]
            self._open.append(_OpenBlock(self._define_all(params)))
        elif line.startswith("->"):
            if len(self._open) > 1:
                self._close_block(self._uses(line))
        elif line != "}" and not block:
            self._open[-1].nodes.append(self._node(line))
            self._node_count += 1

    def _add_a_lost_arm(self) -> None:
        """An If with one block would be drawn as a branch that can go only that way."""
        last = next(iter(self._open[-1].nodes[-1:]), None)
        if last and last.kind == "prim::If" and len(last.blocks) == 1:
            self._open.append(_OpenBlock([]))
            self._close_block(())

    def _close_block(self, returns: tuple[int, ...]) -> None:
        done = self._open.pop()
        nodes = self._open[-1].nodes
        block = Block(tuple(done.params), tuple(done.nodes), returns)
        nodes[-1] = nodes[-1]._replace(blocks=(*nodes[-1].blocks, block))

    def _node(self, line: str) -> Node:
        operation = _OPERATION.search(line) if _is_node(line) else None
        if operation is None:
            return self._opaque(line, line.partition(" = ")[0] if line.startswith("%") else "")
        kind, start = operation[1], operation.end()
        attributes = ""
        if line[start : start + 1] == "[" or kind.startswith("^"):
            end = closing(line, start)
            attributes, start = line[start + 1 : end], end + 1
        end = closing(line, start)
        if line[start : start + 1] != "(" or end == len(line):
            return self._opaque(line, line[: operation.start()])
        inputs = self._uses(line[start:end])
        outputs = tuple(self._define_all(line[: operation.start()]))
        source = _SOURCE.fullmatch(line[end:].partition(" # ")[2])
        scope = _SCOPE.search(line, end)
        node = Node(
            self._node_count,
            kind,
            inputs,
            outputs,
            sites=(_site(source[1], int(source[2])),) if source else (),
            scope=_read_scope(scope[1]) if scope else (),
        )
        return self._with_meaning(node, attributes)

    def _with_meaning(self, node: Node, attributes: str) -> Node:
        if node.kind.startswith("^"):
            return node._replace(kind="prim::PythonOp", name=node.kind[1:])
        if node.kind in ("prim::Constant", "prim::None", "prim::Undefined") and node.outputs:
            constant = read_constant(attributes, self._values[node.outputs[0]])
            return node._replace(kind="prim::Constant", constant=constant)
        if group := re.fullmatch(r"(\w+::\w*(?:Group|Graph|fork))_[0-9]+", node.kind):
            return node._replace(kind=group[1], callee=self._subgraph_prefix + node.kind)
        if named := re.match(r'name=("(?:[^"\\]|\\.)*")', attributes):
            return node._replace(name=read_string(named[1]))
        return node._replace(schema=self._best_schema(node))

    def _best_schema(self, node: Node) -> str:
        """The overload that fits best. Operators have gained arguments, so a prefix will do."""
        given = [self._values[position].type for position in node.inputs]

        def misfit(text: str) -> tuple[int, int]:
            wanted = [argument.type for argument in schema_arguments(text)]
            wrong = sum(not _fits(*pair) for pair in zip(given, wanted, strict=False))
            return wrong, len(wanted) - len(given)

        long_enough = [
            text for text in self._schemas(node.kind) if misfit(text)[1] >= 0 or "...)" in text
        ]
        best = min(long_enough, key=misfit, default="")
        return best if best and misfit(best)[0] <= len(given) // 4 else ""

    def _opaque(self, line: str, definitions: str) -> Node:
        self._unreadable += 1
        names = re.findall(_NAME, line[len(definitions) :])
        inputs = tuple(self._positions[name] for name in names if name in self._positions)
        outputs = tuple(self._define_all(definitions))
        return Node(self._node_count, UNREADABLE, inputs, outputs, name=line[:200])

    def _define_all(self, text: str) -> list[int]:
        parts = _DEFINITION.split(text)[1:]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        types = ((name, kind.partition("%")[0].strip(" ,")) for name, kind in pairs)
        return [self._define(read_value(name, kind)) for name, kind in types]

    def _define(self, value: Value) -> int:
        self._positions[value.name] = len(self._values)
        self._values.append(value)
        return len(self._values) - 1

    def _uses(self, text: str) -> tuple[int, ...]:
        for name in (names := re.findall(_NAME, text)):
            if name not in self._positions:  # defined in a part that was not pasted
                self._open[0].params.append(self._define(Value(name, "Any")))
                self.warnings.append("Values that the text never defines are drawn as inputs.")
        return tuple(self._positions[name] for name in names)


def _site(file: str, line: int) -> Site:
    return in_its_cell(Site(file, line, "", "/torch/" in file))


def _read_scope(text: str) -> tuple[tuple[str, str], ...]:
    """`Net/Conv2d[conv1]` in the first releases, `__module.a/__module.a.b` later."""
    if not text.startswith("__module"):
        steps = re.findall(r"(?<![^/\[\]])([^/\[\]]+)\[([^/\[\]]+)\]", text)
        return tuple((name, class_name) for class_name, name in steps)
    paths = [part.removeprefix("__module") for part in text.split("/") if part != "__module"]
    outers = ["", *paths]
    return tuple((path[len(outer) + 1 :], "") for outer, path in zip(outers, paths, strict=False))


_ENUMS = r"\b(SymInt|ScalarType|Layout|MemoryFormat|QScheme|DeviceIndex)\b"


def _fits(given: str, wanted: str) -> bool:
    wanted = python_type(re.sub(_ENUMS, "int", wanted))
    if given == "NoneType":
        return wanted.startswith("Optional") or wanted in ("Tensor", "NoneType", "t1", "t2")
    given, wanted = (re.sub(r"Optional\[(.*?)\]", r"\1", kind) for kind in (given, wanted))
    if wanted == "number":
        return given in ("int", "float", "bool", "complex", "number")
    if re.search(r"\bt[0-9]?\b|\btVal\b", wanted):
        return given.startswith(wanted.partition("[")[0]) or "[" not in wanted
    return given == wanted or "Any" in (given, wanted) or (given, wanted) == ("int", "bool")
