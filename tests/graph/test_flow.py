"""The flow against autograd's own answers."""

import itertools
import os
import runpy
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

from jitviz.graph import derivatives
from jitviz.graph.flow import flow
from tests.support import models
from tests.support.graphs import box_titled, explore, function, reloaded
from tests.support.random_programs import program

PROGRAMS = int(os.environ.get("JITVIZ_RANDOM_PROGRAMS", "250"))


def result_flags(explorer):
    return explorer.outline.flow.result_flags


def leaf(requires_grad=True):
    return torch.rand(2, 2, requires_grad=requires_grad)


def test_random_programs_are_never_judged_wrongly(tmp_path):
    tally = Counter()
    for seed in range(PROGRAMS):
        path = tmp_path / f"program{seed}.py"
        path.write_text(program(seed))
        scripted = torch.jit.script(runpy.run_path(str(path), run_name=f"program{seed}")["f"])
        for grad, q_requires in [(True, False), (True, True), (False, False)]:
            example = (leaf(), leaf(q_requires), True, True, 1)
            said = result_flags(explore(scripted, example, grad))
            truths = [set() for _ in said]
            for controls in itertools.product([True, False], [True, False], [0, 1, 3]):
                try:
                    with torch.set_grad_enabled(grad), torch.jit.optimized_execution(False):
                        results = scripted(leaf(), leaf(q_requires), *controls)
                except RuntimeError:  # such as an in-place operation on a leaf
                    continue
                for seen, result in zip(truths, results, strict=True):
                    seen.add(result.requires_grad)
            for flag, seen in zip(said, truths, strict=True):
                assert flag is None or seen <= {flag}, f"{said} {truths} {grad=}{program(seed)}"
                if len(seen) == 1:
                    tally["unknown" if flag is None else "decided"] += 1
    print(tally)
    assert tally["decided"] > 6 * tally["unknown"], "saying unknown is safe, but no use"


class Writing(nn.Module):
    def forward(self, x, kept):
        return kept.add_(x)


class Thrice(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.writes = nn.Linear(2, 2), nn.ModuleList(Writing() for _ in range(3))

    def forward(self, x):
        h, out = self.linear(x), [x]
        for write in self.writes:
            kept = torch.zeros(2, 2)
            write(h, kept)
            out.append(kept * 2)
        return out


@pytest.mark.parametrize("frozen", [[], [0, 1], [2]])
def test_skipping_equal_layers_changes_no_flag_no_branch_and_no_reason(frozen):
    encoder = models.encoder(5)
    for at in frozen:
        encoder.layers[at].requires_grad_(False)
    for model, skips in ((encoder, True), (Thrice(), False)):
        quick = explore(torch.jit.script(model), (torch.ones(2, 2, 32),)).outline.flow
        full = flow.Flow(quick.root, quick.assumptions, skips_repeats=False)
        assert bool(quick._repeats) == skips
        for frame, node in quick.root.walk():
            assert quick.live_arms(frame, node) == full.live_arms(frame, node)
            for value in node.outputs:
                assert quick.flag(frame, value) is full.flag(frame, value)
                assert quick.is_tensor(frame, value) == full.is_tensor(frame, value)
        last = quick.root.method.body.returns[0]
        assert quick.why(quick.root, last) == full.why(quick.root, last)


@pytest.mark.parametrize("how", ["script", "trace"])
@pytest.mark.parametrize("name", models.real_models())
@pytest.mark.parametrize("state", ["trainable", "frozen stem", "frozen", "no_grad"])
def test_every_module_of_a_real_model_agrees_with_autograd(name, how, state):
    make, example = models.real_models()[name]
    eager = make()
    parameters = list(eager.parameters())
    count = {"frozen": len(parameters), "frozen stem": len(parameters) // 2}.get(state, 0)
    for parameter in parameters[:count]:
        parameter.requires_grad_(False)
    live = (
        torch.jit.script(eager)
        if how == "script"
        else torch.jit.trace(eager, example, check_trace=False)
    )
    truths = {}
    for path, module in eager.named_modules():

        def note(_module, _inputs, output, path=path):
            first = output[0] if isinstance(output, tuple) else output
            truths.setdefault(path, set()).add(first.requires_grad)

        module.register_forward_hook(note)
    with torch.set_grad_enabled(state != "no_grad"):
        eager(example)

    for model in (live, reloaded(live)):
        explorer = explore(model, example, grad=state != "no_grad")
        assert result_flags(explorer) == list(truths[""])
        compared = 0
        for item in explorer.outline.root.walk():
            if item.kind == "module" and len(item.values) == 1 and "." not in item.node.name:
                path = item.frame.callee(item.node).module_path
                if item.node.name.startswith("forward") and path in truths:
                    assert explorer.outline.flow.flag(item.frame, item.values[0]) in truths[path], (
                        path
                    )
                    compared += 1
        assert compared >= 2


def samples():
    x, image, ids = leaf(), torch.rand(1, 2, 4, 4, requires_grad=True), torch.tensor([0, 1])
    yield from ((x,), (x, x), (x, 0), (x, 0, 1), (x, 1, 0), (x, [2, 2]), (x, x, x), ([x, x],))
    yield from ((x, 0, ids), (x, 0.5, False), (image, [2, 2]), (x[0], x[0]), (x, 1), (x, 0, 1, 1))


@pytest.mark.parametrize("table", ["NEVER", "DIFFERENTIABLE"])
def test_the_tables_of_operators_are_true_of_this_torch(table):
    tried = set()
    for name in getattr(derivatives, table):
        for arguments in samples():
            try:
                result = getattr(torch.ops.aten, name)(*arguments)
                with torch.no_grad():
                    without = getattr(torch.ops.aten, name)(*arguments)
            except (RuntimeError, AttributeError, IndexError, TypeError, ValueError):
                continue
            result, without = (
                r[0] if isinstance(r, list | tuple) else r for r in (result, without)
            )
            if isinstance(result, torch.Tensor) and (
                result.is_floating_point() or table == "NEVER"
            ):
                tried.add(name)
                assert result.requires_grad == (table == "DIFFERENTIABLE"), name
                assert not without.requires_grad or name in derivatives.MAY_RETURN_INPUT, name
    assert len(tried) > len(getattr(derivatives, table)) // 2


def test_a_traced_convolution_is_yes_although_its_annotation_says_no():
    traced = models.traced_convolution(benchmark=False)
    assert result_flags(explore(traced)) == [True]
    assert result_flags(explore(traced, grad=False)) == [False]


def test_an_input_is_unknown_until_a_call_shows_it():
    double = function("def f(x):\n    return x * 2")
    assert [result_flags(explore(double, args)) for args in (None, leaf(), leaf(False))] == [
        [None],
        [True],
        [False],
    ]


def test_a_loop_shows_each_flag_going_in_and_coming_out():
    loop = function("""
        def f(x, y, n: int):
            for _ in range(n):
                x = y
            return x
    """)
    explorer = explore(loop, (leaf(), leaf(False), 3))
    assert box_titled(explorer, "each turn").lines == [("▲ x: ∇ yes in, no out", "risky")]
    assert result_flags(explorer) == [None]


def test_why_leads_back_to_the_parameter():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False), nn.Tanh())
    explorer = explore(torch.jit.script(model), leaf(False))
    causes = explorer.outline.flow.why(explorer.frame, explorer.frame.method.body.returns[0])
    assert [cause.reason for cause in causes] == [
        "is computed by tanh",
        "is computed by linear",
        "is computed by linear",
        "is self.0.weight",
    ]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2, 2))
        self.state = torch.zeros(2, 2)
        self.register_buffer("total", torch.zeros(2, 2))

    def forward(self, x):
        state, total = self.state * 2, self.total * 2
        self.state = x * self.weight
        self.total.add_(self.weight)
        return state, total


