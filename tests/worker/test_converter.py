"""What a migration writes is right or raises. Each file is checked here with plain torch."""

import warnings

import onnxruntime
import pytest
import torch
from torch import nn

from jitviz.worker.export import methods
from jitviz.worker.export.converter import Converter
from jitviz.worker.export.routes import Subject

pytestmark = pytest.mark.extended
FORMATS = pytest.mark.parametrize("suffix", [".pt2", ".onnx"])


@pytest.fixture
def convert(tmp_path):
    def run(model, *args, suffix=".pt2", method="forward"):
        is_compiled = isinstance(model, torch.jit.ScriptModule)
        models = (None, model) if is_compiled else (model, None)
        subject = methods.as_forward(Subject(*models, is_compiled, [(args, {})]), method)
        path = str(tmp_path / f"new{suffix}")
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            report = Converter(subject, {"path": path, "cases": str(tmp_path / "cases")}).convert()
        return report, loaded(path) if "route" in report else None

    torch.manual_seed(0)
    return run


def loaded(path):
    if path.endswith(".pt2"):
        return torch.export.load(path).module()
    session = onnxruntime.InferenceSession(path)

    def call(*args):
        feed = {
            given.name: arg.numpy() for given, arg in zip(session.get_inputs(), args, strict=True)
        }
        return torch.from_numpy(session.run(None, feed)[0])

    return call


def in_the_way(report):
    return " ".join(obstacle["what"] for obstacle in report["obstacles"])


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.memory = nn.Linear(4, 6), torch.zeros(1, 6)

    def forward(self, x):
        self.memory = torch.tanh(self.mix(x) + self.memory).detach()
        return self.memory.sum(1)


@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
def test_state_at_batch_1_goes_on_from_call_to_call(convert, prepare):
    module = Stream()
    _, served = convert(prepare(module), torch.rand(1, 4))
    for x in torch.rand(4, 1, 4):
        torch.testing.assert_close(served(x), module(x))


def test_onnx_cannot_have_that_state(convert):
    report, served = convert(Stream(), torch.rand(1, 4), suffix=".onnx")
    assert served is None and "`memory`" in in_the_way(report)


class Scaling(nn.Module):
    seen = 0

    def forward(self, x):
        self.seen += 1
        return x * self.seen


class WarmingUp(nn.Module):
    def __init__(self, limit=1000):
        super().__init__()
        self.steps, self.limit = 0, limit

    def forward(self, x):
        self.steps += 1
        return x * 2 if self.steps > self.limit else x


class Noting(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.width = 0, 0

    def forward(self, x):
        self.steps += 1
        self.width = x.dim()
        return x + 1


def test_a_counter_counts_on(convert):
    _, served = convert(Scaling(), torch.ones(2, 2))
    assert [served(torch.ones(3, 2))[0, 0].item() for _ in range(3)] == [1, 2, 3]


@FORMATS
@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
def test_a_counter_that_matters_only_late_is_not_verified(convert, prepare, suffix):
    report, served = convert(prepare(WarmingUp()), torch.ones(2, 2), suffix=suffix)
    assert served is None and "`steps`" in in_the_way(report)


@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
def test_what_is_only_noted_is_not_in_the_way(convert, prepare):
    _, served = convert(prepare(Noting()), torch.ones(2, 2))
    assert served(torch.zeros(3, 2)).sum() == 6


class Special(nn.Module):
    def forward(self, x, y):
        if x.size(0) == 0:
            return torch.ones(3)
        if x.size(1) > 1000 or x.size(1) % 64 == 63:
            x = -x
        if x.size(0) == y.size(0):
            x = x + y[:, None]
        return x - x.mean(0) if x.size(0) > 1 else x


@FORMATS
def test_each_thing_that_is_held_fixed_raises(convert, suffix):
    module = Special()
    _, served = convert(module, torch.rand(4, 3), torch.rand(4), suffix=suffix)
    x, y = torch.rand(7, 9), torch.rand(7)
    torch.testing.assert_close(served(x, y), module(x, y))
    unfit = [(x[:0], y[:0]), (x[:1], y[:1]), (x.double(), y), (x, y[:5]), (x[..., None], y)]
    for args in (*unfit, (torch.rand(7, 1001), y), (torch.rand(7, 63), y)):
        with pytest.raises(Exception, match=r"Guard failed|dtype|data type|sizes mismatch|rank"):
            served(*args)


@FORMATS
def test_sizes_that_are_right_stay_allowed(convert, suffix):
    module = nn.Sequential(nn.Linear(3, 2), nn.ReLU()).eval()
    report, served = convert(module, torch.rand(1, 3), suffix=suffix)
    assert report["least"] == []
    for x in (torch.rand(1, 3), torch.rand(9, 3)):
        torch.testing.assert_close(served(x), module(x))


class Quantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = (
            torch.ao.quantization.QuantStub(),
            torch.ao.quantization.DeQuantStub(),
        )
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return self.leave(self.conv(self.enter(x)))


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_goes_by_the_older_exporter(convert):
    module, x = Quantized().eval(), torch.rand(1, 3, 8, 8)
    module.qconfig = torch.ao.quantization.get_default_qconfig()
    torch.ao.quantization.prepare(module, inplace=True)(x)
    module = torch.ao.quantization.convert(module)
    traced, module_step = torch.jit.trace(module, x), module.conv.scale
    report, served = convert(traced, x, suffix=".onnx")
    assert report.get("route") == "older ONNX exporter", report
    other = torch.rand(3, 3, 8, 8)
    steps = ((served(other) - traced(other)) / module_step).abs().round()
    assert steps.max() <= 1 and steps.mean() < 0.02
    assert report["quantization_step"] == pytest.approx(module_step, rel=0.01)


class Two(nn.Module):
    def forward(self, x):
        return x + 1

    @torch.jit.export
    def halve(self, x, times: int = 2):
        return x / 2**times


@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
def test_another_method_takes_the_place_of_forward(convert, prepare):
    report, served = convert(prepare(Two()), torch.ones(2), method="halve")
    assert served(torch.ones(3)).tolist() == [0.25] * 3 and report["inputs"] == ["x"]


def test_an_onnx_file_has_no_path_or_source_line_in_it(convert, tmp_path):
    convert(Two(), torch.ones(2), suffix=".onnx")
    assert b"test_converter" not in (tmp_path / "new.onnx").read_bytes()


class Smoothing(nn.Module):
    level = None

    def forward(self, x):
        self.level = x if self.level is None else 0.9 * self.level + 0.1 * x
        return self.level


class Peak(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.tensor(1e6))

    def forward(self, x):
        self.peak.copy_(torch.maximum(self.peak, x.max()))
        return x / self.peak


class Writing(nn.Module):
    def forward(self, cache):
        cache[0] += 1
        return cache.sum()


class Stepping(nn.Module):
    def forward(self, x):
        for _ in range(int(x.isfinite().sum())):
            x = x * 1.5
        return x


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [(Smoothing, ".pt2"), (Smoothing, ".onnx"), (Peak, ".onnx"), (Writing, ".onnx")],
)
def test_state_that_the_example_does_not_show_is_not_lost(convert, kind, suffix):
    assert convert(kind(), torch.rand(2, 3), suffix=suffix)[1] is None


def test_a_loop_by_values_is_never_traced(convert):
    _, served = convert(Stepping(), torch.rand(2, 3), suffix=".onnx")
    x = torch.tensor([[1.0, torch.inf, 1.0], [1.0, 1.0, torch.inf]])
    assert served is None or torch.equal(served(x), Stepping()(x))
