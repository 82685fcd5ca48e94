"""What the call timer knows of a compiled function or method, whichever front end made it."""

from __future__ import annotations

import itertools
from typing import Any, Callable, NamedTuple

from .describe import fingerprints


class Callee:
    """An adapter makes one for each compiled callable, and may override its methods."""

    is_eager = False
    """Whether nothing of it is compiled in this run."""
    flattens = False
    """Whether it may be a trace, which returns tuples for all else."""
    has_modes = True
    """Whether it still obeys train(), eval() and its flags."""
    has_gradients = True
    is_loaded = False
    first_stage = ""
    """The step that made it, where its front end blames one."""
    state_names: list[str] | None = None
    """What its calls may change, if its module has no Python class that would tell."""
    timed_graphs: Any = None
    """For FX graphs: given a call, it makes a function that times each of their operators."""
    was_asked_for: Callable[[Any], bool] | None = None
    """For an export's stand-in: whether the script declared the sizes of those inputs."""
    needs_repeats = True
    """Whether calls after the script's would show anything."""

    def __init__(
        self, frontend: str, name: str, method: str = "forward", model: Any = None
    ) -> None:
        self.frontend = frontend
        self.name = name
        self.method = method
        self.model = model
        """The adapter's own record of what it belongs to."""
        self.graph: int | None = None
        """The key under which the adapter sent its graph."""
        self.indices = itertools.count(1)

    @property
    def module(self) -> Any:
        """What holds its state, if anything does."""
        return None

    def plain_form(self, function: Any) -> Any:
        """What to call with inputs of jitviz's own."""
        return function

    def before_call(self, function: Any, args: Any, index: int, origin: str) -> None:
        """Outside the clock. Like `after_call`, it is skipped once calls have settled."""

    def after_call(self, call: Invocation, result: Any) -> None:
        """Outside the clock, and still under the call's modes."""

    def after_error(self, function: Any) -> None:
        """Outside the clock, when a call has raised."""

    def matcher_of(self, args: Any) -> Callable[..., bool]:
        """A quick test of whether as many other arguments would be described like these."""
        seen = fingerprints(args)
        return lambda *others: fingerprints(others) == seen

    def latest_plan(self) -> Any:
        """Asked right after a call: the optimized graph that it ran, if there is one."""
        return None

    def read_plan(self, plan: Any, function: Any) -> dict[str, Any]:
        """That graph as plain data."""
        raise NotImplementedError


class Invocation(NamedTuple):
    """A call that is about to be made."""

    callee: Callee
    function: Any
    index: int  # type: ignore[assignment]
    context: int
    """The same for calls from one line, with like inputs and modes."""
    args: Any
    kwargs: Any
