"""The explorer in real JupyterLab."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.models import AWKWARD_NAMES

SET_UP = f"""
import sys, torch, jitviz
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.support import models
"""


def shown(notebook_of, code):
    notebook = notebook_of(SET_UP + code)
    cell = notebook.run(0)
    expect(cell.locator(".jv-box").first).to_be_visible()
    return notebook, cell


def box(cell, title):
    return cell.locator(".jv-box").filter(has=cell.page.locator(f'.jv-title:text-is("{title}")'))


def test_open_select_search_and_come_back(notebook_of):
    notebook, cell = shown(notebook_of, "jitviz.show(*models.compiled('gpt2', 'trace'))")
    inspector, crumbs = cell.locator(".jv-inspector"), cell.locator(".jv-crumbs button")
    first_view = cell.locator(".jv-box").count()

    box(cell, "words").click()
    expect(inspector).to_contain_text("aten::embedding")
    expect(inspector).to_contain_text("x = self.words(ids)")
    expect(inspector).to_contain_text("is self.words.weight")
    box(cell, "drop").click()
    expect(inspector.locator("tr", has_text="train")).to_contain_text("baked training flag")
    expect(box(cell, "words")).to_contain_class("jv-on-path")

    cell.get_by_label("search").fill("blocks.7 softmax")
    cell.get_by_label("search").press("Enter")
    expect(cell.locator(".jv-hits h5")).to_have_text("1 of 1 hit")
    expect(cell.locator(".jv-box.jv-selected")).to_contain_text("softmax")
    expect(cell.locator(".jv-box.jv-selected")).to_be_in_viewport()
    expect(crumbs).to_contain_text(["LanguageModel", "blocks.0–11 ×12", "blocks.7", "attention"])

    crumbs.nth(2).click()
    expect(box(cell, "softmax")).to_have_count(0)
    box(cell, "▸ mlp").dblclick()
    expect(cell.locator(".jv-box", has_text="GELU")).to_have_count(1)
    cell.locator(".jv-canvas").press("Backspace")
    expect(box(cell, "▸ mlp")).to_contain_class("jv-selected")
    cell.locator(".jv-canvas").press("Enter")
    expect(cell.locator(".jv-box", has_text="GELU")).to_have_count(1)
    cell.locator(".jv-canvas").press("ArrowDown")
    expect(inspector.locator("h4")).to_have_text("0")
    crumbs.first.click()
    expect(cell.locator(".jv-box")).to_have_count(first_view)
    assert notebook.page.locator(".jp-Notebook .jp-Cell").count() == 1

    cell.get_by_label("grad on").uncheck()
    expect(cell.locator(".jv-arrow.jv-yes")).to_have_count(0)
    cell.get_by_label("constants as nodes").check()
    expect(cell.locator(".jv-is-constant", has_text="train=False")).to_be_attached()


def test_pan_zoom_fit_and_save(notebook_of):
    notebook, cell = shown(notebook_of, "jitviz.show(models.ResNet())")
    canvas, picture = cell.locator(".jv-canvas"), cell.locator(".jv-sheet svg")
    canvas.scroll_into_view_if_needed()
    view, before = canvas.bounding_box(), picture.bounding_box()
    mouse = notebook.page.mouse
    mouse.move(view["x"] + 20, view["y"] + 200)
    mouse.down()
    mouse.move(view["x"] + 70, view["y"] + 100, steps=3)
    mouse.up()
    assert round(picture.bounding_box()["x"] - before["x"]) == 50
    cell.get_by_label("zoom in").click()
    assert picture.bounding_box()["width"] > before["width"] * 1.2
    cell.get_by_role("button", name="Fit").click()
    assert picture.bounding_box()["height"] <= view["height"] + 1
    with notebook.page.expect_download() as download:
        cell.get_by_role("button", name="Save SVG").click()
    assert "layer2" in Path(download.value.path()).read_text(encoding="utf-8")


def test_two_runs_of_a_trace_differ_by_one_line(notebook_of):
    module = "torch.nn.ConvTranspose2d(8, 3, 4, 2, 1), torch.randn(1, 8, 8, 8)"
    _, cell = shown(notebook_of, f"jitviz.investigate({module}, capture='trace')")
    cell.get_by_role("button", name="process settings").click()
    cell.locator('[data-setting="trace_cudnn_benchmark"][data-choice="true"]').click()
    expect(cell.locator(".jv-box", has_text="benchmark=True")).to_be_attached()
    cell.get_by_label("compare with").select_option("0/0/forward")
    changes = cell.locator(".jv-changes button")
    expect(changes).to_have_text(["~ aten::_convolution  benchmark: False → True"])
    changes.click()
    expect(cell.locator(".jv-box.jv-selected.jv-changed")).to_contain_text("_convolution")


def test_awkward_names_draw_as_themselves(notebook_of):
    _, cell = shown(notebook_of, "jitviz.show(models.awkwardly_named())")
    expect(cell.locator(".jv-is-module .jv-title")).to_have_text(AWKWARD_NAMES)
    for position, name in enumerate(AWKWARD_NAMES):
        cell.locator(".jv-is-module").nth(position).click()
        expect(cell.locator(".jv-inspector h4")).to_have_text(name)
    cell.get_by_label("search").fill("<script>")
    cell.get_by_label("search").press("Enter")
    expect(cell.locator(".jv-hits button").first).to_contain_text(AWKWARD_NAMES[1])
    expect(cell.locator(".jv-explorer script")).to_have_count(0)
