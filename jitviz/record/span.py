"""The timed parts of a run: its calls, its builds, and whatever else a front end times."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from jitviz.facts.registry import frontend_named
from jitviz.record.graph import Site
from jitviz.record.value_summary import ValueSummary


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    id: int
    """Unique in its run. Profiles, failures and inner spans refer to it."""
    parent: int | None = None
    """The id of the span that it ran within."""
    frontend: str
    category: str
    """Such as call, build, compile, backward or save. A front end may add its own."""
    kind: str = ""
    """Which of its category it is. For a build: script, trace and so on, or a dotted name."""
    name: str = ""
    """Of the model or file that it worked on."""
    started: float = 0.0
    """Seconds into the run."""
    seconds: float
    """For an unfinished one, how long it had run."""
    finished: bool = True
    raised: bool = False
    starved: float = 0.0
    """The seconds that its threads waited for a core. A quick call has no reading."""
    location: Site | None = None
    graph: int | None = None
    """The key in `Run.graphs` of the graph that it made or ran."""

    @property
    def as_call(self) -> Call | None:
        return None

    @property
    def is_an_export(self) -> bool:
        return self.kind in ("export", "torch.onnx.export")

    @property
    def returned(self) -> bool:
        return self.finished and not self.raised

    @property
    def action(self) -> str:
        """Such as `torch.jit.trace`, or `a call`."""
        if "." in self.kind:
            return self.kind
        return frontend_named(self.frontend).namespace + self.kind if self.kind else self.category

    def __str__(self) -> str:
        if self.category == "backward":
            return f"the backward pass after {self.name}"
        if self.category == "compile":
            return f"the compilation of {self.name}"
        return f"{self.action}({self.name})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Call(Span):
    """One call of a compiled function or method."""

    category: str = "call"
    callable: str
    index: int
    """From 1, for each callable, over all origins: as torch's executor counts."""
    origin: str
    """script, trace-check (made by torch.jit.trace) or repeat (added after the script)."""
    inputs: tuple[ValueSummary, ...] = ()
    input_names: tuple[str, ...] = ()
    """The keywords of the last inputs."""
    grad: str = "enabled"
    cudnn: Mapping[str, bool] = field(default_factory=dict)
    optimize: bool | None = None
    memory: int | None = None
    """The process's resident bytes afterwards. Among quick calls it is read every 2 ms."""
    cuda_memory: int | None = None
    method: str = "forward"

    @property
    def as_call(self) -> Call:
        return self

    @property
    def key(self) -> tuple[str, int]:
        return self.callable, self.index

    @property
    def named_inputs(self) -> list[tuple[str, ValueSummary]]:
        """Each with what is written before it: `name=` for a keyword, and else nothing."""
        names = [""] * (len(self.inputs) - len(self.input_names))
        return list(zip(names + [f"{n}=" for n in self.input_names], self.inputs, strict=True))

    @property
    def warm_up_calls(self) -> int:
        """How many of its callable's first calls may compile."""
        # A backward graph is first made by an optimized forward call, so it warms up later.
        return frontend_named(self.frontend).warm_up_calls + (self.category == "backward")

    @property
    def is_warming_up(self) -> bool:
        return self.index <= self.warm_up_calls

    @property
    def action(self) -> str:
        return "a call"

    def __str__(self) -> str:
        return f"call {self.index} of {self.callable}"
