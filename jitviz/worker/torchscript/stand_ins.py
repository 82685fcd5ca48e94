"""Run a script with nothing compiled: `script`, `trace` and the rest hand back the eager model.

That run gets past any compiler's error. It gives the original model's outputs, which a patched
script must match, and the types that its functions meet.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import threading
import weakref
from typing import Any, Callable, Iterator

import torch

from .. import lines, modes
from ..callee import Callee, Invocation
from ..compare import values
from ..compare.copies import copy_sharing_tensors
from ..describe import fingerprints
from ..failures import describe_error
from ..jit import compat
from ..probes.value_types import TypeRecorder
from ..rng import Generators
from ..watch import Watcher
from .examples import PartCalls, describe_call

_SAVED = b"jitviz stand-in "
_GRAPH_TEXTS = ("graph", "inlined_graph", "code")


class NoGraph(str):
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
            return NoGraph()
        found = getattr(vars(self).get("_eager"), name)
        is_method = inspect.ismethod(found) and not name.startswith("__")
        return (lambda *args, **kwargs: self._call(found, args, kwargs)) if is_method else found

    def __setattr__(self, name: str, value: Any) -> None:
        if "_eager" in vars(self):
            setattr(self._eager, name, value)
        else:
            super().__setattr__(name, value)


class EagerCallee(Callee):
    """One method of a model that is left as it is. Its `model` is the module or the function."""

    is_eager = True

    def __init__(self, subject: Any, method: str = "forward") -> None:
        owner = getattr(subject, "__self__", None)
        self._module = owner if isinstance(owner, torch.nn.Module) else subject
        name = getattr(self._module, "__name__", type(self._module).__name__)
        super().__init__("torchscript", name, method, id(self._module))

    @property
    def module(self) -> Any:
        return self._module if isinstance(self._module, torch.nn.Module) else None


class _Build:
    def __init__(self, subject: Any) -> None:
        self.subject = self.given = subject
        """What is called, and what the script gave, of which that may be a copy."""
        self.calls = 0
        self.callees: dict[Any, EagerCallee] = {}


class _Depth(threading.local):
    stand_ins = 0
    modules = 0


class StandIns:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._channel = watcher, watcher.channel
        self._types = TypeRecorder()
        self._parts = PartCalls()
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
        if not watcher.job["task"]:  # noting calls needs Python's one trace function for itself
            self._types.start()

    def finish(self) -> None:
        for build in self._builds:
            is_module = isinstance(build.subject, torch.nn.Module)
            example = self._examples.get(build.given) if is_module else None
            if example and not build.calls:
                with contextlib.suppress(Exception):
                    self._eager_call(build, build.subject, example[0], example[1], True)
        self._channel.observe("types", False, **self._types.stop(self._scripted))
        self._channel.observe("part calls", False, **self._parts.as_data())
        calls = sum(build.calls for build in self._builds)
        self._channel.observe("eager reference", False, calls=calls)

    def _script(self, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if inspect.isclass(obj):
            self._scripted.update({id(getattr(m, "__code__", m)): "" for m in vars(obj).values()})
        if isinstance(obj, _Saveable) or inspect.isclass(obj) or not callable(obj):
            return obj
        self._watcher.building()
        given, obj = obj, copy_sharing_tensors(obj)
        if isinstance(obj, torch.nn.Module):
            self._parts.note_model(obj)
            self._scripted.update({id(module): path for path, module in obj.named_modules()})
            for method in vars(type(obj)).values():
                if "EXPORT" in str(getattr(method, "_torchscript_modifier", "")).upper():
                    self._scripted[id(method.__code__)] = ""
        else:
            self._scripted[id(getattr(obj, "__code__", obj))] = ""
        example = self._examples.get(given) if isinstance(obj, torch.nn.Module) else None
        stand_in, build = self._stand_in(obj, example)
        build.given = given
        return stand_in

    def _script_method(self, method: Any) -> Any:
        self._scripted[id(method.__code__)] = ""
        build = _Build(method)
        self._builds.append(build)
        return lambda owner, *args, **kwargs: self._eager_call(
            build, method.__get__(owner), args, kwargs
        )

    def _trace(self, func: Any, example_inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        keywords = kwargs.get("example_kwarg_inputs") or {}
        stand_in, build = self._stand_in(func, _as_inputs(example_inputs, keywords))
        self._run_example(build, func, example_inputs, keywords)
        return stand_in

    def _trace_module(self, mod: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in, build = self._stand_in(mod, _as_inputs(inputs.get("forward"), {}))
        for name, example in inputs.items():
            self._run_example(build, getattr(mod, name), example, {})
        return stand_in

    def _run_example(self, build: _Build, function: Any, example: Any, keywords: Any) -> None:
        generators = Generators()
        with contextlib.suppress(Exception):  # it is reported, and the script may go on
            self._eager_call(build, function, compat.example_args(example), keywords, True)
        generators.restore()

    def _stand_in(self, subject: Any, example: Any = None) -> tuple[Any, _Build]:
        build = _Build(subject)
        self._builds.append(build)
        code = getattr(getattr(subject, "forward", subject), "__code__", None)
        if (
            example is not None
            or isinstance(subject, torch.nn.Module)
            or (code and lines.is_the_users(code.co_filename))
        ):
            self._watcher.prepared(EagerCallee(subject), subject, example)
        call = functools.partial(self._eager_call, build)
        stand_in = _StandIn(subject, call)
        if isinstance(subject, torch.nn.Module):
            return stand_in, build

        # Not a module, which would become a child of any module that keeps it.
        def function(*args: Any, **kwargs: Any) -> Any:
            return call(subject, args, kwargs)

        vars(function).update(dict.fromkeys(_GRAPH_TEXTS, NoGraph()), save=stand_in.save)
        return function, build

    def _load_saved(self, f: Any, *args: Any, **kwargs: Any) -> Any:
        content = b""
        if hasattr(f, "getvalue"):
            content = f.getvalue()
        elif isinstance(f, (str, os.PathLike)) and os.path.isfile(f):
            with open(f, "rb") as file:
                content = file.read(64)
        if content.startswith(_SAVED):
            return self._moved(_Saveable.saved[int(content[len(_SAVED) :])], *args, **kwargs)
        return self._load(f, *args, **kwargs)

    def _moved(self, saved: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        eager = vars(saved).get("_eager", saved)
        if map_location is None or not isinstance(eager, torch.nn.Module):
            return saved
        device = torch.empty(0).to(map_location).device
        if all(tensor.device == device for tensor in (*eager.parameters(), *eager.buffers())):
            return saved
        return self._stand_in(copy.deepcopy(eager).to(device))[0]

    def _eager_call(
        self, build: _Build, function: Any, args: Any, kwargs: Any, is_example: bool = False
    ) -> Any:
        if self._depth.stand_ins:
            self._watcher.used(EagerCallee(function).model)
            return function(*args, **kwargs)
        if self._watcher.spans.thread.in_call:  # within torch.compile, or in a call of jitviz's
            return function(*args, **kwargs)
        is_first = not build.calls
        callee = build.callees.setdefault(getattr(function, "__name__", ""), EagerCallee(function))
        try:
            with self._deeper("stand_ins"):
                if is_example:
                    returned = function(*args, **kwargs)
                else:
                    returned = recorded_call(self._watcher, callee, function, args, kwargs)
        except Exception as error:
            self._channel.observe("eager error", False, error=describe_error(error))
            raise
        build.calls += not is_example
        for _, leaf in values.leaves(returned):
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

        @functools.wraps(call)  # a compiled module is known by that name
        def remembering(*given: Any, **kwargs: Any) -> Any:
            if not self._depth.modules and not self._watcher.spans.thread.in_call:
                with contextlib.suppress(TypeError):  # a module that cannot be hashed
                    self._examples[given[0]] = given[1:], kwargs
            self._parts.note_call(given[0], given[1:], kwargs)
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


def recorded_call(watcher: Watcher, callee: Callee, function: Any, args: Any, kwargs: Any) -> Any:
    """A call of the script's, which is not timed."""
    watcher.limit.before_call()
    watcher.channel.send("untimed_call")
    kind = hash((fingerprints((*args, *kwargs.values())), modes.fingerprint()))
    call = Invocation(callee, function, next(callee.indices), kind, args, kwargs)
    return watcher.calls.probed(call, lambda: function(*args, **kwargs))


def _as_inputs(example: Any, keywords: Any) -> Any:
    with contextlib.suppress(TypeError):  # torch would say what is wrong with it
        return (
            None if example is None and not keywords else (compat.example_args(example), keywords)
        )
    return None
