"""`fix` from end to end: what it hands over is run here by plain Python."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

import jitviz
from tests.frontends.torchscript.error_cases import CASES, PLAIN, case
from tests.support.scripts import plain_python

FIVE_BLOCKERS = Path(jitviz.__file__).parents[1] / "benchmarks" / "five_blockers.py"
UNANNOTATED = CASES["a helper's argument"].source


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_all_blockers_are_listed_at_once_and_plain_python_runs_the_result(script):
    text = FIVE_BLOCKERS.read_text() + "print(type(scorer).__name__)\n"
    found = jitviz.fix(script(text), "fixed.py")
    blockers = {(f.module, f.source_line) for f in found.findings if f.severity == "error"}
    assert blockers == {
        ("embed", "def leak(x, slope):"),
        ("normalize", "counts = []"),
        ("normalize", "return x / np.sqrt(counts[0])"),
        ("tower", "x = x + self.blocks[level](x)"),
        ("", "if hidden.dim() == 2:"),
    }
    assert "Fixed by 5 edits" in str(found)
    assert [each.outputs for each in found.remedies] == ["equal to eager"]
    assert plain_python("fixed.py").endswith("RecursiveScriptModule\n")
    assert Path("script.py").read_text() == text


def test_edits_in_several_files_make_a_patch_that_git_applies(script, command):
    layers = "import torch\r\n\r\n\r\ndef scaled(x, factor):  # gain\r\n    return x * factor\r\n"
    Path("layers.py").write_bytes(layers.encode())
    top = "from layers import scaled"
    main_file = script(case("return scaled(x, 0.5).sum(dim)", "", "", "", top, "x, dim", "x, 1")[0])
    status, _, said = command("fix", main_file, "-o", "fixed.py")
    assert status == 0 and "fixed.patch" in said and not Path("fixed.py").exists()
    subprocess.run(["git", "apply", "fixed.patch"], check=True)
    assert Path("layers.py").read_bytes() == layers.replace("factor)", "factor: float)").encode()
    plain_python(main_file)


def test_a_pipe_gets_the_diff_alone_and_json_has_the_script_as_written(script, command):
    status, diff, report = command("fix", script(UNANNOTATED))
    assert status == 0 and diff.startswith("--- a/script.py\n") and "Fixed by 1 edit" in report
    told = json.loads(command("fix", "script.py", "--json")[1])
    assert told["patch"] == told["remedies"][0]["patch"] == diff
    assert told["runs"][0]["outcome"] == "raised"
    assert (told["findings"][0]["rule"], told["findings"][0]["module"]) == ("exception", "")


def test_what_cannot_be_cured_writes_nothing_and_exits_with_1(script, command):
    status, _, said = command("fix", script(CASES["a wrong shape"].source), "-o", "fixed.py")
    assert status == 1 and "was not written" in said and not Path("fixed.py").exists()


def test_a_patch_that_changes_the_outputs_is_not_verified(script):
    """Only a trace gets past `try`, and a trace keeps the branch of its example."""
    forward = "try:\n    y = x + 1\nfinally:\n    pass\nreturn y if x.sum() > 0 else -y"
    found = jitviz.fix(script(case(forward, "", "", end="model(x.abs()), model(-x.abs())").source))
    assert found.patch == ""
    assert [each.verdict for each in found.remedies] == ["changes outputs"]
    assert "Script it" not in str(found)


@pytest.mark.parametrize(
    ("source", "output", "says"),
    [
        ("def f(:\n", "fixed.py", "line 1"),
        (UNANNOTATED, "script.py", "edits none in place"),
        (UNANNOTATED, "fixed.txt", "must end in .py"),
    ],
)
def test_bad_input_is_refused_before_any_run(source, output, says, script, command, tmp_path):
    path = script(source)
    status, _, said = command("fix", path, "-o", output)
    assert status == 2 and says in said
    assert [*tmp_path.iterdir()] == [path] and path.read_text() == source


def test_a_file_that_changes_meanwhile_is_an_error_and_nothing_is_written(script, monkeypatch):
    path, waited = script(UNANNOTATED), jitviz.api.wait_in_view

    def edited_at_the_end(session):
        investigation = waited(session)
        path.write_text(UNANNOTATED + "# edited\n")
        return investigation

    monkeypatch.setattr(jitviz.api, "wait_in_view", edited_at_the_end)
    with pytest.raises(jitviz.JitvizError, match="has changed since"):
        jitviz.fix(path, "fixed.py")
    assert not Path("fixed.py").exists()


def test_a_training_trace_that_serves_inference_is_patched_and_its_file_is_the_scripts(script):
    source = case(
        "return self.drop(x)",
        "",
        "",
        init="self.drop = nn.Dropout(0.5)",
        build='model = torch.jit.trace(net.train(), x, check_trace=False)\nmodel.save("m.pt")',
        end="with torch.no_grad():\n    model(x)",
    ).source
    found = jitviz.fix(script(source))
    assert ("baked-training-mode", "warning") in [(f.rule, f.severity) for f in found.findings]
    assert "+model = torch.jit.trace(net.eval(), x, check_trace=False)" in found.patch
    assert (torch.jit.load("m.pt")(torch.ones(100)) == 0).any()


def test_a_healthy_script_gets_no_patch(script, command):
    status, printed, _ = command("fix", script(case(PLAIN, "", "").source))
    assert status == 0 and "No findings" in printed and "---" not in printed


# The edit that makes SCALE an attribute compiles, and gives other outputs than the original.
RESCALED = """
    import numpy as np
    import torch
    SCALE = 1.0
    class Net(torch.nn.Module):
        def forward(self, x):
            return {}
    model = torch.jit.script(Net())
    {}
    for globals()["SCALE"] in (1.0, 2.0, 3.0):
        model({})
