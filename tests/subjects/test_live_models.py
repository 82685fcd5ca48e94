"""A model that lives in a notebook comes back, as cells and as an object."""

import importlib
import io
import json
import re
import subprocess
import sys

import pytest
import torch

import jitviz
from jitviz import JitvizError
from jitviz.render.plots.figure import latency_figure
from jitviz.render.report.json_report import json_report
from tests.support import live_notebooks as live
from tests.support.live_notebooks import BLOCK, IMPORTS, NET, TRAINING

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
OUR_FILES = re.compile(r"replay\.py|cell\.py|\bglobal-\d|module\.pt")


def state_of(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}, model.training


def ask(bench, action, value=None):
    """As the browser does. Gives what was sent back."""
    panel, sent = bench._panel, []
    panel.send = lambda content, buffers=None: sent.append((content, buffers))
    panel._answer(panel, {"action": action, "value": value}, [])
    while bench._session.is_running:
        bench._session.wait()
        panel._answer(panel, {"action": "tick"}, [])
    assert panel._failure == ""
    return [(content, buffers[0]) for content, buffers in sent if buffers]


def everything_shown(bench):
    panel, record = bench._panel, bench._session.record
    shown = [panel.get_state(), bench._graph.get_state(), latency_figure(record), bench._snapshot()]
    shown[0] = {name: value for name, value in shown[0].items() if name != "_plotly"}
    sites = {
        str(site)
        for run in record.runs
        for graph in run.graphs.values()
        for method in graph.methods.values()
        for node in method.nodes
        for site in node.sites
    }
    return json.dumps([*shown, json_report(record)["findings"], sorted(sites)], default=str)


def test_five_errors_come_back_as_cells_and_as_the_trained_model(cells):
    names = cells(*live.FIVE_ERRORS, "fixed = jitviz.fix(net, args=X[:4])")
    net, fixed, x, expected = (names[n] for n in ("net", "fixed", "X", "trained_outputs"))
    before, block = state_of(net), names["Block"]
    assert fixed.status == "fixed" and fixed.remedies[0].label == "5 edits"
    assert [finding.location for finding in fixed.findings[:5]] == [
        *("Cell In[2]:9", "Cell In[2]:11", "Cell In[2]:7", "Cell In[3]:10", "Cell In[3]:11")
    ]
    assert 'File "Cell In[3]", line 11' in fixed.findings[4].evidence
    assert not OUR_FILES.search(fixed._repr_html_() + str(fixed))

    model = fixed.model
    torch.testing.assert_close(torch.jit.script(model)(x[:4]), expected)
    assert state_of(model) == before and model.head.weight is not net.head.weight
    assert names["Block"] is block is type(net.blocks[0]) and not hasattr(net.blocks[0], "gain")
    assert isinstance(type(model)(8).blocks[0].scale, float)

    assert list(fixed.sources) == ["Cell In[2]", "Cell In[3]", "new cell"]
    cells(*fixed.sources.values())
    torch.testing.assert_close(names["scripted_net"](x[:4]), expected)
    assert names["net"] is net and state_of(net) == before and names["X"] is x


def test_a_cell_that_also_makes_the_model_does_not_cost_its_weights(cells):
    one = live.WRONG_TRACE[1] + "%config Completer.use_jedi = False\nnet = Net(8)\nx = 'mine'"
    heir = "class Heir(Net):\n    def extra(self):\n        return super().extra()"
    training = TRAINING.replace("net = Net(8)", "net.twin = Heir(8)")
    names = cells(IMPORTS, one, heir, training, "r = jitviz.fix(net, None, X[:4], capture='trace')")
    sources = names["r"].sources
    assert list(sources) == ["Cell In[2]", "new cell"]
    assert "\n# %config Completer.use_jedi = False\n# net = Net(8)\n" in sources["Cell In[2]"]
    net = names["net"]
    cells(*sources.values(), *sources.values())
    assert names["net"] is net and type(names["r"].model) is not type(net)
    assert names["x"] == "mine" and isinstance(names["fixed_net"].twin, names["Net"])
    torch.testing.assert_close(names["traced_net"](names["X"][:4]), names["trained_outputs"])
    torch.testing.assert_close(names["traced_net"](names["X"]), net(names["X"]))


