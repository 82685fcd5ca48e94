import subprocess
import sys

import pytest
import torch

from jitviz import JitvizError
from jitviz.magic import _borrowed_by, run_cell


def test_a_cell_runs_with_its_options_its_own_line_numbers_and_the_notebooks_imports(
    script, monkeypatch
):
    monkeypatch.chdir(script("SIZE = 3", "beside.py").parent)
    cell = """import sys, torch, beside
model = torch.jit.script(torch.nn.ReLU())
print(sys.argv[1:], beside.SIZE)
model()"""
    bench = run_cell("--set threads=1 -- 'a b'", cell, {"model": None, "torch": None})
    run, finding = bench.investigation.runs[0], bench.investigation.findings[0]
    bench.close()
    assert "['a b'] 3" in run.output
    assert (run.settings.threads, finding.location) == (1, "cell:5")


def test_a_pasted_cell_is_tidied_and_keeps_its_line_numbers():
    bench = run_cell("", "```python\n>>> import torch\n>>> %time torch.ones(1) + None\n```", {})
    (finding,), notes = bench.investigation.findings, bench.investigation.runs[0].notes
    bench.close()
    assert finding.location == "cell:4" and "took out the prompts" in notes[0]


@pytest.mark.extended
def test_a_cell_has_the_notebooks_imports_classes_and_tensors(script):
    session = script("""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in [
            "import torch, jitviz\\nfrom torch import nn\\nWIDTH = 3",
            "class Net(nn.Linear):\\n  def forward(self, x):\\n    return x.view(len(x), WIDTH)",
            "x = torch.arange(6.0).view(2, 3)\\nnet = Net(1, 1)",
            "%%jitviz\\nnet = torch.jit.trace(net, x)\\nprint(x.sum())\\nnet(torch.ones(4, WIDTH))",
        ]:
            result = shell.run_cell(cell, store_history=True)
            result.raise_error()
        bench = result.result
        print(bench.investigation.runs[0].output)
        bench._session.diagnose(shell.user_ns["jitviz"].Settings())
        bench._session.wait()
        print(bench.investigation.findings[-2].location, bench.investigation.patch)
    """)
    said = subprocess.run([sys.executable, session], capture_output=True, text=True).stdout
    assert "tensor(15.)" in said and "Cell In[2]:3 --- a/Cell In[2]" in said, said


WEIGHT = torch.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("", "compiled(1)", "compiled, which the notebook has compiled"),
        ("", "next(stream)", "stream, which the cell uses, cannot be pickled"),
        ("", "loss.backward()", "loss has an autograd history"),
        ("", "import os\nf(]", "Line 3 of the cell is not plain Python"),
        ("--timout 3", "", "--timeout"),
    ],
)
def test_what_a_cell_cannot_do_is_said_before_it_runs(line, cell, message):
    notebook = {
        "compiled": torch.jit.script(torch.nn.ReLU()),
        "stream": (each for each in range(3)),
        "loss": WEIGHT.sum(),
        "weight": WEIGHT,
        "view": WEIGHT.detach()[1:],
    }
    with pytest.raises(JitvizError, match=message):
        run_cell(line, cell, notebook)


@pytest.mark.parametrize(
    ("cell", "borrowed"),
    [
        ("print(input)", ["input"]),
        ("net.eval()\nnet = f(net)", ["net"]),
        ("with g():\n    net = f(net, x)", ["net", "x"]),
        ("from typing import *\nx += 1", ["x"]),
        ("y = [x for x in range(3)]\nx = net = 1\nprint(x, net, open)", []),
    ],
)
def test_a_cell_borrows_what_it_reads_before_it_writes(cell, borrowed):
    assert _borrowed_by(cell, dict.fromkeys(["input", "net", "x", "open"])) == borrowed
