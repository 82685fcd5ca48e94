"""CUDA scripts where the CPU stands in. The last tests run for real wherever there is a GPU."""

import textwrap
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import jitviz
from jitviz.analysis.gaps import all_gaps
from jitviz.record.finding import is_fault
from jitviz.record.stand_in import DeviceCheck, cpu_stood_in
from jitviz.render.templating import fill
from jitviz.subjects.inputs import from_specs
from jitviz.subjects.targets import Target
from jitviz.worker import meters, modes
from jitviz.worker.compare.gpu_asserts import Rehearsal
from jitviz.worker.torchscript import live
from tests.support.cuda_reports import REPORTS
from tests.support.scripts import plain_python

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="nothing stands in here")
with_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
QUICK = ("62961", "161104")


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@without_a_gpu
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.extended) for n in REPORTS]
)
def test_a_public_report_gets_its_cause_and_patch_or_why_the_cpu_cannot_show_it(script, name):
    report, path = REPORTS[name], script(REPORTS[name].source)
    found = jitviz.diagnose(path)
    faults = list(filter(is_fault, found.findings))
    assert report.said in " ".join(str(found).split()) and not str(found).startswith("✓")
    assert [each.rule for each in faults] == [report.rule] * bool(report.rule)
    for fault in faults:
        lines = path.read_text().split("\n")
        assert lines[int(fault.location.partition(":")[2]) - 1].endswith("# here")
        assert fault.verified and "cuda" in path.read_text() and "jit.script(" in found.patch


EVERY_WAY = """
    import io
    import torch
    from torch import nn

    assert torch.cuda.is_available() and torch.cuda.device_count() == 1

    def helper(x):
        return x.cuda() + torch.ones(4, device="cuda").to("cuda:0")

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.where = nn.Linear(4, 4, device="cuda"), torch.device("cuda")
        def forward(self, x, device: torch.device):
            return self.linear(helper(x)) + torch.zeros(4, device=self.where).to(device)

    saved = io.BytesIO(torch.jit.script(Net()).save_to_buffer())
    model = torch.jit.load(saved, map_location="cuda")
    rows = torch.utils.data.DataLoader(torch.ones(4, 4), batch_size=2, pin_memory=True)
    optimizer = torch.optim.Adam(nn.DataParallel(model).parameters())
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for x in rows:
        with torch.autocast("cuda"), torch.cuda.device(0):
            loss = model(x.to(0, non_blocking=True), torch.device("cuda")).sum()
        loss.backward()
        optimizer.step()
    end.record()
    with torch.device("cuda"):
        x = torch.ones(2) + torch.cuda.FloatTensor([1, 2])
    x = x + torch.ones(2).type("torch.cuda.FloatTensor")
    torch.Generator("cuda").manual_seed(0)
    print(x.shape, loss.item() != 0, start.elapsed_time(end) > 0)
"""


@without_a_gpu
def test_the_many_ways_to_ask_for_cuda_run_and_mix_no_devices(script):
    found = jitviz.replay(script(EVERY_WAY))
    (run,) = found.runs
    assert run.output.endswith("torch.Size([2]) True True\n"), run.output
    assert run.observed(DeviceCheck) == [DeviceCheck(verdict="clean")]
    assert not any(map(is_fault, found.findings)) and "CPU in place of CUDA" in str(found)


@without_a_gpu
def test_a_script_that_chooses_and_a_user_who_says_no_get_no_stand_in(script):
    path = script(
        "import torch; print(torch.ones(1).to(0 if torch.cuda.is_available() else 'cpu'))"
    )
    assert not cpu_stood_in(jitviz.replay(path).runs[0])
    refused = jitviz.replay(script("import torch; torch.ones(1).cuda()"), require_cuda=True)
    assert refused.runs[0].outcome == "raised" and "CUDA" in refused.findings[0].message


@without_a_gpu
@pytest.mark.parametrize(
    ("line", "severity", "said"),
    [
        ("return x * 2 if x.sum() > 0 else x", "note", "reads a tensor's values"),
        ("return x[x > 0]", "note", "shapes and no values"),
        ("return x @ torch.ones(2, 2)", "error", "aten::mm"),
    ],
)
@pytest.mark.extended
def test_the_second_run_says_where_it_cannot_decide(script, line, severity, said):
    source = f"import torch\n@torch.jit.script\ndef f(x):\n    {line}\nf(torch.ones(2, 2).cuda())"
    (found,) = (f for f in jitviz.replay(script(source)).findings if f.rule == "device-mismatch")
    assert found.severity == severity and said in found.message


CALLED_BEFORE_THE_MOVE = """import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + {offset}
x = torch.ones(3, 2)
model = torch.jit.trace(Net(2, 2), x)
for _ in range(20):
    model(x)
{move}
model({argument})
"""