"""


@pytest.mark.parametrize(
    "parts",
    [
        ("x * SCALE", "model = torch.jit.freeze(model)", "torch.ones(2)"),
        ("x * SCALE", "list(model.graph.nodes())", "torch.ones(2)"),
        ("x * SCALE", "", "torch.from_numpy(np.random.default_rng().random(2))"),
        ("torch.dropout(x, 0.1, True) * SCALE", "", "torch.ones(8)"),
    ],
    ids=["beside eval()", "after a look at the graph", "on fresh inputs", "with dropout"],
)
def test_a_wrong_edit_does_not_slip_past_the_comparison(parts, script):
    found = jitviz.fix(script(RESCALED.format(*parts)))
    assert found.patch == "" and "changes outputs" in [each.verdict for each in found.remedies]


def test_a_patch_that_was_not_held_against_the_original_says_so_first(script):
    given = "torch.tensor(list(__import__('os').urandom(8)))"
    found = jitviz.fix(script(RESCALED.format("x * SCALE", "", given)))
    verdict = " ".join(str(found).split()).partition("script.py")[0]
    assert found.status == "unchecked" and "other inputs" in verdict and "✓" not in verdict


def test_dropout_in_training_does_not_stand_in_a_patchs_way(script):
    forward = "return F.dropout(self.linear(x), 0.5) * gain"
    end = "for _ in range(6):\n    model(x, 0.5).sum().backward()"
    found = jitviz.fix(script(case(forward, "", "", takes="x, gain", end=end).source))
    assert "gain: float" in found.patch


def test_a_patch_whose_call_raises_where_the_original_returns_is_no_cure(script):
    forward = "try:\n    x = x.reshape(2, 6)\nexcept RuntimeError:\n    pass\nreturn x"
    end = "model(x)\ntry:\n    model(x[0])\nexcept RuntimeError:\n    pass"
    found = jitviz.fix(script(case(forward, "", "", end=end).source))
    assert found.patch == "" and "it raises" in found.remedies[0].reason


TRAINING_TRACE = """
    import functools
    import torch
    net = torch.nn.Dropout(0.5)
    model = {}(net, torch.ones(8), check_trace=False)
    model.eval(), net.eval()
    with torch.no_grad():
        model(torch.ones(8))
