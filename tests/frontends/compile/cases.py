"""Small scripts, each with one fault of torch.compile's. `# here` marks the line to point at."""

import textwrap
from typing import NamedTuple


class Case(NamedTuple):
    rule: str
    says: str
    patch: str
    """A piece of the verified diff. Empty where there is none."""
    body: str

    @property
    def source(self):
        opening = "import torch\nfrom torch import nn\n\ntorch.manual_seed(0)\n"
        return opening + textwrap.dedent(self.body)

    @property
    def line(self):
        return next(n for n, text in enumerate(self.source.split("\n"), 1) if "# here" in text)


CASES = {
    "inference_mode": Case(
        "compile-error",
        "inference tensor",
        "+    @torch.no_grad()",
        """
        class Window(nn.Module):
            def __init__(self):
                super().__init__()
                self.ramp = torch.arange(9.0)

            @torch.inference_mode()
            def forward(self, at):
                return self.ramp[at : at + 3]

        print(torch.compile(Window())(2))  # here
        """,
    ),
    "leftover_variable": Case(
        "compile-error",
        "fullgraph=True forbids",
        "+    return x + torch.ones(3)",
        """
        @torch.compile(backend="eager", fullgraph=True)
        def shift(x):
            return x + torch.autograd.Variable(torch.ones(3))  # here

        print(shift(torch.rand(3)))
        """,
    ),
    "saved_variables": Case(
        "compile-error",
        "not enough values",
        "ctx.saved_tensors",
        """
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, given):
                (x,) = ctx.saved_variables  # here
                return given * 3 * x**2

        @torch.compile(backend="eager", fullgraph=True)
        def cube(x):
            return Cube.apply(x)

        print(cube(torch.rand(3, requires_grad=True)))
        """,
    ),
    "counter": Case(
        "recompile-limit",
        "`self.turn` changed from 0 to 1",
        "allow_unspec_int_on_nn_module",
        """
        class Ramp(nn.Module):
            def __init__(self):
                super().__init__()
                self.turn = 0

            def forward(self, x):
                self.turn += 1  # here
                return x.sin() * self.turn

        ramp = torch.compile(Ramp(), backend="eager")
        print(sum(ramp(torch.ones(3)).sum().item() for _ in range(12)))
        """,
    ),
    "fixed_sizes": Case(
        "recompilation",
        "the size of `x` on axis 0 changed from 2 to 3",
        "dynamic=True",
        """
        @torch.compile(backend="eager", dynamic=False)
        def norm(x):
            return x / x.norm()

        for rows in range(2, 8):
            print(norm(torch.ones(rows, 4)).sum())  # here
        """,
    ),
    "out_argument": Case(
        "recompilation",
        "out= on line 8 fixes the size despite dynamic=True",
        "order.copy_(results[1])",
        """
        @torch.compile(backend="eager", dynamic=True)
        def rank(x, ranked, order):
            torch.topk(x, 3, dim=1, out=(ranked, order))  # here
            return ranked * 2

        for rows in (5, 7):
            x = torch.randn(rows, 3)
            print(rank(x, torch.zeros(rows, 3), torch.zeros(rows, 3).long()).sum())
        """,
    ),
    "loop_despite_dynamic": Case(
        "recompilation",
        "Line 8 fixes the size despite dynamic=True",
        "",
        """
        @torch.compile(backend="eager", dynamic=True)
        def total(x):
            return sum([x[row] * row for row in range(x.size(0))])  # here

        for rows in (3, 3, 5):
            print(total(torch.ones(rows, 3)))
        """,
    ),
    "weights": Case(
        "recompile-limit",
        "A parameter's shape is always fixed",
        "force_parameter_static_shapes",
        """
        spread = torch.compile(lambda w: w.std(), backend="eager", fullgraph=True)
        for width in range(2, 14):
            print(spread(nn.Linear(width, 3).weight).item())  # here
        """,
    ),
    "learning_rate": Case(
        "recompilation",
        "learning rate",
        "lr=torch.tensor(0.1)",
        """
        layer = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @torch.compile(backend="aot_eager")
        def step():
            optimizer.step()

        for _ in range(6):
            layer(torch.ones(4)).sum().backward()
            step()  # here
            schedule.step()
        """,
    ),
    "growing_list": Case(
        "recompilation",
        "the length of `history` changed",
        "",
        """
        history = []

        @torch.compile(backend="eager")
        def smooth(x):
            history.append(x)  # here
            return torch.stack(history).mean(0)

        for _ in range(6):
            smooth(torch.randn(3))
        """,
    ),
    "branch": Case(
        "graph-break",
        "A Python branch on a tensor's value",
        "torch.where(x.sum() > 0, x.cos(), x.sin())",
        """
        class Gate(nn.Module):
            def forward(self, x):
                x = x * 2
                if x.sum() > 0:  # here
                    return x.cos()
                return x.sin()

        model = torch.compile(nn.Sequential(nn.Linear(4, 4), Gate()), backend="eager")
        for sign in (1, -1, 1, -1):
            print(model(sign * torch.ones(4)).sum().item())
        """,
    ),
    "printing": Case(
        "graph-break",
        "print breaks the graph",
        "reorderable_logging_functions",
        """
        @torch.compile(backend="eager")
        def twice(x):
            x = x.exp()
            print("halfway")  # here
            return x * 2

        twice(torch.ones(2))
        """,
    ),
    "recurrent": Case(
        "nothing-compiled",
        "A recurrent layer",
        "allow_rnn",
        """
        class Reader(nn.Module):
            def __init__(self):
                super().__init__()
                self.memory = nn.LSTM(3, 4)

            def forward(self, x):
                return self.memory(x)[0].relu()  # here

        print(torch.compile(Reader(), backend="eager")(torch.ones(2, 3)).sum().item())
        """,
    ),
    "built_in_layers": Case(
        "nothing-compiled",
        "skips torch's own layers",
        'model = torch.compile(model, backend="eager")',
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        model.compile(backend="eager")  # here
        print(model(torch.ones(4)).sum().item())
        """,
    ),
    "inline_loop": Case(
        "slow-compile",
        "unrolls this loop 60 times",
        "state = turn(frame, state)",
        """
        def scan(frames):
            state, states = frames[0] * 0, []
            for frame in frames:  # here
                state = torch.tanh(0.5 * state + frame * frame)
                states.append(state)
            return torch.stack(states)

        print(torch.compile(scan, backend="eager")(torch.randn(60, 4)).sum().item())
        """,
    ),
    "two_errors": Case(
        "compile-error",
        "which fullgraph=True forbids",
        "x = torch.where(x.min() < 0, x + 1, x)",
        """
        @torch.compile(backend="eager", fullgraph=True)
        def tame(x):
            if x.max() > 3:  # here
                x = x.tanh()
            if x.min().item() < 0:
                x = x + 1
            return x

        for scale in (1, 9):
            print(tame(scale * torch.randn(5)).sum().item())
        """,
    ),
    "wrong_in_eager_too": Case(
        "compile-error",
        "in eager mode too",
        "",
        """
        def join(a, b):
            return a @ b  # here

        torch.compile(join, backend="eager")(torch.ones(2, 3), torch.ones(2, 3))
        """,
    ),
    "marked_size": Case(
        "compile-error",
        "marked as dynamic, but the code fixes it at 4",
        "maybe_mark_dynamic",
        """
        x = torch.ones(4, 3)
        torch._dynamo.mark_dynamic(x, 0)

        def fold(x):
            return x.view(2, 6) + 1  # here

        print(torch.compile(fold, backend="eager")(x).sum().item())
        """,
    ),
    "double_backward": Case(
        "compile-error",
        "differentiated again",
        'backend="eager"',
        """
        cube = torch.compile(lambda x: (x**3).sum(), backend="aot_eager")
        x = torch.ones(3, requires_grad=True)
        (slope,) = torch.autograd.grad(cube(x), x, create_graph=True)  # here
        slope.sum().backward()
        print(x.grad)
        """,
    ),
    "checkpoint_keys": Case(
        "compile-error",
        "begins with `_orig_mod.`",
        'model.compile(backend="eager")',
        """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x).relu()

        model = torch.compile(Net(2, 2), backend="eager")
        print(model(torch.ones(2)))
        Net(2, 2).load_state_dict(model.state_dict())  # here
        """,
    ),
    "failing_backend": Case(
        "compile-error",
        "cannot compile `erf` in bell",
        'backend="eager"',
        """
        from torch._dynamo import register_backend

        @register_backend
        def picky(graph, inputs):
            assert not graph.graph.find_nodes(op="call_method", target="erf"), "no such kernel"
            return graph

        def bell(x):
            y = x * x
            z = y.erf()  # here
            return z + y

        print(torch.compile(bell, backend="picky")(torch.ones(3)))
        """,
    ),
    "numpy": Case(
        "wrong-when-compiled",
        "Dynamo replaces this line's NumPy",
        "disable=True",
        """
        import numpy as np

        def root(x):
            shifted = x - 2
            roots = np.cbrt(shifted)  # here
            return roots * 2

        print(torch.compile(root, backend="eager")(np.arange(5.0)))
        """,
    ),
    "loop_over_a_size": Case(
        "recompilation",
        "The code depends on that size",
        "",
        """
        @torch.compile(backend="eager")
        def total(x):
            return sum(x[at] for at in range(x.shape[0]))  # here

        for rows in range(2, 9):
            total(torch.ones(rows))
        """,
    ),
    "dispatch_mode": Case(
        "nothing-compiled",
        "under the dispatch mode FlopCounterMode",
        "",
        """
        from torch.utils.flop_counter import FlopCounterMode

        square = torch.compile(lambda x: x @ x, backend="eager")
        with FlopCounterMode(display=False):
            square(torch.eye(2))  # here
        square(torch.eye(2))
        """,
    ),
    "thrown_away": Case(
        "nothing-compiled",
        "this line throws that away",
        'model = torch.compile(model, backend="eager")',
        """
        model = nn.Linear(2, 2)
        torch.compile(model, backend="eager")  # here
        print(model(torch.ones(2)))
        """,
    ),
    "another_method": Case(
        "nothing-compiled",
        "the result is never called",
        'model.compile(backend="eager")',
        """
        class Writer(nn.Module):
            def forward(self, x):
                return x.sin()

            def generate(self, x):
                return self(self(x))

        model = torch.compile(Writer(), backend="eager")  # here
        print(model.generate(torch.ones(2)))
        """,
    ),
    "is_compiling": Case(
        "wrong-when-compiled",
        "The first stage at fault is Dynamo. is_compiling() is True",
        "disable=True",
        """
        kept = {}

        def double(x):
            if not torch.compiler.is_compiling():  # here
                kept["input"] = x
            return x * 2

        torch.compile(double, backend="aot_eager")(torch.ones(2))
        print(kept["input"])
        """,
    ),
    "late_hook": Case(
        "wrong-when-compiled",
        "The first stage at fault is Dynamo",
        "skip_nnmodule_hook_guards",
        """
        plain = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        model = torch.compile(plain, backend="aot_eager")
        model(torch.ones(4))
        plain[0].register_forward_hook(lambda module, args, out: out * 5)  # here
        print(model(torch.ones(4)).sum().item())
        """,
    ),
    "wrong_backend": Case(
        "wrong-when-compiled",
        "The first operation that goes wrong is `cos`",
        'backend="eager"',
        """
        from torch._dynamo import register_backend

        @register_backend
        def careless(graph, inputs):
            for node in graph.graph.find_nodes(op="call_function", target=torch.cos):
                node.target = torch.sin
            graph.recompile()
            return graph

        def wave(x):
            y = x.exp() + 1
            z = torch.cos(y)  # here
            return z * y - x

        print(torch.compile(wave, backend="careless")(torch.ones(3)).sum().item())
        """,
    ),
    "wrong_gradient": Case(
        "wrong-when-compiled",
        "other gradients",
        "skip_nnmodule_hook_guards",
        """
        plain = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        model = torch.compile(plain, backend="aot_eager")
        model(torch.ones(4))
        plain[0].register_forward_hook(lambda module, args, out: 3 * out - 2 * out.detach())  # here
        model(torch.ones(4)).sum().backward()
        print(plain[0].bias.grad)
        """,
    ),
}

INDUCTOR_CASES = {
    "seeded": Case(
        "random-stream",
        "`randn_like` draws other random numbers",
        "fallback_random",
        """
        def blur(x):
            return x + torch.randn_like(x)  # here

        outputs = []
        for function in (blur, torch.compile(blur)):
            torch.manual_seed(1)
            outputs.append(function(torch.ones(8)))
        torch.testing.assert_close(*outputs)
        """,
    ),
    "half_cast": Case(
        "wrong-when-compiled",
        "The first stage at fault is Inductor",
        "emulate_precision_casts",
        """
        def residual(x):
            rounded = x.to(torch.bfloat16).float()  # here
            return (x - rounded) * 1000

        print(torch.compile(residual)(torch.randn(64)).abs().sum().item())
        """,
    ),
}
