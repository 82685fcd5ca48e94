"""Which compiled module or function a call belongs to, kept without prolonging its life."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Callable

import torch

from ..callee import Callee, Invocation
from ..channel import Channel
from ..compare.values import leaves
from ..jit import compat
from ..spans import Spans
from . import loop_types
from .capture import Capture

FRONTEND = "torchscript"
_REREAD_ERRORS = 4
"""A script may catch an error in every call, and reading a large graph takes long."""
_last_plan = getattr(torch._C, "_last_executed_optimized_graph", lambda: None)


class CompiledModel:
    """A compiled module or function."""

    def __init__(self, key: int, name: str, origin: str) -> None:
        self.key = key
        self.name = name
        self.origin = origin
        self.callables: dict[str, ScriptCallee] = {}
        self.holders: Any = weakref.WeakSet()
        """The Python objects that lead to it."""
        self.capture: Capture | None = None
        self.last_sent: Any = None
        self.provenance: dict[str, Any] = {"steps": []}
        self.made: Callable[[], Any] = lambda: None
        """A weak reference to what its build returned."""
        self.state_names: list[str] = []
        self.examples: dict[str, Any] = {}
        """By method, the args and kwargs that it was traced with. Only where a probe needs them."""


class BuildState(threading.local):
    """The build that this thread is in the middle of."""

    kind = ""
    traced_name = ""
    check_copies: Any = ()
    """The second traces that torch.jit.trace makes only to compare with the first."""
    checked: Any = ()


class ScriptCallee(Callee):
    """One method of a compiled module, or a compiled function."""

    def __init__(self, models: CompiledModels, model: CompiledModel, method: str) -> None:
        super().__init__(FRONTEND, "", method, model)
        self.graph = model.key
        self._models = models
        self._last_origin = ""
        self._errors = 0

    @property
    def module(self) -> Any:
        made = self.model.made()
        return made if isinstance(made, torch.nn.Module) else None

    @property
    def state_names(self) -> list[str]:  # type: ignore[override]
        return self.model.state_names  # type: ignore[no-any-return]

    @property
    def first_stage(self) -> str:  # type: ignore[override]
        return next((step for step in self.model.provenance["steps"] if step != "load"), "script")

    @property
    def flattens(self) -> bool:  # type: ignore[override]
        return bool(self.model.provenance["steps"][:1] != ["script"])

    @property
    def is_loaded(self) -> bool:  # type: ignore[override]
        return "load" in self.model.provenance["steps"]

    @property
    def has_modes(self) -> bool:  # type: ignore[override]
        return bool(self.model.provenance["steps"] == ["script"])

    def plain_form(self, function: Any) -> Any:
        """A scripted module runs its hooks around the method."""
        return self.module if self.method == "forward" and self.module is not None else function

    def before_call(self, function: Any, args: Any, index: int, origin: str) -> None:
        if not self.name:
            self._models.introduce(self, function)
        if origin not in (self._last_origin, "repeat"):
            self._last_origin = origin
            self._models.refresh_graph(self, function)
        text = index == 1 and loop_types.IS_NEEDED and loop_types.typed_text(function, args)
        if text:
            self._models.channel.observe("typed graph", False, callable=self.name, text=text)

    def after_call(self, call: Invocation, result: Any) -> None:
        if not torch.is_grad_enabled() and _has_history_of_its_own(result, call):
            self._models.channel.observe("leaked grad", callable=self.name, index=call.index)

    def after_error(self, function: Any) -> None:
        """to() or a cast may have come since its first call, and the error is about the present."""
        self._errors += 1
        if self._errors <= _REREAD_ERRORS:
            self._models.refresh_graph(self, function)

    def latest_plan(self) -> Any:
        return _last_plan() if self._models.has_plans else None

    def read_plan(self, plan: Any, function: Any) -> dict[str, Any]:
        owner = self._models.owner_of(function)[0]
        core = None if owner is function else owner
        return Capture(self.name, "plan").read_plan(plan, function, core)


class CompiledModels:
    def __init__(self, channel: Channel, reads_graphs: bool, spans: Spans) -> None:
        self.thread = BuildState()
        self.channel = channel
        self.has_plans = True
        """Whether the calls that are timed are made in this process."""
        self._reads_graphs = reads_graphs
        self._keys, self._unique_name = spans.graph_keys, spans.unique_name
        # A model lives while any Python object that leads to it does, so an address that the
        # allocator hands out again is never taken for an old module.
        self._by_address: Any = weakref.WeakValueDictionary()
        self._by_holder: Any = weakref.WeakKeyDictionary()
        self._callables: Any = weakref.WeakKeyDictionary()
        self._owners: dict[int, tuple[Any, Any, str]] = {}
        if not hasattr(torch._C.ScriptMethod, "owner"):
            self._track_owners()

    def callable_of(self, function: Any) -> ScriptCallee | None:
        """The callee for a function. None for what is no model, such as a C++ class's method."""
        try:
            known: ScriptCallee | None = self._callables[function]
        except KeyError:
            known = self._callables[function] = self._identify(function)
        return known

    def unnamed_callee(self, model: CompiledModel) -> ScriptCallee:
        """For a model that may never be called."""
        callee = ScriptCallee(self, model, "forward")
        callee.name = model.name
        return callee

    def known_as(self, thing: Any) -> CompiledModel | None:
        compiled = _compiled_part(thing)
        return None if compiled is None else self._by_address.get(compat.address_of(compiled))

    def key_of(self, core: Any) -> int | None:
        """Of the graph of a C++ module or a compiled function."""
        model: CompiledModel | None = self._by_address.get(compat.address_of(core))
        return model.key if model else None

    def built(self, result: Any, name: str, origin: str, provenance: Any) -> CompiledModel | None:
        compiled = _compiled_part(result)
        if compiled is None:
            return None
        known = self.known_as(result)
        if known is not None and not known.holders:  # dead, and only waiting for the collector
            del self._by_address[compat.address_of(compiled)]
        model = self._model(result, compiled, name, origin)
        model.made = weakref.ref(result)
        if not model.provenance["steps"] or origin == "optimize_for_inference":
            model.provenance = provenance
        if origin == "optimize_for_inference":  # it rewrites a frozen module in place
            model.origin, model.capture = origin, None
        self._send_graph(model, compiled)
        return model

    def owner_of(self, function: Any) -> tuple[Any, str]:
        """The C++ module and the method's name; a function is its own owner."""
        if isinstance(function, compat.FUNCTION_TYPES):
            return function, "forward"
        if hasattr(function, "owner"):
            return function.owner, function.name
        return self._owners.get(id(function), (function, None, ""))[1:]

    def _identify(self, function: Any) -> ScriptCallee | None:
        owner, method = self.owner_of(function)
        if owner is not function and not _is_module(owner):
            return None
        model = self._model(function, owner, compat.name_of(owner), "unknown")
        if method not in model.callables:
            model.callables[method] = ScriptCallee(self, model, method)
        return model.callables[method]

    def introduce(self, callee: Callee, function: Any) -> None:
        """Name it, at its first call."""
        model, traced_name = callee.model, self.thread.traced_name
        if traced_name and model.origin == "unknown":
            model.name, model.origin = traced_name, "trace"
        owner, method = self.owner_of(function)
        name = model.name if owner is function else f"{model.name}.{method}"
        callee.name = self._unique_name(name)

    def refresh_graph(self, callee: Callee, function: Any) -> None:
        """Read it again before it runs: eval(), to() or a pass may have come since its build."""
        self._send_graph(callee.model, self.owner_of(function)[0])

    def _model(self, holder: Any, compiled: Any, name: str, origin: str) -> CompiledModel:
        address = compat.address_of(compiled)
        model: CompiledModel | None = self._by_address.get(address)
        if model is None:
            model = self._by_address[address] = CompiledModel(next(self._keys), name, origin)
        elif model.origin == "unknown" and origin != "unknown":
            model.name, model.origin, model.capture = name, origin, None
        self._by_holder[holder] = model
        model.holders.add(holder)
        return model

    def _send_graph(self, model: CompiledModel, compiled: Any) -> None:
        if not self._reads_graphs:
            return
        model.capture = model.capture or Capture(model.name, model.origin)
        try:
            graph = dict(model.capture.read(compiled), provenance=model.provenance)
        except Exception as error:  # watching must never break the script
            reason = str(error).partition("\n")[0]
            self.channel.send("gap", words=f"The graph of {model.name} could not be read: {reason}")
            return
        if graph != model.last_sent and (graph.get("entries") or graph.get("texts")):
            model.last_sent = graph
            self.channel.send("graph", key=model.key, frontend=FRONTEND, data=graph)

    def _track_owners(self) -> None:
        """Old methods do not know their module, so note it whenever one is handed out."""
        module_type = torch._C.ScriptModule
        get_method = module_type._get_method

        def get_and_note(core: Any, name: str) -> Any:
            method = get_method(core, name)
            self._owners[id(method)] = method, core, name
            return method

        module_type._get_method = get_and_note
        if "forward" in vars(module_type):  # 1.0.1 has a short cut around ScriptMethod
            module_type.forward = lambda core, *args, **kwargs: get_and_note(core, "forward")(
                *args, **kwargs
            )


def _compiled_part(model: Any) -> Any:
    if isinstance(model, torch.jit.ScriptModule):
        return compat.core_of(model)
    return model if isinstance(model, compat.FUNCTION_TYPES) else None


def _is_module(owner: Any) -> bool:
    if not isinstance(owner, torch._C.ScriptModule):
        return False
    return not compat.HAS_NODE_API or not str(owner._type()).startswith("__torch__.torch.classes.")


def _has_history_of_its_own(result: Any, call: Invocation) -> bool:
    """From a graph that the optimizer differentiated, and not handed through from outside."""
    made = [leaf for _, leaf in leaves(result) if getattr(leaf, "grad_fn", None) is not None]
    given = {id(leaf) for _, leaf in leaves((call.args, call.kwargs))} if made else set()
    return any(id(leaf) not in given and "Differentiable" in leaf.grad_fn.name() for leaf in made)
