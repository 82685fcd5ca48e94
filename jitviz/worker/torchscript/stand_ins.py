"""Run a script with nothing compiled: `script`, `trace` and the rest hand back the eager model.

That run gets past any compiler's error. It gives the original model's outputs, which a patched
script must match, and the types that its functions meet.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import threading
import weakref
from typing import Any, Callable, Iterator

import torch

from .. import results
from ..failures import describe_error
from ..probes.reference import ReferenceWriter
from ..probes.value_types import TypeRecorder
from ..rng import Generators
from ..watch import Watcher
from . import compat
from .examples import describe_call

_SAVED = b"jitviz stand-in "
_GRAPH_TEXTS = ("graph", "inlined_graph", "code")


class _NoGraph(str):
    """Empty as text, and when asked for its nodes, so that the script gets to its calls."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: []


class _Saveable(torch.nn.Module):  # type: ignore[misc]
    """Takes the place of ScriptModule, which old scripts inherit from."""

    saved: list[Any] = []  # noqa: RUF012

    def save(self, file: Any, *args: Any, **kwargs: Any) -> None:
        self.saved.append(self)
        content = _SAVED + b"%d" % (len(self.saved) - 1)
        with contextlib.ExitStack() as stack:
            (file if hasattr(file, "write") else stack.enter_context(open(file, "wb"))).write(
                content
            )

    _save_for_lite_interpreter = save


class _StandIn(_Saveable):
    def __init__(self, eager: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(eager, torch.nn.Module):
            tables = ("_parameters", "_buffers", "_modules", "training")
            self.__dict__.update({name: vars(eager)[name] for name in tables})
        self.__dict__.update(_eager=eager, _call=call)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._eager, args, kwargs)

    def train(self, mode: bool = True) -> Any:
        getattr(self._eager, "train", bool)(mode)
        self.__dict__["training"] = mode
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _GRAPH_TEXTS:
            return _NoGraph()
        found = getattr(vars(self).get("_eager"), name)
        is_method = inspect.ismethod(found) and not name.startswith("__")
        return (lambda *args, **kwargs: self._call(found, args, kwargs)) if is_method else found

    def __setattr__(self, name: str, value: Any) -> None:
        if "_eager" in vars(self):
            setattr(self._eager, name, value)
        else:
            super().__setattr__(name, value)


class _Build:
    def __init__(self, number: int, subject: Any) -> None:
        self.number = number
        self.subject = subject
        self.calls = 0


class _Depth(threading.local):
    stand_ins = 0
    modules = 0


