"""Try a trace or an export on inputs unlike its example, and see that a model survives saving."""

from __future__ import annotations

import collections
import contextlib
import io
import itertools
import time
from typing import Any, Iterator

import torch

from .. import modes
from ..callee import Callee, Invocation
from ..compare import trials, unlike
from ..compare.compare import Outcome, compare
from ..compare.copies import copy_sharing_parameters
from ..compare.lineages import Lineage, Lineages
from ..compare.outcome import outcome_of
from ..compare.served import Served
from ..compare.state import plain_attributes
from ..compare.twins import OlderTwin, SavedTwin, Twin
from ..jit import compat, nodes
from ..locating import exports, passes, traces, writes
from ..locating.python_values import Subject, branches_in, one_way_branches, own_decisions

_MAX_MODELS = 24
_MAX_OF_A_NAME = 6
_MAX_LOCATED = 3
_MAX_SAVED_BYTES = 2**29


def table(
    lineages: Lineages, called: dict[Callee, tuple[Invocation, Any]], right: set[Callee]
) -> Iterator[dict[str, Any]]:
    """`called` has each callable's first call, with its modes. `right` never differed."""
    models, left_out = _final_models(lineages, {callee.model for callee in called})
    for model in models:
        lineage = lineages.by_model[model]
        calls = {callee.method: first for callee, first in called.items() if callee.model is model}
        is_varied = getattr(lineage.twin, "varied", lineage.has_one_path)
        frontend = "export" if lineage.is_exported else "torchscript"
        for method in lineage.examples or calls or ["forward"]:
            call, torch_modes = calls.get(method) or (None, modes.TorchModes())
            inputs = (call.args, call.kwargs) if call else lineage.examples.get(method)
            if inputs is None:
                continue
            name = call.callee.name if call else getattr(model, "label", model.name)
            about = {"callable": name, "graph": model.key or 0, "frontend": frontend}
            with torch_modes.again():
                if is_varied:
                    trial = _Trial(lineage, method, inputs, bool(call and call.callee in right))
                    yield from (dict(row, method=method, **about) for row in trial.rows())
                is_rewritten = lineage.stages[0][0] == "trace" or lineage.stages[1:]
                if isinstance(lineage.twin, Twin) and is_rewritten:
                    yield dict(_reloaded(lineage, method, inputs), method=method, **about)
    for model in left_out:
        row = {"kind": "example", "label": "all other inputs", "verdict": "not tried"}
        yield dict(row, callable=model.name, graph=model.key or 0, method="forward")


def baked_branches(lineages: Lineages, called: dict[Callee, Any]) -> dict[str, Any]:
    """In all traces, on their examples: how many there are, and the lines of those on values."""
    models, _ = _final_models(lineages, {callee.model for callee in called})
    found = [
        branches_in(Subject(lineage.as_built, method, *example))
        for lineage in map(lineages.by_model.__getitem__, models if nodes.IS_POSSIBLE else ())
        for method, example in lineage.examples.items()
        if lineage.is_traced
    ]
    return {
        "count": sum(count for count, _ in found),
        "on_values": [site for _, own in found for site in own],
    }


def untried(lineages: Lineages, called: dict[Callee, Any]) -> Iterator[dict[str, Any]]:
    """What a trace or an export holds fixed, and no call has shown to matter."""
    models, _ = _final_models(lineages, {callee.model for callee in called})
    for model in models if nodes.IS_POSSIBLE else ():
        lineage = lineages.by_model[model]
        is_unguarded = isinstance(lineage.model, Served) and lineage.model.has_untried_sizes
        if is_unguarded or not lineage.is_exported:  # a program has a guard for each
            yield from ({"callable": model.name, "site": site} for site in lineage.uncrossed)
        for method, example in lineage.examples.items():
            subject = Subject(lineage.as_built, method, *example)
            is_a_trace = lineage.is_traced
            own = [call for callee, (call, _) in called.items() if callee.model is model]
            others = itertools.chain(
                ((call.args, call.kwargs) for call in own),
                (
                    v.of(example)
                    for v in unlike.variations_of(example)
                    if v.kind in ("values", "mask")
                ),
            )
            sites = one_way_branches(subject, others) if is_a_trace else []
            baked = branches_in(subject)[1] if sites else []
            sites = [site for site in sites if site in baked]
            # The script gets no TracerWarning of ours for those, as it does for a trace.
            if is_a_trace and isinstance(lineage.model, Served):
                kept = own_decisions(subject, lineage.model.has_free_sizes)
                sites += [site for site in kept if site not in sites]
            yield from ({"callable": model.name, "site": site} for site in sites)
            yield from ({"callable": model.name, "attribute": n} for n in _counters(subject))


