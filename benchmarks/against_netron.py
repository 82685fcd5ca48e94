"""The scripted 12-layer encoder in the explorer and in Netron, in one offline Chromium.

Netron is no dependency: `pip install netron` first.
"""

import logging
import statistics
import tempfile
import time
from pathlib import Path

import netron
import torch
from measuring import finish, report, side_by_side

from tests.support.lab import free_port, jupyterlab, offline_browser
from tests.support.models import encoder

SET_UP = "import torch, jitviz; model = torch.jit.load('encoder.pt')"
# Netron asks for consent before it draws, and disables the eval that Playwright needs.
NETRON_SETTINGS = """document.cookie = 'consent=' + Date.now() + '; path=/';
Object.defineProperty(window, 'eval', {get: ((kept) => () => kept)(window.eval), set() {}});"""
PAINTED = """async ([selector, text]) => {
  const has = (element) => element.textContent.includes(text);
  const isThere = () => [...document.querySelectorAll(selector)].some(has);
  while (!isThere()) await new Promise((go) => setTimeout(go, 10));
  await new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
}"""


def netron_seconds(browser, address):
    page = browser.new_page()
    page.add_init_script(NETRON_SETTINGS)
    started = time.perf_counter()
    page.goto(address)
    page.wait_for_selector("body.default #canvas .node", state="attached", timeout=120_000)
    page.evaluate(PAINTED, ["#canvas .node", ""])
    seconds = time.perf_counter() - started
    page.close()
    return seconds


def jitviz_seconds(lab, live, openings):
    """In a new kernel each time, after `import jitviz`. A plain picture comes first."""
    notebook = lab.new_notebook(SET_UP, "jitviz.show(model)")
    notebook.run(0)
    started = time.perf_counter()
    notebook.start(1)
    notebook.page.evaluate(PAINTED, [".jv-snapshot img", ""])
    seconds = time.perf_counter() - started
    notebook.page.evaluate(PAINTED, [".jv-box", "self_attn"])
    live.append(time.perf_counter() - started)
    toggle = notebook.page.locator(".jv-box", has_text="self_attn").last.locator(".jv-toggle")
    place = toggle.bounding_box()
    started = time.perf_counter()
    notebook.page.mouse.click(place["x"] + 5, place["y"] + 5)
    notebook.page.evaluate(PAINTED, [".jv-frame-title", "self_attn"])
    openings.append(time.perf_counter() - started)
    notebook.close()
    return seconds


with tempfile.TemporaryDirectory() as scratch, offline_browser() as browser:
    folder, port, live, openings = Path(scratch), free_port(), [], []
    torch.jit.script(encoder()).save(folder / "encoder.pt")
    logging.getLogger("netron").setLevel(logging.ERROR)
    netron.start(str(folder / "encoder.pt"), ("127.0.0.1", port), browse=False)
    try:
        with jupyterlab(folder, browser) as lab:
            ours, theirs = side_by_side(
                lambda: jitviz_seconds(lab, live, openings),
                lambda: netron_seconds(browser, f"http://127.0.0.1:{port}"),
                rounds=7,
            )
    finally:
        netron.stop()
report("show(model), to a picture", ours, "Netron", theirs, 0.1)
report("show(model), to the live view", statistics.median(live), "Netron", theirs, 0.1)
report("Opening a module", statistics.median(openings), "Netron's picture", theirs, 0.1)
finish()
