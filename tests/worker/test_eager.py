"""The comparison with eager mode, on one script with a model for each trap."""

import textwrap

import pytest
import torch

import jitviz
from jitviz.experiments.session import Session
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, RunSpec
from jitviz.subjects.replayable import Script
from jitviz.worker.compare import values
from jitviz.worker.compare.compare import difference

SOURCE = """
    import contextlib
    import random
    from typing import Tuple
    import torch
    from torch import nn

    x = torch.ones(2, 4)

    def use(model, *inputs):
        for each in inputs or [x] * 4:
            model(each)

    def named(name, *layers):
        return type(name, (nn.Sequential,), {})(*layers)

    use(torch.jit.script(named("EvalLater", nn.Dropout(), nn.BatchNorm1d(4))).eval())
    use(torch.jit.script(named("Training", nn.BatchNorm1d(4))), *torch.randn(4, 2, 4))
    use(torch.jit.trace(named("TracedTraining", nn.Dropout()), x, check_trace=False).eval())

    def branch(x):
        return x if x.sum() > 0 else -x
    use(torch.jit.trace(branch, x), x, -x)

    def fixed_rows(x):
        return torch.zeros(len(x))
    use(torch.jit.trace(fixed_rows, x), torch.ones(3, 4))

    def python_random(x):
        return x * random.random()
    use(torch.jit.trace(python_random, x, check_trace=False))

    def lost_no_grad(x):
        with torch.no_grad():
            return x * 2
    use(torch.jit.trace(lost_no_grad, x), x.clone().requires_grad_())

    def cast(x):
        return torch.ones(2).to(x.dtype)
    use(torch.jit.trace(cast, x), x.double())

    def two_faced(x):
        return x + 1 if torch.jit.is_scripting() else x
    use(torch.jit.script(two_faced))

    def in_place(x):
        return x.add_(5)
    use(torch.jit.script(in_place), *[x.clone()] * 4)

    def noisy(x):
        return x + torch.randn_like(x)
    use(torch.jit.script(noisy))

    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = 0
        def forward(self, x):
            self.count += 1
            return x * self.count
    use(torch.jit.script(Counting()))
    use(torch.jit.trace(named("TracedCounting", Counting()), x, check_trace=False))

    use(torch.jit.freeze(torch.jit.script(named("Frozen", nn.Linear(4, 4)).eval())))

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(4))
        def forward(self, x):
            return x * (self.weight * 2)
    scaled = torch.jit.script(Scaled().eval())
    stale = torch.jit.freeze(scaled)
    scaled.weight.data.add_(1)
    use(stale)

    planned = torch.jit.script(named("Planned", nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)))
    use(planned)
    with torch.no_grad():
        use(planned)

    class Streaming(nn.Module):
        def __init__(self, in_place):
            super().__init__()
            self.in_place = in_place
            self.register_buffer("total", torch.zeros(2, 4))
        def forward(self, x):
            self.total = self.total.add_(x) if self.in_place else self.total + x
            return self.total * 1
    use(torch.jit.trace(named("LostUpdate", Streaming(False)), x, check_trace=False))
    reset = torch.jit.trace(named("Reset", Streaming(True)), x, check_trace=False)
    for _ in range(4):
        next(reset.buffers()).zero_()
        reset(x)

    def lost_write(x):
        x.data.numpy()[0] = 7
        return x.new_ones(1)
    use(torch.jit.trace(lost_write, x.clone(), check_trace=False), x.clone())

    class Hooked(nn.Linear):
        @torch.jit.export
        def forward_features(self, x):
            return x + 1
    def double(module, inputs: Tuple[torch.Tensor], output):
        return output * 2
    hooked = Hooked(4, 4)
    hooked.register_forward_hook(double)
    hooked = torch.jit.script(hooked)
    use(hooked)
    use(hooked.forward_features)

    class Learning(nn.Linear):
        def forward(self, x):
            self.bias.detach().add_(1)
            return x + self.bias
    use(torch.jit.script(Learning(4, 4)))

    def flat(x):
        return x.view(-1)
    with contextlib.suppress(RuntimeError):
        torch.jit.script(flat)(x[:, :2])

    def nothing(x) -> None:
        pass
    use(torch.jit.script(nothing))

    scaled.save("scaled.pt")
    use(torch.jit.load("scaled.pt"))
"""


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eager")
    (folder / "traps.py").write_text(textwrap.dedent(SOURCE))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        session = Session(
            Script(folder / "traps.py"), Options.checked(), RunSpec(compares=Compares(twin=True))
        )
    session.start(jitviz.Settings())
    session.wait()
    (run,) = session.record.runs
    assert run.outcome == "finished", run.output
    return {each.callable.replace(".forward", ""): each for each in run.comparisons}


