"""A script: healthy models, used as people use them. It runs those named, or else all."""

import io
import sys
import warnings

import torch
from torch import nn

warnings.simplefilter("ignore", DeprecationWarning)


def block(width):
    return nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())


def traced_convnet():
    model = torch.jit.trace(nn.Sequential(*map(block, [8] * 4)).eval(), torch.randn(1, 8, 32, 32))
    with torch.no_grad():
        for size in (32, 32, 64, 48, 128, 32, 96, 96):
            model(torch.randn(2, 8, size, size))


def frozen_convnet():
    model = torch.jit.freeze(torch.jit.script(nn.Sequential(block(4), block(4)).eval()))
    model = torch.jit.optimize_for_inference(model)
    for _ in range(8):
        model(torch.randn(1, 4, 16, 16))


def training_loop():
    layers = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 1)
    model = torch.jit.script(nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(60):
        optimizer.zero_grad()
        model(torch.randn(32, 16)).square().mean().backward()
        optimizer.step()


def attention_layer():
    model = torch.jit.script(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval())
    with torch.inference_mode():
        for length in (4, 4, 4, 16, 200, 7, 7, 7):
            model(torch.randn(2, length, 32))


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state, self.steps = nn.GRUCell(8, 8), torch.zeros(1, 8), 0

    def forward(self, x):
        self.state = self.cell(x, self.state).detach()
        self.steps += 1
        return self.state * self.steps


def stateful_stream():
    model = torch.jit.script(Streaming())
    for _ in range(300):
        model(torch.randn(1, 8))


def clip_and_split(x, limit: float = 1.0):
    x.clamp_(-limit, limit).mul_(2)
    return {"low": x[:2], "high": x[2:]}


def in_place_function():
    function = torch.jit.script(clip_and_split)
    for _ in range(8):
        function(torch.randn(4, 4), limit=0.5)


def reloaded_weights():
    def make():
        return nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 4, 3)), nn.Tanh()).eval()

    x = torch.randn(1, 2, 9)
    model = torch.jit.trace(make(), x)
    model.load_state_dict(make().state_dict())
    for _ in range(6):
        model(x)


def saved_and_loaded():
    saved = torch.jit.script(nn.Sequential(nn.Embedding(50, 8), nn.LayerNorm(8))).save_to_buffer()
    model = torch.jit.load(io.BytesIO(saved))
    for length in range(1, 12):
        model(torch.randint(0, 50, (length,)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.drop = nn.LSTM(8, 16, 2, dropout=0.2), nn.Dropout()

    def forward(self, x):
        return self.drop(self.rnn(x)[0])


def cast_after_scripting():
    model = torch.jit.script(Tagger()).eval().double()
    for length in (3, 5, 300, 4, 4, 500):
        model(torch.randn(length, 2, 8, dtype=torch.float64))


def mixed_precision():
    net, x = (
        nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)).eval(),
        torch.randn(8, 64),
    )
    model = torch.jit.trace(net.bfloat16(), x.bfloat16())
    with torch.no_grad():
        kept = [model(torch.randn(8, 64).bfloat16()) for _ in range(40)]
    assert len(kept) == 40


def heavy_calls():
    model = torch.jit.trace(nn.Linear(1024, 1024).eval(), torch.randn(1, 1024))
    with torch.no_grad():
        for rows in (8000, 1, 1, 8000, 1, 8000):
            model(torch.randn(rows, 1024))


MODELS = (
    *(traced_convnet, frozen_convnet, training_loop, attention_layer, stateful_stream),
    *(in_place_function, reloaded_weights, saved_and_loaded, cast_after_scripting),
    *(mixed_precision, heavy_calls),
)

if __name__ == "__main__":
    for each in MODELS:
        if each.__name__ in sys.argv or not sys.argv[1:]:
            each()
