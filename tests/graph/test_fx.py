"""Graphs of exported and compiled models, against autograd and against what really ran."""

import collections
import itertools
import os
import random
import runpy

import pytest
import torch
from torch import nn
from torch._export.db.examples import all_examples
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

import jitviz
from jitviz import Settings
from jitviz.frontends.export.archive import read_program
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.choices import Choice, choices_of_run
from jitviz.graph.dialect import decoded_graph
from jitviz.graph.view.differences import Differences
from jitviz.graph.view.explorer import Explorer
from jitviz.record.compilation import graph_of
from jitviz.record.graph import BREAK
from jitviz.record.value_summary import ValueSummary
from jitviz.worker.export import programs
from tests.support.graphs import box_titled, item_titled, titles
from tests.support.random_programs import program

PROGRAMS = int(os.environ.get("JITVIZ_RANDOM_PROGRAMS", "60"))
CALLS = [(True, False), (True, True), (False, False)]
pytestmark = pytest.mark.filterwarnings("ignore")


class Calling(nn.Module):
    def __init__(self, function, *more):
        super().__init__()
        self.function, self.more = function, more

    def forward(self, *inputs):
        return self.function(*inputs, *self.more)


@pytest.fixture
def both_ways(tmp_path):
    """A program's graph as a worker sends it, and as it is read from its file."""

    def read(exported):
        torch.export.save(exported, tmp_path / "a.pt2")
        sent = decoded_graph("export", programs.graph_of(exported, "Net", "export"))
        return sent, read_program(tmp_path / "a.pt2")

    return read


def flags(graph, grad=True, *inputs):
    given = tuple(ValueSummary("tensor", dtype="float32", requires_grad=flag) for flag in inputs)
    return Explorer(graph, None, Assumptions(grad, given or None)).outline.flow.result_flags


def leaves(*required):
    return tuple(torch.rand(2, 2, requires_grad=flag) for flag in required)


def controls_of(seed):
    chance = random.Random(seed)
    return chance.random() < 0.5, chance.random() < 0.5, chance.choice([0, 1, 3])


def count(tally, said, results, about):
    for flag, result in zip(said, results, strict=True):
        assert flag in (None, result), about
        tally[flag is None] += 1


def test_random_programs_are_never_judged_wrongly_once_exported_or_saved(tmp_path, both_ways):
    tally = collections.Counter()
    for seed in range(PROGRAMS):
        (path := tmp_path / f"program{seed}.py").write_text(program(seed))
        module = Calling(runpy.run_path(str(path))["f"], *controls_of(seed))
        try:
            exported = torch.export.export(module, leaves(True, False))
            exported = exported.run_decompositions() if seed % 4 == 0 else exported
            graphs, runnable = both_ways(exported), exported.module()
        except Exception:  # such as a tensor that is read as a number
            continue
        for grad, q_requires in CALLS:
            try:
                with torch.set_grad_enabled(grad):
                    truth = [each.requires_grad for each in runnable(*leaves(True, q_requires))]
            except RuntimeError:  # such as an in-place operation on a leaf
                continue
            for graph in graphs:
                said = flags(graph, grad, True, q_requires)
                count(tally, said, truth, f"{seed} {grad} {q_requires} {said} {truth}\n{exported}")
    print(tally)
    assert tally[False] > 6 * tally[True] and tally[False] > 10 * PROGRAMS


COMPILING = """
import runpy, torch
for name, controls, (grad, q_requires) in {cases}:
    torch._dynamo.reset()
    f = torch.compile(runpy.run_path(name)["f"], backend="eager")
    inputs = torch.rand(2, 2, requires_grad=True), torch.rand(2, 2, requires_grad=q_requires)
    try:
        with torch.set_grad_enabled(grad):
            print("flags", [result.requires_grad for result in f(*inputs, *controls)])
    except RuntimeError:
        print("flags", None)
"""


