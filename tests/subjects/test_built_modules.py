"""An edit of `__init__`, repeated on a built module, leaves what building it anew would."""

import ast
import math
import textwrap

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jitviz.patches.built_modules import NotRepeatable, catching_up

NAMES = {"nn": nn, "torch": torch, "math": math}


def init(*lines):
    body = textwrap.indent("\n".join(["super().__init__()", *lines]), " " * 8)
    return f"class Net(nn.Module):\n    def __init__(self, width=4):\n{body}"


def built(text):
    names = dict(NAMES)
    exec(text, names)
    torch.manual_seed(0)
    return names["Net"]()


def caught_up(old, new, change=lambda module: None):
    module = built(old)
    change(module)
    code = catching_up(*(ast.parse(text).body[0].body[0] for text in (old, new)))
    exec(code, {**NAMES, "self": module})
    return module


def seen(module):
    plain = {
        path: {name: repr(value) for name, value in vars(layer).items() if name[0] != "_"}
        for path, layer in module.named_modules()
    }
    return plain, {name: value.tolist() for name, value in module.state_dict().items()}


EDITS = [
    ("self.a = 1", "self.a = 1.0"),
    ("self.b = -width", "self.b = float(-width)"),
    ("self.c = 0", "self.c = torch.tensor(0)"),
    ("self.d = [nn.Linear(width, 2)]", "self.d = nn.ModuleList([nn.Linear(width, 2)])"),
    ("self.e = []", "self.e: list = []"),
    ("self.f = nn.Dropout(0)", "self.f = nn.Dropout(0.0)"),
    ("self.g = nn.BatchNorm1d(width, momentum=1)", "self.g = nn.BatchNorm1d(width, momentum=1.0)"),
    ("self.h = nn.Sequential(nn.ELU(2))", "self.h = nn.Sequential(nn.ELU(float(2)))"),
    ("self.width = width", "self.width = width\nself.i = 1 / math.sqrt(width)"),
    ("if width:\n    self.j = 3", "if width:\n    self.j = 3.0"),
    ("self.k = math.floor(width)", "self.k = float(math.floor(width))"),
]


@given(st.lists(st.tuples(st.sampled_from(EDITS), st.booleans()), unique_by=lambda pick: pick[0]))
def test_any_set_of_edits_gives_the_module_that_the_new_init_builds(picks):
    old = init(*(edit[0] for edit, _ in picks))
    new = init(*(edit[is_made] for edit, is_made in picks))
    assert seen(caught_up(old, new)) == seen(built(new))


def test_what_has_changed_since_it_was_built_is_kept():
    def use(module):
        module.steps, module.cache = 7, "filled"
        nn.init.ones_(module.layers[0].weight)

    old = init("self.steps = 0", "self.layers = [nn.Linear(1, 1)]")
    new = init(
        "self.steps = 0.0", "self.layers = nn.ModuleList([nn.Linear(1, 1)])", "self.cache = None"
    )
    module = caught_up(old, new, use)
    assert (repr(module.steps), module.cache) == ("7.0", "filled")
    assert module.state_dict()["layers.0.weight"].item() == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.a = nn.Linear(2, 2)", "self.a = nn.Linear(2, 3)"),
        ("self.a = 1", "self.a = 2"),
        ("self.a = 1\nself.b = 2", "self.a = 1"),
        ("self.a = nn.ReLU()", "self.a = nn.ReLU()\nself.a = nn.Linear(2, 2)"),
        ("self.a = 1", "self.a = 1\nself.b = width"),
        ("if width:\n    self.a = 1", "if width:\n    self.a = 1\n    self.b = 2"),
        ("self.a = 1", "self.a = 1\nself.apply(print)"),
    ],
)
def test_what_only_building_it_again_would_do_is_refused(old, new):
    with pytest.raises(NotRepeatable, match="load_state_dict"):
        caught_up(init(old), init(new))
