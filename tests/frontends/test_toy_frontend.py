"""A new front end, with a rule and its remedy, is its own files and one line of the registry."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jitviz

SCRIPT = """
    import torch
    @torch.toy
    def double(x):
        return x * 2
    scripted = torch.jit.script(torch.nn.ReLU())
    for _ in range(3):
        scripted(double(torch.ones(2)))
"""


def test_a_toy_is_watched_diagnosed_cured_drawn_and_saved(script, tmp_path):
    package = shutil.copytree(Path(jitviz.__file__).parent, tmp_path / "jitviz")
    toy = shutil.copytree(Path(__file__).with_name("toy"), package / "facts" / "toy")
    shutil.move(toy / "toy_adapter.py", package / "worker")
    registry = package / "facts" / "registry.py"
    registry.write_text(registry.read_text().replace('"torchscript",', '"torchscript",\n"toy",'))

    def with_the_toy(*arguments):
        command = [sys.executable, "-m", "jitviz", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = with_the_toy("diagnose", script(SCRIPT), "--json", "-o", "toy.jitviz")
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    (finding,), (remedy,) = report["findings"], report["remedies"]
    assert (finding["rule"], finding["verified"]) == ("stale-result", True)
    assert finding["message"] == "double reuses its result, among ['double']."
    assert (remedy["code"], remedy["outputs"]) == ("torch.toy.cache = False", "equal")
    assert {call["callable"] for call in report["runs"][0]["calls"]} == {"double", "ReLU.forward"}

    assert with_the_toy("export", "toy.jitviz", "-o", "toy.html").returncode == 0
    page = (tmp_path / "toy.html").read_text()
    assert all(words in page for words in ("double, as a toy", "toy::apply", "No result was"))

    # This jitviz has no toy, and so cannot know its setting.
    with pytest.raises(jitviz.JitvizError, match=r"no setting 'toy_cache'.*update"):
        jitviz.load_investigation(tmp_path / "toy.jitviz")
