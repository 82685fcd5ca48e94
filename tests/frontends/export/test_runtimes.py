"""A model that goes on to ONNX Runtime or AOTInductor is held against eager mode there too."""

import subprocess
import sys

import pytest

import jitviz
from jitviz import JitvizError

pytestmark = pytest.mark.extended

HEAD = """\
import io, os, onnx, onnxruntime, torch
from torch import nn
import torch.nn.functional as F
class Net(nn.Module):
    def __init__(self):
        super().__init__(); self.linear = nn.Linear(4, 4)
        self.calls = 0
    def forward(self, x):
        {}
        {}
        {}
torch.manual_seed(0)
net, x = Net().eval(), torch.rand(2, 3, 4, 4)
"""


@pytest.fixture
def program(script, tmp_path, monkeypatch):
    """The three lines of forward are lines 9 to 11."""
    monkeypatch.chdir(tmp_path)

    def write(forward, *lines):
        return script(HEAD.format(*forward, "", "") + "\n".join(lines) + "\n")

    return write


def faults(found):
    return [finding for finding in found.findings if finding.severity != "note"]


def output_of(found, tmp_path):
    """Of the patched script, in plain Python."""
    (text,) = found.sources.values()
    (tmp_path / "patched.py").write_text(text)
    ran = subprocess.run([sys.executable, "patched.py"], capture_output=True, text=True, check=True)
    return ran.stdout.splitlines()[-1]


def test_the_first_wrong_operator_is_named_though_the_script_never_runs_the_file(program):
    forward = "x = self.linear(x).relu()", "x = F.avg_pool2d(x, 2, divisor_override=1)", "return x"
    path = program(forward, 'torch.onnx.export(net, (x,), "a.onnx")', 'os.remove("a.onnx")')
    found = jitviz.diagnose(path)
    (fault,) = faults(found)
    assert (found.status, fault.location) == ("faulty", "script.py:10")
    assert "`avg_pool2d`" in fault.message and "Net in ONNX Runtime" in fault.message


def test_what_the_older_exporter_bakes_in_is_found_and_cured(program, tmp_path):
    path = program(
        ["return self.linear(x).sum(0) / len(x)"],
        'torch.onnx.export(net, x, "a.onnx", dynamo=False, input_names=["x"],',
        '                  dynamic_axes={"x": {0: "batch"}})',
        'onnx.checker.check_model(onnx.load("a.onnx"))',
        'session, x = onnxruntime.InferenceSession("a.onnx"), torch.rand(5, 3, 4, 4)',
        "(y,) = session.run([session.get_outputs()[0].name], {'x': x.numpy()})",
        "print(torch.allclose(torch.tensor(y), net(x), atol=1e-6))",
    )
    found = jitviz.fix(path)
    assert (found.status, faults(found)[0].location) == ("fixed", "script.py:9")
    assert "x.size(0)" in found.patch and output_of(found, tmp_path) == "True"


def test_an_operator_that_onnx_lacks_is_named_with_its_line(program):
    forward = "x = self.linear(x)", "x = torch.linalg.solve(x + torch.eye(4), x)", "return x"
    (fault,) = faults(jitviz.replay(program(forward, "torch.onnx.export(net, (x,))")))
    assert (fault.rule, fault.location) == ("no-onnx-operator", "script.py:10")
    assert fault.message == "ONNX has no form of `linalg.solve`."


def test_a_later_opset_and_a_free_axis_are_tried(program, tmp_path):
    path = program(
        ["return self.linear(x).tril()"],
        'torch.onnx.export(net, x, "a.onnx", dynamo=False, opset_version=11, input_names=["x"])',
        'session = onnxruntime.InferenceSession("a.onnx")',
        "print(session.run(None, {'x': torch.rand(5, 3, 4, 4).numpy()})[0].shape)",
    )
    found = jitviz.fix(path)
    assert found.status == "fixed" and "opset_version=14" in found.patch
    assert output_of(found, tmp_path) == "(5, 3, 4, 4)"


