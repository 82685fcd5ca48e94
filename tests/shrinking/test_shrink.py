"""`shrink` from end to end. Each result is run again in plain Python."""

import json
import re
import signal
import subprocess
import sys

import pytest

import jitviz
from jitviz import JitvizError
from jitviz.experiments.confined_runs import ConfinedRuns
from tests.support.long_script import long_script

CRASH = """
    import torch
    from torch import nn

    def align(clip):
        hop = clip.size(0) // 8
        return clip[clip.size(0) % hop :]

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 3)

        def forward(self, clip):
            return self.head(align(clip)).mean(0)

    model = torch.jit.script(Tagger())
    for frames in (32, 5):
        print(model(torch.ones(frames, 4)))
    """
LAYERS = """
    from torch import nn

    class Limiter(nn.Module):
        def forward(self, x):
            if x.max() > 20:
                return x / 2
            return x

    def make():
        return nn.Sequential(Limiter(), nn.Linear(3, 3), nn.Flatten())
    """


def plain(path):
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=path.parent)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere") / "small.py"


@pytest.mark.extended
def test_a_crash_is_lifted_out_of_its_model(script, output, command):
    path = script(CRASH)
    before = path.read_text()
    status, out, _ = command("shrink", path, "-o", output, "--json")
    done = json.loads(out)
    assert (status, done["verified"], done["rule"]) == (0, True, "crash")
    assert done["source"] == output.read_text() and done["lines_after"] <= 12
    assert "Tagger" not in done["source"] and path.read_text() == before
    assert plain(output)[0] == -8


@pytest.mark.extended
def test_a_wrong_result_becomes_one_file_with_an_assertion_and_no_data(script, output, tmp_path):
    import torch

    torch.save(torch.tensor([[1.2345, 67.891, 3.0]]), tmp_path / "private.pt")
    script(LAYERS, "layers.py")
    source = f"""
        import torch
        import layers

        model = torch.jit.trace(layers.make(), torch.rand(1, 3))
        model(torch.load({str(tmp_path / "private.pt")!r}))
        """
    done = jitviz.shrink(script(source), output)
    assert (done.verified, done.rule, done.remarks) == (True, "differs-from-eager", ())
    assert not re.search("layers|private|67.8|Flatten", done.source)
    assert "AssertionError: Tensor-likes are not close" in plain(output)[2]


@pytest.mark.extended
def test_a_hang_keeps_its_loop_whole(script, output):
    source = """
        import torch

        @torch.jit.script
        def settle(x):
            while x.max() > 1:
                x = x.abs()
            return x

        print(settle(torch.full((3,), 4.0)).tolist())
        """
    done = jitviz.shrink(script(source), output, timeout=1)
    assert done.verified and "x = x.abs()" in done.source and "print" not in done.source


@pytest.mark.extended
@pytest.mark.new_processes  # whose own fork server has Dynamo imported
def test_recompiles_print_their_times(script, output):
    source = """
        import torch

        model = torch.compile(torch.sin, backend="eager", dynamic=False)
        for size in range(4):
            print(model(torch.ones(size)))
        """
    done = jitviz.shrink(script(source), output, "recompilation")
    assert done.verified and "backend='eager'" in done.source
    assert len(re.findall(r"^\d\.\d+ s$", plain(output)[1], re.MULTILINE)) >= 3


@pytest.mark.extended
def test_a_lost_change_of_folder_deletes_nothing_beside_the_script(script, output, tmp_path):
    precious = script("as it was", "cache.txt")
    source = f"""
        import os
        import tempfile
        import torch

        folder = {str(tmp_path)!r}
        folder = tempfile.mkdtemp()
        open(os.path.join(folder, "cache.txt"), "w").close()
        os.remove(os.path.join(folder, "cache.txt"))
        os.rmdir(folder)
        torch.jit.trace(torch.tanh, (torch.ones(len(folder) * 0 + 1), None))
        """
    assert jitviz.shrink(script(source), output).verified
    assert precious.read_text() == "as it was"


@pytest.mark.extended
def test_stop_keeps_the_best_so_far(script, output, monkeypatch):
    run = ConfinedRuns.run

    def interrupted(self, text, doing, **changes):
        if "Tagger" not in text and "lines" in doing and self.count > 7:
            raise jitviz.experiments.steps.Stopped
        return run(self, text, doing, **changes)

    monkeypatch.setattr(ConfinedRuns, "run", interrupted)
    done = jitviz.shrink(script(CRASH), output)
    assert not done.verified and done.lines_after < done.lines_before
    assert "It ended early" in str(done)


