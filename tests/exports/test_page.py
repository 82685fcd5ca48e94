import pytest
from playwright.sync_api import expect

import jitviz
from jitviz import Investigation, Settings
from tests.support import made_up
from tests.support.legend import expect_a_legend_clear_of_the_data
from tests.support.saved import VERSION_1


@pytest.fixture
def page_of(browser, tmp_path):
    context, troubles = browser.new_context(offline=True), []

    def show(sent):
        if isinstance(sent, str):
            sent = jitviz.load_investigation(VERSION_1 / f"{sent}.jitviz")
        path = sent.export(tmp_path / "a.html")
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda asked: asked.url == path.as_uri() or troubles.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield show
    context.close()
    assert troubles == []


def test_offline_it_has_the_plot_the_findings_and_a_graph_to_explore(page_of):
    page = page_of("stall")
    expect(page.locator(".legendtext")).to_have_count(2)
    expect(page.locator('[data-rule="warmup-stall"]')).to_contain_text("Verified: optimize=false")
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)
    page.get_by_text("stacks ›").first.click()
    expect(page.locator(".jv-icicle")).to_contain_text("EliminateDeadCode")

    box = page.locator(".jv-box", has_text="self_attn")
    box.click()
    expect(page.locator(".jv-inspector")).to_contain_text("need_weights")
    before = box.bounding_box()
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] / 2 - 40, before["y"] + before["height"] / 2)
    page.mouse.up()
    assert box.bounding_box()["x"] == pytest.approx(before["x"] - 40, abs=2)
    page.get_by_label("zoom in").click()
    assert box.bounding_box()["width"] == pytest.approx(1.25 * before["width"], rel=0.02)
    box.dblclick()
    expect(page.locator(".jv-box", has_text="multi_head_attention_forward")).to_be_visible()
    page.locator(".jv-crumbs button").first.click()
    expect(box).to_be_visible()

    page.emulate_media(color_scheme="dark")
    expect(page.locator(".jv-plot .main-svg").first).to_have_css(
        "background-color", "rgb(22, 25, 30)"
    )


def test_a_row_chooses_its_run_and_a_finding_its_node(page_of):
    page = page_of("script")
    expect(page.locator(".jv-findings h5").first).to_have_text("Findings in run 3: as written")
    page.locator(".jv-asides > summary").click()
    page.locator('[data-rule="baked-backend-flag"] .jv-card-title').click()
    expect(page.locator(".jv-inspector h4")).to_contain_text("conv")
    page.locator(".jv-runs tr", has_text="threads=1").first.click()
    expect(page.locator(".jv-findings h5").first).to_have_text("Findings in run 1: threads=1")
    expect(page.locator(".jv-explorer option:checked")).to_contain_text("run 1: threads=1")


def test_the_legend_of_a_dozen_long_labels_covers_nothing(page_of):
    flags = {"cudnn_benchmark": True, "cudnn_deterministic": True, "grad": "inference_mode"}
    runs = [
        made_up.run(2.0, 3.0, 0.01, 0.01, 4.0, settings=Settings(threads=n, **flags))
        for n in range(1, 13)
    ]
    page = page_of(Investigation(made_up.record(*runs)))
    for width in (1200, 800):
        page.set_viewport_size({"width": width, "height": 900})
        expect_a_legend_clear_of_the_data(page, labels=12)
    expect(page.get_by_text("This page has no graph of the chosen run.")).to_be_visible()


def test_a_checked_graph_has_no_plot(page_of):
    page = page_of("checked")
    expect(page.locator('[data-rule="baked-backend-flag"]')).to_be_visible()
    expect(page.locator(".jv-box", has_text="benchmark=False")).to_be_visible()
    expect(page.locator(".jv-chart")).to_be_hidden()


def test_on_a_phone_nothing_is_cut_off_and_the_graph_has_the_whole_width(page_of):
    page = page_of("stall")
    page.set_viewport_size({"width": 400, "height": 800})
    cells = page.locator(".jv-remedies td:visible, .jv-runs td:visible")
    boxes = [cell.bounding_box() for cell in cells.all()]
    assert boxes and all(box["x"] + box["width"] <= 400 and box["height"] < 100 for box in boxes)
    assert page.locator(".jv-canvas").bounding_box()["width"] > 360
    assert page.evaluate("document.documentElement.scrollWidth") == 400
