"""Watches torch.onnx.export with either exporter, and ONNX Runtime's sessions and their calls."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import weakref
from typing import Any, Callable

import torch

from ..compare import values
from ..compare.copies import copied, copy_with_own_parameters
from ..import_hook import after_import
from ..jit import compat
from ..rng import Generators
from . import declared, onnx_locating, onnx_stand_in, programs
from .builds import Builds, Program, is_a_program
from .handoffs import EagerHandoff, Files, Handoff, content_of, eager_behind, name_of
from .onnx_file import WAY_OUT, Binding, OnnxFile
from .stand_in import EagerProgram

RUNTIME = "ONNX Runtime"
_EXPORT, _SESSION = "torch.onnx.export", "onnxruntime.InferenceSession"
_OF_THE_TRANSLATION = (
    "opset_version",
    "dynamo",
    "training",
    "custom_translation_table",
    "custom_opsets",
    "operator_export_type",
)


class _Export:
    """One call of torch.onnx.export, by what it means."""

    def __init__(self, function: Any, args: Any, kwargs: Any) -> None:
        bound = inspect.signature(function).bind(*args, **kwargs)
        options = {k: v for k, v in bound.arguments.items() if k in _OF_THE_TRANSLATION}
        self.again = functools.partial(function, verbose=False, **options)
        bound.apply_defaults()
        given = bound.arguments
        self.model, self.file = given["model"], given["f"]
        self.names, self.output_names = given["input_names"] or (), given["output_names"] or ()
        self.shapes = given.get("dynamic_shapes")
        self.has_weights = given["export_params"]
        is_a_program_given = is_a_program(self.model) or isinstance(self.model, EagerProgram)
        self.is_traced = not (given.get("dynamo") or is_a_program_given)
        self.is_in_eval_mode = self.is_traced and "PRESERVE" not in str(given["training"])
        self.is_in_eval_mode &= "TRAINING" not in str(given["training"])
        self.example = copied(
            self.model.example_inputs if is_a_program_given else self._example_in(given)
        )

    def _example_in(self, given: dict[str, Any]) -> Any:
        args, kwargs = given["args"], given.get("kwargs") or {}
        args = args if isinstance(args, tuple) else (args,)
        if not kwargs and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        if self.is_traced:  # it passes all by position, with the defaults
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                bound = inspect.signature(self.model.forward).bind(*args, **kwargs)
                bound.apply_defaults()
                return bound.args, bound.kwargs
        return args, kwargs

    def eager(self) -> Any:
        model = getattr(self.model, "__dict__", {}).get("_eager", self.model)  # see stand_ins.py
        eager = copy_with_own_parameters(model)
        return eager.eval() if self.is_in_eval_mode and hasattr(eager, "eval") else eager


class _LocatedFile(OnnxFile):
    def __init__(self, export: _Export) -> None:
        super().__init__(export.example, export.names)
        self._export_again = export.again
        self.is_traced = export.is_traced and not isinstance(export.model, torch.jit.ScriptModule)

    def locate(self, eager: Any, inputs: Any) -> dict[str, Any] | None:
        place = onnx_locating.first_wrong_operator(self._export_again, eager, inputs)
        if place is None and self.is_traced:
            return onnx_locating.baked_in(eager, self.example, inputs)
        return place


class OnnxWatcher:
    def __init__(self, builds: Builds) -> None:
        self._builds, self._watcher = builds, builds.watcher
        self._files = Files(builds.watcher)
        self._handoffs: Any = weakref.WeakKeyDictionary()
        """Of each ONNXProgram."""
        self._runs: Any = weakref.WeakKeyDictionary()
        """For each session and each ONNXProgram that is called, what makes its calls."""
        self._compares = any(builds.watcher.job["compares"].values())
        after_import("torch.onnx", self._watch_the_exporter)
        after_import("onnxruntime", self._watch_the_runtime)

    def _watch_the_exporter(self) -> None:
        api = sys.modules["torch.onnx"]
        self._builds.watch(api, "export", self._export)
        if hasattr(getattr(api, "ONNXProgram", None), "initialize_inference_session"):
            self._builds.watch(api.ONNXProgram, "save", self._save)
            self._builds.watch(api.ONNXProgram, "__call__", self._call)

    def _watch_the_runtime(self) -> None:
        session = sys.modules["onnxruntime"].InferenceSession
        self._builds.watch(session, "__init__", self._open)
        self._builds.watch(session, "run", self._run)

    def _export(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            export = _Export(make.func, args, kwargs)
        except Exception:  # torch will say what is wrong with the arguments
            return make()
        if self._builds.is_uncompiled and not is_a_program(export.model):
            return self._stand_in_for(export)
        model, eager = export.model, None
        name = self._builds.about(model).name if is_a_program(model) else compat.name_of(model)
        if self._builds.is_compared and export.has_weights:
            eager = eager_behind(self._builds, model) if is_a_program(model) else export.eager()
        if export.is_traced or is_a_program(model):
            span_of_it = self._builds.timed("build", _EXPORT, name)
        else:
            given = dict(zip(("args", "kwargs"), export.example), dynamic_shapes=export.shapes)
            span_of_it = self._builds.exporting(_EXPORT, name, dict(given, mod=model))
        with span_of_it as span, self._watcher.calls.unwatched(), contextlib.ExitStack() as stack:
            if self._watcher.job["compares"]["original"]:  # or later inputs would differ from its
                stack.callback(Generators().restore)
            made = make()
        about = self._builds.made(span, getattr(made, "exported_program", None), name, "onnx")
        with self._watcher.calls.unwatched():
            self._remember(export, made, self._handoff(export, made, about, eager))
        return made

    def _handoff(self, export: _Export, made: Any, about: Program, eager: Any) -> Handoff:
        served = _LocatedFile(export)
        if is_a_program(export.model):
            served.guard = programs.guard_of(export.model)
        elif export.shapes:
            names = declared.names_of(export.model)
            served.guard = functools.partial(declared.check, names, export.example, export.shapes)
        if made is not None:
            served.complex_outputs = programs.complex_outputs(made.exported_program)
        try:
            if eager is not None:  # now, since the script may remove the file
                served.open(_source_of(export.file, made))
        except Exception as error:
            is_missing = isinstance(error, ImportError)
            why = f"onnxruntime is missing: {WAY_OUT}" if is_missing else values.gist_of(error)
            self._watcher.channel.observe("not compared", what="ONNX file's outputs", reason=why)
            eager = None
        return Handoff(self._watcher, about, RUNTIME, served, eager)

    def _stand_in_for(self, export: _Export) -> Any:
        self._watcher.building()
        if isinstance(export.model, EagerProgram):
            eager, example, shapes = export.model.handed_on()
        else:
            eager, example, shapes = export.eager(), export.example, export.shapes
        with self._watcher.calls.unwatched():
            made = onnx_stand_in.export(
                eager, example, export.file, export.names, export.output_names
            )
            self._remember(export, made, EagerHandoff(self._watcher, eager, example, shapes))
        return None if export.is_traced else made

    def _remember(self, export: _Export, made: Any, handoff: Handoff | EagerHandoff) -> None:
        if made is not None:
            self._handoffs[made] = handoff
        if export.file is not None:
            self._files.note(export.file, handoff)

    def _save(self, make: Callable[[], Any], program: Any, *args: Any, **kwargs: Any) -> Any:
        saved = make()
        if program in self._handoffs:
            self._files.note(args[0] if args else kwargs["destination"], self._handoffs[program])
        return saved

    def _open(self, make: Callable[[], Any], session: Any, *args: Any, **kwargs: Any) -> None:
        file = args[0] if args else kwargs.get("path_or_bytes")
        handoff = self._files.handoff_in(file)
        if isinstance(handoff, EagerHandoff):
            make()
        else:
            name = handoff.name if handoff else name_of(file)
            with self._builds.timed("build", _SESSION, name) as span:
                make()
            self._watcher.note_file(file)
            about = self._builds.made(span, None, name, "load")
            handoff = handoff or Handoff(self._watcher, about, RUNTIME, None, None)
        self._runs[session] = _Calls(handoff, session)

    def _run(self, make: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("output_names", "input_feed", "run_options"), args), **kwargs)
        calls = self._runs.get(session)
        wanted, feed = given.get("output_names"), given.get("input_feed")
        if calls is None or not isinstance(feed, dict) or {*(wanted or ())} - {*calls.outputs}:
            return make()
        if not (wanted and self._compares):
            return calls.make(make, feed)
        # Eager gives all its outputs, so the call is to give them too.
        for_all = functools.partial(make.func, session, **dict(given, output_names=None))
        outputs = dict(zip(calls.outputs, calls.make(for_all, feed)))
        return [outputs[name] for name in wanted]

    def _call(self, make: Callable[[], Any], program: Any, *args: Any, **kwargs: Any) -> Any:
        if program not in self._handoffs:
            return make()
        if program not in self._runs:
            with self._watcher.calls.unwatched():
                if program._inference_session is None:
                    program.initialize_inference_session()
            self._runs[program] = _Calls(self._handoffs[program], program._inference_session)
        calls = self._runs[program]
        tensors = (leaf for _, leaf in values.leaves((args, kwargs)) if torch.is_tensor(leaf))
        outputs = calls.make(make, dict(zip(calls.inputs, tensors)))
        return tuple(each if torch.is_tensor(each) else torch.as_tensor(each) for each in outputs)


class _Calls:
    """Those of one session. The probes see them with the arguments that the module would get."""

    def __init__(self, handoff: Handoff | EagerHandoff, session: Any) -> None:
        self.inputs = [each.name for each in session.get_inputs()]
        self.outputs = [each.name for each in session.get_outputs()]
        self._is_eager = isinstance(handoff, EagerHandoff)
        served: Any = handoff if isinstance(handoff, EagerHandoff) else handoff.served
        self._served = served
        self._loaded: Any = handoff.load()
        self._binding: Binding | None = None
        with contextlib.suppress(AttributeError, LookupError):  # no module is known to be behind it
            names = getattr(served, "names", ())
            self._binding = Binding(served.example, session.get_inputs(), names)

    def make(self, run: Callable[[], Any], feed: dict[str, Any]) -> Any:
        args, kwargs = self._inputs_for(feed)
        if self._is_eager:
            return onnx_stand_in.as_arrays(self._loaded(*args, **kwargs))
        outputs: list[Any] = []

        def call(*_: Any, **__: Any) -> Any:
            outputs[:] = [run()]
            return outputs[0] if self._served is None else self._served.as_results(outputs[0])

        self._loaded.timed(call, *args, **kwargs)
        return outputs[0]

    def _inputs_for(self, feed: dict[str, Any]) -> tuple[Any, Any]:
        with contextlib.suppress(Exception):  # ONNX Runtime will say what is wrong with the feed
            if self._binding is not None:
                return self._binding.inputs_for(feed)
            return (), {name: torch.from_numpy(array.copy()) for name, array in feed.items()}
        return (), feed


def _source_of(file: Any, program: Any) -> Any:
    if file is None:
        return program.model_proto.SerializeToString()
    return content_of(file) if hasattr(file, "write") else file
