"""A fault is shown gone by its own evidence, and only if somebody looked."""

import dataclasses

import pytest

import jitviz
from jitviz import Settings
from jitviz.record.comparison import Comparison
from jitviz.record.finding import Finding
from jitviz.render.report import summary
from jitviz.render.report.improvements import improvements
from jitviz.render.report.remedies import remedy_rows
from tests.support.made_up import record, run
from tests.support.saved import VERSION_1, exported

STALLED = run(1.3, 2.1, 0.0004, 0.0004, 0.0006)
OTHER = run(0.008, 0.0005, 0.0004, 0.0004, settings=Settings(optimize=False))


def with_fault(rule, *runs, more=()):
    fault = Finding(rule=rule, severity="warning", message="", run=0, calls=(("Net.forward", 1),))
    return dataclasses.replace(record(*runs), findings=(fault, *more))


def comparing(baseline, verdict, detail=""):
    found = (Comparison("Net.forward", 1, "eager", verdict, detail=detail, stage="trace"),)
    return run(0.1, purpose="comparison", baseline=baseline, comparisons=found)


def test_a_stall_by_its_call_times():
    assert improvements(record(STALLED, OTHER), 1) == [
        "The warmup-stall of run 1 is gone: the slowest call took 8 ms, against 2.1 s as written."
    ]
    still = run(1.0, 2.0, 0.001, settings=Settings(fuser=False))
    assert improvements(record(STALLED, still), 1) == []


@pytest.mark.parametrize(
    ("rule", "outcome", "evidence"),
    [
        ("exception", "raised", "it finished, after 4 calls; as written, it raised."),
        ("hang", "timed-out", "as written, it timed out."),
        ("grad-mode-carryover", "finished", "no call has grad off any more."),
        ("memory-growth", "finished", "memory no longer grows over 4 calls"),
        ("slow-build", "finished", "the slowest build took"),
    ],
)
def test_any_other_fault_by_something_else(rule, outcome, evidence):
    (said,) = improvements(with_fault(rule, run(0.1, outcome=outcome), OTHER), 1)
    assert evidence in said and "slowest call" not in said


def test_a_difference_from_eager_only_by_a_comparison():
    def said(*more):
        both = with_fault("differs-from-eager", run(0.1), OTHER, *more)
        return improvements(both, 1), any("may still be" in x for x in summary.remarks(both, 1))

    gone = "The differs-from-eager of run 1 is gone: it gives eager's outputs in 1 call."
    assert said(comparing(1, "equal")) == ([gone], False)
    assert "but in both, output is NaN" in said(comparing(1, "equal", "output is NaN"))[0][0]
    assert said() == said(comparing(1, "not comparable")) == ([], True)


def test_a_fault_in_a_graph_only_by_a_graph_that_is_free_of_it():
    graphs = jitviz.load_investigation(VERSION_1 / "model.jitviz").runs[0].graphs
    read = dataclasses.replace(OTHER, graphs=graphs)
    unproved = Finding(rule="baked-dtype", severity="note", message="", run=1)
    (said,) = improvements(with_fault("baked-dtype", run(0.1), read), 1)
    assert said.endswith("is gone: the new graph no longer has that fault.")
    assert improvements(with_fault("baked-dtype", run(0.1), OTHER), 1) == []
    assert improvements(with_fault("baked-dtype", run(0.1), read, more=[unproved]), 1) == []


def test_the_remedies_have_times_only_for_a_fault_that_is_about_time():
    raised = jitviz.load_investigation(VERSION_1 / "script.jitviz")
    for report in (str(raised), raised._repr_html_(), exported(raised, ".md").decode()):
        assert "The exception is gone." in " ".join(report.split())
        assert "worst call" not in report
    stall = jitviz.load_investigation(VERSION_1 / "stall.jitviz")._record
    assert list(remedy_rows(stall, 0)[1].times) == ["worst call", "warm-up", "steady"]