class StandIns:
    def __init__(self, watcher: Watcher) -> None:
        self._channel = watcher.channel
        self._limit = watcher.limit
        self._writer = ReferenceWriter(watcher.job["eager_reference"])
        self._types = TypeRecorder()
        self._depth = _Depth()
        self._has_seen_backward = False
        self._builds: list[_Build] = []
        self._scripted: dict[int, str] = {}
        self._examples: Any = weakref.WeakKeyDictionary()
        """The inputs of each module's latest outermost call, for a script that only compiles it."""
        self._load = compat.jit("load")
        replacements = {
            "script": self._script,
            "script_method": self._script_method,
            "trace": self._trace,
            "trace_module": self._trace_module,
            "freeze": lambda mod, *args, **kwargs: mod,
            "optimize_for_inference": lambda mod, *args, **kwargs: mod,
            "save": lambda m, f, *args, **kwargs: m.save(f),
            "load": self._load_saved,
            "ScriptModule": _Saveable,
        }
        vars(torch.jit).update(replacements)
        self._remember_examples()
        if not watcher.job["notes_calls"]:  # which needs Python's one trace function for itself
            self._types.start()

    def finish(self) -> None:
        for build in self._builds:
            is_module = isinstance(build.subject, torch.nn.Module)
            example = self._examples.get(build.subject) if is_module else None
            if example and not build.calls:
                with contextlib.suppress(Exception):
                    self._eager_call(build, build.subject, example[0], example[1], True)
        self._channel.observe("types", False, **self._types.stop(self._scripted))
        calls = sum(build.calls for build in self._builds)
        self._channel.observe("eager reference", False, calls=calls)

    def _script(self, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if inspect.isclass(obj):
            self._scripted.update({id(getattr(m, "__code__", m)): "" for m in vars(obj).values()})
        if isinstance(obj, _Saveable) or inspect.isclass(obj) or not callable(obj):
            return obj
        if isinstance(obj, torch.nn.Module):
            self._scripted.update({id(module): path for path, module in obj.named_modules()})
            for method in vars(type(obj)).values():
                if "EXPORT" in str(getattr(method, "_torchscript_modifier", "")).upper():
                    self._scripted[id(method.__code__)] = ""
        else:
            self._scripted[id(getattr(obj, "__code__", obj))] = ""
        return self._stand_in(obj)[0]

    def _script_method(self, method: Any) -> Any:
        self._scripted[id(method.__code__)] = ""
        build = _Build(-1, method)
        self._builds.append(build)
        return lambda owner, *args, **kwargs: self._eager_call(
            build, method.__get__(owner), args, kwargs
        )

    def _trace(self, func: Any, example_inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        stand_in, build = self._stand_in(func)
        self._run_example(build, func, example_inputs, kwargs.get("example_kwarg_inputs") or {})
        return stand_in

    def _trace_module(self, mod: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in, build = self._stand_in(mod)
        for name, example in inputs.items():
            self._run_example(build, getattr(mod, name), example, {})
        return stand_in

    def _run_example(self, build: _Build, function: Any, example: Any, keywords: Any) -> None:
        generators = Generators()
        with contextlib.suppress(Exception):  # it is reported, and the script may go on
            self._eager_call(build, function, compat.example_args(example), keywords, True)
        generators.restore()

    def _stand_in(self, subject: Any) -> tuple[Any, _Build]:
        build = _Build(sum(each.number >= 0 for each in self._builds), subject)
        self._builds.append(build)
        call = functools.partial(self._eager_call, build)
        stand_in = _StandIn(subject, call)
        if isinstance(subject, torch.nn.Module):
            return stand_in, build

        # Not a module, which would become a child of any module that keeps it.
        def function(*args: Any, **kwargs: Any) -> Any:
            return call(subject, args, kwargs)

        vars(function).update(dict.fromkeys(_GRAPH_TEXTS, _NoGraph()), save=stand_in.save)
        return function, build

    def _load_saved(self, f: Any, *args: Any, **kwargs: Any) -> Any:
        content = b""
        if hasattr(f, "getvalue"):
            content = f.getvalue()
        elif isinstance(f, (str, os.PathLike)) and os.path.isfile(f):
            with open(f, "rb") as file:
                content = file.read(64)
        if content.startswith(_SAVED):
            return _Saveable.saved[int(content[len(_SAVED) :])]
        return self._load(f, *args, **kwargs)

    def _eager_call(
        self, build: _Build, function: Any, args: Any, kwargs: Any, is_example: bool = False
    ) -> Any:
        if self._depth.stand_ins:
            return function(*args, **kwargs)
        if not is_example:
            self._limit.before_call()
            build.calls += 1
        keep = self._writer.before(build.number, args, kwargs, is_example)
        is_first = build.calls <= 1
        try:
            with self._deeper("stand_ins"):
                returned = function(*args, **kwargs)
        except Exception as error:
            self._channel.observe("eager error", False, error=describe_error(error))
            raise
        keep(returned)
        for _, leaf in results.leaves(returned):
            if torch.is_tensor(leaf) and leaf.grad_fn is not None:
                leaf.register_hook(self._note_backward)
        if is_first:
            with contextlib.suppress(Exception):  # a callable may have no signature
                about = describe_call(function, args, kwargs, returned)
                self._channel.observe("eager call", False, **about)
        return returned

    def _note_backward(self, gradient: Any) -> None:
        if not self._has_seen_backward:
            self._has_seen_backward = True
            self._channel.observe("eager backward", False)

    def _remember_examples(self) -> None:
        call = torch.nn.Module.__call__

        def remembering(*given: Any, **kwargs: Any) -> Any:
            if not self._depth.modules:
                with contextlib.suppress(TypeError):  # a module that cannot be hashed
                    self._examples[given[0]] = given[1:], kwargs
            with self._deeper("modules"):
                return call(*given, **kwargs)

        torch.nn.Module.__call__ = remembering

    @contextlib.contextmanager
    def _deeper(self, what: str) -> Iterator[None]:
        depth = getattr(self._depth, what)
        setattr(self._depth, what, depth + 1)
        try:
            yield
        finally:
            setattr(self._depth, what, depth)
