import importlib.metadata
import os

import pytest
import torch

import jitviz
from jitviz.exports.files import Export

SCRIPT = """
    import importlib, os, sys, pathlib, torch
    def never():
        import nets, jitviz
        return "./weights/a.pt", os.environ["WIDTH"], "unread.json"
    os.environ["OWN"] = "1"
    importlib.import_module("pl" + "ug")
    here = pathlib.Path(__file__).parent
    (here / "conf" / "base.json").read_text(), open(here / ".env"), open(sys.argv[1])
    torch.jit.load(here / "weights" / f"{'b'}.pt").save("made.pt")
    torch.jit.load("made.pt")
"""
FILES = {
    "nets/__init__.py": b"from . import base",
    "nets/base.py": b"\xef\xbb\xbfimport json\r\nfrom .parts.conv import Conv\r\n",
    "nets/parts/conv.py": b"import psutil, nets, not_installed_anywhere",
    "nets/unused.py": b"",
    "plug.py": b"",
    "weights/a.pt": b"",
    "conf/base.json": b"",
    "unread.json": b"",
    ".env": b"",
}


def dependencies(investigation):
    return investigation._packed(Export(".jitviz"), False).dependencies


def test_what_it_ran_and_read_and_what_its_text_adds(
    script, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    torch.jit.script(torch.nn.ReLU()).save("weights/b.pt")
    far = tmp_path_factory.mktemp("far") / "table.csv"
    far.touch()
    replayed = jitviz.replay(script(SCRIPT, "my $cript é.py"), argv=[str(far)])
    assert replayed.runs[0].outcome == "finished"
    found = dependencies(replayed)
    assert found.script == "my_cript_é.py"
    assert {*found.modules} == {"nets/__init__.py", "nets/base.py", "nets/parts/conv.py", "plug.py"}
    assert found.modules["nets/base.py"].startswith("import json\nfrom")
    assert found.packages == (f"psutil=={importlib.metadata.version('psutil')}",)
    assert sorted(found.data) == [
        "conf/base.json",
        "elsewhere/1/table.csv",
        "weights/a.pt",
        "weights/b.pt",
    ]
    assert found.lacking == ("not_installed_anywhere", ".env", "the variable WIDTH")

    os.utime("conf/base.json", (0, 0))
    with pytest.warns(UserWarning, match=r"base\.json as it is now"):
        replayed.export("issue.md")


def test_a_header_is_believed_but_for_what_nobody_else_could_install(script):
    listed = '"torchtext", "JitViz>0", "own @ file:///a/b", "secret @ https://me:pw@a.invalid/b"'
    header = f"# /// script\n# dependencies = [{listed}]\n# ///\nimport psutil"
    assert dependencies(jitviz.replay(script(header))).packages == ("torchtext",)
