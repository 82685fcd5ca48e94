"""Backward passes, variants, small spikes and budgets, on runs that never happened."""

import dataclasses

import pytest

from jitviz.analysis.variants import variant_names
from jitviz.record.graph import Site
from jitviz.record.observation import HeldMemory, OutputBound
from jitviz.render.report.timing_table import timing_rows
from jitviz.rules.gates import checked_gate
from jitviz.rules.registry import findings_of
from tests.support import made_up
from tests.support.made_up import calls, findings, observed, run, tensor

MIB = 2**20


def training(*seconds):
    forward = [dataclasses.replace(c, started=10.0 * c.index) for c in calls(*[0.01] * 8)]
    about = {"category": "backward", "name": "Net.forward", "location": Site("train.py", 9)}
    passes = [
        made_up.build("", each, id=100 + at, started=10.0 * at + 1, **about)
        for at, each in enumerate(seconds, start=1)
    ]
    return run(calls=tuple(forward), builds=tuple(passes))


def test_a_backward_pass_stalls_up_to_its_fourth_and_has_a_row():
    stalled = training(0.02, 1.0, 0.02, 2.0, 0.02, 0.02)
    (found,) = findings(stalled, rule="warmup-stall")
    assert found.message.startswith("Calls 2 and 4 of Net.backward took 1 s and 2 s")
    assert found.location == "train.py:9" and len(stalled.calls) == 8
    rows = timing_rows(made_up.record(stalled))
    assert [row.callable for row in rows] == ["Net.forward", "Net.backward"]
    assert findings(training(*[1.0] * 6), rule="warmup-stall") == []


def variants(kinds, count=1, memory=lambda at: None):
    own, builds = [], []
    for at, kind in enumerate(kinds):
        name = "Net.forward" + (f" #{at + 1}" if at else "")
        own += calls(*[0.001] * count, name=name, graph=at, memory=memory(at))
        builds.append(made_up.build(kind, 0.02, graph=at, location=Site("serve.py", 4)))
    return run(calls=tuple(own), builds=tuple(builds))


def test_variants_are_named_for_what_they_are():
    names = variant_names(variants(["script", "freeze", "freeze"]))
    assert names["Net.forward"] == "Net.forward (scripted)"
    assert names["Net.forward #3"] == "Net.forward (frozen, 2 of 2)"


def test_a_model_compiled_for_each_call_is_one_row_and_a_finding():
    record = made_up.record(variants(["script"] * 200))
    (row,), (found,) = timing_rows(record), record.findings
    assert (row.callable, row.calls) == ("Net.forward (scripted, 200 times)", 200)
    assert (found.rule, found.severity, found.location) == (
        "repeated-compilation",
        "warning",
        "serve.py:4",
    )
    assert findings(variants(["script"] * 20, count=8), rule="repeated-compilation") == []


def test_growth_over_many_models_is_found():
    grows = variants(["script"] * 200, memory=lambda at: 232 * MIB + at * 750_000)
    assert "compiled one after another" in findings(grows, rule="memory-growth")[0].message


@pytest.mark.parametrize(("held", "count"), [(400, 1), (205, 0)])
def test_growth_with_growing_inputs_counts_only_if_it_is_still_held(held, count):
    each = [(0.01, {"inputs": (tensor(1, n),), "memory": (200 + n) * MIB}) for n in range(1, 200)]
    growing = run(*each, observations=observed(HeldMemory(held * MIB)))
    found = findings(growing, rule="memory-growth")
    assert ["different sizes" in each.message for each in found] == [True] * count


