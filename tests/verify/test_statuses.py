"""Each status with its exit status, on scripts that could be taken for healthy or for fixed."""

import json

import pytest
import torch

import jitviz
from jitviz import JitvizError
from jitviz.record.comparison import Comparison
from jitviz.verify.evidence import outputs_check
from tests.frontends.torchscript.error_cases import case
from tests.support import made_up

TRY = "try:\n    x = self.linear(x)\nexcept RuntimeError:\n    pass\n"
LEAKY = """
    import torch

    class Leaky(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.zeros(3))

        def forward(self, x):
            self.level += x
            reading = self.level * 3
            self.level = self.level * 0.5
            return reading

    model = torch.jit.trace(Leaky().eval(), torch.zeros(3), check_trace=False)
    for _ in range(CALLS):
        model(torch.ones(3))
"""


def fixed(command, path):
    code, printed, _ = command("fix", path, "--json")
    return code, json.loads(printed)


def test_a_trace_in_place_of_a_script_is_a_workaround(script, command):
    code, found = fixed(command, script(case(TRY + "return x", "", "").source))
    assert (code, found["status"]) == (1, "workaround") and "jit.trace" in found["patch"]
    assert found["verdict"].startswith("Workaround") and "Fixed" not in found["verdict"]
    assert {check["result"] for check in found["remedies"][0]["checks"]} == {"passed"}


@pytest.mark.parametrize("test", ["(x == 7).any()", "x.max().item() == 7"])
def test_no_trace_is_offered_that_bakes_in_a_branch_on_values(test, script):
    found = jitviz.fix(script(case(f"{TRY}if {test}:\n    x = -x\nreturn x", "", "").source))
    assert (found.status, found.patch) == ("faulty", "")
    assert "branch on values" in found.remedies[0].reason


def test_a_model_that_is_never_called_is_tried_on_made_up_inputs(script, command):
    source = case("return self.linear(x) / np.max([1.7, 0.05])", "", "", end="pass").source
    code, found = fixed(command, script(source))
    assert (code, found["status"]) == (0, "fixed")
    assert "edited lines" in [check["name"] for check in found["remedies"][0]["checks"]]


def test_one_that_takes_no_made_up_input_is_unchecked_and_still_patched(script, command):
    source = case("return x.view(7, 11) / np.max([1.7, 0.05])", "", "", end="pass").source
    code, found = fixed(command, script(source))
    assert (code, found["status"]) == (1, "unchecked") and "max(" in found["patch"]


@pytest.mark.parametrize("name", ["diagnose", "fix"])
def test_a_script_with_no_compiled_model_is_unchecked(name, script, command):
    path = script("import torch\nprint(torch.ones(2))")
    code, printed, _ = command(name, path)
    assert code == 1 and "Unchecked: No compiled model was seen." in printed
    assert command("replay", path)[0] == 0


@pytest.mark.parametrize("calls", ["1", "3"])
def test_a_trace_that_loses_a_buffers_update_gets_its_line_and_a_cure(calls, script):
    found = jitviz.fix(script(LEAKY.replace("CALLS", calls)))
    assert found.findings[0].source_line == "self.level = self.level * 0.5"
    assert found.status == "fixed" and "self.level.copy_(" in found.patch


def test_a_check_of_the_scripts_own_that_fails_is_explained(script):
    forward = "x.mul_(2)\nreturn self.linear(x)"
    source = case(forward, "", "", end="print(torch.allclose(net(x), model(x)))").source
    (finding,) = jitviz.diagnose(script(source)).findings
    assert (finding.rule, finding.source_line) == ("own-check", "x.mul_(2)")
    assert "changes its input" in finding.message


def test_a_model_that_changes_its_input_is_healthy_if_nothing_is_surprised(script):
    found = jitviz.diagnose(script(case("x.mul_(2)\nreturn self.linear(x)", "", "").source))
    assert (found.status, found.findings) == ("healthy", ())


def test_a_larger_input_is_no_repetition_of_the_example(script):
    forward = "return (x[0] + x[1] + x[2]) / 3 if len(x) == 3 else x.mean(0)"
    found = jitviz.diagnose(
        script(case(forward, "", "", build="model = torch.jit.trace(net, x)").source)
    )
    assert "silently wrong for batch 9" in found.findings[0].message


@pytest.mark.extended
def test_every_run_hashes_strings_alike(script):
    source = """
        import torch
        ids = torch.tensor([len(word) for word in {str(7**n) for n in range(20)}]).float()

        def shifted(x):
            return x + (100 if torch.compiler.is_compiling() else 0)

        torch.compile(shifted, backend="eager")(ids)
    """
    assert "off by up to 100" in jitviz.diagnose(script(source)).findings[0].message


@pytest.mark.extended
def test_no_compiler_is_blamed_for_what_is_noise_in_eager_mode(script):
    source = """
        import torch

        def invert(grid):
            big = torch.nn.functional.interpolate(grid, size=(12, 12), mode="bilinear")
            return torch.inverse(big)

        torch.compile(invert)(torch.randn(1, 2, 5, 5))
    """
    found = jitviz.diagnose(script(source))
    assert [f.rule for f in found.findings if f.severity != "note"] == ["unstable-result"]
    assert "`inverse`" in found.findings[0].message and not found.patch


