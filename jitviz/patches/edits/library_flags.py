"""The fault lies in a package, but an argument of the user's call decides whether it is reached."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.data_flow import reads_an_inputs_values
from jitviz.patches.edits.spots import Spot, UserCode
from jitviz.patches.source import argument, names_in, nodes_in, parameters_of
from jitviz.record.graph import Site

_MAX_FLAGS = 3


def other_flags(code: UserCode, stack: Sequence[Site]) -> Iterator[Candidate]:
    """`stack` is innermost first, and has the frames of packages too."""
    spots = list(filter(None, map(code.at, stack)))
    own = next((at for at, spot in enumerate(spots) if spot.source.is_editable), 0)
    inner = [spot for spot in spots[:own] if spot.function]
    callee = next((spot.function for spot in reversed(inner) if _flags_of(spot.function)), None)
    call = _call_in(spots[own]) if callee else None
    if callee is None or call is None:
        return
    flags, spot = _flags_of(callee), spots[own]
    deciding = [name for place in inner for name in _deciding(place) if name in flags]
    others = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    for name in list(dict.fromkeys(deciding))[:_MAX_FLAGS]:
        position, default = flags[name]
        # True often promises something of another argument, which a later input may not keep.
        values = (False,) if reads_an_inputs_values(spot, others) else (True, False)
        for value in values if not argument(call, position, name) else ():
            if value is not default:
                edit = spot.source.with_keyword(call, name, str(value))
                yield Candidate(reason=f"{name}={value}", edits=[edit])


def _flags_of(function: ast.FunctionDef | None) -> dict[str, tuple[int, object]]:
    """Each with its position and its default."""
    return {
        arg.arg: (position, default.value)
        for position, (arg, default) in enumerate(parameters_of(function) if function else ())
        if isinstance(default, ast.Constant)
        if isinstance(default.value, bool) or "bool" in ast.unparse(arg.annotation or default)
    }


def _deciding(spot: Spot) -> list[str]:
    """The names in the tests around that line, innermost first."""
    branches = (node for node in spot.source.ancestors(spot.node) if isinstance(node, ast.If))
    return [name for branch in branches for name in sorted(names_in(branch.test))]


def _call_in(spot: Spot) -> ast.Call | None:
    """The outermost call on that line that may be a module's."""
    calls = (call for call in nodes_in(spot.statement, ast.Call) if call in spot.header)
    return next((c for c in calls if ast.unparse(c.func).startswith("self.") and c.args), None)
