"""What the comparison with eager mode says of a run's calls."""

from __future__ import annotations

from jitviz.record.comparison import Comparison
from jitviz.record.departure import Departure, NoisyStep, OwnCheck, Variation, reference_in
from jitviz.record.observation import SpeedComparison
from jitviz.record.run import Run
from jitviz.record.span import Call, Span
from jitviz.rules.entry import Entry


class AgainstEager:
    def __init__(self, run: Run, comparing: Run, frontend: str = "") -> None:
        """With a `frontend`, only of that one's calls."""
        calls = run.calls_by_callable.items() if frontend else ()
        others = {name for name, own in calls if own[0].frontend != frontend}
        self._failed = run.failure.call if run.failure else None
        self._compared = [
            each
            for each in comparing.comparisons
            if each.against == "eager" and each.callable not in others
        ]
        self.differences = [each for each in self._compared if each.verdict == "differs"]
        self.places = {each.callable: each.place for each in comparing.observed(Departure)}
        """For each callable that differs, the place at fault where that was found."""
        self.variations = [v for v in comparing.observed(Variation) if frontend in ("", v.frontend)]
        self.reference = reference_in(comparing)
        self.rounded = [each for each in self._compared if each.aspect == "rounding"]
        self.outcome = comparing.outcome
        self.with_other_random_numbers = {
            c.callable for c in self._compared if c.aspect == "random"
        }
        self.unstable = [each for each in self._compared if each.aspect == "unstable"]
        self.noisy_steps = {step.callable: step for step in comparing.observed(NoisyStep)}
        self.own_checks = comparing.observed(OwnCheck)
        is_right = not self.differences and any(c.verdict == "equal" for c in self._compared)
        self.is_right = is_right and not any(row.is_a_fault for row in self.variations)
        is_not_close = run.failure is not None and "are not close" in run.failure.message
        self.misses_own_tolerance = is_not_close and (is_right or bool(self.unstable))
        """Whether the script ends at its own assert_close, though no compiler is at fault."""
        self.speeds = [s for s in comparing.observed(SpeedComparison) if s.callable not in others]

    @property
    def difference_that_raised(self) -> Comparison | None:
        """That of the call whose exception ended the run, if eager mode returns for it."""
        found = self._of(self._failed)
        return found if found in self.differences and found and found.aspect == "raises" else None

    def differing_call(self, entry: Entry, aspect: str) -> Call | None:
        keys = {each.key for each in self.differences if each.aspect == aspect}
        return next((call for call in entry.calls if call.key in keys), None)

    def error(self, span: Span | None) -> str:
        """What eager mode raises for this call, if it does."""
        found = self._of(span)
        return found.detail if found and found.verdict == "eager raises" else ""

    def _of(self, span: Span | None) -> Comparison | None:
        key = call.key if span and (call := span.as_call) else None
        return next((each for each in self._compared if each.key == key), None)
