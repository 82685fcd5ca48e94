"""The public face of a record."""

from __future__ import annotations

import dataclasses
import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitviz.analysis.gaps import all_gaps
from jitviz.analysis.releases import ReleaseChange, release_changes
from jitviz.common.writing import destination_of
from jitviz.errors import JitvizError
from jitviz.record.bundle import Bundle
from jitviz.record.finding import Finding
from jitviz.record.hotspots import Hotspot, SteadyProfile
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.verification import Status
from jitviz.render.cell_output import CellOutput, kernel_shell
from jitviz.render.report.report import record_report
from jitviz.render.report.snapshot import MimeBundle, first_picture, record_bundle
from jitviz.subjects.replayable import Replayable, Script, shareable, sources_of

if TYPE_CHECKING:
    from jitviz.exports.files import Export


class Investigation:
    """A subject's runs and what was found in them. It displays itself, and prints as a report."""

    def __init__(
        self, record: Record, output: CellOutput | None = None, origin: Replayable | None = None
    ) -> None:
        self._record = record
        self._origin = origin
        self._output = output or CellOutput()
        if self._output.is_shown:
            self._output.update(self._bundle)

    @property
    def runs(self) -> tuple[Run, ...]:
        """In the order in which they were made. The first is the one that was asked for."""
        return self._record.runs

    @property
    def status(self) -> Status:
        """healthy, fixed, workaround, unchecked, faulty or incomplete. The first two are good."""
        return record_report(self._record).status

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Run by run, the gravest first."""
        return self._record.findings

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """What a diagnosis tried, the best first."""
        return self._record.remedies

    @property
    def patch(self) -> str:
        """The accepted edits as one diff, for `git apply`. `status` says how far they are shown."""
        return self._record.patch.diff if self._record.patch else ""

    @property
    def sources(self) -> dict[str, str]:
        """The whole new text of each cell or file that `patch` changes, by its name.

        Cells are in the order in which to run them. For a live model, a last one gives it back.
        """
        origin, patch = self._origin, self._record.patch
        if isinstance(origin, Script) and patch:
            return origin.sources(patch)
        draft = origin.draft() if origin and patch else None
        return sources_of(draft, patch) if draft and patch else {}

    @cached_property
    def model(self) -> Any:
        """For a live nn.Module, a copy of the patched classes, with its weights and mode."""
        return self._origin.model(self._record.patch) if isinstance(self._origin, Script) else None

    @property
    def hotspots(self) -> tuple[Hotspot, ...]:
        """Of the latest profile: each operator's own steady time, the slowest first."""
        profiles = [each for run in self._record.runs for each in run.observed(SteadyProfile)]
        return profiles[-1].hotspots if profiles else ()

    @property
    def changes(self) -> tuple[ReleaseChange, ...]:
        """For a comparison of versions, the pairs of releases between which behaviour changes."""
        return release_changes(self._record)

    def save(self, path: str | os.PathLike[str], *, weights: bool | None = None) -> Path:
        """Write a `.jitviz` file, which `load_investigation` opens without torch.

        Args:
            weights: Put in the model and its inputs, which a replay elsewhere needs. By default,
                only if this investigation was opened with them.
        """
        from jitviz.exports.files import Export

        if destination_of(path).suffix.lower() != ".jitviz":
            raise JitvizError(f"{path} must end in .jitviz. For another format, use export.")
        return self._write(path, Export(".jitviz"), weights)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        weights: bool | None = None,
        run: int | None = None,
        repository: str | None = None,
        install_from: str | None = None,
    ) -> Path:
        """Write it for someone who has no jitviz.

        Args:
            path: Its ending sets the format: `.html` (an offline page), `.md` (an issue's body),
                `.py` (a script that needs only torch), `.ipynb` (a notebook for Colab or Binder),
                `/` (a repository to push) or `.zip` (the same, packed).
            weights: Put in the model and its inputs, or the files that a script reads.
            run: The position in `runs` of the one to reproduce. By default, the first with a fault.
            repository: Where the repository will be, as "OWNER/NAME" on GitHub, for its badges.
            install_from: An address to install jitviz from. By default the export brings it along.
        """
        from jitviz.exports.files import Export, format_of

        how = Export.checked(format_of(path), run, install_from, repository)
        return self._write(path, how, weights)

    def __str__(self) -> str:
        return record_bundle(self._record)["text/plain"]

    def __repr__(self) -> str:
        outcomes = ", ".join(run.outcome for run in self.runs if run.baseline is None)
        found = [finding.rule for finding in self.findings]
        found += ["incomplete"] if all_gaps(self._record) else []
        rules = ", ".join(found) or "no findings"
        return f"<Investigation of {self._record.subject.name}: {outcomes or 'checked'}; {rules}>"

    def _write(self, path: str | os.PathLike[str], how: Export, weights: bool | None) -> Path:
        destination, bundle = destination_of(path), self._packed(how, weights)
        how.to_path(bundle, destination)
        for remark in how.remarks(bundle, bool(weights)):
            warnings.warn(f"{destination}: {remark}", stacklevel=3)
        return destination

    def _packed(self, how: Export, weights: bool | None) -> Bundle:
        from jitviz.subjects.received import Received

        if not isinstance(weights, bool | None):
            raise JitvizError(f"weights is True or False, not {weights!r}.")
        if not self.runs and not self._record.checked:
            raise JitvizError("Nothing has been run yet, so there is nothing to write.")
        if weights is None:
            weights = how.format == ".jitviz" and isinstance(self._origin, Received)
        weights = weights and how.can_hold_weights
        record = dataclasses.replace(self._record, runs=tuple(map(_as_ended, self.runs)))
        if self._origin is None:
            return shareable(Bundle(record), [Path.cwd()], weights)
        return self._origin.pack(record, weights)

    def _repr_html_(self) -> str:
        return self._bundle["text/html"]

    def _ipython_display_(self) -> None:
        if not kernel_shell():
            print(self)
        elif not self._output.is_already_in_this_cell():
            self._output.show(self._bundle)

    @cached_property
    def _bundle(self) -> MimeBundle:
        is_of_cells = isinstance(self._origin, Script) and self._origin.is_of_cells
        cells = self.sources if is_of_cells else {}
        return record_bundle(self._record, first_picture(self._record), cells=cells)


def _as_ended(run: Run) -> Run:
    if run.outcome != "running":
        return run
    notes = (*run.notes, "This run was still going when it was saved.")
    return dataclasses.replace(run, outcome="stopped", notes=notes)
