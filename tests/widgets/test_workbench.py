"""The workbench in real JupyterLab: click in the browser, assert in the kernel."""

import os
import re
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.support.index import VERSION
from tests.support.scripts import SPIN

QUICK_START = Path(__file__).parents[2] / "notebooks" / "00-quick-start.ipynb"
ENDLESS = f"%%jitviz\n{SPIN}spin(torch.ones(2))"
RUNS = "_.investigation.runs"


def toggle(cell, setting, choice, run):
    cell.locator(f'[data-setting="{setting}"][data-choice="{choice}"]').click()
    expect(cell.locator(".jv-status")).to_contain_text(f"run {run} finished")


def test_watch_the_stall_and_toggle_it_away(notebook_of):
    notebook = notebook_of("import jitviz", nbformat.read(QUICK_START, 4).cells[3].source)
    notebook.run(0)
    cell = notebook.run(1)
    expect(cell.locator(".jv-panel")).to_have_count(1)
    expect(cell.locator('[data-rule="warmup-stall"]')).to_contain_text("Cell In[2]:12")
    expect(cell.locator(".jv-frame-title", has_text="layers.0–11 ×12")).to_be_visible()
    expect(cell.locator(".jv-arrow.jv-yes")).to_have_count(0)
    expect(cell.locator(".jv-snapshot")).to_be_hidden()

    toggle(cell, "optimize", "false", run=2)
    expect(cell.locator(".legendtext")).to_have_text(["1: as written", "2: optimize=false"])
    expect(cell.locator(".jv-good", has_text="The warmup-stall of run 1 is gone")).to_be_visible()
    plotted = cell.locator(".jv-plot").evaluate("plot => plot.data.map(line => line.y)")
    assert plotted == notebook.evaluate(f"[[c.seconds for c in run.calls] for run in {RUNS}]")
    stalls = "[f.run for f in _.investigation.findings if f.rule == 'warmup-stall']"
    assert notebook.evaluate(stalls) == [0]

    toggle(cell, "grad", "enabled", run=3)
    expect(cell.locator(".jv-arrow.jv-yes").first).to_be_attached()
    toggle(cell, "grad", "no_grad", run=4)
    toggle(cell, "cudnn_benchmark", "true", run=5)
    modes = f"[list({{(c.grad, c.cudnn['benchmark']) for c in run.calls}}) for run in {RUNS}[2:]]"
    assert notebook.evaluate(modes) == [
        [["enabled", False]],
        [["no_grad", False]],
        [["no_grad", True]],
    ]

    point = cell.locator(".jv-plot .trace.scatter .point").nth(1)
    point.scroll_into_view_if_needed()
    point.hover(force=True)
    expect(cell.locator(".hovertext")).to_contain_text("inputs: float32[1,4,32] cpu")
    point.click(force=True)
    expect(cell.locator(".jv-findings")).to_contain_text("call 2 of TransformerEncoder.forward")

    cell.get_by_label("graph", exact=True).first.select_option(
        "0/plan TransformerEncoder.forward/forward"
    )
    expect(cell.locator(".jv-frame-title", has_text="×1")).to_be_visible()

    notebook.save()
    notebook.page.reload()
    expect(cell.locator(".legendtext")).to_have_count(5)
    toggle(cell, "cudnn_benchmark", "true", run=6)


def test_stop_ends_an_endless_loop_and_the_next_cell_runs(notebook_of):
    notebook = notebook_of("import jitviz", ENDLESS, "print(6 * 7)")
    notebook.run(0)
    notebook.start(1)
    cell = notebook.cell(1)
    status, stop = cell.locator(".jv-status"), cell.get_by_role("button", name="Stop")
    for run in (1, 2):  # first while the cell blocks, then from the Run button
        expect(status).to_contain_text(re.compile(r"call 1 of spin running, [1-9][0-9.]* s"))
        expect(cell.locator(".annotation", has_text="call 1 running")).to_be_visible()
        if run == 1:
            expect(cell.locator(".jv-hint")).to_contain_text("interrupt the kernel")
        stop.click()
        expect(status).to_contain_text(f"run {run} stopped")
        expect(cell.locator('[data-rule="hang"]')).to_contain_text("had not returned")
        if run == 1:
            notebook.finished(1)
            cell.get_by_role("button", name="▶ Run").click()
    expect(cell.locator(".jv-frame-title", has_text="while loop")).to_be_visible()
    expect(notebook.run(2).locator(".jp-OutputArea")).to_contain_text("42")
    assert notebook.evaluate(f"[run.calls[0].finished for run in {RUNS}]") == [False, False]

    cell.get_by_role("button", name="more settings").click()
    cell.get_by_label("threads").fill("many")
    cell.get_by_label("threads").press("Enter")
    expect(cell.locator(".jv-panel .jv-failure")).to_contain_text("a whole number from 1")


