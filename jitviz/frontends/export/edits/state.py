"""Edits of what a model keeps between calls, and of what it assumes of a tensor's values."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import initial_values
from jitviz.patches.edits.spots import Spot, UserCode
from jitviz.patches.source import nodes_in, own_attribute

_SUGGESTED = re.compile(r"^\s*\d\. (torch\._check\(.+\))$", re.MULTILINE)
_ALWAYS_FOR_A_SIZE = re.compile(r">= 0\)$|\(0 <= |<= .*(shape|size)|(shape|size).* >= ")


def as_buffers(code: UserCode) -> Iterator[Candidate]:
    """A program keeps a buffer's new value for its next call, and no plain attribute's."""
    edits, names = [], []
    for spot in code.all_nodes(ast.ClassDef):
        methods = (m for m in nodes_in(spot.owner, ast.FunctionDef) if m.name != "__init__")
        ran = (m for m in methods if spot.at(m).seen.lines)
        stores = (a for m in ran for a in nodes_in(m, ast.Attribute) if type(a.ctx) is ast.Store)
        for name in dict.fromkeys(filter(None, map(own_attribute, stores))):
            kinds = {seen[0] for seen in code.types.of_attribute(spot.owner, name)}
            for value in (
                initial_values(spot, name) if kinds in ({"Tensor"}, {"int"}, {"float"}) else ()
            ):
                text = spot.source.code(value)
                dtype = ", dtype=torch.float64" if kinds == {"float"} else ""
                text = text if kinds == {"Tensor"} else f"torch.tensor({text}{dtype})"
                line = f'self.register_buffer("{name}", {text}, persistent=False)'
                edits.append(spot.source.replace(spot.at(value).statement, line))
                names.append(name)
    yield Candidate(reason=f"{', '.join(names)} as a buffer", edits=edits)


def without_constant_folding(code: UserCode) -> Iterator[Candidate]:
    for spot, call in code.calls_named(r".*\.aoti_compile_and_package"):
        given = (k.value for k in call.keywords if k.arg == "inductor_configs")
        options = "".join(f"**{spot.source.operand(value)}, " for value in given)
        value = f'{{{options}"joint_graph_constant_folding": False}}'
        yield Candidate(
            reason="no constant folding",
            edits=[spot.source.with_keyword(call, "inductor_configs", value)],
        )


def with_checks(spot: Spot, said: str) -> Iterator[Candidate]:
    """torch suggests a test and its opposite. Only one that holds for any valid size is taken."""
    for check in filter(_ALWAYS_FOR_A_SIZE.search, _SUGGESTED.findall(said)):
        if spot.source.without_elif(spot.statement) is spot.statement:
            yield Candidate(
                reason=check,
                edits=[spot.source.before(spot.statement, check)],
                cost=f"The model now raises unless {check.removeprefix('torch._check(')[:-1]}.",
            )
