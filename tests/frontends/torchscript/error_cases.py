"""Scripts that torch refuses. `# !` marks each line that may be blamed."""

import textwrap
from typing import NamedTuple

START = """\
import math
from typing import Dict, List, Optional, Tuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
"""


class ErrorCase(NamedTuple):
    source: str
    says: str
    """A part of the first finding."""
    edit: str | None
    """A part of the verified patch. None if there is no cure."""


def case(forward, says, edit, init="", top="", takes="x", given="x", body="", build=None, end=None):
    def block(text, depth):
        return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * depth) + "\n"

    takes, _, mark = takes.partition("  #")
    source = (
        f"{START}\n{block(top, 0)}\n\nclass Net(nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        f"        self.linear = nn.Linear(4, 4)\n{block(init, 2)}\n"
        "    def forward(self, "
        f"{takes}):{mark and '  # !'}\n{block(forward, 2)}\n{block(body, 1)}\n\n"
        "net, x = Net().eval(), torch.randn(3, 4)\n"
        + block(build or "model = torch.jit.script(net)", 0)
        + block(end or f"model({given})", 0)
    )
    return ErrorCase(source, says, edit)


LAYERS = "self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))"
TRACE = "model = torch.jit.trace(net, x)  # !"
PLAIN = "return self.linear(x)"