@pytest.mark.extended
def test_a_migrated_program_is_right_for_one_token_or_refuses_it(script, tmp_path):
    forward = "if x.shape[1] > 1:\n    return x - x.mean(1, keepdim=True)\nreturn x * 2"
    jitviz.migrate(script(case(forward, "", "").source), tmp_path / "a.pt2")
    with pytest.raises((RuntimeError, AssertionError)):
        torch.export.load(tmp_path / "a.pt2").module()(torch.ones(3, 1))


@pytest.mark.extended
@pytest.mark.parametrize("against", ["module", "outputs", "older"])
def test_a_wrong_model_fails_its_gate_as_a_pt2_too(against, tmp_path):
    x, right, wrong = torch.randn(3, 4), torch.nn.Tanh(), torch.nn.Sigmoid()
    for name, module in (("right.pt2", right), ("wrong.pt2", wrong)):
        torch.export.save(torch.export.export(module, (x,)), tmp_path / name)
    reference = {"module": right, "outputs": right(x), "older": tmp_path / "right.pt2"}[against]
    assert jitviz.replay(tmp_path / "right.pt2", x, against=reference).status == "healthy"
    with pytest.raises(JitvizError, match="differs from"):
        jitviz.replay(tmp_path / "wrong.pt2", x, against=reference)


def test_a_budget_fails_by_itself():
    with pytest.raises(JitvizError, match="over its budget"):
        jitviz.replay(torch.nn.Tanh(), torch.ones(2), budget="max=1us")


def test_no_patch_is_verified_with_names_that_torch_has_removed(script, python_with):
    path = script(case("return x.sum(dim)", "", "", takes="x, dim", given="x, 1").source)
    found = jitviz.fix(path, python=python_with("2.16.0"))
    assert (found.status, found.patch) == ("faulty", "")
    assert "removed-function" in [finding.rule for finding in found.findings]


def test_eval_on_the_eager_model_does_not_reach_the_scripted_one(script):
    forward = (
        "return F.batch_norm(x, None, None, training=True) if self.training else x * np.sqrt(2)"
    )
    build = "model = torch.jit.script(net.train())\nnet.eval()"
    found = jitviz.diagnose(script(case(forward, "", "", build=build).source))
    assert found.remedies[0].status == "fixed", found.remedies[0].reason


def test_a_model_whose_calls_meet_none_of_the_originals_is_unchecked():
    equal = [Comparison("A", 1, "eager", "equal")]
    check = outputs_check(made_up.run(0.1), equal, "eager's outputs", {"A", "B"})
    assert (check.result, check.detail[:18]) == ("unchecked", "B was not compared")


TRACE = "model = torch.jit.trace(net, x, check_trace=False)"


@pytest.mark.parametrize(
    ("forward", "status", "words"),
    [
        ("if x.isnan().any():\n    x = x.nan_to_num()\nreturn x + 1", "unchecked", "one side"),
        ("self.seen.append(1)\nreturn x * float(len(self.seen) < 99)", "unchecked", "`seen`"),
        ("if x.size(0) > 10**7:\n    x = x * 0\nreturn x + 1", "unchecked", "one side"),
        ("return x[: min(x.size(0), 600)] + 1", "faulty", "silently wrong for batch 601"),
        ("if x.isnan().any():\n    raise ValueError\nreturn x + 1", "healthy", "No findings"),
        ("if x.abs().max() > 20:\n    x = x + 0\nreturn x + 1", "healthy", "No findings"),
    ],
)
def test_what_a_trace_holds_fixed_and_no_input_tried_is_unchecked(forward, status, words, script):
    found = jitviz.diagnose(script(case(forward, "", "", "self.seen = []", build=TRACE).source))
    assert found.status == status and words in str(found)


def test_a_live_trace_is_tried_past_its_threshold():
    class Clipped(torch.nn.Module):
        def forward(self, x):
            return x[:, :512] + 1 if x.size(1) > 512 else x + 1

    found = jitviz.diagnose(Clipped(), torch.rand(2, 10), capture="trace")
    assert found.status == "faulty" and "size 513 on axis 1" in found.findings[0].message


def test_a_change_to_a_given_object_that_scripting_loses_gets_its_line(script):
    top = "@torch.jit.script\nclass Steps:\n    def __init__(self):\n        self.count = 0"
    source = case("steps.count += 1\nreturn x", "", "", "", top, "x, steps: Steps", "x, Steps()")
    found = jitviz.diagnose(script(source.source))
    assert (found.status, found.findings[0].source_line) == ("faulty", "steps.count += 1")


def test_an_annotation_is_unchecked_while_one_of_its_callers_never_ran(script):
    top = "def shift(x, by):\n    return x + by"
    forward = "if offset is None:\n    return shift(x, 1)\nreturn shift(x, offset)"
    takes = "x, offset: Optional[torch.Tensor] = None"
    found = jitviz.fix(script(case(forward, "", "", top=top, takes=takes).source))
    assert found.status == "unchecked" and "shift(x, offset)" in found.remedies[0].reason


def test_a_number_that_stays_a_tensor_must_not_overflow(script):
    build = "x = torch.arange(12, dtype=torch.uint8)\n" + TRACE
    found = jitviz.fix(script(case("return x / (x.max().item() + 1)", "", "", build=build).source))
    assert ".detach()" not in found.patch
