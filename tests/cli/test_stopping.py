"""A command that is stopped keeps what it has, says that it is incomplete, and exits with 130."""

import functools
import json
import os
import pty
import signal
import subprocess
import sys

import pytest

import jitviz
from tests.support.files import counting_server, telling
from tests.support.scripts import SPIN
from tests.support.waiting import until

COMMAND = [sys.executable, "-m", "jitviz"]


def stuck(address):
    return f"{SPIN}{telling(address)}spin(torch.ones(1))"


def diagnosing(script, output, **streams):
    streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores SIGINT, and a child would inherit that.
    listening = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with counting_server() as (address, requests):
        path = script(stuck(address))
        command = [*COMMAND, "diagnose", path, "-o", output]
        host = subprocess.Popen(command, cwd=path.parent, preexec_fn=listening, **streams)
        until(lambda: requests)
    return host


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_report_and_the_file(how, script, tmp_path):
    host = diagnosing(script, "kept.jitviz")
    host.send_signal(how)
    if how == signal.SIGTERM:
        host.send_signal(how)  # as `timeout` does
    report, _ = host.communicate()
    assert host.returncode == 130
    assert "Incomplete" in report and "The run was stopped" in report
    assert "No findings" not in report
    kept = jitviz.load_investigation(tmp_path / "kept.jitviz")
    assert kept.runs[0].outcome == "stopped"
    assert "Incomplete" in str(kept) and "incomplete" in repr(kept)


def test_a_terminal_that_closes_leaves_the_file(script, tmp_path):
    window, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    host = diagnosing(script, "kept.md", **streams)
    os.close(terminal)
    os.close(window)
    host.send_signal(signal.SIGHUP)
    assert host.wait() == 130
    assert "Incomplete" in (tmp_path / "kept.md").read_text()


def test_a_healthy_run_that_the_time_limit_ends_is_complete_and_says_how_far(script):
    endless = script(SPIN + "import time\nwhile True: spin(-torch.ones(1)); time.sleep(0.01)")
    command = [*COMMAND, "diagnose", endless, "--timeout=2", "--json"]
    done = subprocess.run(command, capture_output=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["incomplete"]) == (0, [])
    assert "so jitviz looked at its first" in result["runs"][0]["notes"][0]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("/proc/kept.jitviz", "could not be written"),
        ("x" * 300 + ".md", "could not be written"),
        ("./", "already has README.md"),
    ],
    ids=["read-only", "too long", "taken"],
)
def test_an_output_that_cannot_be_written_costs_no_run(output, words, script, tmp_path):
    (tmp_path / "README.md").touch()
    with counting_server() as (address, requests):
        command = [*COMMAND, "diagnose", script(stuck(address)), "-o", output]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert requests == []