def test_an_error_of_torch_export_gets_its_patch(program, tmp_path):
    path = program(
        ["if x.mean() > 0.2:", "    x = x - 1", "return x"],
        "served = torch.onnx.export(net, (x,), verbose=False)",
        "print([torch.allclose(served(v)[0], net(v)) for v in (x, -x)])",
    )
    found = jitviz.fix(path)
    assert (found.status, faults(found)[0].rule) == ("fixed", "export-error")
    assert output_of(found, tmp_path) == "[True, True]"


def test_ordinary_uses_are_no_fault(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = jitviz.diagnose(
        script("""
            import io, onnxruntime, torch
            from torch import nn

            class Keywords(nn.Module):
                def forward(self, a, unused=None, b=None, scale=2.0):
                    return {"sum": (a - 2 * b) * scale, "wave": torch.fft.rfft(a)}

            class Dropping(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.layers = nn.Sequential(nn.ReLU(True), nn.Linear(4, 2), nn.Dropout())
                def forward(self, ignored, x, scale=3.0):
                    y = self.layers(x)
                    return y * scale, y.argmax()

            def run(source, *arrays, wanted=slice(None)):
                session = onnxruntime.InferenceSession(source)
                names = [output.name for output in session.get_outputs()][wanted]
                return session.run(names, {i.name: a for i, a in zip(session.get_inputs(), arrays)})

            a, b = torch.randn(3, 4), torch.randn(3, 4)
            torch.onnx.export(Keywords().eval(), kwargs={"b": b, "a": a}).save("keywords.onnx")
            run("keywords.onnx", a.numpy()[::-1], b.numpy())

            net, buffer = Dropping(), io.BytesIO()
            torch.onnx.export(net, (torch.ones(7), a), buffer, dynamo=False)
            with torch.no_grad():
                net.layers[1].weight += 1  # training goes on
            scale = torch.tensor(0.5, dtype=torch.float64).numpy()
            (best,) = run(buffer.getvalue(), b.numpy(), scale, wanted=slice(1, 2))
            assert best.shape == ()
            """)
    )
    assert (found.status, faults(found)) == ("healthy", [])
    assert "It gives eager's outputs in 2 calls" in str(found)


def test_a_file_of_unknown_origin_is_timed_and_not_compared(program):
    jitviz.replay(program(["return x"], 'torch.onnx.export(net, x, "a.onnx", dynamo=False)'))
    path = program(
        ["return x"],
        'session = onnxruntime.InferenceSession("a.onnx")',
        "session.run(None, {session.get_inputs()[0].name: x.numpy()})",
    )
    found = jitviz.diagnose(path)
    assert found.runs[0].calls[0].callable == "a.onnx in ONNX Runtime" and not faults(found)
    assert "eager's outputs" not in str(found)


def test_a_counter_that_a_package_freezes_is_cured_and_the_package_replays(program, tmp_path):
    path = program(
        ["self.calls += 1", "return x * self.calls"],
        "exported = torch.export.export(net, (x,))",
        'torch._inductor.aoti_compile_and_package(exported, package_path="net.pt2")',
        'served = torch._inductor.aoti_load_package("net.pt2")',
        "print([round((served(x) / x).mean().item()) for _ in range(3)])",
    )
    found = jitviz.fix(path, timeout=600)
    fault = faults(found)[0]
    assert (found.status, fault.location) == ("fixed", "script.py:9")
    assert "`self.calls` is frozen" in fault.message and "Call 2 of Net in AOTI" in fault.message
    assert output_of(found, tmp_path) == "[1, 2, 3]"

    import torch

    replayed = jitviz.replay("net.pt2", torch.ones(2, 3, 4, 4))
    assert {call.callable for call in replayed.runs[0].calls} == {"net.pt2 in AOTInductor"}
    with pytest.raises(JitvizError, match="inputs do not fit"):
        jitviz.replay("net.pt2", torch.ones(5, 3, 4, 4))
    with pytest.raises(JitvizError, match="no example"):
        jitviz.replay("net.pt2")


def test_a_size_that_a_package_does_not_check_is_a_fault(program):
    path = program(
        ["return x + 1"],
        "package = torch._inductor.aoti_compile_and_package(torch.export.export(net, (x,)))",
        "torch._inductor.aoti_load_package(package)(torch.ones(3, 3, 4, 4))",
    )
    (fault,) = faults(jitviz.replay(path, timeout=600))
    assert fault.rule == "refused-input" and "x.size()[0] == 2" in fault.message


def test_what_no_usual_input_shows_is_found_or_left_unchecked(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = jitviz.diagnose(
        script("""
            import onnx, onnxruntime, torch

            class Cut(torch.nn.Module):
                def forward(self, x):
                    if x.size(1) > 700:
                        x = x[:, :700]
                    return x.sum(1)

            free = {"input_names": ["x"], "dynamic_axes": {"x": {1: "length"}}}
            torch.onnx.export(Cut().eval(), (torch.rand(2, 8),), "new.onnx", **free)
            """),
        ignore="fixed-sizes",
    )
    assert "size 701 on axis 1" in faults(found)[0].message
    assert found.status == "faulty" and not any(r.is_usable for r in found.remedies)


@pytest.mark.parametrize(
    ("sizes", "status"),
    [
        ("{1: Dim.AUTO}", "unchecked"),
        ("{0: Dim.AUTO}", "healthy"),
        ("{1: Dim('n', max=10**7)}", "healthy"),
    ],
)
def test_a_branch_too_far_to_try_is_unchecked_if_the_file_may_get_there(
    sizes, status, script, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    found = jitviz.diagnose(
        script(f"""
            import onnxruntime, torch
            from torch.export import Dim

            class Far(torch.nn.Module):
                def forward(self, x):
                    return x * 2 if x.size(1) > 10**8 else x + 1

            x = torch.rand(2, 8)
            torch.onnx.export(Far().eval(), (x,), "far.onnx", dynamic_shapes=({sizes},))
            onnxruntime.InferenceSession("far.onnx").run(None, {{"x": x.numpy()}})
            """),
        ignore="fixed-sizes",
    )
    assert found.status == status


@pytest.mark.parametrize(
    ("forward", "lines", "why"),
    [
        (["if x.size(0) > 10**7:", "    x = -x", "return x"], [], "branch at script.py:9"),
        (
            ["return -x"],
            [
                'model = onnx.load("a.onnx"); model.graph.node[0].op_type = "Abs"',
                'onnx.save(model, "a.onnx"); onnxruntime.InferenceSession("a.onnx")',
            ],
            "not a file as torch.onnx.export wrote it",
        ),
        (
            ["return -x"],
            [
                "value = onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy())",
                'onnxruntime.InferenceSession("a.onnx").run_with_ort_values(None, {"x": value})',
            ],
            "run_with_ort_values",
        ),
    ],
)
def test_what_was_not_compared_is_not_healthy(program, forward, lines, why):
    free = 'input_names=["x"], dynamic_axes={"x": {0: "batch"}}'
    export = f'torch.onnx.export(net, x, "a.onnx", dynamo=False, {free})'
    found = jitviz.diagnose(program(forward, export, *lines))
    assert found.status == "unchecked" and why in " ".join(str(found).split())


def test_names_in_another_order_than_the_arguments_are_put_right(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = script("""
        import onnxruntime, torch

        class Less(torch.nn.Module):
            def forward(self, a, b):
                return a - b

        given = {"b": torch.ones(1), "a": torch.full((1,), 5.0)}
        torch.onnx.export(Less(), (), "a.onnx", kwargs=given, input_names=[*given], dynamo=False)
        feed = {name: tensor.numpy() for name, tensor in given.items()}
        print(onnxruntime.InferenceSession("a.onnx").run(None, feed)[0])
        """)
    found = jitviz.fix(path)
    assert (faults(found)[0].rule, found.status) == ("misnamed-input", "fixed")
    assert output_of(found, tmp_path) == "[4.]"


def test_a_check_inside_torchs_own_layer_is_no_branch_of_the_models(program):
    free = 'input_names=["x"], dynamic_axes={"x": {0: "batch"}}'
    export = f'torch.onnx.export(net, x, "a.onnx", dynamo=False, {free})'
    assert jitviz.diagnose(program(["return F.group_norm(x, 3)"], export)).status == "healthy"
