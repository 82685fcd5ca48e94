"""Right patches, seeded mutations of them, and what plain Python and the judge say of each."""

import ast
import copy
import difflib
import random
import textwrap
import warnings
from typing import NamedTuple
from unittest import mock

import torch

import jitviz
from jitviz.experiments import diagnosis
from jitviz.experiments.search import Proposal, Proposer
from jitviz.patches.candidates import Candidate
from jitviz.patches.source import Edit
from jitviz.record.finding import is_fault

MODEL = """\
import math

import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.temperature, self.scaled = 1.7, True
        self.register_buffer("level", torch.zeros(4))

    def forward(self, x):
{}


torch.manual_seed(0)
net, x = Net().eval(), torch.randn(3, 5, 4)
"""
BUILDS = {
    "script": "model = torch.jit.script(net)\nmodel(x.clone())",
    "trace": "model = torch.jit.trace(net, x.clone(), check_trace=False)\nmodel(x.clone())",
    "compile": 'model = torch.compile(net, fullgraph=True, backend="eager")\nmodel(x.clone())',
    "export": "model = torch.export.export(net, (x.clone(),)).module()\nmodel(x.clone())",
}


class Pair(NamedTuple):
    """A `forward` that its front end gets wrong or refuses, and one that means the same."""

    build: str
    original: str
    right: str

    def script(self, forward):
        body = textwrap.indent(textwrap.dedent(forward).strip("\n"), " " * 8)
        return MODEL.format(body) + BUILDS[self.build] + "\n"


BRANCH = """
    h = self.linear(x)
    if h.abs().max() > 10:
        h = h * 0.1 + 2
    return h.sum(1)
"""
WHERE = """
    h = self.linear(x)
    h = torch.where(h.abs().max() > 10, h * 0.1 + 2, h)
    return h.sum(1)
"""
PAIRS = {
    "a number": Pair(
        "script",
        "t = np.max([self.temperature, 0.05]) * np.sqrt(x.size(1) + 1)\nreturn self.linear(x) / t",
        "t = max(self.temperature, 0.05) * math.sqrt(x.size(1) + 1)\nreturn self.linear(x) / t",
    ),
    "a mode and a flag": Pair(
        "script",
        """
        if self.training:
            x = x / np.max([self.temperature, 0.05]) + 0.5
        if not self.scaled:
            x = x.clamp(min=-1.5) * np.exp(0.25)
        return self.linear(x)
        """,
        """
        if self.training:
            x = x / max(self.temperature, 0.05) + 0.5
        if not self.scaled:
            x = x.clamp(min=-1.5) * math.exp(0.25)
        return self.linear(x)
        """,
    ),
    "state": Pair(
        "script",
        """
        h = self.linear(x) - self.level
        self.level += x.detach().sum(1).mean(0) * np.tanh(0.3)
        return h, int(np.prod([x.size(0), 1000])) + 7
        """,
        """
        h = self.linear(x) - self.level
        self.level += x.detach().sum(1).mean(0) * math.tanh(0.3)
        return h, x.size(0) * 1000 + 7
        """,
    ),
    "a size": Pair(
        "trace",
        "return (self.linear(x).sum(0) + 0.5) / (len(x) + 1) * 2",
        "return (self.linear(x).sum(0) + 0.5) / (x.size(0) + 1) * 2",
    ),
    "tiny values": Pair(
        "trace",
        "return (x.abs() + 1).log().mean(1) * 1e-07 / len(x)",
        "return (x.abs() + 1).log().mean(1) * 1e-07 / x.size(0)",
    ),
    "a compiled branch": Pair("compile", BRANCH, WHERE),
    "an exported branch": Pair("export", BRANCH, WHERE),
    "integers": Pair(
        "script",
        """
        ids = (x * 1000).long() + int(np.prod([x.size(1), 2000])) - 3
        return ids * np.max([x.size(0), 2]) + 1
        """,
        """
        ids = (x * 1000).long() + x.size(1) * 2000 - 3
        return ids * max(x.size(0), 2) + 1
        """,
    ),
    "a traced length": Pair(
        "trace",
        "return self.linear(x).sum(1) * 3 / (int(x.size(1)) + 2) - x.abs().mean(1) * 0.5",
        "return self.linear(x).sum(1) * 3 / (x.size(1) + 2) - x.abs().mean(1) * 0.5",
    ),
    "in place": Pair(
        "compile",
        "if x.norm() > 20:\n    x *= 0.1\nreturn self.linear(x).mean(1) - 3",
        "x.mul_(torch.where(x.norm() > 20, 0.1, 1.0))\nreturn self.linear(x).mean(1) - 3",
    ),
}
_OPERATORS = [ast.Add, ast.Sub, ast.Mult, ast.Div]
_NAMES = [
    ["max", "min"],
    ["sum", "mean"],
    ["sqrt", "exp", "tanh", "log"],
    ["abs", "neg", "relu"],
    ["mul_", "mul", "add_"],
    ["detach", "clone"],
]


