"""Try a trace on inputs unlike its example, and see that a model survives saving and loading."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import io
import os
import time
from typing import Any, Iterator

import torch

from .. import modes, results, variations
from ..callee import Callee, Invocation
from ..copies import outcome_of, skeleton
from ..describe import describe
from ..locating import nodes, passes, traces
from ..locating.python_values import Subject, branches_in
from ..torchscript import compat
from .lineages import Lineage, Lineages, Moment
from .twins import SavedTwin, Twin

_MAX_MODELS = 24
_MAX_OF_A_NAME = 6
_MAX_LOCATED = 3
_MAX_SAVED_BYTES = 2**29
_MAX_KEPT_BYTES = 2**26
_MEANING_CHANGED = "the edited model gives other results than the original"


def table(
    lineages: Lineages,
    called: dict[Callee, tuple[Invocation, Any]],
    right: set[Callee],
    folder: str,
) -> Iterator[dict[str, Any]]:
    """`called` has each callable's first call, with its surroundings. `right` never differed.

    A trace's inputs and eager's outcomes are left in `folder`, to hold a patched script against.
    """
    models, left_out = _final_models(lineages, {callee.model for callee in called})
    for model in models:
        lineage = lineages.by_model[model]
        calls = {callee.method: first for callee, first in called.items() if callee.model is model}
        is_a_trace = lineage.stages[0][0] == "trace" or bool(getattr(lineage.twin, "varied", None))
        for method in lineage.examples or calls or ["forward"]:
            call, surroundings = calls.get(method) or (None, modes.Surroundings())
            inputs = (call.args, call.kwargs) if call else lineage.examples.get(method)
            name = hashlib.sha256(f"{model.name}.{method}".encode()).hexdigest()[:16]
            path = folder and os.path.join(folder, f"varied-{name}.pt")
            was_a_trace, original = os.path.exists(path), {}
            with contextlib.suppress(Exception):  # inputs of any type
                if was_a_trace:
                    first_inputs, original = torch.load(path)
                    inputs = first_inputs if inputs is None else inputs
            if inputs is None:
                continue
            about = {"callable": call.callee.name if call else model.name, "graph": model.key}
            trial = _Trial(lineage, method, inputs, original, bool(call and call.callee in right))
            with surroundings.again():
                for row in trial.rows() if is_a_trace or was_a_trace else ():
                    yield dict(row, method=method, **about)
                if isinstance(lineage.twin, Twin) and (is_a_trace or lineage.stages[1:]):
                    yield dict(_reloaded(lineage, method, inputs), method=method, **about)
            if is_a_trace and path and not was_a_trace:
                with contextlib.suppress(Exception):  # inputs of any type, or a full disk
                    torch.save((inputs, trial.outcomes), path)
    for model in left_out:
        row = {"kind": "example", "label": "all other inputs", "verdict": "not tried"}
        yield dict(row, callable=model.name, graph=model.key, method="forward")


def baked_branches(lineages: Lineages, called: dict[Callee, Any]) -> int:
    """In all traces, on their examples."""
    models, _ = _final_models(lineages, {callee.model for callee in called})
    return sum(
        branches_in(Subject(lineage.as_built, method, *example))
        for lineage in map(lineages.by_model.__getitem__, models if nodes.IS_POSSIBLE else ())
        for method, example in lineage.examples.items()
    )


def _final_models(lineages: Lineages, called: set[Any]) -> tuple[list[Any], list[Any]]:
    """Those to try, and the traces past the limit. None that was only a step to another.

    Of many that have one name, as when a loop builds them, the latest stand for the rest.
    """
    models = list(lineages.by_model)[::-1]
    steps = {m.provenance.get("source") for m in models if m.provenance.get("source") != m.key}
    final = [model for model in models if model in called or model.key not in steps]
    counts: dict[str, int] = collections.Counter()
    chosen = []
    for model in sorted(final, key=lambda model: model not in called):
        counts[model.name] += 1
        if counts[model.name] <= _MAX_OF_A_NAME:
            chosen.append(model)
    traces = [m for m in chosen[_MAX_MODELS:] if lineages.by_model[m].stages[0][0] == "trace"]
    return chosen[:_MAX_MODELS], traces


class _Trial:
    """One method on each variation of its inputs. `original` is the unpatched script's outcomes."""

    def __init__(
        self, lineage: Lineage, method: str, inputs: Any, original: dict[str, Any], was_right: bool
    ) -> None:
        self._lineage, self._method, self._inputs = lineage, method, inputs
        self._original, self._was_right = original, was_right
        self._compiled = lineage.stages[0][1]
        self._patience = variations.Patience()
        self._located = 0
        self.outcomes: dict[str, Any] = {}
        """Eager's, by label, as far as there is room."""

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each variation. One that eager refuses gets none."""
        function, start = nodes.runnable(self._compiled, self._method), Moment(self._lineage)
        graph = nodes.inlined_graph(self._compiled, self._method) if nodes.IS_POSSIBLE else None
        for variation in variations.variations_of(self._inputs):
            row = {"kind": variation.kind, "label": variation.label}
            args, kwargs = variation.of(self._inputs)
            start.restore()
            for buffer, first_value in self._lineage.buffers:
                buffer.data.copy_(first_value)
            with variations.like_a_trace(), modes.applied(nodes.UNOPTIMIZED):
                expected, subject = self._eager(variation, graph, args, kwargs)
                if expected is None:
                    yield dict(row, verdict="not tried")
                    continue
                self._keep(variation.label, expected)
                if self._changed_its_meaning(variation, expected):
                    yield dict(row, verdict="differs", detail=_MEANING_CHANGED)
                    continue
                if _is_refused(expected):
                    continue
                got = outcome_of(function, args, kwargs)
            row.update(_verdict(self._lineage, got, expected))
            row["inputs"] = ", ".join(map(_spelled, (*args, *kwargs.values())))[:200]
            is_wrong = row["verdict"] in ("differs", "raises")
            yield dict(row, **self._explained(variation, subject, got)) if is_wrong else row
            if is_wrong and variation.kind == "example":
                return  # then all would differ

    def _eager(self, variation: Any, graph: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Its outcome, or None if it was not tried; and the call, for locating."""
        lineage, twin = self._lineage, self._lineage.twin
        if isinstance(twin, SavedTwin):
            is_late = time.perf_counter() > self._patience.give_up
            return None if is_late else twin.varied.get(variation.label), None
        before = self._original.get(variation.label)
        if before is not None and "result" not in before:
            return before, None
        if graph is not None and before is None and variations.may_never_end(variation, graph):
            return None, None
        own = Twin(lineage.as_built, is_trace=lineage.stages[0][0] == "trace")
        own.take_state_of(self._compiled)
        subject = Subject(skeleton(own.eager), self._method, args, kwargs)
        return self._patience.outcome(own.function(self._method), own.eager, args, kwargs), subject

    def _keep(self, label: str, outcome: dict[str, Any]) -> None:
        kept = (*self.outcomes.values(), outcome)
        if sum(results.size_of(each.get("result", [])) for each in kept) <= _MAX_KEPT_BYTES:
            self.outcomes[label] = {key: outcome[key] for key in outcome if key != "inputs"}

    def _changed_its_meaning(self, variation: Any, expected: dict[str, Any]) -> bool:
        before = self._original.get(variation.label)
        if before is None or _is_refused(before) or before["random"]:
            return False
        differs = _verdict(self._lineage, expected, before)["verdict"] != "equal"
        if differs and variation.kind == "example":  # such as with other weights in each run
            self._original = {}
            return False
        return differs

    def _explained(self, variation: Any, subject: Any, got: dict[str, Any]) -> dict[str, Any]:
        lineage, method = self._lineage, self._method
        if variation.kind == "example" and self._was_right:  # such as a global, in a loop
            return {"verdict": "not comparable", "detail": "eager has changed since that call"}
        if not nodes.IS_POSSIBLE or method not in lineage.examples or self._located >= _MAX_LOCATED:
            return {}
        began = time.perf_counter()
        example = Subject(lineage.as_built, method, *lineage.examples[method])
        place = traces.locate(self._compiled, example, subject, got.get("result"))
        self._patience.give_up += time.perf_counter() - began
        self._located += 1
        if place is traces.NOT_BAKED:
            return {"verdict": "not comparable", "detail": "a new trace differs from eager too"}
        return {"place": place}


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
    found = _verdict(lineage, got, expected)
    if found["verdict"] == "differs":  # then as people call it, though that may be slow
        return _verdict(lineage, outcome_of(load_and_call, *inputs), expected)
    return found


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
