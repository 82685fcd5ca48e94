import pytest

from jitviz import Settings
from jitviz.record.comparison import Comparison
from jitviz.record.run import Effect, Failure
from jitviz.verify.judge import Change, Judge, rank
from tests.support.made_up import record, run, tensor

STEADY = [0.001] * 6
STALL = run(1.5, 2.0, *STEADY)
OFF = Settings(optimize=False)
EQUAL = (Comparison("Net.forward", 1, "run", "equal"),)
DIFFERS = (Comparison("Net.forward", 1, "run", "differs", "values", "output is off by 3"),)


def judge_of(known, settings, faults):
    return Judge(known, 0, faults, Change(settings=settings))


def trial(settings=OFF, before=(STALL,)):
    known = record(*before)
    return judge_of(known, settings, [each for each in known.findings if each.run == 0])


def judged(*timings, settings=OFF, before=(STALL,), comparisons=EQUAL, **fields):
    tried = run(
        *timings, settings=settings, purpose="remedy", baseline=0, comparisons=comparisons, **fields
    )
    return trial(settings, before).remedy(record(*before, tried), len(before))


def running(seconds):
    return seconds, {"finished": False}


def test_a_cure_has_its_figures():
    remedy = judged(0.009, 0.001, *STEADY)
    assert (remedy.verdict, remedy.cures, remedy.outputs) == ("cure", ("warmup-stall",), "equal")
    assert (remedy.worst, remedy.warm_up, remedy.steady) == pytest.approx((0.009, 0.008, 0.001))
    assert "optimized_execution(False)" in remedy.code


@pytest.mark.parametrize(
    ("timings", "verdict"),
    [
        ((0.7, 0.001, *STEADY), "helps"),
        ((0.45, 0.001, *STEADY), "helps"),
        ((1.4, 1.9, *STEADY), "no cure"),
        ((0.001, 0.001, 3.0, *STEADY), "moves the stall"),
        ((*STEADY, 3.0, *STEADY), "moves the stall"),
    ],
)
def test_what_leaves_or_moves_the_stall_is_no_cure(timings, verdict):
    remedy = judged(*timings)
    assert (remedy.verdict, remedy.cures) == (verdict, ())


def test_a_warm_up_with_grad_only_moves_it():
    remedy = judged(1.5, running(0.5), settings=Settings(grad_first=2), outcome="stopped")
    assert (remedy.verdict, remedy.cut_short) == ("moves the stall", True)


def test_changed_outputs_are_no_cure_unless_they_change_anyway():
    remedy = judged(*STEADY, comparisons=DIFFERS)
    assert (remedy.verdict, remedy.outputs) == ("changes outputs", "differ")
    assert "off by 3" in remedy.reason
    erratic = STALL, run(purpose="comparison", baseline=0, comparisons=DIFFERS)
    remedy = judged(*STEADY, before=erratic, comparisons=DIFFERS)
    assert (remedy.verdict, remedy.outputs) == ("unchecked", "not compared")


def test_a_cure_that_slows_every_call_says_so_and_gives_a_ratio_only_from_enough_even_calls():
    long = (run(1.5, 2.0, *STEADY * 3),)
    assert "4.0 times slower" in judged(*[0.004] * 20, before=long).reason
    assert "slower" not in judged(*[0.001] * 20, before=long).reason
    for timings in ([0.004] * 8, [0.013, 0.001, 0.014] * 7, [(0.013, {"starved": 0.01})] * 20):
        assert judged(*timings, before=long).reason.endswith("too few or too uneven to tell.")


@pytest.mark.parametrize(
    ("fields", "verdict", "words"),
    [
        ({"outcome": "raised", "failure": Failure("KeyError", "k")}, "no cure", "raises KeyError"),
        ({"outcome": "crashed"}, "no cure", "crashed"),
        ({"outcome": "stopped"}, "not tried", "Stopped"),
        ({"effects": {"optimize": Effect(False, "no such switch")}}, "not tried", "no such switch"),
    ],
)
def test_a_run_that_shows_nothing_verifies_nothing(fields, verdict, words):
    remedy = judged(*STEADY, **fields)
    assert remedy.verdict == verdict and words in remedy.reason


def test_a_remedy_is_hopeless_once_it_has_lost_half_of_what_the_stall_did():
    assert not trial().is_hopeless(run(1.0, running(0.5), outcome="running"))
    assert trial().is_hopeless(run(1.0, running(0.9), outcome="running"))
    assert not trial().is_hopeless(run(*[0.003] * 2000, outcome="running"))


def test_cures_rank_first_and_the_cheaper_of_two():
    remedies = [judged(1.4, 1.9, *STEADY), judged(*[0.05] * 8), judged(0.7, *STEADY)]
    best = judged(*STEADY)
    assert sorted([*remedies, best], key=rank) == [best, remedies[1], remedies[2], remedies[0]]


def test_a_remedy_that_feeds_another_stall_only_moves_its_own():
    def lengths(second, spike):
        later = [(each, {"inputs": (tensor(1, 5),)}) for each in (0.001, spike, 0.001, 0.001)]
        return 0.001, second, *STEADY, *later

    known = record(run(*lengths(2.0, 2.0)))
    faults = [each for each in known.findings if each.rule == "respecialization"]

    def verdict(*timings):
        tried = run(*timings, settings=OFF, purpose="remedy", baseline=0)
        return judge_of(known, OFF, faults).remedy(record(known.runs[0], tried), 1)

    assert verdict(*lengths(4.0, 0.001)).verdict == "moves the stall"
    partial = verdict(*lengths(2.0, 0.001))
    assert partial.cures == ("respecialization",) and "warmup-stall stays" in partial.reason


def test_a_script_that_was_edited_meanwhile_credits_no_remedy():
    assert judged(*STEADY, revision=7).verdict == "not tried"


def test_a_hangs_remedy_is_not_cut_short_in_a_stall_that_was_there_before():
    known = record(run(9.0, 0.001, 0.001, 0.001, running(5.0), outcome="timed-out"))
    hang = [each for each in known.findings if each.rule == "hang"]
    assert len(known.findings) == 2
    assert not judge_of(known, OFF, hang).is_hopeless(run(running(8.0), outcome="running"))
