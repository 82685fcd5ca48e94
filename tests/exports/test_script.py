"""The `.py` export runs by itself as it ran in the worker."""

import ast
import dataclasses
import re

import pytest
import torch

import jitviz
from jitviz import JitvizError, Settings
from jitviz.environments.pins import pin_for
from jitviz.record.finding import Finding
from jitviz.record.record import Subject
from jitviz.record.settings import DECLARED
from tests.support import made_up
from tests.support.saved import VERSION_1, exported, run

pytestmark = pytest.mark.filterwarnings("ignore:.*It (holds|lacks)")

WITNESS = """
    #!/usr/bin/env python
    '''Its docstring.'''
    from __future__ import annotations
    import os, sys
    print(__doc__, sys.argv[1:], os.environ.setdefault("OMP_NUM_THREADS", "1"))
    import torch, warnings
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    cudnn = torch.backends.cudnn

    @torch.jit.ignore
    def tell(x):
        print("call", torch.is_grad_enabled(), torch.is_inference_mode_enabled(), cudnn.benchmark,
              cudnn.deterministic, cudnn.enabled, cudnn.allow_tf32, torch.get_num_threads(),
              torch._C._get_graph_executor_optimize(), torch._C._jit_texpr_fuser_enabled())

    @torch.jit.script
    def work(x):
        tell(x)
        return x

    with torch.no_grad():
        for _ in range(3):
            work(torch.ones(1))
    net = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1), torch.nn.Dropout())
    graph = torch.jit.trace(net, torch.ones(1, 1, 1), check_trace=False).inlined_graph
    for node in graph.nodes():
        if node.kind() in ("aten::_convolution", "aten::conv1d", "aten::dropout") and TRACES:
            print(node.kind(), [each.toIValue() for each in node.inputs()][2:])
    print(torch._C._jit_set_profiling_executor(True), torch._C._jit_set_profiling_mode(True),
          torch._C._jit_set_fusion_strategy([("STATIC", 1)]))
"""
FLAGS = {"benchmark": True, "deterministic": True, "enabled": False, "allow_tf32": False}
SETTINGS = [
    {"grad": "no_grad", "grad_first": 1, "optimize": False, "threads": 3, "fuser": False},
    {"grad": "enabled", "executor": "simple", **{f"cudnn_{n}": on for n, on in FLAGS.items()}},
    {"trace_training": False, **{f"trace_cudnn_{n}": on for n, on in FLAGS.items()}},
    {"grad": "inference_mode", "trace_as_script": True, "fusion_strategy": "DYNAMIC:3"},
    {"device": "meta"},
]


def test_every_setting_is_tried_below():
    of_compile = {"backend", "dynamic", "cache"}  # tests/frontends/compile exports these
    # No line of Python chooses the runtime: see test_libtorch.py.
    assert {name for each in SETTINGS for name in each} == set(DECLARED) - of_compile - {"runtime"}


@pytest.mark.parametrize("given", SETTINGS)
@pytest.mark.extended
def test_with_its_settings_written_in_it_prints_what_the_replay_did(given, script, tmp_path):
    argv = ["two words", "'\"$HOME{x}\\"]
    # Flags for the calls are set once, at the start, where they reach a trace too.
    source = WITNESS.replace("TRACES", str("cudnn_enabled" not in given))
    replayed = jitviz.replay(script(source), settings=Settings(**given), argv=argv, repeat=0)
    done = run(replayed.export(tmp_path / "sent.py"))
    assert done.stdout == replayed.runs[0].output, done.stderr


@pytest.mark.extended
def test_it_brings_its_modules_and_on_request_its_data(tmp_path):
    received = jitviz.load_investigation(VERSION_1 / "script.jitviz")
    for name in ("layers.py", "input.pt"):
        (tmp_path / name).write_text("the reader's own")
    done = run(received.export(tmp_path / "whole.py", weights=True))
    assert {(tmp_path / n).read_text() for n in ("layers.py", "input.pt")} == {"the reader's own"}
    assert "größe ['--note', 'two words']" in done.stdout
    assert done.stderr.endswith("RuntimeError: shape '[2, 3]' is invalid for input of size 10\n\n")
    (tmp_path / "bare").mkdir()
    bare = received.export(tmp_path / "bare" / "bare.py")
    assert "came without input.pt. Ask the sender" in run(bare).stderr
    assert "It needs input.pt beside it" in bare.read_text().replace("\n# ", " ")
    assert [each.name for each in bare.parent.iterdir() if each.is_file()] == ["bare.py"]

    torch.save(torch.load(next(tmp_path.glob("jitviz-files/*/input.pt"))), bare.parent / "input.pt")
    borrowing = run(bare)
    assert "input.pt, which may not be the sender's" in borrowing.stderr
    assert "is invalid for input of size 10" in borrowing.stderr


