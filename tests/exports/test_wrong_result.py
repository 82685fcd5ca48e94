"""The `.py` export of a wrong result shows it under plain Python."""

import pytest

import jitviz
from tests.support.saved import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GATE = """
import torch
class Gate(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x
"""
CASES = {
    "a call in a module, after freezing": (
        GATE + "from loop import go\nmodel = torch.jit.trace(Gate().eval(), torch.ones(2))\n"
        "go(torch.jit.freeze(model))",
        "Call 2 differs from eager: output is off by up to 2, in 2 of 2 values.",
    ),
    "another size, and no call": (
        "import torch\ntorch.jit.trace(lambda x: x.sum(0) / len(x), torch.ones(4))",
        "The call with size 1 on axis 0 differs from eager: output is off by up to 0.75",
    ),
    "other values": (
        GATE + "model = torch.jit.trace(Gate(), torch.ones(2))\nprint(model(torch.ones(2)).sum())",
        "The call with values times -1 differs from eager",
    ),
    "torch.compile": pytest.param(
        "import torch\n@torch.compile(backend=lambda graph, _: lambda x: [x])\n"
        "def double(x):\n    return x * 2\ndouble(torch.ones(2))",
        "Call 1 differs from eager: output is off by up to 1",
        marks=pytest.mark.extended,
    ),
}
LOOP = (
    "import torch\ndef go(model):\n    for sign in (1, -1):\n        model(sign * torch.ones(2))\n"
)


@pytest.mark.parametrize(("source", "said"), CASES.values(), ids=CASES)
def test_it_fails_with_the_difference(source, said, script, tmp_path):
    script(LOOP, "loop.py")
    path = jitviz.diagnose(script(source)).export(tmp_path / "sent.py")
    done = run(path)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith(said), done.stderr
    assert "does not look for" not in path.read_text().replace("\n# ", " ")
    if "values times" in said:
        path.write_text(path.read_text().replace("x if x.sum() > 0 else -x", "x.abs()"))
        cured = run(path)
        assert cured.returncode == 0 and "of 1 that were compared" in cured.stderr
