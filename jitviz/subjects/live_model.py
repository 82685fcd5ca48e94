"""Models that live in this process. Importing this imports torch, which the caller has done."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitviz.cleanup.scratch import Scratch
from jitviz.common.large_graphs import building_in_bulk
from jitviz.errors import JitvizError
from jitviz.facts.registry import frontend_named
from jitviz.graph import decoding
from jitviz.graph.dialect import decoded_graph
from jitviz.record.graph import Graph
from jitviz.record.model_files import trace_flags
from jitviz.record.settings import Settings, overrides
from jitviz.record.value_summary import ValueSummary
from jitviz.subjects.inputs import CallInputs, Inputs
from jitviz.subjects.model import EagerModule, Model, NotCompiled
from jitviz.worker.compile import hooks
from jitviz.worker.torchscript import capture_text, live, live_eager, live_saving
from jitviz.worker.torchscript.models import FRONTEND

if TYPE_CHECKING:
    from jitviz.subjects.module_script import ModuleScript

kind_of = live.kind_of
schemas_of = capture_text.schemas_of

_USE_A_CELL = "Build and call it in a %%jitviz cell or a script, which jitviz runs as it is."


class LiveModel:
    def __init__(self, target: Any, inputs: Inputs, capture: str | None) -> None:
        self._options, self._given = "", target
        if capture in (None, "compile") and (found := hooks.uncompiled(target)):
            target, capture = found[0], "compile"
            given = {k: v for k, v in found[1].items() if v or (k, v) == ("dynamic", False)}
            self._options = "".join(f", {name}={value!r}" for name, value in given.items())
        self._target = target
        self._inputs = inputs
        self._kind = kind_of(target)
        self._capture = capture or "script"
        if capture is not None and self._kind not in ("module", "function"):
            raise JitvizError("capture= is for an nn.Module. This target is already compiled.")
        if self._kind == "function" and capture in (None, "export"):
            raise JitvizError(
                'For a plain function, say how to compile it: capture="compile", "script" or '
                '"trace". torch.export takes only an nn.Module.'
            )
        self._traces = capture == "trace"
        if self._capture != "script" and not inputs.calls:
            raise JitvizError(f'capture="{capture}" needs example inputs. Pass them as args=.')
        self._method = target.name if self._kind == "method" else "forward"
        self._latest: Any = None

    @property
    def is_eager(self) -> bool:
        return self._kind == "module"

    @property
    def runs_as_a_script(self) -> bool:
        """Only TorchScript can save a model without its Python, or give a graph without a call."""
        is_switched = self.is_eager and self._inputs.modes_for(self._target.training)
        return (
            self._capture in ("compile", "export") or self._kind == "function" or bool(is_switched)
        )

    def graph(self, settings: Settings) -> Graph:
        compiled, provenance = self._compiled(trace_flags(settings))
        origin = provenance["steps"][0] if provenance else "unknown"
        with building_in_bulk():
            read = live.read(compiled, origin, self._method)
            if not read["entries"]:
                raise JitvizError(
                    f"{read['name']} has no compiled method. Give it a forward, or pass one of "
                    "its submodules."
                )
            return decoded_graph(FRONTEND, read | {"provenance": provenance})

    def plan_reader(self, graph: Graph) -> Callable[[], Graph] | None:
        """For a model that may have run. A view that keeps this does not keep the model alive."""
        if self._kind != "compiled" or "forward" not in graph.entries:
            return None
        return functools.partial(_plan, weakref.ref(self._target), graph.name)

    def replayable(self, rounds: int | None) -> Model:
        if self._kind == "graph":
            raise JitvizError("A bare graph can be drawn but not run. Pass its module or function.")
        name = live.name_of(self._target.owner if self._kind == "method" else self._target)
        file_kind = frontend_named(FRONTEND).model_files[-1]
        return Model(
            name,
            self._save,
            self._inputs,
            rounds,
            self._save_inputs,
            file_kind,
            self._method,
            self._traces,
            EagerModule(self._save_outcomes, self._locate, self._times) if self.is_eager else None,
            None if self.is_eager else functools.partial(self.graph, Settings()),
            getattr(self._target, "training", None),
        )

    def as_a_reference(self, method: str) -> EagerModule:
        """For a compiled model to be held against, which may well be a trace."""
        if not callable(getattr(self._target, method, None)):
            raise JitvizError(
                f"The {live.name_of(self._target)} given as against= has no method {method}. "
                "Give the module that the model was compiled from."
            )
        self._method, varies = method, method == "forward" and not self._inputs.calls[0][1]
        return EagerModule(functools.partial(self._save_outcomes, varies=varies))

    def as_script(self, rounds: int | None) -> ModuleScript:
        """An eager module, with the source of its classes to edit."""
        from jitviz.subjects.module_script import ModuleScript

        target, given = self._target, self._given
        home = sys.modules.get(target.__module__)
        if self._kind == "function" and getattr(home, target.__name__, None) is given is not target:
            return ModuleScript(given, self._inputs, "", rounds)  # its own definition compiles it
        return ModuleScript(target, self._inputs, self._capture, rounds, self._options, given)

    def _compiled(self, flags: dict[str, Any]) -> tuple[Any, dict[str, Any] | None]:
        """The compiled model, and its provenance if it was compiled here."""
        if self._kind != "module":
            return self._target.owner if self._kind == "method" else self._target, None
        traces = self._traces and not flags.get("as_script")
        try:
            if traces:
                return live.trace(self._target, *self._inputs.calls[0], flags)
            return live.script(self._target), {"steps": ["script"]}
        except Exception as error:  # torch's compiler raises a dozen types, and tracing any
            step = "traced" if traces else "scripted"
            way_out = "Check its inputs." if traces else 'Try capture="trace", with inputs.'
            way_out += " For the cause and a patch, give the same arguments to jitviz.fix."
            what, said = f"{live.name_of(self._target)} could not be {step}.", str(error).strip()
            if live.is_lazy(self._target):
                way_out = "It has lazy parameters: call it once first."
                raise JitvizError(f"{what} {way_out} torch said:\n{said}") from error
            raise NotCompiled(what, way_out, said) from error

    def _save(self, path: Path, flags: dict[str, Any]) -> dict[str, Any] | None:
        self._latest, provenance = self._compiled(flags)
        with _refusals():
            live_saving.save_model(self._latest, str(path))
        return provenance

    def _save_outcomes(
        self, path: Path, count: int, settings: Settings, varies: bool = False
    ) -> None:
        module, calls, wanted = self._target, self._inputs.calls, overrides(settings)
        varies = varies or self._traces
        varied = (
            live_eager.varied_outcomes(module, self._latest, calls[0], wanted) if varies else {}
        )
        live_eager.save_eager_outcomes(
            module, self._method, calls, count, wanted, str(path), varied
        )

    def _times(self, index: int, settings: Settings) -> dict[str, Any]:
        calls = self._inputs.calls
        with contextlib.suppress(Exception):  # eager mode may refuse what the model takes
            call = calls[(index - 1) % len(calls)]
            return live_eager.eager_seconds(self._target, call, overrides(settings))
        return {}

    def _locate(self, stage: str, failing: int | str) -> dict[str, Any] | None:
        calls = self._inputs.calls
        call = calls[(failing - 1) % len(calls)] if isinstance(failing, int) else failing
        with contextlib.suppress(Exception):  # the finding then points at no line
            place: dict[str, Any] = live_eager.locate(
                self._target, self._latest, stage, calls[0], call
            )
            return place | {"site": place["site"] and list(decoding.known_site(place["site"]))}
        return None

    def _save_inputs(self, path: Path) -> None:
        calls = list(self._inputs.calls)
        if self._traces:  # a trace takes its inputs by position
            calls = [(live.by_position(self._target, *call), {}) for call in calls]
        save_inputs(self._latest, calls, path)


@building_in_bulk()
def _plan(model: Callable[[], Any], name: str) -> Graph:
    compiled = model()
    if compiled is None:
        raise JitvizError(
            f"{name} no longer exists, and nor does its plan. Keep the model in a variable, call "
            "it twice, and show it again."
        )
    if (plan := live.read_plan(compiled)) is None:
        raise JitvizError(
            f"{name} has no optimized plan yet: torch makes one in the second call. Call it "
            "twice, outside autocast, and choose the plan again."
        )
    return decoded_graph(FRONTEND, plan)


def describe(call: CallInputs) -> tuple[ValueSummary, ...]:
    return tuple(map(decoding.value_summary, live.describe_inputs(*call)))


def save_inputs(compiled: Any, calls: Sequence[CallInputs], path: Path) -> None:
    with _refusals():
        live_saving.save_calls(compiled, list(calls), str(path))


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except live_saving.Refusal as refusal:
        raise JitvizError(
            f"This model cannot be saved for a replay: {str(refusal).rstrip('.')}. {_USE_A_CELL}"
        ) from refusal


def saved_program(thing: Any) -> tuple[Scratch, Path] | None:
    """For an exported program: its file, which lasts as long as the folder is kept."""
    if not live.is_exported(thing):
        return None
    folder = Scratch()
    with _refusals():
        live_saving.save_program(thing, str(folder.path / "program.pt2"))
    return folder, folder.path / "program.pt2"
