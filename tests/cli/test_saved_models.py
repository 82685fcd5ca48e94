"""Real inputs, references and gates, for a model in a file."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import jitviz


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x, shift):
        return x * self.factor + shift

    @torch.jit.export
    def total(self, x):
        return x.sum()


X, SHIFT = torch.arange(6.0).reshape(2, 3), torch.ones(3)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, factor in (("new.pt", 2.0), ("same.pt", 2.0), ("old.pt", 3.0)):
        torch.jit.script(Scale(factor)).save(name)
    np.save("x.npy", X.numpy().astype(">f4"))
    np.save("y.npy", (X * 2 + SHIFT).double().numpy())
    np.savez("named.npz", shift=SHIFT.numpy(), x=X.numpy())
    np.savez("ordered.npz", first=X.numpy(), second=SHIFT.numpy())
    torch.save((X, SHIFT), "both.pt")
    torch.save(SHIFT, "shift.pt")
    torch.save([(X, SHIFT), (X[:1], SHIFT)], "calls.pt")


@pytest.mark.parametrize("inputs", ["x.npy shift.pt", "named.npz", "ordered.npz", "both.pt"])
def test_inputs_from_files_give_the_saved_outputs(command, inputs):
    options = [word for each in inputs.split() for word in ("--input", each)]
    status, printed, _ = command("replay", "new.pt", *options, "--against", "y.npy")
    assert status == 0 and "the outputs of y.npy in 1 call" in " ".join(printed.split())


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        (["--input", "calls.pt"], [[2, 3], [1, 3]]),
        (["--method", "total", "--call", "x.npy", "--call", "float32[4, 5]"], [[2, 3], [4, 5]]),
    ],
)
def test_several_calls_and_another_method(command, options, shapes):
    (run,) = json.loads(command("replay", "new.pt", *options, "--repeat", 1, "--json")[1])["runs"]
    assert [call["inputs"][0]["shape"] for call in run["calls"]] == shapes


@pytest.mark.parametrize(
    ("against", "differs_from"),
    [
        ("same.pt", ""),
        ("old.pt", "old.pt"),
        (Scale(2.0), ""),
        (Scale(3.0), "eager"),
        (X, "the reference"),
    ],
)
def test_a_model_is_held_against_a_file_a_module_or_outputs(against, differs_from):
    if differs_from:  # a reference is a gate by itself
        with pytest.raises(jitviz.JitvizError, match=f"Call 1 of .* differs from {differs_from}"):
            jitviz.replay("new.pt", (X, SHIFT), against=against)
        return
    found = jitviz.replay("new.pt", (X, SHIFT), against=against)
    assert found.status == "healthy"
    assert any(each.against == "eager" for each in found.runs[1].comparisons)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--input payload.pt", "more in it than tensors"),
        ("--input payload.npy", "more in it than tensors"),
        ("--input empty.npz", "empty.npz cannot be read"),
        ("--input absent.npy", "does not exist"),
        ("--input x.npy --method totl", "It has forward and total"),
        ("--input calls.pt --against y.npy", "a list with as many outputs"),
        ("--input float32[2,3] --against y.npy", "the inputs that made it"),
        ("--ignore warmup_stall", "Did you mean warmup-stall? The choices: baked-"),
        ("--fail-on warn", "The choices: error, warning, note."),
        ("--budget p59=1s", "The choices: first, median, p95, max, memory, graphs, breaks."),
        ("--budget p95=20", "with a unit"),
        ("--input misspelt.npz", "names of arguments, but not shfit"),
        ("--budget=", "The budget is empty"),
        ("--input x.npy --method eval", "It has forward and total"),
    ],
)
def test_bad_input_is_refused_with_the_way_out_and_runs_nothing(command, options, said):
    torch.save(Payload(), "payload.pt")
    Path("payload.npy").write_bytes(pickle.dumps(Payload()))
    Path("empty.npz").touch()
    np.savez("misspelt.npz", shfit=SHIFT.numpy(), x=X.numpy())
    status, _, error = command("replay", "new.pt", *options.split())
    assert status == 2 and said in error and not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--against old.pt", 1),
        ("--against old.pt --ignore differs-from-eager", 0),
        ("--budget max=10min --budget memory=1T", 0),
        ("--budget max=0.001us --fail-on error", 1),
    ],
)
def test_the_exit_status_follows_the_gate(command, options, status):
    assert command("check", "new.pt", "--input", "both.pt", *options.split())[0] == status


def test_one_line_gates_a_model_in_python_and_the_gate_is_saved():
    training = torch.jit.trace(nn.Dropout(), X, check_trace=False)
    with pytest.raises(AssertionError, match="baked-training-mode"):
        jitviz.check(training, fail_on="note")
    assert jitviz.check(training, fail_on="warning").findings
    passed = jitviz.check(training, ignore="baked-training-mode", fail_on="note")
    assert jitviz.load_investigation(passed.save("a.jitviz"))._record.gate == passed._record.gate
    with pytest.raises(jitviz.JitvizError, match="There is no severity 'warn'"):
        jitviz.check(training, fail_on="warn")


class Picky(Scale):
    def forward(self, x, shift):
        assert x[0, 0] < 20
        return x * self.factor + shift


@pytest.mark.extended
def test_every_call_is_held_against_the_reference_or_the_gate_fails(command):
    calls = [(X + step, SHIFT) for step in range(30)]
    torch.save(calls, "many.pt")
    torch.save([(x * 2 + shift).clamp(max=60) for x, shift in calls], "wanted.pt")
    torch.jit.script(Picky(2.0)).save("picky.pt")
    for reference, said in (("wanted.pt", "Call 26 of"), ("picky.pt", "could not be compared")):
        status, printed, _ = command("replay", "new.pt", "--input=many.pt", "--against", reference)
        assert status == 1 and said in printed


@pytest.mark.extended
def test_freezing_and_another_method_are_no_difference_from_the_reference():
    net, scale = nn.Linear(3, 2).eval(), Scale(2.0)
    torch.jit.freeze(torch.jit.script(net)).save("frozen.pt")
    assert jitviz.replay("frozen.pt", X, against=net, fail_on="warning").runs[1].comparisons
    total = torch.jit.script(scale).total
    assert jitviz.replay(total, X, against=scale, fail_on="warning").runs[1].comparisons
    with pytest.raises(jitviz.JitvizError, match="has no method total"):
        jitviz.replay(total, X, against=net)