@without_a_gpu
@pytest.mark.parametrize(
    ("offset", "move", "argument", "said"),
    [
        (
            "torch.ones(2, device=x.device)",
            "model.to('cuda')",
            "x.cuda()",
            "on cpu, a device constant of ones at script.py:4",
        ),
        ("1", "model.to('cuda')", "x", "on cpu, the argument x; on cuda, self."),
        ("1", "", "x.cuda()", "on cuda, the argument x; on cpu, self."),
        ("1", "model.to('cuda')", "x.cuda()", None),
    ],
    ids=["baked", "the input stays", "the model stays", "both move"],
)
def test_weights_are_reported_where_they_are_at_the_failing_call(
    script, offset, move, argument, said
):
    source = CALLED_BEFORE_THE_MOVE.format(offset=offset, move=move, argument=argument)
    faults = list(filter(is_fault, jitviz.replay(script(source)).findings))
    assert [said in fault.message for fault in faults] == [True] * bool(said), faults


@without_a_gpu
def test_a_check_that_only_a_gpu_passes_is_no_fault_of_the_model(script):
    found = jitviz.replay(script("import torch\nassert torch.ones(1).cuda().is_cuda"))
    assert not found.findings and "needs a real GPU at script.py:2" in all_gaps(found._record)[0]


CONVOLUTION = """
import torch
class Net(torch.nn.Conv2d):
    def forward(self, x):
        return super().forward(x) + torch.arange(4, device=x.device)
x = torch.ones(1, 1, 4, 4)
{}
"""
SCRIPTED = "model = torch.jit.script(torch.nn.Conv2d(1, 1, 1)).cuda()\n"


@without_a_gpu
@pytest.mark.extended
@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("torch.jit.trace(Net(1, 1, 1), x).cuda()(x.cuda())", "mixed"),
        ("torch.jit.trace(Net(1, 1, 1).cuda(), x.cuda())(x.cuda())", "clean"),
        (SCRIPTED + "model(x.cuda() if model.weight.is_cuda else x)", "clean"),
        (SCRIPTED + "model(x.to(model.weight.get_device()))", "clean"),
        (SCRIPTED + "model(x.cuda()).detach().numpy()", "mixed"),
        (SCRIPTED + "if model(x.cuda()).isnan().any():\n    model(x)", "undecided"),
        (SCRIPTED + "if not model(x.cuda()).isnan().any():\n    model(x)", "undecided"),
    ],
)
def test_the_second_run_decides_only_on_the_path_that_a_gpu_takes(script, ending, verdict):
    (check,) = jitviz.replay(script(CONVOLUTION.format(ending))).runs[0].observed(DeviceCheck)
    assert check.verdict == verdict, check.message


@without_a_gpu
@pytest.mark.extended
def test_what_cudas_autocast_would_have_cast_is_no_fault(script):
    ending = SCRIPTED + "with torch.autocast('cuda'):\n    model(x.cuda().half())"
    found = jitviz.replay(script(CONVOLUTION.format(ending)))
    assert not any(map(is_fault, found.findings)) and "needs a real GPU" in str(found)


BENCHMARK = """
    import time
    import torch
    layer = torch.nn.ConvTranspose2d(8, 3, 4, 2, 1).cuda().eval()
    image = torch.randn(1, 8, 64, 64).cuda()
    model = torch.jit.trace(layer, image)
    torch.backends.cudnn.benchmark = True
    for _ in range(5):
        model(image)
    torch.cuda.synchronize()
"""


@pytest.mark.extended
def test_the_benchmark_report_gets_its_baked_flag_and_a_patch_with_or_without_a_gpu(script):
    found = jitviz.fix(script(BENCHMARK), "fixed.py")
    first = found.findings[0]
    assert (first.rule, first.severity, first.verified) == ("baked-backend-flag", "warning", True)
    with open("fixed.py") as fixed:
        assert fixed.read().count(".cuda()") == 2


@pytest.mark.parametrize(
    ("before", "layer", "after", "warned"),
    [
        ("torch.use_deterministic_algorithms(True)", "Conv2d(1, 1, 1)", "", ""),
        ("", "Conv2d(1, 1, 1)", "torch.use_deterministic_algorithms(True)", "deterministic=True"),
        ("", "BatchNorm2d(1)", "torch.backends.cudnn.enabled = False", ""),
        ("", "Conv2d(1, 1, 1)", "torch.backends.cudnn.conv.fp32_precision = 'ieee'", "tf32=False"),
    ],
)
def test_a_flag_is_held_against_what_torch_really_asks_for(script, before, layer, after, warned):
    trace = f"model = torch.jit.trace(torch.nn.{layer}.eval(), torch.ones(1, 1, 2, 2))"
    path = script(f"import torch\n{before}\n{trace}\n{after}\nmodel(torch.ones(1, 1, 2, 2))")
    messages = [each.message for each in jitviz.replay(path).findings if is_fault(each)]
    assert [warned in message for message in messages] == [True] * bool(warned)


