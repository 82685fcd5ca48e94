"""Try a trace on inputs unlike its example, and see that a model survives saving and loading."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import time
from typing import Any, Iterator

import torch

from .. import modes, variations
from ..callee import Callee, Invocation
from ..copies import outcome_of, skeleton
from ..describe import describe
from ..locating import nodes, passes, traces
from ..locating.python_values import Subject
from ..torchscript import compat
from .lineages import Lineage, Lineages, Moment
from .twins import SavedTwin, Twin

_MAX_MODELS = 6
_MAX_LOCATED = 3
_MAX_SAVED_BYTES = 2**29


def table(
    lineages: Lineages, called: dict[Callee, tuple[Invocation, Any]], folder: str
) -> Iterator[dict[str, Any]]:
    """`called` has each callable's first call, with its surroundings.

    A trace's inputs are left in `folder`, for a later run in which it has become a script.
    """
    for model in _final_models(lineages, {callee.model for callee in called}):
        lineage = lineages.by_model[model]
        calls = {callee.method: first for callee, first in called.items() if callee.model is model}
        is_a_trace = lineage.stages[0][0] == "trace" or bool(getattr(lineage.twin, "varied", None))
        for method in lineage.examples or calls or ["forward"]:
            call, surroundings = calls.get(method) or (None, modes.Surroundings())
            inputs = (call.args, call.kwargs) if call else lineage.examples.get(method)
            name = hashlib.sha256(f"{model.name}.{method}".encode()).hexdigest()[:16]
            path = folder and os.path.join(folder, f"varied-{name}.pt")
            was_a_trace = not is_a_trace and os.path.exists(path)
            with contextlib.suppress(Exception):  # inputs of any type, or a full disk
                if was_a_trace and inputs is None:
                    inputs = torch.load(path)
                elif is_a_trace and path and not os.path.exists(path):
                    torch.save(inputs, path)
            if inputs is None:
                continue
            about = {"callable": call.callee.name if call else model.name, "graph": model.key}
            with surroundings.again():
                for row in _varied(lineage, method, inputs) if is_a_trace or was_a_trace else ():
                    yield dict(row, method=method, **about)
                if isinstance(lineage.twin, Twin) and (is_a_trace or lineage.stages[1:]):
                    yield dict(_reloaded(lineage, method, inputs), method=method, **about)


def _final_models(lineages: Lineages, called: set[Any]) -> list[Any]:
    """Those that were called first, then the latest. None that was only a step to another."""
    models = list(lineages.by_model)[::-1]
    steps = {m.provenance.get("source") for m in models if m.provenance.get("source") != m.key}
    final = [model for model in models if model in called or model.key not in steps]
    return sorted(final, key=lambda model: model not in called)[:_MAX_MODELS]


def _varied(lineage: Lineage, method: str, inputs: Any) -> Iterator[dict[str, Any]]:
    """A row of the table for each variation. One that eager refuses gets none."""
    traced, twin = lineage.stages[0][1], lineage.twin
    can_locate = nodes.IS_POSSIBLE and method in lineage.examples
    function, start = nodes.runnable(traced, method), Moment(lineage)
    give_up, located = time.perf_counter() + variations.BUDGET_SECONDS, 0
    for variation in variations.variations_of(inputs):
        row = {"kind": variation.kind, "label": variation.label}
        is_known = not isinstance(twin, SavedTwin) or variation.label in twin.varied
        if time.perf_counter() > give_up or not is_known:
            yield dict(row, verdict="not tried")
            continue
        args, kwargs = variation.of(inputs)
        start.restore()
        for buffer, first_value in lineage.buffers:
            buffer.data.copy_(first_value)
        with variations.like_a_trace(), modes.applied(nodes.UNOPTIMIZED):
            if isinstance(twin, SavedTwin):
                expected = twin.varied[variation.label]
            else:
                own = Twin(lineage.as_built, is_trace=lineage.stages[0][0] == "trace")
                own.take_state_of(traced)
                subject = Subject(skeleton(own.eager), method, args, kwargs)
                expected = outcome_of(own.function(method), args, kwargs)
            if _is_refused(expected):
                continue
            got = outcome_of(function, args, kwargs)
        row.update(_verdict(lineage, got, expected))
        row["inputs"] = ", ".join(map(_spelled, (*args, *kwargs.values())))[:200]
        is_wrong = row["verdict"] in ("differs", "raises")
        if is_wrong and can_locate and located < _MAX_LOCATED:
            began = time.perf_counter()
            example = Subject(lineage.as_built, method, *lineage.examples[method])
            place = traces.locate(traced, example, subject, got.get("result"))
            give_up += time.perf_counter() - began
            located += 1
            if place is traces.NOT_BAKED:
                row.update(verdict="not comparable", detail="a new trace differs from eager too")
            else:
                yield dict(row, place=place)
                if variation.kind == "example":
                    return  # then all would differ
                continue
        yield row
        if is_wrong and variation.kind == "example":
            return


def _reloaded(lineage: Lineage, method: str, inputs: Any) -> dict[str, Any]:
    """The table's row for saving the model and loading it again."""
    row: dict[str, Any] = {"kind": "reload", "label": "saved and loaded"}
    first, (stage, model) = lineage.stages[0][1], lineage.stages[-1]
    weights = first.state_dict().values() if isinstance(first, torch.nn.Module) else ()
    if sum(each.numel() * 4 for each in weights if torch.is_tensor(each)) > _MAX_SAVED_BYTES:
        return dict(row, verdict="not tried")
    row.update(_after_reloading(lineage, model, method, inputs))
    if row["verdict"] in ("differs", "raises") and len(lineage.stages) > 1:

        def goes_wrong(frozen: Any) -> bool:
            return _after_reloading(lineage, frozen, method, inputs)["verdict"] != "equal"

        row["place"] = passes.in_freezing(first, method, stage, goes_wrong)
    return row


