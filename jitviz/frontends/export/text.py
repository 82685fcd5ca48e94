"""Read FX graphs as people paste them: as nodes, as a table, or as Python, perhaps from a log.

Nothing in the text is evaluated. Each form is first brought to the same rows.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitviz.common.source_text import with_plain_punctuation
from jitviz.common.units import counted, size
from jitviz.errors import JitvizError
from jitviz.graph.dialect import MAX_TEXT
from jitviz.graph.fx import graph_from_steps, kind_of
from jitviz.graph.schema import schema_arguments
from jitviz.record.graph import MAX_NODES, UNREADABLE, Graph

_MARGIN = re.compile(
    r"^(?:[\s>\ufeff]|\[rank\d+\]:|[VIWED]\d{4} [\d:.]+ \d+ \S+\]|\[[\d!/_]+\]|\[__\w+\]"
    r"|\[\d{4}-[^\]]{0,30}\]|[\w.]{1,80}: \[(?:DEBUG|INFO|WARNING)\]|#(?= +%))*"
)
_OPS = "placeholder|get_attr|call_function|call_method|call_module"
_NODE = re.compile(
    rf"%(\w+) : (.{{0,400}}?)\[(?:num_|#)users=\d+\] = ({_OPS})\[target=(.*?)\](\(.*)?$"
)
_ROW = re.compile(rf"({_OPS}|output) +(\w+) +(<.*?>|\S+) +(\(.*\)) +(\{{.*\}})$")
_ASSIGNMENT = re.compile(r'(\w+)(?: ?: ("[^"]*"|[\w.\[\], ]{1,80}))? = (.+)')
_CODE = re.compile(r'= torch\.ops\.|; +\w+ = (?:\w+ = )*None$|^\w+: "\w+\[')
_SITE = re.compile(r"# File: (.+?):(\d{1,9})(?: in \S+)?, code: (.*)")
_STATE = re.compile(
    r"(\w+): ([A-Z_]+) target='(.*?)'"
    r"|InputKind\.(\w+): \d+>, arg=\w+\(name='(\w+)'\), target='(.*?)'"
)
_TYPE = re.compile(r'"(?:(b|[fiuc]|bf)(\d+)\w*\[([^\]]*)\](?:\[[^\]]*\]([\w:]+))?|(Sym)\()')
_DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}
_TOKENS = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|<class [^>]*>|[()\[\]{},]""")
_SIGNS = dict(
    pair.split(":")
    for pair in re.findall(
        r"\S+",
        "+:add -:sub *:mul /:truediv //:floordiv %:mod **:pow @:matmul ==:eq !=:ne <:lt <=:le >:gt "
        ">=:ge &:and_ |:or_ ^:xor",
    )
)
_MAX_DEPTH = 40


class _Row(NamedTuple):
    name: str
    op: str
    target: str
    arguments: list[str]
    """A keyword has the form `name=value`."""
    annotation: str = ""
    site: tuple[Any, ...] = ()


@dataclass
class _Section:
    name: str = ""
    """That of its class, by which another graph calls it."""
    rows: list[_Row] = field(default_factory=list)
    returns: str | None = None


def looks_like_fx(text: str) -> bool:
    return any(_NODE.match(t) or _ROW.match(t) or _CODE.search(t) for t in _lines(text))


def parse_text(text: str, schemas_of: Callable[[str], Sequence[str]], name: str) -> Graph:
    """Each graph in the text becomes an entry, so that a before and after can be compared."""
    if len(text) > MAX_TEXT or text.count("\n") > MAX_NODES:
        raise JitvizError(f"The FX text is over {size(MAX_TEXT)}. Open the saved program instead.")
    sections = [section for section in _sections(text) if section.rows]
    reader = _Reader(sections, text, schemas_of)
    called = {row.target for section in sections for row in section.rows if row.op == "get_attr"}
    roots = [section for section in sections if section.name not in called]
    try:
        graphs = [graph_from_steps(name, "text", [{"graph": reader.graph(s)}]) for s in roots]
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError) as error:
        raise JitvizError("This FX text is damaged. Paste it again, whole.") from error
    if not graphs:
        raise JitvizError("There is no FX graph in this text. Paste what print(program) prints.")
    names = ["forward", *(f"graph {number + 1}" for number in range(1, len(graphs)))]
    entries, root = {entry: entry for entry in names}, graphs[0].modules[0]
    attributes = {path: value for g in graphs for path, value in g.modules[0].attributes.items()}
    return dataclasses.replace(
        graphs[0],
        methods={
            entry: graph.methods["forward"] for entry, graph in zip(names, graphs, strict=True)
        },
        entries=entries,
        modules=(dataclasses.replace(root, attributes=attributes, methods=entries),),
        warnings=reader.warnings,
        frontend="export",
    )


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        line = line if line.isascii() else with_plain_punctuation(line.replace("\u00a0", " "))
        yield _MARGIN.sub("", re.sub(r"\x1b\[[\d;]*m", "", line), count=1).rstrip()


