"""A wrong result gets its module, its line and what was baked there, and where possible a patch."""

import collections
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

import jitviz
from jitviz.record.departure import EqualGradients, Variation
from jitviz.record.finding import is_fault
from tests.support.planted import planted_model
from tests.support.scripts import plain_python

NESTED = """\
import math, random, warnings
import torch
from torch import nn
warnings.simplefilter("ignore")
SCALE = 2.0

class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(4, 4), 1.0
    def forward(self, x):
        assert len(x) > 0
{body}
        return x

class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Tanh(), *[Inner() for _ in range({count})]])
    def forward(self, x{rest}):
        for layer in self.layers:
            x = layer(x)
        return x

net = Outer().eval()
{ending}
"""
LINE = "script.py:13"
TRACE = "model = torch.jit.trace(net, torch.ones(2, 3, 4), check_trace=False)\n"
CHECK = "x = torch.rand(5, 7, 4) * 9\nprint(torch.allclose(model(x), net(x)))"


def nested(body, ending=TRACE + CHECK, count=1, rest=", **unscriptable"):
    body = textwrap.indent(body, " " * 8)
    return NESTED.format(body=body, ending=ending, count=count, rest=rest)


def faults_of(investigation):
    return [each for each in investigation.findings if is_fault(each) and each.run == 0]


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("body", "said", "edit"),
    [
        ("x = x.reshape(len(x), -1, 4)", "`len(x)` was 2", "x.size(0)"),
        ("x = x * math.ceil(x.size(1) / 2)", "`x.size(1) / 2` was 1.5", "(x.size(1) + 2 - 1) // 2"),
        ("x = x / x.max().item()", "`x.max().item()` was 0.76", "x.max().detach()"),
        ("if x.max() > 0.9:\n    x = -x", "this `if` was False", "script(net.layers[1])"),
        ("for _ in range(x.size(0)):\n    x = x.cos()", "this loop ran twice", "net.layers[1] ="),
    ],
)
@pytest.mark.extended
def test_a_baked_value_is_named_and_patched_with_warnings_silenced(script, body, said, edit):
    found = jitviz.fix(script(nested(body)), "fixed.py")
    first = faults_of(found)[0]
    assert (first.module, first.location) == ("layers.1", LINE)
    assert said in first.message and first.places and first.verified
    assert edit in found.patch
    assert plain_python("fixed.py") == "True\n"


@pytest.mark.extended
def test_one_place_behind_another_and_many_modules_of_a_class_are_patched(script):
    body = "x = x.reshape(len(x), -1, 4)\nif x.size(1) > 3:\n    x = x.cos()"
    found = jitviz.fix(script(nested(body, count=5)), "fixed.py")
    assert "x.size(0)" in found.patch and "named_children()" in found.patch
    assert plain_python("fixed.py") == "True\n"


def test_a_trace_that_is_never_called_is_tried_and_its_patch_too(script):
    found = jitviz.diagnose(script(nested("if x.size(0) > 2:\n    x = -x", TRACE, rest="")))
    (fault,) = faults_of(found)
    assert (fault.rule, fault.severity, fault.location) == (
        "wrong-on-other-inputs",
        "warning",
        LINE,
    )
    assert "silently wrong for batch 7, (float32[7,3,4])" in fault.message
    assert [each.verdict for each in found.remedies] == ["cure"]
    assert "✗ silently wrong  batch 7" in str(found)


def test_a_trace_that_takes_one_batch_size_gets_a_patch_and_what_eager_refuses_is_nothing(script):
    found = jitviz.diagnose(script(nested("x = self.linear(x).view(len(x), 3, 4)", TRACE)))
    (fault,) = faults_of(found)
    assert (fault.rule, fault.location, fault.verified) == ("wrong-on-other-inputs", LINE, True)
    assert "x.size(0)" in found.patch and "batch" in str(found).partition("script.py")[0]
    rows = {row.label: row.verdict for row in found.runs[1].observed(Variation)}
    assert rows["batch 1"] == "raises" and rows["saved and loaded"] == "equal"
    assert not [label for label in rows if "axis" in label]