SIGNATURES = {
    "an int argument": case(
        "return x.sum(dim)", "`dim` is int", "dim: int", takes="x, dim  # !", given="x, 1"
    ),
    "a default of None": case(
        "return x if mask is None else x * mask[0]",
        "Optional",
        "mask: Optional[List[torch.Tensor]] = None",
        takes="x, mask=None  # !",
        end="model(x), model(x, [x, x])",
    ),
    "a dict argument": case(
        'return batch["a"]',
        "Dict[str, Tensor]",
        "batch: Dict[str, torch.Tensor]",
        takes="batch  # !",
        given='{"a": x}',
    ),
    "a helper's argument": case(
        "return scaled(x, 0.5)",
        "`factor` is float",
        "factor: float",
        top="def scaled(x, factor):  # !\n    return x * factor",
    ),
    "a wrong result": case(
        "return self.both(x)[0]",
        "declared to return Tensor",
        "-> Tuple[torch.Tensor, torch.Tensor]",
        body="def both(self, x) -> torch.Tensor:  # !\n    return x, x",
    ),
    "starred arguments": case(
        "return inputs[0] + inputs[1]",
        "*inputs",
        "input0, input1",
        takes="*inputs  # !",
        given="x, x",
    ),
    "keywords": case(
        'return x * kwargs.get("scale", 1.0)',
        "**kwargs",
        "scale: float = 1.0",
        takes="x, **kwargs  # !",
        given="x, scale=2.0",
    ),
    "a starred size": case(
        "return x.view(*x.shape[:-1], 2, 2)  # !", "unpacks a list", "list(x.shape[:-1]) + [2, 2]"
    ),
}
VARIABLES = {
    "an empty list": case(
        "sizes = []  # !\nsizes.append(x.size(0))\nreturn x * sizes[0]",
        "List[int]",
        "sizes: List[int] = []",
    ),
    "an empty dict": case(
        "seen = {}  # !\nseen[1] = x\nreturn seen[1]",
        "Dict[int, Tensor]",
        "seen: Dict[int, torch.Tensor]",
    ),
    "None and then a tensor": case(
        "last = None  # !\nfor row in x:\n    last = row\nreturn last",
        "keeps one type",
        "last: Optional[torch.Tensor]",
    ),
    "an int and then a float": case(
        "scale = 1  # !\nfor _ in range(2):\n    scale = scale * 0.5\nreturn x * scale",
        "keeps one type",
        "scale = 1.0",
    ),
    "a sum from zero": case(
        "total = 0  # !\nfor row in x:\n    total = total + row\nreturn total",
        "keeps one type",
        "torch.tensor(0)",
    ),
    "one branch only": case(
        "if x.size(0) > 0:  # !\n    y = x.tanh()\nreturn y",
        "only some paths",
        "raise RuntimeError",
    ),
    "a wrong annotation": case(
        "scale: float = 2  # !\nreturn x * scale", "annotated as float", "scale: float = 2.0"
    ),
    "an unrefined argument": case(
        "return x + bias  # !",
        "Optional",
        "assert bias is not None",
        takes="x, bias: Optional[torch.Tensor] = None",
        given="x, x",
    ),
    "a module-level constant": case(
        "return x * SCALE  # !", "module-level", "self.scale = SCALE", top="SCALE = 0.5"
    ),
    "a module-level dict": case(
        'return x * CONFIG["gain"]  # !',
        "module-level",
        'self.gain = CONFIG["gain"]',
        top='CONFIG = {"gain": 2.0}',
    ),
}
ATTRIBUTES = {
    "an attribute that starts as None": case(
        "if self.state is None:\n    self.state = x\nreturn x + self.state  # !",
        "keeps one type",
        "state: Optional[torch.Tensor]",
        init="self.state = None  # !",
    ),
    "an attribute that is set late": case(
        "self.last = x  # !\nreturn x", "first set here", "self.last = None"
    ),
    "an attribute that becomes a float": case(
        "self.total = self.total + 0.5\nreturn x * self.total",
        "starts as int",
        "self.total = 0.0",
        init="self.total = 0  # !",
    ),
    "a plain list of modules": case(
        "for layer in self.layers:\n    x = layer(x)\nreturn x",
        "plain list",
        "nn.ModuleList(",
        init="self.layers = [nn.Linear(4, 4), nn.Linear(4, 4)]  # !",
    ),
    "a lambda attribute": case(
        "return self.act(x)", "lambda", "def _act(v)", init="self.act = lambda v: v * 2  # !"
    ),
    "a configuration object": case(
        "return x * self.config.gain  # !",
        "of type argparse.Namespace",
        "self.gain = self.config.gain",
        top="import argparse",
        init="self.config = argparse.Namespace(gain=2.0)",
    ),
    "a layer behind a flag": case(
        "if self.has_norm:\n    x = self.norm(x)  # !\nreturn x",
        "does not exist",
        "Final[bool]",
        init="self.has_norm = False",
    ),
}
MODULE_LISTS = {
    "a counted index": case(
        "for i in range(len(self.layers)):\n    x = self.layers[i](x)  # !\nreturn x",
        "only by a literal",
        "for layer in self.layers:",
        init=LAYERS,
    ),
    "a chosen index": case(
        "return self.layers[at](x)  # !",
        "only by a literal",
        "if index == at or index == at + len(self.layers):",
        init=LAYERS,
        takes="x, at: int",
        end="model(x, 0), model(x, 2)",
    ),
    "a chosen key": case(
        "return self.heads[task](x)  # !",
        "only by a literal",
        "self.heads.items()",
        init='self.heads = nn.ModuleDict({"a": nn.ReLU(), "b": nn.Tanh()})',
        takes="x, task: str",
        given='x, "b"',
    ),
    "a break": case(
        """
        for i, layer in enumerate(self.layers):
            if i >= depth:
                break  # !
            x = layer(x)
        return x
        """,
        "unrolled",
        "done = True",
        init=LAYERS,
        takes="x, depth: int",
        given="x, 2",
    ),
    "reversed": case(
        "for layer in reversed(self.layers):  # !\n    x = layer(x)\nreturn x",
        "reversed()",
        "self.layers[::-1]",
        init=LAYERS,
    ),
    "a slice of a Sequential": case(
        "return self.body[:2](x)  # !",
        "slice",
        "in self.body[:2]:",
        init="self.body = nn.Sequential(nn.ReLU(), nn.Linear(4, 4), nn.Tanh())",
    ),
}
LIBRARIES = {
    "a power as a size": case(
        "return x.reshape(-1, self.side**2)  # !", "no int", "int(self.side**2)", "self.side = 2"
    ),
    "a child by its number": case(
        "for i in range(2):\n    x = self.__getattr__(f'step{i}')(x)  # !\nreturn x",
        "makes a name at run time",
        "self.named_children()",
        "self.step0, self.step1 = nn.Tanh(), nn.Linear(4, 4)",
    ),
    "a question for the GPU": case(
        "if torch.cuda.is_available():  # !\n    x = x.cuda()\nreturn x",
        "depends only on how",
        "torch.jit.Final[bool]",
    ),
    "NumPy on a setting": case(
        "return x.reshape(-1, int(np.cumprod(self.sides)[-1]))  # !",
        "depends only on how",
        "self.cumprod_sides",
        "self.sides = [2, 2]",
    ),
    "nonzero as a tuple": case(
        "return torch.nonzero(x > -9, as_tuple=True)[0]  # !", "no `torch", "torch.where(x > -9)"
    ),
    "a resized empty tensor": case(
        "return x + x.new().resize_as_(x).fill_(1)  # !", "no `x.new", "x.new_zeros(x.shape)"
    ),
    "a table that is made in the first call": case(
        """
        if self.table is None or self.table.size(0) != x.size(0):  # !
            self.table = torch.arange(x.size(0))
        return x + self.table.unsqueeze(1)  # !
        """,
        "starts as None",
        "table: Optional[torch.Tensor]",
        "self.table = None  # !",
    ),
    "a field that only an unused branch reads": case(
        "if self.args.mode == 'scaled':  # !\n    x = x * self.args.scale\nreturn x + 1",
        "depends only on how",
        "torch.jit.Final[bool]",
        "self.args = SimpleNamespace(mode='plain')",
        "from types import SimpleNamespace",
    ),
    "a static forward": case(
        "return self.gate(x)  # !",
        "static method",
        "def forward(self, y)",
        "self.gate = Gate()",
        """
        class Gate(nn.Module):
            @staticmethod
            def forward(y):  # !
                return y * F.softplus(y)
        """,
    ),
    "a docstring at the margin": ErrorCase(
        case(PLAIN, "", "").source.replace("(self):\n", '(self):\n        """Small.  # !\n"""\n'),
        "not indented like its method",
        '+    """',
    ),
    "scalar NumPy": case("return x / np.sqrt(x.size(1))  # !", "NumPy", "math.sqrt(x.size(1))"),
    "a keyword of NumPy's": case(
        "return x.sum(axis=1, keepdims=True)  # !", "NumPy's word", "keepdim=True"
    ),
    "an int for a float": case("return F.dropout(x, 0, False)  # !", "wants float", "0.0"),
    "a legacy constructor": case(
        "return x.type(torch.FloatTensor)  # !", "has no", 'x.to("cpu", torch.float32)'
    ),
    "a layer made in forward": case(
        "return nn.Softmax(dim=1)(x)  # !", "cannot make modules", "self.softmax ="
    ),
    "finfo": case("return x + torch.finfo(torch.float32).eps  # !", "finfo", "self.finfo_eps ="),
    "logging": case(
        'logging.debug("here")  # !\nreturn x', "logging", "is_scripting()", top="import logging"
    ),
    "checkpointing": case(
        "return checkpoint(self.linear, x, use_reentrant=False)  # !",
        "checkpoint",
        "if torch.jit.is_scripting()",
        top="from torch.utils.checkpoint import checkpoint",
    ),
    "super": case(
        "return self.wide(x)",
        "super()",
        "F.linear(x, self.weight, self.bias)",
        init="self.wide = Doubled(4, 4)",
        top="""
        class Doubled(nn.Linear):
            def forward(self, x):
                return super().forward(x) * 2  # !
        """,
    ),
    "a filter in a comprehension": case(
        "rows = [row for row in x if row.size(0) > 1]  # !\nreturn torch.stack(rows)",
        "comprehension",
        "items.append(row)",
    ),
    "an inner function": case(
        "def twice(v):  # !\n    return v * 2\nreturn twice(x)",
        "inside a function",
        "def _twice(v)",
    ),
    "a name behind a decorator": case(
        "return self.embed(x)",
        "Under the decorator",
        "with torch.no_grad():",
        body="@torch.no_grad()  # !\ndef embed(self, x):\n    return F.relu(x)",
    ),
    "an error in a decorated method": case(
        "return self.embed(x)",
        "List[int]",
        "sizes: List[int]",
        body="""
        @torch.no_grad()
        def embed(self, x):
            sizes = []  # !
            sizes.append(x.size(0))
            return x * sizes[0]
        """,
    ),
    "a checkpoint with keywords": case(
        "return checkpoint(self.linear, x, use_reentrant=False)  # !",
        "checkpoint",
        "is_scripting()",
        top="from torch.utils.checkpoint import checkpoint",
    ),
    "an int for a float, in a method of a new tensor": case(
        "return x + torch.zeros(4).uniform_(1, 1.0)  # !", "wants float", "uniform_(1.0, 1.0)"
    ),
    "Python's random numbers": case(
        "return x * 2 if random.random() < 0.5 else x  # !",
        "random.random",
        "float(torch.rand(1)) < 0.5",
        top="import random",
    ),
    "NumPy's random numbers": case(
        "return x * np.random.uniform(1, 2)  # !", "np.random.uniform", "uniform_(1.0, 2.0)"
    ),
    "a random choice, which a trace would bake in": case(
        "return x * random.choice([1, 1, 1, 1, 1, 1, 1, 2])  # !",
        "cannot compile",
        None,
        top="import random",
    ),
    "`__call__` for forward": case(
        PLAIN,
        "`__call__` and no forward",
        "def forward(self, x)",
        top="class Clip(nn.Module):\n    def __call__(self, x):  # !\n        return x.tanh()",
        build="model = torch.jit.script(Clip())",
    ),
    "a field of a named tuple": case(
        "return x * len(tagged.tags)",
        "Tagged.tags",
        "tags: List[Optional[str]]",
        takes="x, tagged: Tagged",
        top="from typing import NamedTuple\nclass Tagged(NamedTuple):\n    tags: List[str]  # !",
        given='x, Tagged(["a", None])',
    ),
    "a number that is given a tensor": case(
        "extra = 0  # !\nif x.dim() > 1:\n    extra = x * 2\n    extra = self.linear(extra)\n"
        "return x + extra",
        "keeps one type",
        "extra = torch.tensor(0)",
    ),
    "DataParallel": case(
        PLAIN,
        "DataParallel",
        "script(wrapped.module)",
        build="wrapped = nn.DataParallel(net)\nmodel = torch.jit.script(wrapped)  # !",
    ),
    "try, which only a trace gets past": case(
        "try:  # !\n    x = self.linear(x)\nexcept RuntimeError:\n    pass\nreturn x",
        "`try`",
        "torch.jit.trace(net, (x,))",
    ),
    "one tensor for two inputs of a trace": case(
        "try:  # !\n    return x - y\nfinally:\n    pass",
        "`try`",
        "torch.jit.trace(net, (x, x.clone()))",
        takes="x, y",
        given="x, x",
    ),
    "keywords from a dict as a trace's example": case(
        "try:  # !\n    return x - y\nfinally:\n    pass",
        "`try`",
        '(batch["x"], batch["y"])',
        takes="x, y",
        given="**batch",
        build='batch = {"x": x, "y": x * 2}\nmodel = torch.jit.script(net)',
    ),
}
TRACES = {
    "a dict output": case(
        'return {"y": self.linear(x)}', "returns a dict", "strict=False", build=TRACE
    ),
    "a number among the examples": case(
        "return x * scale if mode == 'up' else x",
        "`mode`",
        "self.model(x, 3, 'up')",
        takes="x, scale, mode",
        build="model = torch.jit.trace(net, (x, 3, 'up'))  # !",
        given="x, 3, 'up'",
    ),
    "a cache": case(
        "if self.grid is None:\n    self.grid = torch.arange(x.size(1))  # !\nreturn x + self.grid",
        "self.grid",
        "is_tracing()",
        init="self.grid = None",
        build="model = torch.jit.trace(net, x)",
    ),
    "batch norm on one example": case(
        "return self.norm(x)  # !",
        "training mode",
        "net.eval()",
        init="self.norm = nn.BatchNorm1d(4)",
        build="net.train()\nmodel = torch.jit.trace(net, x[:1])  # !",
    ),
    "a backward hook": case(
        PLAIN,
        "backward hook",
        "torch.jit.script(net)",
        init="self.linear.register_backward_hook(print)  # !",
        build="model = torch.jit.trace(net, x)",
    ),
    "a wrong shape": case(
        "return self.linear(x.t())  # !", "Eager mode fails here too", None, build=TRACE
    ),
}
ARCHIVES = {
    "a method that freeze dropped": case(
        PLAIN,
        "dropped `encode`",
        'preserved_attrs=["encode"]',
        body="@torch.jit.export\ndef encode(self, x):\n    return x * 2",
        build="model = torch.jit.freeze(torch.jit.script(net))  # !",
        end="model.encode(x)",
    ),
    "a method that is not exported": case(
        PLAIN,
        "no encode()",
        "@torch.jit.export",
        body="def encode(self, x):  # !\n    return x * 2",
        end="model.encode(x)",
    ),
    "a Python operator, caught": case(
        "return Round.apply(x)  # !",
        "autograd.Function",
        "round_formula(x)",
        top="""
        class Round(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.round()
        """,
        end='try:\n    model.save("m.pt")\nexcept RuntimeError:\n    pass\nmodel(x)',
    ),
    "a state dict": case(
        PLAIN,
        "state dict",
        None,
        build='torch.save(net.state_dict(), "m.pt")\nmodel = torch.jit.load("m.pt")  # !',
    ),
    "a pickled model": case(
        PLAIN,
        "whole Python model",
        'torch.jit.script(net).save("m.pt")',
        build='torch.save(net, "m.pt")\nmodel = torch.jit.load("m.pt")  # !',
    ),
    "a state dict that is scripted": case(
        PLAIN,
        "only weights",
        None,
        build="""
        torch.save(net.state_dict(), "m.pt")
        loaded = torch.load("m.pt")  # !
        model = torch.jit.script(loaded)
        """,
        end='torch.jit.save(model, "mobile.pt")',
    ),
    "a file that is cut short": case(
        PLAIN,
        "cut short",
        None,
        build="""
        torch.jit.script(net).save("m.pt")
        open("m.pt", "r+b").truncate(300)
        model = torch.jit.load("m.pt")  # !
        """,
    ),
    "saved after optimize_for_inference": case(
        "return self.conv(x.expand(1, 3, 3, 4))",
        "optimize_for_inference",
        'optimize_for_inference(torch.jit.load("m.pt"))',
        init="self.conv = nn.Conv2d(3, 2, 1)",
        build="""
        torch.jit.optimize_for_inference(torch.jit.script(net)).save("m.pt")  # !
        model = torch.jit.load("m.pt")
        """,
    ),
}

CASES = SIGNATURES | VARIABLES | ATTRIBUTES | MODULE_LISTS | LIBRARIES | TRACES | ARCHIVES
