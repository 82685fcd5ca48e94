"""Time each outermost script, trace, freeze, optimize_for_inference, load and save."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from typing import Any, Iterator

import torch

from .. import sites
from ..compare.copies import copied
from ..compare.state import modules_of, state_of
from ..failures import describe_error
from ..jit import compat, units
from ..rng import Generators
from ..watch import Watcher
from . import blockers, build_errors, cudnn_flags, tracing
from .models import FRONTEND, CompiledModels

_KINDS = {
    "script": "script",
    "trace": "trace",
    "trace_module": "trace",
    "freeze": "freeze",
    "optimize_for_inference": "optimize_for_inference",
    "load": "load",
}
_SAVES = ("save", "save_to_buffer", "_save_for_mobile")


class BuildWatcher:
    def __init__(
        self, watcher: Watcher, models: CompiledModels, around_traces: dict[str, Any]
    ) -> None:
        self._watcher = watcher
        self._channel = watcher.channel
        self._job = watcher.job
        self._models = models
        self._around_traces = around_traces
        self._loading_into: Any = None
        self._script = getattr(torch.jit, "script", None)
        self._unscripted: list[Any] = []
        """What failed to script, for `finish` to survey."""
        self._flag_lines = cudnn_flags.watch_assignments()
        for owner, name in itertools.product(
            (torch._C.ScriptModule, *compat.FUNCTION_TYPES), _SAVES
        ):
            if hasattr(owner, name):
                setattr(owner, name, self._timed_save(getattr(owner, name), name))
        for name, kind in _KINDS.items():
            if hasattr(torch.jit, name):
                wrapper = self._wrap(getattr(torch.jit, name), kind)
                setattr(torch.jit, name, wrapper)
                setattr(compat.home_of(name), name, wrapper)
        if compat.HAS_NODE_API:
            for name in ("import_ir_module", "import_ir_module_from_buffer"):
                setattr(torch._C, name, self._noting_unit(getattr(torch._C, name)))

    def finish(self) -> None:
        self._models.thread.kind = "script"  # so that none of this is timed
        for subject in self._unscripted[-1:]:
            for found in blockers.survey(subject, self._script):
                self._channel.observe("module error", False, **found)

    def _timed_save(self, original: Any, method: str) -> Any:
        def save(compiled: Any, *args: Any, **kwargs: Any) -> Any:
            if self._models.thread.kind or not self._channel.is_open:
                return original(compiled, *args, **kwargs)
            timed = self._watcher.spans.timed(FRONTEND, "save", "save", compat.name_of(compiled))
            with timed as span, self._noting_errors(span, "save", compiled):
                result = original(compiled, *args, **kwargs)
            if not self._watcher.spans.thread.in_call:  # as when a probe saves it
                self._channel.observe(
                    "saved model",
                    span=span,
                    graph=self._models.key_of(compiled),
                    is_a_buffer=method == "save_to_buffer",
                    flags_set=self._flag_lines,
                )
            return result

        return save

    @contextlib.contextmanager
    def _noting_errors(self, span: int, kind: str, subject: Any) -> Iterator[None]:
        """The script may catch the error, so it is reported here."""
        before = build_errors.attributes_of(subject) if kind == "trace" else {}
        try:
            yield
        except Exception as error:
            about = describe_error(error)
            facts = build_errors.facts_of(kind, subject, before, about["message"])
            self._channel.observe("span error", span=span, error=about, facts=facts)
            if kind == "script" and self._job["surveys"]:
                self._unscripted.append(subject)
            raise

    def _noting_unit(self, importer: Any) -> Any:
        def import_module(unit: Any, *args: Any, **kwargs: Any) -> Any:
            self._loading_into = unit
            return importer(unit, *args, **kwargs)

        return import_module

    def _wrap(self, original: Any, kind: str) -> Any:
        signature = inspect.signature(original)
        state, thread = self._models.thread, self._watcher.spans.thread

        @functools.wraps(original)
        def build(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                return original(*args, **kwargs)  # let torch word the complaint
            is_nested = state.kind or thread.in_call or not self._channel.is_open
            if "_frames_up" in signature.parameters:  # names resolve in the caller's frame
                own_frames = 2 if is_nested else 3
                bound.arguments["_frames_up"] = bound.arguments.get("_frames_up", 0) + own_frames
            if not is_nested:
                return self._watch(kind, original, bound, sys._getframe(1))
            result = sites.as_if_from(sys._getframe(1))(original, bound.args, bound.kwargs)
            if kind == state.kind == "trace":
                is_module = isinstance(result, torch.jit.ScriptModule)
                state.check_copies.append(compat.core_of(result) if is_module else result)
            return result

        return build

    def _watch(self, kind: str, original: Any, bound: Any, caller: Any) -> Any:
        subject = next(iter(bound.arguments.values()))
        name = compat.name_of(subject)
        if kind == "load" and self._watcher.overrides.device:
            bound.arguments["map_location"] = self._watcher.overrides.device
        if self._watcher.cuda:
            self._watcher.cuda.before_build(bound.arguments, kind)
        args, kwargs = bound.args, bound.kwargs
        if kind == "trace":
            self._channel.observe("trace", False)
            if self._around_traces.get("as_script"):
                subject = getattr(subject, "__self__", subject)
                kind, original = "script", torch.jit.script
                args, kwargs = [subject], {}
        asked = self._job["compares"]
        is_compared = (
            asked["twin"] or asked["original"] or self._job["task"].get("name") == "convert"
        )
        examples = _examples_in(bound.arguments) if is_compared and kind == "trace" else {}
        source = self._models.known_as(subject)
        provenance: dict[str, Any] = {"steps": []}
        if source is not None:
            provenance = dict(source.provenance, source=source.key)
        if kind == "load":
            provenance = dict(self._job["provenance"] or provenance)
        with self._span(kind, name) as (span, checked), contextlib.ExitStack() as stack:
            stack.enter_context(self._noting_errors(span, kind, subject))
            if kind == "trace":
                wanted = self._around_traces
                provenance.update(stack.enter_context(tracing.watched(subject, wanted)))
            if asked["original"]:  # or later inputs would differ from the original's
                stack.callback(Generators().restore)
            result = sites.as_if_from(caller)(original, args, kwargs)
        if kind == "load":
            name = self._adopt_loaded(result)
        if self._watcher.cuda:
            self._watcher.cuda.after_build(result)
        provenance["steps"] = [*provenance["steps"], kind]
        model = self._models.built(result, name, kind, provenance)
        del checked  # held until here, so that the calls of the check count for the result
        self._channel.send("made", span=span, graph=model and model.key)
        if model is not None:
            model.examples = examples or model.examples
            self._watcher.built(subject, result, model, source)
            if asked["original"] and source is None and kind != "load":
                self._prepare_for_the_original(subject, result, model)
        return result

    def _prepare_for_the_original(self, subject: Any, result: Any, model: Any) -> None:
        model.state_names = list(state_of(getattr(subject, "__self__", subject)))
        for _, part in modules_of(subject):
            self._watcher.used(self._models.known_as(part))
        callee = self._models.unnamed_callee(model)
        self._watcher.prepared(callee, result, model.examples.get("forward"))

    @contextlib.contextmanager
    def _span(self, kind: str, name: str) -> Iterator[tuple[int, list[Any]]]:
        """Yields its id, and the list of the functions that a trace's check calls."""
        state = self._models.thread
        self._watcher.calls.forget_latest()
        state.kind, state.check_copies, state.checked = kind, [], []
        state.traced_name = name if kind == "trace" else ""
        try:
            with self._watcher.spans.timed(FRONTEND, "build", kind, name, True) as span:
                yield span, state.checked
        finally:
            state.kind = state.traced_name = ""
            state.check_copies = state.checked = ()

    def _adopt_loaded(self, result: Any) -> str:
        """Note where its functions are, and give the name that it goes by."""
        if self._loading_into is not None:
            units.remember(self._loading_into, result)
            self._loading_into = None
        name = compat.name_of(result)
        is_function = name == "PlaceholderModule"  # what torch wraps a saved function in
        return str(self._job.get("model_name") or name) if is_function else name


def _examples_in(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of `trace` or `trace_module`, by method. They are copied, since tracing may change them."""
    try:
        if "inputs" not in arguments:
            args = compat.example_args(arguments.get("example_inputs"))
            return {"forward": copied((args, arguments.get("example_kwarg_inputs") or {}))}
        by_keyword = arguments.get("example_inputs_is_kwarg")
        return {
            method: copied(((), given) if by_keyword else (compat.example_args(given), {}))
            for method, given in arguments["inputs"].items()
        }
    except Exception:  # torch will say what is wrong with them
        return {}