@pytest.mark.parametrize(
    ("body", "ending", "said"),
    [
        ("x = x * random.random()", TRACE + "model(torch.ones(2, 3, 4))", "a value from Python"),
        (
            "x = sum(x.unbind(1))",
            TRACE + "model(torch.ones(2, 5, 4))",
            "another path than the example",
        ),
        ("x = x * self.gain", TRACE + "net.layers[1].gain = 3.0\n" + CHECK, "was 1.0 when"),
        (
            "x = x * self.gain",
            "first = torch.jit.script(net)\nmodel = torch.jit.freeze(first)\n"
            "dict(first.named_modules())['layers.1'].gain = 3.0\n" + CHECK,
            "`layers.1.gain` was 1.0",
        ),
        (
            "x = x + (1 if torch.jit.is_scripting() else 2)\nx = x.cos()",
            "model = torch.jit.script(net)\n" + CHECK,
            "TorchScript gives `x` another value",
        ),
    ],
)
@pytest.mark.extended
def test_other_causes_get_their_place(script, body, ending, said):
    first = faults_of(jitviz.diagnose(script(nested(body, ending, rest=""))))[0]
    assert (first.module, first.location) == ("layers.1", LINE) and said in first.message


@pytest.mark.extended
def test_variants_and_state_are_no_stale_attributes(script):
    ending = """\
first = torch.jit.script(net)
net.layers[1].gain = 2.0
second = torch.jit.script(net)
for model in (first, second, net):
    model(torch.ones(2, 3, 4))
"""
    assert faults_of(jitviz.diagnose(script(nested("x = x * self.gain", ending, rest="")))) == []
    body = "self.gain = self.gain + 1\nx = x * self.gain"
    ending = "model = torch.jit.script(net)\nnet(torch.ones(1, 4))\nmodel(torch.ones(1, 4))"
    assert faults_of(jitviz.diagnose(script(nested(body, ending, rest="")))) == []


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.extended) for n in range(4, 16))]
)
@pytest.mark.extended
def test_a_planted_fault_is_found_and_its_lookalikes_are_not(script, seed):
    planted = planted_model(seed)
    first = faults_of(jitviz.diagnose(script(planted.source)))[0]
    assert (first.module, first.location) == (planted.module, f"script.py:{planted.line}")
    assert faults_of(jitviz.diagnose(script(planted_model(seed, is_healthy=True).source))) == []


class Pooling(nn.Module):
    def forward(self, x, mask):
        if mask.all():
            return x.mean(1)
        return (x * mask).sum(1) / mask.sum(1)


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = Pooling()

    def forward(self, x, mask):
        return self.pool(x, mask)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_live_module_is_varied_and_located_and_left_as_it_was():
    before = dict(vars(torch.Tensor))
    inputs = torch.arange(6.0).square()[None], torch.ones(1, 6, dtype=torch.int64)
    found = jitviz.diagnose(Holder(), inputs, capture="trace")
    assert faults_of(found), str(found)
    (fault,) = faults_of(found)
    assert (fault.rule, fault.module) == ("wrong-on-other-inputs", "pool")
    assert fault.source_line == "if mask.all():" and fault.verified
    assert dict(vars(torch.Tensor), __slotnames__=[]) == dict(before, __slotnames__=[])


@pytest.mark.extended
def test_the_optimizers_pass_and_line_are_named_and_a_failed_assertion_is_cured(script):
    found = jitviz.diagnose(
        script("""
            import torch

            @torch.jit.script
            def ring(turns: int):
                first = torch.ones(1)
                second = torch.ones(1)
                third = torch.ones(1)
                for _ in range(turns):
                    first, second, third = third, first, second
                    first[0] *= 2
                return first + second + third

            assert ring(3).item() == 6
        """)
    )
    wrong, failed = faults_of(found)
    assert wrong.location == "script.py:6" and "pass cse wrongly removes" in wrong.message
    assert "stage at fault is optimize" in wrong.message
    assert failed.rule == "exception" and failed.settings == jitviz.Settings(optimize=False)
    assert wrong.verified and failed.verified


@pytest.mark.extended
def test_freezing_is_bisected_to_the_pass(script):
    found = jitviz.diagnose(
        script("""
            import torch
            from torch import nn

            class Net(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.convs = nn.ModuleList([nn.Conv2d(1, 1, 1, bias=False)])
                    self.convs[0].weight.data.fill_(1e30)
                def forward(self, x):
                    for conv in self.convs:
                        x = conv(x)
                    return x * 1e30

            torch.jit.freeze(torch.jit.script(Net().eval()))(torch.full((1, 1, 2, 2), 1e-35))
        """)
    )
    (fault,) = faults_of(found)
    assert "pass fold_frozen_conv_mul_or_div wrongly" in fault.message
    assert fault.location == "script.py:12" and "stage at fault is freeze" in fault.message


