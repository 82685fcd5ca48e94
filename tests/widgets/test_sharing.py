"""Out through the browser, and in from a file."""

import shutil
import textwrap
import zipfile

from playwright.sync_api import expect

import jitviz
from tests.shrinking.test_shrink import CRASH
from tests.support.legend import expect_a_legend_clear_of_the_data
from tests.support.saved import VERSION_1

LATE_FLAG = """
    import jitviz
    source = '''
    import torch
    model = torch.jit.trace(torch.nn.Conv1d(1, 1, 1), torch.ones(1, 1, 1), check_trace=False)
    torch.backends.cudnn.benchmark = True
    model(torch.ones(1, 1, 1))
    '''
    get_ipython().run_cell_magic("jitviz", "", source)
"""


def download(notebook, cell, format, folder):
    with notebook.page.expect_download(timeout=120_000) as started:
        cell.locator(f'[data-format="{format}"]').click()
    started.value.save_as(folder / started.value.suggested_filename)
    return folder / started.value.suggested_filename


def test_export_downloads_each_format_and_leaves_nothing_with_the_kernel(
    notebook_of, lab, tmp_path
):
    notebook = notebook_of(
        "import jitviz, torch\njitviz.investigate(torch.nn.ReLU(), torch.ones(1))"
    )
    cell, before = notebook.run(0), set(lab.folder.glob("[!.]*"))
    cell.get_by_role("button", name="Export").click()
    for format in (".html", ".md", ".py", ".ipynb"):
        assert b"ReLU" in download(notebook, cell, format, tmp_path).read_bytes()
    expect(cell.locator(".jv-sent")).to_contain_text("-and-inputs.pt, which a replay needs")

    cell.get_by_label("with weights and inputs").check()
    saved = download(notebook, cell, ".jitviz", tmp_path)
    assert (saved.name, len(jitviz.load_investigation(saved).runs[0].calls)) == (
        "jitviz-ReLU.jitviz",
        10,
    )
    expect(cell.locator(".jv-sent")).to_contain_text("reveals the weights")
    expect(cell.locator(".jv-sent")).to_contain_text("It is about run 1 (as written)")
    expect(cell.locator(".jv-sent")).to_contain_text('load_investigation("jitviz-ReLU.jitviz")')

    cell.locator(".jv-repository").fill("no such thing")
    cell.locator('[data-format=".zip"]').click()
    expect(cell.locator(".jv-panel .jv-failure")).to_contain_text("OWNER/NAME")
    cell.locator(".jv-repository").fill("me/it")
    packed = zipfile.ZipFile(download(notebook, cell, ".zip", tmp_path))
    assert b"gh/me/it" in packed.read("README.md")
    assert any(name.endswith("-and-inputs.pt") for name in packed.namelist())
    assert set(lab.folder.glob("[!.]*")) == before


def test_make_it_minimal_gives_the_script_that_the_issue_then_carries(notebook_of, tmp_path):
    notebook = notebook_of("import jitviz", "%%jitviz\n" + textwrap.dedent(CRASH))
    notebook.run(0)
    cell = notebook.run(1)
    cell.get_by_role("button", name="Export").click()
    small = download(notebook, cell, ".min.py", tmp_path).read_text()
    assert "def align" in small and "Tagger" not in small
    expect(cell.locator(".jv-sent")).to_contain_text("Verified in a fresh process: it dies of")
    expect(cell.locator(".jv-sent pre")).to_contain_text("def align")
    issue = download(notebook, cell, ".md", tmp_path).read_text()
    assert small in issue and "class Tagger" not in issue and "for frames in" not in issue


def test_a_cell_that_uses_the_notebooks_model_shrinks_to_one_that_needs_no_file(
    notebook_of, tmp_path
):
    earlier = textwrap.dedent(CRASH).partition("model =")[0] + "import jitviz\nnet = Tagger()"
    notebook = notebook_of(earlier, "%%jitviz\ntorch.jit.script(net)(torch.ones(5, 4))")
    notebook.run(0)
    cell = notebook.run(1)
    cell.get_by_role("button", name="Export").click()
    small = download(notebook, cell, ".min.py", tmp_path).read_text()
    assert "def align" in small and "torch.load" not in small


