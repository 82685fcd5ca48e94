"""Rules about a module's own state, and about plans that outlive their grad mode."""

import dataclasses

import pytest
import torch
from torch import nn

import jitviz
from jitviz.rules.registry import findings_of

STREAM = """
    import torch

    class Stream(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.state = torch.nn.GRUCell(2, 2), torch.zeros(1, 2)
            self.kept = [torch.zeros(1)]

        def forward(self, x):
            y = self.cell(x, {})
            y = y * 2
            {}
            return y

    model = torch.jit.script(Stream())
    model(torch.ones(1, 2)), model(torch.ones(1, 2))
"""


@pytest.mark.parametrize(
    ("old", "write", "is_kept"),
    [
        ("self.state", "self.state = y", True),
        ("None", "self.kept.append(y)", True),
        ("self.state.detach()", "self.state = y", False),
        ("self.state", "self.state = y.detach()", False),
    ],
)
def test_check_sees_state_that_holds_on_to_history(script, old, write, is_kept):
    found = jitviz.check(script(STREAM.format(old, write))).findings
    kept = [(each.severity, each.location) for each in found if each.rule == "kept-history"]
    assert kept == [("warning", "script.py:12")] * is_kept


@pytest.mark.parametrize(
    ("write", "gap", "is_shared"),
    [
        ("self.state = y", 0.5, True),
        ("self.state.add_(1)", 0.5, True),
        ("self.state = y", 2, False),
        ("pass", 0.5, False),
    ],
)
def test_only_overlapping_calls_that_write_state_are_reported(script, write, gap, is_shared):
    record = jitviz.replay(script(STREAM.format("None", write)), repeat=0)._record
    calls = [dataclasses.replace(c, started=gap * c.index, seconds=1) for c in record.runs[0].calls]
    made_up = dataclasses.replace(record, runs=(dataclasses.replace(record.runs[0], calls=calls),))
    found = [each.location for each in findings_of(made_up, 0) if each.rule == "shared-state"]
    assert found == ["script.py:12"] * is_shared


@pytest.mark.parametrize(
    "ending",
    [
        "with torch.inference_mode(): model(torch.ones(2, 4))",
        "torch.no_grad()(model)(x).numpy()",
    ],
)
def test_an_error_from_a_plan_of_another_grad_mode_is_no_bare_exception(script, ending):
    found = jitviz.diagnose(
        script(f"""
            import torch
            class Gate(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.weight = torch.nn.Parameter(torch.ones(4))
                def forward(self, x):
                    return torch.tanh(x * self.weight + self.weight) * x
            model = torch.jit.script(Gate())
            x = torch.ones(2, 4)
            for _ in range(3):
                model(x)
            {ending}
        """)
    )
    (error,) = (each for each in found.findings if each.severity == "error")
    assert (error.rule, error.verified) == ("grad-mode-carryover", True)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.count = nn.Linear(3, 2), 0
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, x, scale: float = 2.0):
        self.count += 1
        return self.linear(x - self.mean) * scale

    @torch.jit.export
    def reset(self) -> None:
        self.count = 0


def test_check_of_a_saved_model_opens_with_what_it_is(tmp_path):
    torch.jit.script(Counter()).save(tmp_path / "counter.pt")
    lines = [
        " ".join(line.split()) for line in str(jitviz.check(tmp_path / "counter.pt")).split("\n")
    ]
    assert lines[4:9] == [
        "methods forward(x: Tensor, scale: float = 2.0) -> Tensor",
        "reset() -> NoneType",
        "parameters 8 numbers in 2 tensors, 32 B of float32",
        "state calls change count (int), 1 other tensor",
        "custom operators none",
    ]
