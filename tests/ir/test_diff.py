import pytest
import torch
from torch import nn

from jitviz.ir.diff import diff
from jitviz.ir.frames import Frame
from jitviz.runner.targets import graph_from_text
from tests.support import models
from tests.support.graphs import function, graph_of, reloaded


def differences(before, after):
    graphs = (graph_from_text(m) if isinstance(m, str) else graph_of(m) for m in (before, after))
    return list(map(str, diff(*map(Frame.root, graphs))))


def test_two_traces_of_a_convolution_differ_by_one_line():
    off, on = map(models.traced_convolution, (False, True))
    expected = ["~ aten::_convolution  benchmark: False → True"]
    assert differences(off, on) == expected
    assert differences(reloaded(off), on) == expected
    assert differences(str(off.graph), on) == expected


def test_the_same_change_in_many_layers_is_one_line():
    traces = []
    for benchmark in (False, True):
        with torch.backends.cudnn.flags(enabled=True, benchmark=benchmark):
            traces.append(models.compiled("resnet", "trace")[0])
    assert differences(*traces) == ["~ aten::_convolution  benchmark: False → True  (×16)"]


@pytest.mark.parametrize("name", models.real_models())
def test_a_model_does_not_differ_from_another_copy(name):
    assert differences(*(models.compiled(name, "script")[0] for _ in range(2))) == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("x - y", "y - x", ["~ aten::sub  self: x → y", "~ aten::sub  other: y → x"]),
        ("x.sin().exp()", "x.sin().relu().exp()", ["+ aten::relu"]),
        ("x.sin().exp()", "x.cos().exp()", ["− aten::sin", "+ aten::cos"]),
        ("x.to(torch.half)", "x.to(torch.long)", ["~ aten::to  dtype: float16 → int64"]),
        ("x if x.dim() == 1 else y", "x if x.dim() == 2 else y", ["~ aten::eq  b: 1 → 2"]),
        ("x * 2", "x * 2.0", ["~ aten::mul  other: 2 → 2.0"]),
        ("x", "y", ["~ return  result 0: x → y"]),
    ],
)
def test_each_kind_of_change(before, after, expected):
    pair = (function(f"def f(x, y):\n    return {body}") for body in (before, after))
    assert differences(*pair) == expected


def test_names_of_variables_and_helpers_do_not_count():
    direct = function("def f(x):\n    y = x.sin()\n    return y + x")
    renamed = function("def g(t):\n    return t.sin()\ndef f(a):\n    return g(a) + a")
    assert differences(direct, renamed) == []


def test_a_layer_added_among_many_like_ones():
    def stack(count):
        return torch.jit.script(nn.Sequential(*[nn.Tanh() for _ in range(count)], nn.ReLU()))

    assert differences(stack(900), stack(901)) == ["+ aten::tanh"]


def test_order_counts_for_inputs_and_not_for_independent_statements():
    straight, swapped = (function(f"def f({order}):\n return a - b") for order in ("a, b", "b, a"))
    assert differences(straight, swapped)[0] == "~ aten::sub  self: a → a, in another position"
    steps = ["s = a.sin()", "c = a.cos()"]
    first, second = (
        function(f"def f(a):\n {one}\n {other}\n return s - c")
        for one, other in (steps, steps[::-1])
    )
    assert differences(first, second) == []
