"""The top of the workbench: its controls, the live plot, the findings and the table of runs."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import plotly.offline
import traitlets

from jitviz.errors import JitvizError, NeedsDownload
from jitviz.experiments.pacing import Pace
from jitviz.experiments.session import Session
from jitviz.facts.declaration import spell
from jitviz.graph.choices import key_of
from jitviz.graph.frames import Place
from jitviz.investigation import Investigation
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.settings import Settings, overrides, parse_settings
from jitviz.record.span import Call
from jitviz.render.cell_output import kernel_shell
from jitviz.render.plots.figure import latency_figure
from jitviz.render.plots.icicle import icicle_figure
from jitviz.render.plots.latency import has_hidden_trials, series_of
from jitviz.render.report import cards, summary
from jitviz.render.report.hotspots import profile_view
from jitviz.render.templating import asset, one_module, shared_styles
from jitviz.subjects.received import Received
from jitviz.widgets import controls, making, patching, releases, sharing
from jitviz.widgets.base import SHARED_SCRIPTS, ActingWidget, static
from jitviz.widgets.interrupts import InterruptWatch
from jitviz.widgets.status import status_of


class Panel(ActingWidget):
    _esm = one_module(
        asset("draw_plot.js"),
        *SHARED_SCRIPTS,
        *map(static, ("plot.js", "controls.js", "sharing.js", "patches.js", "panel.js")),
    )
    _css = shared_styles() + asset("panel.css")
    _controls = traitlets.List(controls.control_rows()).tag(sync=True)
    _plotly = traitlets.Unicode().tag(sync=True)
    """plotly.js, which is 5 MB. It is emptied soon, or a notebook that saves widgets would keep it.

    It must come unasked, since a browser gets no answer while the first run blocks its cell.
    """
    _has_sent_plotly: ClassVar = False
    _state = traitlets.Dict().tag(sync=True)
    _figure = traitlets.Dict().tag(sync=True)
    _verdict = traitlets.Unicode().tag(sync=True)
    _findings = traitlets.Unicode().tag(sync=True)
    _fixes = traitlets.Unicode().tag(sync=True)
    _stacks = traitlets.Dict().tag(sync=True)
    _hotspots = traitlets.Unicode().tag(sync=True)
    _remedies = traitlets.Unicode().tag(sync=True)
    _runs = traitlets.Unicode().tag(sync=True)
    _script_output = traitlets.Unicode().tag(sync=True)
    _source = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        session: Session,
        settings: Settings,
        on_paint: Callable[[Record, int | None], None],
        on_places: Callable[[str, Sequence[Place], str], None],
    ) -> None:
        is_needed = not Panel._has_sent_plotly or "google.colab" in sys.modules  # a page an output
        Panel._has_sent_plotly = True
        super().__init__(_plotly=plotly.offline.get_plotlyjs() if is_needed else "")
        self._session = session
        self._settings = settings
        self._patch: Patch | None = None
        self._on_paint = on_paint
        self._on_places = on_places
        self._pace = Pace()
        self._blocks_the_cell = False
        self._chosen_run: int | None = None
        self._ringed: set[tuple[int, str, int]] = set()
        self._call: tuple[int, Call] | None = None
        self._finding: int | None = None
        self._hotspot = ""
        self._is_making = False
        self._stages: list[making.Stage] = []
        """Those that are still to come, of the export that is being made."""
        self._shows_memory = False
        self._shows_plot = True
        self._shows_trials = False
        self._cells_of = functools.cache(functools.partial(patching.cells_of, session))
        self._interrupts = InterruptWatch(session.stop)
        self._offer: tuple[NeedsDownload, Callable[[], None]] | None = None
        self._releases = releases.choices(session.record, session.options)
        self._as_written: dict[str, str] = {}
        self._unread = session.replayable if isinstance(session.replayable, Received) else None
        """A subject from a file, until Run is pressed with its script in view."""
        if self._unread:
            self._chosen_run = at = summary.telling_run(session.record)
            self._patch = None if at is None else session.record.runs[at].patch

    @property
    def investigation(self) -> Investigation:
        self._session.advance()
        return Investigation(self._session.record, origin=self._session.replayable)

    def start_or_offer(self, start: Callable[[], None]) -> None:
        """If it needs a download, it waits for the button that agrees to that."""
        if self._unread:
            return  # the choice is kept for Run
        self._offer = None
        self._session.stop()
        self._session.wait()  # or the question would come up only once that run has ended
        try:
            start()
        except NeedsDownload as need:
            self._offer = need, start

    def run_in_the_cell(self) -> None:
        self._blocks_the_cell = True
        try:
            self._session.wait(self.repaint, Pace(is_unasked=True))
        finally:
            self._blocks_the_cell = False
            self.repaint()
            self.let_go_of_plotly()

    def let_go_of_plotly(self) -> None:
        self._plotly = ""

    def close(self) -> None:
        if "_interrupts" in vars(self):  # a widget is also closed when it could not be made
            self._interrupts.keep(False)
        super().close()

    def repaint(self) -> None:
        with self._lock, self.hold_sync():
            self._paint()

    def _position_in(self, record: Record) -> int:
        latest = (summary.shown_runs(record) or [0])[-1]
        return latest if self._chosen_run is None else self._chosen_run

    def _paint(self) -> None:
        record = self._session.record
        position = self._position_in(record)
        run = record.runs[position] if record.runs else None
        is_running = self._session.is_running
        self._interrupts.keep(is_running and not self._blocks_the_cell and bool(kernel_shell()))
        if run and not is_running:
            self._as_written |= controls.as_written(run)
        if run and (run.calls or run.outcome != "running"):  # or it would flicker at each start
            self._shows_plot = bool(run.calls)
        shown = position if run else None
        script_title, script = patching.script_fold(self._session, record, shown)
        self._state = {
            "name": record.subject.name,
            "environment": summary.environment_text(run) if run else "",
            "running": is_running,
            "installing": self._session.is_installing,
            "hasResults": bool(record.runs or record.checked),
            "isChecked": bool(record.checked),
            "isQuoted": bool(record.runs) and all(each.is_quoted for each in record.runs),
            "hasPlot": self._shows_plot and not record.checked,
            "patch": self._patch and self._patch.title,
            "scriptTitle": script_title,
            "received": self._unread and sharing.notice(self._unread, shown),
            "blocking": self._blocks_the_cell,
            "status": status_of(record, self._session.doing, is_running),
            "settings": {name: spell(value) for name, value in overrides(self._settings).items()},
            "making": self._is_making and is_running,
            "canMake": []
            if self._unread or is_running
            else making.offered(self._session, position),
            "unfitting": controls.unfitting(record, self._settings),
            "asWritten": dict(self._as_written),
            "offer": self._offer and self._offer[0].what,
            "releases": self._releases,
            "release": releases.chosen(self._session.options),
            "memory": self._shows_memory,
            "trials": self._shows_trials if has_hidden_trials(record) else None,
            "timeout": f"{self._session.options.timeout:g}",
        }
        self._source = sharing.all_code(self._unread, shown) if self._unread else script
        self._figure = latency_figure(record, self._ringed, self._shows_memory, self._shows_trials)
        self._remedies = cards.remedies_html(record, shown)
        self._hotspots = cards.hotspots_html(record, shown, self._hotspot)
        self._runs = cards.runs_html(record, position)
        if run or record.checked:
            self._verdict = cards.verdict_html(record, shown, not (self._unread or is_running))
            self._fixes = cards.fixes_html(record, shown, True, not self._unread, self._cells_of)
            self._findings = cards.findings_html(record, shown, self._call, self._finding)
            self._script_output = run.output if run else ""
            self._on_paint(record, shown)

    def _show_failure(self, text: str) -> None:
        super()._show_failure(text)
        if self._is_making and not self._session.is_running:
            self._is_making = False
            self.send({"answered": "export"})
        self._state = self._state | {"running": self._session.is_running, "status": ""}
        with contextlib.suppress(Exception):  # the painting may be what failed
            self._paint()

    def _refuse_while_making(self) -> None:
        if self._is_making and self._session.is_running:
            raise JitvizError("An export is being made. Wait for it, or press Stop.")

    def _start(self, settings: Settings) -> None:
        self._refuse_while_making()
        self._settings = settings
        if not self._unread:
            self._check_patch()
            self._forget_choices()
        self.start_or_offer(lambda: self._session.start(settings, self._patch))

    def _check_patch(self) -> None:
        """One that no longer applies is dropped, or it would stand in the way of every button."""
        patch, self._patch = self._patch, None
        if patch:
            self._session.editable_draft().with_patch(patch)
        self._patch = patch

    def _forget_choices(self) -> None:
        self._chosen_run, self._call, self._ringed, self._stacks = None, None, set(), {}
        self._finding, self._hotspot = None, ""

    def _do_plotly(self, _: None) -> None:
        self.send({"isPlotly": True}, [plotly.offline.get_plotlyjs().encode()])

    def _do_tick(self, _: None) -> None:
        self._session.advance()
        self._go_on_making()

    def _go_on_making(self) -> None:
        while self._is_making and not self._session.is_running:
            if self._stages:
                self._session.begin(self._stages.pop(0))
                continue
            self._is_making = False
            if isinstance(made := self._session.result, sharing.Download):  # or Stop came first
                self._download(made.name, made.content, remarks=made.remarks, preview=made.preview)
            self.send({"answered": "export"})

    def _paint_after(self, action: str) -> None:
        if action == "tick" and self._session.is_running:
            self._pace.paint_if_due(self._paint)
        else:
            self._paint()

    def _do_run(self, _: None) -> None:
        if self._unread and self._unread.obstacle:
            raise JitvizError(self._unread.obstacle)
        self._unread = None
        if not self._session.is_running:
            self._start(self._settings)

    def _do_export(self, asked: dict[str, Any]) -> None:
        made = sharing.download_of(self.investigation, asked, self._chosen_run)
        self._download(made.name, made.content, remarks=made.remarks)

    def _do_make(self, asked: dict[str, Any]) -> None:
        if self._session.is_running or self._unread:
            self.send({"answered": "export"})
        else:
            position = self._position_in(self._session.record)
            self._is_making = True
            self._stages = making.stages_of(asked["format"], self._session, position)
            self._go_on_making()

    def _do_diagnose(self, position: str | None) -> None:
        """With a position, that run is meant, whatever the switches say now."""
        if position and not self._session.is_running:
            run = self._session.record.runs[int(position)]
            self._settings, self._patch = run.settings, run.patch
            if run.release != (self._session.options.torch_version or ""):
                self._use_release(run.release)
        self._experiment(self._session.diagnose)

    def _do_profile(self, _: None) -> None:
        self._experiment(self._session.profile)

    def _experiment(self, start: Callable[[Settings, Patch | None], None]) -> None:
        if not self._session.is_running and not self._unread:
            self._check_patch()
            self._forget_choices()
            self.start_or_offer(lambda: start(self._settings, self._patch))

    def _do_apply(self, name: str) -> None:
        self._refuse_while_making()
        record = self._session.record
        remedy = patching.remedy_named(record, name)
        settings, self._patch = patching.conditions_of(record, remedy)
        if remedy.release:
            self._use_release(remedy.release)
        self._start(settings)

    def _use_release(self, release: str) -> None:
        self._session.options = self._session.options.on(release or None, pinned=False)
        self._releases = releases.choices(self._session.record, self._session.options)

    def _do_download_patched(self, name: str) -> None:
        if self._unread:  # it would unpack the file
            raise JitvizError("Read the script and press Run first.")
        patch = patching.remedy_named(self._session.record, name).edit
        self._download(*patching.download_of(self._session, patch), isPatched=True)

    def _do_release(self, choice: str) -> None:
        self._refuse_while_making()
        self._session.options = releases.applied(choice, self._session.options)
        self._as_written = {}
        self._start(self._settings)

    def _do_download(self, _: None) -> None:
        if self._offer is not None:
            self._session.options = self._session.options.agreeing_to(self._offer[0].names)
            self.start_or_offer(self._offer[1])

    def _do_memory(self, _: None) -> None:
        self._shows_memory = not self._shows_memory

    def _do_trials(self, _: None) -> None:
        self._shows_trials = not self._shows_trials

    def _do_stacks(self, which: str | None) -> None:
        """`which` is a run's position and that of its profile. None closes the icicle."""
        self._stacks = {}
        if which:
            position, number = map(int, which.split("/"))
            run = self._session.record.runs[position]
            profile = run.profiles[number]
            self._stacks = icicle_figure(profile, summary.stretch_name(run, profile))

    def _do_stop(self, _: None) -> None:
        self._session.stop()
        self._session.wait()
        self._go_on_making()

    def _do_set(self, assignment: str) -> None:
        current = [f"{name}={spell(value)}" for name, value in overrides(self._settings).items()]
        self._start(parse_settings([*current, assignment]))

    def _do_reset(self, _: None) -> None:
        self._patch = None
        self._start(Settings())

    def _do_timeout(self, text: str) -> None:
        try:
            self._session.options = self._session.options.with_timeout(float(text))
        except ValueError:
            raise JitvizError(
                f"The time limit must be a number of seconds, not {text!r}."
            ) from None

    def _do_try(self, number: str) -> None:
        self._start(self._session.record.findings[int(number)].settings or self._settings)

    def _do_choose_run(self, position: str) -> None:
        self._forget_choices()
        self._chosen_run = int(position)

    def _do_finding(self, number: str) -> None:
        finding = self._session.record.findings[int(number)]
        self._ringed = {(finding.run or 0, *call) for call in finding.calls}
        self._finding = int(number)
        if finding.places:
            self._on_places(key_of(finding), finding.places, "finding")

    def _do_call(self, which: list[Any]) -> None:
        position, name, index = which
        series = series_of(self._session.record)
        calls = next(each.calls for each in series if (each.run, each.callable) == (position, name))
        baseline = self._session.record.runs[position].baseline
        self._chosen_run = position if baseline is None else baseline
        self._call = position, (call := next(call for call in calls if call.index == index))
        self._ringed = {(position, *call.key)}

    def _do_hotspot(self, which: str) -> None:
        position, _, key = which.partition("/")
        view = profile_view(self._session.record, int(position))
        if view and (row := view.row(key)):
            self._hotspot = key
            self._on_places(f"{position}/{view.graph}", row.places, "picked")
