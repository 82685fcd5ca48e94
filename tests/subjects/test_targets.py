import copy
import zipfile

import pytest
import torch
from torch import nn

import jitviz
from jitviz import JitvizError, Settings
from jitviz.graph.view.explorer import Explorer


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.drop = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Dropout()
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        return self.drop(self.norm(self.convolution(x.relu_())))


def scaled(x, factor: float = 2.0, shift: int = 1):
    return x * factor + shift


class Marked(torch.Tensor):
    pass


class Exporting(nn.Module):
    def forward(self, x):
        return x

    @torch.jit.export
    def decode(self, x):
        return x.exp()


def test_a_traced_module_is_left_as_found_and_traced_again_under_its_flags():
    model, x = Counting(), torch.randn(3, 2, 4)
    before, given, random = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state()
    settings = Settings(trace_cudnn_benchmark=True)
    (run,) = jitviz.replay(model, x, capture="trace", settings=settings).runs
    assert (run.outcome, len(run.calls), run.calls[0].callable) == (
        "finished",
        10,
        "Counting.forward",
    )
    assert Explorer(run.graphs[0]).search("_convolution benchmark=True")
    assert run.effects["trace_cudnn_benchmark"].applied
    assert (model.calls, model.seen, model.training, torch.backends.cudnn.benchmark) == (
        0,
        [],
        True,
        False,
    )
    assert all(torch.equal(before[name], tensor) for name, tensor in model.state_dict().items())
    assert torch.equal(x, given)
    assert torch.equal(random, torch.get_rng_state())


def test_a_function_keeps_its_name_and_its_defaults():
    view = torch.rand(1000, 1000, requires_grad=True)[:2, :3]
    (run,) = jitviz.replay(torch.jit.script(scaled), view, kwargs={"shift": 5}, repeat=3).runs
    assert (run.outcome, [call.callable for call in run.calls]) == (
        "finished",
        ["scaled.forward"] * 3,
    )
    assert run.calls[0].inputs[0].requires_grad
    assert (
        dict(zip(run.calls[0].input_names, run.calls[0].inputs[1:], strict=True))["shift"].value
        == 5
    )


def test_a_saved_model_with_several_calls(tmp_path):
    path = tmp_path / "my módel.pt"
    torch.jit.script(nn.Linear(2, 2)).save(path)
    (run,) = jitviz.replay(path, calls=[torch.rand(1, 2), (torch.rand(5, 2),)], repeat=2).runs
    assert [call.inputs[0].shape for call in run.calls] == [(1, 2), (5, 2)] * 2
    with pytest.raises(JitvizError, match=r"Its signature: forward\(.*Tensor input\)"):
        jitviz.replay(path, (torch.rand(2), 3))


def test_another_method_than_forward():
    (run,) = jitviz.replay(torch.jit.script(Exporting()).decode, torch.ones(1), repeat=1).runs
    assert [call.callable for call in run.calls] == ["Exporting.decode"]


class InPython(nn.Module):
    @torch.jit.ignore
    def helper(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def forward(self, x):
        return self.helper(x)


def hooked():
    model = torch.jit.trace(nn.ReLU(), torch.ones(1))
    model.register_forward_hook(lambda *_: None)
    return model


def optimized():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()
    return torch.jit.optimize_for_inference(torch.jit.trace(model, torch.rand(1, 3, 8, 8)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [(InPython, "Python function"), (hooked, "hooks"), (optimized, "optimize_for")],
)
def test_a_model_that_cannot_be_saved_faithfully_is_refused(make, reason):
    with pytest.raises(JitvizError, match=f"{reason}.*%%jitviz"):
        jitviz.replay(make(), torch.ones(1))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((scaled,), {}, "say how to compile it"),
        ((Counting(), torch.ones(1)), {}, 'could not be scripted. Try capture="trace"'),
        ((nn.ReLU(),), {"capture": "trace"}, "needs example inputs"),
        ((nn.GRU(1, 1), torch.ones(1, 1)), {}, "no compiled forward"),
        ((nn.ReLU(), object()), {}, "an input is of type object"),
        ((nn.ReLU(), torch.ones(1)), {"calls": [()]}, "not both"),
        (("gallery:second-call-stal",), {}, "Did you mean second-call-stall"),
        (("gallery:second-call-stall", torch.ones(1)), {}, "makes its own inputs"),
        (("gallery:second-call-stall",), {"argv": "--calls 3"}, "list of strings"),
        (("gallery:second-call-stall",), {"timeout": -1}, "above 0"),
        (("gallery:second-call-stall",), {"max_memory": 512}, "Give a unit"),
        (("gallery:second-call-stall",), {"settings": {"optimize": False}}, "jitviz.Settings"),
        (("gallery:second-call-stall",), {"repeat": 10**7}, "to 2,000,000"),
        (("gallery:second-call-stall",), {"python": 3}, "no Python at"),
        (("gallery:second-call-stall",), {"argv": 3}, "list of strings"),
        (("gallery:second-call-stall",), {"max_memory": float("nan")}, "1 MiB or more"),
        (("gallery:second-call-stall",), {"torch_version": "9" * 5000}, "not a torch version"),
        ((nn.LazyLinear(2), torch.ones(1)), {}, "call it once first"),
        ((nn.ReLU(), torch.ones(1).to_mkldnn()), {}, "cannot be written to a file"),
        ((nn.ReLU(), torch.ones(1).as_subclass(Marked)), {}, "Give plain tensors"),
        (("nowhere.py",), {}, "does not exist"),
        (("import torch\nprint(1)",), {}, "%%jitviz cell"),
    ],
)
def test_bad_arguments_name_the_way_out(arguments, keywords, message):
    with pytest.raises(JitvizError, match=message):
        jitviz.replay(*arguments, **keywords)


def test_a_module_with_nothing_compiled_cannot_be_drawn():
    for function in (jitviz.show, jitviz.check):
        with pytest.raises(JitvizError, match="no compiled method"):
            function(nn.Module())


def test_limits_may_be_endless():
    replayed = jitviz.replay(nn.ReLU(), torch.ones(1), timeout=10**400, max_memory=float("inf"))
    assert replayed.runs[0].outcome == "finished"


def zip_of_notes(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(nn.ReLU().state_dict(), path), "state_dict or a pickled module"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "a pickle"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (
            lambda path: path.write_bytes(torch.jit.script(nn.ReLU()).save_to_buffer()[:500]),
            "cut short",
        ),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "git lfs pull",
        ),
        (zip_of_notes, "no model in it"),
    ],
)
def test_a_file_that_is_no_torchscript_is_told_apart(tmp_path, write, message):
    write(tmp_path / "model.pt")
    with pytest.raises(JitvizError, match=message):
        jitviz.show(tmp_path / "model.pt")
