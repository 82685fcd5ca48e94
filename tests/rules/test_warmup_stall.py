import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitviz import Settings
from jitviz.record.observation import MachineSpeed
from jitviz.record.profile import Profile, Stack
from jitviz.record.value_summary import ValueSummary
from tests.support.made_up import calls, findings, observed, record, run, tensor


def stalls(*timings, **fields):
    return findings(run(*timings, **fields), rule="warmup-stall")


def sized(seconds, length):
    return seconds, {"inputs": (tensor(8, length),)}


def batched(seconds, batch):
    return seconds, {"inputs": (tensor(batch, 1, 32),)}


def test_the_stall_is_named_with_its_calls_and_a_setting_to_try():
    (finding,) = stalls(1.3, 2.1, 0.0004, 0.0004, 0.0005, settings=Settings(threads=1))
    assert (
        finding.message
        == "Calls 1 and 2 of Net.forward took 1.3 s and 2.1 s; later calls take 400 µs."
    )
    assert finding.severity == "warning"
    assert finding.calls == (("Net.forward", 1), ("Net.forward", 2))
    assert finding.settings == Settings(threads=1, optimize=False)


@pytest.mark.parametrize(
    "timings",
    [
        (0.01, 240.0, 0.03),
        (7.9, 5.1, 1.0, 1.0, 1.1),
        (0.3, 0.35, 0.001, 0.001),
        ((0.9, {"origin": "trace-check"}), 0.001, 0.001, 0.001),
        (sized(2.0, 10), sized(0.01, 11), sized(0.01, 12), sized(0.01, 9)),
        (batched(2.0, 16), *[batched(0.002, 1)] * 4),
    ],
    ids=[
        "second only",
        "heavy model",
        "two halves",
        "in the trace check",
        "shapes vary a little",
        "batch",
    ],
)
def test_offenders(timings):
    assert len(stalls(*timings)) == 1


@pytest.mark.parametrize(
    "timings",
    [
        (0.125, 0.002, 0.0006, 0.0006),
        (1.4, 1.1, 1.0, 1.0),
        (3.0,),
        (batched(2.0, 64), *[batched(0.03, 1)] * 4),
        (batched(9.0, 8192), *[batched(0.0003, 16)] * 4),
        (sized(2.0, 600), sized(0.01, 10), sized(0.01, 10), sized(0.01, 10)),
        (
            (2.0, {"inputs": (ValueSummary("int", 10**6),)}),
            *[(0.001, {"inputs": (ValueSummary("int", 1),)})] * 3,
        ),
        ((1.2, {"inputs": (tensor(1, 4, device="meta"),)}), 0.001, 0.001, 0.001),
        (2.0, 0.001, 0.001, 0.001, *[(2.0, {"origin": "repeat"})] * 2),
        (0.001, 0.001, 0.001, 0.001, 2.0),
        ((2.0, {"raised": True}), 0.001, 0.001, 0.001),
    ],
    ids=[
        "a healthy first call",
        "always slow",
        "nothing to compare with",
        "a larger batch",
        "a long sequence, first",
        "a longer input",
        "a larger count",
        "another device",
        "slow again on the same data",
        "late, so no warm-up",
        "raised",
    ],
)
def test_lookalikes(timings):
    assert stalls(*timings) == []


def test_switching_off_what_is_off_is_not_suggested():
    (finding,) = stalls(calls=calls(2.0, 0.001, 0.001, 0.001, optimize=False))
    assert finding.settings is None


@given(st.floats(1e-5, 10), st.lists(st.floats(1, 3), min_size=1, max_size=12))
def test_noise_of_threefold_is_never_a_stall(steady, noise):
    assert stalls(*(steady * factor for factor in noise)) == []


def test_a_stall_that_was_only_put_off_is_found():
    unoptimized = [(0.02, {"optimize": False})] * 4
    (finding,) = stalls(*unoptimized, 1.0, 0.95, 0.02, 0.02, 0.02)
    assert finding.calls == (("Net.forward", 5), ("Net.forward", 6))


OPTIMIZING = ("torch::jit::GraphExecutor::getPlanFor", "torch::jit::ConstantPropagation")
LOADING = ("load_table (model.py)",)


def rules_on_a_machine(slowness, milliseconds, sampled_in=None):
    seconds = [slowness * time / 1000 for time in milliseconds]
    profiles = (Profile(1, 0.0, (Stack(sampled_in, 0.1),)),) if sampled_in else ()
    made = run(*seconds, profiles=profiles, observations=observed(MachineSpeed(slowness)))
    return [finding.rule for finding in record(made).findings]


@pytest.mark.parametrize("slowness", [0.3, 0.7, 1, 2, 6])
@pytest.mark.parametrize(
    ("milliseconds", "sampled_in", "rules"),
    [
        ((378, 181, 4, 4, 4), None, ["warmup-stall"]),
        ((378, 5, 4, 4, 4), OPTIMIZING, ["warmup-stall"]),
        ((67, 40, 0.07, 0.07, 0.07), None, []),
        ((67, 40, 0.07, 0.07, 0.07), OPTIMIZING, []),
        ((378, 181, 60, 60, 60), OPTIMIZING, []),
    ],
    ids=["slow twice", "sampled", "a small model", "a small model, sampled", "a heavy model"],
)
def test_the_compilers_time_is_judged_alike_on_any_machine(
    slowness, milliseconds, sampled_in, rules
):
    assert rules_on_a_machine(slowness, milliseconds, sampled_in) == rules


def test_time_that_is_not_the_compilers_must_reach_half_a_second():
    assert rules_on_a_machine(1, (378, 5, 4, 4, 4)) == []
    assert rules_on_a_machine(1, (250, 181, 4, 4, 4), LOADING) == []
    assert rules_on_a_machine(6, (100, 1, 1, 1, 1), LOADING) == ["warmup-stall"]
