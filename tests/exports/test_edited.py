"""An export shows each run with the text that it ran, and is about the run that was meant."""

import dataclasses
import html
import io
import re
import zipfile

import pytest

import jitviz
from jitviz.record.run import Failure
from jitviz.record.shrunk import Shrunk
from jitviz.widgets.making import minimal_download
from jitviz.widgets.sharing import download_of
from tests.exports.test_patched import investigation_of
from tests.record.patched import cured
from tests.support import made_up
from tests.support.saved import all_bytes, exported, members_of, press

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKEN = "hf_" + "aB3" * 11
OLD = f"import torch, helper\nkey = '{TOKEN}'\nhelper.check('old script')\n"
NEW = "import torch, helper\nhelper.check('new script')\n"


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """A run that raises, and one that passes after both files were edited."""
    folder = tmp_path_factory.mktemp("edited")
    script, helper = folder / "main.py", folder / "helper.py"
    script.write_text(OLD)
    helper.write_text("def check(word):\n    raise ValueError(word)\n")
    bench = jitviz.investigate(script)
    script.write_text(NEW)
    helper.write_text("def check(word):\n    return 'new helper'\n")
    press(bench, "run")
    helper.write_text("NEVER_RUN = 1\n")
    bench.close()
    assert [run.outcome for run in bench.investigation.runs] == ["raised", "finished"]
    return bench.investigation


def test_the_page_has_each_text_under_its_own_run(edited):
    page = html.unescape(exported(edited, ".html").decode())
    texts = re.findall(r'(?s)<details data-runs="(.*?)">.*?<pre>(.*?)</pre>', page)
    old, new = ("".join(text for runs, text in texts if runs == at) for at in "01")
    assert "old script" in old and "raise ValueError" in old and "new" not in old
    assert "new script" in new and "new helper" in new and "old" not in new


@pytest.mark.parametrize("format", [".md", ".py", ".ipynb"])
def test_an_export_of_one_run_has_that_runs_text(edited, format):
    first, last = (exported(edited, format, run=run).decode() for run in (0, None))
    assert "check('old script')" in first and "raise ValueError" in first
    assert "new script" in last and "new helper" in last
    assert "new helper" not in first and TOKEN not in first and "NEVER_RUN" not in last


def test_a_saved_file_keeps_both_and_says_so(edited, tmp_path):
    with pytest.warns(UserWarning, match=r"other text of main\.py and helper\.py that run 1 ran"):
        path = edited.save(tmp_path / "a.jitviz")
    assert TOKEN.encode() not in all_bytes(path.read_bytes())
    assert ["sources" in run for run in members_of(path)["record.json"]["runs"]] == [True, False]
    bench = jitviz.investigate(path)
    assert "old script" not in bench._panel._source
    press(bench, "choose-run", "0")
    assert re.search(r"main\.py in run 1\n.*\n.*\n.*old script", bench._panel._source)
    bench.close()


def test_a_saved_file_opens_on_the_chosen_run_and_replays_its_text(edited, tmp_path):
    bench = jitviz.investigate(edited.export(tmp_path / "a.jitviz", run=0))
    assert bench._panel._chosen_run == 0
    press(bench, "run")
    bench.close()
    assert bench.investigation.runs[-1].failure.message == "old script"
    assert "new helper" in exported(bench.investigation, ".py", run=1).decode()


def test_a_diagnosis_without_a_remedy_is_preferred_to_the_replay_before_it():
    replayed = made_up.run(outcome="raised", failure=Failure("KeyError", "'a'"))
    seeded = dataclasses.replace(replayed, setup=dataclasses.replace(replayed.setup, seeded=True))
    issue = exported(jitviz.Investigation(made_up.record(replayed, seeded)), ".md").decode()
    assert "with no verified cure" in issue and "not diagnosed" not in issue


def test_after_apply_the_script_is_the_patched_one_and_the_issue_is_of_the_fault():
    record = cured()
    applied = dataclasses.replace(record.runs[1], baseline=None, purpose="replay")
    found = investigation_of(dataclasses.replace(record, runs=(*record.runs, applied)))

    def downloaded(format, clicked=None):
        asked = {"format": format, "weights": False, "repository": ""}
        return download_of(found, asked, clicked).content.decode()

    assert "xs = 1, 2" in downloaded(".py") and "xs = 1, 2" not in downloaded(".py", clicked=0)
    assert "Verified workaround\n\n2 edits" in downloaded(".md")


def test_a_minimal_script_comes_with_the_files_that_it_still_needs(script):
    figures = dict.fromkeys(["lines_before", "lines_after", "trials", "seconds"], 1)
    alone = Shrunk(output="", source="import net", rule="", symptom="", verified=False, **figures)
    assert minimal_download("a.py", alone, [])[:2] == ("a.py", b"import net")
    needy = dataclasses.replace(alone, modules={"net.py": "A"}, data={"w.pt": script("B", "w.pt")})
    made = minimal_download("a.py", needy, [])
    packed = zipfile.ZipFile(io.BytesIO(made.content))
    files = {name: packed.read(name) for name in packed.namelist()}
    assert (made.name, files) == ("a.zip", {"a.py": b"import net", "net.py": b"A", "w.pt": b"B"})


def test_a_row_of_the_page_shows_its_own_script(edited, browser, tmp_path):
    page = browser.new_page()
    page.goto(edited.export(tmp_path / "a.html").as_uri())
    texts = page.locator("[data-runs]:visible")
    assert "new script" in "".join(texts.all_text_contents())
    page.locator('.jv-runs [data-value="0"]').click()
    shown = "".join(texts.all_text_contents())
    assert "old script" in shown and "new script" not in shown
    page.close()
