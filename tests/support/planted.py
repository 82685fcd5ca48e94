"""Seeded random models with one fault that a trace bakes in, as scripts."""

import random
from typing import NamedTuple

# Each has lookalikes that read sizes or values harmlessly.
HEALTHY = [
    "x = torch.tanh(self.linear(x))",
    "x = x + self.linear(x) * 0.1",
    "x = self.norm(x)",
    "x = x.reshape(x.size(0), -1).reshape(x.shape)",
    "assert len(x) > 0",
    "x = x[:, : x.size(1)] + 0.5",
    "if x.dim() == 3:\n    x = x * 0.9",
    "if x.size(0) > 2:\n    x = x.contiguous()",
    "for _ in range(2):\n    x = torch.sin(x) + x",
    "if x.size(2) != 4:\n    raise ValueError('width')",
]
FAULTS = {
    "size": [
        "x = x.reshape(len(x), -1, 4) / 2",
        "x = x + x.mean(1, keepdim=True) * int(x.size(1))",
        "n = len(x)\nx = x - x.sum(0) / n",
        "x = x * math.sqrt(x.size(1))",
        "x = x + torch.arange(float(x.shape[1])).sum()",
    ],
    "branch": [
        "if x.size(0) > 2:\n    x = torch.cos(x) + x",
        "if x.size(1) < 6:\n    x = x.flip(2)",
        "x = x.flip(2) if x.numel() > 60 else x",
    ],
    "loop": [
        "for step in range(x.size(1)):\n    x = x + 0.3 * torch.cos(x)",
        "for row in x.detach():\n    x = x + 0.2 * torch.cos(x)",
        "turn = 0\nwhile turn < x.size(1):\n    x, turn = x.roll(1, 2) + 0.1, turn + 1",
    ],
    "mode": [
        "x = nn.functional.dropout(x, 0.5, self.training)",
        "if self.training:\n    x = x.flip(2) * 2",
    ],
}


class Planted(NamedTuple):
    source: str
    kind: str
    module: str
    line: int


def planted_model(seed, is_healthy=False):
    """Half of the scripts make a call that shows the fault. The others leave that to jitviz."""
    rng = random.Random(seed)
    kind = list(FAULTS)[seed % len(FAULTS)]
    paths = [""]
    for _ in range(rng.randint(2, 9)):
        parent = rng.choice(paths[-3:])
        paths.append(f"{parent}.part{len(paths)}".lstrip("."))
    culprit = rng.choice(paths)
    lines, line = ["import math", "import torch", "from torch import nn", ""], 0
    for number, path in enumerate(paths):
        children = [(n, p) for n, p in enumerate(paths) if p and p.rpartition(".")[0] == path]
        steps = rng.choices(HEALTHY, k=3) + [f"x = self.part{n}(x)" for n, _ in children]
        fault = rng.choice(FAULTS[kind]) if path == culprit and not is_healthy else None
        steps += [fault] if fault else []
        rng.shuffle(steps)
        lines += [f"class Part{number}(nn.Module):", "    def __init__(self):"]
        lines += ["        super().__init__()"]
        lines += ["        self.linear, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)"]
        lines += [f"        self.part{n} = Part{n}()" for n, _ in children]
        lines += ["    def forward(self, x):"]
        for step in steps:
            if step is fault:
                line = len(lines) + 1 + step.startswith("turn")
            lines += ["        " + each for each in step.split("\n")]
        lines += ["        return x", ""]
    mode = "" if kind == "mode" else ".eval()"
    lines += [f"model = torch.jit.trace(Part0(){mode}, torch.randn(2, 5, 4), check_trace=False)"]
    lines += [f"model.eval()(torch.randn({rng.choice(['2, 5, 4', '4, 8, 4'])}))", ""]
    return Planted("\n".join(lines), kind, culprit, line)
