"""A script of any length, whose model crashes in one block of many."""

BLOCK = """
class Block{n}(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)

    def forward(self, x):
        hop = x.size(0) // {divisor}
        x = x[x.size(0) % hop :]
        return torch.relu(self.project(x)) * {n}.5


def describe_{n}(x):
    spread = x.max() - x.min()
    return f"block {n}: {{spread:.2f}}"


blocks.append(Block{n}())
print(describe_{n}(torch.arange({n} + 2.0)))
"""


def long_script(lines):
    count = lines // BLOCK.count("\n")
    blocks = (BLOCK.format(n=n, divisor=8 if n == count // 2 else 1) for n in range(count))
    ending = "torch.jit.script(nn.Sequential(*blocks))(torch.ones(5, 4))\n"
    return "".join(["import torch\nfrom torch import nn\n\nblocks = []\n", *blocks, ending])
