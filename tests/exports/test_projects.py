"""A project with a package and data files shows the same symptom in another folder."""

import json
import shutil
import sys
import zipfile

import pytest

import jitviz
from jitviz.exports.files import Export
from tests.support.notebooks import execute
from tests.support.saved import all_bytes, exported, members_of, press, run, write_members

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CHECK = """\
import json, pathlib, sys
sys.path.append(str(pathlib.Path(__file__).parent.parent))
import torch
from net.layers import fold
import far_helper

rows = json.loads((pathlib.Path(__file__).parent / "rows.json").read_text())
count = json.load(open("data/count.json")) + int(open(sys.argv[1]).read())
torch.jit.script(fold)(torch.ones(far_helper.same(count)), rows)
"""
LAYERS = """\
import pathlib, torch
COLUMNS = int((pathlib.Path(__file__).parent / "columns.txt").read_text())

def fold(x, rows: int, columns: int = COLUMNS):
    return x.view(rows, columns)
"""
FILES = {
    "work/my project/scripts/check.py": CHECK,
    "work/my project/scripts/rows.json": "2",
    "work/my project/net/__init__.py": "",
    "work/my project/net/layers.py": LAYERS,
    "work/my project/net/columns.txt": "3",
    "work/my project/net/unused.py": "UNRELATED",
    "work/my project/data/count.json": "6",
    "work/my project/data/unread.json": "UNRELATED",
    "client-x/lib/far_helper.py": "def same(value):\n    return value\n",
    "client-x/more.txt": "4",
}
SYMPTOM = "shape '[2, 3]' is invalid for input of size 10"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The folder with each export. The project itself is gone by then."""
    home, folder = tmp_path_factory.mktemp("alice"), tmp_path_factory.mktemp("sent")
    write(home, FILES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PYTHONPATH", str(home / "client-x/lib"), prepend=":")
        patch.chdir(home / "work/my project")
        found = jitviz.replay("scripts/check.py", argv=[str(home / "client-x/more.txt")])
        assert SYMPTOM in found.runs[0].failure.message
        for name in ("a.jitviz", "a.py", "a.ipynb", "a.zip", "a.md", "a.html"):
            found.export(folder / name, weights=True)
        found.export(folder / "bare.jitviz")
    shutil.rmtree(home)
    return folder


def rerun(path):
    bench = jitviz.investigate(path)
    assert press(bench, "run") == ""
    bench.close()
    return bench.investigation.runs[-1]


def test_a_saved_file_has_the_projects_layout_and_not_the_way_to_it(sent):
    about = members_of(sent / "a.jitviz")["jitviz.json"]["dependencies"]
    assert about["script"] == "scripts/check.py" and not about["lacking"]
    assert {*about["modules"]} == {"net/__init__.py", "net/layers.py", "elsewhere/1/far_helper.py"}
    data = "scripts/rows.json", "net/columns.txt", "data/count.json", "elsewhere/2/more.txt"
    assert {*about["data"]} == {*data}
    for path in sent.iterdir():
        content = all_bytes(path.read_bytes())
        assert b"x.view(rows, columns)" in content
        for private in (b"alice0", b"my project", b"client-x", b"UNRELATED"):
            assert private not in content, path.name


def test_a_saved_file_shows_it(sent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert SYMPTOM in rerun(sent / "a.jitviz").failure.message
    assert not list(tmp_path.iterdir())


def test_data_that_did_not_come_is_taken_from_the_receivers_folder(sent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = jitviz.investigate(sent / "bare.jitviz")
    press(bench, "run")
    assert "came without scripts/rows.json. Ask" in " ".join(bench.investigation.runs[-1].notes)
    write(tmp_path, {"rows.json": "2", "columns.txt": "3", "data/count.json": "6", "more.txt": "4"})
    press(bench, "run")
    bench.close()
    assert SYMPTOM in bench.investigation.runs[-1].failure.message


def test_a_package_that_did_not_come_is_imported_from_there(sent, tmp_path, monkeypatch):
    members = members_of(sent / "a.jitviz")
    about = members["jitviz.json"]["dependencies"]
    write(tmp_path, {"far_helper.py": about["modules"].pop("elsewhere/1/far_helper.py")})
    about["lacking"] = ["far_helper"]
    monkeypatch.chdir(tmp_path)
    assert SYMPTOM in rerun(write_members(tmp_path / "a.jitviz", members)).failure.message


def test_a_script_shows_it(sent, tmp_path):
    shutil.copy(sent / "a.py", tmp_path)
    assert SYMPTOM in run(tmp_path / "a.py").stderr
    assert {each.name for each in tmp_path.iterdir()} == {"a.py", "jitviz-files"}


@pytest.mark.extended
def test_a_notebook_and_a_repository_show_it(sent, tmp_path):
    zipfile.ZipFile(sent / "a.zip").extractall(tmp_path / "clone")
    assert SYMPTOM in run(tmp_path / "clone/reproduce.py").stderr
    claim = "print(workbench.investigation.runs[0].failure.message)"
    for path in (shutil.copy(sent / "a.ipynb", tmp_path), tmp_path / "clone/reproduction.ipynb"):
        done = execute(path, (tmp_path / path).parent, claim)
        assert SYMPTOM in done.cells[-1].outputs[0].text


@pytest.mark.parametrize("change", [{"cwd": "../up"}, {"import_folders": ["/"]}, {"module": "os"}])
def test_no_folder_of_a_received_file_leads_outside(change, sent, tmp_path):
    members = members_of(sent / "a.jitviz")
    members["jitviz.json"]["dependencies"] |= change
    with pytest.raises(jitviz.JitvizError, match="damaged"):
        jitviz.load_investigation(write_members(tmp_path / "a.jitviz", members))


def test_keys_caches_and_other_documents_stay(tmp_path, monkeypatch):
    source = """\
