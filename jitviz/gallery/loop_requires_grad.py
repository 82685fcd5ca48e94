# /// script
# requires-python = "==3.7.*"
# dependencies = ["torch==1.0.1"]
# ///
"""A scripted decoding loop never returns on torch 1.0.1, and does from 1.1.0.

After pytorch/pytorch issue 18320, where a chatbot's greedy decoder hung. This one is tiny and has
random weights. Its first token takes its dtype from the input, so torch 1.0.1 cannot work out its
type and takes it to require grad. It comes back as the index of a max, which does not.

    jitviz replay gallery:loop-requires-grad --pinned --timeout 10
"""

import argparse
from typing import Tuple

import torch
from torch import Tensor, nn

WORDS, WIDTH = 20, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="the smallest loop that hangs")
parser.add_argument("--cured", action="store_true", help="with the cure for torch 1.0.1")
options = parser.parse_args()


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(WORDS, WIDTH), nn.GRU(WIDTH, WIDTH)

    def forward(self, words: Tensor) -> Tensor:
        return self.gru(self.embed(words))[1]


class Step(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(WIDTH, WORDS)

    def forward(self, token: Tensor, hidden: Tensor) -> Tuple[Tensor, Tensor]:  # type: ignore[override]
        output, hidden = self.gru(self.embed(token), hidden)
        return torch.softmax(self.out(output.squeeze(0)), 1), hidden


class GreedyDecoder(torch.jit.ScriptModule):
    __constants__ = ["cured"]  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        word = torch.zeros(1, 1, dtype=torch.long)
        self.encoder = torch.jit.trace(Encoder(), word)
        self.step = torch.jit.trace(Step(), (word, torch.zeros(1, 1, WIDTH)))
        self.cured = options.cured

    @torch.jit.script_method
    def forward(self, words: Tensor, length: int) -> Tensor:
        hidden = self.encoder(words)
        if self.cured:
            token = torch.ones([1, 1], dtype=torch.long)
        else:
            token = torch.ones([1, 1], dtype=words.dtype, device=words.device)
        answer = torch.zeros([0], dtype=torch.long)
        count = 0
        while count < length:
            scores, hidden = self.step(token, hidden)
            _best, token = torch.max(scores, dim=1)
            answer = torch.cat((answer, token), dim=0)
            token = token.unsqueeze(0)
            count += 1
        return answer


def overwrite(x: Tensor, y: Tensor, times: int) -> Tensor:
    for _ in range(times):
        x = y
    return x


torch.manual_seed(0)
if options.small:
    x = torch.ones(2, requires_grad=not options.cured)
    print(torch.jit.script(overwrite)(x, torch.zeros(2), 3))
else:
    print(GreedyDecoder()(torch.tensor([[3], [7], [5]]), 5).tolist())