"""


def test_a_setting_that_hides_the_fault_does_not_pass_for_a_fix(script, command):
    path = script(TRAINING_TRACE.format("torch.jit.trace"))
    status, _, _ = command("fix", path, "--set", "trace_training=false", "-o", "fixed.py")
    assert status == 0 and "jit.trace(net.eval(), " in Path("fixed.py").read_text()


def test_a_setting_that_cannot_be_written_in_is_tried_as_an_override(script):
    found = jitviz.diagnose(script(TRAINING_TRACE.format("functools.partial(torch.jit.trace)")))
    assert found.findings[0].verified and found.patch == found.remedies[0].patch == ""


def test_a_file_that_was_not_named_is_not_overwritten(script, command):
    script("def scaled(x, factor):\n    return x * factor\n", "layers.py")
    path = script(case("return scaled(x, 0.5)", "", "", top="from layers import scaled").source)
    Path("fixed.patch").write_text("mine")
    status, _, said = command("fix", path, "-o", "fixed.py")
    assert (status, Path("fixed.patch").read_text()) == (2, "mine") and "exists" in said


def test_a_patch_that_loses_a_change_to_an_argument_is_no_cure(script):
    end = "seen = [1.0]\nmodel(x, seen)"
    found = jitviz.fix(
        script(case("seen.append(2.0)\nreturn x", "", "", takes="x, seen", end=end)[0])
    )
    assert found.patch == "" and "only a copy" in found.remedies[0].reason


def test_dropout_does_not_hide_a_size_that_a_trace_bakes_in(script):
    forward = "try:\n    n = int(x.size(0))\nfinally:\n    pass\nreturn F.dropout(x, 0.1) / n"
    found = jitviz.fix(script(case(forward, "", "", end="model(x), model(x[:2])").source))
    assert found.patch == ""


@pytest.mark.parametrize("step", ["model(x).sum().backward()", "train(model, x)"])
def test_a_custom_backward_that_is_used_is_not_edited_away(step, script):
    top = """
    def train(model, x):
        model(x).sum().backward()

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return -grad
    """
    end = f'{step}\nmodel.save("m.pt")'
    source = case("return Reverse.apply(self.linear(x))", "", "", top=top, end=end).source
    found = jitviz.fix(script(source))
    assert found.patch == "" and "Reverse is an autograd.Function" in found.findings[0].message


def test_each_file_of_a_patch_keeps_its_encoding(script):
    layers = "# coding: latin-1\ndef scaled(x, factor):  # é\n    return x * factor\n"
    Path("layers.py").write_text(layers, encoding="latin-1")
    top, forward = "from layers import scaled", "return scaled(x, 0.5).sum(dim)  # ï"
    jitviz.fix(script(case(forward, "", "", "", top, "x, dim", "x, 1").source), "fixed.patch")
    subprocess.run(["git", "apply", "fixed.patch"], check=True)
    assert "factor: float):  # é" in Path("layers.py").read_text(encoding="latin-1")


def test_a_call_whose_error_is_caught_is_told_to_let_it_through(script):
    end = "try:\n    model(x, 0.5)\nexcept RuntimeError as error:\n    print(error)"
    found = jitviz.fix(script(case("return x * gain", "", "", takes="x, gain", end=end).source))
    assert "Let it through" in found.findings[0].remedy


SLOW_SET_UP = """
def load():
    import time

    time.sleep(2.1)
    print("loaded")
    return torch.randn(4, 8)


data = load()
"""


@pytest.mark.extended
def test_trials_skip_a_slow_set_up_and_the_verdict_is_of_the_whole_script(script, monkeypatch):
    from jitviz.experiments import rehearsal, search

    rehearsed, whole = [], []
    for module, steps in ((rehearsal, rehearsed), (search, whole)):
        monkeypatch.setattr(module, "attempt", noting(module.attempt, steps))
    text = FIVE_BLOCKERS.read_text().replace("import nn\n", "import nn\n" + SLOW_SET_UP)
    found = jitviz.fix(script(text + "print(scorer(data).shape)\n"), "fixed.py")
    assert found.status == "fixed", str(found)
    assert len(rehearsed) > 2 and not any("loaded" in run.output for run in rehearsed)
    assert ["loaded" in run.output for run in whole] == [True]
    assert plain_python("fixed.py").endswith("torch.Size([4])\n")


def noting(attempt, runs):
    def noted(*given):
        runs.append((yield from attempt(*given)))
        return runs[-1]

    return noted


PACKAGE = """
import torch