def test_state_that_a_call_changes_is_unknown_since_the_second_call_differs():
    model = Stateful()
    assert result_flags(explore(torch.jit.script(Stateful()), leaf(False))) == [None, None]
    assert [model(leaf(False))[0].requires_grad for _ in range(2)] == [False, True]


@torch.jit.ignore
def in_python(x: torch.Tensor) -> torch.Tensor:
    return functional.relu(x).requires_grad_()


def calls_python(x):
    return in_python(x)


def test_python_operations_are_unknown():
    assert result_flags(explore(torch.jit.script(calls_python), leaf(False))) == [None]


def test_it_ends_on_loops_nested_past_its_budget(monkeypatch):
    loops = "".join(f"{' ' * depth}for i{depth} in range(n):\n" for depth in range(1, 20))
    nested = function(f"def f(x, w, n: int):\n{loops}{' ' * 20}x = x.t() * w\n return x")
    monkeypatch.setattr(flow, "MAX_STEPS", 20)
    explorer = explore(nested, (leaf(False), leaf(), 1))
    assert result_flags(explorer) == [None]
    assert "too deeply" in explorer.warnings[0]


@pytest.mark.parametrize(
    "body",
    [
        "kept = []\n if c:\n  kept.append(p)\n return kept",
        "return torch.native_group_norm(p, None, None, 2, 2, 1, 1, 1e-5)[1]",
        "whole = p.long()\n return whole.fill_(p.sum())",
        "return torch.ops.aten.quantize_per_tensor(p, 1.0, 0, torch.qint8)",
    ],
)
def test_what_cannot_be_told_is_unknown(body):
    explorer = explore(function(f"def f(p, c: bool):\n {body}"), (leaf(), True))
    assert result_flags(explorer) == [None]


def test_it_ends_on_containers_that_nest_without_end():
    nesting = function("""
        def f(p, n: int):
            x: Any = None
            for _ in range(n):
                e: List[Tensor] = []
                x = (e, x)
            return p, x
    """)
    aliasing = function("""
        def f(p, d: Dict[str, List[Tensor]]):
            d["b"] = d["a"]
            return p, d
    """)
    assert result_flags(explore(nesting, (leaf(), 2)))[0] is True
    assert result_flags(explore(aliasing, (leaf(), {"a": []})))[0] is True
