"""The public face of a record."""

from __future__ import annotations

from functools import cached_property

from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.releases import ReleaseChange, release_changes
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.render.cell_output import CellOutput, kernel_shell
from jitviz.render.snapshot import Bundle, first_picture, record_bundle


class Investigation:
    """A subject's runs and what was found in them. It displays itself, and prints as a report."""

    def __init__(self, record: Record, output: CellOutput | None = None) -> None:
        self._record = record
        self._output = output or CellOutput()
        if self._output.is_shown:
            self._output.update(self._bundle)

    @property
    def runs(self) -> tuple[Run, ...]:
        """In the order in which they were made. The first is the one that was asked for."""
        return self._record.runs

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Run by run, the gravest first."""
        return self._record.findings

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """What a diagnosis tried, the best first."""
        return self._record.remedies

    @property
    def changes(self) -> tuple[ReleaseChange, ...]:
        """For a comparison of versions, the pairs of releases between which behaviour changes."""
        return release_changes(self._record)

    def __str__(self) -> str:
        return record_bundle(self._record)["text/plain"]

    def __repr__(self) -> str:
        outcomes = ", ".join(run.outcome for run in self.runs if run.baseline is None)
        rules = ", ".join(finding.rule for finding in self.findings) or "no findings"
        return f"<Investigation of {self._record.subject.name}: {outcomes or 'checked'}; {rules}>"

    def _repr_html_(self) -> str:
        return self._bundle["text/html"]

    def _ipython_display_(self) -> None:
        if not kernel_shell():
            print(self)
        elif not self._output.is_already_in_this_cell():
            self._output.show(self._bundle)

    @cached_property
    def _bundle(self) -> Bundle:
        return record_bundle(self._record, first_picture(self._record))