def over_sizes(*facts, rounds=1, mebibytes=lambda seen, calls: 245 + 0.64 * seen):
    timings = [
        (0.01, {"inputs": (tensor(1, 400 + at % 400),), "memory": memory})
        for at in range(400 * rounds)
        for memory in [int(mebibytes(min(at, 400), at) * MIB)]
    ]
    return findings(run(*timings, observations=observed(*facts)), rule="memory-growth")


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_cache_for_each_size_is_found_though_most_of_the_growth_is_only_pinned(rounds):
    (found,) = over_sizes(HeldMemory(280 * MIB), rounds=rounds)
    assert found.severity == "warning" and "Pad the inputs" in found.remedy
    assert "from 247 MiB to 50" in found.message and "with each new one" in found.message


def test_what_the_largest_call_needs_is_no_growth():
    assert over_sizes(HeldMemory(252 * MIB)) == []
    assert over_sizes(HeldMemory(380 * MIB), OutputBound(130 * MIB)) == []
    assert (
        over_sizes(HeldMemory(280 * MIB), mebibytes=lambda seen, calls: 245 + 90 * (seen > 99))
        == []
    )


def test_growth_that_goes_on_with_known_sizes_is_not_blamed_on_new_ones():
    (found,) = over_sizes(
        HeldMemory(999 * MIB), rounds=5, mebibytes=lambda _, calls: 245 + calls / 4
    )
    assert "with each of 1,997 calls" in found.message


def test_the_table_separates_shapes_and_its_p95_leaves_out_the_warm_up():
    long = {"inputs": (tensor(1, 64),)}
    rows = timing_rows(made_up.record(run(2.0, *[0.001] * 21, 0.5, *[(0.1, long)] * 3)))
    assert [(row.callable, row.p95, row.maximum) for row in rows] == [
        ("Net.forward [1,4]", "1 ms", "2 s (call 1)"),
        ("Net.forward [1,64]", "100 ms", "100 ms (call 24)"),
    ]
    many = run(*[(0.1, {"inputs": (tensor(n),)}) for n in range(50)])
    assert timing_rows(made_up.record(many))[-1].callable == "Net.forward 47 other shapes"


@pytest.mark.parametrize(
    ("times", "rules"),
    [
        ((0.208, 0.001), ["slow-warmup"]),
        ((0.208, 0.01), []),
        ((0.02, 1e-5), []),
        ((3, 0.001), ["warmup-stall"]),
    ],
)
def test_a_short_warm_up_that_is_a_hundred_steady_calls_is_a_note(times, rules):
    record = made_up.record(run(times[1], times[0], *[times[1]] * 6))
    assert [each.rule for each in record.findings] == rules


def test_a_small_spike_after_requires_grad_flips_is_explained():
    flipped = {"inputs": (tensor(1, 4, requires_grad=True),)}
    later = [(seconds, flipped) for seconds in (0.0002, 0.012, 0.0001, 0.0001)]
    (note,) = made_up.record(run(*[0.0001] * 5, *later)).findings
    assert note.rule == "grad-flip-spike" and "At call 6 requires_grad changed" in note.message
    assert made_up.record(run(*[0.0001] * 6, 0.012, 0.0001)).findings == ()


@pytest.mark.parametrize(
    ("budget", "over"),
    [
        ("first=1s, p95=20ms", []),
        ("first=300ms", ["first call takes 400 ms"]),
        (["median=5 ms", "max=0.5s"], ["takes 10 ms", "slowest call takes 2 s"]),
        ({"p95": 0.005, "memory": "1G"}, ["95th percentile", "peak memory is 2 GiB"]),
    ],
)
def test_each_budget_is_held_to_its_own_calls(budget, over):
    record = made_up.record(run(0.4, 2.0, *[0.01] * 8, peak_memory=2**31))
    gated = dataclasses.replace(record, gate=checked_gate("warmup-stall", budget))
    messages = [each.message for each in findings_of(gated, 0)]
    assert all(words in message for words, message in zip(over, messages, strict=True))


def test_a_budget_with_nothing_to_measure_is_not_met():
    record = dataclasses.replace(made_up.record(run(0.001)), gate=checked_gate(budget="p95=1s"))
    assert "is not met" in findings_of(record, 0)[0].message
