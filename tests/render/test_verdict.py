"""The sentence that every report opens with."""

import dataclasses

import pytest

from jitviz import Investigation, Settings
from jitviz.record.finding import Finding
from jitviz.record.run import Setup
from jitviz.render.report.cards import verdict_html
from jitviz.render.report.report import record_report
from jitviz.render.report.verdict import verdict_of
from tests.render import patched_records as made
from tests.render.patched_records import diagnosed, extended, fixed, record_of, stall
from tests.support.made_up import run

FIRST = "the first: `scale` has no annotation."
COMPARING = run(0.1, purpose="comparison", baseline=0, comparisons=made.EQUAL)
UNDIAGNOSED = record_of(dataclasses.replace(made.RAISED, setup=Setup()), findings=made.ERRORS[:1])
UNSUITED = Finding(rule="exception", severity="note", message="It does not suit. Leave it.", run=0)


@pytest.mark.parametrize(
    ("record", "tone", "sentence"),
    [
        (UNDIAGNOSED, "error", "1 error, not diagnosed yet: `scale` has no annotation."),
        (diagnosed(), "error", f"2 errors, all cured by a verified patch; {FIRST}"),
        (diagnosed(made.NO_CURE), "error", f"2 errors, with no verified cure; {FIRST}"),
        (
            extended(diagnosed(), findings=[stall(0)]),
            "error",
            f"3 faults, 2 cured by a verified patch; {FIRST}",
        ),
        (
            fixed(),
            "good",
            "Fixed by 2 edits: the patched script has no faults in 2 calls.",
        ),
        (
            fixed(stall(2)),
            "warning",
            "Partly patched by 2 edits, with 1 fault left: Call 2 took 2.1 s.",
        ),
        (
            fixed(gaps=("A part was hidden.",)),
            "warning",
            "Incomplete: Run 3 (patched: 2 edits): A part was hidden.",
        ),
        (
            record_of(run(0.1, outcome="stopped"), findings=[stall(0)]),
            "warning",
            "Incomplete, with 1 fault so far: Call 2 took 2.1 s.",
        ),
        (
            record_of(run(0.1, 0.1), COMPARING),
            "good",
            "No findings in 2 calls.",
        ),
        (
            record_of(run(0.1, 0.1)),
            "plain",
            "No findings in 2 calls.",
        ),
        (record_of(run()), "plain", "No findings, but no compiled model was called."),
        (
            record_of(
                run(outcome="raised", settings=Settings(grad="no_grad")),
                run(0.1),
                findings=[UNSUITED],
            ),
            "plain",
            "No faults, and 1 note: It does not suit.",
        ),
    ],
)
def test_it_says_what_was_found_cured_and_compared(record, tone, sentence):
    verdict = verdict_of(record_report(record))
    assert (verdict.tone, str(verdict)) == (tone, sentence)
    assert str(Investigation(record)).splitlines()[0] == f"{verdict.sign} {sentence}"
    page = Investigation(record)._repr_html_()
    assert page.index(verdict.lead) < page.index("script.py")


def test_a_patch_that_was_no_cure_fixes_nothing_even_if_its_replay_is_quiet():
    applied = extended(diagnosed(made.NO_CURE), run(0.1, patch=made.PATCH))
    assert "Fixed" not in verdict_html(applied, 2) + str(Investigation(applied))


def test_only_a_fault_that_was_not_diagnosed_invites_a_diagnosis():
    records = UNDIAGNOSED, diagnosed(made.NO_CURE), record_of(run(0.1))
    assert ['"diagnose"' in verdict_html(each, 0) for each in records] == [True, False, False]
    assert "<button" not in verdict_html(UNDIAGNOSED, 0, is_live=False)
