"""The slow part here does a thousand times the work of the others, so no clock can doubt it."""

import json

import pytest
import torch
from torch import nn

import jitviz
from jitviz.graph.choices import choices_of_run
from jitviz.record.hotspots import StallingPart, SteadyProfile
from jitviz.record.observation import Observation, typed
from jitviz.render.report.hotspots import latest_profile_view, profile_view
from jitviz.render.report.snapshot import explorer_of


class Widen(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(256, width))

    def forward(self, x):
        for _ in range(2):
            x = x + torch.mm(x, self.weight)[:, :1]
        return x


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Widen(2), Widen(4096), Widen(2)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


X = torch.zeros(64, 256)
# Beside other tests, a second thread may wait longer for a core than the slow part takes.
ONE_THREAD = jitviz.Settings(threads=1)
LINE = f"test_profiling.py:{Widen.forward.__code__.co_firstlineno + 2}"


def saved(folder):
    torch.jit.script(Stack()).save(folder / "stack.pt")
    return folder / "stack.pt"


@pytest.mark.parametrize(
    "make",
    [
        lambda _: Stack(),
        lambda _: torch.jit.trace(Stack(), X),
        lambda _: torch.jit.freeze(torch.jit.script(Stack().eval())),
        saved,
    ],
    ids=["scripted", "traced", "frozen", "loaded"],
)
@pytest.mark.extended
def test_the_slow_module_line_and_operator_are_named(make, tmp_path):
    target = make(tmp_path)
    found = jitviz.profile(target, X, repeat=4, settings=ONE_THREAD)
    first = found.hotspots[0]
    assert (first.module, first.location, first.operator) == ("layers.1", LINE, "aten::mm")
    assert sum(each.share for each in found.hotspots) == pytest.approx(1)
    (profile,) = found.runs[0].observed(SteadyProfile)
    has_eager = not isinstance(target, torch.jit.ScriptModule) and isinstance(target, nn.Module)
    assert (profile.eager is not None, "layers.1" in profile.eager_modules) == (has_eager,) * 2
    assert "times a steady one" in str(found)


def test_a_scripts_profile_is_saved_colours_its_graph_and_prints_as_json(script, command, tmp_path):
    path = script("""
        import torch
        from torch import nn
        torch.set_num_threads(1)
        net = nn.Sequential(nn.Linear(256, 4096), nn.Sequential(nn.Linear(4096, 1)))
        model = torch.jit.freeze(torch.jit.script(net.eval()))
        model(torch.zeros(64, 256))
    """)
    status, printed, _ = command("profile", path, "--json", "-o", tmp_path / "profile.jitviz")
    hotspots = json.loads(printed)["hotspots"]
    assert status == 0 and [each["module"] for each in hotspots] == ["0", "1.0"]
    assert hotspots[0].keys() == {"module", "location", "operator", "seconds", "share"}
    opened = jitviz.load_investigation(tmp_path / "profile.jitviz")
    assert opened.hotspots[0].seconds == hotspots[0]["seconds"]
    assert "in eager mode" in profile_view(opened._record, 0).headline
    boxes = explorer_of(choices_of_run(opened._record, 0)[0]).scene().boxes
    assert sum("heat-4" in box.styles for box in boxes) == 1


def test_nothing_to_profile_is_incomplete(script, command):
    status, printed, _ = command("profile", script("import torch"))
    assert status == 1 and "Nothing was profiled: no call" in printed


@pytest.mark.extended
def test_the_submodule_that_stalls_is_named(script):
    found = jitviz.diagnose(
        script("""
            import torch
            from torch import nn

            layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
            body = nn.Sequential(nn.Tanh(), nn.TransformerEncoder(layer, 12))
            model = torch.jit.script(nn.Sequential(nn.Linear(2, 32), body, nn.Linear(32, 1)).eval())
            with torch.no_grad():
                for _ in range(6):
                    model(torch.ones(1, 4, 2))
        """)
    )
    assert [each.module for each in found.runs[0].observed(StallingPart)] == ["1", "1.1"]
    assert (found.findings[0].rule, found.findings[0].module) == ("warmup-stall", "1.1")


def test_a_saved_profile_with_impossible_numbers_is_left_out():
    numbers = {"compiled": 1e300, "clocked": 1.0, "eager": 1e-320, "eager_modules": {}, "rounds": 1}
    data = {"callable": "f", "index": 1, "graph": 0, "method": "forward", "hotspots": [], **numbers}
    assert not typed([Observation(SteadyProfile.KIND, data)], SteadyProfile)
    assert typed([Observation(SteadyProfile.KIND, data | {"compiled": 1.0})], SteadyProfile)


STAGES = """
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(256, 256), nn.Linear(256, 256)
        def forward(self, x):
            h = self.first(x)
            {between}
            return self.second(h).relu()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.stage = nn.Linear(256, 256), nn.Sequential(*(Block() for _ in range(4)))
        def forward(self, x):
            return self.stage(self.stem(x))

    torch.set_num_threads(1)
    net, x = Net().eval(), torch.randn(512, 256)
    model = {compiled}
    for _ in range(4):
        model(x)
"""


@pytest.mark.parametrize(
    ("compiled", "between"),
    [
        ("torch.jit.script(net)", "pass"),
        ("torch.export.export(net, (x,)).module()", "pass"),
        ("torch.compile(net, backend='eager')", "pass"),
        ("torch.compile(net, backend='eager')", "torch._dynamo.graph_break()"),
    ],
)
def test_every_front_end_gets_the_tree_of_its_modules_with_totals(script, compiled, between):
    found = jitviz.profile(script(STAGES.format(compiled=compiled, between=between)))
    linear = {(each.module, each.location) for each in found.hotspots if "linear" in each.operator}
    lines = {"first": "script.py:9", "second": "script.py:11"}
    blocks = {(f"stage.{at}.{name}", line) for at in range(4) for name, line in lines.items()}
    assert linear == {("stem", "script.py:18"), *blocks}
    assert all(each.places for each in found.hotspots)
    stage, block, *_ = rows = latest_profile_view(found._record).tables["module"]
    inside = sum(each.share for each in found.hotspots if each.module.startswith("stage."))
    assert (stage.name, stage.depth, stage.share) == ("stage", 0, pytest.approx(inside))
    assert block.depth == 1 and block.hint == f"stage.{block.name}"
    assert all(row.eager for row in rows)
