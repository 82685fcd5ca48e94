"""A live module as a script. Edits are made by hand here, so most tests start no worker."""

import importlib
import re
import subprocess
import sys
import textwrap

import pytest
import torch

import jitviz
from jitviz import JitvizError
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit
from jitviz.subjects.inputs import from_values
from jitviz.subjects.targets import Target
from tests.support.saved import run

IMPORTS = "import math, torch\nfrom torch import nn\n\nprint('not needed')\nWIDTH = 4\n"
NET = """
    noise = torch.rand(4)
    SCALE = 1 / math.sqrt(WIDTH)

    def halved(x):
        return x * 0.5

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(unused_width, 4)

        def forward(self, x, times=1):
            for _ in range(times):
                x = halved(self.layer(x))
            return x

    unused_width = 4
    net = Net()
"""
X = torch.ones(1, 4)


@pytest.fixture
def in_a_file(script, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    script(IMPORTS + textwrap.dedent(NET), "src/own_nets.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "src")
    yield importlib.import_module("own_nets")
    del sys.modules["own_nets"]


def subject_of(module, capture=None, **inputs):
    return Target(module, from_values(**inputs), capture).editable(None)


def edited(draft, path, old, new):
    source = draft.source(str(path))
    start = source.text.index(old)
    return draft.with_edits([Edit(source.path, start, start + len(old), new)])


def test_the_script_has_only_what_the_classes_need(cells):
    subject = subject_of(cells(IMPORTS, NET)["net"], args=X, kwargs={"times": 2})
    text = subject.subject.source
    assert "def halved" in text and "from torch import nn" in text
    assert not re.search("not needed|noise|SCALE|unused_width =|net = Net", text)
    assert text.endswith("    for x, times in calls:\n        scripted_net(x, times=times)\n")


def test_locations_and_the_diff_are_those_of_the_cells(cells):
    subject = subject_of(cells(IMPORTS, NET)["net"], args=X)
    draft = subject.draft()
    line = draft.source(draft.script).lines.index("        for _ in range(times):") + 1
    assert subject.source_map(None).place(line) == ("Cell In[2]", 13)

    new = edited(draft, draft.script, "times=1", "times: Optional[int] = 1")
    new = edited(new, draft.script, "    return x * 0.5\n", "    x = x + 0\n    return x * 0.5\n")
    patch = new.patch("2 edits")
    assert [line for line in patch.diff.split("\n") if line[:1] in ("+", "-", "@")] == [
        *("--- a/Cell In[2]", "+++ b/Cell In[2]", "@@ -1,7 +1,9 @@"),
        *("+from typing import Optional", "+    x = x + 0"),
        *("@@ -9,7 +11,7 @@", "-    def forward(self, x, times=1):"),
        "+    def forward(self, x, times: Optional[int] = 1):",
    ]
    assert draft.with_patch(patch).texts == new.texts and not patch.costs
    assert subject.source_map(patch).place(line + 2) == ("Cell In[2]", 15)


def test_an_edit_of_our_own_lines_is_a_new_cell_in_the_users_names(cells):
    subject = subject_of(cells(IMPORTS, NET)["net"], args=X)
    draft = subject.draft()
    patch = edited(draft, draft.script, "script(net)", "script(net.eval())").patch("")
    assert subject.sources(patch) == {
        "new cell": "import torch\n\nscripted_net = torch.jit.script(net.eval())"
    }


def test_constants_come_as_they_are_now(cells):
    later = """
        from typing import *
        if True:
            model = 3
        LIMIT = 1
        LIMIT += 1
        class Uses(nn.Module):
            def forward(self, x):
                # type: (Optional[int]) -> float
                return SCALE + LIMIT + noise + model
        def shown(self): return 1
        Uses.shown = shown
        uses = Uses()
    """
    text = subject_of(cells(IMPORTS, NET, later)["uses"], args=1).subject.source
    compile(text, "replay.py", "exec")
    for own in ("WIDTH = 4", "SCALE = 1 / math", "import *", "    model = 3", "Uses.shown = shown"):
        assert own in text
    assert re.findall(r"(?m)^(.+) = torch.load", text) == ["uses, calls, LIMIT, noise"]


def test_the_latest_definition_counts_and_an_older_object_is_refused(cells):
    old = cells(IMPORTS, NET)["net"]
    new = cells(NET.replace("0.5", "0.25"))["net"]
    assert "0.25" in subject_of(new).subject.source
    with pytest.raises(JitvizError, match="defined again since it was made"):
        subject_of(old)


def test_what_cannot_be_had_is_named(cells):
    names = cells(IMPORTS, NET, "exec('class Made(nn.Module): pass'); made = Made()")
    with pytest.raises(JitvizError, match=r"source of Made cannot be found.*notebook cell"):
        jitviz.fix(names["made"])
    names["net"].act = lambda x: x
    with pytest.raises(JitvizError, match=r"Net cannot be pickled.*lambda.*a script that builds"):
        jitviz.fix(names["net"], args=X)
    with pytest.raises(JitvizError, match="already compiled"):
        jitviz.fix(torch.jit.script(torch.nn.ReLU()))


def test_the_diff_of_a_file_applies_from_the_current_folder(in_a_file, tmp_path):
    subject = subject_of(in_a_file.net, args=X)
    assert str(tmp_path) not in subject.subject.source
    patch = edited(subject.draft(), in_a_file.__file__, "times=1", "times: int = 1").patch("")
    subprocess.run(["git", "apply"], input=patch.diff, text=True, check=True)
    assert "times: int = 1" in (tmp_path / "src" / "own_nets.py").read_text()
    with pytest.raises(JitvizError, match="has changed since"):
        subject.draft().with_patch(patch)


class Broken(torch.nn.Module):
    def forward(self, *inputs):
        return inputs[0]


@pytest.mark.parametrize("function", [jitviz.replay, jitviz.show, jitviz.check])
def test_the_other_functions_point_to_fix(function):
    with pytest.raises(JitvizError, match=r"could not be scripted.*jitviz\.fix"):
        function(Broken(), X)


@pytest.mark.extended
def test_a_trace_gets_each_calls_inputs(cells):
    net = cells(IMPORTS, NET)["net"]
    first = jitviz.fix(net, calls=[X, X.repeat(2, 1)], capture="trace", repeat=1).runs[0]
    assert [each.inputs[0].shape for each in first.calls if each.origin == "script"] == [
        (1, 4),
        (2, 4),
    ]


@pytest.mark.extended
def test_the_workbench_opens_on_a_module_that_does_not_compile(cells):
    net = cells(IMPORTS, NET)["net"]
    before = dict(vars(net))
    bench = jitviz.investigate(net, X)
    bench.close()
    assert bench.investigation.findings[0].location in ("Cell In[2]:12", "Cell In[2]:13")
    assert vars(net) == before


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore:.*It (holds|lacks)")
@pytest.mark.parametrize("name", ["Cell In[2]", "src/own_nets.py"])
def test_a_module_is_fixed_and_its_patched_script_exported(name, cells, in_a_file, tmp_path):
    net = in_a_file.net if name.endswith(".py") else cells(IMPORTS, NET)["net"]
    fixed = jitviz.fix(net, "fix.patch", args=X, kwargs={"times": 2})
    assert fixed.patch.startswith(f"--- a/{name}\n") and "times: int = 1" in fixed.patch
    assert (tmp_path / "fix.patch").read_text() == fixed.patch
    (tmp_path / "sent").mkdir()
    received = jitviz.load_investigation(fixed.save("a.jitviz", weights=True))
    path = received.export(tmp_path / "sent" / "a.py", weights=True, run=fixed.remedies[0].run)
    done = run(path)
    assert done.returncode == 0, done.stderr


@pytest.mark.extended
def test_a_class_in_the_running_script_gets_a_diff_of_that_file(script, tmp_path):
    fixing = """
    import jitviz
    found = jitviz.fix(net, "fix.patch", args=(torch.ones(1, 4), 2))
    print(found.findings[0].location)
    """
    path = script(IMPORTS + textwrap.dedent(NET + fixing), "train.py")
    done = run(path)
    assert re.fullmatch(r"not needed\ntrain.py:1[89]\n", done.stdout), done.stderr
    subprocess.run(["git", "apply", "fix.patch"], cwd=tmp_path, check=True)
    assert "times: int = 1" in path.read_text()


def test_importing_a_models_module_again_writes_nothing(in_a_file, tmp_path):
    with open(in_a_file.__file__, "a") as file:
        file.write("open('imports.log', 'a').write('once')\n")
    assert jitviz.diagnose(in_a_file.net, X, capture="trace").runs[0].outcome == "finished"
    assert not (tmp_path / "imports.log").exists()


def test_a_module_whose_file_cannot_be_imported_twice_is_diagnosed_all_the_same(in_a_file):
    with open(in_a_file.__file__, "a") as file:
        file.write("import os; os.mkdir('src')\n")
    assert jitviz.diagnose(in_a_file.net, X, capture="trace").status == "healthy"


def test_neither_the_script_nor_a_patch_imports_anything_twice(cells):
    cell = """
        import torch
        class Gain(torch.nn.Module):
            def forward(self, x):
                return x * 2
        gain = Gain()
    """
    subject = subject_of(cells(cell)["gain"], args=X)
    draft = subject.draft()
    patch = edited(draft, draft.script, "x * 2", "torch.mul(x, 2)").patch("")
    for text in (subject.text_of(patch), "\n".join(subject.sources(patch).values())):
        assert text.split("\n").count("import torch") == 1

    script = Draft.of_texts({"a.py": "from torch import nn\nnet = nn.ReLU()\n"}, "a.py")
    own = edited(script, script.script, "net =", "import torch\ntorch.manual_seed(0)\nnet =")
    assert own.texts[script.script].count("import torch\n") == 1
