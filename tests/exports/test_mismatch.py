"""A model that differs from eager does so for the receiver too, and a cured one does not."""

import dataclasses
import runpy
import warnings

import pytest
import torch

import jitviz
from jitviz.exports.eager_check import with_eager_check
from jitviz.record.comparison import Comparison
from jitviz.record.finding import Finding
from jitviz.record.observation import SpeedComparison
from jitviz.worker.compare import compare, outcome, twins
from jitviz.worker.torchscript import live_eager
from tests.support import made_up
from tests.support.notebooks import execute
from tests.support.saved import all_bytes, exported, members_of, press, run, write_members

pytestmark = pytest.mark.filterwarnings("ignore:.*It (holds|lacks)", "ignore:Converting a tensor")

MISMATCH = "differs from eager: output is off by up to 2, in 2 of 2 values."
SCRIPT = """
    import torch
    def gate(x):
        if x.sum() > 0:
            return x
        return -x
    model = torch.jit.trace(gate, torch.ones(2))
    model(-torch.ones(2))
"""


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(2))

    def forward(self, x):
        if x.sum() > 0:
            return x * self.scale
        return -x * self.scale


@pytest.fixture(scope="module")
def diagnosis():
    module = Gate()
    module.unused = lambda: None  # it cannot be pickled, so it is sent as a TorchScript file
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = jitviz.diagnose(module, calls=[torch.ones(2), -torch.ones(2)], capture="trace")
    torch.nn.init.constant_(module.scale, 7)  # what is sent is what was compared
    return found


def newest(bench):
    """The faults of the receiver's last replay, and the panel that shows them."""
    investigation = bench.investigation
    last = max(at for at, each in enumerate(investigation.runs) if each.baseline is None)
    faults = [f for f in investigation.findings if f.run == last and f.severity != "note"]
    return [each.message for each in faults], bench._panel._findings


def test_run_shows_it_in_a_saved_file_and_the_cure_ends_it(diagnosis, tmp_path):
    first = diagnosis.save(tmp_path / "first.jitviz", weights=True)
    bench = jitviz.investigate(jitviz.load_investigation(first).save(tmp_path / "again.jitviz"))
    assert "cannot show" not in bench._panel._state["received"]["words"]
    press(bench, "set", "grad=no_grad")  # the sender's outputs required grad, which is no fault
    press(bench, "run")
    ((message,), _) = newest(bench)
    assert message == f"Call 2 of Gate.forward {MISMATCH} The first stage at fault is trace."
    bench._panel.repaint()
    assert bench._panel._state["status"] == "run 5 was compared with eager"
    assert "trace_as_script=true" in bench._panel._remedies
    compared = bench.investigation.runs[-1]
    assert (compared.observed(SpeedComparison), compared.notes) == (
        [],
        (),
    )  # the sender's times are another machine's

    assert press(bench, "apply", "trace_as_script=true") == ""
    bench._panel.repaint()
    faults, panel = newest(bench)
    assert faults == [] and "is gone: it gives eager&#39;s outputs in 10 calls" in panel

    cured = run(bench.investigation.export(tmp_path / "cured.py", weights=True, run=-2))
    assert cured.returncode == 0 and cured.stdout.endswith("give eager's outputs.\n")
    bench.close()


@pytest.mark.filterwarnings("ignore:.*badge")
@pytest.mark.extended
def test_the_script_prints_it_and_fails(diagnosis, tmp_path):
    folder = diagnosis.export(tmp_path / "repository", weights=True)
    for path in (diagnosis.export(tmp_path / "sent.py", weights=True), folder / "reproduce.py"):
        done = run(path)
        assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"Call 2 {MISMATCH}")
    assert "model-run" not in (tmp_path / "sent.py").read_text()


@pytest.mark.extended
def test_run_all_shows_it_and_then_the_cure(diagnosis, tmp_path):
    path = diagnosis.export(tmp_path / "sent.ipynb", weights=True)
    claim = "print(workbench.investigation.findings[0].message, cured.investigation.runs[0].output)"
    said = execute(path, tmp_path, claim).cells[-1].outputs[0].text
    assert f"Call 2 {MISMATCH}" in said and "give eager's outputs." in said


def test_eagers_outputs_leave_only_with_the_weights(diagnosis, tmp_path):
    received = jitviz.load_investigation(diagnosis.save(tmp_path / "a.jitviz", weights=True))
    for sender in (diagnosis, received):
        for format in (".jitviz", ".py", ".ipynb", ".zip", ".md", ".html"):
            assert b"expected.pt" not in all_bytes(exported(sender, format))


