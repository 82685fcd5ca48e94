"""An error inside one of torch's layers, followed to the line that built the layer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jitviz.frontends.torchscript.edits.problem import Problem, Spot
from jitviz.patches.annotations import SeenLayer
from jitviz.patches.candidates import Candidate
from jitviz.patches.edits import layers
from jitviz.patches.edits.class_edits import above_the_top
from jitviz.patches.source import argument

_POOL = '''\
class {name}(torch.nn.Module):
    """{layer}({size}), in a form that TorchScript takes."""

    def forward(self, x):
        return {function}(x, [{sizes}])'''


def at_the_constructor(problem: Problem) -> list[Candidate]:
    inner = [place for place in problem.places[:1] if not place.source.is_editable]
    named = {place.owner.name for place in problem.places if place.owner and inner}
    named |= set(re.findall(r"in attribute '(\w+)\.", problem.said))

    def is_meant(layer: SeenLayer) -> bool:
        return not named.isdisjoint(layer.classes)

    wrong = [*layers.wrong_arguments(problem, filter(is_meant, problem.types.layers))]
    mentioned = [found for found in wrong if re.search(rf"\b{found.name}\b", problem.said)]
    causes = [
        Spot(problem, found.spot.source, found.spot.node).cause(
            f"{found.layer.classes[0]} is given {found.found} for `{found.name}`, and its compiled "
            f"code wants {found.wanted}.",
            f"Write `{found.edit.text}`.",
            [found.edit],
            is_safe=True,
        )
        for found in (wrong if "numpy" in problem.said else mentioned or wrong)
    ]
    pools = (layer for layer in problem.types.layers if is_meant(layer))
    return [*causes, *(cause for layer in pools for cause in _pool_with_none(problem, layer))]


def _pool_with_none(problem: Problem, layer: SeenLayer) -> Iterator[Candidate]:
    kind = re.fullmatch(r"Adaptive(Avg|Max)Pool([123])d", layer.classes[0])
    for found, call in layers.calls_that_built(problem, layer) if kind else ():
        spot, size = Spot(problem, found.source, call), argument(call, 0, "output_size")
        given = [ast.unparse(part) for part in getattr(size, "elts", ())]
        if not kind or not size or "None" not in given:
            continue
        source, edits = spot.source, []
        if (
            all(part == "None" or part.isdigit() for part in given)
            and len(call.args + call.keywords) == 1
        ):
            name = f"{kind[1]}PoolTo{'x'.join(given).replace('None', 'Same')}"
            sizes = (
                f"x.size({at - len(given)})" if part == "None" else part
                for at, part in enumerate(given)
            )
            code = _POOL.format(
                name=name,
                layer=layer.classes[0],
                size=ast.unparse(size),
                function=f"{spot.functional}.adaptive_{kind[1].lower()}_pool{kind[2]}d",
                sizes=", ".join(sizes),
            )
            edits = [source.replace(call, f"{name}()")]
            edits += [] if f"class {name}(" in source.text else [above_the_top(spot, code)]
        yield spot.cause(
            f"{layer.classes[0]} is given None as a size, and its compiled code wants ints.",
            "Pool to the input's own size on that axis.",
            edits,
            is_safe=True,
        )
