"""A cuDNN flag that a script sets, and bakes into a model that it saves."""

import pytest

import jitviz

OPENING = """import io
import torch
from torch.backends import cudnn
net, x = torch.nn.Conv1d(2, 2, 1), torch.ones(1, 2, 4)
"""
SAVE = "torch.jit.trace(net, x, check_trace=False).save('net.pt')"


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("body", "line", "baked"),
    [
        (f"cudnn.benchmark = False\n{SAVE}", 5, "benchmark=False"),
        (
            f"with cudnn.flags(enabled=True, deterministic=True):\n    {SAVE}",
            6,
            "deterministic=True",
        ),
    ],
    ids=["set to its default", "in a block"],
)
def test_it_is_a_warning_that_opens_the_report(script, body, line, baked):
    found = jitviz.replay(script(OPENING + body))
    first = found.findings[0]
    assert (first.rule, first.severity) == ("baked-backend-flag", "warning")
    assert first.location == f"script.py:{line}"
    assert f"cuDNN's {baked} baked in" in " ".join(str(found).split()[:30])


@pytest.mark.parametrize(
    "body",
    [
        f"{SAVE}\ncudnn.benchmark = True",
        "cudnn.benchmark = True\ntorch.jit.trace(net, x)(x)\ntorch.jit.script(net).save('net.pt')",
        "cudnn.benchmark = True\nsaved = torch.jit.trace(net, x).save_to_buffer()\n"
        "torch.jit.load(io.BytesIO(saved))",
    ],
    ids=["set after saving", "another model is saved", "a round trip"],
)
def test_lookalikes_are_notes(script, body):
    findings = jitviz.replay(script(OPENING + body)).findings
    assert {finding.severity for finding in findings} == {"note"}


def test_scripting_cures_it(script):
    found = jitviz.diagnose(script(f"{OPENING}cudnn.benchmark = True\n{SAVE}"))
    assert found.findings[0].verified and "torch.jit.script(net)" in found.patch
