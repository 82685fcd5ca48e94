"""The files end up as one plain run leaves them, or untouched. Plain Python is the oracle."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import textwrap
import threading

import pytest
import torch
from safetensors.torch import load_file, save_file

import jitviz
from jitviz import Settings
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Step
from jitviz.runner.job import Options
from jitviz.runner.process import WorkerProcess
from jitviz.runner.spec import RunSpec
from jitviz.runner.workspace import Workspace
from jitviz.subjects.replayable import Script
from jitviz.worker.isolation import isolation, mirror
from tests.support.files import state_of

pytestmark = pytest.mark.usefixtures("mechanism")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="nothing stands in here")

NEEDS_AN_ANNOTATION = """
@torch.jit.script
def rescale(x, factor):
    return x * factor

print(rescale(torch.ones(3), 0.5))
"""
NAMES = ["a", "b", "big", "link", "d", "d/a", "d/e", "d/e/a", ".h", ".h/a", "n", "n/a", "../o/a"]
OPERATIONS = [
    "open({0}, 'w').write({text})",
    "open({0}, 'a').write({text})",
    "open({0}, 'x').write({text})",
    "open({0}, 'r+').write({text})",
    "pathlib.Path({0}).touch()",
    "os.remove({0})",
    "os.rmdir({0})",
    "os.makedirs({0})",
    "shutil.rmtree({0})",
    "os.replace({0}, {1})",
    "os.rename({0}, {1})",
    "shutil.copy2({0}, {1})",
    "os.symlink('a', {0})",
    "os.truncate({0}, 1)",
    "os.path.isfile({0}) and os.chmod({0}, 0o600)",
    "os.system('mv -T b moved 2> /dev/null')",
    "os.system('echo more >> a 2> /dev/null')",
    "os.system('rm -rf .h; mkdir .h')",
]
LISTS = """
import os, pathlib, shutil, torch
def show():
    for folder, folders, files in sorted(os.walk("..")):
        for path in sorted(os.path.join(folder, name) for name in folders + files):
            text = os.path.isfile(path) and open(path).read()
            print(path, os.readlink(path) if os.path.islink(path) else text)
show()
"""


def fill(top):
    shutil.rmtree(top, ignore_errors=True)
    for name in ("w/a", "w/b", "w/big", "w/d/a", "w/d/e/a", "w/.h/a", "o/a"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name)
    (top / "w/link").symlink_to("d/a")
    os.chdir(top / "w")


def random_script(seed, top):
    chosen, lines = random.Random(seed), [LISTS]
    for number in range(14):
        names = [chosen.choice(NAMES) for _ in range(2)]
        paths = [chosen.choice([name, str(top / "w" / name)]) for name in names]
        step = chosen.choice(OPERATIONS).format(*map(repr, paths), text=repr(f"<{number}>"))
        lines += [
            f"try:\n    {step}\nexcept (OSError, shutil.Error):\n    print({number}, 'fails')"
        ]
    return "\n".join([*lines, "show()"])


def runs_of(path, *steps):
    def experiment(ledger):
        runs = []
        for step in steps:
            runs.append((yield step))
        return runs

    return Session(Script(path), Options.checked()).complete(experiment, lambda *_: None)


@pytest.mark.parametrize("seed", range(int(os.environ.get("JITVIZ_SEEDS", "12"))))
def test_any_changes_are_those_of_plain_python_and_a_rerun_starts_afresh(
    seed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    top, path = tmp_path / "top", tmp_path / "script.py"
    path.write_text(random_script(seed, top))
    fill(top)
    plain = path.read_text().replace(", torch", "")
    said = subprocess.run([sys.executable, "-c", plain], capture_output=True, text=True).stdout
    expected = state_of(top)
    fill(top)
    first, again = runs_of(path, *[Step(Settings(), RunSpec(samples=False))] * 2)
    assert [line for line in first.output.split("\n") if "sh:" not in line] == said.split("\n")
    assert again.output == first.output
    assert state_of(top) == expected


WRITES_NATIVELY = """
import os, sqlite3, torch
from safetensors.torch import load_file, save_file
weights = os.path.abspath("../weights.safetensors")
save_file({"steps": load_file(weights)["steps"] + 1}, weights)
with sqlite3.connect(os.path.abspath("runs.db")) as database:
    database.execute("create table if not exists runs (name text)")
    database.execute("insert into runs values ('one')")