@pytest.mark.extended
def test_the_time_budget_ends_the_search(script, output):
    with pytest.raises(JitvizError, match=r"before the fault was confirmed.*--time-budget"):
        jitviz.shrink(script(CRASH), output, time_budget=0.001)
    assert not output.exists()


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_the_search_in_a_long_script(number, script, output):
    """How soon is a goal of benchmarks/shrinking.py."""
    code = (
        "import os, jitviz.cli.main as cli, jitviz.shrinking.lifting as lifting\n"
        "lifted = lifting.lifted\n"
        f"lifting.lifted = lambda *given: os.kill(os.getpid(), {int(number)}) or lifted(*given)\n"
        "cli.main()"
    )
    words = "shrink", script(long_script(3000)), "-o", output, "--json"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verified"]) == (130, False) and result["trials"] <= 5
    assert plain(output)[0] == -signal.SIGFPE


@pytest.mark.extended
def test_a_fault_that_comes_and_goes_is_named_as_that(script, output, tmp_path):
    source = f"""
        import pathlib
        import torch

        marker = pathlib.Path({str(tmp_path / "marker")!r})
        torch.jit.script(torch.nn.Linear(2, 2))(torch.ones(2 if marker.exists() else 3))
        """
    run = ConfinedRuns.run

    def later(self, text, doing, **changes):
        if self.count == 2:
            (tmp_path / "marker").touch()
        return run(self, text, doing, **changes)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ConfinedRuns, "run", later)
        with pytest.raises(JitvizError, match="comes and goes"):
            jitviz.shrink(script(source), output)
    assert not output.exists()


@pytest.mark.parametrize(
    ("source", "name", "keywords", "said"),
    [
        ("import torch", "a.py", {}, "has no fault"),
        (CRASH, "a.py", {"rule": "hang"}, "has no hang. It has crash"),
        (CRASH, "a.py", {"rule": "crush"}, "no rule 'crush'"),
        (CRASH, "a.py", {"time_budget": 0}, "above 0"),
        (CRASH, "a.txt", {}, "must end in .py"),
        (CRASH, "script.py", {}, "script.py"),
        ("import torch\nraise SystemExit(2)", "a.py", {}, "before it compiles anything"),
        ("def (", "a.py", {}, "line 1|not valid Python"),
    ],
    ids=["healthy", "other rule", "no rule", "budget", "ending", "itself", "usage", "syntax"],
)
def test_what_cannot_be_shrunk_is_refused(source, name, keywords, said, script, tmp_path):
    path = script(source)
    before = path.read_text()
    with pytest.raises(JitvizError, match=said):
        jitviz.shrink(path, tmp_path / name, **keywords)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], before)


@pytest.mark.extended
def test_a_module_that_the_run_never_reached_is_not_replaced(script):
    report = script("TITLE = 'mine'", "report.py")
    with pytest.raises(JitvizError, match="The script uses"):
        jitviz.shrink(script(CRASH + "import report"), report)
    assert report.read_text() == "TITLE = 'mine'"


@pytest.mark.extended
def test_the_assertion_fails_for_the_trace_and_not_for_a_changed_input(script, output, monkeypatch):
    monkeypatch.setattr("jitviz.shrinking.cuts.PASSES", ())  # a cut would drop the change
    source = """
        import torch

        def mean(x):
            x.add_(1)
            return x / len(x)

        model = torch.jit.trace(mean, torch.ones(3), check_trace=False)
        model(torch.ones(5))
        """
    done = jitviz.shrink(script(source), output)
    assert done.verified and "assert_close(model(copy.deepcopy(x)), mean(" in done.source


@pytest.mark.extended
def test_an_error_keeps_its_cause_and_still_works_in_eager_mode(script, output):
    source = """
        import torch

        class Encoder(torch.nn.Module):
            def forward(self, x):
                return x + 1

            @torch.jit.export
            def embed(self, x):
                return x * 2

        model = torch.jit.script(Encoder().eval())
        model = torch.jit.freeze(model)
        print(model.embed(torch.ones(2)))
        """
    done = jitviz.shrink(script(source), output)
    assert done.verified and "def embed" in done.source and "freeze" in done.source
