"""The real uv, against an index of our own."""

import os
import pty
import subprocess
import sys

import psutil
import pytest

import jitviz
from jitviz import JitvizError
from jitviz.environments import cache
from jitviz.environments.installation import Installation, downloads_in
from jitviz.environments.pins import pin_for
from jitviz.runner.job import Options
from tests.support.index import VERSION
from tests.support.waiting import until

PIN = pin_for(VERSION, None)
REPLAY = [sys.executable, "-m", "jitviz", "replay", "gallery:second-call-stall", "--torch", VERSION]


def installed(pin=PIN):
    installation = Installation(pin)
    assert installation.wait(120)
    return installation


def test_nothing_is_fetched_without_a_yes(index):
    with pytest.raises(JitvizError, match=r"large download.*yes=True"):
        jitviz.replay("gallery:second-call-stall", torch_version=VERSION)
    with pytest.raises(JitvizError, match=f"torch 1.0.1 and torch {VERSION} needs"):
        jitviz.compare_versions("gallery:second-call-stall", ["installed", VERSION, "1.0.1"])
    done = subprocess.run(REPLAY, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, "--yes" in done.stderr) == (2, True)
    assert not index.was_asked.is_set() and cache.environments() == []


@pytest.mark.parametrize(("answer", "is_installed"), [(b"n\n", False), (b"y\n", True)])
def test_a_terminal_is_asked(index, answer, is_installed):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    subprocess.run(REPLAY, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL, timeout=120)
    assert b"large download" in os.read(ours, 2**16)
    assert cache.is_missing(PIN) != is_installed
    os.close(ours), os.close(theirs)


def test_it_is_kept_listed_and_cleared(index):
    assert installed().error is None
    index.was_asked.clear()
    with pytest.raises(JitvizError, match="a stand-in"):  # so the worker ran in it
        jitviz.replay("gallery:second-call-stall", torch_version=VERSION)
    (environment,) = cache.environments()
    assert environment.holds.startswith(f"torch {VERSION}; Python 3.") and environment.size > 0
    assert not index.was_asked.is_set()
    stranger = cache.cache_folder() / "torch-2.1-20240115"
    stranger.mkdir()
    with pytest.raises(JitvizError, match=r"has no '1\.2\.0'"):
        cache.clear(["1.2"])
    assert cache.clear([VERSION.removesuffix(".0")]) == [environment]
    assert cache.clear() == [] and stranger.exists()


def test_a_second_installation_waits_and_takes_over_from_one_that_is_stopped(index):
    index.answers.clear()
    first = Installation(PIN)
    assert index.was_asked.wait(60)
    second = Installation(PIN)
    until(lambda: "waiting for another" in second.progress)
    with pytest.raises(JitvizError, match="being installed"):
        cache.clear()
    first.stop()
    assert first.wait(60) and cache.is_missing(PIN)
    index.answers.set()
    assert second.wait(120) and (first.error, second.error) == (None, None)
    assert not cache.is_missing(PIN)


def test_a_killed_installation_leaves_no_uv_and_is_made_good(index):
    index.answers.clear()
    with subprocess.Popen([*REPLAY, "--yes"], stderr=subprocess.DEVNULL) as host:
        assert index.was_asked.wait(60)
        children = psutil.Process(host.pid).children()
        host.kill()
    assert children
    until(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children))
    assert [each.holds for each in cache.environments()] == ["unfinished"]
    index.answers.set()
    assert installed().error is None and not cache.is_missing(PIN)


@pytest.mark.parametrize("version", ["2.98.0", "2.97.0"], ids=["another platform", "no such"])
def test_no_wheel_is_one_clear_message(index, version):
    message = str(installed(pin_for(version, None)).error)
    assert message.startswith(f"torch {version} was not installed: there is no wheel of it for")
    assert "\n" not in message and cache.environments() == []


def test_a_release_that_cannot_be_had_does_not_cost_the_others(index, script):
    investigation = jitviz.compare_versions(script("import torch"), ["installed", "2.98"], yes=True)
    assert [run.outcome for run in investigation.runs] == ["finished", "stopped"]
    assert "torch 2.98.0 was not run" in str(investigation) and "alike" not in str(investigation)
    with pytest.raises(JitvizError, match="no wheel"):
        jitviz.compare_versions(script("import torch"), ["2.97", "2.98"], yes=True)


def test_agreeing_to_one_download_is_not_agreeing_to_another(index):
    agreed = Options.checked().agreeing_to((PIN.name,))
    with pytest.raises(JitvizError, match=r"on torch 2\.98\.0 needs"):
        cache.ask_before_downloading([PIN, pin_for("2.98", None)], agreed.agreed, False)


def test_no_network_is_one_clear_message(index):
    index.shutdown()
    index.socket.close()
    message = str(installed().error)
    assert "could not be downloaded. Check the network" in message and "\n" not in message


def test_progress_names_what_is_still_coming():
    log = (
        "Resolved 9\nDownloading torch (740.4MiB)\nDownloading numpy (17.4MiB)\n Downloaded numpy\n"
    )
    assert downloads_in(log) == {"torch": "740.4MiB"}
