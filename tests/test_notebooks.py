"""Each notebook runs top to bottom with nothing downloaded, and shows what its text claims."""

import importlib.metadata
import inspect
import re
import subprocess

import nbformat
import pytest

from tests.support import stuck
from tests.support.notebooks import FOLDER, NOTEBOOKS, execute

WITHOUT_A_CLOCK = f"""{inspect.getsource(stuck)}
time_out_when(sampled_in("EliminateExceptions"))
"""
HELPERS = """
from jitviz import Settings

benches = [each.investigation for each in jitviz.Workbench._open]

def rules(investigation, *severities):
    wanted = severities or ("error", "warning")
    return {each.rule for each in investigation.findings if each.severity in wanted}

def kinds(view):
    return [node.kind for _, node in view._reader.frame.walk()]

def drawn(workbench):
    return workbench._graph._reader
"""
CLAIMS = {
    "00-quick-start": """
assert "warmup-stall" in rules(benches[0]) and "optimized_execution(False)" in diagnosis.patch
assert "benchmark=False" in jitviz.show(upsample, torch.randn(1, 8, 4, 4), capture="trace")._svg
session = jitviz.Workbench._open[1]._session
session.diagnose(Settings())
session.wait(lambda: None)
assert "gain: float" in session.record.patch.diff and "for block in" in session.record.patch.diff
first, last = session.script.sources(session.record.patch).values()
assert "scripted_tower = torch.jit.script(fixed_tower)" in last
""",
    "01-reading-graphs": """
scripted, traced = jitviz.show(refine, large), jitviz.show(refine, large, capture="trace")
assert {"prim::Loop", "prim::If"} <= set(kinds(scripted)) and "prim::If" not in kinds(traced)
assert kinds(traced).count("aten::linear") == 1
assert (scripted._reader._flow.result_flags, traced._reader._flow.result_flags) == ([None], [True])
(finding,) = [each for each in diagnosis.findings if each.rule == "differs-from-eager"]
assert (finding.verified, finding.settings) == (True, Settings(trace_as_script=True))
assert any("optimized, as it ran" in each.label for each in workbench._graph._choices.values())
left = kinds(jitviz.show(refine, small, capture="trace"))
assert [kind for kind in left if kind.startswith("aten::")] == ["aten::mul"]
""",
    "02-second-call-stall": """
assert "JIT optimizer" in workbench.investigation.findings[0].message
assert drawn(workbench).outline.root.hidden_count > 10_000
verdicts = {str(each.settings): each.verdict for each in diagnosis.remedies}
assert diagnosis.remedies[0].settings == Settings(optimize=False)
assert (verdicts["optimize=false"], diagnosis.remedies[0].outputs) == ("cure", "equal")
assert {"grad=enabled", "grad_first=2"} < {*verdicts}
assert half.runs[0].outcome == "finished"
assert reported.investigation.runs == () and "torchtext 0.13.0" in reported._panel._state["offer"]
""",
    "03-loop-requires-grad": """
assert benches[0].runs[0].outcome == "finished"
assert rules(benches[0], "note") == {"loop-grad-mismatch"} and cured.findings == ()
assert decoder.investigation.runs[0].outcome == "finished"
assert "loop-grad-mismatch" not in rules(decoder.investigation, "note")
assert reported.investigation.runs == () and "torch 1.0.1" in reported._panel._state["offer"]
""",
    "04-baked-cudnn-flag": """
assert rules(workbench.investigation) == {"baked-backend-flag"}
assert workbench.investigation.runs[0].output.endswith("the kernel gets benchmark=False\\n")
assert at_call.endswith("benchmark=False") and at_trace.endswith("benchmark=True")
assert rules(from_cpp) == {"baked-backend-flag"} and from_cpp.runs[0].effects["runtime"].applied
assert repair.verified and len(repair.changes) == 1 and scripted.findings == ()
""",
    "05-exception-elimination-hang": """
hang, note = workbench.investigation.findings
assert "in the pass EliminateExceptions" in hang.message
assert note.rule == "shared-raise-condition" and len(note.places) > 1
assert cured.runs[0].output.endswith("EliminateExceptions returned\\n")
assert predictions == {"Twice": ["shared-raise-condition"], "Once": [], "InTurn": []}
""",
    "06-traced-on-cpu": """
assert rules(workbench.investigation) == {"device-mismatch", "exception", "baked-device"}
assert "wide-dtype" in rules(workbench.investigation, "note")
assert cured.runs[0].outcome == "finished" and "baked-device" in rules(cured, "note")
best = diagnosis.remedies[0]
assert (best.settings, best.verdict) == (Settings(trace_as_script=True), "cure")
assert "1 captured tensor" in shift.findings[0].message
""",
    "07-your-own-model": """
assert fixed.status == "fixed" and len(fixed.sources) == 2
assert torch.allclose(traced(long), model(long))
assert rules(benches[1]) == {"baked-training-mode"}
assert benches[1].findings[0].settings == Settings(trace_training=False)
assert rules(checked, "note") == {"baked-backend-flag"}
""",
    "08-leaving-torchscript": """
assert "a Python branch" in refusal and "if y.abs().max() > 3" in refusal
assert "torch.where(y.abs().max() > 3, y.tanh(), y)" in fixed.patch
assert "torch.ops.aten" not in str(fixed) and "not kept" not in str(fixed)
assert migration.verified and "axis 0" in migration.free_sizes[0]
assert rules(benches[0]) == {"graph-break"}
run = benches[0].runs[0]
assert [call.index for call in run.calls if call.id in run.compiling_calls] == [1, 2, 3]
""",
    "09-scripting-errors": """
assert rules(benches[0]) == {"exception"}
assert all(e in fixed.patch for e in ("weight: float", "widths: List[int]", "in self.filters"))
session = jitviz.Workbench._open[1]._session
session.diagnose(Settings())
session.wait(lambda: None)
assert all(each in session.record.patch.diff for each in ("last: Optional[", "last = self.last"))
""",
    "10-finding-the-line": """
assert rules(replayed) == set()
fault = diagnosis.findings[0]
assert (fault.module, fault.location, fault.verified) == ("front.0", "scorer.py:12", True)
assert small.verified and "Scorer" not in small.source and "assert_close" in small.source
branch = "if x.abs().max() > 10:\\n            x = x / 10"
script.write_text(script.read_text().replace(branch, "x = x / len(x)"))
exercise = jitviz.diagnose(script)
assert rules(exercise) == {"wrong-on-other-inputs"} and "x.size(0)" in exercise.patch
""",
}
PARTS = ("The symptom", "Predict", "Replay", "cure", "Exercise", "<details>", "How this differs")


