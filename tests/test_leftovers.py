"""However a host ends, nothing that jitviz started or made stays behind."""

import contextlib
import gc
import getpass
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import torch

import jitviz
from jitviz.render.graph import layout
from jitviz.runner.process import start_fork_server
from jitviz.runner.spare import spare
from jitviz.worker.torchscript import live_saving
from tests.support.files import counting_server
from tests.support.leftovers import BUSY, Leftovers, is_gone
from tests.support.waiting import no_run_is_winding_up, until

pytestmark = pytest.mark.new_processes


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_host_that_is_ended_in_a_diagnosis(how, script, tmp_path):
    leftovers = Leftovers(tmp_path)
    host = subprocess.Popen([sys.executable, script(BUSY)], env=os.environ | leftovers.variables)
    leftovers.wait_for_all_kinds(host.pid)
    host.send_signal(how)
    host.wait()
    until(leftovers.are_gone)


def test_a_fork_of_a_killed_host_holds_nothing_back(script, tmp_path):
    leftovers = Leftovers(tmp_path)
    forking = """
    import os, signal, sys
    def fork(*_):
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        print("forked", flush=True)
    signal.signal(signal.SIGUSR1, fork)
"""
    command, pipe = [sys.executable, script(forking + BUSY)], subprocess.PIPE
    with subprocess.Popen(
        command, env=os.environ | leftovers.variables, stdin=pipe, stdout=pipe
    ) as host:
        leftovers.wait_for_all_kinds(host.pid)
        host.send_signal(signal.SIGUSR1)
        assert host.stdout.readline() == b"forked\n"
        host.kill()
        until(
            lambda: leftovers.are_gone(but="layout_process.py")
        )  # which is idle, and ends with it


def test_a_repair_that_is_killed_leaves_nothing_beside_its_output(tmp_path):
    torch.jit.script(torch.nn.ReLU()).save(tmp_path / "a.pt")
    command = [sys.executable, "-m", "jitviz", "repair", "a.pt", "-o", "b.pt"]
    host = subprocess.Popen(command, cwd=tmp_path)
    until(lambda: len(psutil.Process(host.pid).children()) > 2)
    assert len(list(tmp_path.iterdir())) == 2
    host.kill()
    host.wait()
    until(lambda: [path.name for path in tmp_path.iterdir()] == ["a.pt"])


def test_a_layout_ends_when_nobody_is_left_to_read_it(monkeypatch):
    monkeypatch.setattr(layout, "_LAST_TIME_LIMIT", 3600)
    tangle = "".join(f"n{a} -> n{(a * b + b) % 997};" for a in range(997) for b in range(2, 9))
    with layout._start() as process:
        process.stdin.write(f"digraph {{{tangle}}}".encode())
        process.stdin.close()
        until(lambda: psutil.Process(process.pid).cpu_times().user > 1)
        process.stdout.close()
        assert process.wait(60) == -signal.SIGIO


@pytest.fixture
def is_untouched(tmp_path, monkeypatch):
    """Whether no file came and went in the temporary folder, which a kill could have left there."""
    (tmp_path / f"torchinductor_{getpass.getuser()}").mkdir()  # torch's cache, which stays
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    os.utime(tmp_path, ns=(0, 0))
    return lambda: tmp_path.stat().st_mtime_ns == 0


@pytest.mark.parametrize(("dot", "status"), [(b"digraph {a -> b}", 0), (b"", 1)])
def test_a_layout_makes_no_temporary_file(dot, status, is_untouched):
    with layout._start() as process:
        process.communicate(dot)
    assert (process.returncode, is_untouched()) == (status, True)


def test_a_fork_server_makes_no_temporary_file(is_untouched):
    with contextlib.closing(start_fork_server(sys.executable, ["torch._dynamo"])) as server:
        until(lambda: not server.is_starting)
        with open(os.devnull) as no_job:
            fork = server.fork(no_job.fileno())  # which waits for the imports
        with fork.stdout, fork.stderr:
            fork.wait()
    assert is_untouched()


@pytest.mark.extended
def test_nothing_piles_up_in_200_runs(script, tmp_path, monkeypatch):
    """Most are of a script that imports no torch, which are as much work for the host."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    quick, me = script("import os\nprint(os.environ is None)"), psutil.Process()

    def run(number):
        if number % 50 == 0:
            assert jitviz.diagnose(torch.nn.ReLU(), torch.ones(1)).runs[0].calls
        elif number % 10 == 0:
            jitviz.investigate(quick).close()
        else:
            assert jitviz.replay(quick).runs[0].output == "False\n"

    def held():
        gc.collect()
        until(no_run_is_winding_up)
        return me.num_fds(), me.num_threads(), len(me.children()), os.listdir(tempfile.tempdir)

    run(0), run(10)
    before, objects = held(), len(gc.get_objects())
    for number in range(200):
        run(number)
    assert held() == before
    assert len(gc.get_objects()) - objects < 2000
    assert (spare.pid, jitviz.Workbench._open) == (None, [])


@pytest.mark.extended
def test_a_model_is_written_once_for_all_its_replays_and_goes_with_its_investigation(monkeypatch):
    written, save = [], live_saving.save_model
    monkeypatch.setattr(
        live_saving, "save_model", lambda m, path: written.append(path) or save(m, path)
    )
    bench = jitviz.investigate(torch.jit.script(torch.nn.Linear(1, 1)), torch.ones(1))
    for start in (bench._session.start, bench._session.diagnose):
        start(jitviz.Settings(optimize=False))
        bench._session.wait()
    kept = bench.investigation
    bench.close()
    del bench, start
    gc.collect()
    assert (len(kept.runs), list(map(os.path.exists, written))) == (3, [True])
    del kept
    gc.collect()
    assert not os.path.exists(written[0])


LOADING = """
    import http.client, os, subprocess, sys, time, torch
    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(
            torch.ones(8, 1), num_workers=1, multiprocessing_context=sys.argv[1]
        )
        batches = iter(loader)
        next(batches)
        detached = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
        daemon = subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True)
        http.client.HTTPConnection(sys.argv[2]).request("GET", f"/{detached.pid}/{int(daemon)}")
        time.sleep(600)
"""


@pytest.mark.parametrize(
    ("how", "start"), [(signal.SIGINT, "fork"), (signal.SIGKILL, "fork"), (signal.SIGKILL, "spawn")]
)
def test_a_killed_run_leaves_no_child_and_nothing_of_multiprocessing(how, start, script, tmp_path):
    semaphores = set(os.listdir("/dev/shm"))
    # tmp_path is too long for a socket.
    with tempfile.TemporaryDirectory() as temporary, counting_server() as (address, requests):
        command = [sys.executable, "-m", "jitviz", "replay", script(LOADING), "--", start, address]
        host = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": temporary})
        until(lambda: requests)
        assert list(Path(temporary).rglob("listener-*"))
        own = tuple(f"sem.{name}" for name in os.listdir(temporary))
        host.send_signal(how)
        host.wait()
        until(lambda: all(is_gone(int(pid)) for pid in requests[0].split("/")[1:]))

        def left():
            """Not what is named after the run of a test beside this one."""
            new = set(os.listdir("/dev/shm")) - semaphores
            return [name for name in new if name.startswith(own) or "jviz-" not in name]

        until(lambda: not os.listdir(temporary) and not left())
