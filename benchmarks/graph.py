"""`jitviz graph` on small and large models, against the least that any tool must do with them."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from measuring import finish, report, seconds_of, side_by_side
from transformers import BertConfig, BertModel

from tests.support.models import encoder

IDS = torch.ones(2, 8, dtype=torch.long)
INLINE = "import sys, torch; torch.jit.load(sys.argv[1]).inlined_graph"
COMPILE = """import torch
from torch import nn
layers = (nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32)) for _ in range({}))
torch.compile(nn.Sequential(*layers), backend="eager")(torch.ones(2, 32))
"""


class Bert(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        self.bert = BertModel(BertConfig(vocab_size=100, num_hidden_layers=layers, **sizes)).eval()

    def forward(self, ids):
        return self.bert(ids).last_hidden_state


KINDS = {
    "scripted.pt": (INLINE, lambda n, path: torch.jit.script(encoder(n)).save(path)),
    "traced.pt": (INLINE, lambda n, path: torch.jit.trace(Bert(n), IDS).save(path)),
    "exported.pt2": (
        "import sys, torch; torch.export.load(sys.argv[1])",
        lambda n, path: torch.export.save(torch.export.export(Bert(n), (IDS,)), path),
    ),
    "compiled.py": (None, lambda n, path: path.write_text(COMPILE.format(n))),
}

with tempfile.TemporaryDirectory() as scratch:
    for name, (least, save) in KINDS.items():
        for layers in (12, 120):
            model, picture = Path(scratch, name), Path(scratch, "graph.svg")
            save(layers, model)
            ours, bare = side_by_side(
                partial(seconds_of, "-m", "jitviz", "graph", model, "-o", picture),
                partial(seconds_of, *(["-c", least] if least else []), model),
                rounds=3,
            )
            assert f"×{layers}" in picture.read_text(encoding="utf-8")
            picture.unlink()
            report(f"jitviz graph {name}, {layers} layers", ours, "torch alone", bare, 1.15)
finish()
