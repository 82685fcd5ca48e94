import torch
from hypothesis import given
from hypothesis import strategies as st

from jitviz.worker.compare.compare import gradient_difference
from jitviz.worker.compare.unlike import variations_of


def varied(*inputs):
    return {each.label: each.of(inputs) for each in variations_of(inputs)}


def test_ids_and_their_mask_change_size_together_and_stay_valid():
    found = varied(torch.tensor([[5, 9, 7]]), torch.ones(1, 3, dtype=torch.int64))
    assert [each.shape for each in found["batch 6"]] == [(6, 3)] * 2
    assert [each.shape for each in found["size 9 on axis 1"]] == [(1, 9)] * 2
    assert found["another mask"][1].tolist() == [[1, 1, 0]]
    ids, mask = found["other values"]
    assert ids.min() >= 5 and ids.max() <= 9 and mask.all()


def test_a_square_mask_follows_its_sequence_and_keeps_its_infinities():
    mask = torch.full((3, 3), -torch.inf).triu(1)
    found = varied(torch.rand(2, 3, 4), mask)
    assert [each.shape for each in found["size 9 for each 3"]] == [(2, 9, 4), (9, 9)]
    assert torch.equal(found["values × -1"][1], mask)


@given(st.lists(st.integers(0, 4), max_size=3), st.sampled_from([torch.float16, torch.int32, bool]))
def test_a_variation_is_repeatable_and_leaves_the_example_and_the_generator(shape, dtype):
    example = (torch.rand(shape) * 3).to(dtype)
    copy, state = example.clone(), torch.get_rng_state()
    labels = [each.label for each in variations_of((example, example.flatten(), torch.ones(1, 3)))]
    assert len(labels) == len(set(labels))
    first, second = varied(example), varied(example)
    assert all(torch.equal(first[label][0], second[label][0]) for label in first)
    assert all(each[0].dtype == example.dtype for each in first.values())
    assert torch.equal(example, copy) and torch.equal(state, torch.get_rng_state())


def test_gradients_that_cancel_may_round_but_not_vanish():
    eager = {"weight": torch.tensor([300.0, -2.0]), "bias": torch.tensor([1e-5])}
    assert gradient_difference(eager | {"bias": torch.tensor([-3e-4])}, eager, False) == ""
    assert "weight gets no gradient" in gradient_difference({"bias": eager["bias"]}, eager, False)
