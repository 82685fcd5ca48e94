"""Try each way to export one model, until a program gives that model's results."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .. import eager_times, meters
from ..compare import trials, unlike, values
from ..compare.compare import compare
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.outcome import outcome_of, state_names
from ..compare.state import left_as_found
from ..compile import hooks
from ..jit import compat
from . import limits, obstacles, programs, shipping

_WARM_UP_CALLS = 3
_BUSY_SHARE = 0.3


class Subject(NamedTuple):
    source: Any
    """The eager module, if there is one."""
    torchscript: Any
    is_a_trace: bool
    """Or may be one."""
    calls: list[Any]


class Converter:
    def __init__(self, subject: Subject, asked: dict[str, Any]) -> None:
        self._subject, self._asked = subject, asked
        self._first = subject.calls[0]
        self._obstacles: list[dict[str, Any]] = []
        self._why_fixed = ""

    def convert(self) -> dict[str, Any]:
        subject = self._subject
        model = subject.torchscript if subject.source is None else subject.source
        report: dict[str, Any] = {
            "name": compat.name_of(getattr(model, "function", model)),
            "has_source": subject.source is not None,
            "is_a_trace": subject.is_a_trace,
        }
        expected = self._expected()
        if not self._obstacles:
            for route, export in self._attempts(expected["varied"]):
                loaded = self._tried(route, export, expected)
                if loaded is not None:
                    return dict(
                        report,
                        route=route,
                        sizes=programs.sizes_of(loaded),
                        why_fixed=self._why_fixed if route == "export" else "",
                        **limits.of(self._reference, loaded.module(), subject),
                        **self._remarks(loaded.module(), expected),
                    )
        return dict(report, obstacles=list({repr(each): each for each in self._obstacles}.values()))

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
            varied = original.outcomes(unlike.variations_of(self._first))
            given[0]["rounding"] = (varied["the first input"] or {}).get("rounding")
            for outcome in (each for each in given if "error" in each):
                is_a_dict = [type(each) for each in self._first[0]] == [dict]
                hint = " A dict is one argument: give keywords as kwargs=." if is_a_dict else ""
                self._note(
                    f"the model itself raises for the given inputs: {outcome['error']}{hint}"
                )
            other = self._subject.torchscript if self._subject.source is not None else None
            if other is not None and not self._obstacles:
                with left_as_found(other):
                    found = compare(dict(outcome_of(other, *self._first), flattens=True), given[0])
                if found.word == "differs":
                    self._note(
                        "the eager module and the TorchScript model already differ on the "
                        f"first input: {found.detail}"
                    )
        return {"calls": calls, "given": given, "varied": varied}

    def _attempts(self, varied: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
        """The one that leaves most sizes free first. torch fixes any size that is 1."""
        subject = self._subject
        larger = [
            each.of(self._first)
            for each in unlike.variations_of(self._first)
            if each.label == "batch 2" and "result" in (varied.get(each.label) or ())
        ]
        examples = [*larger, self._first]
        if subject.source is not None:
            for example in examples:
                yield "export", functools.partial(self._exported, example, slice(None))
            self._why_fixed = "".join(each["what"] for each in self._obstacles[-1:])
            is_hopeless = any(each["what"] == obstacles.BRANCH for each in self._obstacles)
            for free in [slice(0)] if is_hopeless else (slice(1, None), slice(1), slice(0)):
                yield "export", functools.partial(self._exported, self._first, free)
        # A trace has one side of such a branch, and no made-up input need take the other.
        is_baked = subject.is_a_trace and any(
            each["what"] == obstacles.BRANCH and not obstacles.keeps(subject.torchscript, each)
            for each in self._obstacles
        )
        if subject.torchscript is None and not is_baked:
            with contextlib.suppress(Exception):  # the export's obstacle says enough
                subject = self._subject = subject._replace(
                    torchscript=compat.jit("script")(copy_sharing_parameters(subject.source))
                )
        for args, kwargs in examples if subject.torchscript is not None and not is_baked else ():
            yield "converter", functools.partial(self._converted, (*args, *kwargs.values()))

    def _converted(self, args: Any) -> Any:
        return hooks.converter_of(self._subject.torchscript, args).convert()

    def _exported(self, example: Any, free: slice) -> Any:
        """`free` chooses the axes that may vary."""
        is_dynamic = free != slice(0)
        module = self._exporting = copy_sharing_parameters(self._subject.source)
        args, kwargs = copied(example)
        shapes = torch.export.ShapesCollection()
        for _, tensor in values.leaves((args, kwargs)) if is_dynamic else ():
            if torch.is_tensor(tensor):
                shapes[tensor] = dict.fromkeys(range(tensor.dim())[free], torch.export.Dim.AUTO)
        return torch.export.export(
            module, tuple(args), kwargs, dynamic_shapes=shapes if is_dynamic else None, strict=False
        )

    def _tried(self, route: str, export: Callable[[], Any], expected: dict[str, Any]) -> Any:
        """The program as it loads again, if it is right."""
        try:
            with left_as_found(self._subject.torchscript), trials.plainly():
                program = export()
        except Exception as error:
            if route == "export":
                self._obstacles += obstacles.of_export(
                    error, {id(m): path for path, m in self._exporting.named_modules()}
                )
            else:
                self._obstacles += obstacles.of_conversion(
                    error, self._subject.torchscript, self._first[0]
                )
            return None
        try:
            shipping.make_fit_to_ship(program)
            with open(self._asked["path"], "wb") as file:
                torch.export.save(program, file)
            with open(self._asked["path"], "rb") as saved:
                loaded = torch.export.load(saved)
        except Exception as error:
            self._note(
                f"the program cannot be saved and loaded: {type(error).__name__}: "
                f"{str(error).strip()[:200]}"
            )
            return None
        expected["flattens"] = route == "converter" and self._subject.is_a_trace
        torch.save(expected, self._asked["cases"])
        wrong = next(filter(is_wrong, checked(loaded.module(), expected)), None)
        if wrong:
            self._note(f"for {wrong['label']}, the exported program is wrong: {wrong['detail']}")
        return None if wrong else loaded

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

    def _note(self, what: str) -> None:
        self._obstacles.append({"what": what, "module": None, "site": None})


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
    varied = _varied_rows(module, calls[0], expected["varied"], flattens)
    return rows + [row for row in varied if row["kind"] != "example"]


def _varied_rows(
    model: Any, inputs: Any, outcomes: dict[str, Any], flattens: bool = True
) -> list[dict[str, str]]:
    target = trials.Target(model, model, flattens)
    return [row for row, _, _ in trials.rows(target, inputs, lambda v: outcomes.get(v.label))]


def is_wrong(row: dict[str, str]) -> bool:
    """To refuse another size misleads nobody."""
    if row["kind"] == "given":
        return row["verdict"] != "equal"
    return row["verdict"] == "differs" or (
        row["verdict"] in ("raises", trials.REFUSED) and row["kind"] not in ("batch", "size")
    )