@pytest.mark.extended
def test_fp32_precision_is_put_back_and_an_exported_script_lives_with_it(script):
    cudnn = torch.backends.cudnn
    cudnn.conv.fp32_precision = "ieee"
    try:
        with modes.applied({"cudnn_allow_tf32": True}):
            assert cudnn.conv.fp32_precision == "tf32"
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
    finally:
        cudnn.allow_tf32 = True
    path = script("""
        import torch
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        torch.jit.script(torch.nn.Conv1d(1, 1, 1))(torch.ones(1, 1, 2))
        print("done")
    """)
    found = jitviz.replay(
        path, settings=jitviz.Settings(cudnn_benchmark=True, cudnn_allow_tf32=False)
    )
    assert plain_python(found.export("exported.py")) == "done\n"


@pytest.fixture
def fake_gpu(monkeypatch):
    waits = []
    answers = {"is_available": True, "current_device": 0, "get_device_name": "a GPU"}
    for name, answer in (answers | {"is_current_stream_capturing": False}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: waits.append(1))
    return waits


def test_tensors_in_lists_and_dicts_are_waited_for(fake_gpu):
    second = SimpleNamespace(is_cuda=True, get_device=lambda: 1)
    assert meters.busy_gpus(({"boxes": [second]}, 3)) == [0, 1]


def test_a_cudnn_that_does_not_tell_its_version_costs_nothing_else(fake_gpu, monkeypatch):
    def refuse():
        raise RuntimeError("cuDNN version incompatibility")

    monkeypatch.setattr(torch.backends.cudnn, "version", refuse)
    assert meters.environment()["gpu"] == "a GPU"


def test_an_exported_timer_does_not_wait_during_a_capture(fake_gpu, monkeypatch):
    names = {}
    exec(fill("exports/timer.py.jinja", timer="timed", counts={}, has_gpu=True), names)
    for is_capturing, waits in ((True, 0), (False, 2)):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda on=is_capturing: on)
        with names["timed"]("call"):
            pass
        assert len(fake_gpu) == waits


@pytest.mark.parametrize(
    ("is_cuda", "is_frozen_there", "expected"),
    [(1, 0, "meta"), (0, 1, "cuda:1"), (0, 0, "cpu")],
)
def test_inputs_from_the_command_line_go_to_the_weights(
    fake_gpu, monkeypatch, is_cuda, is_frozen_there, expected
):
    torch.jit.script(nn.ReLU()).save("model.pt")
    source = Target("model.pt", from_specs(["3"])).replayable(1).subject.source

    class Loaded(SimpleNamespace):
        def __call__(self, number):
            pass

    weights = {"weight": SimpleNamespace(is_cuda=is_cuda, device="meta")}
    constant = SimpleNamespace(is_cuda=is_frozen_there, device="cuda:1")
    node = SimpleNamespace(output=lambda: SimpleNamespace(toIValue=lambda: constant))
    graph = SimpleNamespace(findAllNodes=lambda kind: [node])
    model = Loaded(state_dict=lambda: weights, graph=graph, code="")
    monkeypatch.setattr(torch, "is_tensor", lambda value: value is constant)
    monkeypatch.setattr(torch.jit, "load", lambda *_, **__: model)
    monkeypatch.setattr(torch, "manual_seed", lambda seed: None)
    exec(source, names := {})
    assert names["device"] == expected


def test_a_live_gpu_models_weights_are_kept_on_the_cpu(monkeypatch):
    layer, copies = nn.Linear(1, 1), []
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: copies.append(1) or self.clone(), False)
    with live.left_untouched(layer):
        assert len(copies) == 2


def test_switching_the_fuser_off_covers_nvfuser(script, python_with):
    path = script("""
        import torch
        if hasattr(torch._C._jit_set_nvfuser_enabled, "__code__"):  # pinned by jitviz
            print("off")
    """)
    off = jitviz.Settings(fuser=False)
    assert jitviz.replay(path, python=python_with("1.12.0"), settings=off).runs[0].output == "off\n"


@with_a_gpu
@pytest.mark.parametrize("name", [name for name in REPORTS if REPORTS[name].rule])
def test_on_a_gpu_the_same_reports_have_the_same_cause(script, name):
    found = jitviz.diagnose(script(REPORTS[name].source))
    assert not cpu_stood_in(found.runs[0])
    assert REPORTS[name].rule in [each.rule for each in found.findings]


