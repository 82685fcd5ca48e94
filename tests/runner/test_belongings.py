import importlib.metadata

from jitviz.record.record import Subject
from jitviz.runner.belongings import belongings_of


def belongings(folder, source, *arguments, files=(), ran_here=True):
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    subject = Subject("a", "script", source, arguments)
    return belongings_of(subject, "my $cript é.py", folder, folder, ran_here)


def test_own_modules_are_followed_and_others_are_named(tmp_path):
    files = {
        "nets/__init__.py": b"from . import base",
        "nets/base.py": b"\xef\xbb\xbfimport json\r\nfrom .parts.conv import Conv\r\n",
        "nets/parts/conv.py": b"import psutil, nets, not_installed_anywhere",
        "nets/unused.py": b"",
        "weights/a.pt": b"",
        "b.npy": b"",
        ".env": b"",
        "config.json": b"",
    }
    source = "import torch, jitviz\ndef f():\n import nets\n'./weights/a.pt', '.env', 'config.json'"
    found = belongings(tmp_path, source, "--x=b.npy", "../b.npy", files=files)
    assert found.script == "my_cript_é.py"
    assert sorted(found.modules) == ["nets/__init__.py", "nets/base.py", "nets/parts/conv.py"]
    assert found.modules["nets/base.py"].startswith("import json\nfrom")
    assert found.packages == (f"psutil=={importlib.metadata.version('psutil')}",)
    assert sorted(found.data) == ["b.npy", "weights/a.pt"]
    assert found.lacking == ("not_installed_anywhere", "config.json")


def test_a_header_is_believed_but_for_jitviz_by_its_bare_name(tmp_path):
    header = '# /// script\n# dependencies = ["torch==1.12.0", "torchtext", "JitViz>0"]\n# ///\n'
    assert belongings(tmp_path, header + "import psutil").packages == ("torchtext",)
    assert belongings(tmp_path, "import psutil", ran_here=False).packages == ("psutil",)