def _after_reloading(lineage: Lineage, model: Any, method: str, inputs: Any) -> dict[str, str]:
    def load_and_call(*args: Any, **kwargs: Any) -> Any:
        loaded = compat.jit("load")(io.BytesIO(model.save_to_buffer()))
        return getattr(loaded, method)(*args, **kwargs)

    with modes.applied(nodes.UNOPTIMIZED):
        got = outcome_of(load_and_call, *inputs)
        expected = outcome_of(nodes.runnable(model, method), *inputs)
    if "result" not in expected:
        return {"verdict": "not comparable", "detail": "it raises before it is saved"}
    return _verdict(lineage, got, expected)


def _is_refused(expected: dict[str, Any]) -> bool:
    """Also where it gives NaN, since the model is then not meant for such inputs."""
    values = (leaf["values"] for leaf in expected.get("result", ()))
    return "result" not in expected or any(torch.is_tensor(v) and (v != v).any() for v in values)


def _verdict(lineage: Lineage, got: dict[str, Any], expected: dict[str, Any]) -> dict[str, str]:
    without_grad = [dict(leaf) for leaf in expected["result"]]
    for leaf in without_grad:  # the comparison of the script's own calls judges that
        leaf.pop("requires_grad", None)
    found = lineage.difference(got, dict(expected, result=without_grad))
    if found is None:
        return {"verdict": "equal"}
    if found[0] == "values" and expected["random"] and got["random"]:
        return {"verdict": "not comparable", "detail": "it draws random numbers"}
    return {"verdict": "raises" if found[0] == "raises" else "differs", "detail": found[1]}


def _spelled(value: Any) -> str:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return f"({', '.join(map(_spelled, items))})"
    about = describe(value)
    return f"{about[3]}{list(about[4] or ())}".replace(" ", "") if about[3:] else repr(value)
