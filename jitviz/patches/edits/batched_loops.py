"""A Python loop over the rows of some tensors, as one call that takes any number of rows."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import Edit, argument, assignments_to, names_in, nodes_in

_PRIVATE = "torch._higher_order_ops.{} is a prototype, which a later torch may change."
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Yield)


class _NotBatched(Exception):
    pass


def batched(spot: Spot) -> Iterator[Candidate]:
    """For the loop or comprehension of that statement. vmap comes first, since it has no loop."""
    loops = [spot.statement, *(node for node in spot.header if isinstance(node, ast.ListComp))]
    for loop in (node for node in loops if isinstance(node, ast.For | ast.ListComp)):
        for way in ("vmap", "map", "scan"):
            try:
                edits = _Loop(spot, loop).edits(way)
            except _NotBatched:
                continue
            cost = "" if way == "vmap" else _PRIVATE.format(way)
            yield Candidate(reason=f"{way} in place of the loop", edits=edits, cost=cost)


class _Loop:
    def __init__(self, spot: Spot, loop: ast.For | ast.ListComp) -> None:
        self._spot, self._source, self._loop = spot, spot.source, loop
        header = loop if isinstance(loop, ast.For) else loop.generators[0]
        has_more = loop.orelse if isinstance(loop, ast.For) else loop.generators[1:]
        is_left = any(isinstance(node, _JUMPS) for node in ast.walk(loop))
        if has_more or is_left or getattr(header, "ifs", None):
            raise _NotBatched
        self._index = ""
        self._rows: dict[str, str] = {}
        """The name of one row, by the code of its tensor."""
        self._changing = names_in(loop, ast.Store)
        self._read_header(header.target, header.iter)

    def edits(self, way: str) -> list[Edit]:
        if isinstance(self._loop, ast.For):
            return self._of_a_block(self._loop, way)
        if way == "scan":
            raise _NotBatched
        row = self._code(self._loop.elt)
        names, tensors = ", ".join(self._rows.values()), ", ".join(self._rows)
        if way == "vmap":
            text = f"torch.vmap(lambda {names}: {row})({tensors})"
        elif len(self._rows) == 1:
            text = f"torch._higher_order_ops.map(lambda {names}: {row}, {tensors})"
        else:
            function = f"lambda rows: (lambda {names}: {row})(*rows)"
            text = f"torch._higher_order_ops.map({function}, ({tensors}))"
        match self._source.parent(self._loop):
            case ast.Assign(targets=[ast.Name(id=name)]):
                return [self._source.replace(self._loop, text), *self._at_its_uses(name)]
        return [self._joined(self._loop, text)]

    def _read_header(self, target: ast.expr, items: ast.expr) -> None:
        match target, items:
            case ast.Name(), ast.Call(
                func=ast.Name(id="range"), args=[_] | [ast.Constant(value=0), _]
            ):
                self._index = target.id
            case ast.Tuple(elts=[ast.Name(id=index), row]), ast.Call(
                func=ast.Name(id="enumerate"), args=[inner]
            ):
                self._index = index
                self._read_header(row, inner)
            case ast.Tuple(elts=rows), ast.Call(func=ast.Name(id="zip"), args=tensors):
                for row, tensor in zip(rows, tensors, strict=False):
                    self._read_header(row, tensor)
            case ast.Name(id=name), _:
                whole = re.sub(r"\.unbind\((dim=)?0?\)$", "", self._source.code(items))
                self._rows[whole] = name
            case _:
                raise _NotBatched

    def _code(self, node: ast.AST) -> str:
        """With a row in place of each `tensor[index]`. The index may have no other use."""
        text = self._source.rewritten(node, self._as_a_row)
        if not self._rows and not isinstance(self._loop, ast.For):
            raise _NotBatched
        return text

    def _as_a_row(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name) and node.id == self._index:
            raise _NotBatched
        if not isinstance(node, ast.Subscript):
            return None
        first, *rest = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        keeps_its_axis = ast.unparse(first) == f"{self._index}:{self._index} + 1"
        if ast.unparse(first) != self._index and not keeps_its_axis:
            return None
        if names_in(node.value) & self._changing or isinstance(node.ctx, ast.Store):
            raise _NotBatched
        tensor = self._source.code(node.value)
        wish = re.findall(r"[A-Za-z_]\w*", tensor)[-1] + "_row"
        row = self._rows.setdefault(tensor, self._source.new_name(wish, self._spot.function))
        others = [self._source.rewritten(part, self._as_a_row) for part in rest]
        others = ["None", *others] if keeps_its_axis else others
        return row if {*others} <= {":", "..."} else f"{row}[{', '.join(others)}]"

    def _of_a_block(self, loop: ast.For, way: str) -> list[Edit]:
        source, function = self._source, self._spot.function
        lines, afterwards = [], []
        results: list[str] = []
        edits: list[Edit] = []
        carried: list[str] = []
        written = names_in(loop.target)
        for statement in loop.body:
            name = source.new_name(f"result_{len(results) + 1}" if results else "result", function)
            if collected := self._collected(statement, name, edits):
                read: ast.AST = collected[0]
                lines.append(f"{name} = {self._code(read)}")
                results.append(name)
                afterwards.append(collected[1])
            else:
                read = statement
                text = source.indent_of(statement) + self._code(statement)
                lines.append(textwrap.dedent(text))
            updated = (names_in(node.target) for node in nodes_in(read, ast.AugAssign))
            reads = names_in(read, ast.Load).union(*updated)
            carried += sorted(reads & self._changing - written - {*carried})
            written |= names_in(read, ast.Store)
        if not self._rows or not (results or carried) or bool(carried) != (way == "scan"):
            raise _NotBatched
        if self._is_read_later(written - {*carried}):
            raise _NotBatched
        call = self._call(way, lines, results, carried)
        return [source.instead_of(loop, "\n".join([call, *afterwards])), *edits]

    def _call(self, way: str, lines: list[str], results: list[str], carried: list[str]) -> str:
        name = self._source.new_name("step" if carried else "one_row", self._spot.function)
        rows, tensors, made = map(", ".join, (self._rows.values(), self._rows, results))
        if way == "vmap":
            given, returned, call = rows, made, f"{made} = torch.vmap({name})({tensors})"
        elif way == "map":
            given, returned, lines = "rows", made, [f"[{rows}] = rows", *lines]
            call = f"{made} = torch._higher_order_ops.map({name}, [{tensors}])"
        else:
            state = ", ".join(carried)
            given, lines = "state, rows", [f"[{state}], [{rows}] = state, rows", *lines]
            copies = ", ".join(f"{result}.clone()" for result in results)  # no output may alias
            returned = f"[{state}], [{copies}]"
            call = f"[{state}], [{made}] = "
            call += f"torch._higher_order_ops.scan({name}, [{state}], [{tensors}])"
        body = textwrap.indent("\n".join([*lines, f"return {returned}"]), "    ")
        return f"def {name}({given}):\n{body}\n\n{call}"

    def _collected(
        self, statement: ast.stmt, name: str, edits: list[Edit]
    ) -> tuple[ast.expr, str] | None:
        """What that statement keeps of a turn, and the line that does so for all turns at once."""
        source = self._source
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=items), "append"), args=[value])):
                starts = assignments_to(items, self._spot.function)
                empty = [s for s in starts if s.value and ast.unparse(s.value) in ("[]", "list()")]
                if len(empty) != 1 or empty[0] not in source.block_of(self._spot.statement):
                    raise _NotBatched
                edits += [source.remove(empty[0]), *self._at_its_uses(items)]
                return value, f"{items} = {name}"
            case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=tensor), slice=index)]):
                first, *rest = index.elts if isinstance(index, ast.Tuple) else [index]
                if ast.unparse(first) != self._index or self._is_read_in_the_loop(tensor):
                    raise _NotBatched
                place = ", ".join([":", *map(self._code, rest)])
                return statement.value, f"{tensor}[{place}] = {name}"
            case (
                ast.AugAssign(ast.Name(id=total), ast.Add(), value)
                | ast.Assign(value=ast.BinOp(ast.Name(id=total), ast.Add(), value))
            ) if names_in(statement, ast.Store) == {total} and self._is_only_summed(
                total, statement
            ):
                return value, f"{total} = {total} + {name}.sum(0)"
        return None

    def _is_only_summed(self, total: str, statement: ast.stmt) -> bool:
        uses = (node for node in nodes_in(self._loop, ast.Name) if node.id == total)
        return all(self._source.is_within(use, statement) for use in uses)

    def _is_read_in_the_loop(self, name: str) -> bool:
        return sum(node.id == name for node in nodes_in(self._loop, ast.Name)) > 1

    def _later(self) -> list[ast.Name]:
        end = self._spot.statement.end_lineno or 0
        return [node for node in nodes_in(self._spot.function, ast.Name) if node.lineno > end]

    def _is_read_later(self, names: set[str]) -> bool:
        firsts = {node.id: node for node in reversed(self._later()) if node.id in names}
        return any(isinstance(node.ctx, ast.Load) for node in firsts.values())

    def _at_its_uses(self, name: str) -> list[Edit]:
        """The list is a tensor now. It is followed until its name is given to something else."""
        uses = [node for node in self._later() if node.id == name]
        end = min((n.lineno for n in uses if isinstance(n.ctx, ast.Store)), default=None)
        reads = (n for n in uses if isinstance(n.ctx, ast.Load) and n.lineno <= (end or n.lineno))
        return [self._joined(read, name) for read in reads]

    def _joined(self, items: ast.expr, stacked: str) -> Edit:
        call = self._source.parent(items)
        if not isinstance(call, ast.Call):
            raise _NotBatched
        name, axis = self._source.dotted(call.func), argument(call, 1, "dim", "axis")
        at = self._source.code(axis) if axis else "0"
        forms = {
            "torch.stack": stacked if at == "0" else f"{stacked}.movedim(0, {at})",
            "torch.cat": f"{stacked}.flatten(0, 1)" if at == "0" else "",
            "sum": f"{stacked}.sum(0)",
        }
        if not forms.get(name):
            raise _NotBatched
        return self._source.replace(call, forms[name])
