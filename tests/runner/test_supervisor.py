"""Each way that a run can end, and what is kept of it."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

import jitviz
from jitviz import JitvizError, Settings
from jitviz.runner import supervisor as supervisor_module
from jitviz.runner.job import Job, Options
from jitviz.runner.spare import spare
from jitviz.runner.supervisor import Supervisor
from jitviz.subjects.replayable import Script
from tests.support.files import counting_server, telling
from tests.support.leftovers import is_gone
from tests.support.waiting import until

MODEL = """\
import os, sys, torch

@torch.jit.script
def work(x, mode: str):
    kept = [x]
    while mode == "spin":
        x = x.abs()
    while mode == "grow":
        kept.append(torch.ones(1000, 1000))
    if mode == "divide":
        x = x + 1 % (x.size(0) - 2)
    if mode == "raise":
        x = x.view(7)
    return x + len(kept)

work(torch.ones(2), "once")
print("pid", os.getpid())
"""


def supervised(path, **options):
    job = Job(Script(path).launch(Settings()), Settings(), Options.checked(**options))
    return Supervisor(job)


@pytest.mark.parametrize(
    ("mode", "options", "outcome", "rule", "line"),
    [
        ("spin", {"timeout": 2}, "timed-out", "hang", 18),
        ("grow", {"max_memory": "1200M"}, "out-of-memory", "crash", 18),
        ("divide", {}, "crashed", "crash", 18),
        ("raise", {}, "raised", "exception", 13),
    ],
)
def test_a_bad_end_keeps_the_run_so_far(script, mode, options, outcome, rule, line):
    investigation = jitviz.replay(script(f'{MODEL}work(torch.ones(2), "{mode}")'), **options)
    (run,) = investigation.runs
    assert run.outcome == outcome
    assert [(call.index, call.returned) for call in run.calls] == [(1, True), (2, False)]
    assert run.calls[1].finished == (outcome == "raised")
    assert [graph.name for graph in run.graphs.values()] == ["work"]
    (finding,) = [each for each in investigation.findings if each.rule == rule]
    assert (finding.location, finding.calls) == (f"script.py:{line}", (("work", 2),))
    until(lambda: is_gone(int(run.output.split()[1])))


def test_a_running_call_grows_and_stop_keeps_it(script):
    supervisor = supervised(script(f'{MODEL}work(torch.ones(2), "spin")'))
    until(lambda: len(supervisor.snapshot().calls) == 2)
    before = supervisor.snapshot()
    assert (before.outcome, before.calls[1].finished) == ("running", False)
    until(lambda: supervisor.snapshot().calls[1].seconds > before.calls[1].seconds + 0.05)
    supervisor.stop()
    assert supervisor.wait(30)
    run = supervisor.snapshot()
    assert (run.outcome, run.unfinished.index, len(run.graphs)) == ("stopped", 2, 1)


@pytest.mark.parametrize(
    ("ending", "outcome", "exit"),
    [
        ("sys.exit()", "finished", ""),
        ("sys.exit('no good')", "raised", ""),
        ("os._exit(3)", "crashed", "exit status 3"),
        ("os.abort()", "crashed", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "crashed", "SIGKILL"),
        ("import ctypes; ctypes.string_at(0)", "crashed", "SIGSEGV"),
        ("input()", "raised", ""),
        ("assert sys.stdin.read() == ''", "finished", ""),
    ],
)
def test_a_script_that_ends_itself(script, ending, outcome, exit):
    (run,) = jitviz.replay(script(MODEL + ending), repeat=0).runs
    assert (run.outcome, run.exit, len(run.calls)) == (outcome, exit, 1)
    assert [graph.name for graph in run.graphs.values()] == ["work"]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_do_not_outlive_a_crash(script, start):
    path = script(f"""
        import multiprocessing, os, torch
        if __name__ == "__main__":
            model = torch.jit.script(torch.nn.ReLU())
            loader = torch.utils.data.DataLoader(
                torch.ones(4, 1), num_workers=2, persistent_workers=True,
                multiprocessing_context={start!r},
            )
            for batch in loader:
                model(batch)
            print("children", *(each.pid for each in multiprocessing.active_children()))
            os.abort()
    """)
    (run,) = jitviz.replay(path).runs
    assert (run.exit, len(run.calls)) == ("SIGABRT", 4)
    children = re.search(r"children (\d+) (\d+)", run.output).groups()
    until(lambda: all(is_gone(int(pid)) for pid in children))


def test_a_run_is_ended_at_the_limit_on_calls(script, monkeypatch):
    monkeypatch.setattr(supervisor_module, "MAX_CALLS", 500)
    endless = jitviz.replay(script(MODEL + "while True: work(torch.ones(2), 'once')"))
    (run,) = endless.runs
    assert (run.outcome, len(run.calls), endless.findings) == ("stopped", 500, ())
    assert "records up to 500 calls" in run.notes[0]


def test_a_flood_of_output_keeps_its_start_and_end(script):
    flood = "print('first')\nfor _ in range(20_000): print('x' * 999)\nprint('last')\n"
    (run,) = jitviz.replay(script("import os; os.environ\n" + flood)).runs
    assert (run.output[:6], run.output[-5:]) == ("first\n", "last\n")
    assert len(run.output) < 300_000
    assert "left out" in run.output


def test_threads_and_forks_do_not_garble_the_record(script):
    path = script(
        MODEL
        + "import threading\n"
        + "def many():\n    for _ in range(50): work(torch.ones(2), 'once')\n"
        + "if not os.fork():\n    work(torch.ones(2), 'once'); sys.exit(1)\n"
        + "os.wait()\n"
        + "for _ in range(4): threading.Thread(target=many).start()\n"
    )
    (run,) = jitviz.replay(path, repeat=0).runs
    assert run.outcome == "finished"
    assert sorted(call.index for call in run.calls) == list(range(1, 202))


def test_a_short_script_is_topped_up_silently_to_show_its_steady_time(script):
    path = script("""
        import torch, warnings
        warnings.simplefilter("ignore")

        @torch.jit.script
        def noisy(x):
            print("called")
            return x

        with torch.no_grad():
            noisy(torch.ones(1))
    """)
    (run,) = jitviz.replay(path).runs
    assert [call.origin for call in run.calls][:6] == ["script", *["repeat"] * 5]
    assert ({call.grad for call in run.calls}, run.output) == ({"no_grad"}, "called\n")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread in the worker does this")
def test_a_stuck_worker_does_not_outlive_a_killed_host(script):
    with counting_server() as (address, requests):
        holds_the_gil = "os.environ\nre.match('(a*)*b', 'a' * 99)"
        stuck = script(f"import os, re\n{telling(address, 'os.getpid()')}{holds_the_gil}")
        code = f"import jitviz; jitviz.replay({str(stuck)!r})"
        host = subprocess.Popen([sys.executable, "-c", code])
        until(lambda: requests)
    time.sleep(0.2)
    os.kill(host.pid, signal.SIGKILL)
    host.wait()
    until(lambda: is_gone(int(requests[0][1:])))


def test_the_spare_is_used_once_and_freed_on_closing(script):
    bench = jitviz.investigate(script(MODEL))
    until(lambda: spare.pid)
    waiting = spare.pid
    (run,) = jitviz.replay(script(MODEL)).runs
    assert f"pid {waiting}" in run.output
    until(lambda: spare.pid not in (None, waiting))
    following = spare.pid
    bench.close()
    assert spare.pid is None
    assert is_gone(following)


def test_a_python_that_will_not_do_is_refused(script, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    for python, message in [
        (tmp_path / "bare/bin/python", "cannot import torch"),
        ("false", "could not run jitviz's worker"),
        (tmp_path / "missing", "There is no Python"),
    ]:
        with pytest.raises(JitvizError, match=message):
            jitviz.replay(script(MODEL), python=python)


def test_a_detached_child_does_not_outlive_the_run(script):
    detach = (
        "import subprocess\nprint(subprocess.Popen(['sleep', '60'], start_new_session=True).pid)"
    )
    (run,) = jitviz.replay(script(MODEL + detach)).runs
    until(lambda: is_gone(int(run.output.split()[-1])), patience=20)
