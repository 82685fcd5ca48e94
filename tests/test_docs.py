import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.generated_docs import DOCS, pages

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_generated_pages_are_current():
    for path, text in pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.extended
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, script, tmp_path):
    text = page.read_text(encoding="utf-8")
    is_generated = page in pages()  # a rule's page has fragments, not programs
    for example in [] if is_generated else re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        command = [sys.executable, script(example)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def commands_on(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.splitlines())
    return [words for words in lines if words[0] == "jitviz"]


@pytest.mark.parametrize("page", list(filter(commands_on, PAGES)), ids=lambda page: page.name)
def test_commands_do_their_job(page, script, tmp_path, python_with):
    python_with("1.0.1"), python_with("1.1.0"), python_with("2.16.0")
    (tmp_path / "old-venv").symlink_to(Path(python_with("1.12.0")).parents[1])
    script("""
        # /// script
        # dependencies = ["torch==1.12.0"]
        # ///
        import torch
        torch.jit.script(torch.nn.ReLU())(torch.ones(1))
    """)
    source = "import torch\ntorch.jit.script(torch.nn.ReLU())(torch.ones(1).cuda())\n"
    (tmp_path / "my_package").mkdir()
    for name, text in {
        "report.py": source,
        "my_package/__main__.py": source,
        "issue.md": f"It fails:\n```python\n{source}```\n",
        "repro.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": source}]}),
    }.items():
        (tmp_path / name).write_text(text)
    convolution = torch.nn.Conv2d(8, 3, 1)
    torch.jit.trace(convolution, torch.ones(1, 8, 4, 4)).save(tmp_path / "model.pt")
    for words in commands_on(page):
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (words, done.stderr)