def _counters(subject: Subject) -> list[str]:
    """The Python numbers and lists of a module that change with every call."""
    eager = copy_sharing_parameters(subject.eager)
    function = eager if subject.method == "forward" else getattr(eager, subject.method)
    seen = []
    for _ in range(2 if isinstance(eager, torch.nn.Module) else 0):
        outcome_of(function, subject.args, subject.kwargs)
        seen.append(plain_attributes(eager))
    return [name for name, now in seen[-1].items() if seen[0].get(name) != now] if seen else []


def _final_models(lineages: Lineages, called: set[Any]) -> tuple[list[Any], list[Any]]:
    """Those to try, and the traces past the limit. None that was only a step to another.

    Of many that have one name, as when a loop builds them, the latest stand for the rest.
    """
    models = list(lineages.by_model)[::-1]
    steps = {m.provenance.get("source") for m in models if m.provenance.get("source") != m.key}
    final = [model for model in models if model in called or model.key not in steps - {None}]
    counts: dict[str, int] = collections.Counter()
    chosen = []
    for model in sorted(final, key=lambda model: model not in called):
        counts[model.name] += 1
        if counts[model.name] <= _MAX_OF_A_NAME:
            chosen.append(model)
    return chosen[:_MAX_MODELS], [m for m in chosen[_MAX_MODELS:] if lineages.by_model[m].examples]


