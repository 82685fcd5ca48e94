import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jitviz.worker.compare import precision
from jitviz.worker.compare.compare import compare
from jitviz.worker.compare.outcome import outcome_of
from jitviz.worker.compare.state import left_as_found


@dataclasses.dataclass
class Box:
    value: object


def verdict(compiled, eager, x):
    def again(wrap):
        return outcome_of(wrap(eager), (x,), {})

    got, expected = outcome_of(compiled, (x,), {}), again(lambda function: function)
    return compare(got, expected, calibrate=lambda: precision.rounding_of(again)).word


X = torch.linspace(-2, 3, 64).reshape(8, 8).cos()


@pytest.mark.parametrize(
    ("compiled", "eager", "word"),
    [
        (lambda x: 8001, lambda x: 8000, "differs"),
        (lambda x: torch.tensor(2**60 + 1), lambda x: torch.tensor(2**60), "differs"),
        (lambda x: x * 2e-7, lambda x: x * 1e-7, "differs"),
        (lambda x: (x * 1.1).bfloat16(), lambda x: x.bfloat16(), "differs"),
        (lambda x: (x, None), lambda x: (None, x), "differs"),
        (lambda x: (x, None), lambda x: (x,), "differs"),
        (lambda x: {"a": x}, lambda x: {"b": x}, "differs"),
        (lambda x: Box(x + 1), lambda x: Box(x), "differs"),
        (lambda x: (x, torch.float16), lambda x: (x, torch.float32), "differs"),
        (lambda x: x.numpy() * 2, lambda x: x.numpy(), "differs"),
        (lambda x: x * 0.5, lambda x: x.mul_(0.5) * 1, "differs"),
        (lambda x: (x, object()), lambda x: (x, object()), "not comparable"),
        (lambda x: Box([x, None]), lambda x: Box((x, None)), "equal"),
        (lambda x: x.flip(0).sum(0), lambda x: x.sum(0), "equal"),
        (lambda x: (x * 3).bfloat16(), lambda x: x.bfloat16() * 3, "equal"),
        # It should cancel to zero, so all of it is rounding.
        (lambda x: (x - x.mean(0)).flip(0).sum(0), lambda x: (x - x.mean(0)).sum(0), "equal"),
    ],
)
def test_only_rounding_is_excused(compiled, eager, word):
    assert verdict(compiled, eager, X) == word


@given(st.integers(-12, 12), st.sampled_from([torch.float32, torch.float64]), st.integers(0, 99))
def test_the_verdict_does_not_turn_on_the_scale(power, dtype, seed):
    x = torch.randn(6, 32, generator=torch.Generator().manual_seed(seed), dtype=dtype) * 10.0**power
    assert verdict(lambda x: x.flip(1).sum(1), lambda x: x.sum(1), x) == "equal"
    assert verdict(lambda x: x.sum(1) * 1.01, lambda x: x.sum(1), x) == "differs"


class Cache(torch.nn.Module):
    def __init__(self, row):
        super().__init__()
        self.row, self.rows = row, [torch.zeros(300, 300)]

    def forward(self, x):
        self.rows[0][self.row] += 1
        return x


@pytest.mark.parametrize(("row", "word"), [(0, "equal"), (1, "differs"), (299, "differs")])
def test_a_write_to_another_row_of_a_large_cache_differs(row, word):
    got, expected = (outcome_of(model, (X,), {}, model) for model in (Cache(row), Cache(0)))
    assert compare(got, expected).word == word


def test_a_wrapper_that_detaches_its_weights_has_other_gradients():
    layer = torch.nn.Linear(8, 2)
    wrapper = torch.nn.Sequential(layer)
    got = outcome_of(lambda x: layer(x).detach(), (X,), {}, wrapper, learns=True)
    assert compare(got, outcome_of(layer, (X,), {}, layer, learns=True)).aspect == "gradients"


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError

    update = __setitem__


def test_a_module_is_left_as_found_down_to_its_lists_and_helpers():
    model = Cache(0)
    model.config, model.helper = ReadOnly(size=3), Box(1)
    with left_as_found(model):
        model(X)
        model.helper.value = model.added = 2
    assert (model.config, model.helper, hasattr(model, "added")) == ({"size": 3}, Box(1), False)
    assert not model.rows[0].any()


def changing(change, returns_it=False):
    def call(x, box):
        change(x, box)
        return (x, box) if returns_it else x

    return outcome_of(call, (X, Box([X])), {})


@pytest.mark.parametrize(
    ("compiled", "eager", "word"),
    [
        (lambda x, box: None, lambda x, box: box.value.append(x), "differs"),
        (lambda x, box: None, lambda x, box: box.value.pop(), "differs"),
        (lambda x, box: box.value.append(-x), lambda x, box: box.value.append(x), "differs"),
        (lambda x, box: box.value.append(2), lambda x, box: box.value.append(1), "differs"),
        (lambda x, box: box.value.append(x + 0), lambda x, box: box.value.append(x), "equal"),
        (lambda x, box: None, lambda x, box: setattr(box, "value", [x + 0]), "equal"),
    ],
)
def test_what_a_call_puts_into_a_given_object_is_compared(compiled, eager, word):
    assert compare(changing(compiled), changing(eager)).word == word


def test_an_object_that_is_returned_need_not_be_changed_in_place():
    got = outcome_of(lambda x, box: (x, Box([*box.value, -x])), (X, Box([X])), {})
    assert compare(got, changing(lambda x, box: box.value.append(-x), True)).word == "equal"
