"""Watches torch.onnx.export with either exporter, and ONNX Runtime's sessions and their calls."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import Any, Callable

import torch

from .. import sites
from ..compare import values
from ..import_hook import after_import
from ..jit import compat
from ..rng import Generators
from . import onnx_stand_in
from .builds import Builds, Program, is_a_program
from .handoffs import EagerHandoff, Files, Handoff, content_of, eager_behind, name_of
from .onnx_call import ExportedFile, OnnxExport
from .onnx_file import WAY_OUT, Binding
from .stand_in import EagerProgram

RUNTIME = "ONNX Runtime"
_EXPORT, _SESSION = "torch.onnx.export", "onnxruntime.InferenceSession"
_UNSEEN_CALLS = ("run_with_iobinding", "run_with_ort_values", "run_async")


class OnnxWatcher:
    def __init__(self, builds: Builds) -> None:
        self._builds, self._watcher = builds, builds.watcher
        self._files = Files(builds.watcher)
        self._handoffs: Any = weakref.WeakKeyDictionary()
        """Of each ONNXProgram."""
        self._runs: Any = weakref.WeakKeyDictionary()
        """For each session and each ONNXProgram that is called, what makes its calls."""
        self._unchecked: set[str] = set()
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
        for name in filter(functools.partial(hasattr, session), _UNSEEN_CALLS):
            self._builds.watch(session, name, functools.partial(self._run_unseen, name))

    def _run_unseen(self, name: str, make: Callable[[], Any], *_: Any, **__: Any) -> Any:
        self._leave_unchecked(f"Calls of {name} are not timed or compared. Only those of run are.")
        return make()

    def _leave_unchecked(self, why: str) -> None:
        if why not in self._unchecked:
            self._unchecked.add(why)
            self._watcher.channel.observe("untried", False, callable="", why=why)

    def _export(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            export = OnnxExport(make.func, args, kwargs)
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
            made = sites.as_if_from(sites.caller())(make.func, args, kwargs)
        about = self._builds.made(span, getattr(made, "exported_program", None), name, "onnx")
        if not export.has_weights:
            self._leave_unchecked("The ONNX file has no weights, so it was not compared.")
        misnamed = export.misnamed_inputs()
        if misnamed:
            site = sites.of_frame(sites.caller())
            self._watcher.channel.observe("misnamed inputs", False, site=site, **misnamed)
        with self._watcher.calls.unwatched():
            self._remember(export, made, self._handoff(export, made, about, eager))
        return made

    def _handoff(self, export: OnnxExport, made: Any, about: Program, eager: Any) -> Handoff:
        served = ExportedFile(export, made)
        try:
            if eager is not None:  # now, since the script may remove the file
                served.open(_source_of(export.file, made))
        except Exception as error:
            is_missing = isinstance(error, ImportError)
            why = f"onnxruntime is missing: {WAY_OUT}" if is_missing else values.gist_of(error)
            self._watcher.channel.observe("not compared", what="ONNX file's outputs", reason=why)
            eager = None
        return Handoff(self._watcher, about, RUNTIME, served, eager)

    def _stand_in_for(self, export: OnnxExport) -> Any:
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

    def _remember(self, export: OnnxExport, made: Any, handoff: Handoff | EagerHandoff) -> None:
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
            if handoff is None and self._files.has_any:
                self._leave_unchecked(
                    f"{name} is not a file as torch.onnx.export wrote it, so it was not compared."
                )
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
