# /// script
# dependencies = ["torch<2.16"]
# ///
"""A scripted transformer encoder stalls on its first two calls, and then runs in a millisecond.

After pytorch/text issue 1849, where the second call of a scripted XLM-R took minutes. This encoder
is small and has random weights, so its stall lasts seconds.

    jitviz diagnose gallery:second-call-stall
"""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--calls", type=int, default=8)
options = parser.parse_args()

torch.set_num_threads(1)  # steadier timings
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(d_model=32, nhead=4, dim_feedforward=64, batch_first=True)
encoder = torch.jit.script(nn.TransformerEncoder(layer, options.layers).eval())
tokens = torch.randn(1, 4, 32)

with torch.no_grad():
    for call in range(1, options.calls + 1):
        started = time.perf_counter()
        encoder(tokens)
        print(f"call {call}: {(time.perf_counter() - started) * 1000:.1f} ms")
