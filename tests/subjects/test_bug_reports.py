"""Reports as they are written: prose around a script, a fragment, or only what torch printed."""

import json
import random
import re

import pytest

import jitviz
from jitviz import JitvizError
from jitviz.magic import run_cell
from jitviz.render.report.cards import findings_html
from jitviz.subjects.pasted import tidied

BUG = "import torch\n\ndef halve(x):\n    return x / 2\n\n"
BUG += "fast = torch.jit.script(halve)\nfast(torch.ones(1))\n"
CURE = BUG.replace("x / 2", "x * 0.5")


def fenced(code, language="python"):
    return f"```{language}\n{code}```\n"


def code_of(text, name="a.md"):
    return [line for line in tidied(text, name).source.split("\n") if line]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.txt",
            f"It's slow\n\n[ann]\n\nRun this:\n\n{BUG}\nExpected\n\nPython: 3.9\n\n[bob]\n\n{CURE}",
        ),
        ("a.txt", f"Script (a.py):\n{BUG}C++:\n#include <chrono>\nint main() {{\n  run();\n}}\n"),
        ("a.md", f"# Bare\n\n{BUG}\nThanks\n\n```\nRuntimeError: no\n```"),
        ("a.md", f"<!--\n{fenced('print(1)' + chr(10))}-->\n\n{fenced(BUG)}"),
        ("a.md", f"<details>\n<!-- old\n\n{fenced(CURE)}\n-->\n</details>\n\n{fenced(BUG)}"),
        ("a.md", f"{fenced(BUG)}\nThen:\n{fenced(CURE)}"),
        ("a.md", f"This works:\n{fenced(CURE)}\nThis fails:\n{fenced(BUG)}"),
        ("a.md", f"{fenced(BUG)}\nMy workaround:\n{fenced('fast = halve' + chr(10))}"),
        ("a.md", f"{fenced(BUG)}\nAlso:\n{fenced('fast = torch.jit.script(abs)' + chr(10))}"),
        ("a.md", f"{fenced('torch.jit.script(net)' + chr(10))}\nIn full:\n{fenced(BUG)}"),
        ("a.md", f"{fenced(BUG[:46])}\nand then\n{fenced(BUG[46:], '')}"),
        ("a.md", "1. Run\n\n" + re.sub(r"(?m)^(?=.)", "   ", fenced(BUG, "py title=a"))),
        ("a.md", "".join(f"> {line}\n" for line in fenced(BUG).splitlines())),
        ("a.md", f"~~~python\n{BUG}~~~\n"),
    ],
)
def test_the_bugs_own_script_is_taken_and_keeps_its_line_numbers(name, text):
    assert code_of(text, name) == [line for line in BUG.split("\n") if line]
    pairs = zip(tidied(text, name).source.split("\n"), text.split("\n"), strict=True)
    assert all(line.endswith(kept) for kept, line in pairs)


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_an_error_in_a_scripts_own_string_does_not_end_the_script(name):
    code = BUG.replace("fast = ", '"""\nRuntimeError: no\n"""\nfast = ')
    text = fenced(code) if name == "a.md" else f"Run it:\n\n{code}"
    assert code_of(text, name) == [line for line in code.split("\n") if line]


@pytest.mark.parametrize("name", ["a.py", "a.txt"])
def test_a_slip_in_a_script_is_kept_and_does_not_cut_it_short(name):
    broken = BUG.replace("fast(torch.ones(1))", "fast(torch.ones(1)")
    assert code_of(f"Try:\n\n{broken}" if name == "a.txt" else broken, name)[-1].endswith("ones(1)")


def test_a_fragment_gets_its_imports_on_a_free_line():
    found = tidied(fenced("def f(x: List[int]):\n    return F.relu(nn.Identity()(x))\n"), "a.md")
    first, second = found.source.split("\n")[:2]
    assert first == "from typing import List; from torch import nn; import torch.nn.functional as F"
    assert second.startswith("def f") and "usual import of `List`, `nn` and `F`" in found.note
    assert tidied("import torch\nnp.ones(1)", "a.py").changes == ()
    assert tidied("\nF.relu(1)", "the cell", {"F"}).changes == ()


def test_a_fragment_with_no_free_line_is_fixed_at_its_own_line_numbers(script):
    fragment = "def scaled(x, by):\n    return x * by\ndef twice(x):\n    return scaled(x, 2.0)\n"
    fragment += "torch.jit.script(twice)(torch.ones(1))"
    found = jitviz.replay(script(fragment, "a.txt"))
    assert found.findings[0].location == "a.txt as pasted:1" and "by: float" in str(found)


