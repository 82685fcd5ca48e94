"""Single numbers from Python's or NumPy's generator, which compiled code cannot draw from."""

from __future__ import annotations

import ast

from jitviz.patches.candidates import Candidate
from jitviz.patches.edits.class_edits import as_float
from jitviz.patches.edits.spots import Spot

_UNIT = "float(torch.rand(1))"
_UNIFORM = "float(torch.empty(1).uniform_({}, {}))"
_NORMAL = "float(torch.empty(1).normal_({}, {}))"
_BELOW = "int(torch.randint({}, [1]))"
_BETWEEN = "int(torch.randint({}, {}, [1]))"
# By the function, and the number of its arguments.
_IN_TORCH = {
    ("random.random", 0): _UNIT,
    ("random.uniform", 2): _UNIFORM,
    ("random.gauss", 2): _NORMAL,
    ("random.randrange", 1): _BELOW,
    ("random.randrange", 2): _BETWEEN,
    ("random.randint", 2): "int(torch.randint({}, {} + 1, [1]))",
    ("numpy.random.random", 0): _UNIT,
    ("numpy.random.rand", 0): _UNIT,
    ("numpy.random.uniform", 0): _UNIT,
    ("numpy.random.uniform", 2): _UNIFORM,
    ("numpy.random.normal", 2): _NORMAL,
    ("numpy.random.randint", 1): _BELOW,
    ("numpy.random.randint", 2): _BETWEEN,
}


def drawn_by_torch(spot: Spot, call: ast.Call) -> Candidate | None:
    source = spot.source
    form = _IN_TORCH.get((source.dotted(call.func), len(call.args)))
    if form is None or call.keywords:
        return None
    wants_floats = form in (_UNIFORM, _NORMAL)
    given = (as_float(spot, e).text if wants_floats else source.operand(e) for e in call.args)
    text = form.format(*given)
    return spot.cause(
        f"{spot.at(call.func).code} draws from a generator that compiled code cannot use.",
        f"Draw from torch's: `{text}`.",
        [source.replace(call, text)],
        cost="The numbers now follow torch.manual_seed, so a seed gives other ones than before.",
        changes_outputs=True,
    )