import pathlib, sys, torch
home = pathlib.Path.home()
sys.path.append(str(home / ".cache" / "hub"))
import fetched
open(sys.argv[2]), open(sys.argv[4]), open("../token.txt"), open(home / "papers" / "taxes.csv")
"""
    others = ".cache/hub/fetched.py", ".ssh/id", "keys/a.json", "token.txt", "papers/taxes.csv"
    write(tmp_path, {"project/a.py": source, **dict.fromkeys(others, "PRIVATE = 1")})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "project")
    argv = ["--id", str(tmp_path / ".ssh/id"), "--credentials", str(tmp_path / "keys/a.json")]
    found = jitviz.replay("a.py", argv=argv)
    assert found.runs[0].outcome == "finished"
    assert b"PRIVATE" not in all_bytes(exported(found, ".jitviz", weights=True))
    lacking = found._packed(Export(".jitviz"), True).dependencies.lacking
    assert {*lacking} == {"fetched", "id", "a.json", "token.txt", "taxes.csv"}


def test_a_module_that_is_run_with_m_keeps_its_package(tmp_path, monkeypatch):
    files = {"__init__.py": "", "words.py": "WORD = 'here'", "main.py": "from .words import WORD"}
    write(tmp_path / "project" / "tool", files | {"main.py": files["main.py"] + "\nprint(WORD)"})
    monkeypatch.chdir(tmp_path / "project")
    found = jitviz.replay("-m tool.main")
    paths = [found.export(tmp_path / name) for name in ("a.jitviz", "a.py")]
    assert "investigate('-m tool.main'" in exported(found, ".ipynb").decode()
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path / "project")
    assert (rerun(paths[0]).output, run(paths[1]).stdout) == ("here\n", "here\n")


def test_a_live_model_from_a_package_above_the_notebook_is_sent_patched_or_not(
    cells, tmp_path, tmp_path_factory, monkeypatch
):
    model = "import torch\nclass Gain(torch.nn.Module):\n    def forward(self, x, by=0.5):\n"
    write(tmp_path, {"gains/__init__.py": "", "gains/gain.py": model + "        return x * by\n"})
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.setattr(sys, "path", [*sys.path, ".."])
    names = cells("import torch\nfrom gains.gain import Gain\ngain, x = Gain(), torch.ones(2)")
    try:
        found = jitviz.fix(names["gain"], args=names["x"], capture="script")
        theirs = tmp_path_factory.mktemp("theirs")
        saved = found.save(theirs / "a.jitviz", weights=True)
        cured = found.export(theirs / "a.py", weights=True, run=found.remedies[0].run)
        issue = exported(found, ".md").decode()
    finally:
        del sys.modules["gains"], sys.modules["gains.gain"]
    assert "+++ b/gains/gain.py" in issue and "cd notebooks" in issue and "run-Gain.py" in issue
    assert "replay.py" not in json.dumps(members_of(saved), default=len) + issue
    assert "module.pt" not in issue
    shutil.rmtree(tmp_path / "gains")
    monkeypatch.chdir(theirs)
    assert (
        rerun(saved).failure.message.split("\n")[:2]
        == found.runs[0].failure.message.split("\n")[:2]
    )
    assert run(cured).returncode == 0