@pytest.fixture
def checked_cells(tmp_path, monkeypatch):
    """A notebook's own cells, once it has run with no download and its claims have held."""
    monkeypatch.setenv("JITVIZ_CACHE", str(tmp_path / "cache"))

    def run(path):
        cells = execute(path, tmp_path, HELPERS, CLAIMS[path.stem], before=[WITHOUT_A_CLOCK]).cells
        assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
        built = [tmp_path / "cache", *tmp_path.glob("cache/libtorch")]  # the C++ program
        assert {*tmp_path.glob("*"), *tmp_path.glob("cache/*")} <= {*built}
        return cells[1:-2]

    return run


@pytest.mark.extended
def test_the_quick_start_gives_finished_results_without_a_browser(checked_cells):
    cells = checked_cells(NOTEBOOKS[0])
    stalled, cured, drawn, broken = (
        [output.data for output in cells[index].outputs if "text/html" in output.get("data", {})]
        for index in (3, 5, 7, 11)
    )
    assert [len(each) for each in (stalled, cured, drawn, broken)] == [1, 1, 1, 1]
    assert "warmup-stall" in stalled[0]["text/html"]
    assert stalled[0]["text/html"].count("<img") == 2
    assert "optimized_execution(False)" in cured[0]["text/html"]
    assert "self.blocks[level](x)" in broken[0]["text/html"]
    assert "benchmark=False" in drawn[0]["image/svg+xml"]


@pytest.mark.extended
@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_lesson_runs_without_a_download_and_its_claims_hold(path, checked_cells):
    assert checked_cells(path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_saved_clean_with_links_that_lead_somewhere(path):
    cells = nbformat.read(path, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not any(cell.get("outputs") for cell in cells)
    assert all((FOLDER / link).exists() for link in re.findall(r"\]\(([^)]+)\)", text))
    if path in NOTEBOOKS[1:7]:  # the lessons on a bug report
        assert [part for part in PARTS if part not in text] == []


def test_they_share_a_set_up_cell_that_never_installs_by_name(monkeypatch):
    firsts = [nbformat.read(path, 4).cells[1].source for path in NOTEBOOKS]
    (set_up,), asked = set(firsts), []
    monkeypatch.setattr(subprocess, "run", lambda command, **_: asked.append(command[-1]))
    given = set_up.replace('SOURCE = ""', 'SOURCE = "../clone"')
    exec(given, {})
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])
    for source in (set_up, given.replace("../clone", "jitviz")):
        with pytest.raises(RuntimeError, match="Set JITVIZ_SOURCE"):
            exec(source, {})
    exec(given, {})
    assert asked == ["../clone"]
