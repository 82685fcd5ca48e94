"""A cut-down script does no harm outside its folder, and one that would is known."""

import os
import textwrap

import pytest

from jitviz.experiments.confined_runs import ConfinedRuns, harmed_by
from jitviz.experiments.session import Session
from jitviz.rules.registry import rule_named
from jitviz.runner.job import Options
from jitviz.subjects.replayable import Script

OPENING = "import os, pathlib, shutil, sqlite3, subprocess, sys, tempfile, torch\n"


def tried(path, code):
    """As a trial of the script at `path`. PRECIOUS is a file beside that."""
    runs = ConfinedRuns(rule_named("exception"), Options.checked(), False)
    text = f"{OPENING}PRECIOUS = {str(path.with_name('precious.txt'))!r}\n{textwrap.dedent(code)}"
    session = Session(Script(path), Options.checked())
    return session.complete(lambda ledger: runs.run(text, ""), lambda record, doing: None)


@pytest.mark.parametrize(
    "code",
    [
        "os.remove(PRECIOUS)",
        "open(PRECIOUS, 'w')",
        "pathlib.Path(PRECIOUS).open('a').write('more')",
        "os.truncate(PRECIOUS, 0)",
        "os.rename(PRECIOUS, 'mine')",
        "open('new', 'w').close(); os.replace('new', PRECIOUS)",
        "shutil.rmtree(os.path.dirname(PRECIOUS))",
        "os.chdir(os.path.dirname(PRECIOUS)); os.remove('precious.txt')",
        "os.symlink(PRECIOUS, 'link'); open('link', 'w')",
        "os.link(PRECIOUS, 'link'); open('link', 'w'); os.remove(PRECIOUS)",
        "os.open('precious.txt', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(PRECIOUS[:-12], 0))",
        "torch.save(torch.ones(1), PRECIOUS)",
        "torch.jit.script(torch.nn.ReLU()).save(PRECIOUS)",
        "sqlite3.connect(PRECIOUS + '.db').execute('create table a (b)'); os.remove(PRECIOUS)",
        "subprocess.run(['rm', PRECIOUS])",
        "os.system(f'rm {PRECIOUS}')",
    ],
)
def test_a_trial_cannot_delete_or_overwrite_a_file_beside_the_script(code, script, tmp_path):
    path, precious = script("import torch"), script("as it was", "precious.txt")
    assert str(precious) in harmed_by(tried(path, code))
    assert precious.read_text() == "as it was"
    assert sorted(tmp_path.iterdir()) == [precious, path]


def test_it_may_read_and_use_its_own_folders_and_programs(script):
    script("as it was", "precious.txt")
    code = """
        os.makedirs("runs/first")
        shutil.copy(PRECIOUS, "runs/first")
        shutil.rmtree("runs")
        with tempfile.TemporaryDirectory() as folder:
            torch.save(torch.ones(1), folder + "/a.pt")
        subprocess.run(["true"])
        """
    run = tried(script("import torch"), code)
    assert (run.outcome, harmed_by(run)) == ("finished", set())


def test_a_temporary_folder_that_it_leaves_is_removed(script):
    run = tried(script("import torch"), "print(tempfile.mkdtemp())")
    assert run.output.startswith("/") and not os.path.exists(run.output.strip())
