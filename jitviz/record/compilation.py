"""What is known of each compilation that a call caused: why, its phases, and what it found."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jitviz.common.caching import cached_on_argument
from jitviz.common.units import duration
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.span import Call, Span

_STATES = {"grad_mode": "the grad mode", "num_threads": "the number of threads"}


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """What torch.compile was given."""

    KIND: ClassVar = "compiled"
    callable: str
    site: Site | None
    backend: str
    dynamic: bool | None = None
    fullgraph: bool = False
    is_built_in: bool = False
    """Whether it is one of torch's own modules."""


@dataclass(frozen=True, kw_only=True)
class Start:
    KIND: ClassVar = "compilation"
    span: int
    frame: int
    """The same for all compilations of one function."""
    site: Site
    module: str | None = None


@dataclass(frozen=True, kw_only=True)
class Change:
    """Why the earlier compilations of a function did not fit."""

    KIND: ClassVar = "recompilation"
    span: int
    kind: str
    """size, rank, stride, dtype, device, requires_grad, value, length, keys, identity, type,
    global state, owner or other. `owner` is the class of the module that a decorator wraps."""
    source: str
    """As torch spells it, such as `L['self'].count`."""
    subject: str
    guard: str
    axis: int | None = None
    was: str = ""
    now: str = ""
    type: str = ""
    is_attribute: bool = False
    """Whether it is a module's."""
    site: Site | None = None

    @property
    def name(self) -> str:
        if self.kind == "global state":
            return _STATES.get(self.subject, self.subject.replace("_", " ") or "a global switch")
        if self.subject.startswith("___stack"):
            return "a value from before a graph break"
        # These are the names in the function that torch puts around a built-in layer.
        name = (
            self.subject.replace("args[0]", "input")
            if self.source.startswith("L['args']")
            else self.subject
        )
        return f"`{name}`"

    def __str__(self) -> str:
        was, now = map(_shortened, (self.was, self.now))
        both = f" from {was} to {now}" if was and now else f" to {now}" if now else ""
        aspects = {
            "size": f"the size of {self.name} on axis {self.axis} changed{both}",
            "rank": f"the number of dimensions of {self.name} changed{both}",
            "length": f"the length of {self.name} changed{both}",
            "stride": f"the memory layout of {self.name} changed",
            "keys": f"the keys of {self.name} changed",
            "identity": f"{self.name} is another object",
            "value": f"{self.name} changed{both}",
            "owner": "modules of several classes share one decorator, which is compiled for each",
            "global state": f"{self.name} changed",
            "other": (
                "the backend is another object"
                if "backend" in self.guard.lower() and not self.source
                else f"the assumption `{self.guard}` no longer holds"
            ),
        }
        return aspects.get(self.kind, f"the {self.kind} of {self.name} changed")


@dataclass(frozen=True, kw_only=True)
class Limit:
    KIND: ClassVar = "recompile limit"
    span: int
    limit: int


@dataclass(frozen=True, kw_only=True)
class Break:
    KIND: ClassVar = "graph break"
    span: int
    kind: str
    said: str
    stack: tuple[Site, ...]
    """Innermost first, without torch's frames."""
    inside: Site | None = None
    """The very innermost frame, which may be torch's."""
    chosen_by: str = ""
    """For a break in a package, the script's keyword that makes it go there."""
    chosen_at: Site | None = None


@dataclass(frozen=True)
class Operation:
    operator: str
    site: Site | None


@dataclass(frozen=True)
class Loop:
    site: Site
    turns: int
    operations: int


@dataclass(frozen=True, kw_only=True)
class Traced:
    KIND: ClassVar = "traced graph"
    span: int
    operations: int
    loop: Loop | None = None
    random: Operation | None = None
    """The first that draws random numbers."""
    half_cast: Operation | None = None
    fixed_sizes: dict[str, Site] = field(default_factory=dict)
    """The line that makes a constant of each size that torch tried to leave free."""
    static_sizes: tuple[int, ...] = ()
    """The sizes of its weights, and of other tensors whose shapes are always fixed."""


@dataclass(frozen=True, kw_only=True)
class LeftEager:
    """The compilation raised. Unless the call raised too, that function then ran eagerly."""

    KIND: ClassVar = "left eager"
    span: int
    type: str
    is_a_break: bool
    said: str
    stack: tuple[Site, ...]


