"""Show a request in a notebook: as a workbench, or as a report that grows while it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jitviz.errors import JitvizError
from jitviz.experiments.pacing import Pace
from jitviz.investigation import Investigation
from jitviz.record.record import Record
from jitviz.record.settings import Settings, overrides
from jitviz.render.cell_output import CellOutput, kernel_shell
from jitviz.render.report.snapshot import record_bundle
from jitviz.render.report.summary import telling_run
from jitviz.request import Request
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec

if TYPE_CHECKING:
    from jitviz.experiments.session import Session
    from jitviz.subjects.received import Received
    from jitviz.widgets.workbench import Workbench


class Reopened(Investigation):
    """An investigation from a file. In a notebook it displays as the workbench."""

    def __init__(self, received: Received) -> None:
        super().__init__(received.bundle.record, origin=received)
        self._received = received

    def _ipython_display_(self) -> None:
        if kernel_shell():
            _reopen(self._received, Settings(), Options.checked())
        else:
            print(self)


def open_workbench(request: Request) -> Workbench:
    from jitviz.widgets.workbench import Workbench

    target, settings, options = request.target, request.settings, request.options
    if isinstance(target.thing, Reopened):
        return _reopen(target.thing._received, settings, options)
    if received := target.received():
        return _reopen(received, settings, options)
    session = request.exploring()
    session.target = target
    workbench = Workbench(session, settings)
    workbench._run_first(settings)
    return workbench


def _reopen(received: Received, settings: Settings, options: Options) -> Workbench:
    """Run is set to do what the most telling run did."""
    from jitviz.experiments.reopened import ReopenedSession
    from jitviz.widgets.workbench import Workbench

    record, spec = received.bundle.record, RunSpec()
    if (position := telling_run(record)) is not None:
        run = record.runs[position]
        options, spec = received.options_like(run, options), RunSpec(seeded=run.setup.seeded)
        settings = settings if overrides(settings) else run.settings
    workbench = Workbench(ReopenedSession(received, options, spec, record), settings)
    workbench._reopen()
    return workbench


def wait_in_view(session: Session) -> Investigation:
    """Wait for a session, and in a notebook show how it gets on."""
    output = CellOutput()

    def paint() -> None:
        if kernel_shell():
            bundle = record_bundle(session.record, doing=session.doing)
            output.update(bundle) if output.is_shown else output.show(bundle, unasked=True)

    try:
        session.wait(paint, Pace(is_unasked=True))
    except JitvizError:
        output.update({"text/plain": ""})
        raise
    return Investigation(session.finished_record(), output, session.replayable)


@contextlib.contextmanager
def progress_in_view() -> Iterator[Callable[[Record, str], None]]:
    """In a notebook, one line that says what is going on, until the result takes its place."""
    output, latest = CellOutput(), ""

    def paint(record: Record, doing: str) -> None:
        nonlocal latest
        if kernel_shell() and doing != latest:
            latest, bundle = doing, {"text/plain": doing}
            output.update(bundle) if output.is_shown else output.show(bundle, unasked=True)

    try:
        yield paint
    finally:
        if output.is_shown:
            output.update({"text/plain": ""})
