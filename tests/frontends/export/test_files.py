"""A `.pt2` is read as data, and replayed."""

import copy
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import jitviz
from jitviz import JitvizError
from jitviz.frontends.export import archive
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.choices import choices_of_check
from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import Frame
from jitviz.render.report.snapshot import explorer_of
from jitviz.subjects.input_files import from_options

PROGRAM = "net/models/model.json"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Dropout(0.5))

    def forward(self, x):
        first, second = self.body(x).split(3, dim=1)
        with torch.no_grad():
            second = second.to(torch.float64)
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (first.clone(),))
        return chosen.reshape(x.shape[0] * 3), second


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, shapes = tmp_path_factory.mktemp("pt2") / "net.pt2", ({0: torch.export.Dim("rows")},)
    torch.export.save(torch.export.export(Net(), (torch.ones(2, 4),), dynamic_shapes=shapes), path)
    return path


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if (content := change(name, source.read(name))) is not None:
                target.writestr(name, content)
    return path


def test_the_graph_has_modules_lines_shapes_and_flags(saved):
    root = Frame.root(archive.read_program(saved))
    nodes = {node.kind: node for _, node in root.walk()}
    linear, values = nodes["aten::linear"], root.method.values
    assert linear.scope == (("body", "Sequential"), ("0", "Linear"))
    assert linear.sites[0].text.startswith("first, second = self.body(x)")
    rows = values[root.inputs[0]].shape[0]
    assert values[nodes["aten::reshape"].outputs[0]].shape == (f"3*{rows}",)
    flow = Flow(root, Assumptions())
    assert flow.flag(root, linear.outputs[0]) is True  # which the file denies
    assert flow.flag(root, nodes["aten::to"].outputs[0]) is False
    assert len(nodes["prim::If"].blocks) == 2


def test_check_finds_training_mode(saved, command):
    status, out, _ = command("check", saved, "--json")
    (finding,) = json.loads(out)["findings"]
    assert (status, finding["rule"], finding["module"]) == (1, "exported-in-training", "body.1")


def test_nothing_in_the_file_is_unpickled_or_evaluated(saved, tmp_path):
    marker = tmp_path / "ran"

    class Marking:
        def __reduce__(self):
            return marker.touch, ()

    def change(name, content):
        if name == PROGRAM:
            return content.replace(b"Symbol(", f"open('{marker}', 'w') and Symbol(".encode())
        return pickle.dumps(Marking()) if "/data/" in name and ".json" not in name else content

    path = rewritten(saved, tmp_path / "net.pt2", change)
    assert "aten::linear" in {
        n.kind for n in jitviz.check(path)._record.checked.graph.methods["forward"].nodes
    }
    jitviz.show(path).close()
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "has no exported program"),
        (b"{", "cut short or damaged"),
        (b"[" * 100_000, "cut short or damaged"),
        (b'{"schema_version": {"major": 99}}', "version 99"),
    ],
    ids=["none", "cut", "deep", "newer"],
)
@pytest.mark.parametrize("function", [jitviz.check, jitviz.replay])
def test_a_file_that_cannot_be_read_is_refused(saved, tmp_path, content, said, function):
    path = rewritten(saved, tmp_path / "net.pt2", lambda n, old: content if n == PROGRAM else old)
    with pytest.raises(JitvizError, match=said):
        function(path)


def test_an_oversized_graph_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_JSON", 100)
    with pytest.raises(JitvizError, match="is over"):
        jitviz.check(saved)


@settings(max_examples=150)
@given(st.data())
def test_any_changed_value_is_drawn_or_refused(saved, tmp_path_factory, data):
    with zipfile.ZipFile(saved) as file:
        program = json.loads(file.read(PROGRAM))
    owner, key = program, "graph_module"
    for _ in range(data.draw(st.integers(1, 9))):
        if isinstance(inner := owner[key], dict | list) and inner:
            owner, key = (
                inner,
                data.draw(
                    st.sampled_from(list(inner if isinstance(inner, dict) else range(len(inner))))
                ),
            )
    owner[key] = copy.copy(
        data.draw(st.sampled_from([None, -1, 1e400, "<x>", [], {}, [[1]], True]))
    )
    path = tmp_path_factory.getbasetemp() / "changed.pt2"
    rewritten(saved, path, lambda name, old: json.dumps(program) if name == PROGRAM else old)
    try:
        found = jitviz.check(path)
    except JitvizError as error:
        assert "damaged" in str(error)
    else:
        assert not any("rule failed" in each.message for each in found.findings)
        assert explorer_of(choices_of_check(found._record)[0]).scene() is not None


