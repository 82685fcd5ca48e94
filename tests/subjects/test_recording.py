import copy
import pickle

import pytest
import torch
from torch import nn

import jitviz
from jitviz import JitvizError


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(4, 4), nn.Dropout(0.5)

    def forward(self, x, mask: torch.Tensor | None = None, gain: float = 1.0):
        y = self.drop(self.linear(x)) * gain
        return y if mask is None else y * mask


def test_each_call_has_its_keywords_its_modes_and_copies_of_only_its_own_elements():
    model, data = Masked(), torch.ones(1000, 4)
    with jitviz.record_calls(model) as calls:
        model(data[:2], gain=2.0)
        Masked()(data)
        model.eval()
        with torch.inference_mode(), torch.autocast("cpu"):
            model(x=data[:3], mask=data[0])
    data.zero_()
    assert list(map(repr, calls)) == [
        "<call (float32[2, 4], gain=2.0) in training>",
        "<call (x=float32[3, 4], mask=float32[4]) in eval, torch.inference_mode(), "
        'torch.autocast("cpu", dtype=torch.bfloat16)>',
    ]
    assert calls[0].args[0].untyped_storage().nbytes() == 32 and calls[0].args[0].all()
    assert not calls[1].kwargs["x"].is_inference()


def test_nothing_stays_behind_also_in_a_checkpoint_or_after_an_error():
    model = Masked()
    before, saved = dict(vars(Masked)), pickle.dumps(model)
    with pytest.raises(ZeroDivisionError), jitviz.record_calls(model) as calls:
        assert len(pickle.dumps(model)) == len(saved)
        copy.deepcopy(model)(torch.ones(4))
        raise ZeroDivisionError
    model(torch.ones(4))
    assert not calls and {name: vars(Masked)[name] for name in before} == before
    assert "__call__" not in vars(Masked)
    with pytest.raises(JitvizError, match="call the model within that block"):
        jitviz.replay(model, calls=calls)
    with pytest.raises(JitvizError, match="takes an nn"), jitviz.record_calls(print):
        pass


def test_a_long_loop_keeps_a_few_of_each_kind_within_the_bound():
    model = Masked()
    with jitviz.record_calls(model) as calls:
        for step in range(500):
            model(torch.ones(2 if step < 499 else 1, 4))
    assert [len(call.args[0]) for call in calls] == [2, 2, 2, 1]
    bounded = jitviz.record_calls(model, max_memory="1M")
    with pytest.warns(UserWarning, match="left out at least 8 kinds"), bounded as calls:
        for step in range(10):
            model(torch.ones(30_000 + step, 4))
    assert len(calls) == 2


@pytest.mark.parametrize("compile_it", [lambda model: model, torch.jit.script])
def test_a_replay_makes_the_calls_as_they_were_made(compile_it):
    model, x = compile_it(Masked()), torch.ones(2, 4)
    with jitviz.record_calls(model) as calls:
        model(x, gain=2.0)
        with torch.no_grad():
            model.eval()(x, mask=x)
    run = jitviz.replay(model, calls=calls, repeat=2).runs[0]
    seen = [(call.grad, call.input_names[-1]) for call in run.calls]
    assert seen == [("enabled", "gain"), ("no_grad", "mask")] * 2 and not model.training


@pytest.mark.extended
def test_a_hugging_face_model_that_is_called_by_keywords_is_diagnosed_in_one_cell(cells):
    found = cells(
        """
        import jitviz, torch, transformers
        config = transformers.BertConfig(
            vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
            intermediate_size=16,
        )
        model = transformers.BertModel(config).eval()
        compiled = torch.compile(model, backend="eager")
        with jitviz.record_calls(model) as calls, torch.no_grad():
            for length in (5, 7):
                ids = torch.randint(50, (2, length))
                model(input_ids=ids, attention_mask=torch.ones_like(ids))
            model(input_ids=ids, token_type_ids=torch.zeros_like(ids))
        found = jitviz.diagnose(compiled, calls=calls)
        """
    )["found"]
    own = [call for call in found.runs[0].calls if call.origin == "script"]
    assert {call.input_names[-1] for call in own} == {"attention_mask", "token_type_ids"}
    assert found.status == "healthy" and "It gives eager's outputs" in str(found)
    assert "recompilation" in [finding.rule for finding in found.findings]