def test_classes_in_files_are_patched_beside_the_users_own(cells, script, monkeypatch, tmp_path):
    script("import argparse, numpy as np\nfrom torch import nn\n" + BLOCK, "own_blocks.py")
    head = "import numpy as np, torch\nfrom torch import nn\nfrom own_blocks import Block\n"
    script(head + NET.replace("x / np.sqrt(x.size(1))", "x").replace("axis", "dim"), "own_net.py")
    monkeypatch.syspath_prepend(tmp_path)
    names = cells(IMPORTS, "from own_net import Net", TRAINING, "r = jitviz.fix(net, args=X[:4])")
    try:
        assert list(names["r"].sources) == ["own_blocks.py"]
        model = names["r"].model
        scripted = torch.jit.script(model)
        torch.testing.assert_close(scripted(names["X"][:4]), names["trained_outputs"])
        assert type(model)(8).blocks[0].gain == 0.5
        assert not hasattr(importlib.import_module("own_net").Net(8).blocks[0], "gain")
    finally:
        del sys.modules["own_blocks"], sys.modules["own_net"]


def test_a_magic_cell_has_a_slice_beside_its_whole_and_a_model_beside_its_optimizer(cells):
    checks = """
        %%jitviz
        assert example.data_ptr() == X.data_ptr()
        assert optimizer.param_groups[0]["params"][-1] is net.head.bias
        scripted = torch.jit.script(net)
        scripted(example)
    """
    names = cells(*live.FIVE_ERRORS, "%load_ext jitviz\nexample = X[:4]", checks)
    bench = names["_"]
    ask(bench, "diagnose", "0")
    found = bench.investigation
    assert found.remedies[0].label == "5 edits" and found.remedies[0].status == "fixed"
    assert not OUR_FILES.search(everything_shown(bench))
    bench.close()
    *first, last = found.sources.values()
    assert last.startswith("%%jitviz\nassert example")
    cells(*first, last.removeprefix("%%jitviz"))
    torch.testing.assert_close(names["scripted"](names["example"]), names["trained_outputs"])


def test_a_plain_magic_cell_is_named_by_its_number_and_comes_back_whole(cells):
    cell = "%%jitviz --repeat 0\n" + IMPORTS.replace(", jitviz", "") + live.WRONG_TRACE[1]
    bench = cells("%load_ext jitviz", cell + "torch.jit.trace(Net(8), X := torch.ones(3, 8))(X)")[
        "_"
    ]
    ask(bench, "diagnose")
    bench.close()
    found = bench.investigation
    assert "Cell In[2]:12" in [finding.location for finding in found.findings]
    assert found.sources["Cell In[2]"].startswith(cell.replace("len(x)", "x.size(0)"))
    assert not OUR_FILES.search(everything_shown(bench))


@pytest.fixture
def wrong_trace(cells):
    names = cells(*live.WRONG_TRACE, "bench = jitviz.investigate(net, X[:4], capture='trace')")
    ask(names["bench"], "diagnose")
    yield names
    names["bench"].close()


def test_a_wrong_trace_gets_its_line_its_node_and_views_that_name_only_cells(wrong_trace):
    bench = wrong_trace["bench"]
    assert bench.investigation.remedies[0].code == "return (h + 1).cumsum(0) / x.size(0) + h"
    assert "aten::div" in bench._graph._view["inspector"]
    ask(bench, "apply", bench.investigation.remedies[0].label)
    assert bench._panel._state["scriptTitle"] == "Script (as patched)"
    assert "x.size(0)" in bench._panel._source and "len(x)" not in bench._panel._source
    assert "Download cells" in bench._panel._fixes.partition("<details")[0]
    ask(bench, "profile")
    assert "Cell In[2]:8" in bench._panel._hotspots
    assert not OUR_FILES.search(everything_shown(bench))