class Gate(torch.nn.Module):
    def __init__(self, kind="plain"):
        super().__init__()
        self.kind = kind

    def forward(self, x, **unused):
        {}
        return x.tanh()
"""


def installed(body, tmp_path):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "gates.py").write_text(PACKAGE.format(body))
    return (
        f"import sys\nimport torch\n\nsys.path.append({str(folder)!r})\nfrom gates import Gate\n\n"
    )


@pytest.mark.extended
@pytest.mark.parametrize(
    ("body", "is_cured"), [("x = x * 2", True), ("x = x if x.sum() > -50 else -x", False)]
)
def test_only_a_leaf_with_no_branch_is_traced_in_a_scripted_model(body, is_cured, script, tmp_path):
    text = installed(body, tmp_path) + (
        "net = torch.nn.Sequential(torch.nn.Linear(4, 4), Gate()).eval()\n"
        "model = torch.jit.script(net)\nprint(model(torch.ones(3, 4)))\n"
    )
    found = jitviz.fix(script(text))
    assert (found.status == "fixed") == is_cured, str(found)
    assert ("net[1] = torch.jit.trace(net[1]" in found.patch) == is_cured


@pytest.mark.extended
def test_a_break_in_a_package_names_the_argument_that_chooses_it(script, tmp_path):
    body = 'if self.kind == "clipped":\n            x = x / 2 if x.max() > 1 else x'
    text = installed(body, tmp_path) + (
        'net = Gate(kind="clipped")\ntorch.compile(net, backend="eager")(torch.ones(3))\n'
    )
    (fault,) = (f for f in jitviz.replay(script(text)).findings if f.severity == "warning")
    assert fault.location == "script.py:7" and "inside gates, at gates.py:11" in fault.message
    assert "The argument `kind` chooses that code" in fault.message


SHARED_DECORATOR = """
import torch

def named(forward):
    def wrapper(*args):
        return forward(*args) * len(type(args[0]).__name__)
    return wrapper

class Step(torch.nn.Module):
    @named
    def forward(self, x):
        torch._dynamo.graph_break()
        return x + 1

steps = [type("Step" + "s" * n, (Step,), {})() for n in range(5)]
model = torch.compile(torch.nn.Sequential(*steps), backend="eager")
model(torch.ones(2))
"""


@pytest.mark.extended
def test_a_decorator_that_modules_share_is_no_change_of_the_input(script):
    found = jitviz.replay(script(SHARED_DECORATOR))
    assert "share one decorator" in str(found) and "type of `input`" not in str(found)
    assert {finding.severity for finding in found.findings} == {"note"}


STEP = """
class Step{}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

    def forward(self, x, gain=0.5):
        return self.linear(x) * gain
"""


def test_the_blockers_of_many_classes_with_like_layers_take_few_trials(script, monkeypatch):
    from jitviz.experiments import search

    trials = []
    monkeypatch.setattr(search, "trial", noting(search.trial, trials))
    steps = ", ".join(f"Step{n}()" for n in range(10))
    ending = f"torch.jit.script(torch.nn.Sequential({steps}))(torch.ones(2))\n"
    found = jitviz.diagnose(
        script("import torch\n" + "".join(map(STEP.format, range(10))) + ending)
    )
    assert found.patch.count("gain: float") == 10 and len(trials) <= 2


STATE_IN_AN_ARGUMENT = """
import torch

class State:
    def __init__(self):
        self.total = torch.zeros(2)

class Add(torch.nn.Module):
    def forward(self, x, state):
        state.total = state.total + x
        return state.total * 1

x, state = torch.ones(2), State()
add = torch.export.export(Add(), (x, state)).module()
for _ in range(2):
    print(add(x, state))
"""


@pytest.mark.extended
def test_a_class_is_not_registered_if_the_program_would_lose_what_forward_writes_to_it(script):
    found = jitviz.fix(script(STATE_IN_AN_ARGUMENT))
    assert found.status == "faulty" and not found.patch


@pytest.mark.extended
def test_a_test_that_another_one_guards_gets_no_tick_for_moving_to_init(script):
    forward = "if self.k is not None:\n    if self.k > 3:\n        x = x.numpy()\nreturn x"
    assert jitviz.fix(script(case(forward, "", "", "self.k = 2").source)).status != "fixed"
