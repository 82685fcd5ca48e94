"""Try each way to export one model, until a program gives that model's results."""

from __future__ import annotations

import importlib.util
import itertools
from typing import Any

import torch

from .. import eager_times, meters
from ..compare import trials, unlike
from ..compare.compare import compare
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.outcome import outcome_of, state_names
from ..compare.state import left_as_found
from ..jit import compat
from . import kept_state, limits, migrated_files, obstacles, quantized
from .migrated_files import Written
from .onnx_file import WAY_OUT
from .routes import CONVERTER, EXPORT, Attempt, Routes, Subject

_WARM_UP_CALLS = 3
_BUSY_SHARE = 0.3
_MORE_SECONDS = 40.0
"""For the unlike calls. A size that there is no time to try may have to stay fixed."""


class Converter:
    def __init__(self, subject: Subject, asked: dict[str, Any]) -> None:
        self._subject, self._asked = subject, asked
        self._first = subject.calls[0]
        self._is_for_onnx = asked["path"].endswith(".onnx")
        self._obstacles: list[dict[str, Any]] = []

    def convert(self) -> dict[str, Any]:
        subject = self._subject
        report: dict[str, Any] = {
            "has_source": subject.source is not None,
            "is_a_trace": subject.is_a_trace,
        }
        expected = self._expected()
        if self._is_for_onnx and not self._obstacles:
            self._note_what_onnx_lacks(expected["given"][0])
        if self._is_for_onnx and quantized.is_quantized(self._reference()):
            outcomes = (*expected["given"], *expected["varied"].values())
            report["quantization_step"] = quantized.allow_for_steps(outcomes)
        routes = Routes(subject, expected["varied"], self._obstacles)
        for attempt in () if self._obstacles else routes.attempts(self._is_for_onnx):
            written = self._tried(attempt, routes, expected)
            if written is not None:
                leaves = limits.named_leaves(self._reference(), *self._first)
                return dict(
                    report,
                    route=attempt.route,
                    inputs=[name for name, leaf in leaves if torch.is_tensor(leaf)],
                    sizes=written.sizes,
                    least=written.least,
                    varying=routes.varying,
                    why_fixed=routes.why_fixed,
                    fixed_inputs=limits.fixed_inputs(leaves),
                    **self._remarks(written.module, expected),
                )
        return dict(report, obstacles=list({repr(each): each for each in self._obstacles}.values()))

    def _note_what_onnx_lacks(self, first: dict[str, Any]) -> None:
        for package in ("onnx", "onnxscript", "onnxruntime"):
            if importlib.util.find_spec(package) is None:
                self._note(f"the package {package} is not installed", f"Run: {WAY_OUT}")
        if first["changed_an_input"]:
            self._note(
                "a call writes to one of its inputs, which an ONNX file cannot",
                "Clone that input first. If the caller reads it afterwards, return it.",
            )
        for name in kept_state.carried_by(self._reference(), self._first):
            self._note(
                f"a call changes `{name}`, and an ONNX file keeps nothing between calls",
                "Call eval() if that is training. Otherwise take the state as an input and return "
                "it, or write a .pt2.",
            )

    def _reference(self) -> Any:
        source = self._subject.source
        return copy_sharing_parameters(source) if source is not None else self._subject.torchscript

    def _expected(self) -> dict[str, Any]:
        """The given inputs come twice in a row, which shows any state that a call leaves."""
        calls, model = [*self._subject.calls, self._first], self._reference()
        with trials.plainly():
            with left_as_found(model):
                given = [outcome_of(model, args, kwargs, model) for args, kwargs in calls]
            original = trials.Original(trials.Target(model, model), self._first)
            original.give_up += _MORE_SECONDS
            varied = original.outcomes(unlike.variations_of(self._first))
            turns = self._in_turn(varied)
            given[0]["rounding"] = (varied["the first input"] or {}).get("rounding")
            for outcome in (each for each in given if "error" in each):
                is_a_dict = [type(each) for each in self._first[0]] == [dict]
                hint = " A dict is one argument: give keywords as kwargs=." if is_a_dict else ""
                self._note(
                    f"the model itself raises for the given inputs: {outcome['error']}{hint}",
                    "Give inputs that the model takes.",
                )
            other = self._subject.torchscript if self._subject.source is not None else None
            if other is not None and not self._obstacles:
                with left_as_found(other):
                    found = compare(dict(outcome_of(other, *self._first), flattens=True), given[0])
                if found.word == "differs":
                    self._note(
                        "the eager module and the TorchScript model already differ on the "
                        f"first input: {found.detail}",
                        "Give the module that the model was made from, with the same weights.",
                    )
        return {"calls": calls, "given": given, "varied": varied, "turns": turns}

    def _in_turn(self, varied: dict[str, Any]) -> list[tuple[Any, Any]]:
        """Inputs and outcomes of calls in a row. Some state shows only when the inputs change."""
        usable = (
            variation.of(self._first)
            for variation in unlike.variations_of(self._first)
            if variation.kind == "values" and "result" in (varied.get(variation.label) or ())
        )
        model = self._reference()
        with left_as_found(model):
            calls = [self._first, *itertools.islice(usable, 2), self._first]
            return [(call, outcome_of(model, call[0], call[1], model)) for call in calls]

    def _tried(self, attempt: Attempt, routes: Routes, expected: dict[str, Any]) -> Written | None:
        """None unless it is right as it loads again."""
        try:
            with left_as_found(routes.torchscript), trials.plainly():
                made = attempt.make()
        except Exception as error:
            if attempt.route == EXPORT:
                paths = {id(module): path for path, module in routes.exporting.named_modules()}
                self._obstacles += obstacles.of_export(error, paths)
            else:
                self._obstacles += obstacles.of_conversion(
                    error, routes.torchscript, self._first[0]
                )
            return None
        write = migrated_files.as_onnx if self._is_for_onnx else migrated_files.as_a_program
        try:
            with left_as_found(routes.torchscript), trials.plainly():
                written = write(made, self._asked["path"], self._reference(), self._first)
        except Exception as error:
            self._obstacles.append(obstacles.of_writing(error, self._is_for_onnx))
            return None
        is_of_a_trace = attempt.route == CONVERTER and self._subject.is_a_trace
        expected.update(flattens=is_of_a_trace or self._is_for_onnx, names=written.input_names)
        torch.save(expected, self._asked["cases"])
        wrong = next(filter(is_wrong, checked(written.module, expected)), None)
        if wrong:
            self._note(f"for {wrong['label']}, the exported model is wrong: {wrong['detail']}")
        return None if wrong else written

    def _remarks(self, module: Any, expected: dict[str, Any]) -> dict[str, Any]:
        subject = self._subject
        before = (
            subject.torchscript
            if subject.torchscript is not None
            else copy_sharing_parameters(subject.source)
        )
        rows: list[dict[str, str]] = []
        if subject.source is not None and subject.torchscript is not None:
            rows = _varied_rows(subject.torchscript, self._first, expected["varied"])
        times: list[tuple[float, ...]] = []
        for _ in range(_WARM_UP_CALLS):
            before(*copied(self._first[0]), **copied(self._first[1]))
        starvation = meters.Starvation()
        starvation.mark()
        for _ in eager_times.rounds():  # in turns, so that a busy machine favours neither
            times.append(
                tuple(eager_times.timed(each, *self._first)[0] for each in (before, module))
            )
        modules = before.modules() if isinstance(before, torch.nn.Module) else ()
        return {
            "seconds": [min(each) for each in zip(*times)],
            "was_busy": starvation.since_mark() > _BUSY_SHARE * sum(map(sum, times)),
            "torchscript_is_wrong_for": [
                row["label"] for row in rows if row["verdict"] == "differs"
            ],
            "is_in_training": any(
                getattr(m, "training", False)
                and any(word in compat.name_of(m) for word in ("Dropout", "BatchNorm"))
                for m in modules
            ),
        }

    def _note(self, what: str, advice: str = "") -> None:
        self._obstacles.append({"what": what, "module": None, "site": None, "advice": advice})