def mutated(pair, chance):
    """The right `forward`, with one small change in a line that its patch rewrites."""
    lines = textwrap.dedent(pair.right).strip("\n").split("\n")
    kept = textwrap.dedent(pair.original).strip("\n").split("\n")
    at = chance.choice([n for n, line in enumerate(lines) if line not in kept])
    indent = lines[at][: -len(lines[at].lstrip())]
    tree = ast.parse(lines[at].strip())
    node = chance.choice(list(ast.walk(tree)))
    word = getattr(node, "attr", getattr(node, "id", None))
    others = [name for names in _NAMES if word in names for name in names if name != word]
    if isinstance(node, ast.Constant):
        value = node.value
        node.value = chance.choice(
            [value + 1, value - 1, value * 2, type(value)(value * 1.01), int(value)]
        )
    elif isinstance(node, ast.BinOp | ast.AugAssign):
        node.op = chance.choice(_OPERATORS)()
    elif isinstance(node, ast.Compare):
        node.ops = [ast.Lt()]
    elif others:
        setattr(node, "attr" if isinstance(node, ast.Attribute) else "id", chance.choice(others))
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        inner = copy.deepcopy(node)
        node.func, node.args, node.keywords = ast.Attribute(inner, "detach"), [], []
    lines[at] = indent + ast.unparse(tree)
    return "\n".join(lines)


def wrong_mutations(pair, count, seed=0):
    """As many distinct ones as there are, up to `count`."""
    chance, expected = random.Random(seed), behaviour(pair, pair.original)
    distinct = dict.fromkeys(mutated(pair, chance) for _ in range(40 * count))
    return [text for text in distinct if is_wrong(behaviour(pair, text), expected)][:count]


def behaviour(pair, forward):
    """In plain Python, all that the eager model does on new inputs. None if it raises."""
    names, seen = {}, []
    exec(pair.script(forward).removesuffix(BUILDS[pair.build] + "\n"), names)
    net, has_modes = names["net"], pair.build in ("script", "compile")
    torch.manual_seed(1)
    for is_training, is_scaled in [(False, True), (True, True), (False, False)][
        : 1 + 2 * has_modes
    ]:
        net.train(is_training).scaled = is_scaled
        for shape, scale in [((3, 5, 4), 1), ((3, 5, 4), 30), ((6, 2, 4), 1)]:
            source = (torch.randn(shape) * scale).requires_grad_(has_modes)
            given = source.clone()
            try:
                with warnings.catch_warnings(record=True):
                    outputs = torch.utils._pytree.tree_leaves(net(given))
                if has_modes and outputs[0].requires_grad:
                    outputs[0].square().sum().backward()
            except Exception:
                return None
            grad = torch.zeros(shape) if source.grad is None else source.grad
            seen += [*map(torch.as_tensor, outputs), given, net.level.clone(), grad]
    return [tensor.detach().double() for tensor in seen]


def is_wrong(got, expected):
    """A mutation that raises is too easy."""
    return got is not None and not all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-3, atol=1e-3 * float(b.abs().mean()))
        for a, b in zip(got, expected, strict=True)
    )


class Planted(Proposer):
    is_likely = False

    def __init__(self, faults, text, title):
        super().__init__(faults)
        self._text, self._title = text, title

    def proposals(self, attempt):
        if not attempt.steps:
            edits = list(_edits_to(attempt.draft.source(attempt.draft.script), self._text))
            draft = attempt.draft.with_edits(edits)
            yield Proposal(
                title=self._title, candidates=[Candidate(reason="", edits=edits)], draft=draft
            )


def _edits_to(source, text):
    old, new = source.text.splitlines(True), text.splitlines(True)
    for tag, first, last, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            ends = len("".join(old[:first])), len("".join(old[:last])) - 1
            yield Edit(source.path, *ends, "".join(new[start:end])[:-1])


def judged(pair, forwards, folder):
    """The remedy for each, when a diagnosis tries it in place of its own proposals."""

    def planted(ledger, baseline, options):
        faults = [f for f in ledger.record.findings if f.run == baseline and is_fault(f)]
        assert faults, "the original has nothing to cure"
        return [Planted(faults, pair.script(text), str(n)) for n, text in enumerate(forwards)]

    (path := folder / "script.py").write_text(pair.script(pair.original))
    with mock.patch.object(diagnosis, "proposers_for", planted):
        by_title = {remedy.label: remedy for remedy in jitviz.diagnose(path).remedies}
    return [by_title[str(number)] for number in range(len(forwards))]
