"""Trials are forks of a process that has imported torch, held to all that any run is."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

import jitviz
from jitviz import Finding, Settings
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Step, trial
from jitviz.runner.job import Options
from jitviz.runner.spare import spare
from jitviz.runner.spec import RunSpec
from jitviz.subjects.replayable import Script
from tests.support.leftovers import is_gone
from tests.support.rules import replace_find
from tests.support.scripts import SPIN
from tests.support.waiting import no_run_is_winding_up, until

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="trials fork only on Linux"),
    pytest.mark.new_processes,
]


def servers():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if not is_gone(child.pid) and "--fork-server" in child.cmdline():
                found.append(child)
    return found


def trials_of(subjects, options=None, between=lambda: None):
    def experiment(ledger):
        yield Step(Settings(), RunSpec(), precedes_trials=True)
        runs = []
        for subject in subjects:
            between()
            runs.append((yield Step(Settings(), RunSpec(is_trial=True), subject=Script(subject))))
        return runs

    first = subjects[0].with_name("first.py")
    first.write_text("import torch")
    before = servers()
    runs = Session(Script(first), options or Options.checked()).complete(
        experiment, lambda *_: None
    )
    assert servers() == before
    return runs


@pytest.mark.extended
def test_a_fork_ends_is_limited_and_is_cleaned_up_as_any_run(script):
    detaching = (
        "import subprocess\nprint(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)"
    )
    endings = {
        "finished": "torch.mark = 1\nspin(-torch.ones(1))",
        "raised": "torch.mark",
        "crashed": "import os; os.abort()",
        "out-of-memory": "kept = [torch.ones(2**26) for _ in range(99)]",
        "timed-out": f"{detaching}\nspin(torch.ones(1))",
    }
    subjects = [script(SPIN + code, f"{name}.py") for name, code in endings.items()]
    runs = trials_of(subjects, Options.checked(timeout=3, max_memory="600M"))
    assert [(run.outcome, run.setup.was_forked) for run in runs] == [
        (each, True) for each in endings
    ]
    assert (len(runs[0].calls), runs[1].failure.type) == (6, "AttributeError")
    assert (runs[2].exit, str(runs[4].stack[0])) == ("SIGABRT", "timed-out.py:11")
    until(lambda: is_gone(int(runs[4].output.split()[-1])))


def test_a_fork_reads_its_own_memory(script):
    growing = "x = -torch.ones(1)\nspin(x)\nkept = torch.ones(2**25)\nspin(x.double())"
    (run,) = trials_of([script(SPIN + growing)])
    assert run.setup.was_forked
    assert run.calls[1].memory - run.calls[0].memory > 100 * 2**20


def test_a_script_that_acts_before_its_import_gets_a_new_process(script):
    source = "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch"
    (run,) = trials_of([script(source)])
    assert (run.setup.was_forked, run.environment["threads"]) == (False, "1")


def test_a_server_that_died_costs_no_run(script):
    known = servers()

    def kill_it():
        (server,) = (each for each in servers() if each not in known)
        os.kill(server.pid, signal.SIGKILL)
        until(lambda: is_gone(server.pid))

    (run,) = trials_of([script("import torch")], between=kill_it)
    assert (run.outcome, run.setup.was_forked) == ("finished", False)


def test_a_trial_that_fails_only_in_a_fork_is_made_again(script):
    subject = script(
        "import sys, torch\nassert '--fork-server' not in open('/proc/self/cmdline').read()"
    )

    def experiment(ledger):
        yield Step(Settings(), RunSpec(), precedes_trials=True)
        return (yield from trial(Step(Settings(), RunSpec()), "finished", lambda run: False))

    run = Session(Script(subject), Options.checked()).complete(experiment, lambda *_: None)
    assert (run.outcome, run.setup.was_forked) == ("finished", False)


@pytest.mark.extended
def test_only_a_new_process_is_reported_or_verifies(script, monkeypatch):
    def title(run):
        return run.patch and run.patch.title

    def find(case):
        if title(case.run) != "threads=2":
            first, *others = (case.with_settings(threads=count) for count in (1, 2, 3))
            yield Finding(severity="error", message="", settings=first, alternatives=tuple(others))

    replace_find(monkeypatch, "crash", find)
    investigation = jitviz.diagnose(script(SPIN + "spin(-torch.ones(1))"))
    assert [(run.purpose, title(run), run.setup.was_forked) for run in investigation.runs] == [
        ("replay", None, False),
        ("comparison", None, True),
        ("remedy", "threads=1", False),
        ("remedy", "threads=2", False),
        ("remedy", "threads=3", True),
    ]
    assert investigation.findings[0].verified


@pytest.mark.parametrize("stops", [False, True])
def test_a_run_with_a_spare_has_no_server_beside_it_and_its_trials_wait_for_one(script, stops):
    known = servers()

    def experiment(ledger):
        yield Step(Settings(), RunSpec(), precedes_trials=True)
        return (yield Step(Settings(), RunSpec(is_trial=True)))

    subject, launches = Script(script("import torch")), []
    launch = subject.launch
    subject.launch = lambda *arguments: launches.append(arguments) or launch(*arguments)
    session = Session(subject, Options.checked())
    until(no_run_is_winding_up)  # an earlier test's would discard the spare
    spare.prepare(sys.executable)
    session.begin(experiment)
    assert servers() == known
    until(lambda: session.advance() or servers() != known)
    assert session.record.runs[-1].outcome == "running"  # or the verdict would read as final
    if stops:
        session.stop()
    session.wait()
    assert session.result is None if stops else session.result.setup.was_forked
    assert len(launches) == 2  # one may run the user's model
    assert servers() == known


def test_a_server_from_another_folder_forks_no_trial(script, tmp_path, monkeypatch):
    (run,) = trials_of([script("import torch")], between=lambda: monkeypatch.chdir(tmp_path))
    assert (run.outcome, run.setup.was_forked) == ("finished", False)
