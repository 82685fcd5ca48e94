"""The workbench: the panel above, the graph below, and the session that they show."""

from __future__ import annotations

from typing import Any, ClassVar

import ipywidgets

from jitviz.errors import JitvizError
from jitviz.experiments.session import Session
from jitviz.graph.choices import choices_of_check, choices_of_run, key_of
from jitviz.investigation import Investigation
from jitviz.record.finding import is_fault
from jitviz.record.hotspots import SteadyProfile
from jitviz.record.record import Record
from jitviz.record.settings import Settings
from jitviz.render.cell_output import CellOutput, current_execution, kernel_shell
from jitviz.render.report.snapshot import record_bundle
from jitviz.render.report.summary import shown_runs
from jitviz.widgets.base import Snapshotted
from jitviz.widgets.graph_view import GraphView
from jitviz.widgets.panel import Panel

# Drawing takes a core, so it waits for the run's end, unless a call is plainly stuck.
_STUCK_SECONDS = 5.0


class Workbench(Snapshotted, ipywidgets.VBox):
    """Replays a subject under toggles. `jitviz.investigate` and `%%jitviz` make one."""

    _open: ClassVar[list[Workbench]] = []

    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._output = CellOutput()
        self._made_in = current_execution()
        self._graph = GraphView()
        self._panel = Panel(session, settings, self._follow, self._graph._point_at)
        self._panel._keep_saved(self._output)
        self._drawn: object = None
        self._kept: object = None
        super().__init__([self._panel, self._graph])
        session.keep_a_spare()
        self._open.append(self)
        self._close_those_of_an_earlier_execution()

    @property
    def investigation(self) -> Investigation:
        """The runs and findings so far."""
        return self._panel.investigation

    def close(self) -> None:
        """Stop its run, and free the spare worker. The saved likeness stays in the notebook."""
        if self in self._open:
            self._open.remove(self)
            self._session.close()
            self._panel.close()
            self._graph.close()
        super().close()

    def __repr__(self) -> str:
        return f"<Workbench of {self._session.record.subject.name}>"

    def _run_first(self, settings: Settings) -> None:
        try:
            if not kernel_shell():  # where there is no button to press
                self._session.start(settings)
            else:
                self._panel.start_or_offer(lambda: self._session.start(settings))
                self._panel.repaint()
                self._display(unasked=True)
            self._panel.run_in_the_cell()
        except BaseException:  # also an interrupt before the wait began, which would leave the run
            self.close()
            raise

    def _close_those_of_an_earlier_execution(self) -> None:
        cell, count = self._made_in
        for other in list(self._open):
            if cell is not None and other._made_in[0] == cell and other._made_in[1] != count:
                other.close()

    def _reopen(self) -> None:
        self._panel.repaint()
        if kernel_shell():
            self._display(unasked=True)
        self._panel.let_go_of_plotly()

    def _follow(self, record: Record, position: int | None) -> None:
        if position is None:
            if not self._drawn:
                self._drawn = choices = choices_of_check(record)
                self._graph._offer(choices, choices[0].key)
            return
        run = record.runs[position]
        is_running = run.outcome == "running"
        is_stuck = run.unfinished is not None and run.unfinished.seconds > _STUCK_SECONDS
        is_profiled = any(each.kind == SteadyProfile.KIND for each in run.observations)
        state = position, is_running, is_profiled, [finding.places for finding in record.findings]
        if run.graphs and state != self._drawn and (not is_running or is_stuck):
            self._drawn = state
            by_run = {each: choices_of_run(record, each) for each in shown_runs(record)}
            try:
                choices = [choice for each in by_run.values() for choice in each]
                self._graph._findings_run = by_run[position][0].run
                self._graph._offer(choices, by_run[position][0].key)
                self._open_on_the_cause(record, position)
            except JitvizError as error:
                self._panel._failure = str(error)
        if self._drawn and not run.graphs and not is_running:
            self._graph._failure = (
                f"Run {position + 1} made no graph. This one is from another run."
            )
            self._drawn = "none of its own"
        if not self._session.is_running and (len(record.runs), is_profiled) != self._kept:
            self._kept = len(record.runs), is_profiled
            self._output.update(self._snapshot())

    def _open_on_the_cause(self, record: Record, position: int) -> None:
        """Or after a profile, on the slowest operator."""
        faults = (each for each in record.findings if each.run == position and is_fault(each))
        finding, profiles = next(faults, None), record.runs[position].observed(SteadyProfile)
        if profiles and profiles[0].hotspots:
            key = f"{position}/{profiles[0].graph}/{profiles[0].method}"
            self._graph._point_at(key, profiles[0].hotspots[0].places[:1], "picked")
        elif finding and finding.places:
            self._graph._point_at(key_of(finding), finding.places)
        self._graph._pointed = None  # the first click goes to the first place too

    def _front_end_hints(self) -> dict[str, Any]:
        return self._panel._front_end_hints()

    def _snapshot(self) -> dict[str, str]:
        return record_bundle(self._session.record, self._graph._picture, behind_widget=True)
