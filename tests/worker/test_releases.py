"""The worker on each torch release, from the oldest to the newest."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import jitviz
from jitviz import Settings
from jitviz.graph.choices import choices_of_run
from jitviz.render.report.snapshot import explorer_of
from tests.support.scripts import SPIN
from tests.support.torches import RELEASES

pytestmark = pytest.mark.parametrize("release", ["installed", *RELEASES])

PORTABLE = """
    import io
    import torch
    from torch import nn

    def main():
        torch.manual_seed(0)
        convolution = torch.jit.trace(nn.Conv2d(1, 1, 1), torch.rand(1, 1, 2, 2))

        @torch.jit.script
        def step(x):
            return x * 2

        @torch.jit.script
        def repeated(x, y):
            for _ in range(3):
                if bool(x.sum() > 0):
                    x = step(y).to(torch.float32)
            return x

        class Head(torch.jit.ScriptModule):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(2, 2)

            @torch.jit.script_method
            def forward(self, x):
                return self.linear(x)

        saved = io.BytesIO()
        torch.jit.save(convolution, saved)
        loaded = torch.jit.load(io.BytesIO(saved.getvalue()))
        image = torch.ones(1, 1, 2, 2)
        print("result", repeated(torch.ones(2), torch.ones(2)).tolist())
        print("result", convolution(image).tolist() == loaded(image).tolist())
        print("result", Head()(torch.ones(1, 2)).requires_grad)

    main()
"""


def results(output):
    return [line for line in output.splitlines() if line.startswith("result")]


def test_builds_calls_and_graphs_are_seen(release, script, python_with):
    path, python = script(PORTABLE), python_with(release)
    investigation = jitviz.replay(path, python=python, repeat=2)
    (run,) = investigation.runs
    assert run.outcome == "finished", run.output
    assert release == "installed" or run.environment["torch"].startswith(release)
    assert results(run.output) == ["result [2.0, 2.0]", "result True", "result True"]
    assert {"script", "trace", "load"} == {build.kind for build in run.builds}
    assert [call.origin for call in run.calls] == ["trace-check", *["script"] * 4, *["repeat"] * 8]
    checked, *_ = run.calls_by_callable["Conv2d.forward"]
    assert [call.index for call in run.calls_by_callable["Conv2d.forward"]] == [1, 2, 3, 4]
    assert (str(checked.inputs[0]), checked.inputs[0].device) == ("float32[1,1,2,2]", "cpu")
    assert all(call.memory > 2**20 and call.seconds > 0 for call in run.calls)

    explorers = [explorer_of(choice) for choice in choices_of_run(investigation._record, 0)]
    assert any(explorer.search("benchmark=False") for explorer in explorers)
    looping = next(each for each in explorers if each.frame.graph.name == "repeated")
    assert looping.search("dtype=float32")
    assert looping.search("for loop")
    assert looping.outline.flow.result_flags == [False]
    head = next(each for each in explorers if each.frame.graph.name == "Head")
    assert head.outline.flow.result_flags == [True]

    bare = subprocess.run([python, path], capture_output=True, text=True)
    if release == "2.16.0":
        assert "has no attribute 'trace'" in bare.stderr
        assert "removed name" in [observation.kind for observation in run.observations]
    else:
        assert results(bare.stdout) == results(run.output)
        assert run.notes == ()


def test_settings_reach_torch_or_say_why_not(release, script, python_with):
    settings = Settings(
        grad="no_grad",
        optimize=False,
        cudnn_benchmark=True,
        trace_cudnn_deterministic=True,
        executor="simple",
        threads=1,
    )
    investigation = jitviz.replay(script(PORTABLE), python=python_with(release), settings=settings)
    (run,) = investigation.runs
    assert run.outcome == "finished", run.output
    assert results(run.output)[-1] == "result False"
    assert {(call.grad, call.cudnn["benchmark"]) for call in run.calls} == {("no_grad", True)}
    assert run.environment["threads"] == "1"
    explorers = [explorer_of(choice) for choice in choices_of_run(investigation._record, 0)]
    assert any(explorer.search("deterministic=True") for explorer in explorers)
    refused = {name: effect.reason for name, effect in run.effects.items() if not effect.applied}
    lacking = ["optimize", "executor"] if release == "1.0.1" else []
    assert refused == dict.fromkeys(lacking, "torch 1.0.1 has no such switch")


def test_a_hang_keeps_its_call_its_graph_and_its_line(release, script, python_with):
    endless = script(SPIN + 'print("going in")\nspin(torch.ones(2))')
    investigation = jitviz.replay(endless, python=python_with(release), timeout=2)
    (run,) = investigation.runs
    assert (run.outcome, run.calls[0].finished, len(run.graphs)) == ("timed-out", False, 1)
    assert "going in" in run.output
    found = [(f.rule, f.location) for f in investigation.findings if f.rule != "removed-function"]
    assert found == [("hang", "script.py:10")]


def test_a_live_model_is_saved_and_replayed(release, python_with, tmp_path):
    python = python_with(release)
    model, x = torch.nn.Linear(2, 2), torch.ones(2)
    if release == "1.0.1":
        with pytest.raises(jitviz.JitvizError, match=r"torch 1\.0\.1 cannot load"):
            jitviz.replay(model, x, python=python)
        return
    (run,) = jitviz.replay(model, x, python=python, repeat=2).runs
    assert (run.outcome, len(run.calls)) == ("finished", 2), run.output
    in_that_kernel = (
        "import torch; from jitviz.worker.torchscript import live, live_saving;"
        "layer = torch.nn.Linear(2, 2);"
        "models = live.script(layer), live.trace(layer, (torch.ones(2),), {}, {})[0];"
        "[live_saving.save_model(each, 'model.pt') for each in models];"
        "print([list(live.read(each, 'script', 'forward')['entries']) for each in models])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(jitviz.__file__).parent.parent)}
    command = [python, "-c", in_that_kernel]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "[['forward'], ['forward']]\n", done.stderr
