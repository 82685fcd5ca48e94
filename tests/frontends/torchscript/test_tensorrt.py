"""A model that is handed to Torch-TensorRT. Neither that nor a GPU is here."""

import pytest

import jitviz

HEAD = """\
import torch_tensorrt
import torch
from torch import nn
from torch_tensorrt.ts import compile as to_tensorrt
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.up = nn.Upsample(scale_factor=2.0, mode="bilinear")
    def forward(self, x):
        return {}
net, x = Net().eval(), torch.rand(1, 2, 4, 4)
inputs = [torch_tensorrt.Input(min_shape=x.shape, opt_shape=x.shape, max_shape=x.shape)]
with torch_tensorrt.logging.debug():
    engine = to_tensorrt({}, inputs=inputs, enabled_precisions={{torch_tensorrt.dtype.half}})
torch.jit.save(engine, "engine.ts")
"""
BAKED = "x * self.weight + torch.arange(4.0, device=x.device)"


def rules_of(found):
    return {finding.rule for finding in found.findings if finding.severity != "note"}


@pytest.mark.parametrize(
    ("result", "handed", "rules"),
    [
        (BAKED, "torch.jit.trace(net, x)", {"baked-device", "on-the-cpu-for-tensorrt"}),
        (BAKED, "torch.jit.trace(net, x).cuda()", {"device-mismatch"}),
        (BAKED, "torch.jit.trace(net.cuda(), x.cuda())", set()),
        ("self.up(x) + self.up(x)", "torch.jit.script(net.cuda())", {"shared-raise-condition"}),
    ],
)
@pytest.mark.extended
def test_the_model_is_checked_and_the_run_says_that_tensorrt_did_not_run(
    script, tmp_path, monkeypatch, result, handed, rules
):
    monkeypatch.chdir(tmp_path)
    found = jitviz.diagnose(script(HEAD.format(result, handed)))
    assert rules_of(found) == rules
    assert found.status != "healthy" and "TensorRT itself did not run" in " ".join(
        str(found).split()
    )
    assert not (tmp_path / "engine.ts").exists()


def test_where_it_is_installed_its_compilation_is_a_build(script):
    script(
        "def compile(module, inputs):\n    module(*inputs)\n    return module\n",
        "torch_tensorrt.py",
    )
    path = script("""
        import torch, torch_tensorrt
        torch_tensorrt.compile(torch.jit.script(torch.nn.ReLU()), inputs=[torch.ones(2)])
        """)
    found = jitviz.replay(path)
    built = [str(build) for build in found.runs[0].builds]
    assert built == ["torch.jit.script(ReLU)", "torch_tensorrt.compile(ReLU)"]
    assert not found.runs[0].calls and "did not run" not in str(found)


def test_a_script_that_can_do_without_it_is_left_to(script):
    path = script("""
        import torch
        try:
            import torch_tensorrt
        except ImportError:
            print("without")
        """)
    assert jitviz.replay(path).runs[0].output.strip() == "without"
