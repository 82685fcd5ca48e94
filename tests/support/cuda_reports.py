"""Scripts that need CUDA, model-written after the pytorch/pytorch issue that each is named for.

The line that the cause is on ends in `# here`.
"""

from typing import NamedTuple


class Report(NamedTuple):
    source: str
    rule: str = ""
    """Of the fault that the CPU can show. Without one, `said` has why it cannot."""
    said: str = ""


REPORTS = {
    "62961": Report(
        """
        import torch
        class Jitter(torch.nn.Linear):
            def forward(self, x):
                noise = torch.rand(6).to(x.device)  # here
                return torch.nn.functional.linear(x + 0 * noise, self.weight)
        batch = torch.ones(2, 6)
        torch.jit.trace(Jitter(6, 3), batch, check_trace=False).save("jitter.pt")
        torch.jit.load("jitter.pt").to("cuda")(batch.to("cuda"))
        """,
        "device-mismatch",
    ),
    "145995": Report(
        """
        import torch
        def embed(steps):
            rates = torch.arange(8, dtype=torch.float32, device=steps.device)  # here
            return steps[:, None] * rates
        traced = torch.jit.trace(embed, torch.zeros(3))
        traced(torch.zeros(3))
        print(traced(torch.zeros(3).to("cuda")).cpu())
        """,
        "device-mismatch",
    ),
    "43767": Report(
        """
        import torch
        class Blur(torch.nn.Module):
            def forward(self, x):
                return x + 0 * torch.randn_like(x, device=x.device)  # here
        example = torch.zeros(4, device="cuda")
        model = torch.jit.trace(Blur(), example, check_trace=False)
        model(example)
        model(example.cpu())
        """,
        "device-mismatch",
    ),
    "31141": Report(
        """
        import torch
        def shifted(x):
            offset = torch.tensor([0.5, 1.5], device=x.device)  # here
            return x + offset
        model = torch.jit.trace(shifted, torch.ones(2))
        model(torch.tensor([2.0, 3.0], device="cuda"))
        """,
        "device-mismatch",
    ),
    "17655": Report(
        """
        import torch
        class Noisy(torch.nn.Module):
            def forward(self, x):
                return x + 0 * torch.rand_like(x)
        model = torch.jit.trace(Noisy().cuda(1), torch.ones(1, 4).cuda(1))
        model.to("cuda:0")(torch.ones(1, 4).cuda(0))
        """,
        said="it uses several GPUs",
    ),
    "42170": Report(
        """
        import torch
        def pick(table, rows):
            table[rows]
            return rows
        table, rows = torch.ones(3), torch.tensor([1])
        print(torch.jit.trace(pick, (table, rows))(table.cuda(), rows.cuda()).device)
        """,
        said="The CPU cannot show what only a GPU does",
    ),
    "75708": Report(
        """
        import torch
        def scores(x, scale, mask):
            return (x + (1 - mask) * scale).softmax(-1).reshape(2, 32)
        with torch.jit.fuser("fuser2"):
            fused = torch.jit.script(scores)
            scale = torch.rand((), dtype=torch.double).cuda()
            for _ in range(3):
                fused(torch.rand(2, 4, 8).cuda(), scale, torch.rand(1, 1, 8).cuda())
            torch.cuda.synchronize()
        """,
        said="bugs in CUDA kernels",
    ),
    "84510": Report(
        """
        import torch
        def raised(base, shift, power):
            return (base + shift) ** power
        compiled = torch.jit.script(raised)
        base = torch.rand(30, 1, device="cuda").requires_grad_()
        shift, power = torch.rand(1, 4, device="cuda"), torch.rand(1, 1, device="cuda")
        for _ in range(5):
            totals = [each(base, shift, power).sum() for each in (raised, compiled)]
            grads = [torch.autograd.grad(total, base)[0] for total in totals]
            print(f"{(grads[0] - grads[1]).abs().max()}")
        """,
        said="bugs in CUDA kernels",
    ),
    "86554": Report(
        """
        import torch
        def wrapped(angle, turn):
            return torch.fmod(angle, turn)
        angle = torch.tensor([-50.3, 17.7], dtype=torch.bfloat16, device="cuda")
        turn = torch.tensor(0.3, dtype=torch.float64, device="cuda")
        print(wrapped(angle, turn), torch.jit.trace(wrapped, (angle, turn))(angle, turn))
        """,
        said="bugs in CUDA kernels",
    ),
    "161104": Report(
        """
        import torch
        add = torch.jit.script(torch.nn.Tanh())
        x = torch.randn(64, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            add(x)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                add(x)
        """,
        said="needs a real GPU at script.py:6",
    ),
}
