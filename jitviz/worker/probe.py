"""One extra job in a run, besides timing it, and what it is given to work with."""

from __future__ import annotations

from typing import Any, Callable, ContextManager, NamedTuple

from .call_limit import CallLimit
from .callee import Callee, Invocation
from .channel import Channel


class BackwardPasses:
    """The script's own."""

    def __init__(self) -> None:
        self.count = 0
        self.followed_a_call = False
        self.listeners: list[Callable[[Any], None]] = []
        """Each is given what a pass that followed a compiled call returned."""


class Context(NamedTuple):
    channel: Channel
    job: dict[str, Any]
    limit: CallLimit
    backward: BackwardPasses
    unwatched: Callable[[], ContextManager[None]]
    """Within it, calls of compiled models are not timed or probed."""


class Probe:
    """To add one, list it in watch.py."""

    TASK = ""
    """The name of the task that a run must have for it to be wanted."""
    FAILURE = "Results could not be compared"
    """How the gap begins that an error in `finish` leaves."""
    wanted_calls: float = 0
    """How many of each callable's calls `around` must see. Later ones may take a short cut."""

    def __init__(self, context: Context) -> None:
        self.channel, self.job, self.limit, self.backward, self.unwatched = context

    @classmethod
    def is_wanted(cls, job: dict[str, Any]) -> bool:
        return bool(job["task"].get("name") == cls.TASK)

    def sees(self, callee: Callee) -> bool:
        """Whether `around` is for that callable's calls."""
        return callee.frontend == "torchscript"

    def building(self) -> None:
        """In a run with nothing compiled, the script is about to hand a model to a compiler."""

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        """`subject` was compiled to `result`. `model` and `source` are the adapter's for them."""

    def prepared(self, callee: Callee, function: Any, example: Any) -> None:
        """For a model that may never be called. `example` is its args and kwargs, or None."""

    def used(self, model: Any) -> None:
        """That model has become a part of another, or is called within one."""

    def replaced(self, model: Any) -> None:
        """The script has written another model over its file, and never loaded it."""
        self.used(model)

    def around(self, call: Invocation, make: Callable[[], Any]) -> Any:
        """For a call of the script's. `make` makes it, and its result must be returned."""
        return make()

    def finish(self) -> None:
        """Called once the script has ended."""