@with_a_gpu
def test_on_a_gpu_inputs_follow_a_saved_model_and_a_live_one_takes_no_more_memory(command):
    model = nn.Linear(1024, 1024).cuda().eval()
    for compiled in (torch.jit.script(model), torch.jit.freeze(torch.jit.script(model))):
        compiled.save("model.pt")
        assert command("replay", "model.pt", "--input", "float32[1,1024]")[0] == 0
    before = torch.cuda.memory_allocated()
    with live.left_untouched(model):
        assert torch.cuda.memory_allocated() == before
    assert jitviz.profile(model, torch.ones(1, 1024).cuda()).hotspots[0].operator == "aten::linear"


@with_a_gpu
def test_on_a_gpu_the_many_ways_run_as_they_do_on_the_stand_in(script):
    source = textwrap.dedent(EVERY_WAY).replace("device_count() == 1", "device_count()")
    assert jitviz.replay(script(source)).runs[0].output.endswith("torch.Size([2]) True True\n")


POSITIONS = """
    import io
    import torch
    from torch import nn

    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(8, 4)
        def forward(self, x):
            return x + self.table(torch.arange(x.size(0), device=x.device))

    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(Positions().eval(), torch.randn(5, 4)), saved)
    saved.seek(0)
    torch.jit.load(saved, map_location="cuda")(torch.randn(5, 4, device="cuda"))
"""


@with_a_gpu
def test_on_a_gpu_a_batch_that_overruns_a_table_does_not_end_the_checks(script):
    found = jitviz.fix(script(POSITIONS))
    assert found.status == "fixed" and "Eager mode fails" not in str(found)


def test_a_rehearsal_raises_for_a_bad_index_before_the_kernel_and_changes_nothing():
    table, ran = torch.ones(3, 2), []

    class Kernels(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            ran.append(args[0] if args else None)
            return operator(*args, **(kwargs or {}))

    good, bad = torch.tensor([0, 0]), torch.tensor([3])
    with Kernels(), Rehearsal(), pytest.raises(IndexError):
        nn.functional.embedding(bad, table)
    assert not any(tensor is table for tensor in ran)
    with Rehearsal():
        table.index_add_(0, good, torch.ones(2, 2))
    assert table[:, 0].tolist() == [3, 1, 1]


@with_a_gpu
@pytest.mark.parametrize("capture", ["script", "export", "compile"])
def test_on_a_gpu_recorded_calls_are_profiled_and_the_model_comes_back_there(capture):
    model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()).cuda().eval()
    with jitviz.record_calls(model) as calls, torch.no_grad():
        model(torch.ones(1024, 4096, device="cuda"))
    slowest = jitviz.profile(model, calls=calls, capture=capture).hotspots[0]
    assert (slowest.module, slowest.operator) == ("0", "aten::linear")
    assert jitviz.rebuild(model)[0].weight.is_cuda


TRAINING = """
    import torch
    from torch import nn

    about, side = torch.cuda.get_device_properties(0), torch.cuda.Stream()
    generator = torch.Generator(device="cuda").manual_seed(0)
    assert isinstance(generator, torch.Generator) and torch.cuda.is_bf16_supported()
    net = nn.Linear(4, 4).to(0)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True, capturable=True)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def loss_of(x):
        offset = torch.arange(4, device=x.device) + torch.ones(4).cuda()
        return (net(x) + offset + torch.zeros(4, device=torch.cuda.current_device())).sum()

    for _ in range(2):
        torch.cuda.set_stream(side)
        x = torch.randn(2, 4, generator=generator, device="cuda") * torch.fft.fftfreq(4, device=0)
        x.record_stream(torch.cuda.current_stream())
        loss_of(x).backward()
        optimizer.step()
        torch.accelerator.synchronize()
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    print(torch.cuda.memory_stats()["num_ooms"] / about.total_memory, about.multi_processor_count)
"""


@without_a_gpu
def test_a_compiled_training_loop_runs_with_its_graphs_and_mixes_no_devices(script):
    found = jitviz.replay(script(TRAINING))
    (run,) = found.runs
    assert run.output.endswith("0.0 1\n") and not all_gaps(found._record), run.output
    kinds = {k for graph in run.graphs.values() for m in graph.methods.values() for k in m.kinds}
    assert "aten::arange" in kinds and run.observed(DeviceCheck) == [DeviceCheck(verdict="clean")]


@without_a_gpu
@pytest.mark.parametrize(
    "line",
    [
        "torch.cuda.get_device_properties(0).L2_cache_size",
        pytest.param(
            "@torch.compile(backend='eager')\ndef f(x, side=torch.cuda.Stream()):\n"
            "    with torch.cuda.stream(side):\n        return x + 1\nf(x)",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_what_the_stand_in_lacks_is_not_blamed_on_the_script(script, line):
    found = jitviz.replay(script(f"import torch\nx = torch.ones(1).cuda()\n{line}"))
    assert found.status == "incomplete" and not any(map(is_fault, found.findings))
    assert "needs a real GPU" in str(found)
