"""What one worker process did, from its start to now."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Literal

from jitviz.record.comparison import Comparison
from jitviz.record.graph import Graph, Site
from jitviz.record.isolation import EndedEarly
from jitviz.record.observation import Observation, Observed, typed
from jitviz.record.patch import Patch
from jitviz.record.profile import Profile
from jitviz.record.settings import Settings
from jitviz.record.span import Call, Span

MAX_CALLS = 2_000_000
"""In one run, and in one file."""
SCRIPT = ""
"""The script's key in `Run.sources`."""

Outcome = Literal[
    "running", "finished", "raised", "timed-out", "crashed", "out-of-memory", "stopped", "not-run"
]


@dataclass(frozen=True)
class Failure:
    """The exception that ended the script, or one of its threads."""

    type: str
    message: str
    traceback: str = ""
    location: Site | None = None
    span: Span | None = None
    """The one that raised it."""

    @property
    def call(self) -> Call | None:
        return self.span.as_call if self.span else None


@dataclass(frozen=True)
class Effect:
    """Whether a setting took effect; `reason` says why not, or why it will not matter."""

    applied: bool
    reason: str = ""


@dataclass(frozen=True)
class Setup:
    """How a run was started, apart from its settings."""

    revision: int = 0
    """Differs between runs if the script was edited in between."""
    timeout: float | None = None
    """None if no process was started."""
    max_memory: int | None = None
    in_own_python: bool = True
    """Whether the interpreter was jitviz's own."""
    seeded: bool = False
    """Whether the random numbers of Python, NumPy and torch began at seed 0."""
    was_forked: bool = False
    """Whether its worker was a fork, and not a new process."""