def test_replay_runs_it_on_its_own_example(saved):
    run = jitviz.replay(saved).runs[0]
    assert [(call.returned, str(call.inputs[0])) for call in run.calls] == [
        (True, "float32[2,4]")
    ] * 10
    assert "prim::If" in next(iter(run.graphs.values())).methods["forward"].kinds


@pytest.mark.extended
def test_a_live_program_is_a_target_and_can_be_held_against_its_module():
    module, x = torch.nn.Linear(3, 2), torch.ones(2, 3)
    program = torch.export.export(module, (x,))
    assert [each.rule for each in jitviz.check(program).findings] == ["fixed-sizes"]
    with pytest.raises(jitviz.JitvizError, match="wrong-when-exported"):
        jitviz.replay(program, x, against=torch.nn.Linear(3, 2))


def test_a_file_without_one_of_its_weights_is_refused(saved, tmp_path):
    def change(name, content):
        return None if name.endswith("weights/weight_0") else content

    with pytest.raises(JitvizError, match="damaged"):
        jitviz.check(rewritten(saved, tmp_path / "net.pt2", change))


def test_a_branch_may_use_a_free_size_and_a_number_is_in_the_signature(tmp_path):
    class Sized(torch.nn.Module):
        def forward(self, x, scale):
            rows = x.shape[0]
            return torch.cond(x.sum() > 0, lambda: x * rows, lambda: x.cos()) * scale

    shapes = ({0: torch.export.Dim.AUTO}, None)
    program = torch.export.export(Sized(), (torch.ones(3, 2), 2.5), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "sized.pt2")
    assert "forward(x: Tensor, scale: float = 2.5)" in str(jitviz.check(tmp_path / "sized.pt2"))


def test_too_many_inputs_are_refused_with_the_names_of_those_it_takes(saved):
    fault = jitviz.replay(saved, (torch.ones(2, 4), torch.ones(2, 4))).findings[0]
    assert fault.rule == "refused-input" and "takes (x) only" in fault.message


@pytest.mark.extended
@pytest.mark.parametrize(
    ("example", "call", "words"),
    [
        ("(x,), {'y': y}", "x, y", "float32[2]), and the program takes y by keyword."),
        ("(x,), {'y': y}", "x, z=y", "z=float32[2]), and the program takes y by keyword."),
        ("(x,), {'y': y}", "x, x, y=y", "the program takes (x, y=…) only."),
        ("([x], y)", "x, y", "only in the lists, tuples and dicts that its example had."),
    ],
)
def test_a_call_with_other_arguments_is_told_what_the_program_takes(script, example, call, words):
    source = f"""
        import torch
        class Add(torch.nn.Module):
            def forward(self, x, y):
                return x[0] + y
        x, y = torch.ones(2), torch.ones(2)
        program = torch.export.export(Add(), {example}).module()
        program({call})
    """
    fault = jitviz.replay(script(source)).findings[0]
    assert (fault.rule, fault.location) == ("refused-input", "script.py:7")
    assert fault.message.endswith(words)
    assert "keyword mismatch" in fault.evidence or "TreeSpec" in fault.evidence


class Difference(torch.nn.Module):
    def forward(self, left, right, scale):
        return (left - right) * scale


def test_the_names_in_an_npz_choose_the_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left, right, scale = torch.tensor([[5.0, 5.0], [1.0, 1.0], [2.0, 2.0]]).unbind()
    example = (left.clone(), right.clone()), {"scale": scale.clone()}
    torch.export.save(torch.export.export(Difference(), *example), "net.pt2")
    module = torch.export.load("net.pt2").module()
    np.save("left.npy", left)

    def result(*before, **arrays):
        np.savez("inputs.npz", **arrays)
        ((args, kwargs),) = from_options([*before, "inputs.npz"], [], "net.pt2", "forward").calls
        return module(*args, **kwargs).tolist()

    assert result(scale=scale, right=right, left=left) == [8, 8]
    assert result("left.npy", scale=scale, right=right) == [8, 8]
    with pytest.raises(JitvizError, match="lack left"):
        result(right=right, scale=scale)
    with pytest.raises(JitvizError, match="left twice"):
        result("left.npy", left=left, right=right, scale=scale)
    with pytest.raises(JitvizError, match="but not rihgt"):
        result(left=left, rihgt=right, scale=scale)