class _Trial:
    """One method on each variation of its inputs."""

    def __init__(self, lineage: Lineage, method: str, inputs: Any, was_right: bool) -> None:
        self._lineage, self._method, self._inputs = lineage, method, inputs
        self._was_right = was_right
        self._compiled = lineage.stages[0][1]
        self._located = 0
        self._graph = None
        self._function = self._compiled
        if not lineage.is_exported:
            self._function = nodes.runnable(self._compiled, method)
            self._graph = nodes.inlined_graph(self._compiled, method) if nodes.IS_POSSIBLE else None
        self._eager = self._eager_target()
        self._original = trials.Original(self._eager, inputs)

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each variation. One that eager refuses gets none, nor does one that guards do."""
        flattens = self._lineage.flattens or not self._lineage.is_exported
        target = trials.Target(self._function, self._compiled, flattens)
        calibrates = isinstance(self._lineage.twin, Twin)
        for row, variation, got in trials.rows(
            target,
            self._inputs,
            self._expected,
            self._variations(),
            rounding_for=self._original.rounding if calibrates else lambda variation: None,
        ):
            is_wrong = row["verdict"] in ("differs", "raises")
            if row["verdict"] != trials.REFUSED:
                yield dict(row, **self._explained(variation, got)) if is_wrong else row
            if is_wrong and variation.kind == "example":
                return  # then all would differ

    def _variations(self) -> Iterator[unlike.Variation]:
        twin, thresholds = self._lineage.twin, self._original.thresholds
        recorded = twin.varied if isinstance(twin, SavedTwin) else {}
        usual = unlike.variations_of(self._inputs, recorded)
        yield from usual
        if isinstance(self._compiled, Served):
            labels = {each.label for each in usual}
            yield from (each for each in self._compiled.variations if each.label not in labels)
        yield from thresholds.variations()
        example = recorded.get(usual[0].label) or {}
        self._lineage.uncrossed += example.get("uncrossed", thresholds.uncrossed)

    def _eager_target(self) -> trials.Target:
        lineage, twin = self._lineage, self._lineage.twin
        if isinstance(twin, Twin):
            own = Twin(lineage.as_built, is_whole=True)
            own.take_state_of(self._compiled)
            return trials.Target(own.function(self._method), own.eager)
        lineage.restore_first_state()
        if isinstance(twin, OlderTwin):
            return trials.Target(getattr(twin.model, self._method), twin.model)
        return trials.Target(None)

    def _expected(self, variation: unlike.Variation) -> Outcome | None:
        twin = self._lineage.twin
        if isinstance(twin, SavedTwin):
            is_late = time.perf_counter() > self._original.give_up
            return None if is_late else twin.varied.get(variation.label)
        if self._graph is not None and unlike.may_never_end(variation, self._graph):
            return None
        found = self._original.outcome(variation)
        if found and isinstance(twin, OlderTwin):
            found.pop("nones", None)
        return found and dict(found, draws=None)

    def _explained(self, variation: unlike.Variation, got: Outcome) -> dict[str, Any]:
        lineage, method = self._lineage, self._method
        if variation.kind == "example" and self._was_right:  # such as a global, in a loop
            return {"verdict": "not comparable", "detail": "eager has changed since that call"}
        if not nodes.IS_POSSIBLE or method not in lineage.examples or self._located >= _MAX_LOCATED:
            return {}
        began = time.perf_counter()
        self._located += 1
        locate = self._place_in_an_export if lineage.is_exported else self._place_in_a_trace
        place = locate(variation, got)
        self._original.give_up += time.perf_counter() - began
        if place is traces.NOT_BAKED:
            return {"verdict": "not comparable", "detail": "a new trace differs from eager too"}
        return {"place": place}

    def _place_in_an_export(self, variation: unlike.Variation, got: Outcome) -> Any:
        with contextlib.suppress(Exception):  # the finding then points at the export
            inputs = variation.of(self._inputs)
            return exports.locate(self._compiled, self._eager.model, inputs, variation.calls)
        return None

    def _place_in_a_trace(self, variation: unlike.Variation, got: Outcome) -> Any:
        lineage, method = self._lineage, self._method
        eager, inputs = copy_sharing_parameters(self._eager.model), variation.of(self._inputs)
        function = lineage.twin.function(method, eager)  # type: ignore[union-attr]
        place = None
        if isinstance(eager, torch.nn.Module) and variation.kind in ("example", "sequence"):
            place = writes.of_a_buffer(function, eager, *inputs)  # it also moves its state on
        if place is None:
            example = Subject(lineage.as_built, method, *lineage.examples[method])
            result = None if variation.kind == "sequence" else got.get("result")
            place = traces.locate(self._compiled, example, Subject(eager, method, *inputs), result)
        return place


def _reloaded(lineage: Lineage, method: str, inputs: Any) -> dict[str, Any]:
    """The table's row for saving the model and loading it again."""
    row: dict[str, Any] = {"kind": "reload", "label": "saved and loaded"}
    first, (stage, model) = lineage.stages[0][1], lineage.stages[-1]
    weights = first.state_dict().values() if isinstance(first, torch.nn.Module) else ()
    if sum(each.numel() * 4 for each in weights if torch.is_tensor(each)) > _MAX_SAVED_BYTES:
        return dict(row, verdict="not tried")
    row.update(_after_reloading(model, method, inputs))
    if row["verdict"] in ("differs", "raises") and len(lineage.stages) > 1:

        def goes_wrong(frozen: Any) -> bool:
            return _after_reloading(frozen, method, inputs)["verdict"] != "equal"

        row["place"] = passes.in_freezing(first, method, stage, goes_wrong)
    return row


def _after_reloading(model: Any, method: str, inputs: Any) -> dict[str, str]:
    def load_and_call(*args: Any, **kwargs: Any) -> Any:
        loaded = compat.jit("load")(io.BytesIO(model.save_to_buffer()))
        return getattr(loaded, method)(*args, **kwargs)

    with modes.applied(nodes.UNOPTIMIZED):
        got = outcome_of(load_and_call, *inputs)
        expected = outcome_of(nodes.runnable(model, method), *inputs)
    if "result" not in expected:
        return {"verdict": "not comparable", "detail": "it raises before it is saved"}
    aspects = "dtype", "device", "values"
    found = compare(got, expected, aspects)
    if found.word == "differs" and "result" in got:  # then as people call it, though that is slow
        found = compare(outcome_of(load_and_call, *inputs), expected, aspects)
    return trials.row_of(found)
