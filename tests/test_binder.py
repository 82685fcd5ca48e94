"""Clean environments, built from nothing but a repository. `make binder` runs these alone."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import jitviz
from tests.conftest import unavailable
from tests.support import lab
from tests.support.binder import Binder, visitors_folder

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def folder():
    if not shutil.which("micromamba"):
        unavailable("micromamba is not on PATH")
    with visitors_folder() as made:
        yield made


def test_our_binder_opens_on_the_quick_start_and_runs_it(folder, browser, tmp_path):
    clone = tmp_path / "clone"
    for name in ("binder", "jitviz", "notebooks"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    binder = Binder(folder, clone)
    binder.run("binder/postBuild")
    about = "import os, torch; print(os.geteuid() != 0, torch.version.cuda)"
    assert binder.run("python", "-c", about) == "True None\n"
    assert any(
        "warning warmup-stall" in x for x in binder.execute("notebooks/00-quick-start.ipynb")
    )

    markers = set(Path("/dev/shm").glob("__KMP_*"))  # of conda's OpenMP, which a kill would leave
    binder.run("sh", "-c", "jitviz diagnose gallery:second-call-stall | grep warmup-stall")
    assert set(Path("/dev/shm").glob("__KMP_*")) <= markers

    def start(arguments, **options):
        return binder.start("jupyter", "lab", *arguments, **options)

    with lab.serving(tmp_path, browser, start) as server:
        page = browser.new_page()
        page.goto(f"{server.address}/lab?token={server.token}")
        expect(page.locator(".jp-Notebook h1")).to_contain_text("Quick start")
        page.close()


def test_the_stall_comes_back_from_an_export_alone(folder, tmp_path):
    stalled = jitviz.replay("gallery:second-call-stall")
    stalled.export(tmp_path / "sent", repository="someone/stall")
    (tmp_path / "sent" / "elsewhere").mkdir()
    stalled.export(tmp_path / "sent" / "elsewhere" / "alone.ipynb")
    binder = Binder(folder, tmp_path / "sent")
    with pytest.raises(AssertionError, match="No module named 'jitviz'"):
        binder.run("python", "-c", "import jitviz")

    printed = binder.run("python", "reproduce.py")
    times = [float(each) for each in re.findall(r"\] call \d+: ([\d.]+) ms", printed)]
    assert len(times) == 8 and max(times[:2]) > 20 * min(times[2:])

    binder.run("binder/postBuild")
    assert "warning warmup-stall" in binder.execute("reproduction.ipynb")[-1]
    assert "warmup-stall" in binder.run("jitviz", "export", "investigation.jitviz")

    binder.run("python", "-m", "pip", "uninstall", "--yes", "jitviz")  # as on Colab
    assert "warning warmup-stall" in binder.execute("elsewhere/alone.ipynb")[-1]
