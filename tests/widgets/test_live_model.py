"""A real notebook in JupyterLab: classes in earlier cells, and a trained model in a variable."""

import json

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support import live_notebooks as live
from tests.support.lab import PANEL

SOURCES = f"() => [...{PANEL}.context.model.cells].map((cell) => cell.sharedModel.getSource())"
STATE = (
    f"() => [{PANEL}.content.activeCellIndex, ...{PANEL}.content.widgets.map((c) => c.model.type)]"
)
ENDLESS = """
    %%jitviz
    import torch

    @torch.jit.script
    def spin(x):
        while not torch.is_grad_enabled():
            x = x.abs()
        return x

    spin(torch.ones(1))
"""


def opened(notebook_of, cells, capture, *after):
    notebook = notebook_of(*cells, f"bench = jitviz.investigate(net, X[:4], {capture=})", *after)
    for index in range(len(cells) + 1):
        cell = notebook.run(index)
    return notebook, cell


@pytest.mark.parametrize(
    ("cells", "capture", "verdict", "made"),
    [
        (live.FIVE_ERRORS, "script", "5 errors, all cured by a verified patch", "scripted_net"),
        (live.RECOMPILING, "compile", "cured by a verified patch", "compiled_net"),
        (live.BRANCHING, "export", "cured by a verified patch", "exported_net"),
    ],
    ids=["scripting", "recompiling", "export"],
)
def test_the_cure_is_inserted_and_gives_the_trained_model(
    notebook_of, cells, capture, verdict, made
):
    notebook, cell = opened(notebook_of, cells, capture, "'the last cell'")
    before, below = notebook.page.evaluate(SOURCES), len(cells) + 1
    cell.get_by_role("button", name="Find a cure").click()
    expect(cell.locator(".jv-status")).to_contain_text("diagnosed in")
    expect(cell.locator(".jv-verdict")).to_contain_text(verdict)
    new = notebook.evaluate("list(bench.investigation.sources.values())")

    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    cell.get_by_role("button", name="Copy").first.click()
    expect(cell.get_by_role("button", name="Copied")).to_be_visible()
    assert notebook.page.evaluate("navigator.clipboard.readText()") == new[0]
    with notebook.page.expect_download() as started:
        cell.get_by_role("button", name="Download cells").click()
    assert [c.source for c in nbformat.read(started.value.path(), 4).cells] == new

    cell.get_by_role("button", name="new cell").click()
    assert notebook.page.evaluate(SOURCES) == [*before[:below], *new, before[-1]]
    for index in range(below, below + len(new)):
        expect(notebook.run(index).locator("[data-mime-type*=stderr]")).to_have_count(0)
    outputs = f"[{made}(X[:4]) for _ in range(12)][-1]"
    assert notebook.evaluate(f"torch.allclose({outputs}, trained_outputs, atol=1e-6)")
    assert notebook.evaluate("torch._dynamo.utils.counters['stats']['unique_graphs']") <= 2


def test_the_graph_keeps_its_keys_and_the_notebook_stays_small(notebook_of):
    notebook, cell = opened(notebook_of, live.WRONG_TRACE, "trace", "'the last cell'")
    page, canvas = notebook.page, cell.locator(".jv-canvas")
    notebook.cell(0).locator(".jp-InputPrompt").click()
    canvas.click(position={"x": 5, "y": 5})
    before = page.evaluate(STATE)
    for key in "xddma":
        page.keyboard.press(key)
    for control in (cell.get_by_role("button", name="Fit"), cell.get_by_label("constants as")):
        control.click()
        expect(canvas).to_be_focused()
        page.keyboard.press("ArrowDown")
        expect(canvas.locator(".jv-selected").first).to_be_attached()
    cell.get_by_role("button", name="Export").focus()
    for key in ("x", "ArrowUp"):
        page.keyboard.press(key)
    assert page.evaluate(STATE) == before

    # This is what a notebook keeps if it saves its widgets, as nbconvert and Colab do.
    state = "len(str(__import__('ipywidgets').Widget.get_manager_state()))"
    assert notebook.evaluate(state) < 300_000
    notebook.save()
    assert len(json.dumps(json.loads(notebook.path.read_text()))) < 100_000

    page.set_viewport_size({"width": 700, "height": 1500})
    table, slowest = cell.locator(".jv-runs"), cell.locator(".jv-runs td").last
    page.wait_for_function(
        "(table) => table.scrollWidth <= table.clientWidth", arg=table.element_handle()
    )
    expect(slowest).to_contain_text("(call 1)")


def test_a_later_run_ends_on_an_interrupt_and_stop_says_what_it_waits_for(notebook_of):
    notebook = notebook_of("import jitviz", ENDLESS, "import time; time.sleep(600)")
    notebook.run(0)
    cell = notebook.run(1)
    status = cell.locator(".jv-status")
    cell.locator('[data-setting="grad"][data-choice="no_grad"]').click()
    expect(status).to_contain_text("spin running")
    notebook.command("notebook:interrupt-kernel")
    expect(status).to_contain_text("run 2 stopped")

    cell.get_by_role("button", name="Run").click()
    expect(status).to_contain_text("spin running")
    notebook.start(2)
    expect(notebook.cell(2).locator(".jp-InputPrompt")).to_contain_text("*")
    notebook.page.wait_for_timeout(500)  # a tick that is on its way would paint over the words
    cell.get_by_role("button", name="Stop").click()
    expect(status).to_contain_text("Stop waits for the running cell")
    notebook.command("notebook:interrupt-kernel")
    expect(status).to_contain_text("run 3 stopped")
