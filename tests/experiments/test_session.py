import signal

import jitviz
from jitviz import Finding, Settings
from jitviz.analysis.gaps import all_gaps
from jitviz.experiments import ledger
from jitviz.experiments.pacing import Pace
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Step
from jitviz.record.remedy import Remedy
from jitviz.rules.registry import findings_of
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec
from jitviz.subjects.replayable import Script
from jitviz.widgets.status import status_of
from tests.support import made_up
from tests.support.holding import hold_runs
from tests.support.rules import replace_find
from tests.support.waiting import until

ENDLESS = """
    import torch

    @torch.jit.script
    def spin(x):
        while torch.is_grad_enabled():
            x = x.abs()
        return x

    spin(torch.ones(1))
"""


def test_an_exception_under_an_override_brings_a_run_without_it(script):
    training = script("""
        import torch
        torch.jit.script(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()
    """)
    investigation = jitviz.replay(training, settings=Settings(grad="no_grad"))
    assert [(str(run.settings), run.outcome) for run in investigation.runs] == [
        ("grad=no_grad", "raised"),
        ("as written", "finished"),
    ]
    assert [(each.rule, each.severity) for each in investigation.findings] == [
        ("exception", "note")
    ]


def test_a_toggle_during_a_run_stops_it_and_starts_the_next(script):
    session = Session(Script(script(ENDLESS)), Options.checked())
    session.start(Settings())
    until(lambda: session.record.runs[0].calls)
    session.start(Settings(grad="no_grad"))
    session.wait()
    assert [run.outcome for run in session.record.runs] == ["stopped", "finished"]


def test_an_interrupt_means_stop(script):
    session = Session(Script(script(ENDLESS)), Options.checked())

    def interrupt_once_stuck():
        if session.record.runs[0].calls:
            raise KeyboardInterrupt

    session.start(Settings())
    session.wait(interrupt_once_stuck)
    (run,) = session.record.runs
    assert (run.outcome, run.calls[0].finished) == ("stopped", False)


def test_a_run_from_before_an_edit_is_no_control(script):
    session = Session(Script(script("import torch")), Options.checked())
    session.start(Settings())
    session.wait()
    script("import torch\nraise ValueError('a typo')")
    session.start(Settings(optimize=False))
    session.wait()
    assert [run.outcome for run in session.record.runs] == ["finished", "raised", "raised"]
    assert {finding.severity for finding in session.record.findings} == {"error"}


def test_an_interrupt_while_a_run_is_judged_loses_neither_it_nor_its_findings(script, monkeypatch):
    def interrupted(record, position):
        signal.raise_signal(signal.SIGINT)
        return findings_of(record, position)

    monkeypatch.setattr(ledger, "findings_of", interrupted)
    diagnosis = jitviz.diagnose(script(ENDLESS), timeout=2)
    assert [run.outcome for run in diagnosis.runs] == ["timed-out"]
    assert [finding.rule for finding in diagnosis.findings] == ["hang"]


def test_painting_takes_a_bounded_share_however_slow_it_gets():
    now = painting = 0.0

    def paint():
        nonlocal now, painting
        now, painting = now + 0.3, painting + 0.3

    pace = Pace(lambda: now)
    while now < 100:
        pace.paint_if_due(paint)
        now += 0.1
    assert 25 < painting < 34


def test_a_stopped_diagnosis_lists_what_it_did_not_try(script, monkeypatch):
    def find(case):
        if case.position == 0:
            first, *others = (case.with_settings(threads=count) for count in (1, 2, 3))
            yield Finding(severity="error", message="", settings=first, alternatives=tuple(others))

    def interrupt_the_second_remedy():
        if "(2 of 3)" in session.doing:
            raise KeyboardInterrupt

    replace_find(monkeypatch, "crash", find)
    session = Session(Script(script("import torch")), Options.checked())
    hold_runs(monkeypatch, lambda: "(2 of 3)" in session.doing)
    session.diagnose(Settings())
    session.wait(interrupt_the_second_remedy)
    record = session.record
    assert [run.patch and run.patch.title for run in record.runs] == [
        None,
        "threads=1",
        "threads=2",
    ]
    assert [each.reason for each in record.remedies[1:]] == ["Stopped.", "Stopped before it began."]
    assert all_gaps(record) == [
        "The diagnosis was stopped. These remedies were not tried: threads=2; threads=3."
    ]
    assert status_of(record, "", False) == "diagnosis incomplete after 3 runs"


def test_experiments_that_are_replaced_before_they_begin_leave_no_trace(script, monkeypatch):
    hold_runs(monkeypatch, lambda: True)
    session = Session(Script(script(ENDLESS)), Options.checked())
    session.diagnose(Settings(grad="no_grad"))
    session.diagnose(Settings(threads=1))
    session.start(Settings(grad="no_grad", threads=2))
    session.stop()
    session.wait()
    assert [(str(run.settings), run.outcome) for run in session.record.runs] == [
        ("grad=no_grad", "stopped")
    ]


def test_a_browser_that_did_not_ask_gets_a_paint_a_second_in_the_end():
    now, paints = 0.0, []

    def paint():
        paints.append(now)

    pace = Pace(lambda: now, is_unasked=True)
    while now < 60:
        pace.paint_if_due(paint)
        now += 0.1
    assert 5 <= sum(at < 2 for at in paints) <= 8
    assert 27 <= sum(at >= 30 for at in paints) <= 30


def test_an_experiment_gets_its_runs_chooses_their_subjects_and_returns_a_result(script):
    own, other = (Script(script(f"print({name!r})", f"{name}.py")) for name in ("own", "other"))

    def experiment(ledger):
        first = yield Step(Settings(), RunSpec())
        second = yield Step(Settings(), RunSpec(), subject=other)
        ledger.add(second)
        return first.output + second.output

    session = Session(own, Options.checked())
    assert session.complete(experiment, lambda record, doing: None) == "own\nother\n"
    assert [run.output for run in session.record.runs] == ["other\n"]


def test_a_later_run_that_serves_a_diagnosed_one_leaves_it_verified():
    kept = ledger.Ledger(made_up.record(made_up.run(1.5, 2.0, *[0.001] * 6)), has_eager=True)
    off = Settings(optimize=False)
    tried = kept.add(made_up.run(*[0.001] * 8, settings=off, purpose="remedy", baseline=0))
    cures = ("warmup-stall",)
    kept.add_remedy(
        Remedy(settings=off, run=tried, baseline=0, verdict="cure", reason="", cures=cures)
    )
    for purpose in ("comparison", "check"):
        kept.add(made_up.run(purpose=purpose, baseline=0))
        assert [each.verified for each in kept.record.findings] == [True]