def _sections(text: str) -> Iterator[_Section]:
    section, class_name, header = _Section(), "", ""
    site: tuple[Any, ...] = ()
    for line in _lines(text):
        if header or line.startswith("def forward("):  # it may run over several lines
            header += f" {line}"
            if re.search(r"\)(?: -> .*)?:$", header):
                yield section
                section, class_name, header, site = (
                    _Section(class_name, _inputs(header)),
                    "",
                    "",
                    (),
                )
        elif line.startswith(("graph():", "opcode ")):
            yield section
            section = _Section()
        elif named := re.match(r"class (\S+?)\(", line):
            class_name = named[1]
        elif found := _SITE.match(line):
            site = (found[1], int(found[2]), found[3].strip()[:300], "/torch/" in found[1])
        elif (returned := _returned(line)) is not None:
            section.returns = returned
            yield section
            section = _Section()
        elif row := _row_of(line, bool(section.rows)):
            section.rows.append(row._replace(site=site))
    yield section


def _inputs(header: str) -> list[_Row]:
    given = (re.match(r"(\w+)(?: ?: (.*))?", part) for part in _split(_inside(header))[1:])
    return [_Row(found[1], "placeholder", "", [], found[2] or "") for found in given if found]


def _returned(line: str) -> str | None:
    row = _ROW.match(line)
    if row and row[1] == "output":
        return row[4]
    return line.removeprefix("return ") if line.startswith("return ") else None


def _row_of(line: str, is_in_a_graph: bool) -> _Row | None:
    if node := _NODE.match(line):
        parts = dict(part.partition(" = ")[::2] for part in _split(_inside(node[5] or "")))
        arguments = _arguments(parts.get("args", ""), parts.get("kwargs", ""))
        return _Row(node[1], node[3], _target(node[4]), arguments, node[2])
    if row := _ROW.match(line):
        return _Row(row[2], row[1], _target(row[3]), _arguments(row[4], row[5]))
    code = re.sub(r"; +(?:\w+ = )+None$", "", line)
    if (not is_in_a_graph and not _CODE.search(line)) or "= self._guards_fn(" in line:
        return None
    if written := re.match(r"(\w+)\[(.*)\] = ([^;]+)", code):
        return _Row("setitem", "call_function", "setitem", [*written.groups()])
    if assigned := _ASSIGNMENT.fullmatch(code):
        op, target, arguments = _expression(assigned[3])
        return _Row(assigned[1], op, target, arguments, assigned[2] or "")
    if updated := re.match(r"(\w+) (\S{1,2})= ([^;]+); +(\w+)(?: ?: (\".*\"))? = \1$", code):
        name = f"i{_SIGNS.get(updated[2], '')}"
        return _Row(updated[4], "call_function", name, [updated[1], updated[3]], updated[5] or "")
    return _Row("", UNREADABLE, line[:200], []) if line.startswith("%") else None


def _target(text: str) -> str:
    """A table has `aten.add.Tensor` and `<built-in function add>`."""
    named = re.match(r"<(?:built-in \w+|function) (?:[\w.<>]+\.)?(\w+)", text)
    is_an_overload = re.fullmatch(r"(?!torch\.)\w+\.\w+\.(default|[A-Z]\w*|int|dim\w*|dtype)", text)
    return named[1] if named else f"torch.ops.{text}" if is_an_overload else text


def _arguments(args: str, kwargs: str) -> list[str]:
    named = (part.partition(": ") for part in _split(_inside(kwargs)))
    return [*_split(_inside(args)), *(f"{key.strip(chr(39))}={value}" for key, _, value in named)]


