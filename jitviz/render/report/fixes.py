"""The changes that a report offers, each once, with what a run has shown of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jitviz.record.finding import is_fault
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.settings import overrides
from jitviz.record.verification import Check, Status, worst
from jitviz.render.report.diffs import DiffLine, diff_lines
from jitviz.render.report.remedies import key_of
from jitviz.verify.judge import GONE, NOTHING_NEW, RUNS

_TONES = {"fixed": "good", "workaround": "warning", "unchecked": "warning", "faulty": "error"}


@dataclass(frozen=True)
class Fix:
    remedy: Remedy
    reason: str
    """What its run showed, in sentences."""
    status: Status
    """The worst of the steps that led to it."""

    @property
    def patch(self) -> Patch | None:
        """None for a model, which has `remedy.code` to paste instead."""
        return self.remedy.edit

    @property
    def title(self) -> str:
        return self.patch.title if self.patch else self.remedy.label

    @property
    def key(self) -> str:
        return key_of(self.remedy)

    @property
    def is_usable(self) -> bool:
        return self.remedy.is_usable

    @property
    def tone(self) -> str:
        return _TONES[self.status]

    @property
    def lead(self) -> str:
        """What its reason follows."""
        if self.status != "fixed":
            words = {"workaround": "▲ Workaround:", "unchecked": "▲ Unchecked:"}
            return words.get(self.status, "✗ Not verified:")
        if self.remedy.release:
            return f"✓ Ran on torch {self.remedy.release}:"
        return "✓ Ran as patched:" if self.patch else "✓ Ran with these settings:"

    @property
    def checks(self) -> list[Check]:
        """Those that its reason does not tell of."""
        told = (RUNS, GONE, NOTHING_NEW)
        return [
            c for c in self.remedy.checks if c.name not in told and c.detail[1:] not in self.reason
        ]

    @property
    def lines(self) -> list[DiffLine]:
        if self.patch:
            return diff_lines(self.patch)
        return [DiffLine("context", line) for line in self.remedy.code.splitlines()]

    @property
    def costs(self) -> tuple[str, ...]:
        return self.patch.costs if self.patch else ()


def fixes_for(record: Record, position: int | None) -> list[Fix]:
    """The cures of that run's faults. Without any, the edits that got part of the way."""
    faults = [each for each in record.findings if each.run == position and is_fault(each)]
    cures = [record.cure_of(each) for each in faults]
    own = [each for each in record.remedies if each.baseline == position]
    partial = [r for r in own if r.edit and r.has_a_run and not overrides(r.settings)]
    chosen = [each for each in own if each in cures] or partial[:1]
    return [fix_of(record, [each]) for each in chosen]


def applied_fix(record: Record, position: int) -> Fix | None:
    """The patch that a run ran with."""
    steps = steps_to(record, position)
    return fix_of(record, steps) if steps else None


def fix_of(record: Record, steps: Sequence[Remedy]) -> Fix:
    """For remedies that were applied in turn. The last one's patch holds them all."""
    # A later step's run outdates what an earlier one said of the same rule.
    reasons = {step.cures: step.reason for step in steps}.values()
    given_up = (step.gives_up for step in steps if step.is_usable)
    reason = " ".join(filter(None, dict.fromkeys([*given_up, *reasons])))
    return Fix(steps[-1], reason, worst(step.status for step in steps))


def steps_to(record: Record, position: int) -> list[Remedy]:
    """The remedies whose patches led from the script as written to the text of that run."""
    patch = record.runs[position].patch
    sources = [r for r in record.remedies if patch and r.edit == patch and r.baseline < position]
    step = max(sources, key=lambda each: each.baseline, default=None)
    return [*steps_to(record, step.baseline), step] if step else []
