"""A model that the first run fetches from Hugging Face loads in the reruns, which are offline."""

import pytest

import jitviz
from tests.support.scripts import plain_python

pytestmark = [pytest.mark.extended, pytest.mark.new_processes]

SCRIPT = """
    import torch
    from transformers import AutoModel

    encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    @torch.jit.script
    def pool(states, temperature):
        return (states / temperature).mean(1)

    with torch.no_grad():
        states = encoder(torch.tensor([[101, 7592, 102]])).last_hidden_state
        print(pool(states, 0.5).shape)
"""


def test_fix_gives_a_verified_patch(mechanism, script, work, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty cache"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    found = jitviz.fix(script(SCRIPT), work / "fixed.py")
    assert "temperature: float" in found.patch and found.remedies[0].outputs == "equal to eager"
    assert not any("Retrying" in run.output for run in found.runs)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "[1, 384]" in plain_python(work / "fixed.py")
