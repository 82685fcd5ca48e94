"""A script that would train for hours has a complete result for its first calls."""

import os
import subprocess
import sys

import pytest

import jitviz
from jitviz import JitvizError

pytestmark = pytest.mark.usefixtures("work")

ENDLESS = """
    import time, torch

    @torch.jit.script
    def rescale(x, factor):
        return x * factor

    for step in range(STEPS):
        rescale(torch.ones(3), 0.5)
        time.sleep(PAUSE)
"""


def endless(pause=0, steps=10**9, is_healthy=False):
    source = ENDLESS.replace("PAUSE", str(pause)).replace("STEPS", str(steps))
    return source.replace("factor):", "factor: float):") if is_healthy else source


def own_calls(run):
    return sum(call.origin == "script" for call in run.calls)


def test_max_calls_gives_a_complete_result_that_is_compared(script, command):
    status, report, _ = command("diagnose", script(endless(is_healthy=True)), "--max-calls", 25)
    assert status == 0
    assert "first 25 compiled calls" in report and "eager's outputs" in report


@pytest.mark.parametrize(
    ("keywords", "pause"),
    [({"max_calls": 30}, 0.02), ({"timeout": 1}, 0.02), ({"timeout": 3}, 0.2)],
)
def test_a_patch_is_verified_on_that_stretch(keywords, pause, script):
    """With slow steps the limit falls between two calls, also in the run with nothing compiled."""
    found = jitviz.fix(script(endless(pause)), **keywords, fail_on="warning")
    assert "factor: float" in found.patch and found.remedies[0].outputs == "equal to eager"
    (count,) = {own_calls(run) for run in found.runs if run.patch and not run.failure}
    assert count == keywords.get("max_calls", count) and count >= 10


@pytest.mark.extended
def test_a_stretch_that_took_a_longer_limit_gets_room_in_its_reruns(script):
    """Only the patch's run, which has three times the limit, makes enough calls to show a pace."""
    found = jitviz.fix(script(endless(1)), timeout=1.5)
    patched = [run for run in found.runs if run.patch and not run.failure]
    assert {(run.outcome, own_calls(run)) for run in patched} == {
        ("finished", own_calls(patched[0]))
    }
    assert patched[-1].setup.timeout > 2 * patched[0].setup.timeout


def test_our_own_calls_of_the_original_do_not_count_against_the_time_limit(script):
    source = """
        import time, torch

        @torch.jit.script
        def rescale(x, factor):
            if not torch.jit.is_scripting():
                time.sleep(0.2)
            return x * factor

        rescale(torch.ones(3), 0.5)
    """
    assert jitviz.fix(script(source), timeout=2.5).status == "fixed"


def test_progress_at_the_time_limit_is_no_hang(script):
    found = jitviz.diagnose(script(endless(0.15, is_healthy=True)), timeout=1, fail_on="note")
    first, comparison = found.runs
    assert first.outcome == "finished" and own_calls(first) == own_calls(comparison)
    assert f"looked at its first {own_calls(first)} compiled calls" in " ".join(str(found).split())


def test_a_comparison_ends_once_the_calls_show_nothing_new(script):
    source = (
        endless(steps=3000, is_healthy=True) + "        if step == 500: rescale(torch.ones(7), 2.0)"
    )
    first, comparison = jitviz.diagnose(script(source)).runs
    assert own_calls(first) == 3001 and 502 <= own_calls(comparison) < 600
    assert 502 in [each.index for each in comparison.comparisons]


@pytest.mark.parametrize("given", [0, -1, 2.5, "3"])
def test_max_calls_is_a_count(given, script):
    with pytest.raises(JitvizError, match="max_calls must be a whole number"):
        jitviz.replay(script("import torch"), max_calls=given)


@pytest.mark.extended
def test_a_recompiling_training_loop_is_fixed_and_its_checkpoint_stays(script, work):
    (work / "checkpoint.pt").write_text("the user's")
    source = """
        import torch

        class Warming(torch.nn.Linear):
            steps = 0

            def forward(self, x):
                self.steps += 1
                return super().forward(x) * min(1.0, self.steps / 500)

        model = Warming(4, 1)
        fast = torch.compile(model, backend="eager")
        while True:
            fast(torch.randn(2, 4)).sum().backward()
            torch.save(model.state_dict(), "checkpoint.pt")
    """
    found = jitviz.fix(script(source), max_calls=40)
    assert found.patch and "self.steps" in found.findings[0].message
    assert (work / "checkpoint.pt").read_text() == "the user's"


LOOPS_OVER_STDIN = """
    import sys, torch

    @torch.jit.script
    def rescale(x, factor):
        return x * factor

    lines = sys.stdin.readlines()
    for line in lines[:3]:
        rescale(torch.ones(3), float(line))
    assert len(lines) in (0, 50_000)
"""


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_every_run_gets_what_is_piped_in(kind, script, command, monkeypatch, work):
    (work / "numbers").write_text("0.5\n" * 50_000)
    with (
        subprocess.Popen(["cat", "numbers"], stdout=subprocess.PIPE) as cat,
        open("numbers") as file,
    ):
        monkeypatch.setattr(sys, "stdin", cat.stdout if kind == "pipe" else file)
        status, patch, report = command("fix", script(LOOPS_OVER_STDIN))
    assert status == 0 and "factor: float" in patch and "outputs in 3 calls" in report


def test_a_pipe_that_the_script_does_not_read_is_left_alone(script, command, monkeypatch):
    reader, writer = os.pipe()
    os.write(writer, b"next.py\n")
    with open(reader, "rb", buffering=0) as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert command("replay", script(endless(steps=3, is_healthy=True)))[0] == 0
        os.close(writer)
        assert piped.read() == b"next.py\n"
