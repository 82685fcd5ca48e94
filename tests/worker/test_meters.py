import contextlib
from types import SimpleNamespace

import torch

from jitviz.worker import meters


def test_the_current_gpu_and_those_of_the_inputs_are_waited_for(monkeypatch):
    events = []

    @contextlib.contextmanager
    def device(index):
        events.append(index)
        yield

    on_gpu = SimpleNamespace(is_cuda=True, get_device=lambda: 2)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    assert meters.busy_gpus([on_gpu]) == []
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("wait"))
    meters.wait_for(meters.busy_gpus([torch.ones(1), 3, on_gpu]))
    assert events == [0, "wait", 2, "wait"]