def test_random_programs_are_never_judged_wrongly_once_compiled(tmp_path, script):
    cases = []
    for seed in range(PROGRAMS):
        # Results that are new tensors, so that the last graph returns just these, in order.
        text = program(seed).replace("return a, b, c, d", "return a * 1, b * 1, c * 1, d * 1")
        (path := tmp_path / f"program{seed}.py").write_text(text)
        cases.append((str(path), controls_of(seed), CALLS[seed % 5 // 2]))
    path = script(COMPILING.format(cases=cases))
    record = jitviz.replay(path, repeat=0, timeout=20 + 2 * PROGRAMS)._record
    run, tally = record.runs[0], collections.Counter()
    truths = [eval(line[6:]) for line in run.output.split("\n") if line.startswith("flags")]
    choices = {choice.graph: choice for choice in choices_of_run(record, 0)}
    for call, truth, case in zip(run.calls, truths, cases, strict=True):
        if truth is not None and (graph := run.graphs.get(graph_of(run, call))):
            said = Explorer(graph, None, choices[graph].assumed).outline.flow.result_flags
            if len(said) == len(truth):
                count(tally, said, truth, f"{case} {said} {truth}")
    print(tally)
    assert tally[False] > 6 * tally[True] and tally[False] > 2 * PROGRAMS


class Stops(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        h, out = self.linear(x), torch.zeros(2, 4)
        out[:, :2] = h
        with torch.no_grad():
            kept = h * 2
        return (
            torch.zeros_like(h),
            h.new_ones(2),
            x.type_as(h),
            x.expand_as(h),
            kept,
            out,
            h.detach(),
        )


def test_what_stops_the_flow_and_the_way_back_to_the_parameter(both_ways):
    for graph in both_ways(torch.export.export(Stops(), leaves(False))):
        assert flags(graph) == [False] * 5 + [True, False]
        assert flags(graph, False) == [False] * 7
        assert flags(graph, True, True)[2:4] == [True, True]
        explorer = Explorer(graph)
        linear = item_titled(explorer, "linear").only_op
        causes = explorer.outline.flow.why(explorer.frame, linear.values[0])
        assert [c.reason for c in causes] == ["is computed by linear", "is self.linear.weight"]


@pytest.mark.parametrize("capture", ["export", "compile"])
def test_show_obeys_the_grad_mode_the_inputs_and_its_switch(capture):
    def shown(model, x, **settings):
        model = torch.compile(model, backend="eager") if capture == "compile" else model
        return jitviz.show(model, x, settings=Settings(**settings), capture=capture)._reader

    explorer = shown(nn.Linear(2, 2), *leaves(False))
    assert explorer.outline.flow.result_flags == [True]
    explorer.assume(Assumptions(False))
    assert explorer.outline.flow.result_flags == [False]
    off = shown(nn.Linear(2, 2), *leaves(False), grad="no_grad")
    assert off.outline.flow.result_flags == [False]
    assert shown(nn.Tanh(), *leaves(True)).outline.flow.result_flags == [True]


BREAKS = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
    def forward(self, x):
        x = self.first(x)
{block}
        return self.second(x)

def helper(x):
{helper}
    return x

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())
    def forward(self, x, flag):
        x = x.abs()
{net}
        return self.blocks(x.sigmoid())

ran = []
def backend(module, inputs):
    class Noting(torch.fx.Interpreter):
        def run_node(self, node):
            if node.op.startswith("call_") and torch.is_tensor(node.meta.get("example_value")):
                ran.append(getattr(node.target, "__name__", node.target))
            return super().run_node(node)
    return lambda *args: Noting(module).run(*args)

torch.manual_seed(0)
model = torch.compile(Net(), backend=backend)
for sign in (1.0, -1.0, 1.0, -1.0):
    model(torch.ones(2, 2), torch.tensor(sign))
    print("ran", *ran)
    ran.clear()
"""


def with_breaks(seed):
    chance = random.Random(seed)

    def lines(indent, has_flag):
        def step():
            return f"x = x.{chance.choice(['sin', 'cos', 'tanh', 'exp', 'neg', 'relu'])}()"

        forms = [[step()], [step(), "torch._dynamo.graph_break()", step()]]
        if has_flag:
            forms += [
                ["if flag > 0:", f"    {step()}", "else:", f"    {step()}", "    print(end='')"]
            ]
            forms += [["for _ in range(2):", "    x = helper(x)"], ["x = helper(x)"]]
        chosen = [line for _ in range(3) for line in chance.choice(forms)]
        return "\n".join(" " * indent + line for line in chosen)

    return BREAKS.format(block=lines(8, False), helper=lines(4, False), net=lines(8, True))


@pytest.mark.parametrize("seed", range(max(PROGRAMS // 10, 1)))
def test_the_operators_drawn_for_a_call_are_those_that_it_ran(seed, script):
    run = jitviz.replay(script(with_breaks(seed)), repeat=0).runs[0]
    truths = [line.split()[1:] for line in run.output.split("\n") if line.startswith("ran")]
    assert len(truths) == 4, run.output
    for call, truth in zip(run.calls, truths, strict=True):
        graph = run.graphs[graph_of(run, call)]
        work = [
            n for n in graph.methods["forward"].nodes if n.kind.startswith("aten::") and n.outputs
        ]
        assert [node.kind.removeprefix("aten::") for node in work] == truth
        layers = [f"blocks.{at}.{name}" for at in range(3) for name in ("first", "second")]
        linear = [node for node in work if node.kind == "aten::linear"]
        assert [".".join(name for name, _ in node.scope) for node in linear] == layers
        assert len(graph.modules[0].parameters) == 12
        kinds = [node.kind for node in graph.methods["forward"].nodes]
        assert kinds[-1] != BREAK and (BREAK, BREAK) not in itertools.pairwise(kinds)


RECOMPILES = """
    import torch
    f = torch.compile(lambda x: x @ x, backend="eager")
    x = torch.ones(3, 3)
    f(x)
    with torch.no_grad():
        f(x)
    with torch.autocast("cpu"):
        f(x)
    f(x.t())
    f(x.double())
"""


def test_a_diff_says_what_a_recompilation_was_for_and_marks_the_input(script, tmp_path):
    found = jitviz.replay(script(RECOMPILES), repeat=0)
    found = jitviz.load_investigation(found.save(tmp_path / "a.jitviz"))
    first, *others = found.runs[0].graphs.values()
    said = []
    for graph in others:
        explorer = Explorer(graph)
        differences = Differences(explorer, Choice("", first))
        differences.mark()
        said.append(differences.changes[0].text)
        assert ("Δ 1 change", "changed") in box_titled(explorer, "x").lines
        assert not box_titled(explorer, "output").lines
    assert said == [
        "grad mode: enabled → no_grad",
        "autocast: off → cpu bfloat16",
        "strides of x: (3, 1) → (1, 3)",
        "x: float32[3,3] → float64[3,3]",
    ]


class Masked(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.register_buffer("mask", mask)

    def forward(self, x):
        return x * self.mask


def test_programs_whose_masks_differ_are_told_apart_however_they_are_read(both_ways):
    lower, again, upper = (
        both_ways(torch.export.export(Masked(mask), (torch.ones(4, 4),)))
        for mask in (torch.ones(4, 4).tril(), torch.ones(4, 4).tril(), torch.ones(4, 4).triu())
    )
    for graph in lower:
        for same, other in zip(again, upper, strict=True):
            assert not Differences(Explorer(graph), Choice("", same)).changes
            (change,) = Differences(Explorer(graph), Choice("", other)).changes
            assert "other numbers" in change.text


@torch.library.custom_op("jitviz_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def bumped(x):
    y = x.clone()
    bump(y)
    return y.sin()


def summed(x):
    return scan(lambda total, row: (total + row, total.cos()), torch.zeros(2), x)


def doubled(x):
    return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,))


@pytest.mark.parametrize("decomposes", [False, True])
@pytest.mark.parametrize(
    ("function", "drawn", "loop"),
    [
        (torch.linalg.inv, "linalg_inv", None),
        (bumped, "jitviz_tests::bump", None),
        (lambda x: map_rows(torch.sin, x), "sin", "map"),
        (summed, "cos", "scan"),
        (doubled, "mul", "while loop"),
    ],
)
def test_effects_custom_operators_and_loops(both_ways, function, drawn, loop, decomposes):
    exported = torch.export.export(Calling(function), (torch.rand(2, 2) + torch.eye(2),))
    for graph in both_ways(exported.run_decompositions() if decomposes else exported):
        explorer = Explorer(graph)
        item = next(i for i in explorer.outline.root.walk() if i.title.startswith(drawn))
        around = [outer.title for outer in item.ancestors() if outer.kind == "loop"]
        assert around == [loop] * bool(loop) and "output" in titles(explorer)
        lines = (line for box in explorer.scene().boxes for line in box.lines)
        assert {text for text, style in lines if style == "risky"} <= {"▲ device=cpu"}


def operators_in(module):
    """Those that only pick a result, or only hold other operators, are not drawn themselves."""
    for node in (node for node in module.graph.nodes if node.op == "call_function"):
        inner = (getattr(module, n.target) for n in node.all_input_nodes if n.op == "get_attr")
        for body in inner:
            yield from operators_in(body)
        if isinstance(node.target, torch._ops.OpOverload):
            yield f"{node.target.namespace}::{node.target.overloadpacket.__name__}"


@pytest.mark.extended
def test_each_of_torchs_own_examples_is_drawn_with_no_operator_missing(both_ways):
    drawn = 0
    for name, case in all_examples().items():
        try:
            given = case.example_args, case.example_kwargs
            exported = torch.export.export(case.model, *given, dynamic_shapes=case.dynamic_shapes)
            torch.export.save(exported, os.devnull)
        except Exception:
            continue
        for graph in both_ways(exported):
            explorer = Explorer(graph)
            explorer.show_plumbing(True)
            items = explorer.outline.root.walk()
            kinds = collections.Counter(item.node.kind for item in items if item.kind == "op")
            assert not collections.Counter(operators_in(exported.graph_module)) - kinds, name
            assert explorer.scene().boxes
        drawn += 1
    print(drawn, "of", len(all_examples()))
    assert drawn > 25