os.system("echo started >> launches.log")
os.makedirs("runs/exp1")
torch.save(torch.load("../best.pt") + 1, os.path.abspath("../best.pt"))
if os.path.exists("done.flag"):
    raise SystemExit
open("done.flag", "w").close()
"""


def test_fix_writes_once_and_cures_a_script_that_trips_over_its_own_files(work, script):
    torch.save(torch.zeros(1), "../best.pt")
    save_file({"steps": torch.zeros(1)}, "../weights.safetensors")
    found = jitviz.fix(script(WRITES_NATIVELY + NEEDS_AN_ANNOTATION + "open('end', 'w')"))
    assert "factor: float" in found.patch and found.remedies[0].outputs == "equal to eager"
    assert sorted(os.listdir()) == ["done.flag", "launches.log", "runs", "runs.db"]
    assert (work / "launches.log").read_text() == "started\n"
    assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [("one",)]
    assert torch.load("../best.pt").item() == load_file("../weights.safetensors")["steps"] == 1
    report = " ".join(str(found).split())
    assert f"The script replaced {work.parent / 'best.pt'} and {work.parent}/weights" in report


COUNTS_ITS_STEPS = """
import torch
log, steps = open("log.txt", "a"), 0

@torch.jit.ignore
def checkpoint() -> None:
    global steps
    steps += 1
    torch.save((steps, torch.zeros(SIZE)), "checkpoint.pt")
    log.write("step\\n")

@torch.jit.script
def step(x):
    checkpoint()
    return x + 1

