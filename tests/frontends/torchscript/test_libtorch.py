"""runtime=libtorch, with the real LibTorch. The first of these builds the C++ program."""

import pytest
import torch

import jitviz
from jitviz import JitvizError, Settings
from jitviz.record.handoff import LibTorchComparison
from jitviz.record.settings import cpp_snippet

FROM_CPP = Settings(runtime="libtorch")


def faults(found):
    return [finding for finding in found.findings if finding.severity != "note"]


@pytest.mark.extended
def test_the_second_call_stall_is_shown_and_cured_from_cpp(tmp_path):
    found = jitviz.diagnose("gallery:second-call-stall", settings=FROM_CPP)
    assert faults(found)[0].rule == "warmup-stall"
    cure = next(remedy for remedy in found.remedies if remedy.settings.optimize is False)
    assert cure.verdict == "cure" and found.runs[cure.run].settings == FROM_CPP
    assert "torch::jit::setGraphExecutorOptimize(false);" in cure.cpp
    assert cure.cpp in str(found) and cure.cpp in found.export(tmp_path / "a.md").read_text()
    with pytest.warns(UserWarning, match="runtime=libtorch, which cannot be written"):
        found.export(tmp_path / "a.py")
    assert ("C++", "passed") in [(check.name, check.result) for check in cure.checks]


@pytest.mark.extended
def test_cpp_follows_the_script_through_training_and_any_kind_of_argument(script):
    path = script("""
        from typing import Dict, List, NamedTuple, Optional
        import torch
        from torch import Tensor, nn

        class Pair(NamedTuple):
            left: Tensor
            count: int

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
                self.scale, self.calls = 1.0, 0

            def forward(self, xs: List[Tensor], by: Dict[str, List[float]], pair: Pair,
                        shift: Optional[float] = None):
                self.calls += 1
                y = self.layers(xs[0] + pair.left) * self.scale * by["k"][0] + self.calls
                if shift is not None:
                    y = y + shift
                return Pair(y, pair.count + int(torch.is_grad_enabled())), {"sizes": y.size()}

        model, x = torch.jit.script(Net()), torch.randn(4, 3)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(8):
            with torch.set_grad_enabled(step < 6):
                pair, _ = model([x], {"k": [2.0]}, Pair(x, step), shift=1 if step else None)
            if step < 3:
                pair.left.square().sum().backward()
                optimizer.step()
            model.scale += step == 3
            model.layers.__getattr__("0").bias.data += step == 4
            model.train(step < 5)
        print(model.calls, torch.jit.trace(torch.neg, x)(x).shape)
        """)
    found = jitviz.replay(path, settings=FROM_CPP, repeat=0)
    verdicts = [call.verdict for call in found.runs[0].observed(LibTorchComparison)]
    assert (faults(found), verdicts) == ([], ["equal"] * 9)
    assert found.runs[0].output.strip() == "8 torch.Size([4, 3])"


@pytest.mark.extended
def test_an_operator_that_only_python_has_fails_in_cpp(script):
    path = script("""
        import torch

        @torch.library.custom_op("mine::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        @torch.jit.script
        def model(x):
            return torch.ops.mine.twice(x)

        model(torch.ones(2))
        """)
    found = jitviz.replay(path, settings=FROM_CPP)
    (fault,) = (finding for finding in faults(found) if finding.severity == "error")
    assert fault.rule == "fails-in-libtorch" and "no operator mine::twice" in fault.message


@pytest.mark.extended
def test_a_flag_that_cpp_sets_in_vain_is_found_in_a_saved_model(tmp_path):
    x = torch.rand(1, 2, 8, 8)
    torch.jit.trace(torch.nn.ConvTranspose2d(2, 3, 4), x).save(tmp_path / "up.pt")
    settings = Settings(runtime="libtorch", cudnn_benchmark=True)
    found = jitviz.replay(tmp_path / "up.pt", x, settings=settings, repeat=90)
    assert len({call.seconds for call in found.runs[0].calls}) > 45  # each has a time of its own
    assert [fault.rule for fault in faults(found)] == ["baked-backend-flag"]
    assert {call.verdict for call in found.runs[0].observed(LibTorchComparison)} == {"equal"}


def test_with_no_compiler_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("JITVIZ_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(JitvizError, match=r"needs a C\+\+ compiler.*apt install g\+\+"):
        jitviz.replay("gallery:second-call-stall", settings=FROM_CPP)


@pytest.mark.extended
def test_every_line_of_cpp_that_a_cure_may_give_compiles(tmp_path):
    import subprocess

    from jitviz.record.settings import DECLARED
    from jitviz.worker.libtorch.compiling import command

    blocks = [
        cpp_snippet(Settings(runtime="libtorch", **{name: value}))
        for name, declared in DECLARED.items()
        for value in (declared.choices or [2] if declared.cpp else [])
    ]
    (tmp_path / "cures.cpp").write_text(
        "#include <torch/script.h>\n#include <ATen/Parallel.h>\n"
        "#include <torch/csrc/jit/passes/tensorexpr_fuser.h>\n"
        "void serve(torch::jit::Module model, std::vector<torch::jit::IValue> inputs) {\n"
        + "".join(f"{{\n{block}\n}}\n" for block in blocks)
        + "}\n"
    )
    words = command("c++", str(tmp_path / "cures.cpp"), "/dev/null")
    ran = subprocess.run([*words, "-fsyntax-only"], capture_output=True, text=True, check=False)
    assert len(blocks) > 15 and ran.returncode == 0, ran.stderr[:3000]
