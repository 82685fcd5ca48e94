"""`migrate`: what it writes, what it verifies, and what it refuses."""

import json

import pytest
import torch
from torch import nn

import jitviz
from jitviz import JitvizError

BRANCH = """
    import torch
    from torch import nn

    class Gate(nn.Module):
        def forward(self, x):
            if x.sum() > {}:
                return x * 2
            return x - 1

    model = torch.jit.{}
    model(torch.rand(2, 3))
    """


class Walk(nn.Module):
    def forward(self, x):
        while x.norm() > 1:
            x = x / 2
        return x


class Signed(nn.Module):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 1


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(8, 4), nn.Linear(4, 8)

    def forward(self, x):
        return self.decoder(self.encoder(x))

    @torch.jit.export
    def encode(self, x):
        return self.encoder(x)


class Decay(nn.Module):
    def forward(self, x):
        level = torch.zeros_like(x[:, 0])
        for step in range(x.size(1)):
            level = level * 0.9 + x[:, step]
        return level


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ).eval()


@pytest.mark.extended
def test_a_trace_of_batch_1_becomes_a_program_for_any_batch(tmp_path, command):
    module, output = small_cnn(), tmp_path / "new.pt2"
    torch.jit.trace(module, torch.rand(1, 3, 8, 8)).save(tmp_path / "old.pt")
    status, out, _ = command(
        "migrate", tmp_path / "old.pt", "-o", output, "--input", "float32[1,3,8,8]", "--json"
    )
    done = json.loads(out)
    assert (status, done["verified"], done["route"]) == (0, True, "converter")
    assert {"batch 2", "batch 6", "values × -1"} <= {*done["equal"]}
    assert "axis 0" in done["free_sizes"][0] and "axis 1 = 3" in done["fixed_sizes"][0]
    assert done["seconds_before"] > 0 < done["seconds_after"]
    assert "no eager source" in done["remarks"][0]
    x = torch.rand(5, 3, 9, 9)
    torch.testing.assert_close(torch.export.load(output).module()(x), module(x))


@pytest.mark.extended
def test_a_live_module_is_exported_from_its_source_and_left_as_it_was(tmp_path):
    module = small_cnn().train()
    done = jitviz.migrate(module, tmp_path / "new.pt2", torch.rand(2, 3, 8, 8))
    assert (done.verified, done.route) == (True, "export")
    assert "training mode" in str(done)
    assert module[1].num_batches_tracked == 0
    assert torch.export.load(done.output).state_dict["1.num_batches_tracked"] == 0


@pytest.mark.extended
@pytest.mark.parametrize("threshold", ["0", "-1e9"])  # no made-up input crosses the second
def test_a_baked_branch_is_not_verified_when_its_source_is_at_hand(
    threshold, script, tmp_path, command
):
    path = script(BRANCH.format(threshold, "trace(nn.Sequential(Gate()), torch.ones(2, 3))"))
    output = tmp_path / "new.pt2"
    output.write_text("as it was")
    status, out, _ = command("migrate", path, "-o", output)
    assert (status, output.read_text()) == (1, "as it was")
    assert "module 0, script.py:6: a Python branch" in out and "Verified" not in out


@pytest.mark.extended
def test_a_live_trace_is_held_against_the_source_that_is_named(tmp_path):
    x = torch.ones(2, 3)
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(Signed(), x)
    with pytest.raises(JitvizError, match="a Python branch"):
        jitviz.migrate(traced, tmp_path / "new.pt2", x, against=Signed())
    with pytest.raises(JitvizError, match="already differ"):
        jitviz.migrate(traced, tmp_path / "new.pt2", x, against=nn.Tanh())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.extended
def test_a_scripted_branch_keeps_both_sides(script, tmp_path):
    done = jitviz.migrate(script(BRANCH.format(0, "script(Gate())")), tmp_path / "new.pt2")
    assert (done.route, done.reference) == ("converter", "the eager source")
    served = torch.export.load(done.output).module()
    assert (served(torch.ones(2, 3))[0, 0], served(-torch.ones(2, 3))[0, 0]) == (2, -2)