step(torch.ones(1))
step(torch.ones(1))
"""


def test_added_calls_write_nothing(work, script):
    run = jitviz.replay(script(COUNTS_ITS_STEPS.replace("SIZE", "1")), repeat=5).runs[0]
    assert len(run.calls) == 7
    assert (torch.load("checkpoint.pt")[0], (work / "log.txt").read_text()) == (2, "step\n" * 2)


def test_a_file_too_large_to_set_aside_is_not_kept_once_an_added_call_has_changed_it(work, script):
    size = str(isolation.MAX_KEPT_BYTES // 4 + 1)
    run = jitviz.replay(script(COUNTS_ITS_STEPS.replace("SIZE", size)), repeat=1).runs[0]
    assert os.listdir() == [] and "checkpoint.pt and log.txt were not kept" in run.notes[-1]


def test_what_python_writes_as_it_exits_is_kept(work, script):
    jitviz.replay(script("import gzip, torch\nfile = gzip.open('a.gz', 'wt')\nfile.write('all')"))
    assert subprocess.run(["gunzip", "-c", "a.gz"], capture_output=True).stdout == b"all"


@pytest.mark.parametrize(
    ("ending", "keywords"),
    [
        ("time.sleep(60)", {"timeout": 0.5}),
        ("[model(x) for _ in range(10**9)]", {"max_calls": 5}),
        ("[(model(x), time.sleep(0.01)) for _ in range(10**9)]", {"timeout": 0.5}),
        ("model(x)", {"settings": Settings(optimize=False)}),
        pytest.param("model(x)", {"argv": ["cuda"]}, marks=without_a_gpu),
    ],
    ids=["time limit", "max_calls", "progress", "override", "stand-in"],
)
def test_a_run_that_jitviz_ended_or_altered_changes_nothing(ending, keywords, work, script):
    (work / "model.pt").write_text("the user's")
    source = f"""
        import sys, time, torch
        model, x = torch.jit.script(torch.nn.ReLU()), torch.ones(1).to(*sys.argv[1:] or ["cpu"])
        model.save("model.pt")
        open("new.txt", "w").close()
        try:
            {ending}
        finally:
            model.save("model.pt")
    """
    run = jitviz.replay(script(source), **keywords).runs[0]
    assert {name: state[1] for name, state in state_of(work).items()} == {"model.pt": b"the user's"}
    assert any("model.pt" in note and "were not kept" in note for note in run.notes)


def meanwhile(monkeypatch, act):
    """Another program acts once the first run has written, and before that is committed."""
    settle, once = Workspace.settle, threading.Lock()

    def act_and_settle(*given):
        if once.acquire(blocking=False):
            act()
        return settle(*given)

    monkeypatch.setattr(Workspace, "settle", act_and_settle)


def test_what_another_program_writes_meanwhile_is_kept(work, script, monkeypatch):
    for name in ("rows.csv", "best.pt", "old.txt"):
        (work / name).write_text("before\n")

    def act():
        with open("rows.csv", "a") as rows:
            rows.write("same\ntheirs\n")
        (work / "best.pt").write_text("theirs")
        (work / "old.txt").write_text("theirs")

    meanwhile(monkeypatch, act)
    source = """
        import os, torch
        open("rows.csv", "a").write("same\\nours\\n")
        open("best.pt", "w").write("ours")
        os.remove("old.txt")
    """
    report = str(jitviz.fix(script(textwrap.dedent(source) + NEEDS_AN_ANNOTATION)))
    assert {name: state[1].decode() for name, state in state_of(work).items()} == {
        "rows.csv": "before\nsame\ntheirs\nsame\nours\n",
        "best.pt": "theirs",
        "best.pt.jitviz-conflict": "ours",
        "old.txt": "theirs",
    }
    assert "best.pt.jitviz-conflict" in report and "did not delete" in report


READS_ITS_FACTOR = "import torch\nshift = float(open('data.txt').read()[:1])\n" + (
    NEEDS_AN_ANNOTATION.replace("torch.ones(3)", "torch.ones(3) + shift")
)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_data_file_that_is_edited_meanwhile_is_not_blamed_on_the_patch(
    is_kept, work, script, monkeypatch
):
    padding = " " * (0 if is_kept else isolation.MAX_KEPT_BYTES)
    (work / "data.txt").write_text("1" + padding)
    send, count = WorkerProcess.send_job, iter(range(1, 99))

    def edit_and_send(*given):
        (work / "data.txt").write_text(str(next(count)) + padding)
        send(*given)

    monkeypatch.setattr(WorkerProcess, "send_job", edit_and_send)
    found = jitviz.diagnose(script(READS_ITS_FACTOR))
    if is_kept:
        assert (found.remedies[0].verdict, found.remedies[0].outputs) == ("cure", "equal to eager")
    else:
        assert "data.txt changed meanwhile" in " ".join(str(found).split())
        assert {each.verdict for each in found.remedies} <= {"not tried"}


def test_in_a_workbench_each_plain_run_counts_and_a_diagnosis_does_not(work, script):
    path = script("import torch\nopen('log', 'a').write('x')\n" + NEEDS_AN_ANNOTATION)
    session, lengths = Session(Script(path), Options.checked()), []
    for begin in (session.start, session.diagnose, session.start):
        begin(Settings())
        session.wait()
        lengths.append(len((work / "log").read_text()))
    assert lengths == [1, 1, 2]


def test_a_large_file_that_a_child_moves_is_not_lost(work, script):
    with open("weights", "wb") as file:
        file.truncate(mirror.MAX_COPIED_BYTES)
    jitviz.replay(script("import os, torch\nos.system('mkdir old; mv weights old')"))
    assert not (work / "weights").exists() and not (work / "old/weights").is_symlink()
    assert (work / "old/weights").stat().st_size == mirror.MAX_COPIED_BYTES
