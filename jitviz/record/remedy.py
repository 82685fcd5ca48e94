"""What came of trying one remedy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jitviz.record.patch import Patch
from jitviz.record.settings import Settings, cpp_snippet, overrides, snippet
from jitviz.record.verification import Check, Grade, Status

Verdict = Literal[
    "cure", "unchecked", "helps", "moves the stall", "changes outputs", "no cure", "not tried"
]
VERDICTS: tuple[Verdict, ...] = (
    "cure",
    "unchecked",
    "helps",
    "moves the stall",
    "changes outputs",
    "no cure",
    "not tried",
)
"""The best first."""
STOPPED_EARLY = "Stopped before it began."


@dataclass(frozen=True, kw_only=True)
class Remedy:
    settings: Settings
    run: int
    """The position of the run that tried it. If Stop came first, it equals `baseline`."""
    baseline: int
    """The position of the run that this remedy should cure."""
    verdict: Verdict
    reason: str
    cures: tuple[str, ...] = ()
    """The rules whose findings are gone."""
    worst: float | None = None
    """The slowest call, in seconds."""
    warm_up: float | None = None
    """All that the calls took above their steady time."""
    steady: float | None = None
    cut_short: bool = False
    """Then `worst` and `warm_up` are only the least that they would have been."""
    outputs: Literal["equal", "equal to eager", "differ", "not compared"] = "not compared"
    edit: Patch | None = None
    """What was run, in place of any override. None for a model, which has no lines to edit."""
    release: str = ""
    """The newer torch that it ran on, if that is the remedy."""
    leaves: tuple[str, ...] = ()
    """The locations of the findings that stay, where it cures only some of a rule's."""
    checks: tuple[Check, ...] = ()
    grade: Grade | None = None
    gives_up: str = ""
    """For a workaround, what it drops of all that the script asked for."""

    @property
    def is_usable(self) -> bool:
        """Whether no check failed, so that `fix` takes it."""
        return self.verdict in ("cure", "unchecked")

    @property
    def status(self) -> Status:
        if not self.is_usable:
            return "faulty"
        # In a file from before there were checks, a cure may be one that nothing was compared for.
        if self.verdict == "unchecked" or (not self.checks and self.outputs == "not compared"):
            return "unchecked"
        return "workaround" if self.gives_up else "fixed"

    @property
    def label(self) -> str:
        if self.release:
            return f"torch {self.release}"
        is_a_switch = self.edit is None or overrides(self.settings)
        return self.edit.title if self.edit and not is_a_switch else str(self.settings)

    @property
    def patch(self) -> str:
        """The unified diff, or nothing."""
        return self.edit.diff if self.edit else ""

    @property
    def has_a_run(self) -> bool:
        return self.run != self.baseline

    @property
    def code(self) -> str:
        """Lines to paste."""
        if self.release:
            return f"# pip install torch=={self.release}"
        return self.edit.code if self.edit else snippet(self.settings)

    @property
    def cpp(self) -> str:
        """With runtime=libtorch, the same as lines of C++."""
        return cpp_snippet(self.settings)
