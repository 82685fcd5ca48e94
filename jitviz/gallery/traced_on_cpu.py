# /// script
# dependencies = ["torch>=2.1,<2.16"]
# ///
"""A BERT that was traced on the CPU fails on any other device, although it was moved there.

After a Torch-TensorRT report of "Expected all tensors to be on the same device". This BERT is our
own, small and with random weights. Without a GPU, the meta device stands in for one. Its embedding
checks no devices, so there the error comes a line later, from the padding mask.

    jitviz diagnose gallery:traced-on-cpu
"""

import argparse

import torch
from torch import Tensor, nn

WORDS, POSITIONS, WIDTH, HEADS = 100, 64, 32, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cured", action="store_true", help="move first, trace then, on int32 ids")
options = parser.parse_args()


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = HEADS
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, hidden: Tensor, padding: Tensor) -> Tensor:
        parts = self.qkv(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = (parts[0] @ parts[1].transpose(2, 3)).masked_fill(padding, -1e4)
        attended = (scores.softmax(3) @ parts[2]).transpose(1, 2).flatten(2)
        hidden = self.norm1(hidden + self.mix(attended))
        return self.norm2(hidden + self.feed(hidden))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(2))

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        positions = torch.arange(ids.size(1), dtype=ids.dtype, device=ids.device)
        hidden = self.words(ids) + self.positions(positions)
        padding = (lengths.unsqueeze(1) - positions <= 0)[:, None, None]
        for layer in self.layers:
            hidden = layer(hidden, padding)
        return hidden


device = "cuda" if torch.cuda.is_available() else "meta"
torch.manual_seed(0)
bert = Bert().eval()
inputs = [torch.randint(0, WORDS, (2, 12)), torch.tensor([12, 9])]

if options.cured:
    inputs = [each.to(device, torch.int32) for each in inputs]
    model = torch.jit.trace(bert.to(device), inputs, check_trace=False)
else:
    model = torch.jit.trace(bert, inputs, check_trace=False).to(device)
    inputs = [each.to(device) for each in inputs]

output = model(*inputs)
print(f"the output has shape {list(output.shape)}, on {output.device}")
