"""An edit is right for what the model really holds, or there is none. No worker runs here."""

import json
import sys
from unittest import mock

import pytest
import torch

from jitviz.frontends.torchscript.edits.problem import Problem
from jitviz.frontends.torchscript.edits.scripting import known_causes
from jitviz.patches.annotations import SeenFunction, SeenTypes, TypeReport
from jitviz.patches.candidates import Evidence
from jitviz.patches.draft import Draft
from jitviz.record.run import Failure
from jitviz.worker.probes.value_types import TypeRecorder
from tests.frontends.torchscript.error_cases import LAYERS
from tests.frontends.torchscript.error_cases import case as error_case
from tests.frontends.torchscript.plain_python import assert_same_calls, executed
from tests.support import made_up

FACTS = {"subject": "Net", "is_module": True, "classes": {"Net": ""}}


def case(forward, calls="model(x)", **parts):
    """The script's text, and the calls that check its patch. It makes other calls, or none."""
    return error_case(forward, "", None, **parts).source, calls


def seen_in_eager(text, path, draft):
    recorder, scripted, tracer = TypeRecorder(), {}, sys.gettrace()

    def script(module):
        scripted.update({id(part): name for name, part in module.named_modules()})
        return module

    with mock.patch("torch.jit.script", script):
        recorder.start()
        try:
            names = executed(text, path)
        finally:
            report = json.loads(json.dumps(recorder.stop(scripted)))
            sys.settrace(tracer)
    functions = [SeenFunction(**function) for function in report["functions"]]
    return SeenTypes(draft, TypeReport(functions, report["classes"])), names


@pytest.fixture
def repaired(tmp_path, monkeypatch):
    """Gives the causes that were found, and the globals of the eager and of the patched script."""
    monkeypatch.setattr("threading.settrace", lambda function: None)

    def repair(text):
        path, causes = tmp_path / "script.py", []
        draft = Draft(str(path), str(tmp_path)).with_script(text)
        types, original = seen_in_eager(text, path, draft)
        for _ in range(8):
            try:
                return causes, original, executed(draft.source(draft.script).text, path)
            except Exception as error:
                failure = Failure(type(error).__name__, str(error))
            evidence = Evidence(made_up.run(), draft, types=types)
            found = known_causes(Problem(evidence, failure, FACTS))
            assert found, failure.message
            causes.append(found[0])
            if not found[0].edits:
                return causes, original, None
            draft = draft.with_edits(found[0].edits)
        pytest.fail(f"{[cause.reason for cause in causes]}\n{failure.message}")

    return repair


