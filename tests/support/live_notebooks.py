"""Notebooks with classes in earlier cells, a trained model in a variable, and its data."""

IMPORTS = "import argparse, numpy as np, torch, jitviz\nfrom torch import nn\ntorch.manual_seed(0)"
TRAINING = """
X = torch.randn(32, 8)
net = Net(8)
optimizer = torch.optim.SGD(net.parameters(), 0.05)
for step in range(5):
    optimizer.zero_grad()
    net(X).square().mean().backward()
    optimizer.step()
net.eval()
trained_outputs = net(X[:4]).detach()
"""
BLOCK = """
class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.settings = argparse.Namespace(gain=0.5)
        self.scale = np.sqrt(width).astype("float32")

    def forward(self, x, times=1):
        for _ in range(times):
            x = self.norm(self.linear(x)) * self.settings.gain
        return x / self.scale
"""
NET = """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        for block in self.blocks:
            x = block(x, 2)
        x = x / np.sqrt(x.size(1))
        return self.head(x) - torch.mean(x, axis=1, keepdim=True)
"""
FIVE_ERRORS = (IMPORTS, BLOCK, NET, TRAINING)
RECOMPILING = (
    IMPORTS,
    """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.steps = nn.Linear(width, 2), 0

    def forward(self, x):
        self.steps += 1
        return self.linear(x) * min(self.steps, 1)
""",
    TRAINING,
)
BRANCHING = (
    IMPORTS,
    """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 2)

    def forward(self, x):
        if x.sum() > 0:
            y = x * 2
        else:
            y = x - 1
        return self.linear(y)
""",
    TRAINING,
)
WRONG_TRACE = (
    IMPORTS,
    """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 2)

    def forward(self, x):
        h = torch.relu(self.linear(x))
        return (h + 1).cumsum(0) / len(x) + h
""",
    TRAINING,
)
