"""From an error to a patched script in the workbench, and a patch that came in a file."""

import dataclasses

import pytest
from playwright.sync_api import expect

import jitviz
from tests.render import patched_records as made
from tests.support.saved import press

UNANNOTATED = """\
import torch


def rescale(x, factor):
    return x * factor  # <b>scaled</b>


class Net(torch.nn.Module):
    def forward(self, x):
        return rescale(x, 0.5)


torch.jit.script(Net())(torch.ones(2))
"""
RUNS = "_.investigation.runs"


def test_an_error_is_diagnosed_and_its_patch_applied_copied_and_downloaded(notebook_of, lab):
    script = lab.folder / "unannotated.py"
    script.write_text(UNANNOTATED)
    notebook = notebook_of('import jitviz\njitviz.investigate("unannotated.py")')
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    cell = notebook.run(0)
    verdict, fix = cell.locator(".jv-verdict"), cell.locator(".jv-fix")
    expect(verdict).to_contain_text("1 error, not diagnosed yet")
    expect(cell.locator(".jv-chart")).to_be_hidden()

    verdict.get_by_role("button").click()
    expect(verdict).to_contain_text("cured by a verified patch")
    expect(cell.locator(".jv-status")).to_contain_text("diagnosed in")
    expect(fix.locator('[data-kind="added"]').first).to_contain_text("factor: float")
    expect(fix).to_contain_text("✓ Ran as patched:")
    expect(fix).to_contain_text("<b>scaled</b>")
    fix.get_by_role("button", name="Copy").click()
    expect(fix.get_by_role("button", name="Copied")).to_be_visible()
    copied = notebook.page.evaluate("navigator.clipboard.readText()")
    assert copied == notebook.evaluate("_.investigation.patch")

    fix.get_by_role("button", name="Apply").click()
    expect(verdict).to_contain_text("Fixed by")
    expect(cell.locator(".jv-good")).to_contain_text("gone")
    expect(cell.locator(".jv-hint")).to_contain_text("Runs use the patch")
    expect(cell.locator(".jv-source")).to_contain_text("factor: float")
    cell.locator('[data-setting="optimize"][data-choice="false"]').click()
    expect(cell.locator(".jv-status")).to_contain_text("run 5 finished")
    assert notebook.evaluate(f"{RUNS}[-1].patch.diff") == copied

    with notebook.page.expect_download() as started:
        fix.get_by_role("button", name="Download script").click()
    assert started.value.suggested_filename == "unannotated_patched.py"
    assert started.value.path().read_text() == cell.locator(".jv-source").text_content()
    assert script.read_text() == UNANNOTATED

    cell.get_by_role("button", name="As written", exact=True).click()
    expect(cell.locator(".jv-status")).to_contain_text("run 6 raised")
    expect(cell.locator(".jv-hint")).not_to_contain_text("patch")
    cell.locator(".jv-runs tr", has_text="2: as written").click()
    script.write_text(UNANNOTATED + "# edited\n")
    fix.get_by_role("button", name="Download script").click()
    expect(cell.locator(".jv-panel .jv-failure")).to_contain_text("has changed since")


@pytest.fixture
def received_with(tmp_path):
    """A workbench on a file whose remedy has that patch."""
    opened = []

    def reopen(**changes):
        file = dataclasses.replace(made.PATCH.files[0], **changes)
        patch = dataclasses.replace(made.PATCH, files=(file,))
        record = made.diagnosed(dataclasses.replace(made.CURE, edit=patch))
        path = jitviz.Investigation(record).save(tmp_path / "sent.jitviz")
        opened.append(jitviz.investigate(path))
        return opened[-1]

    yield reopen
    for bench in opened:
        bench.close()


def test_a_received_patch_is_in_view_and_waits_for_run(received_with):
    bench = received_with()
    assert "+def f(x, scale: float):" in bench._panel._source
    assert press(bench, "apply", "1/2 edits") == ""
    assert "Run first" in press(bench, "download-patched", "1/2 edits")
    assert bench._panel._state["patch"] == "2 edits" and len(bench.investigation.runs) == 2
    assert not bench._session.replayable._is_unpacked


def test_a_received_patch_of_a_file_that_was_not_sent_does_not_run(received_with):
    bench = received_with(name="helper.py", is_script=False)
    press(bench, "apply", "1/2 edits")
    assert "the patch does not apply" in press(bench, "run")
    assert bench._panel._state["patch"] is None and len(bench.investigation.runs) == 2