@pytest.mark.extended
def test_a_file_without_eagers_outputs_says_so_and_never_looks_fixed(diagnosis, tmp_path):
    members = members_of(diagnosis.save(tmp_path / "a.jitviz", weights=True))
    members["jitviz.json"]["dependencies"]["data"] = ["model.pt", "inputs.pt"]  # as they once were
    path, caveat = write_members(tmp_path / "old.jitviz", members), "cannot show the differs-from"
    bench = jitviz.investigate(path)
    assert caveat in bench._panel._state["received"]["words"]
    press(bench, "run")
    bench._panel.repaint()
    assert "The differs-from-eager of run 1 may still be there" in newest(bench)[1]
    bench.close()
    for ending in (".jitviz", ".ipynb", ".py"):
        with pytest.warns(UserWarning, match=caveat):
            sent = jitviz.load_investigation(path).export(tmp_path / f"b{ending}", weights=True)
    assert caveat in run(sent).stderr
    assert caveat in (tmp_path / "b.ipynb").read_text()


@pytest.mark.extended
def test_a_script_that_differs_is_compared_again(script, tmp_path):
    found = jitviz.diagnose(script(SCRIPT))
    bench = jitviz.investigate(found.save(tmp_path / "a.jitviz"))
    press(bench, "run")
    assert MISMATCH in newest(bench)[0][0]
    bench.close()

    uncured = jitviz.Investigation(dataclasses.replace(found._record, remedies=()))  # it is quicker
    done = execute(uncured.export(tmp_path / "a.ipynb"), tmp_path, "diagnosis.findings[0].message")
    assert MISMATCH in done.cells[-1].outputs[0].data["text/plain"]

    assert MISMATCH in run(found.export(tmp_path / "a.py")).stderr.splitlines()[-1]


def test_what_needs_the_module_or_a_gpu_is_said(diagnosis, tmp_path):
    slower = Finding(rule="slower-than-eager", severity="warning", message="", run=0)
    first, *others = diagnosis.runs
    on_gpu = dataclasses.replace(first, environment={**first.environment, "gpu": "T4"})
    record = dataclasses.replace(diagnosis._record, runs=(on_gpu, *others), findings=(slower,))
    with pytest.warns(UserWarning) as said:
        jitviz.Investigation(record, origin=diagnosis._origin).save(
            tmp_path / "a.jitviz", weights=True
        )
    bench = jitviz.investigate(tmp_path / "a.jitviz")
    for words in (str([x.message for x in said]), bench._panel._state["received"]["words"]):
        assert "cannot show the slower-than-eager" in words and "on a GPU, T4" in words
    bench.close()


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("eager", "compiled"),
    [
        (lambda x: x, lambda x: x * 1.0001),
        (lambda x: x, lambda x: x * 1.01),
        (lambda x: x, lambda x: x[:1]),
        (lambda x: x, lambda x: x.double()),
        (lambda x: x, lambda x: x * torch.nan),
        (lambda x: x * torch.nan, lambda x: x * torch.nan),
        (lambda x: x, lambda x: x.clone().requires_grad_()),
        (lambda x: x.long() * 9999, lambda x: x.long() * 9999 + 1),
        (lambda x: x * 1j, lambda x: x * 2j),
        (lambda x: [x, 2], lambda x: (x, torch.tensor(2))),
        (lambda x: [x, 2], lambda x: (x, 3)),
        (lambda x: (x, "a"), lambda x: (x, "b")),
        (lambda x: (x, x), lambda x: x),
        (lambda x: {"a": x, "b": -x}, lambda x: {"b": -x, "a": x}),
        (lambda x: x.add_(1) * 0, lambda x: x * 0),
        (lambda x: x, lambda x: x + torch.rand(2)),
    ],
)
def test_the_script_judges_as_jitviz_does(eager, compiled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    live_eager.save_eager_outcomes(
        Calling(eager), "forward", [((torch.ones(2),), {})], 1, {}, "eager.pt", {}
    )
    (tmp_path / "expected.pt").write_bytes(twins.outcomes_for_sharing("eager.pt"))
    (theirs,), mine = torch.load("eager.pt"), outcome.outcome_of(compiled, (torch.ones(2),), {})
    aspects = "dtype", "device", "values", "requires_grad"
    verdict = compare.compare(dict(mine, flattens=True), theirs, aspects)
    found = verdict.word == "differs" and (verdict.aspect, verdict.detail)

    flagged = (Comparison("Net.forward", 1, "eager", "differs", "requires_grad", "", "trace"),)
    comparing = made_up.run(0.1, purpose="comparison", baseline=0, comparisons=flagged)
    source = "import torch\nfor _ in range(1):\n    for args, kwargs in calls:\n"
    source += "        model(*args, **kwargs)\n"
    checking = with_eager_check(source, made_up.record(made_up.run(0.1), comparing))
    (tmp_path / "replay.py").write_text(checking)
    try:
        runpy.run_path("replay.py", {"model": compiled, "calls": [((torch.ones(2),), {})]})
        said = capsys.readouterr().out
    except SystemExit as failure:
        said = failure.code
    alike = "No call could be compared" if verdict.word != "equal" else "give eager's outputs"
    assert (f"Call 1 differs from eager: {found[1]}." if found else alike) in said
