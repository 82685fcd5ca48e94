"""The record so far, to which experiments add the runs that are to stay."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jitviz.analysis.errors import open_error
from jitviz.errors import JitvizError
from jitviz.experiments.explaining import causes_in, explanation_of
from jitviz.patches.candidates import Evidence
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.record.observation import Explanation, Observation
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.settings import overrides
from jitviz.rules.registry import findings_of
from jitviz.subjects.replayable import Pasted
from jitviz.verify.judge import rank


class Ledger:
    """It keeps the findings up to date, with what the remedies have shown of them."""

    def __init__(
        self,
        record: Record,
        has_eager: bool,
        draft: Callable[[], Draft | None] = lambda: None,
        pasted: Callable[[], Pasted | None] = lambda: None,
    ) -> None:
        self.record = record
        self.has_eager = has_eager
        self._draft = draft
        self.pasted = pasted

    def draft_of(self, run: Run) -> Draft | None:
        """The text that it ran. None if there is none to edit, or that has changed since."""
        draft = self._draft()
        with contextlib.suppress(JitvizError):
            return draft and draft.with_patch(run.patch)
        return None

    def add(self, run: Run) -> int:
        """Gives its position. A run that serves another, or only a picture, has no findings."""
        if run.baseline is None and open_error(run) and (draft := self.draft_of(run)):
            causes = causes_in(Evidence(run, draft))
            run = _explained(run, [explanation_of(each, draft, draft) for each in causes])
        record = self.record = dataclasses.replace(self.record, runs=(*self.record.runs, run))
        position = len(record.runs) - 1
        if run.purpose == "comparison" and run.baseline is not None:
            self._find_again({run.baseline})
        elif run.baseline is None and run.purpose != "drawing":
            # It can be the control for an earlier one that raised.
            settled = {remedy.baseline for remedy in record.remedies}
            made = (pair for pair in enumerate(record.runs) if not pair[1].is_quoted)
            own = [at for at, each in made if each.baseline is None]
            raised = (at for at in own if record.runs[at].failure and at not in settled)
            self._find_again({position, *raised})
        return position

    def add_remedy(self, remedy: Remedy) -> None:
        remedies = tuple(sorted((*self.record.remedies, remedy), key=rank))
        self.record = dataclasses.replace(self.record, remedies=remedies)
        self._set_findings(self.record.findings)

    def add_note(self, position: int, words: str) -> None:
        run = self.record.runs[position]
        self._replace(position, dataclasses.replace(run, notes=(*run.notes, words)))

    def add_gap(self, position: int, words: str) -> None:
        if words in self.record.runs[position].gaps:
            return
        self.add_note(position, words)
        run = self.record.runs[position]
        self._replace(position, dataclasses.replace(run, gaps=(*run.gaps, words)))

    def observe(self, position: int, kind: str, data: Mapping[str, Any]) -> None:
        """What a run that does not stay in the record has shown about that one."""
        run = self.record.runs[position]
        observations = (*run.observations, Observation(kind, data))
        self._replace(position, dataclasses.replace(run, observations=observations))
        self._find_again({position})

    def explain(self, position: int, explanations: Sequence[Explanation]) -> None:
        """In place of what was known of that run's error."""
        self._replace(position, _explained(self.record.runs[position], explanations))
        self._find_again({position})

    def _replace(self, position: int, run: Run) -> None:
        runs = self.record.runs
        changed = (*runs[:position], run, *runs[position + 1 :])
        self.record = dataclasses.replace(self.record, runs=changed)

    def _find_again(self, positions: set[int]) -> None:
        findings = [each for each in self.record.findings if each.run not in positions]
        findings += [each for at in sorted(positions) for each in findings_of(self.record, at)]
        self._set_findings(sorted(findings, key=lambda finding: finding.run or 0))

    def _set_findings(self, findings: Sequence[Finding]) -> None:
        judged = tuple(_with_best_remedy(each, self.record) for each in findings)
        self.record = dataclasses.replace(self.record, findings=judged)


def _explained(run: Run, explanations: Sequence[Explanation]) -> Run:
    others = [each for each in run.observations if each.kind != Explanation.KIND]
    new = [Observation(each.KIND, dataclasses.asdict(each)) for each in explanations]
    return dataclasses.replace(run, observations=(*others, *new))


def _with_best_remedy(finding: Finding, record: Record) -> Finding:
    own = [each for each in record.remedies if each.baseline == finding.run]
    if cure := record.cure_of(finding):
        is_an_edit = cure.release or (cure.edit is not None and not overrides(cure.settings))
        settings = None if is_an_edit else cure.settings
        return dataclasses.replace(finding, settings=settings, verified=cure.verdict == "cure")
    has_failed = any(r.settings == finding.settings and r.verdict != "not tried" for r in own)
    return dataclasses.replace(finding, settings=None) if has_failed else finding
