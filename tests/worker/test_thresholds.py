"""Tests on sizes in the user's code are tried on their other side."""

import itertools
import runpy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jitviz.worker.compare.trials import Original, Target
from jitviz.worker.compare.unlike import variations_of

INPUTS = (torch.rand(2, 10, 3),), {}
USUAL = [each.label for each in variations_of(INPUTS)]


@pytest.fixture(scope="module")
def outcomes_of(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("models"), itertools.count()

    def make(test, then="return x.sum() * 0 + 1"):
        path = folder / f"model_{next(numbers)}.py"
        start = "SEEN = []\ndef model(x):\n    n, top = x.shape[1], x.max().item()\n"
        path.write_text(f"{start}    if {test}:\n        {then}\n    return x.sum() * 0\n")
        names = runpy.run_path(str(path))
        found = Original(Target(names["model"]), INPUTS).outcomes(variations_of(INPUTS))
        return found, [site[1] for site in found[USUAL[0]]["uncrossed"]]

    return make


def sides(outcomes):
    return {each["result"][0]["values"].item() for each in outcomes.values() if "result" in each}


FORMS = [
    "n > {}",
    "x.size(1) >= {}",
    "{} == n",
    "0 < n <= {}",
    "n // 3 > {} // 3",
    "x.numel() > 6 * {}",
    "len(x) > {}",
    "n / {} > 1.0",
    "n % 1000 == {}",
    "min(n, {}) != n",
]


@given(st.sampled_from(FORMS), st.integers(11, 900))
def test_a_test_on_sizes_goes_both_ways(outcomes_of, form, threshold):
    outcomes, uncrossed = outcomes_of(form.format(threshold))
    assert (sides(outcomes), uncrossed) == ({0, 1}, [])
    # Another process has only the labels.
    assert [each.label for each in variations_of(INPUTS, outcomes)] == list(outcomes)


def test_one_that_needs_too_large_an_input_is_named_and_not_tried(outcomes_of):
    outcomes, uncrossed = outcomes_of("n > 50_000")
    assert (list(outcomes), uncrossed) == (USUAL, [4])


@pytest.mark.parametrize(
    ("test", "lines"),
    [("n ** 0.1 > 3", [4]), ("100 - (50 + n % 100) % 100 > 0", []), ("n * n * 6 == 0", [])],
)
def test_one_that_no_guess_crosses_is_named_only_if_it_could_be(test, lines, outcomes_of):
    assert outcomes_of(test)[1] == lines


@pytest.mark.parametrize(
    "arguments",
    [
        ["n > 50_000", "raise ValueError"],
        ["n == 0"],
        ["x.size(0) >= 1"],
        ["x.shape[1] != n"],
        ["n > float('inf')"],
        ["x.dim() == 2"],
        ["top > 1e9"],
    ],
)
def test_no_size_is_added_or_missed_where_none_would_matter(arguments, outcomes_of):
    outcomes, uncrossed = outcomes_of(*arguments)
    assert (list(outcomes), uncrossed) == (USUAL, [])


def test_a_side_with_an_effect_is_worked_out_only_by_the_model(outcomes_of):
    outcomes, _ = outcomes_of("len(SEEN.append(1) or SEEN) > 1 or SEEN.clear()")
    assert sides(outcomes) == {0}


@pytest.mark.parametrize(
    "side", ["max(sizes)", "max(*sizes)", "len([each for each in sizes])", "min(sizes, default=0)"]
)
def test_an_iterator_is_left_for_the_model_to_use_up(side, outcomes_of):
    then = f"sizes = iter(x.shape)\n        return x.sum() * 0 + ({side} > 0)"
    outcomes, _ = outcomes_of("n", then)
    assert sides(outcomes) == {1}


def test_the_largest_size_is_still_followed(outcomes_of):
    assert sides(outcomes_of("max(x.shape[1:]) > 700")[0]) == {0, 1}