@pytest.mark.extended
def test_a_model_that_does_not_load_again_gets_a_note_with_the_pass(script):
    found = jitviz.diagnose(
        script("""
            import torch
            net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval()
            torch.jit.optimize_for_inference(torch.jit.script(net))(torch.rand(1, 3, 8, 8))
        """)
    )
    (note,) = (each for each in found.findings if each.rule == "wrong-on-other-inputs")
    assert note.severity == "note" and "convert_frozen_ops_to_mkldnn" in note.message


TRAINING = """
    import torch

    def norm(x, power):
        x = x * 2 + x
        x = torch.pow(x, power)
        return x.sum().sqrt()

    compiled = torch.jit.script(norm)
    power = torch.tensor(2.0, requires_grad=True)
    torch.autograd.grad(compiled(torch.tensor([{}, 1.0]), power), power)
"""


@pytest.mark.extended
def test_a_gradient_that_goes_wrong_only_after_the_scripts_last_call_is_found(script):
    found = jitviz.diagnose(script(TRAINING.format(0.0)))
    (fault,) = faults_of(found)
    assert fault.location == "script.py:5" and "gradient of input[1] is NaN" in fault.message
    assert fault.verified and "eager's gradients" in str(found)
    assert [each.callable for each in found.runs[0].backward_passes] == ["norm.backward"]


def test_right_gradients_are_said_to_be(script):
    found = jitviz.diagnose(script(TRAINING.format(0.5)))
    assert faults_of(found) == [] and found.runs[1].observed(EqualGradients)


@pytest.mark.parametrize("release", ["1.12.0"])
def test_an_old_release_locates_and_profiles_too(script, python_with, release):
    path, python = script(nested("if x.max() > 0.9:\n    x = -x")), python_with(release)
    first = faults_of(jitviz.diagnose(path, python=python))[0]
    assert (first.module, first.location, first.verified) == ("layers.1", LINE, True)
    assert {each.module for each in jitviz.profile(path, python=python).hotspots} == {"layers.0"}


@pytest.mark.parametrize("number", ["x.size(1) * 0.5", "x.abs().sum() / 3"])
@pytest.mark.extended
def test_no_edit_changes_what_the_model_means_on_other_inputs(script, number):
    body = f"x = x * int({number})"
    ending = "x = torch.ones(2, 6, 4) * 9\nmodel = torch.jit.trace(net, x)\nmodel(x)"
    found = jitviz.fix(script(nested(body, ending, rest="")), "fixed.py")
    assert body in Path("fixed.py").read_text() or "//" in found.patch
    assert "may still be there" not in str(found)


@pytest.mark.extended
def test_an_edit_whose_assumption_fails_on_other_inputs_is_not_taken(script):
    body = "x = x * int(x.sum() / 5)"  # `//` rounds a negative sum the other way
    jitviz.fix(script(nested(body, TRACE + "model(torch.ones(2, 3, 4))", rest="")), "fixed.py")
    assert body in Path("fixed.py").read_text()


@pytest.mark.extended
def test_gradients_are_compared_as_they_were_when_the_script_took_them(script):
    body = "with torch.no_grad():\n    gate = self.linear(x)\nx = self.linear(x) * gate"
    ending = TRACE + "for _ in range(6):\n    model(torch.rand(2, 3, 4)).sum().backward()\n"
    ending += "for each in model.parameters():\n    each.requires_grad_(False)"
    (fault,) = faults_of(jitviz.diagnose(script(nested(body, ending))))
    assert "the gradient of layers.1.linear" in fault.message
    assert (fault.module, fault.location) == ("layers.1", LINE) and "`no_grad`" in fault.message


@pytest.mark.extended
def test_among_many_traces_the_wrong_one_is_found_and_a_changed_global_is_no_fault(script):
    ending = TRACE + "x = torch.ones(2, 4)\nfor SCALE in range(1, 9):\n"
    ending += "    torch.jit.trace(lambda x: x * SCALE, x)(x)"
    found = jitviz.diagnose(script(nested("x = x / len(x)", ending)))
    assert [each.location for each in faults_of(found)] == [LINE]