@pytest.mark.extended
def test_the_exported_program_is_the_patched_one(wrong_trace):
    ((_, content),) = ask(wrong_trace["bench"], "make", {"format": ".pt2"})
    program, x = torch.export.load(io.BytesIO(content)).module(), wrong_trace["X"]
    torch.testing.assert_close(program(x), wrong_trace["net"](x))


@pytest.mark.extended
def test_the_minimal_script_runs_anywhere_without_the_weights(cells, tmp_path):
    bench = cells(*live.FIVE_ERRORS, "bench = jitviz.investigate(net, X[:4])")["bench"]
    ((_, content),) = ask(bench, "make", {"format": ".min.py"})
    bench.close()
    (tmp_path / "minimal.py").write_bytes(content)
    done = subprocess.run([sys.executable, "minimal.py"], capture_output=True, text=True)
    assert "all inputs of range must be ints" in done.stderr
    assert b"load" not in content and content.count(b"\n") < 25


@pytest.mark.extended
@pytest.mark.parametrize(
    "source",
    [
        "def double(x):\n    return x.sin() * 2\nf = torch.compile(double, backend='eager')",
        "@torch.compile(backend='eager')\ndef f(x):\n    return x.sin() * 2",
    ],
)
def test_a_compiled_function_is_drawn(cells, source):
    view = cells(IMPORTS, source, "view = jitviz.show(f, torch.ones(3))")["view"]
    assert "sin" in view._svg


def test_rebuild_keeps_what_is_shared_and_names_a_class_that_is_still_old(cells):
    classes = """
        import enum
        class Kind(enum.Enum):
            WIDE = 1
        def act(x):
            return x + 1
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(2, 2), nn.Linear(2, 2)
                self.kind, self.act = Kind.WIDE, act
                self.b.weight = self.a.weight
            def forward(self, x):
                self.last = self.a(x)
                return self.act(x) if self.kind is Kind.WIDE else None
    """
    use = "net = Net(); net(torch.ones(2)); sgd = torch.optim.SGD(net.parameters(), 1)"
    names = cells(IMPORTS, classes, use, "class Heir(Net): pass\nheir = Heir()")
    cells(classes.replace("x + 1", "x + 2"))
    model, sgd = jitviz.rebuild((names["net"], names["sgd"]))
    assert model(torch.zeros(2)).tolist() == [2, 2] and type(model) is names["Net"]
    assert model.a.weight is model.b.weight is sgd.param_groups[0]["params"][0]
    assert model.a.weight is not names["net"].a.weight
    with pytest.raises(JitvizError, match="Run the cell that defines Heir again"):
        jitviz.rebuild(names["heir"])


def test_a_diagnosis_takes_the_model_as_it_is_by_then(cells):
    model = "net = nn.Sequential(nn.Dropout(0.5)).eval()"
    bench = cells(IMPORTS, model, "b = jitviz.investigate(net, torch.ones(9), capture='trace')")[
        "b"
    ]
    cells("net.train()")
    ask(bench, "diagnose")
    bench.close()
    own = [run for run in bench.investigation.runs if run.baseline is None]
    graphs = [next(iter(run.graphs.values())) for run in own]
    assert [graph.provenance.traced_in_training for graph in graphs] == [False, True]


