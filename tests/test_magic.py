import pytest

from jitviz import JitvizError
from jitviz.magic import run_cell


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
    assert (run.settings.threads, finding.location) == (1, "cell.py:5")


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("", "def f():\n    return model(x)", "uses model, x from the notebook"),
        ("", "import os\n%time f()", "Line 3 of the cell is not plain Python"),
        ("--timout 3", "", "--timeout"),
    ],
)
def test_what_a_cell_cannot_do_is_said_before_it_runs(line, cell, message):
    with pytest.raises(JitvizError, match=message):
        run_cell(line, cell, {"model": None, "x": None})