def test_run_all_then_reopen_without_a_kernel(lab):
    quick_start = nbformat.read(QUICK_START, 4)
    quick_start.cells[5].source = ""  # the diagnosis is slow, and has no widget to lose
    nbformat.write(quick_start, lab.folder / "all.ipynb")
    notebook = lab.open("all.ipynb")
    notebook.command("notebook:run-all-cells")
    expect(notebook.finished(7).locator(".jv-box", has_text="benchmark=False")).to_be_visible()
    toggle(notebook.cell(3), "optimize", "false", run=2)
    notebook.save()
    notebook.close()

    saved = nbformat.read(lab.folder / "all.ipynb", 4)
    saved.metadata.kernelspec.display_name = "changed, so no longer trusted"
    nbformat.write(saved, lab.folder / "untrusted.ipynb")
    for name in ("all.ipynb", "untrusted.ipynb"):
        reopened = lab.open(name)
        reopened.shut_down_kernel()
        report = reopened.cell(3).locator(".jv-report")
        expect(report).to_be_visible()
        expect(report).to_contain_text("warmup-stall")
        expect(report.locator("tr", has_text="2: optimize=false")).to_contain_text("finished")
        pictures = [*report.locator("img").all(), reopened.cell(7).locator("img")]
        assert [each.evaluate("image => image.naturalWidth > 100") for each in pictures] == [
            True
        ] * 3
        reopened.page.close()


def test_diagnose_shows_its_progress_links_the_graph_and_applies_a_cure(notebook_of):
    notebook = notebook_of('import jitviz\njitviz.investigate("gallery:traced-on-cpu")')
    cell = notebook.run(0)
    cell.get_by_role("button", name="Diagnose").click()
    expect(cell.locator(".jv-status")).to_contain_text("comparing with eager")
    expect(cell.locator(".jv-status")).to_contain_text("diagnosed in 4 runs")
    cell.locator('[data-rule="baked-device"] .jv-card-title').first.click()
    expect(cell.locator(".jv-inspector")).to_contain_text("aten::arange")
    cell.get_by_role("button", name="memory").click()
    expect(cell.locator(".y2tick").first).to_contain_text("MiB")

    cure = cell.locator(".jv-fix")
    expect(cure.locator('[data-kind="added"]')).to_contain_text("torch.jit.script(")
    cure.get_by_role("button", name="Apply").click()
    expect(cell.locator(".jv-status")).to_contain_text("run 6 finished")
    assert notebook.evaluate(f"{RUNS}[-1].conditions") == "patched: trace_as_script=true"


def test_a_stuck_pass_is_named_live_and_its_stacks_open(notebook_of):
    notebook = notebook_of(
        'import jitviz\njitviz.investigate("gallery:exception-elimination-hang")'
    )
    notebook.start(0)
    cell = notebook.cell(0)
    expect(cell.locator(".jv-status")).to_contain_text("EliminateExceptions")
    cell.get_by_role("button", name="Stop").click()
    notebook.finished(0)
    cell.locator(".jv-profile", has_text="EliminateExceptions").get_by_text("stacks").click()
    expect(cell.locator(".jv-icicle")).to_contain_text("replaceAllUsesWith")


def test_a_release_is_a_choice_and_a_download_needs_the_button(notebook_of, python_with, request):
    python_with("1.1.0")
    index = request.getfixturevalue("index")  # which moves the cache
    elsewhere = {name: os.environ[name] for name in ("JITVIZ_CACHE", "UV_DEFAULT_INDEX")}
    notebook = notebook_of(
        'import jitviz, os\njitviz.investigate("gallery:loop-requires-grad")',
        f"os.environ.update({elsewhere!r})\n"
        f'jitviz.investigate("gallery:second-call-stall", torch_version="{VERSION}")',
    )
    cell = notebook.run(0)
    cell.get_by_label("torch release").select_option("1.1.0")
    expect(cell.locator(".jv-environment")).to_contain_text("torch 1.1.0")
    expect(cell.locator(".jv-status")).to_contain_text("run 2 finished")

    cell = notebook.run(1)
    expect(cell.locator(".jv-offer")).to_contain_text("large download")
    assert not index.was_asked.is_set()
    index.answers.clear()
    cell.get_by_role("button", name="Download and run").click()
    expect(cell.locator(".jv-status")).to_contain_text(f"installing torch {VERSION}")
    index.answers.set()
    expect(cell.locator(".jv-panel .jv-failure")).to_contain_text("a stand-in")
