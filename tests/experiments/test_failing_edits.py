"""A bug in the code of one edit costs that edit, and not the search."""

import jitviz
from jitviz.frontends.torchscript.edits.editor import TorchScriptEditor

BRANCH = """
    import torch
    def gate(x):
        return x if x.sum() > 0 else -x
    torch.jit.trace(gate, torch.ones(2))(-torch.ones(2))
"""


def test_the_other_remedies_are_still_tried(script, monkeypatch):
    def broken_edit(*given):
        raise IndexError("no such node")

    monkeypatch.setattr(TorchScriptEditor, "departure_edits", broken_edit)
    found = jitviz.diagnose(script(BRANCH))
    (note,) = (each for each in found.runs[0].notes if "bug in jitviz" in each)
    assert "IndexError('no such node') in broken_edit" in note
    assert found.remedies[0].verdict == "cure"
