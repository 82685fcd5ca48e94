"""What a comparison with eager mode observed besides each call's verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from jitviz.record.graph import Site
from jitviz.record.run import Run


@dataclass(frozen=True, kw_only=True)
class FaultPlace:
    """The first place at which a compiled model parts from eager mode."""

    kind: str
    """What happened there. rules/departures.py has the words for each."""
    name: str = ""
    """Of the attribute, variable, operator or pass."""
    was: str = ""
    now: str = ""
    """The value that was baked in, and the one that it should have had. Empty for a tensor."""
    site: Site | None = None
    module: str | None = None
    scope: tuple[tuple[str, str], ...] = ()
    """In place of `module`, what an inlined node remembers of it."""
    alike: tuple[str, ...] = ()
    """The paths of all modules of its class."""

    @property
    def identity(self) -> object:
        """The same for one fault, whichever input showed it."""
        return self.site or self.scope or self.module or self.name


@dataclass(frozen=True)
class Departure:
    """The place at fault for a call that differs from eager."""

    KIND: ClassVar = "departure"
    callable: str
    place: FaultPlace


@dataclass(frozen=True, kw_only=True)
class Variation:
    """What a model gave for an input that jitviz made up, or after being saved and loaded."""

    KIND: ClassVar = "variation"
    callable: str
    graph: int
    method: str
    kind: str
    """example, sequence, batch, size, values, mask, gradients, mode, flag or reload."""
    label: str
    verdict: Literal["equal", "differs", "raises", "not comparable", "not tried"]
    inputs: str = ""
    detail: str = ""
    place: FaultPlace | None = None
    frontend: str = "torchscript"

    @property
    def is_wrong(self) -> bool:
        return self.verdict in ("differs", "raises")

    @property
    def is_silent_or_not_about_size(self) -> bool:
        """A loud failure at another size, or in saving, misleads nobody."""
        is_excused = self.verdict == "raises" and self.kind in ("batch", "size", "reload")
        return self.is_wrong and not is_excused

    @property
    def is_a_fault(self) -> bool:
        """Nothing says that a trace takes one batch size only, as an export's example does."""
        is_one_batch = (self.kind, self.verdict, self.frontend) == (
            "batch",
            "raises",
            "torchscript",
        )
        return self.is_silent_or_not_about_size or is_one_batch


@dataclass(frozen=True)
class RefusedSize:
    """A size that the original takes and declares free, and that a patched program turns away."""

    KIND: ClassVar = "refused size"
    label: str


@dataclass(frozen=True)
class EqualGradients:
    KIND: ClassVar = "equal gradients"
    callable: str
    count: int
    """Of inputs and parameters."""


@dataclass(frozen=True)
class BakedBranches:
    """How often the traced models let Python decide by a tensor."""

    KIND: ClassVar = "baked branches"
    count: int
    on_values: tuple[Site, ...] = ()
    """The lines that decide by its values, and not by its sizes."""


@dataclass(frozen=True, kw_only=True)
class Untried:
    """A branch or a counter that a model holds fixed, and no call tried."""

    KIND: ClassVar = "untried"
    callable: str
    site: Site | None = None
    attribute: str = ""
    why: str = ""
    """Or in words, what else could not be compared."""


@dataclass(frozen=True, kw_only=True)
class FaultyStage:
    """The first stage of torch.compile at which the script goes wrong, and the operation."""

    KIND: ClassVar = "faulty stage"
    stage: str
    operator: str = ""
    site: Site | None = None
    module: str | None = None


@dataclass(frozen=True, kw_only=True)
class NoisyStep:
    """The first operation of an eager call whose result is another in float64."""

    KIND: ClassVar = "noisy step"
    callable: str
    operator: str
    site: Site | None


@dataclass(frozen=True, kw_only=True)
class OwnCheck:
    """A comparison of the script's own that failed, and what else a call of that model does."""

    KIND: ClassVar = "own check"
    callable: str
    site: Site | None
    changes_its_input: bool
    changed_at: Site | None
    changes_its_state: bool
    is_random: bool


@dataclass(frozen=True)
class NotCompared:
    """A part of the comparison that failed."""

    KIND: ClassVar = "not compared"
    what: str
    reason: str


@dataclass(frozen=True)
class Reference:
    """What took the place of eager mode, such as an older file."""

    KIND: ClassVar = "reference"
    name: str


def reference_in(comparing: Run) -> str:
    return next((each.name for each in comparing.observed(Reference)), "eager")


def outputs_of(comparing: Run) -> str:
    """Such as `eager's outputs`."""
    name = reference_in(comparing)
    return "eager's outputs" if name == "eager" else f"the outputs of {name}"