def checked(module: Any, expected: dict[str, Any]) -> list[dict[str, str]]:
    """A row for each of the given inputs, and then one for each variation of the first."""
    rows, calls, flattens = [], expected["calls"], expected["flattens"]
    with left_as_found(module):
        for number, (call, outcome) in enumerate(zip(calls, expected["given"]), start=1):
            label = f"given input {number}" if number < len(calls) else "the first input again"
            got = dict(
                outcome_of(module, call[0], call[1], module, state_names(outcome)),
                flattens=flattens,
            )
            rows.append(dict(trials.row_of(compare(got, outcome)), kind="given", label=label))
    with left_as_found(module):
        verdicts = [
            compare(dict(outcome_of(module, args, kwargs, module, ()), flattens=flattens), outcome)
            for (args, kwargs), outcome in expected["turns"]
        ]
    worst = min(verdicts, key=lambda verdict: (verdict.word != "differs", verdict.word != "equal"))
    rows.append(dict(trials.row_of(worst), kind="values", label="unlike inputs in a row"))
    varied = _varied_rows(module, calls[0], expected["varied"], flattens)
    return rows + [row for row in varied if row["kind"] != "example"]


def _varied_rows(
    model: Any, inputs: Any, outcomes: dict[str, Any], flattens: bool = True
) -> list[dict[str, str]]:
    target = trials.Target(model, model, flattens)
    variations = unlike.variations_of(inputs, outcomes)
    found = trials.rows(target, inputs, lambda v: outcomes.get(v.label), variations)
    return [row for row, _, _ in found]


def is_wrong(row: dict[str, str]) -> bool:
    """To refuse another size misleads nobody."""
    if row["kind"] == "given":
        return row["verdict"] != "equal"
    return row["verdict"] == "differs" or (
        row["verdict"] in ("raises", trials.REFUSED) and row["kind"] not in ("batch", "size")
    )
