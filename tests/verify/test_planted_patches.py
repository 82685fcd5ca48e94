"""The judge accepts a right patch, and refuses those that plain Python shows to be wrong."""

import pytest

from tests.support.wrong_patches import (
    PAIRS,
    Pair,
    behaviour,
    is_wrong,
    judged,
    wrong_mutations,
)

QUICK = ("a mode and a flag",)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.extended) for n in PAIRS]
)
def test_only_the_right_patch_is_a_cure(name, tmp_path):
    pair = PAIRS[name]
    assert not is_wrong(behaviour(pair, pair.right), behaviour(pair, pair.original))
    wrong = wrong_mutations(pair, 4, seed=1)
    right, *others = judged(pair, [pair.right, *wrong], tmp_path)
    assert (right.status, right.grade) == ("fixed", "needs evidence"), right.reason
    assert {check.result for check in right.checks} == {"passed"}
    assert [remedy.status for remedy in others] == ["faulty"] * 4


@pytest.mark.parametrize(
    ("original", "patched", "words"),
    [
        (
            "if x.size(1) == 10**7:\n    x = x * np.sqrt(2.0)\nreturn x + 1",
            "if x.size(1) == 10**7:\n    x = x * 5\nreturn x + 1",
            "`x = x * np.sqrt(2.0)`, which ran in no call",
        ),
        (
            "return x * (np.sqrt(2.0) if x.size(1) != 10**7 else 3.0)",
            "return x * (math.sqrt(2.0) if x.size(1) != 10**7 else 4.0)",
            "went only one way",
        ),
    ],
)
def test_an_edit_that_no_input_tries_is_unchecked(original, patched, words, tmp_path):
    (remedy,) = judged(Pair("script", original, patched), [patched], tmp_path)
    assert (remedy.status, remedy.verdict) == ("unchecked", "unchecked")
    assert words in remedy.reason


def test_an_edit_behind_a_test_on_sizes_is_tried_at_that_size(tmp_path):
    original = "if x.size(1) == 1234:\n    x = x * np.sqrt(2.0)\nreturn x + 1"
    right, wrong = (original.replace("np.sqrt(2.0)", new) for new in ("math.sqrt(2.0)", "5"))
    remedies = judged(Pair("script", original, right), [right, wrong], tmp_path)
    assert [remedy.verdict for remedy in remedies] == ["cure", "changes outputs"]
