"""All that a rule declares. Nothing outside a rule's own file knows it by name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, get_args

from jitviz.record.finding import Finding
from jitviz.rules import proofs

if TYPE_CHECKING:
    from jitviz.patches.candidates import Candidate
    from jitviz.patches.draft import Draft
    from jitviz.record.graph import Site
    from jitviz.record.settings import Settings
    from jitviz.rules.case import Case

Symptom = Literal[
    "stall", "slow build", "hang", "crash", "error", "wrong outputs", "slow calls", "other"
]
_ABOUT_TIME: tuple[Symptom, ...] = ("stall", "hang", "slow build", "slow calls")


@dataclass(frozen=True)
class Rule:
    find: Callable[[Case], Iterable[Finding]]
    """A finding's `settings` and `alternatives` are the remedies that a diagnosis tries."""
    _: KW_ONLY
    looks_at: Literal["graph", "run"] = "run"
    """`check` applies only the rules that look at a graph."""
    needs_graphs: bool = False
    """For a rule that looks at a run: whether a remedy's run must read its graphs too."""
    needs_eager: bool = False
    """Whether it finds nothing without a comparison with eager mode."""
    symptom: Symptom = "other"
    """It decides how a remedy is judged. Of a stall, for one, only a small share may be left."""
    proof: proofs.Proof = proofs.by_the_graph
    """How a later run shows that the fault is gone."""
    a_note_means: Literal["not shown here", "still there", "harmless"] = "not shown here"
    """What it says of the fault, if a later run has only a note from this rule."""
    explains_errors: bool = False
    """Whether an error that it finds is the run's exception or crash, and so its only finding."""
    is_about_devices: bool = False
    """Whether it explains a call that fails on mixed devices."""
    edits: Callable[[Case, Finding, Draft], Iterable[Candidate]] | None = None
    """The patches that a diagnosis tries for one of its findings, the best first."""
    reads_types: bool = False
    """Whether those need the types that the original met, as the edits for `blocked_at` do."""
    blocked_at: Callable[[Case, Finding], Sequence[Site] | None] | None = None
    """The stack that a compiler could not take, innermost first, for the edits that suit any."""
    stages: Callable[[Case], Mapping[str, Settings | None]] | None = None
    """The runs that tell which stage is at fault, in order. None has nothing compiled."""
    find_in_a_report: Callable[[Case], Iterable[Finding]] = lambda case: ()
    """In place of `find`, where nothing was run and a report's traceback or log is all there is."""
    frontend: str = ""
    """Filled in by the registry. Empty for a general rule."""

    @property
    def order(self) -> tuple[bool, int]:
        """Runs before graphs, then by symptom. Otherwise as they are listed."""
        return self.looks_at == "graph", get_args(Symptom).index(self.symptom)

    @property
    def name(self) -> str:
        """The name of its file, with dashes for underscores."""
        return self.find.__module__.rpartition(".")[2].replace("_", "-")

    @property
    def manual(self) -> str:
        """Its page of the manual, which is its file's docstring."""
        return (sys.modules[self.find.__module__].__doc__ or "").strip()

    @property
    def is_about_time(self) -> bool:
        """For any other rule, call times are noise and prove nothing."""
        return self.symptom in _ABOUT_TIME
