"""Stop loses no call, and a run that was replaced changes no verdict."""

import os
import random
import signal
import threading
import time

import pytest

import jitviz
from jitviz import Settings
from jitviz.experiments.session import Session
from jitviz.render.plots.figure import latency_figure
from jitviz.render.plots.still_plot import still_plot
from jitviz.render.report.summary import all_remarks
from jitviz.runner.job import Options
from jitviz.runner.span_log import SpanLog
from jitviz.subjects.replayable import Script
from jitviz.widgets.workbench import Workbench
from tests.render import patched_records as made
from tests.support import made_up
from tests.support.saved import press

QUICK_CALLS = """
    import torch
    f, x = torch.jit.script(torch.nn.ReLU()), torch.ones(1)
    while True:
        f(x)
"""


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(50))
def test_an_interrupt_of_a_first_run_loses_no_call(seed, script, monkeypatch):
    """Every other one lands just as the calls are being read, where it did the harm."""
    chance, on_call, read = random.Random(seed), SpanLog.on_call, []
    moment = chance.randrange(1, 4000)

    def reading(log, *fields):
        read.append(None)
        if len(read) == moment:
            delay = seed % 2 * chance.uniform(0, 0.1)
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            time.sleep(0.002)
        return on_call(log, *fields)

    monkeypatch.setattr(SpanLog, "on_call", reading)
    session = Session(Script(script(QUICK_CALLS)), Options.checked())
    bench = Workbench(session, Settings())
    session.start(Settings())
    log = session._supervisor._log
    bench._panel.run_in_the_cell()
    bench.close()
    (run,) = session.record.runs
    assert run.outcome == "stopped" and len(run.calls) == log.call_count >= moment
    assert [call.index for call in run.calls] == list(range(1, len(run.calls) + 1))
    assert all(call.returned for call in run.calls[:-1])
    assert "hang" not in [finding.rule for finding in session.record.findings]


def test_find_a_cure_is_about_its_own_run_and_not_the_switches(script):
    bench = jitviz.investigate(script("import torch\ntorch.jit.script(torch.nn.ReLU())(1)"))
    press(bench, "set", "optimize=false")
    press(bench, "choose-run", "0")
    assert 'data-action="diagnose" data-value="0"' in bench._panel._verdict
    press(bench, "diagnose", "0")
    bench.close()
    own = [run for run in bench.investigation.runs if run.baseline is None]
    assert own[-1].conditions == "as written" and bench._panel._state["settings"] == {}


def test_a_run_that_a_click_replaced_is_no_gap_but_the_script_as_written_must_be_seen():
    off, no_grad = Settings(optimize=False), Settings(grad="no_grad")
    whole = made_up.run(0.01, 0.01, 0.01)
    replaced = made_up.run(0.01, outcome="stopped", settings=off, notes=("Of the second.",))
    last = made_up.run(0.01, 0.01, 0.01, settings=no_grad, notes=("Of the third.",))
    record = made_up.record(whole, replaced, last)
    assert jitviz.Investigation(record).status == "healthy"
    assert all_remarks(record) == ["Run 3: Of the third."]
    for runs in ([whole, replaced], [made_up.run(0.01, outcome="stopped"), last]):
        assert jitviz.Investigation(made_up.record(*runs)).status == "incomplete"


def test_the_plot_has_the_run_and_its_cure_until_the_trials_are_asked_for():
    record = made.with_trials(14)
    lines = latency_figure(record)["data"]
    assert [line["name"] for line in lines] == ["1: as written", "16: optimize=false"]
    assert lines[0]["line"]["color"] != lines[1]["line"]["color"]
    assert len(latency_figure(record, with_trials=True)["data"]) == 16
    assert "1: as written" in still_plot(record) and "threads" not in still_plot(record)
