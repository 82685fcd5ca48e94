"""What is kept about each function or module that torch.compile was given."""

from __future__ import annotations

import re
import weakref
from typing import Any, Callable

from ..callee import Callee
from . import guard_text
from .fx_times import TimedGraphs
from .hooks import Compiled, eager_function, tensor_guard

FRONTEND = "compile"
_ENOUGH_STEADY_CALLS = 3


class CompiledCallee(Callee):
    timed_graphs = TimedGraphs

    def __init__(
        self, name: str, given: Compiled, on_call: Callable[[CompiledCallee], None]
    ) -> None:
        super().__init__(FRONTEND, name)
        self.backend: str = given.options["backend"]
        self.code = code_of(given)
        self.index = 0
        """Of the latest call that took no short cut, or that compiled."""
        self.ran: list[Any] = []
        """The pieces that its latest call ran."""
        self.graphs: dict[Any, int | None] = {}
        """The key of the graph that was sent for each way through its pieces."""
        self.noted_graphs = 0
        self.next_key: int | None = None
        self.failure: dict[str, Any] = {}
        """What its latest failed compilation raised."""
        self.has_compiled = self.is_recompiled = self.has_raised = False
        self._module = None if given.module is None else weakref.ref(given.module)
        self._on_call = on_call
        self._last_compiling = 0
        self._is_repeating = False

    @property
    def module(self) -> Any:
        return self._module and self._module()

    def plain_form(self, function: Any) -> Any:
        """Each unlike input would be compiled anew. The script's own calls try the compiler."""
        return eager_function(function)

    @property
    def is_steady(self) -> bool:
        return self.index > self._last_compiling

    @property
    def needs_repeats(self) -> bool:  # type: ignore[override]
        """One that compiles yet again has no steady time to show."""
        is_unsteady = self._is_repeating and not self.is_steady
        return not is_unsteady and self.index - self._last_compiling < _ENOUGH_STEADY_CALLS

    def before_call(self, function: Any, args: Any, index: int, origin: str) -> None:
        self.index, self._is_repeating = index, origin == "repeat"
        self._on_call(self)

    def matcher_of(self, args: Any) -> Callable[..., bool]:
        return tensor_guard(args) or super().matcher_of(args)

    @property
    def latest_index(self) -> int:
        """A short cut takes its number without a word, and only its repr tells where a count is."""
        return int(re.sub(r"\D", "", repr(self.indices))) - 1

    def note_compiling(self) -> None:
        self.index = self._last_compiling = self.latest_index

    def path_of(self, address: int) -> str | None:
        return self.paths().get(address)

    def scope_reader(self, within: str | None) -> Callable[[Any], Any]:
        """For the nodes of a frame of the module at that path."""
        paths = self.paths()
        outer = [[within, type(self.module.get_submodule(within)).__name__]] if within else []

        def scope(node: Any) -> Any:
            found, above = list(outer), within or ""
            for key, (source, kind) in (node.meta.get("nn_module_stack") or {}).items():
                address = key.partition("@")[0]
                path = paths.get(int(address)) if address.isdigit() else None
                path = (
                    re.sub(r"^(self|fn)\b\.?", "", guard_text.readable(source))
                    if path is None
                    else path
                )
                if path and path != above:
                    name = path[len(above) + 1 :] if path.startswith(above + ".") else path
                    found.append([name, getattr(kind, "__name__", str(kind))])
                    above = path
            return found

        return scope

    def paths(self) -> dict[int, str]:
        module = self.module
        return {} if module is None else {id(each): path for path, each in module.named_modules()}


def code_of(given: Compiled) -> Any:
    """What two callables have in common if torch shares its compilations between them."""
    function = getattr(given.function, "__wrapped__", given.function)
    function = function if given.module is None else given.module.forward
    return getattr(function, "__code__", None) or name_of(given)


def name_of(given: Compiled) -> str:
    if given.module is not None:
        return f"{type(given.module).__name__}.forward"
    function = getattr(given.function, "__wrapped__", given.function)
    function = getattr(function, "func", function)  # a partial
    name = getattr(function, "__qualname__", type(function).__name__)
    return str(name).rpartition("<locals>.")[2].replace("_VariableFunctionsClass", "torch")