def test_a_model_is_migrated_from_the_workbench(notebook_of, tmp_path):
    notebook = notebook_of(
        "import jitviz, torch\njitviz.investigate(torch.nn.Linear(3, 2), torch.ones(2, 3))"
    )
    cell = notebook.run(0)
    cell.get_by_role("button", name="Export").click()
    expect(cell.locator('[data-format=".min.py"]')).to_be_hidden()
    assert "forward(" in str(jitviz.check(download(notebook, cell, ".pt2", tmp_path)))
    expect(cell.locator(".jv-sent")).to_contain_text("Verified: loaded in a fresh process")


def test_a_received_one_shows_its_script_and_waits_for_run(notebook_of, lab):
    shutil.copy(VERSION_1 / "stall.jitviz", lab.folder)
    notebook = notebook_of('import jitviz, sys\njitviz.load_investigation("stall.jitviz")')
    cell = notebook.run(0)
    expect(cell.locator(".legendtext")).to_have_count(2)
    cell.get_by_role("button", name="trials").click()
    expect_a_legend_clear_of_the_data(cell, labels=6)
    expect(cell.locator('.jv-release [value="2.16.0"]')).to_contain_text("asks for torch<2.16")
    expect(cell.locator('.jv-release [value="2.3.1"]')).to_have_text("2.3.1")
    expect(cell.locator(".jv-frame-title", has_text="layers.0–11 ×12")).to_be_visible()
    expect(cell.locator(".jv-received pre")).to_be_in_viewport()
    expect(cell.locator(".jv-received pre")).to_contain_text("torch.jit.script(")
    expect(cell.get_by_role("button", name="Diagnose")).to_be_disabled()

    cell.locator(".jv-fix").get_by_role("button", name="Apply").click()
    expect(cell.locator('[data-setting="optimize"][aria-pressed="true"]')).to_have_text("off")
    runs = "jitviz.Workbench._open[-1].investigation.runs"
    assert notebook.evaluate(f"[len({runs}), 'torch' in sys.modules]") == [7, False]
    cell.get_by_role("button", name="▶ Run").click()
    expect(cell.locator(".jv-status")).to_contain_text("run 8 finished")
    expect(cell.locator(".jv-received")).to_be_hidden()
    notebook.use_theme("Dark")
    paper = cell.locator(".jv-plot .main-svg").first
    expect(paper).to_have_css("background-color", "rgb(22, 25, 30)")
    notebook.use_theme("Light")
    expect(cell.locator(".jv-good")).to_contain_text("The warmup-stall of run 1 is gone")


def test_each_run_is_sent_with_its_own_graph_and_its_own_evidence(notebook_of, browser, tmp_path):
    notebook = notebook_of(LATE_FLAG)
    cell, cured = notebook.run(0), "run 2 (trace_cudnn_benchmark=true)"
    cell.get_by_role("button", name="Try trace_cudnn_benchmark=true").click()
    evidence = "is gone: call 1 asks for cuDNN's benchmark=True, and the kernel gets that."
    expect(cell.locator(".jv-good")).to_contain_text(evidence)

    cell.get_by_role("button", name="Export").click()
    download(notebook, cell, ".py", tmp_path)
    expect(cell.locator(".jv-sent")).to_contain_text("It is about run 1 (as written). For another")
    expect(cell.locator(".jv-sent")).to_contain_text("does not look for the baked-backend-flag")
    cell.locator(".jv-runs tr", has_text="trace_cudnn_benchmark").click()
    sent = download(notebook, cell, ".html", tmp_path)
    expect(cell.locator(".jv-sent")).to_contain_text(f"It holds every run, and opens on {cured}")

    page = browser.new_page()
    page.goto(sent.as_uri())
    expect(page.locator(".jv-good")).to_contain_text(evidence)
    for row, baked in (("1: as written", False), ("2: trace_cudnn", True)):
        expect(page.locator(".jv-box", has_text=f"benchmark={not baked}")).to_be_visible()
        page.locator(".jv-runs tr", has_text=row).click()
        expect(page.locator(".jv-box", has_text=f"benchmark={baked}")).to_be_visible()
    page.close()