class Doubling(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.seen = torch.jit.script(nn.BatchNorm1d(4)), collections.deque()

    def forward(self, x):
        self.seen.append(self.norm(x))
        while x.sum() < 100:
            x = x * 2
        return x


@pytest.mark.extended
def test_made_up_inputs_neither_hang_a_live_module_nor_stay_in_it():
    module = Doubling()
    found = jitviz.diagnose(module, torch.ones(2, 4), capture="trace")
    labels = [row.label for row in found.runs[1].observed(Variation)]
    assert "values × 100" in labels and "values × -1" not in labels
    assert not module.seen and module.norm.running_var.tolist() == [1.0] * 4


@pytest.mark.extended
def test_other_values_are_not_given_to_a_scripted_loop_that_might_never_end(script):
    loop = "@torch.jit.script\ndef grow(x):\n    while bool(x.sum() < 99):\n        x = x * 2\n"
    ending = loop + "    return x\n" + TRACE + "model(torch.ones(2, 3, 4))"
    found = jitviz.diagnose(script(nested("x = grow(x)", ending)))
    assert not faults_of(found) and "4 more inputs could not be tried" in str(found)


class RunningMaximum(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Parameter(torch.zeros(1), requires_grad=False)

    def forward(self, x):
        self.top.copy_(torch.maximum(self.top, x.abs().max()))
        return x / self.top


@pytest.mark.extended
def test_a_module_that_keeps_state_in_a_parameter_is_healthy():
    assert not faults_of(jitviz.diagnose(RunningMaximum(), torch.rand(3, 4), capture="trace"))


@pytest.mark.extended
def test_an_edit_that_would_bake_a_branch_in_its_place_is_not_taken(script):
    body = "x = x[: min(1000, len(x))] / len(x)"
    ending = TRACE + "model(torch.ones(3, 3, 4))\nlarge = torch.ones(1500, 3, 4)"
    jitviz.fix(script(nested(body, ending)), "fixed.py")
    Path("check.py").write_text("from fixed import *\nprint(len(model(large)))")
    assert plain_python("check.py") == "1000\n"


@pytest.mark.extended
def test_a_threshold_far_from_the_example_is_passed(script):
    found = jitviz.diagnose(script(nested("if x.size(1) > 128:\n    x = -x", TRACE, rest="")))
    assert "silently wrong for size 257 on axis 1" in faults_of(found)[0].message


@pytest.mark.extended
def test_a_script_that_trains_is_not_traced_in_eval_mode(script):
    source = """
        import torch
        net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        model = torch.jit.trace(net, torch.rand(8, 4))
        for _ in range(3):
            model(torch.rand(8, 4)).sum().backward()
        model.eval()(torch.rand(8, 4))
    """
    assert "torch.jit.script(net)" in jitviz.fix(script(source), "fixed.py").patch


@pytest.mark.extended
def test_an_error_that_a_new_trace_has_too_is_not_blamed_on_the_example(script):
    source = """
        import torch
        net = torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4))
        model = torch.jit.trace(net, torch.rand(8, 4), check_trace=False)
        net(torch.rand(8, 4))
        model(torch.rand(8, 4))
    """
    found = jitviz.diagnose(script(source))
    assert faults_of(found) and "keeps an old value" not in str(found)


@pytest.mark.extended
def test_a_line_of_several_statements_is_patched(script):
    ending = "x = torch.ones(2, 3, 4); model = torch.jit.trace(net, x); model(x[:1])"
    found = jitviz.fix(script(nested("y = 1; x = x / len(x)", ending)), "fixed.py")
    assert "y = 1; x = x / x.size(0)" in found.patch
    found = jitviz.fix(script(nested("if len(x) > 1: x = -x", ending, rest="")), "again.py")
    assert "torch.jit.script(" in found.patch


def test_a_model_at_the_address_of_a_dead_one_is_another(script):
    ending = "import gc; gc.disable()\nfor _ in range(40):\n    x = torch.ones(2)\n"
    ending += "    torch.jit.trace(nn.Tanh(), x, check_trace=False)(x)"
    (run,) = jitviz.replay(script(nested("", ending))).runs
    assert len(run.calls_by_callable) == 40
