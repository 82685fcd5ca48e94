"""What people do to a workbench while it runs."""

import os
import signal
import textwrap

import pytest
from playwright.sync_api import expect

from tests.support.lab import PANEL
from tests.support.leftovers import BUSY, Leftovers, is_gone
from tests.support.waiting import until

GATED = """
    import time, torch
    work = torch.jit.script(torch.nn.ReLU())
    work(torch.ones(1))
    while open({gate!r}).read():
        time.sleep(0.01)
    work(torch.ones(1))
"""
SPARE = "__import__('jitviz.runner.spare').runner.spare.spare.pid"


@pytest.fixture
def gate(tmp_path):
    """The script waits between its two calls for as long as this file has text in it."""
    (path := tmp_path / "gate").touch()
    return path


@pytest.fixture
def opening(script, gate):
    path = script(GATED.format(gate=str(gate)))
    return lambda name: f"import jitviz\n{name} = jitviz.investigate({str(path)!r}, repeat=0)"


def outcomes(name):
    return f"[[str(run.settings), run.outcome] for run in {name}.investigation.runs]"


def start_a_run(cell):
    cell.get_by_role("button", name="▶ Run").click()
    expect(cell.locator(".jv-status")).to_contain_text("1 call so far")


def test_two_workbenches_run_twice_and_a_toggle_in_mid_run(notebook_of, opening, gate):
    notebook = notebook_of(opening("first"), opening("second"))
    first, second = notebook.run(0), notebook.run(1)
    gate.write_text("shut")
    first.get_by_role("button", name="▶ Run").evaluate("run => { run.click(); run.click(); }")
    expect(first.locator(".jv-status")).to_contain_text("1 call so far")
    start_a_run(second)
    second.locator('[data-setting="grad"][data-choice="no_grad"]').click()
    expect(second.locator(".legendtext")).to_have_count(3)
    gate.write_text("")
    expect(first.locator(".jv-status")).to_contain_text("run 2 finished")
    expect(second.locator(".jv-status")).to_contain_text("run 3 finished")
    written = ["as written", "finished"]
    assert notebook.evaluate(outcomes("first")) == [written, written]
    assert notebook.evaluate(outcomes("second")) == [
        *(written, ["as written", "stopped"], ["grad=no_grad", "finished"])
    ]


def test_a_page_that_is_reloaded_in_mid_run_goes_on_painting(notebook_of, opening, gate):
    notebook = notebook_of(opening("bench"))
    cell = notebook.run(0)
    gate.write_text("shut")
    start_a_run(cell)
    notebook.save()
    notebook.page.on("dialog", lambda dialog: dialog.accept())
    notebook.page.reload()
    expect(cell.locator(".jv-status")).to_contain_text("1 call so far")
    gate.write_text("")
    expect(cell.locator(".jv-status")).to_contain_text("run 2 finished")
    expect(cell.locator(".legendtext")).to_have_count(2)


def test_executing_the_cell_again_ends_its_run_and_closing_frees_the_spare(
    notebook_of, opening, gate
):
    notebook = notebook_of(opening("bench"))
    cell = notebook.run(0)
    until(lambda: notebook.evaluate(SPARE))
    worker = notebook.evaluate(SPARE)
    gate.write_text("shut")
    start_a_run(cell)
    notebook.start(0)
    until(lambda: is_gone(worker))
    gate.write_text("")
    expect(cell.locator(".jv-status")).to_contain_text("run 1 finished")
    until(lambda: notebook.evaluate(SPARE))
    waiting = notebook.evaluate(SPARE)
    assert notebook.evaluate(f"[bench.close(), jitviz.Workbench._open, {SPARE}]") == [
        None,
        [],
        None,
    ]
    assert is_gone(waiting)


@pytest.mark.parametrize("how", ["restart", "kill"])
def test_a_kernel_that_goes_in_mid_run_takes_everything_with_it(how, notebook_of, tmp_path):
    leftovers = Leftovers(tmp_path)
    notebook = notebook_of(
        f"import tempfile\ntempfile.tempdir = {str(leftovers.folder)!r}\n{textwrap.dedent(BUSY)}"
    )
    kernel = notebook.evaluate("__import__('os').getpid()")
    notebook.start(0)
    leftovers.wait_for_all_kinds(kernel)
    if how == "kill":
        os.kill(kernel, signal.SIGKILL)
    else:
        notebook.page.evaluate(f"() => {PANEL}.sessionContext.session.kernel.restart()")
    until(leftovers.are_gone)
    assert is_gone(kernel)
