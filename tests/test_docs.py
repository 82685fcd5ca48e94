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


@pytest.mark.parametrize("page", [*PAGES, DOCS.parent / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else ()
        assert not anchor or anchor in {
            re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings
        }


def blocks_on(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def file_name_of(example):
    """An example that opens with a file's name is there for the page's commands."""
    return "".join(re.findall(r"\A# (\w+\.py)\n", example))


@pytest.mark.extended
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, script, tmp_path):
    is_generated = page in pages()  # a rule's page has fragments, not programs
    for example in [] if is_generated else blocks_on(page, "python"):
        if file_name_of(example):
            continue
        command = [sys.executable, script(example)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def commands_on(page):
    blocks = blocks_on(page, "sh")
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
        "copied_page.txt": f"It fails:\n\n{source}\nThanks\n",
        "repro.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": source}]}),
    }.items():
        (tmp_path / name).write_text(text)
    convolution = torch.nn.Conv2d(8, 3, 1)
    torch.jit.trace(convolution, torch.ones(1, 8, 4, 4)).save(tmp_path / "model.pt")
    for example in filter(file_name_of, blocks_on(page, "python")):
        (tmp_path / file_name_of(example)).write_text(example)
    printed = ""
    for words in commands_on(page):
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (words, done.stderr)
        printed += done.stdout + done.stderr
    # A `diff` block quotes the commands' output, with … for what it leaves out.
    for quoted in re.split("[\n…]", "".join(blocks_on(page, "diff"))):
        assert " ".join(quoted.split()) in " ".join(printed.split())
