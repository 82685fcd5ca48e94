"""Budgets for graphs and breaks."""

import dataclasses

import pytest

import jitviz
from jitviz import JitvizError
from jitviz.record.compilation import Limit, Unwatched
from jitviz.rules.gates import checked_gate
from jitviz.rules.registry import findings_of
from tests.support import made_up

TWO_GRAPHS_TWICE = """import torch
def inner(x):
    x = x.sin()
    torch._dynamo.graph_break()
    return x.cos()
model = torch.compile(lambda x: inner(x), backend="aot_eager")
for rows in (2, 3, 4):
    model(torch.ones(rows, requires_grad=True)).sum().backward()
"""


def over(record, budget):
    gated = dataclasses.replace(record, gate=checked_gate(budget=budget))
    return [finding for finding in findings_of(gated, 0) if finding.rule == "over-budget"]


def having(record, fact):
    (run,) = record.runs
    observations = (*run.observations, *made_up.observed(fact))
    return made_up.record(dataclasses.replace(run, observations=observations))


def test_graphs_and_breaks_are_counted(script):
    record = jitviz.replay(script(TWO_GRAPHS_TWICE))._record
    assert over(record, "graphs=4, breaks=1") == []
    graphs, breaks = over(record, {"graphs": 3, "breaks": 0})
    assert "has 4 graphs, over its budget of 3" in graphs.message
    assert "has 1 graph break," in breaks.message and breaks.location == "script.py:4"

    span = next(span for span in record.runs[0].other_spans if span.category == "compile")
    for fact in (Unwatched("the graph breaks"), Limit(span=span.id, limit=8)):
        (finding,) = over(having(record, fact), "graphs=9")
        assert "is not met" in finding.message


@pytest.mark.parametrize("budget", ["graphs=2", "breaks=0", "memory=1G"])
def test_a_budget_with_nothing_to_count_is_not_met(budget):
    (finding,) = over(made_up.record(made_up.run(0.001, 0.001)), budget)
    assert finding.severity == "error" and "is not met" in finding.message


@pytest.mark.parametrize(
    "budget", ["graphs=0", "graphs=1.5", "breaks=-1", "breaks", {"breaks": False}]
)
def test_a_limit_that_is_no_count_is_refused(budget):
    with pytest.raises(JitvizError, match="whole number"):
        checked_gate(budget=budget)