UNANNOTATED = """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 2)
    def post(self, x):
        return x
    def forward(self, x, times=2):
        return self.post(self.linear(x)) * times
"""
TWICE = UNANNOTATED.replace(
    "        return self.post",
    "        for _ in range(times):\n            x = x * 1\n        return self.post",
)
POST = "def post(self, x):\n    return x + 1\n"
HISTORIES = {
    "a later value": (
        TWICE.replace("return x\n", "return x * GAIN\n") + "GAIN = 1.0",
        "GAIN = 3.0",
    ),
    "a later method": (TWICE, POST + "Net.post = post"),
    "setattr": (TWICE, POST + "setattr(Net, 'post', post)"),
    "an alias": (TWICE.replace("Net", "Old"), "Base = Old\nclass Net(Base):\n    pass"),
    "a registry": (
        "KINDS = {}\ndef known(kind):\n    KINDS[kind.__name__] = kind\n    return kind",
        "@known" + TWICE,
    ),
    "weight_norm": (
        UNANNOTATED.replace("nn.Linear(width, 2)", "nn.utils.weight_norm(nn.Linear(width, 2))"),
    ),
}


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("history", HISTORIES)
def test_both_ways_give_the_trained_model_whatever_the_notebook_has_done(cells, history):
    names = cells(IMPORTS, *HISTORIES[history], TRAINING, "r = jitviz.fix(net, args=X[:4])")
    found, x, expected = names["r"], names["X"][:4], names["trained_outputs"]
    before = state_of(names["net"])
    assert found.status == "fixed", str(found)
    cells(*found.sources.values())
    for model in (names["scripted_net"], torch.jit.script(found.model), names["net"]):
        torch.testing.assert_close(model(x), expected)
    assert state_of(names["net"]) == before


@pytest.mark.parametrize(
    ("history", "said"),
    [
        (("TIMES = 1", TWICE.replace("=2", "=TIMES"), "TIMES = 5"), "TIMES has been set again"),
        ((TWICE, POST + "for kind in [Net]:\n    kind.post = post"), "Net.post was replaced"),
    ],
)
def test_a_model_that_a_script_would_get_wrong_is_refused(cells, history, said):
    with pytest.raises(JitvizError, match=said):
        jitviz.fix(cells(IMPORTS, *history, "net = Net(8)")["net"], args=torch.ones(8))


def test_a_file_that_is_no_longer_the_models_code_is_refused(cells, script, monkeypatch, tmp_path):
    path = script("from torch import nn\ndef act(x):\n    return x" + TWICE, "own_edited.py")
    monkeypatch.syspath_prepend(tmp_path)
    net = cells("import own_edited\nnet = own_edited.Net(8)")["net"]
    try:
        text = path.read_text()
        path.write_text(text.replace("x * 1", "x * 2"))
        with pytest.raises(JitvizError, match=r"changed since it was imported, at Net\.forward"):
            jitviz.fix(net, args=torch.ones(8))
        path.write_text("# only moved\n" + text)
        cells("def mine(x):\n    return -x\nown_edited.act = mine")
        with pytest.raises(JitvizError, match="replaced by your mine"):
            jitviz.fix(net, args=torch.ones(8))
    finally:
        del sys.modules["own_edited"]


def test_a_receiver_sees_the_senders_cells_or_is_told_that_the_weights_are_missing(cells, tmp_path):
    found = cells(*live.FIVE_ERRORS, "found = jitviz.diagnose(net, args=X[:4])")["found"]
    with pytest.warns(UserWarning, match="lacks"):
        bare = found.save(tmp_path / "bare.jitviz")
    assert "Ask the sender for the weights" in json.dumps(jitviz.investigate(bare)._panel._state)
    with pytest.warns(UserWarning, match="reveals"):
        bench = jitviz.load_investigation(found.save(tmp_path / "a.jitviz", weights=True))
    bench = jitviz.investigate(bench)
    ask(bench, "run")
    record = bench._session.record
    (again,) = (each for each in record.findings if each.run == len(record.runs) - 1)
    assert again.location == found.findings[0].location and "Cell In" in again.location
    assert "as in run 1, which has a remedy" in json.dumps(bench._panel.get_state(), default=str)
