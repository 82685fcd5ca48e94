"""Compiled models with nothing wrong, each the body of a script."""

import textwrap

_BODIES = {
    "training": """
        net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
        model, optimizer = torch.compile(net, backend=BACKEND), torch.optim.Adam(net.parameters())
        for _ in range(40):
            x = torch.randn(16, 8)
            (model(x) - x[:, :1]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    "batch_sizes": """
        net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()).eval()
        model = torch.compile(net, backend=BACKEND)
        with torch.no_grad():
            for size in (4, 8, 3, 1, 20, 8):
                model(torch.randn(size, 3, 8, 8))
        """,
    "dynamic_sizes": """
        model = torch.compile(nn.Linear(4, 2), backend=BACKEND, dynamic=True)
        for rows in (4, 6, 1, 0, 9):  # at first the rows are as many as the features
            model(torch.randn(rows, 4))

        @torch.compile(backend=BACKEND, dynamic=True)
        def project(x, layer):
            return layer(x * 2)

        for width in (5, 7):
            project(torch.randn(3, width), nn.Linear(width, 2))

        @torch.compile(backend=BACKEND, dynamic=True)
        def special(x):
            return x + 1 if x.size(0) == 8 else x - 1

        for rows in (3, 8, 5):
            special(torch.randn(rows))
        """,
    "train_and_evaluate": """
        net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 2))
        model = torch.compile(net, backend=BACKEND)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(4):
            model.train()
            for size in (8, 8, 5):
                model(torch.randn(size, 8)).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            model.eval()
            with torch.no_grad():
                model(torch.randn(8, 8))
        """,
    "whole_step": """
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

        @torch.compile(backend=BACKEND)
        def step(x):
            optimizer.zero_grad()
            loss = net(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        for _ in range(12):
            step(torch.randn(8, 4))
        """,
    "transformer": """
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, dropout=0.0)
        model = torch.compile(nn.TransformerEncoder(layer, 2).eval(), backend=BACKEND)
        for length in (5, 9, 12, 7):
            model(torch.randn(2, length, 16))
        """,
    "many_layers": """
        class Deep(nn.Module):
            def __init__(self):
                super().__init__()
                self.weights = nn.ParameterList(torch.randn(4, 4) / 4 for _ in range(40))

            def forward(self, x):
                for weight in self.weights:
                    x = x + (x @ weight).tanh() * 0.5 - 0.1
                return x

        model = torch.compile(Deep(), backend=BACKEND)
        with torch.no_grad():
            model(torch.randn(2, 4))
        """,
    "layer_by_layer": """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.mix = nn.Linear(8, 8)

            def forward(self, x):
                return x + self.mix(x).relu()

        net = nn.Sequential(*(Block() for _ in range(12)))
        for block in net:
            block.compile(backend=BACKEND)
        for _ in range(3):
            net(torch.randn(2, 8)).sum().backward()
        """,
    "cond_and_disable": """
        @torch.compiler.disable
        def note(x):
            return float(x.sum())

        @torch.compile(backend=BACKEND)
        def choose(x):
            note(x)
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

        for sign in (1, -1, 1):
            choose(sign * torch.ones(3))
        torch.cond(torch.tensor(True), torch.sin, torch.cos, (torch.ones(3),))
        """,
    "state_in_a_buffer": """
        class Average(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.zeros(3))

            def forward(self, x, *, rate):
                self.mean.lerp_(x, rate)
                return {"centred": x - self.mean}

        model = torch.compile(Average(), backend=BACKEND, fullgraph=True)
        for _ in range(20):
            model(torch.randn(3), rate=0.1)
        """,
    "checkpoint_and_autocast": """
        from torch.utils.checkpoint import checkpoint

        net = nn.Sequential(nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 8))
        model = torch.compile(lambda x: checkpoint(net, x, use_reentrant=False), backend=BACKEND)
        for _ in range(3):
            with torch.autocast("cpu"):
                loss = model(torch.randn(4, 8)).float().square().mean()
            loss.backward()
        """,
}


def healthy_scripts(backend):
    opening = f"import torch\nfrom torch import nn\n\nBACKEND = {backend!r}\n"
    return {name: opening + textwrap.dedent(body) for name, body in _BODIES.items()}
