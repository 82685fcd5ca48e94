"""The founding problems, each for real and on its own torch release."""

import ast

import pytest
import torch

import jitviz
from jitviz import Settings
from jitviz.environments import pins
from jitviz.rules.case import Case
from jitviz.subjects import files, gallery
from tests.support.stuck import sampled_in, time_out_when
from tests.support.torches import ROBERTA

LOOP = "gallery:loop-requires-grad"
ELIMINATION = "gallery:exception-elimination-hang"


def by_rule(investigation):
    return {finding.rule: finding for finding in investigation.findings}


@pytest.mark.parametrize("name", gallery.names())
def test_a_case_is_a_plain_script_with_a_header_and_a_command(name):
    source = files.locate(f"gallery:{name}").read_text(encoding="utf-8")
    assert "import jitviz" not in source and "sleep" not in source
    assert ast.parse(source, feature_version=(3, 7)).body
    assert pins.pin_for(None, source).requirements[0].startswith("torch")
    assert f" gallery:{name}" in gallery.case(name).command


@pytest.mark.parametrize(("argv", "value"), [([], "type of token"), (["--small"], "x requires")])
def test_the_loop_hangs_torch_1_0_over_the_value_at_fault(python_with, monkeypatch, argv, value):
    python_with("1.0.1")
    time_out_when(sampled_in("PropagateRequiresGrad"), monkeypatch)
    investigation = jitviz.replay(LOOP, argv=argv, pinned=True, timeout=4)
    found, (run,) = by_rule(investigation), investigation.runs
    assert (run.outcome, run.environment["torch"][:5]) == ("timed-out", "1.0.1")
    assert "in the pass PropagateRequiresGrad" in found["hang"].message
    mismatch = found["loop-grad-mismatch"]
    assert (mismatch.severity, len(mismatch.places), value in mismatch.message) == (
        "error",
        1,
        True,
    )
    assert "hidden" not in mismatch.message and "answer" not in mismatch.message

    cured = jitviz.replay(LOOP, argv=[*argv, "--cured"], pinned=True)
    assert cured.runs[0].outcome == "finished" and "loop-grad-mismatch" not in by_rule(cured)


def test_the_loop_is_fixed_between_1_0_1_and_1_1_0(python_with, monkeypatch):
    time_out_when(sampled_in("PropagateRequiresGrad"), monkeypatch)
    python_with("1.0.1"), python_with("1.1.0")
    investigation = jitviz.compare_versions(LOOP, ["1.1", "1.0.1"], timeout=4)
    assert [(run.release, run.outcome) for run in investigation.runs] == [
        ("1.0.1", "timed-out"),
        ("1.1.0", "finished"),
    ]
    (change,) = investigation.changes
    assert (change.before, change.after) == (
        "1.0.1",
        "1.1.0",
    ) and "hang is gone" in change.description
    assert str(change) in str(investigation) and str(change) in investigation._repr_html_()


def test_the_old_script_replays_and_a_saved_model_opens_on_2_16(python_with, tmp_path):
    python_with("2.16.0")
    found = jitviz.replay(LOOP, torch_version="2.16")
    (run,) = found.runs
    assert (run.outcome, run.environment["torch"][:6]) == ("finished", "2.16.0")
    assert "has no torch.jit.script" in by_rule(found)["removed-function"].message
    torch.jit.trace(torch.nn.Conv1d(1, 1, 1), torch.ones(1, 1, 2)).save(tmp_path / "model.pt")
    assert "baked-backend-flag" in by_rule(
        jitviz.check(tmp_path / "model.pt", torch_version="2.16")
    )


def test_torchtexts_roberta_stalls_on_1_12(python_with):
    python_with(ROBERTA)
    investigation = jitviz.replay(ROBERTA, pinned=True)
    assert investigation.runs[0].environment["torch"].startswith("1.12.0")
    stall = by_rule(investigation)["warmup-stall"]
    assert ("RobertaModel.forward", 2) in stall.calls and "JIT optimizer" in stall.message


@pytest.mark.parametrize("release", ["installed", "1.12.0"])
@pytest.mark.extended
def test_the_real_pass_hangs_is_named_and_returns_once_cured(python_with, monkeypatch, release):
    time_out_when(sampled_in("EliminateExceptions"), monkeypatch)
    python = python_with(release)
    investigation = jitviz.replay(ELIMINATION, python=python, timeout=6)
    found = by_rule(investigation)
    assert investigation.runs[0].outcome == "timed-out"
    assert "in the pass EliminateExceptions" in found["hang"].message
    assert "replaceAllUsesWith" in found["hang"].evidence
    assert found["shared-raise-condition"].location == "exception_elimination_hang.py:39"

    cured = jitviz.replay(ELIMINATION, python=python, argv=["--cured"])
    assert cured.runs[0].output.endswith("EliminateExceptions returned\n")
    assert "shared-raise-condition" not in by_rule(cured)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Settings(cudnn_benchmark=True), False),
        (Settings(cudnn_benchmark=False), False),
        (Settings(trace_cudnn_benchmark=True), True),
    ],
)
def test_only_the_trace_time_toggle_reaches_the_kernel(settings, expected):
    investigation = jitviz.replay("gallery:baked-cudnn-flag", settings=settings)
    assert investigation.runs[0].output.endswith(f"the kernel gets benchmark={expected}\n")
    (entry,) = Case(investigation._record, 0).entries
    assert f"benchmark={expected}" in [str(each.argument) for each in entry.baked("backend flag")]


@pytest.mark.extended
def test_the_bert_fails_for_real_on_its_baked_device():
    investigation = jitviz.replay("gallery:traced-on-cpu")
    found = by_rule(investigation)
    assert "RuntimeError" in found["exception"].message and "device" in found["exception"].message
    assert "on cpu, a device constant of arange" in found["device-mismatch"].message
    assert (found["baked-device"].severity, len(found["baked-device"].places)) == ("warning", 1)
    assert jitviz.replay("gallery:traced-on-cpu", argv=["--cured"]).runs[0].outcome == "finished"


@pytest.mark.extended
def test_the_counter_hits_the_recompile_limit_and_is_cured():
    investigation = jitviz.diagnose("gallery:recompile-limit")
    finding = by_rule(investigation)["recompile-limit"]
    assert (finding.source_line, finding.verified) == ("self.steps += 1", True)
