"""Small scripts, each with one fault of torch.export's. `# here` marks the line to point at."""

from tests.frontends.compile.cases import Case

CASES = {
    "copies_for_each_row": Case(
        "export-error",
        "this line fixes it at 3",
        "self.token.repeat(rows,",
        """
        class Lead(nn.Module):
            def __init__(self):
                super().__init__()
                self.token = nn.Parameter(torch.randn(1, 4))

            def forward(self, x):
                rows = x.shape[0]
                return x + torch.cat([self.token] * rows)  # here

        shapes = ({0: torch.export.Dim("rows")},)
        program = torch.export.export(Lead(), (torch.ones(3, 4),), dynamic_shapes=shapes)
        print(program.module()(torch.ones(3, 4)))
        """,
    ),
    "loop_over_rows": Case(
        "export-error",
        "this line fixes it at 3",
        "torch.vmap(",
        """
        class Spread(nn.Module):
            def forward(self, x):
                return torch.stack([x[i] - x[i].mean() for i in range(x.size(0))])  # here

        shapes = ({0: torch.export.Dim("rows")},)
        program = torch.export.export(Spread(), (torch.rand(3, 4),), dynamic_shapes=shapes)
        print(program.module()(torch.rand(3, 4)))
        """,
    ),
    "dict_of_its_own": Case(
        "export-error",
        "class `Scores`",
        "register_pytree_node",
        """
        class Scores(dict):
            pass

        class Score(nn.Module):
            def forward(self, x):
                return Scores(low=x.min(), high=x.max())

        program = torch.export.export(Score(), (torch.rand(4),))  # here
        print(program.module()(torch.rand(4))["high"])
        """,
    ),
    "memory_that_a_call_changes": Case(
        "export-error",
        "class `Memory`",
        "register_pytree_node",
        """
        class Memory:
            def __init__(self):
                self.rows = [torch.ones(2, 4)]

            def add(self, row):
                self.rows[0] = torch.cat([self.rows[0], row])
                return self.rows[0]

        class Recall(nn.Module):
            def forward(self, x, memory):
                return memory.add(x).sum(0), memory

        x, memory = torch.rand(1, 4), Memory()
        program = torch.export.export(Recall(), (x, memory))  # here
        print(program.module()(x, memory))
        """,
    ),
    "program_called_itself": Case(
        "refused-input",
        "cannot be called itself",
        "program.module()(",
        """
        program = torch.export.export(nn.Linear(4, 2), (torch.ones(1, 4),))
        print(program(torch.ones(1, 4)))  # here
        """,
    ),
    "causal_mask": Case(
        "export-error",
        "This line leads to",
        "is_causal=True",
        """
        class Reader(nn.Module):
            def __init__(self):
                super().__init__()
                layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
                self.stack = nn.TransformerEncoder(layer, 1)

            def forward(self, x):
                later = torch.full((5, 5), float("-inf")).triu(1)
                return self.stack(x, mask=later)  # here

        program = torch.export.export(Reader().eval(), (torch.rand(2, 5, 8),))
        print(program.module()(torch.rand(2, 5, 8)).shape)
        """,
    ),
    "example_of_one": Case(
        "export-error",
        "Axis 0 of `input` is declared dynamic, but the example has size 1",
        "example.repeat_interleave(2, dim=0)",
        """
        example = torch.randn(1, 4)  # here
        shapes = {"input": {0: torch.export.Dim("rows")}}
        program = torch.export.export(nn.Linear(4, 2), (example,), dynamic_shapes=shapes)
        print(program.module()(torch.randn(1, 4)), program.module()(torch.randn(5, 4)))
        """,
    ),
    "length": Case(
        "export-error",
        "this line fixes it at 3",
        "x.reshape(x.shape[0], -1)",
        """
        class Flat(nn.Module):
            def forward(self, x):
                return x.reshape(len(x), -1) + 1  # here

        shapes = ({0: torch.export.Dim.DYNAMIC},)
        torch.export.export(Flat(), (torch.ones(3, 2, 2),), dynamic_shapes=shapes)
        """,
    ),
    "range": Case(
        "export-error",
        "does not work for every size",
        'Dim("length", max=15)',
        """
        class Place(nn.Module):
            def forward(self, x):
                return x + 1 if x.shape[0] < 16 else x  # here

        shapes = ({0: torch.export.Dim("length")},)
        torch.export.export(Place(), (torch.ones(4),), dynamic_shapes=shapes)
        """,
    ),
    "branch": Case(
        "export-error",
        "A Python branch depends on a tensor's value",
        "return torch.where(x.mean() > 0, x * 2, -x)",
        """
        class Choose(nn.Module):
            def forward(self, x):
                if x.mean() > 0:  # here
                    return x * 2
                else:
                    return -x

        try:
            torch.export.export(Choose(), (torch.rand(4),))
        except Exception as error:
            print("it failed:", type(error))
        """,
    ),
    "other_batch": Case(
        "refused-input",
        "exported for input.size()[0] == 1",
        "dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)",
        """
        served = torch.export.export(nn.Linear(4, 2), (torch.zeros(1, 4),)).module()  # here
        print(served(torch.ones(3, 4)))
        """,
    ),
    "python_state": Case(
        "wrong-when-exported",
        "Call 2 of Count.forward differs from eager",
        "",
        """
        class Count(nn.Module):
            seen = 0

            def forward(self, x):
                self.seen += 1  # here
                return x * self.seen

        served = torch.export.export(Count(), (torch.ones(2),)).module()
        print(served(torch.ones(2)), served(torch.ones(2)))
        """,
    ),
    "one_tensor_twice": Case(
        "wrong-when-exported",
        "One tensor is the example for both `a` and `b`",
        "(x, x.clone())",
        """
        class Minus(nn.Module):
            def forward(self, a, b):
                return a - 2 * b

        x = torch.rand(3)
        served = torch.export.export(Minus(), (x, x)).module()  # here
        print(served(torch.ones(3), torch.zeros(3)))
        """,
    ),
    "training": Case(
        "exported-in-training",
        "exported in training mode",
        "",
        """
        class Noisy(nn.Module):
            def forward(self, x):
                return nn.functional.dropout(x, 0.5, self.training)  # here

        torch.export.export(Noisy(), (torch.ones(2),))
        """,
    ),
}