@dataclass(frozen=True, kw_only=True)
class _Phases:
    KIND: ClassVar = "compile phases"
    span: int
    seconds: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class CallGraph:
    """The graph of a call that compiled."""

    KIND: ClassVar = "call graph"
    callable: str
    index: int
    graph: int


def graph_of(run: Run, call: Call) -> int | None:
    """The key of the graph that a call ran. torch.compile makes it within that call or before."""
    own = (each for each in run.observed(CallGraph) if each.callable == call.callable)
    made = [each.graph for each in own if each.index <= call.index]
    return made[-1] if made else call.graph


@dataclass(frozen=True)
class Unwatched:
    """A hook that this release of torch lacks."""

    KIND: ClassVar = "unwatched"
    what: str


@dataclass
class Compilation:
    span: Span
    call: Call
    """The one that it held up. For a backward graph, the backward pass."""
    backend: str = ""
    start: Start | None = None
    change: Change | None = None
    limit: Limit | None = None
    traced: Traced | None = None
    left_eager: LeftEager | None = None
    breaks: list[Break] = field(default_factory=list)
    nested_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def phases(self) -> dict[str, float]:
        """The seconds of each by itself."""
        if self.start is None:
            return {"the backward graph": self.span.seconds}
        backend, inductor = (self.nested_seconds.get(name, 0.0) for name in ("backend", "inductor"))
        name = {"eager": "", "aot_eager": "AOTAutograd", "inductor": "AOTAutograd"}.get(
            self.backend, "the backend"
        )
        if not name or not self.nested_seconds:
            return {"Dynamo": self.span.seconds} if self.nested_seconds else {}
        found = {
            "Dynamo": self.span.seconds - backend,
            name: backend - inductor,
            "Inductor": inductor,
        }
        return {phase: seconds for phase, seconds in found.items() if seconds > 0}

    @property
    def reason(self) -> str:
        if self.limit:
            return "the recompile limit: eager from here on"
        if self.change:
            return f"recompiled: {self.change}"
        return "compiled" if self.start else "compiled the backward graph"


def compilations_of(run: Run) -> list[Compilation]:
    """In the order of their start."""
    return [each for own in by_call(run).values() for each in own]


@cached_on_argument
def by_call(run: Run) -> dict[int, list[Compilation]]:
    """By the id of the call or the backward pass."""
    found: dict[int, list[Compilation]] = {}
    for each in _joined(run):
        found.setdefault(each.call.id, []).append(each)
    return found


def reason_of(compilations: list[Compilation]) -> str:
    """The most telling, of those of one call."""
    return max(compilations, key=lambda each: (bool(each.limit), bool(each.change))).reason


def phases_text(compilations: list[Compilation]) -> str:
    totals: dict[str, float] = defaultdict(float)
    for each in compilations:
        for phase, seconds in each.phases.items():
            totals[phase] += seconds
    return ", ".join(f"{phase} {duration(seconds)}" for phase, seconds in totals.items())


def _shortened(value: str) -> str:
    return f"{float(value):.5g}" if re.fullmatch(r"-?\d+\.\d{6,}(e-?\d+)?", value) else value


def _joined(run: Run) -> list[Compilation]:
    spans = sorted((s for s in run.other_spans if s.category == "compile"), key=lambda s: s.id)
    if not spans:
        return []
    parents = {span.parent for span in spans}
    calls = {call.id: call for call in (*run.calls, *run.backward_passes) if call.id in parents}
    backends = {each.callable: each.backend for each in run.observed(Compiled)}
    found = {
        span.id: Compilation(span, call, backends.get(call.callable, ""))
        for span in spans
        if (call := calls.get(-1 if span.parent is None else span.parent))
    }
    fields: dict[str, Any] = {
        "start": Start,
        "change": Change,
        "limit": Limit,
        "traced": Traced,
        "left_eager": LeftEager,
    }
    for name, kind in fields.items():
        for each in (each for each in run.observed(kind) if each.span in found):
            setattr(found[each.span], name, each)
    for broken in (each for each in run.observed(Break) if each.span in found):
        found[broken.span].breaks.append(broken)
    for phases in (each for each in run.observed(_Phases) if each.span in found):
        found[phases.span].nested_seconds = phases.seconds
    return list(found.values())