@pytest.mark.parametrize("name", ["sent/a.py", "sent/"])
@pytest.mark.extended
def test_it_has_a_diagnosiss_seeds_its_own_folder_and_its_home(name, script, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in ("project", "sent"):
        (tmp_path / folder).mkdir()
    torch.save(torch.ones(1), tmp_path / "project" / "w.pt")
    source = """
        import os, pathlib, random, sys, numpy, torch
        print(torch.load(pathlib.Path(__file__).parent / "w.pt"), *map(os.path.isdir, sys.argv[1:]))
        print(random.random(), numpy.random.rand(), torch.rand(1))
    """
    argv = [f"{tmp_path}/project/", f"{tmp_path}/sent"]
    diagnosis = jitviz.diagnose(script(source, "project/a.py"), argv=argv)
    path = diagnosis.export(f"{tmp_path}/{name}", weights=True, repository="a/b")
    assert run(path / "reproduce.py" if path.is_dir() else path).stdout == diagnosis.runs[0].output


def test_its_settings_and_timers_suit_the_first_release(script, tmp_path, python_with):
    source = """
        import torch
        class Net(torch.jit.ScriptModule):
            @torch.jit.script_method
            def forward(self, x):
                return x * 2
        model = Net()
        for _ in range(3):
            print(model(torch.ones(1, requires_grad=True)).requires_grad)
    """
    python, settings = python_with("1.0.1"), Settings(grad="no_grad", grad_first=2)
    replayed = jitviz.replay(script(source), python=python, settings=settings)
    stall = Finding(rule="warmup-stall", severity="warning", message="", run=0)
    replayed._record = dataclasses.replace(replayed._record, findings=(stall,))
    printed = run(replayed.export(tmp_path / "a.py"), python).stdout
    assert re.findall(r"call (\d)", printed) == list("123")
    assert re.sub(r".*\] call.*\n", "", printed) == replayed.runs[0].output


@pytest.mark.extended
def test_a_model_runs_on_the_device_that_it_was_put_on(tmp_path):
    class Noisy(torch.nn.Linear):
        def forward(self, x):
            print(x.device, self.weight.device)
            return x

    replayed = jitviz.replay(Noisy(1, 1), torch.ones(1), repeat=1, settings=Settings(device="meta"))
    assert run(replayed.export(tmp_path / "sent.py", weights=True)).stdout.startswith("meta meta\n")
    replayed.export(tmp_path / "repository", weights=True, repository="a/b")
    assert run(tmp_path / "repository" / "reproduce.py").stdout.startswith("meta meta\n")


def test_a_hang_ends_with_its_stack_on_the_release_in_the_header(tmp_path, python_with):
    python = python_with("1.0.1")
    hung = jitviz.replay("gallery:loop-requires-grad", python=python, timeout=3)
    with pytest.warns(UserWarning, match="does not look for the loop-grad-mismatch"):
        path = hung.export(tmp_path / "sent.py")
    pin = pin_for(None, path.read_text())
    assert (pin.requirements, pin.pythons) == (("torch==1.0.1", "numpy<2"), ("3.7",))
    assert path.read_text().count("# /// script") == 1
    assert run(path, python).stderr.startswith("Timeout (0:00:03)")


@pytest.mark.parametrize("release", ["1.12.0", "2.16.0"])
def test_it_runs_on_other_releases(release, script, tmp_path, python_with):
    source = "import torch\nf = torch.jit.trace(torch.nn.ReLU(), torch.ones(1))\nf(torch.ones(1))"
    python, settings = python_with(release), Settings(grad="no_grad", trace_training=False)
    path = jitviz.replay(script(source), python=python, settings=settings).export(tmp_path / "a.py")
    done = run(path, python)
    assert (done.returncode, "ReLU().eval()" in path.read_text()) == (0, True), done.stderr


@pytest.mark.parametrize(
    "source",
    [
        "import os; os.environ['A'] = (\n'1'); import torch\n",
        "from __future__ import annotations; import torch\n",
        "@staticmethod\ndef f():\n    import torch\n",
        "# only a comment",
        "'é'; import os  # é\nif os:\n    pass\nimport torch",
    ],
)
def test_it_compiles_however_the_script_begins(source):
    record = made_up.record(made_up.run(1.0, outcome="timed-out"))
    record = dataclasses.replace(record, subject=Subject("a.py", "script", source))
    text = exported(jitviz.Investigation(record), ".py").decode()
    compile(text, "a.py", "exec")
    kept = [ast.dump(each) for each in ast.parse(text).body]
    assert [each for each in kept if "faulthandler" not in each] == [
        ast.dump(each) for each in ast.parse(source).body
    ]


@pytest.mark.parametrize("ending", [".py", ".ipynb", ".zip"])
@pytest.mark.filterwarnings("ignore:.*badge")
def test_an_export_replaces_an_export_but_not_the_users_work(ending, script, tmp_path):
    own, received = (
        script("mine", f"own{ending}"),
        jitviz.load_investigation(VERSION_1 / "model.jitviz"),
    )
    with pytest.raises(JitvizError, match="a file of yours"):
        received.export(own)
    assert own.read_text() == "mine"
    assert received.export(tmp_path / f"a{ending}") == received.export(tmp_path / f"a{ending}")
