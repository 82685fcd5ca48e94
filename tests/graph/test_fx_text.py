"""FX graphs as people paste them give the operators of the program that they were printed from."""

import contextlib
import io
import textwrap

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import jitviz
from jitviz import JitvizError
from jitviz.graph.view.explorer import Explorer
from jitviz.subjects.targets import graph_from_text
from tests.support.graphs import arrows, function, item_titled, titles

LOG = "V0103 12:00:00.123000 4321 torch/_dynamo/output_graph.py:1340] [0/0] [__graph_code] "


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 6)

    def forward(self, x):
        first, second = self.fc(x).split(3, dim=1)
        return torch.cat([first.relu() * 2, second.to(torch.float64)], 1)


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Net(), (torch.ones(2, 4),))


def table_of(graph):
    rows = ([n.op, n.name, n.target, n.args, n.kwargs] for n in graph.nodes)
    lines = ("  ".join(f"{cell!s:<24}" for cell in row).rstrip() for row in rows)
    return "opcode  name  target  args  kwargs\n------  ----\n" + "\n".join(lines)


FORMS = {
    "nodes": lambda program: str(program.graph),
    "program": str,
    "code": lambda program: program.graph_module.code,
    "module": lambda program: program.module().print_readable(print_output=False, colored=True),
    "table": lambda program: table_of(program.graph),
    "log": lambda program: textwrap.indent(str(program), LOG, lambda line: True),
    "issue": lambda program: (
        f"It gives:\r\n```\r\n{textwrap.indent(str(program.graph), '> ')}\n```"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_operators_and_their_arrows(exported, form):
    graph = graph_from_text(FORMS[form](exported))
    explorer = Explorer(graph)
    assert titles(explorer) == ["x", "linear", "split", "relu", "mul", "to", "cat", "output"]
    assert {("split", "relu"), ("split", "to"), ("mul", "cat"), ("cat", "output")} <= arrows(
        explorer
    )
    assert not graph.warnings and explorer.outline.flow.result_flags == [None]
    assert "other=2" in map(str, item_titled(explorer, "mul").arguments)


def test_the_printed_program_has_its_shapes_lines_parameters_and_branches(exported):
    graph = graph_from_text(str(exported))
    linear = item_titled(Explorer(graph), "linear")
    assert graph.methods["forward"].values[linear.values[0]].shape == (2, 6)
    assert graph.modules[0].parameters == ("fc.weight", "fc.bias")
    assert "self.fc(x).split" in item_titled(Explorer(graph), "split").node.sites[0].text
    branching = Explorer(graph_from_text(str(torch.export.export(Branching(), (torch.ones(2),)))))
    arms = [item_titled(branching, name).parent.title for name in ("sin", "cos")]
    assert arms == ["then", "else"]


@pytest.mark.parametrize("printed", [lambda m: str(m.graph), lambda m: m.print_readable(False)])
def test_graphs_of_dynamo_and_of_symbolic_tracing(printed):
    modules = []

    def f(x, y):
        x = -x[:, 0] + y.T[0]
        x += 1
        x[0] = 2
        return nn.functional.gelu(x, approximate="tanh").sum(dim=0)

    torch.compile(f, backend=lambda m, _: modules.append(m) or m)(
        torch.ones(2, 2), torch.ones(2, 2)
    )
    drawn = titles(Explorer(graph_from_text(printed(modules[0]))))
    assert [t for t in drawn if t not in ("getattr", "T")][2:] == [
        *("getitem", "neg", "getitem", "add", "iadd", "setitem", "gelu", "sum", "output")
    ]
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2), nn.ReLU()))
    with contextlib.redirect_stdout(io.StringIO()):
        assert len(titles(Explorer(graph_from_text(printed(traced))))) == 4


def test_show_takes_it_as_text_or_a_file_and_compares_two(exported, tmp_path):
    (path := tmp_path / "graph.txt").write_text(str(exported.graph))
    assert "linear" in jitviz.show(path)._svg
    view = jitviz.show(ir=str(exported.graph), against=str(exported.graph).replace("relu", "tanh"))
    assert "2 differences" in str(view._view)


@settings(max_examples=150)
@given(st.sampled_from(list(FORMS)), st.data())
def test_a_text_that_lacks_a_part_is_drawn_or_refused(exported, form, data):
    text = FORMS[form](exported)
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    with contextlib.suppress(JitvizError):
        assert Explorer(graph_from_text(text[:start] + text[end:])).scene() is not None


def test_torchscript_that_is_cut_inside_an_if_keeps_its_frame():
    source = "def f(x, c: bool):\n if c:\n  x = x.sin().cos()\n else:\n  x = x.exp()\n return x"
    text = str(function(source).graph)
    explorer = Explorer(graph_from_text(text[: text.index("aten::cos")].rpartition("\n")[0]))
    assert item_titled(explorer, "sin").parent.kind == "branch"