@pytest.mark.parametrize(
    "name",
    [
        "EvalLater",
        "Training",
        "in_place",
        "noisy",
        "Counting",
        "Frozen",
        "Reset",
        "Hooked",
        "Hooked_features",
    ],
)
def test_a_faithful_model_equals_eager_to_its_last_call(verdicts, name):
    assert (verdicts[name].verdict, verdicts[name].index) == ("equal", 4)


@pytest.mark.parametrize(
    ("name", "aspect", "stage"),
    [
        ("TracedTraining", "values", "trace"),
        ("branch", "values", "trace"),
        ("fixed_rows", "shape", "trace"),
        ("python_random", "values", "trace"),
        ("lost_no_grad", "requires_grad", "trace"),
        ("cast", "dtype", "trace"),
        ("TracedCounting", "values", "trace"),
        ("LostUpdate", "values", "trace"),
        ("lost_write", "values", "trace"),
        ("two_faced", "values", "script"),
        ("Scaled", "values", "freeze"),
        ("Planned", "requires_grad", "optimize"),
    ],
)
def test_a_difference_names_its_aspect_and_the_first_stage_at_fault(verdicts, name, aspect, stage):
    found = verdicts[name]
    assert (found.verdict, found.aspect, found.stage) == ("differs", aspect, stage)


@pytest.mark.parametrize("name", ["Scaled #2", "nothing", "Learning"])
def test_what_shows_nothing_is_not_called_equal(verdicts, name):
    assert verdicts[name].verdict == "not comparable"


def test_a_slice_is_a_slice_to_the_twin_too(verdicts):
    assert verdicts["flat"].verdict == "eager raises"


def test_dicts_are_compared_by_key_and_no_tensor_is_too_large():
    one, two = torch.ones(1), torch.zeros(1)
    assert not difference(*map(values.kept, ({0: one, 1: two}, {1: two, 0: one})), ("values",))
    vast = torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6))
    assert "too large" in values.doubt(values.kept(vast))


NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("mine", "theirs", "differs"),
    [
        ([1.0, NAN, -INF], [1.0001, NAN, -INF], False),
        ([1e-8, 0.0], [-1e-8, 1e-9], True),
        ([1.0, 2.0, -1e9], [1.0, 2.1, -1e9], True),
        ([1.0, NAN], [1.0, 2.0], True),
        ([1.0, 2.0], [1.0, INF], True),
        ([10_000], [10_001], True),
        ([], [], False),
    ],
)
def test_rounding_is_no_difference_and_nothing_else_is_excused(mine, theirs, differs):
    first, second = values.kept([torch.tensor(mine)]), values.kept((torch.tensor(theirs),))
    assert difference(first, second, ("values",)) == differs


def test_nan_is_never_just_eagers_output(script):
    report = jitviz.diagnose(
        script("""
            import torch
            @torch.jit.script
            def whole(x):
                return x.log()
            @torch.jit.script
            def part(x):
                return x.log()
            whole(-torch.ones(2)), part(torch.tensor([-1.0, 1.0]))
        """)
    )
    verdicts = {each.callable: each.verdict for each in report.runs[1].comparisons}
    assert verdicts == {"whole": "not comparable", "part": "equal"}
    assert [(each.rule, each.severity, each.calls) for each in report.findings] == [
        ("nan-output", "warning", (("whole", 1),)),
        ("nan-output", "note", (("part", 1),)),
    ]
    assert "gives eager's outputs" not in str(report)
    assert "because it returns nothing but NaN" in str(report)
    assert "part returns NaN, and so does eager: output is NaN in 1 of 2 values" in str(report)


def test_a_model_with_no_eager_twin_says_that_nothing_was_compared():
    model = torch.jit.script(torch.nn.Tanh())
    report = str(jitviz.diagnose(model, torch.tensor([NAN, 0.0])))
    assert "Nothing was compared with eager: a saved or compiled model" in report
    assert "In call 1 of Tanh.forward, output is NaN in 1 of 2 values." in report


def test_a_passed_object_is_copied_with_its_tensors_and_keeps_its_other_fields():
    import collections
    import types

    from jitviz.worker.compare.copies import copied

    loop, mode = {}, types.SimpleNamespace(name=None)
    loop["self"] = loop
    counts, rows = collections.defaultdict(list), [torch.ones(2)]
    given = types.SimpleNamespace(rows=rows, counts=counts, size=torch.Size([2]), loop=loop)
    copy, same_mode = copied((given, mode))
    copy.rows[0].zero_()
    copy.rows.append(None)
    assert [row.tolist() for row in given.rows] == [[1, 1]] and same_mode is mode
    assert copy.counts["new"] == [] and copy.size.numel() == 2