NEVER_CALLED = "pass"
CONFIG = {"top": "import argparse", "init": "self.config = argparse.Namespace(gain=2.0)"}
REWRITTEN = {
    "np.prod of floats that are known in __init__": case(
        "return x * np.prod(self.parts)", init="self.parts = [0.5, 0.25]"
    ),
    "np.max of floats": case(
        "return x / np.max([self.heat, 0.05])", init="self.heat = 1.7", end=NEVER_CALLED
    ),
    "np.min in training only": case(
        "if self.training:\n    x = x / np.min([self.heat, 3])\nreturn x", init="self.heat = 1.7"
    ),
    "np.sum of a list": case("return x * np.sum(self.parts)", init="self.parts = [0.5, 0.25]"),
    "np.prod of floats": case("return x * np.prod([self.heat, 0.5])", init="self.heat = 1.7"),
    "np.prod of sizes": case("return x.view(np.prod(x.shape))"),
    "np.sqrt of a tensor": case("return np.sqrt(x.abs())"),
    "np.sqrt of what was never seen": case(
        "return x / np.sqrt(self.width())",
        body="def width(self) -> int:\n    return 4",
        end=NEVER_CALLED,
    ),
    "np.floor gives a float": case("return (x.long() * float(np.floor(2.5)), np.abs(-3))"),
    "np.pi": case("return x * np.sqrt(2 / np.pi)"),
    "np.ones is float64": case("return torch.from_numpy(np.ones(x.size(0)))"),
    "a constant array that is changed": case(
        "total = torch.from_numpy(np.zeros(4))\ntotal += x[0]\nreturn total"
    ),
    "a NumPy bool": case("return x * 2 if self.on else x, self.on", init="self.on = np.bool_(1)"),
    "an optional list": case(
        "return x * 2 if sizes else x",
        "model(x, []), model(x, None), model(x, [1])",
        takes="x, sizes: Optional[List[int]]",
        given="x, [1]",
    ),
    "an optional dict in an attribute": case(
        "if self.table:\n    x = x * 2\nreturn x",
        init="self.table = {}",
        body="table: Optional[Dict[str, int]]",
    ),
    "an optional number in an attribute": case(
        "return x * 2 if self.limit else x", init="self.limit = 0", body="limit: Optional[int]"
    ),
    "an empty Sequential": case(
        "return x * 2 if self.extra else x", init="self.extra = nn.Sequential()"
    ),
    "ShortTensor": case("return x.type(torch.ShortTensor), x.type(torch.BFloat16Tensor)"),
    "a constructor given a size": case("size = x.size()\nreturn torch.Tensor(size).fill_(1)"),
    "a constructor given a tuple": case("data = (2, 3)\nreturn torch.Tensor(data)"),
    "new() given data": case("data = [2.0, 3.0]\nreturn x.new(data), x.new(2, 3).fill_(1)"),
    "new_tensor with a dtype": case("return x.new_tensor([1, 2], dtype=torch.int64)"),
    "Variable detaches": case(
        "y = torch.autograd.Variable(self.linear(x), requires_grad=flag)\nreturn y.requires_grad",
        "model(x, True), model(x, False)",
        takes="x, flag: bool",
        given="x, False",
    ),
    "finfo of another dtype": case(
        "return torch.finfo(x.dtype).eps * 1e20", "model(x), model(x.half()), model(x.double())"
    ),
    "a sum that broadcasts": case("return sum([x, x[0], x.sum()])"),
    "the first parameter": case(
        "return x.to(next(self.parameters()).dtype)", init="self.linear.double()"
    ),
    "max of two tensors": case("return max(x.sum(), x.mean())"),
    "a checkpoint's own keywords": case(
        "return checkpoint(scaled, x, by=3.0, use_reentrant=False)",
        top="from torch.utils.checkpoint import checkpoint\n"
        "def scaled(x, by: float = 1.0):\n    return x * by",
    ),
    "an int in a global dict": case(
        "return scaled(x.long())",
        top='CONFIG = dict([("by", 2)])\ndef scaled(x):\n    return x * CONFIG["by"]',
    ),
    "a config that is filled before the build": case(
        'return x * CONFIG["gain"]', top='CONFIG = {}\nCONFIG["gain"] = 3.0'
    ),
    "hasattr of a late attribute": case(
        'if not hasattr(self, "first"):\n    self.first = x\nreturn x + self.first',
        end=NEVER_CALLED,
    ),
    "a missing layer in an else": case(
        "x = x * 2 if x.dim() == 2 else self.norm(x)\nreturn x",
    ),
    "a value from an earlier turn": case(
        "for i in range(3):\n    if i == 0:\n        first = x * 2\n    x = x + first\nreturn x"
    ),
    "an optional attribute that a loop sets": case(
        """
        if self.state is not None:
            for row in x:
                x = x + self.state
                self.state = row
        return x
        """,
        init="self.state = torch.ones(4)",
        body="state: Optional[torch.Tensor]",
        end=NEVER_CALLED,
    ),
    "a negative index": case(
        "return self.layers[at](x)",
        "model(x, -1), model(x, 1)",
        init=LAYERS,
        takes="x, at: int",
        given="x, 0",
    ),
    "a keyword that is read and passed on": case(
        "return self.outer(x, by=3.0)",
        body="""
        def outer(self, x, **options):
            return self.inner(x, **options) + options.get("by", 1.0)
        def inner(self, x, by: float = 1.0):
            return x * by
        """,
    ),
}
ADVISED = {
    "a config that a method writes": case(
        "return x * self.config.gain", body="def cool(self):\n    self.config.gain /= 2", **CONFIG
    ),
    "a config that the script writes": case(
        "return x * self.config.gain", end="net.config.gain = 1.0", **CONFIG
    ),
    "a global that a function writes": case(
        "return x * SCALE", top="SCALE = 0.5\ndef cool():\n    global SCALE\n    SCALE /= 2"
    ),
    "a global dict that is updated": case(
        'return x * CONFIG["gain"]',
        top='CONFIG = {"gain": 2.0}\ndef cool():\n    CONFIG.update(gain=1.0)',
    ),
    "a global of unknown type": case(
        "return scaled(x)",
        top='CONFIG = dict([("by", 2)])\ndef scaled(x):\n    return x * CONFIG["by"]',
        end=NEVER_CALLED,
    ),
    "`or` for a default": case(
        "return x.sum(axes or [0])", takes="x, axes: Optional[List[int]]", given="x, [1]"
    ),
    "a formatted key": case(
        'names: List[str] = []\nnames.append(f"{x.size(0):02d}")\nreturn names'
    ),
    "a layer with random weights": case("return nn.Bilinear(4, 4, 2)(x, x)"),
    "a constructor given what was never seen": case(
        "return torch.Tensor(self.data())",
        body="def data(self):\n    return [1.0]",
        end=NEVER_CALLED,
    ),
    "an index that is read after a break": case(
        """
        i = 0
        for i, layer in enumerate(self.layers):
            if x.sum() > 0:
                break
            x = layer(x)
        return x * i
        """,
        init=LAYERS,
    ),
}
SAFE = {
    "an annotation": case("return x.sum(dim)", takes="x, dim", given="x, 1"),
    "an empty list": case("sizes = []\nsizes.append(x.size(0))\nreturn x * sizes[0]"),
    "2.0 for 2": case("return F.dropout(x, 0, False)"),
    "Final": case("if self.on:\n    x = self.norm(x)\nreturn x", init="self.on = False"),
    "a missing layer": case("if x.dim() > 2:\n    x = self.norm(x)\nreturn x"),
    "logging": case('logging.debug("%s", x.sum())\nreturn x', top="import logging"),
    "a literal constant": case("return x * SCALE", top="SCALE = 0.5"),
    "an optional list": REWRITTEN["an optional list"],
    "a copy of an attribute": case(
        "if self.bias is not None:\n    x = x + self.bias\nreturn x",
        init="self.bias = None",
        body="bias: Optional[torch.Tensor]",
    ),
}
NOT_SAFE = {
    "an annotation that turns ints into floats": case(
        "return x * by", takes="x, by", end="model(x, 2), model(x, 0.5)"
    ),
    "logging that changes something": case(
        'logging.debug("%s", x.add_(1))\nreturn x', top="import logging"
    ),
    "NumPy": REWRITTEN["np.max of floats"],
    "a tensor for a number": case(
        "total = 0\nfor row in x:\n    total = total + row\nreturn total"
    ),
    "a copied config": case("return x * self.config.gain", **CONFIG),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_the_patched_model_computes_what_the_original_does(name, repaired):
    text, calls = REWRITTEN[name]
    causes, original, patched = repaired(text)
    assert causes and patched, causes
    assert_same_calls(original, patched, calls, calls)


@pytest.mark.parametrize("name", ADVISED)
def test_where_an_edit_would_be_a_guess_there_is_only_advice(name, repaired):
    causes, _, patched = repaired(ADVISED[name][0])
    assert patched is None, causes
    assert causes[-1].advice and not causes[-1].is_safe


@pytest.mark.parametrize(
    ("text", "is_safe"),
    [pytest.param(text, True, id=name) for name, (text, _) in SAFE.items()]
    + [pytest.param(text, False, id=name) for name, (text, _) in NOT_SAFE.items()],
)
def test_an_edit_is_safe_only_if_it_keeps_the_meaning_for_any_input(text, is_safe, repaired):
    causes, _, patched = repaired(text)
    assert patched and {cause.is_safe for cause in causes} == {is_safe}, causes


def test_a_table_of_limits_survives_saving(repaired, tmp_path):
    repaired(REWRITTEN["finfo of another dtype"][0])[2]["model"].save(tmp_path / "model.pt")
    eps = torch.jit.load(tmp_path / "model.pt")(torch.ones(1).half()) / 1e20
    assert eps == pytest.approx(torch.finfo(torch.float16).eps)
