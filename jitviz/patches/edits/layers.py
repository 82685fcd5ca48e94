"""torch's own layers: what they are built with, and the functions that they stand for."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jitviz.patches.annotations import SeenLayer, Type
from jitviz.patches.edits.spots import Spot, UserCode
from jitviz.patches.source import Edit, argument, is_pure, names_in, nodes_in

# These have no state, and their function takes their arguments in their order, after the inputs.
_STATELESS = re.compile(
    r"(Adaptive(Avg|Max)|Avg)Pool[123]d|(Leaky)?ReLU6?|[CGS]?ELU|SiLU|Mish|GLU|Hard(tanh|swish)"
    r"|Hardsigmoid|(Log)?S(igmoid|oftmax)|Soft(min|plus|sign)|Tanh|Pixel(S|Uns)huffle|(F|Unf)old"
    r"|(MSE|L1|SmoothL1|NLL)Loss|CosineSimilarity|PairwiseDistance|MaxPool[123]d"
)
_NAMED_OTHERWISE = {
    "Upsample": "interpolate",
    "LogSigmoid": "logsigmoid",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy",
    "KLDivLoss": "kl_div",
    "MSELoss": "mse_loss",
    "NLLLoss": "nll_loss",
}
_PADDINGS = {"Zero": "constant", "Reflection": "reflect", "Replication": "replicate"}
_MAX_POOL_ARGUMENTS = 4
"""After these, the layer and the function differ in their order."""
_OF_NUMPY = re.compile(r"\?u?(int|float|bool)(\d+|_)?")


class WrongArgument(NamedTuple):
    spot: Spot
    layer: SeenLayer
    name: str
    found: str
    wanted: str
    edit: Edit


def wrong_arguments(code: UserCode, layers: Iterable[SeenLayer]) -> Iterator[WrongArgument]:
    """Those that are NumPy's numbers, or another kind of number than the layer declares."""
    for layer in layers:
        for spot, call in calls_that_built(code, layer):
            has_self = ast.unparse(call.args[0] if call.args else call) == "self"
            for position, (name, types) in enumerate(layer.arguments.items(), int(has_self)):
                is_in_place = not any(isinstance(given, ast.Starred) for given in call.args)
                value = argument(call, position if is_in_place else len(call.args), name)
                found, wanted = _mismatch(types, layer.declared.get(name, ""))
                if value and found and (text := _converted(spot, value, types, wanted)):
                    edit = spot.source.replace(value, text)
                    yield WrongArgument(spot.at(value), layer, name, found, wanted, edit)


def calls_that_built(code: UserCode, layer: SeenLayer) -> list[tuple[Spot, ast.Call]]:
    source = code.draft.source(layer.file)
    calls = [
        call
        for call in nodes_in(source.tree if source else None, ast.Call)
        if source
        and code.types.line_of(code.draft, source, call.func.end_lineno or 0) == layer.line
    ]
    last_words = {call: ast.unparse(call.func).rpartition(".")[2] for call in calls}
    named = [call for call in calls if last_words[call] in (layer.classes[0], "__init__")]
    # As in `norm_layer(width)`.
    others = [c for c in calls if last_words[c].islower() and isinstance(c.func, ast.Name)]
    found = named or (others if len(others) == 1 else [])
    return [(Spot(code, source, call), call) for call in found if source and source.is_editable]


def _mismatch(types: list[Type], declared: str) -> tuple[str, str]:
    scalars = {part[0] for seen in types for part in (seen[1:] or [seen])}
    for numpy in filter(None, map(_OF_NUMPY.fullmatch, sorted(scalars))):
        return f"NumPy's {numpy[0][1:]}", declared or numpy[1]
    others = sorted(scalars & {"int", "float", "bool"} - {declared})
    is_lossless = declared and others and (declared, others[0]) != ("int", "float")
    return (others[0], declared) if is_lossless else ("", "")


def _converted(spot: Spot, value: ast.expr, types: list[Type], wanted: str) -> str:
    """Empty if it is converted already, or is sometimes no number."""
    code, shapes = spot.source.code(value), {bool(seen[1:]) for seen in types}
    if re.match(rf"{wanted}\(|tuple\(map\(", code) or any(seen[0] == "None" for seen in types):
        return ""
    if isinstance(value, ast.Constant) and isinstance(value.value, int | float):
        text = repr({"int": int, "float": float, "bool": bool}[wanted](value.value))
        return "" if text == ast.unparse(value) else text
    if shapes == {True}:
        return f"tuple(map({wanted}, {code}))"
    return f"{wanted}({code})" if shapes == {False} else ""


def as_a_function(spot: Spot, made: ast.Call) -> list[Edit]:
    """For `nn.AvgPool2d(size)(x)`, also where the layer is first kept in a variable."""
    source, parent = spot.source, spot.source.parent(made)
    uses, edits = [parent] if isinstance(parent, ast.Call) and parent.func is made else [], []
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Name):
        reads = [n for n in nodes_in(spot.function, ast.Name) if n.id == parent.targets[0].id]
        uses = [call for call in nodes_in(spot.function, ast.Call) if call.func in reads]
        last = max((use.lineno for use in uses), default=0)
        between = (n for n in nodes_in(spot.function, ast.Name) if parent.lineno < n.lineno < last)
        changed = {name.id for name in between if isinstance(name.ctx, ast.Store)}
        given = [*made.args, *made.keywords]
        if len(reads) != len(uses) + 1 or changed & names_in(made) or not all(map(is_pure, given)):
            return []
        edits = [source.remove(parent)]
    texts = {use: _call_of(spot, made, use) for use in uses}
    if not uses or not all(texts.values()):
        return []
    return [*edits, *(source.replace(use, text) for use, text in texts.items())]


def _call_of(spot: Spot, made: ast.Call, use: ast.Call) -> str:
    source = spot.source
    owner, _, kind = source.dotted(made.func).rpartition(".")
    given = [source.code(value) for value in (*use.args, *made.args, *made.keywords)]
    padding = re.fullmatch(r"(\w+)Pad([123])d", kind)
    if not owner.startswith("torch.nn") or use.keywords or not use.args:
        return ""
    if padding and padding[1] in (*_PADDINGS, "Constant") and made.args and not made.keywords:
        sizes, rest = made.args[0], given[2:]
        is_one = any(seen[0] == "int" for seen in spot.types_of(sizes))
        text = f"[{given[1]}] * {2 * int(padding[2])}" if is_one else given[1]
        given = [given[0], text, repr(_PADDINGS.get(padding[1], "constant")), *rest]
        return f"{spot.functional}.pad({', '.join(given)})"
    is_known = kind in _NAMED_OTHERWISE or _STATELESS.fullmatch(kind)
    if not is_known or (kind.startswith("MaxPool") and made.args[_MAX_POOL_ARGUMENTS:]):
        return ""
    words = re.sub(r"(?<=[a-z1])(?=[A-Z])(?!LU)", "_", kind).lower()
    return f"{spot.functional}.{_NAMED_OTHERWISE.get(kind, words)}({', '.join(given)})"