@dataclass(frozen=True, repr=False)
class Run:
    """One replay of a subject in a fresh process. To be read, not constructed.

    Only the attributes that docs/reference.md lists are public.
    """

    outcome: Outcome

    # What was asked for.
    settings: Settings = field(default_factory=Settings)
    patch: Patch | None = None
    purpose: str = "replay"
    """replay, check, drawing, release, comparison, stage or remedy."""
    baseline: int | None = None
    """For a comparison or a remedy, the position of the run that it serves."""
    release: str = ""
    """The torch version that was asked for, if one was."""
    setup: Setup = field(default_factory=Setup)
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The script and the user's modules as they were for it, before its patch.

    A module's key is its path. In a bundle it is its name, and a text is left out if it is the
    bundle's own. A run that serves another has that one's.
    """

    # What happened.
    environment: Mapping[str, str] = field(default_factory=dict)
    effects: Mapping[str, Effect] = field(default_factory=dict)
    calls: tuple[Call, ...] = ()
    other_spans: tuple[Span, ...] = ()
    graphs: Mapping[int, Graph] = field(default_factory=dict)
    plans: Mapping[str, Graph] = field(default_factory=dict)
    """For each callable, the optimized graph that its last call ran."""
    comparisons: tuple[Comparison, ...] = ()
    observations: tuple[Observation, ...] = ()
    output: str = ""
    """What the script printed, on stdout and stderr together."""
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """The notes that say what could not be seen or finished. With any, the run is incomplete."""

    # How it ended.
    seconds: float = 0.0
    peak_memory: int = 0
    failure: Failure | None = None
    exit: str = ""
    """How a crashed process ended: `SIGSEGV`, `exit status 3`."""
    stack: tuple[Site, ...] = ()
    """The Python stack when it crashed or was ended, innermost first."""

    # Its native stacks.
    profiles: tuple[Profile, ...] = ()
    unsampled: str = ""
    """Why a long stretch has no profile."""
    held: float = 0.0
    """The seconds for which sampling held the process. The spans' times leave them out."""

    @property
    def spans(self) -> Iterator[Span]:
        """The calls first."""
        return itertools.chain(self.calls, self.other_spans)

    @cached_property
    def builds(self) -> tuple[Span, ...]:
        """Each outermost compilation or load of a model."""
        return tuple(span for span in self.other_spans if span.category == "build")

    def observed(self, kind: type[Observed]) -> list[Observed]:
        return typed(self.observations, kind)

    @cached_property
    def ended_early(self) -> EndedEarly | None:
        return next(iter(self.observed(EndedEarly)), None)

    @cached_property
    def frontends(self) -> frozenset[str]:
        """The names of those that it is seen to have used."""
        first_calls = (calls[0] for calls in self.calls_by_callable.values())
        return frozenset(span.frontend for span in (*first_calls, *self.other_spans))

    @cached_property
    def compiling_calls(self) -> frozenset[int | None]:
        """The ids of the calls and backward passes that a compilation held up."""
        return frozenset(span.parent for span in self.other_spans if span.category == "compile")

    @property
    def is_compiling(self) -> bool:
        """Or was, when it was ended."""
        return any(s.category == "compile" and not s.finished for s in self.other_spans)

    @property
    def was_skipped(self) -> bool:
        """Whether no process could be started for it. Its note says why."""
        return self.outcome == "stopped" and self.setup.timeout is None and bool(self.notes)

    @property
    def is_quoted(self) -> bool:
        """Whether it is only what a pasted report tells of a run of its author's."""
        return self.outcome == "not-run"

    @property
    def has_its_own_torch(self) -> bool:
        """Whether the release was chosen for it, so that any other may not show the same."""
        return bool(self.release) or not self.setup.in_own_python

    @cached_property
    def slowest(self) -> Call | None:
        return max(self.calls, key=lambda call: call.seconds, default=None)

    @property
    def conditions(self) -> str:
        """Such as `as written`, or `torch 1.12.0, optimize=false`."""
        parts = [f"torch {self.release}"] if self.release else []
        parts += [f"patched: {self.patch.title}"] if self.patch else []
        return ", ".join(
            parts + ([str(self.settings)] if not parts or self.settings != Settings() else [])
        )

    @cached_property
    def calls_by_callable(self) -> Mapping[str, list[Call]]:
        grouped: dict[str, list[Call]] = {}
        for call in self.calls:
            grouped.setdefault(call.callable, []).append(call)
        return grouped

    @cached_property
    def backward_passes(self) -> list[Call]:
        """Each as a call of such as `Net.backward`, with the inputs of the call before it."""
        found: list[Call] = []
        counts: Counter[str] = Counter()
        for span in (each for each in self.other_spans if each.category == "backward"):
            calls = self.calls_by_callable.get(span.name, [])
            if at := bisect.bisect(calls, span.started, key=lambda call: call.started):
                name, counts[span.name] = _backward_of(span.name), counts[span.name] + 1
                own = {each.name: getattr(span, each.name) for each in fields(Span)}
                found.append(replace(calls[at - 1], **own, callable=name, index=counts[span.name]))
        return found

    @cached_property
    def timed_by_name(self) -> Mapping[str, list[Call]]:
        """The calls of each callable, and its backward passes under a name of their own."""
        grouped = dict(self.calls_by_callable)
        for each in self.backward_passes:
            grouped.setdefault(each.callable, []).append(each)
        return grouped

    @cached_property
    def unfinished(self) -> Span | None:
        """What is running, or was at the end. Of several, the innermost."""
        return next((span for span in self.spans if not span.finished), None)

    def is_like(self, other: Run) -> bool:
        """Whether it ran the same script on the same torch."""
        own, others = ((run.setup.revision, run.release, run.patch) for run in (self, other))
        return own == others

    def profile_of(self, span: Span | None) -> Profile | None:
        """For None, that of the latest long stretch outside any span, if no span followed it."""
        if span is not None:
            return next((each for each in self.profiles if each.span == span.id), None)
        last = max((each.started for each in self.spans), default=-1.0)
        outside = (each for each in reversed(self.profiles) if each.span is None)
        return next((each for each in outside if each.started > last), None)

    def __repr__(self) -> str:
        return f"<Run {self.conditions}: {self.outcome}, {len(self.calls)} calls>"


def _backward_of(name: str) -> str:
    """`Net.backward #2` for `Net.forward #2`, and `f.backward` for a function."""
    return re.sub(r"(?:\.forward)?( #\d+)?$", r".backward\1", name, count=1)