def test_all_missing_names_are_asked_for_at_once(script):
    code = "class A(nn.Module):\n    def forward(self, x):\n        return x[:rows, :cols]\n"
    path = script(fenced(code + "torch.jit.script(A())(sample)\n"), "a.md")
    for call in (jitviz.diagnose, jitviz.show):
        with pytest.raises(JitvizError, match="uses `rows`, `cols` and `sample`, and never"):
            call(path)


LIMITS = """\
RuntimeError:
Unknown builtin op: aten::iinfo.
The original call is:
  File "nets/codes.py", line 9
            codes,
            dim=1)
        top = torch.iinfo(torch.int32).max
              ~~~~~~~~~~~ <--- HERE
        if top > 0:
"""
DYNAMO = """\
[rank1]: torch._dynamo.exc.Unsupported: Data-dependent branching
[rank1]: from user code:
[rank1]:    File "/srv/clip.py", line 8, in clip
[rank1]:     return x.tanh() if x.max() > 3 else x
"""
IPYTHON = """\
RuntimeError                              Traceback (most recent call last)
[<ipython-input-3-ab>](https://example.org/#) in <cell line: 2>()
      1 net = Net()
----> 2 traced = torch.jit.trace(net, x)

RuntimeError: Encountering a dict at the output of the tracer might cause the trace to be incorrect
"""
EXPORT = """\
torch._dynamo.exc.UserError: Constraints violated (b)! For more information, run with TORCH_LOGS.
  - You marked b as dynamic but your code specialized it to be a constant (4).
"""
LOG = "V0101 10:00:00.000000 7 torch/_dynamo/guards.py:1] [0/1] [__recompiles] "
RECOMPILES = "".join(
    f"{LOG}Recompiling function forward in /srv/net.py:5\n"
    f"{LOG}    triggered by the following guard failure(s):\n"
    f"{LOG}    - 0/{n}: self.steps == {n}   # self.steps += 1  # srv/net.py:6 in forward\n"
    for n in range(3)
)
LIMIT = """\
torch._dynamo hit config.cache_size_limit (64)
   function: 'forward' (/srv/net.py:5)
   reasons:  ["tensor 'x' size mismatch at index 1. expected 3, actual 4"]
"""
BREAKS = """\
Graph break in user code at /srv/net.py:12
Graph Break Reason: Unsupported Tensor.item() call with capture_scalar_outputs=False
User code traceback:
  File "/srv/net.py", line 12, in forward
    y = x / x.max().item()
"""
STACK = """\
It never returns.

#0  0x00007f01 in torch::jit::Value::replaceAllUsesWith(torch::jit::Value*) ()
#1  0x00007f02 in torch::jit::EliminateExceptions(torch::jit::Block*) ()
#2  0x00007f03 in vendor::lower(std::shared_ptr<torch::jit::Graph>&) ()
"""
SERVED = """\
what():  The following operation failed in the TorchScript interpreter.
Traceback of TorchScript (most recent call last):
/env/site-packages/torch/nn/modules/module.py(1173): _slow_forward
RuntimeError: Expected all tensors to be on the same device, but found cpu and cuda:0!
frame #0: c10::Error::Error() + 0x1
frame #1: at::check() + 0x1
frame #2: torch::jit::Run() + 0x1
"""
QUOTED = {
    "limits": (LIMITS, "exception", "codes.py:9", "no torch.iinfo", "+ top = self.iinfo_max"),
    "dynamo": (DYNAMO, "compile-error", "clip.py:8", "A Python branch", "+ return torch.where("),
    "ipython": (IPYTHON, "exception", "notebook cell:2", "returns a dict", "x, strict=False)"),
    "export": (EXPORT, "export-error", None, "fixes it at 4", ""),
    "recompiles": (RECOMPILES, "recompilation", "net.py:6", "`self.steps` changed", "unspec_int"),
    "limit": (LIMIT, "recompile-limit", "net.py:5", "size of `x` on axis 1", ""),
    "breaks": (BREAKS, "graph-break", "net.py:12", "as a Python number", "capture_scalar_outputs"),
    "stack": (STACK, "hang", None, "pass EliminateExceptions", ""),
    "served": (SERVED, "device-mismatch", None, "traced on another device", ""),
}


@pytest.mark.parametrize("form", ["a.md", "a.txt"])
@pytest.mark.parametrize("name", QUOTED)
def test_what_is_only_quoted_gets_its_cause_and_is_never_verified(script, name, form):
    text, rule, location, says, edit = QUOTED[name]
    text = fenced(text, "") if form == "a.md" else text
    found = jitviz.fix(script(f"It goes wrong.\n\n{text}\nAny idea what to do?\n", form))
    first = found.findings[0]
    assert (first.rule, first.location) == (rule, location) and says in first.message
    assert edit in first.untried_edit and bool(edit) == bool(first.untried_edit)
    assert found.status == "incomplete" and [run.outcome for run in found.runs] == ["not-run"]
    assert "Not run" in str(found) and not found.patch and not first.verified
    assert not re.search(r"✓|TheModule|the_function|Any idea", str(found))


