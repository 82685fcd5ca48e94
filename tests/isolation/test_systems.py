"""The real command, for a user who is not root, with and without what the kernel can offer."""

import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from tests.support import systems
from tests.support.files import counting_server, state_of
from tests.support.waiting import until

pytestmark = [pytest.mark.extended, pytest.mark.new_processes]
everywhere = pytest.mark.parametrize("system", systems.SYSTEMS)

BUSY = """
import contextlib, http.client, os, sqlite3, sys, torch

def tell(path):
    with contextlib.suppress(OSError):
        connection = http.client.HTTPConnection(ADDRESS)
        connection.request("GET", path)
        connection.getresponse()

tell("/start")
os.makedirs("runs/exp1")
with sqlite3.connect("runs.db") as database:
    database.execute("create table if not exists runs (name text)")
    database.execute("insert into runs values ('one')")
open("log.txt", "a").write("started\\n")
CHILD

class Gate(torch.nn.Module):
    def forward(self, x, factor=0.5):
        return x * factor

torch.jit.trace(torch.nn.ReLU(), torch.ones(2, 3)).save(os.path.abspath("../models/relu.pt"))
torch.jit.script(Gate())(torch.ones(2, 3), 0.5)
tell("/publish")
torch.save(torch.ones(1), "best.pt")
"""


@pytest.fixture
def project(tmp_path):
    for name in ("work/best.pt", "work/log.txt", "models/relu.pt"):
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text("the user's\n")
    (tmp_path / "temporary").mkdir()
    return tmp_path / "home"


def start(system, project, source, *words, is_full=False):
    (project / "work/script.py").write_text(source)
    temporary = project.with_name("temporary")
    systems.give_away(project.parent)
    own = {"HOME": str(project), "USER": "someone", "TMPDIR": str(temporary)}
    command = systems.command_on(
        system, sys.executable, "-m", "jitviz", *words, small_folder=is_full and temporary
    )
    variables = {k: v for k, v in os.environ.items() if k != "TORCHINDUCTOR_CACHE_DIR"} | own
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=project / "work", env=variables, text=True, **pipes)


def finish(process):
    said = " ".join(process.communicate()[0].split())
    return process.returncode, said


def contents(project):
    files = {name: state for name, state in state_of(project).items() if "script.py" not in name}
    return {name: state if isinstance(state, str) else state[1] for name, state in files.items()}


COMMANDS = {
    "replay": (True, []),
    "diagnose": (True, []),
    "fix": (True, []),
    "profile": (True, []),
    "shrink": (False, ["-o", "../../small.py", "--time-budget", "15"]),
    "migrate": (False, ["-o", "../../model.pt2"]),
    "versions": (False, ["--torch", "installed", "--torch", "1.12.0"]),
}


@pytest.mark.parametrize(
    ("system", "name"),
    [(system, name) for system in systems.SYSTEMS[:2] for name in COMMANDS if name != "versions"]
    + [("bare", "fix")],
)
def test_files_and_server_are_as_one_plain_run_leaves_them_or_untouched(system, name, project):
    before, (commits, words) = contents(project), COMMANDS[name]
    child = "" if system == "bare" else "os.system('echo child >> log.txt')"
    with counting_server() as (address, requests):
        source = BUSY.replace("ADDRESS", repr(address)).replace("CHILD", child)
        status, said = finish(start(system, project, source, name, "script.py", *words))
    assert status == (1 if name in ("replay", "diagnose", "profile") else 0), said
    assert requests == ["/start"]
    after = contents(project)
    if commits:
        assert after.keys() - before.keys() == {"work/runs", "work/runs/exp1", "work/runs.db"}
        assert after["work/best.pt"] == b"the user's\n" and after["models/relu.pt"][:2] == b"PK"
        assert after["work/log.txt"] == b"the user's\nstarted\n" + b"child\n" * bool(child)
        database = sqlite3.connect(project / "work/runs.db")
        assert database.execute("select count(*) from runs").fetchone() == (1,)
        assert "replaced" in said and "relu.pt" in said
    else:
        assert after == before


def test_versions_changes_nothing_and_connects_once(project, python_with, command, monkeypatch):
    python_with("1.12.0")
    monkeypatch.chdir(project / "work")
    before = contents(project)
    with counting_server() as (address, requests):
        source = BUSY.replace("ADDRESS", repr(address))
        (project / "work/script.py").write_text(source.replace("CHILD", "os.system('touch a')"))
        assert command("versions", "script.py", *COMMANDS["versions"][1])[0] == 1
    assert (contents(project), requests.count("/start")) == (before, 1)


@everywhere
def test_nothing_is_changed_or_left_when_jitviz_is_killed(system, project):
    before = contents(project)
    with counting_server() as (address, requests):
        source = BUSY.replace("ADDRESS", repr(address)).replace("CHILD", "")
        waits = "torch.save(0, 'best.pt'); tell('/ready'); __import__('time').sleep(99)\n"
        source = source.replace("class Gate", f"{waits}class Gate")
        with start(system, project, source, "fix", "script.py") as process:
            until(lambda: "/ready" in requests)
            process.send_signal(signal.SIGKILL)
    until(lambda: not list(project.with_name("temporary").glob("j*viz-*")))
    assert contents(project) == before


@everywhere
@pytest.mark.parametrize("is_reached", [True, False], ids=["as written", "only when patched"])
def test_a_write_with_no_room_stops_the_run(system, is_reached, project):
    before = contents(project)
    source = f"""
import torch

@torch.jit.script
def rescale(x, factor{": float" * is_reached}):
    return x * factor

rescale(torch.ones(1), 0.5)
try:
    torch.save(torch.ones(750_000), "best.pt")
except Exception:
    pass
"""
    status, said = finish(start(system, project, source, "fix", "script.py", is_full=True))
    assert status == (2 if is_reached else 1) and "set TMPDIR" in said and "Fixed" not in said
    assert contents(project) == before


@everywhere
def test_two_commands_in_one_folder_each_count_once(system, project):
    source = """
import torch
open("log.txt", "a").write("started\\n")

@torch.jit.script
def rescale(x, factor):
    return x * factor

rescale(torch.ones(1), 0.5)
torch.save(torch.ones(1), "best.pt")
"""
    before = contents(project)
    both = [start(system, project, source, "fix", "script.py") for _ in range(2)]
    assert [finish(process)[0] for process in both] == [0, 0]
    assert contents(project) == before | {"work/log.txt": b"the user's\nstarted\nstarted\n"}


def test_with_no_help_from_the_kernel_a_rerun_starts_no_program(project):
    source = BUSY.replace("ADDRESS", "'127.0.0.1:1'")
    source = source.replace("CHILD", f"os.system('echo child >> {project}/models/relu.pt')")
    source = source.replace("../models/relu.pt", "relu.pt").replace('tell("/start")', "")
    status, said = finish(start("bare", project, source, "fix", "script.py"))
    assert status == 1 and "because it starts `echo child" in said
    assert contents(project)["models/relu.pt"] == b"the user's\nchild\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another group")
def test_a_file_of_another_group_is_written_as_plain_python_would(project):
    source = "import torch\nopen('log.txt', 'a').write('more')\n"
    process = start("namespaces", project, source, "replay", "script.py")
    os.chown(project / "work/log.txt", systems.USER, systems.USER + 1)
    assert finish(process)[0] == 0
    assert contents(project)["work/log.txt"] == b"the user's\nmore"
