"""What a run sees of torch.compile, and that watching changes nothing."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import jitviz
from jitviz import Settings
from jitviz.graph.choices import choices_of_run
from jitviz.graph.diff.changes import diff
from jitviz.graph.frames import Frame
from jitviz.record.compilation import compilations_of
from jitviz.record.finding import is_fault
from jitviz.record.graph import BREAK
from jitviz.render.plots.figure import latency_figure
from jitviz.render.report.json_report import json_report
from jitviz.widgets import controls
from tests.frontends.compile.healthy import healthy_scripts

HEALTHY = healthy_scripts("aot_eager")
SPLIT = """
    import torch
    from torch import nn

    class Peak(nn.Module):
        def forward(self, x):
            x = x.relu()
            print("between")
            return x.reshape(x.shape[0], 2, -1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.peak = nn.Sequential(nn.Linear(4, 6)), Peak()

        def forward(self, x):
            return self.peak(self.stem(x))

    model = torch.compile(Net(), backend="aot_eager")
    for rows in (2, 2, 3, 5):
        model(torch.ones(rows, 4)).sum().backward()
    """
USAGES = """
    import copy, pickle, threading
    import torch
    from torch import nn
    from torch._dynamo.utils import counters, get_compilation_metrics

    def fast(thing, **options):
        return torch.compile(thing, backend="eager", **options)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            return self.layer(x).sin()

        @torch.compile(backend="eager")
        def method(self, x):
            return x.cos()

    x, inner, net = torch.ones(3), fast(lambda x: x + 1), Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def broken(x):
        x = inner(x)
        x.sum().item()
        return inner(x) * 2

    def step(x):
        net(x).sum().backward()
        optimizer.step()

    in_place, compiled = Net(), fast(Net())
    in_place.compile(backend="eager")
    for function in (
        inner,
        fast(lambda x: inner(x) * 2, fullgraph=True),
        fast(broken),
        fast(fast(torch.tanh)),
        fast(step),
        fast(nn.Linear(3, 2)),
        fast(nn.Sequential(compiled, nn.ReLU())),
        net.method,
        in_place,
        compiled,
        copy.deepcopy(compiled),
        pickle.loads(pickle.dumps(in_place)),
    ):
        function(x), function(x)
    thread = threading.Thread(target=fast(lambda x: x - 1), args=[x])
    thread.start(), thread.join()
    print([(each.co_name, each.guard_count) for each in get_compilation_metrics()])
    print(sum(counters["graph_break"].values()), dict(counters["frames"]), dict(counters["stats"]))
    """


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "split.py"
    path.write_text(textwrap.dedent(SPLIT).lstrip())
    return jitviz.replay(path)


@pytest.mark.parametrize(
    "release", [pytest.param("installed", marks=pytest.mark.extended), "2.16.0"]
)
def test_watching_changes_no_compilation_guard_or_break(release, script, python_with):
    path, python = script(USAGES), python_with(release)
    bare = subprocess.run([python, path], capture_output=True, text=True, check=True)
    run = jitviz.replay(path, python=python, repeat=0).runs[0]
    assert run.output.splitlines()[-2:] == bare.stdout.splitlines()
    assert sum(call.origin == "script" for call in run.calls) == 23  # the pickled one is eager
    assert not run.gaps


@pytest.mark.extended
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_gets_nothing_above_a_note(name, script):
    found = jitviz.diagnose(script(HEALTHY[name]))
    assert list(filter(is_fault, found.findings)) == []
    assert json_report(found._record)["incomplete"] == []
    assert {each.verdict for each in found.runs[1].comparisons} == {"equal"}


def test_each_compilation_is_a_span_of_its_call_with_its_reason_and_phases(split):
    own = [each for each in compilations_of(split.runs[0]) if each.traced]
    assert {each.call.index for each in own} == {1, 3}
    assert all(each.span.seconds <= each.call.seconds for each in own)
    assert list(own[0].phases) == ["Dynamo", "AOTAutograd"]
    again = next(each for each in own if each.change)
    assert again.reason == "recompiled: the size of `x` on axis 0 changed from 2 to 3"
    assert len(split.runs[0].backward_passes) == 4
    assert json.dumps(json_report(split._record)["runs"][0]["compilations"]).count("Dynamo") >= 4


def test_the_plot_marks_the_calls_that_compiled_and_says_why(split):
    figure = latency_figure(split._record)
    assert sorted({*figure["data"][-1]["x"]}) == [1, 3]
    (label,) = figure["layout"]["annotations"]
    assert (label["x"], label["text"]) == (
        3,
        "recompiled: the size of x on axis 0 changed from 2 to 3",
    )


def test_one_break_in_nested_calls_is_one_finding_with_its_module(split):
    (fault,) = filter(is_fault, split.findings)
    assert (fault.rule, fault.location, fault.module) == ("graph-break", "split.py:7", "peak")
    root = Frame.root(split.runs[0].graphs[fault.graph])
    assert {root.at(place)[1].kind for place in fault.places} == {BREAK}


def test_the_graph_has_modules_lines_flags_and_symbolic_shapes(split):
    root = Frame.root(choices_of_run(split._record, 0)[0].graph)
    linear = next(node for _, node in root.walk() if node.kind == "aten::linear")
    assert linear.scope == (("stem", "Sequential"), ("0", "Linear"))
    assert str(linear.sites[0]) == "split.py:16"
    value = root.method.values[linear.outputs[0]]
    assert (type(value.shape[0]), value.shape[1], value.annotated_grad) == (str, 6, True)
    assert root.origin(linear.inputs[1]).path == "stem.0.weight"


def test_the_diff_shows_what_a_recompilation_changed(split):
    later, first = (Frame.root(each.graph) for each in choices_of_run(split._record, 0))
    texts = [each.text for each in diff(first, later).changes]
    assert any(text.startswith("x: float32[2,4] → float32[s") for text in texts)
    assert len(texts) == 2  # and the size that reshape is given


def test_it_is_saved_and_exported_like_any_other(split, tmp_path):
    opened = jitviz.load_investigation(split.save(tmp_path / "split.jitviz"))
    assert [f.message for f in opened.findings] == [f.message for f in split.findings]
    assert [c.reason for c in compilations_of(opened.runs[0])] == [
        c.reason for c in compilations_of(split.runs[0])
    ]
    for ending in (".html", ".md", ".ipynb"):
        assert "graph-break" in opened.export(tmp_path / f"report{ending}").read_text()


def test_only_the_controls_that_fit_are_shown(split):
    hidden = controls.unfitting(split._record, Settings(fuser=False))
    assert {"optimize", "executor", "trace_as_script"} <= {*hidden}
    assert not {"backend", "dynamic", "cache", "grad", "cudnn_benchmark", "fuser"} & {*hidden}


@pytest.mark.extended
def test_the_toggles_take_effect_and_are_written_into_an_export(script, tmp_path):
    source = """
        import torch

        @torch.compile(mode="default")
        def twice(x):
            return x * 2

        for size in (2, 3):
            print(twice(torch.ones(size, requires_grad=True)).requires_grad)
        """
    settings = Settings(backend="eager", dynamic=True, grad="no_grad", cudnn_benchmark=True)
    found = jitviz.replay(script(source), settings=settings)
    run = found.runs[0]
    assert run.output.split() == ["False", "False"]
    assert [(each.backend, each.change) for each in compilations_of(run)] == [("eager", None)]
    assert run.calls[0].cudnn["benchmark"]
    exported = found.export(tmp_path / "exported.py")
    assert '@torch.compile(mode=None, backend="eager", dynamic=True)' in exported.read_text()
    done = subprocess.run([sys.executable, exported], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False"]


@pytest.mark.extended
def test_only_a_plain_replay_uses_the_users_cache(script, tmp_path, monkeypatch):
    source = """
        import torch
        from torch._dynamo.utils import counters

        torch.compile(lambda x: x.sin() + 3)(torch.ones(5))
        print("hits", counters["inductor"]["fxgraph_cache_hit"])
        """
    path, cache = script(source), tmp_path / "cache"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.fspath(cache))

    def hits(**settings):
        return jitviz.replay(path, settings=Settings(**settings)).runs[0].output.split()[-1]

    assert hits(cache="warm") == "1"
    assert not (cache / "fxgraph").exists()
    assert hits() == "0"
    assert (cache / "fxgraph").exists()
    assert hits(cache="cold") == "0"


@pytest.mark.extended
def test_a_release_with_other_hooks_is_still_timed_and_says_what_it_missed(script):
    """The script moves the class before its first torch.compile, as a release might."""
    source = """
        import torch
        import torch._dynamo.output_graph as graphs
        import torch._dynamo.symbolic_convert

        kept, graphs.OutputGraph = graphs.OutputGraph, None
        twice = torch.compile(lambda x: x * 2, backend="eager")
        graphs.OutputGraph = kept
        twice(torch.ones(2)), twice(torch.ones(2))
        """
    found = jitviz.replay(script(source), repeat=0)
    assert [call.returned for call in found.runs[0].calls] == [True, True]
    assert "could not watch the graphs" in found.runs[0].gaps[0]
    assert list(filter(is_fault, found.findings)) == []


@pytest.mark.extended
def test_a_live_module_is_compiled_by_capture_or_given_compiled():
    import torch

    module, x = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh()), torch.ones(2, 3)
    found = jitviz.diagnose(torch.compile(module, backend="aot_eager", dynamic=True), x)
    assert [each.backend for each in compilations_of(found.runs[0])] == ["aot_eager"]
    assert {each.verdict for each in found.runs[1].comparisons} == {"equal"}
    for capture in ("compile", "export"):
        run = jitviz.replay(module, x, capture=capture, settings=Settings(backend="eager")).runs[0]
        assert {call.frontend for call in run.calls} == {capture}


@pytest.mark.extended
def test_a_module_that_is_both_compiled_and_traced_is_two_callables(script):
    source = """
        import torch

        def off_by_one(graph, inputs):
            return lambda *args: tuple(each + 1 for each in graph(*args))

        class Net(torch.nn.Module):
            def forward(self, x):
                return x.relu()

        net, x = Net(), torch.randn(2, 4)
        compiled, traced = torch.compile(net, backend=off_by_one), torch.jit.trace(net, x)
        compiled(x), traced(x)
        """
    found = jitviz.diagnose(script(source))
    assert {call.callable for call in found.runs[0].calls} == {"Net.forward", "Net.forward #2"}
    assert [each.rule for each in found.findings if is_fault(each)] == ["wrong-when-compiled"]


@pytest.mark.extended
def test_a_reset_in_the_loop_is_a_recompilation(script):
    source = """
        import torch

        for _ in range(6):
            torch.compiler.reset()
            torch.compile(lambda x: x.sin() + 1, backend="eager")(torch.ones(3))
        """
    assert "compiled from scratch in 6 calls" in jitviz.replay(script(source)).findings[0].message


@pytest.mark.extended
def test_a_change_of_inputs_after_many_like_calls_is_recorded(script):
    source = """
        import torch

        double = torch.compile(lambda x: x * 2, backend="eager", dynamic=True)
        for x in (torch.ones(2), torch.ones(3), torch.ones(3).double(), 1.5):
            for _ in range(30):
                double(x)
        """
    calls = jitviz.replay(script(source), repeat=0).runs[0].calls
    assert [len({each.inputs for each in calls[:end]}) for end in (30, 31, 61, 91)] == [1, 2, 3, 4]


@pytest.mark.extended
def test_a_hook_passes_on_whatever_its_release_gives_it(script):
    """Before 2.8 that method has no arguments."""
    source = """
        import contextlib
        import torch
        from torch._dynamo.callback import callback_handler

        type(callback_handler).install_callbacks = lambda self: contextlib.nullcontext("entered")
        torch.compile(lambda x: x, backend="eager")
        with callback_handler.install_callbacks() as word:
            print(word)
        """
    run = jitviz.replay(script(source), repeat=0).runs[0]
    assert (run.outcome, run.output.strip()) == ("finished", "entered")