def test_cpp_source_is_no_native_stack():
    source = "int main() {\n" + "".join(f"  torch::jit::Stack s{n} = f();\n" for n in range(2))
    source += "  at::globalContext().run();\n  torch::jit::load(path);\n}\n"
    assert not tidied(f"{BUG}\nIn C++:\n\n{source}", "a.txt").report.quotes_a_fault


def test_a_quoted_line_is_placed_in_the_reports_own_code(script):
    code = "class Codes(Base):\n    def __init__(self):\n        super().__init__()\n"
    code += "    def forward(self):\n        top = torch.iinfo(torch.int32).max\n"
    found = jitviz.diagnose(script(fenced(code) + fenced(LIMITS, ""), "a.md"))
    assert found.findings[0].location == "a.md:6" and "uses `Base`, and never" in str(found)
    assert "a.md:5:\n+ self.iinfo_max = torch.iinfo" in found.findings[0].untried_edit


def test_a_script_that_lacks_a_module_gets_its_quoted_error_read(script):
    text = fenced("import private_nets\n" + BUG) + fenced(LIMITS, "")
    found = jitviz.diagnose(script(text + "torch 1.9.0, private-nets 0.4.1", "a.md"))
    (gap,) = found.runs[0].gaps
    assert "no torch.iinfo" in found.findings[0].message and "module `private_nets`" in gap
    assert '["torch==1.9.0", "private_nets==0.4.1"]' in gap


def test_a_missing_argument_and_another_release_are_named(script):
    text = f"PyTorch version: 1.2.0\n\nimport sys\nflag = sys.argv[1]\n{BUG}"
    found = jitviz.replay(script(text, "a.txt"))
    assert "for argv[1]. Give it after `--`" in found.findings[0].remedy
    assert "add --torch 1.2.0" in found.runs[0].notes[-1]


def test_a_traceback_on_the_command_line_writes_nothing_and_exits_with_1(script, tmp_path, command):
    status, out, _ = command("fix", script(LIMITS, "a.log"), "--json", "-o", tmp_path / "b.py")
    report = json.loads(out)
    assert (status, report["status"], report["patch"]) == (1, "incomplete", "")
    assert "iinfo_max" in report["findings"][0]["untried_edit"]
    assert not (tmp_path / "b.py").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["limits", "recompiles", "stack"])
def test_a_quoted_result_is_saved_and_exported(script, tmp_path, name):
    found = jitviz.diagnose(script(QUOTED[name][0], "a.txt"))
    opened = jitviz.load_investigation(found.save(tmp_path / "a.jitviz"))
    assert [f.untried_edit for f in opened.findings] == [f.untried_edit for f in found.findings]
    assert opened.status == "incomplete"
    for ending in (".ipynb", ".zip"):
        assert found.export(tmp_path / f"out{ending}").stat().st_size
    for ending in (".html", ".md"):
        assert QUOTED[name][1] in opened.export(tmp_path / f"out{ending}").read_text()
    issue = (tmp_path / "out.md").read_text()
    assert ("which was not run" in issue) == any(f.untried_edit for f in found.findings)
    assert "shows the symptom" not in issue
    assert "has no script to run" in opened.export(tmp_path / "out.py").read_text()


def test_a_traceback_in_a_cell_opens_the_workbench_with_its_edit_as_text():
    bench = run_cell("", LIMITS.replace(".max", ".max - len('<i>')"), {})
    found = bench.investigation
    assert bench._panel._state["isQuoted"] and "read from" in bench._panel._state["status"]
    bench.close()
    for page in (findings_html(found._record, 0), found._repr_html_()):
        assert "The edit, which was not run" in page and "&lt;i&gt;" in page and "<i>'" not in page


def test_no_mixture_of_reports_crashes_the_reader(script):
    draw = random.Random(0)
    texts = [BUG, "```\n", "<!--\n", "-->\n", *(case[0] for case in QUOTED.values())]
    for _ in range(300):
        lines = "".join(draw.sample(texts, 3)).split("\n")
        text = "\n".join(line for line in lines if draw.random() < 0.85)
        try:
            found = tidied(text, "a.txt")
        except JitvizError as error:
            assert "a.txt" in str(error)
            continue
        if found.report and found.report.obstacle and found.report.quotes_a_fault:
            result = jitviz.diagnose(script(text, "a.txt"))
            assert result.status == "incomplete" and "bug in jitviz" not in str(result)