def _expression(code: str) -> tuple[str, str, list[str]]:
    if called := re.fullmatch(r"([\w.]+)\((.*)\)", code):
        return "call", called[1], _split(called[2])
    if indexed := re.fullmatch(r"(\w+)\[(.*)\]", code):
        return "call_function", "getitem", [indexed[1], indexed[2]]
    if (binary := re.fullmatch(r"(\S+) (\S{1,2}) (\S+)", code)) and binary[2] in _SIGNS:
        return "call_function", _SIGNS[binary[2]], [binary[1], binary[3]]
    if unary := re.fullmatch(r"([-~])(\w+)", code):
        return "call_function", {"-": "neg", "~": "invert"}[unary[1]], [unary[2]]
    if code.startswith("self."):
        return "get_attr", code.removeprefix("self."), []
    if read := re.fullmatch(r"(\w+)\.(\w+)", code):
        return "call_method", read[2], [read[1]]
    return ("alias", code, []) if code.isidentifier() else (UNREADABLE, code[:200], [])


def _inside(text: str) -> str:
    """What is between its first bracket and its last."""
    found = re.search(r"[(\[{](.*)[)\]}]", text)
    return found[1] if found else ""


def _split(text: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for token in _TOKENS.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            parts.append(text[start : token.start()])
            start = token.end()
    return [part.strip() for part in [*parts, text[start:]] if part.strip()]


class _Reader:
    def __init__(
        self, sections: list[_Section], text: str, schemas_of: Callable[[str], Sequence[str]]
    ) -> None:
        self._bodies = {section.name: section for section in sections if section.name}
        self._schemas_of = schemas_of
        self._state = {m[1] or m[5]: (m[2] or m[4], m[3] or m[6]) for m in _STATE.finditer(text)}
        self._unreadable = self._depth = 0
        self._warnings: dict[str, None] = {}

    @property
    def warnings(self) -> tuple[str, ...]:
        count = self._unreadable
        return (
            *self._warnings,
            *([f"{counted(count, 'line')} could not be read."] if count else ()),
        )

    def graph(self, section: _Section, is_a_body: bool = False) -> dict[str, Any]:
        graph: dict[str, Any] = {"inputs": [], "nodes": []}
        known: dict[str, Any] = {}
        picks = _picks_in(section.rows)
        for row in section.rows:
            if row.op == "get_attr" and row.target in self._bodies and self._depth < _MAX_DEPTH:
                self._depth += 1
                known[row.name] = {"body": self.graph(self._bodies[row.target], True)}
                self._depth -= 1
            elif row.op in ("placeholder", "get_attr"):
                graph["inputs"].append(self._input(row, is_a_body))
                known[row.name] = row.name
            elif row.op == "alias":
                known[row.name] = self._argument(row.target, known, graph)
            elif row.name not in known:  # or it only picks a result
                graph["nodes"].append(self._node(row, picks.get(row.name), known, graph))
        if section.returns is None:
            self._warnings["The text is cut short. It is drawn as far as it goes."] = None
        returned = re.sub(
            r"^pytree\.tree_unflatten\((.*), self\._out_spec\)$", r"\1", section.returns or "()"
        )
        outputs = self._argument(returned, known, graph)
        while isinstance(outputs, list) and len(outputs) == 1 and isinstance(outputs[0], list):
            outputs = outputs[0]
        return graph | {"outputs": outputs if isinstance(outputs, list) else [outputs]}

    def _input(self, row: _Row, is_a_body: bool) -> dict[str, Any]:
        """A text does not say which parameters require grad."""
        kind, path = self._state.get(row.name, ("", row.target if row.op == "get_attr" else ""))
        lifted = re.fullmatch(r"([pbc])_(.+)|[lL]_self_(.*?(parameters|buffers)_.+)_", row.name)
        if lifted and not path:
            kind = "PARAMETER" if lifted[1] == "p" or lifted[4] == "parameters" else ""
            path = lifted[2] or re.sub(r"(^|_)(modules|parameters|buffers)_", ".", lifted[3])
        state = {"path": path.lstrip("."), "is_parameter": kind == "PARAMETER"}
        label = re.sub(r"^L_(.+)_$", r"\1", row.name)
        given = {"name": row.name, "label": label, "about": _about(row.annotation)}
        return given | (state if path and not is_a_body else {})

    def _node(
        self, row: _Row, picks: dict[int, _Row] | None, known: dict[str, Any], graph: Any
    ) -> dict[str, Any]:
        target, texts, scope = row.target, row.arguments, []
        owner, _, method = target.rpartition(".")
        if row.op == "call" and owner in known:
            target, texts = method, [owner, *texts]
        elif row.op == "call_module" or (row.op == "call" and target.startswith("self.")):
            target, scope = "forward", [(target.removeprefix("self."), "")]
        self._unreadable += row.op == UNREADABLE
        kind = UNREADABLE if row.op == UNREADABLE else kind_of(target)
        pairs = [re.fullmatch(r"(?s)(?:(\w+) ?= ?(?!=))?(.*)", text) for text in texts]
        names = self._names(kind, sum(not pair[1] for pair in pairs if pair))
        arguments = [
            (pair[1] or "".join(names[at : at + 1]), self._argument(pair[2], known, graph))
            for at, pair in enumerate(pairs)
            if pair
        ]
        outputs = [(row.name, _about(row.annotation, kind))]
        if picks:
            rows = [picks.get(at) for at in range(max(picks) + 1)]
            outputs = [(r.name, _about(r.annotation)) if r else ("", ["Tensor"]) for r in rows]
            outputs = outputs[1:] if kind.endswith("::with_effects") else outputs
            known.update({pick.name: {"constant": ["none"]} for pick in picks.values()})
        known.update({name: name for name, _ in outputs})
        known[row.name] = [name for name, _ in outputs if name] if picks else row.name
        sites = [row.site] if row.site else []
        about = {"sites": sites, "scope": scope}
        return {"kind": kind, "arguments": arguments, "outputs": outputs, **about}

    def _names(self, kind: str, count: int) -> list[str]:
        overloads = map(schema_arguments, self._schemas_of(kind) if kind != UNREADABLE else ())
        fitting = (arguments for arguments in overloads if len(arguments) >= count)
        return [argument.name for argument in next(fitting, ())]

    def _argument(self, text: str, known: dict[str, Any], graph: Any, depth: int = 0) -> Any:
        name = text.removeprefix("%")
        if name in known:
            return known[name]
        if text.startswith("%") and name.isidentifier():
            self._warnings["Values that the text never defines are drawn as inputs."] = None
            graph["inputs"].append({"name": name, "about": ["Tensor"]})
            return known.setdefault(name, name)
        if text[:1] in "([" and text[-1:] in ")]" and text and depth < _MAX_DEPTH:
            return [self._argument(item, known, graph, depth + 1) for item in _split(text[1:-1])]
        if (target := _target(text)).startswith("torch.ops."):
            return {"operator": kind_of(target), "constant": ["object", kind_of(target)]}
        return {"constant": _constant(text)}


def _picks_in(rows: list[_Row]) -> dict[str, dict[int, _Row]]:
    """For each node with several results, the rows that only pick one of them."""
    is_annotated = any(row.annotation.startswith('"') for row in rows)
    tuples = {
        row.name
        for row in rows
        if row.op.startswith("call") and not row.annotation.strip()
        if is_annotated or row.target.startswith("torch.ops.")
    }
    found: dict[str, dict[int, _Row]] = {}
    for row in (row for row in rows if row.target.endswith("getitem") and row.arguments[1:]):
        whole, index = row.arguments[0].removeprefix("%"), row.arguments[1]
        if whole in tuples and re.fullmatch(r"[0-9]{1,4}", index):
            found.setdefault(whole, {}).setdefault(int(index), row)
    return found


def _about(annotation: str, kind: str = "") -> list[Any]:
    typed = _TYPE.search(annotation)
    if not typed:
        is_none = re.search(r"::(_assert|sym_|setitem|_set_grad)", kind)
        return ["number" if is_none else "Tensor"]
    if typed[5]:
        return ["int"]
    sizes = [int(part) if re.fullmatch(r"[0-9]{1,18}", part) else part for part in _split(typed[3])]
    return ["Tensor", "bool" if typed[1] == "b" else _DTYPES[typed[1]] + typed[2], sizes, typed[4]]


def _constant(text: str) -> list[Any]:
    if text in ("None", "True", "False"):
        return ["none"] if text == "None" else ["bool", text == "True"]
    if re.fullmatch(r"-?[0-9]{1,20}", text):
        return ["int", int(text)]
    if re.fullmatch(r"-?([0-9]+\.[0-9]*(e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+|inf)", text):
        return ["float", float(text)]
    if device := re.fullmatch(
        r"device\(type='(\w+)'(?:, index=(\d+))?\)|(cpu|cuda(?::\d+)?)", text
    ):
        return ["device", device[3] or ":".join(filter(None, device.group(1, 2)))]
    if re.fullmatch(r"'.*'|\".*\"", text):
        return ["str", text[1:-1][:200]]
    return ["object", text.removeprefix("torch.")[:200]]