@pytest.mark.extended
def test_a_loop_that_cannot_be_converted_is_named_with_its_module(tmp_path):
    model = torch.jit.script(nn.Sequential(nn.Tanh(), Walk()))
    with pytest.raises(JitvizError, match=r"(?s)module 1, test_migrating.py:\d+: a loop.*\.onnx"):
        jitviz.migrate(model, tmp_path / "new.pt2", torch.ones(4))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.extended
def test_a_method_goes_to_onnx_and_the_others_are_named(tmp_path, command):
    import onnxruntime

    module, output = Codec().eval(), tmp_path / "encode.onnx"
    torch.jit.script(module).save(tmp_path / "codec.pt")
    given = "--input", "float32[1,8]", "--method", "encode"
    status, out, _ = command("migrate", tmp_path / "codec.pt", "-o", output, *given)
    assert status == 0 and "Codec.encode" in out and "left out:     forward" in out
    x = torch.rand(5, 8)
    (served,) = onnxruntime.InferenceSession(output).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(served), module.encode(x))


def test_it_migrates_on_torch_2_16(tmp_path, python_with):
    torch.jit.trace(small_cnn(), torch.rand(1, 3, 8, 8)).save(tmp_path / "old.pt")
    done = jitviz.migrate(
        tmp_path / "old.pt",
        tmp_path / "new.pt2",
        torch.rand(1, 3, 8, 8),
        python=python_with("2.16.0"),
    )
    assert "batch 6" in done.equal


@pytest.mark.parametrize(
    ("name", "args", "said"),
    [("new.pt", (torch.ones(1),), "ends in .pt2"), ("new.pt2", None, "needs example inputs")],
)
def test_a_request_that_cannot_work_is_refused_at_once(name, args, said, tmp_path):
    with pytest.raises(JitvizError, match=said):
        jitviz.migrate(nn.ReLU(), tmp_path / name, args)


@pytest.mark.extended
def test_a_late_call_with_another_flag_is_not_left_out(script, tmp_path):
    source = """
        import torch

        class Shift(torch.nn.Module):
            def forward(self, x, up: bool):
                return x + 1 if up else x - 1

        model = torch.jit.script(Shift())
        for step in range(30):
            model(torch.randn(2, 4), step < 29)
        """
    with pytest.raises(JitvizError, match="given input 9"):
        jitviz.migrate(script(source), tmp_path / "new.pt2")


@pytest.mark.extended
def test_what_was_set_after_scripting_is_in_the_program(script, tmp_path):
    source = """
        import torch

        class Capped(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.limit, self.dropout = 1e9, torch.nn.Dropout()
                self.register_buffer("offset", torch.zeros(1).expand(4))

            def forward(self, x):
                return self.dropout(x + self.offset).clamp(max=self.limit)

        model = torch.jit.script(Capped()).eval()
        model.limit = 6.0
        model(torch.randn(2, 4))
        """
    done = jitviz.migrate(script(source), tmp_path / "new.pt2")
    assert not any("itself wrong" in each for each in done.remarks)
    assert torch.export.load(done.output).module()(torch.full((2, 4), 9.0)).tolist()[0] == [6.0] * 4


@pytest.mark.extended
def test_a_loop_of_a_fixed_length_is_written_as_a_workaround(tmp_path, command):
    torch.jit.script(Decay()).save(tmp_path / "old.pt")
    given = "-o", tmp_path / "new.pt2", "--input", "float32[1,5]", "--json"
    status, out, _ = command("migrate", tmp_path / "old.pt", *given)
    done = json.loads(out)
    assert (status, done["status"], done["verified"]) == (1, "workaround", True)
    assert "axis 1 of x" in done["gives_up"] and done["free_sizes"] == ["x: axis 0"]
    served, x = torch.export.load(tmp_path / "new.pt2").module(), torch.rand(3, 5)
    torch.testing.assert_close(served(x), Decay()(x))
    with pytest.raises(AssertionError, match="Guard failed"):
        served(torch.rand(3, 6))


def test_a_method_that_is_not_there_is_refused_at_once(tmp_path):
    with pytest.raises(JitvizError, match="Codec has no method 'decode'"):
        jitviz.migrate(Codec(), tmp_path / "new.pt2", torch.ones(1, 8), method="decode")
