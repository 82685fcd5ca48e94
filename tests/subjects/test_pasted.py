"""Each form in which people paste a script gives the clean script's result, at their own line."""

import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jitviz
from jitviz import JitvizError
from jitviz.subjects.pasted import Tidied, tidied
from tests.support.scripts import plain_python

CLEAN = """\
import torch

def scaled(x, factor):
    return x * factor

class Net(torch.nn.Module):
    def forward(self, x):
        return scaled(x, 0.5)

model = torch.jit.script(Net())
print("it's", 'half:', 7
      % 4)
model(torch.ones(2))
"""
ISSUE = f"""\
### Describe the bug

It doesn't script:

```python
{CLEAN}```

```
Traceback (most recent call last):
  File "a.py", line 10, in <module>
RuntimeError: Expected a value of type 'Tensor'
```

### Versions

```
Python: 3.9
```
```sh
pip install torch
```
"""


def prompted(text):
    lines = [("... " if line[:1] in " " else ">>> ") + line for line in text.splitlines()]
    return "\n".join([*lines, "tensor([0.5000, 0.5000])", ">>> "])


def notebook(*sources):
    cells = [{"cell_type": "code", "source": each.splitlines(True)} for each in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# A bug"}, *cells]})


QUOTED = CLEAN.replace('"it\'s"', "\u201cit's\u201d").replace("'half:'", "\u2018half:\u2019")
FORMS = {
    "fences": ("a.py", f"```py\n{CLEAN}```\n", "a.py:4"),
    "indent": ("a.py", textwrap.indent(CLEAN, "    "), "a.py:3"),
    "typography": ("a.py", QUOTED.replace("    ", "\u00a0" * 4), "a.py:3"),
    "prompts": ("a.py", prompted(CLEAN), "a.py:3"),
    "magics": (
        "a.py",
        "!pip install \\\n  absent\n%matplotlib inline\n"
        + CLEAN.replace("model(torch", "%timeit -n 3 model(torch"),
        "a.py:6",
    ),
    "notebook": (
        "a.ipynb",
        notebook("%%bash\nexit 1", "%pip install x\nimport torch", "%%time\n" + CLEAN[14:]),
        "a.ipynb cell 4:2",
    ),
    "issue": ("a.md", ISSUE, "a.md:8"),
    "attachment": ("a.py.txt", CLEAN, "a.py.txt:3"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_pasted_form_is_fixed_as_the_clean_script_is(tmp_path, form):
    name, text, location = FORMS[form]
    (path := tmp_path / name).write_text(text, encoding="utf-8")
    found = jitviz.fix(path, tmp_path / "fixed.py")
    first, last = found.findings[0], found.runs[-2]
    assert (first.rule, first.location) == ("exception", location)
    assert first.source_line == "def scaled(x, factor):" and "factor: float" in found.patch
    assert last.output == "it's half: 3\n" and last.calls[0].origin == "script"
    assert ("tidied the text" in str(found)) == (form != "attachment")
    assert path.read_text(encoding="utf-8") == text
    if form in ("issue", "notebook"):
        assert plain_python(tmp_path / "fixed.py") == last.output
        opened = jitviz.load_investigation(found.save(tmp_path / "a.jitviz"))
        assert "half: 3" in plain_python(opened.export(tmp_path / "b.py", run=-2))


@pytest.mark.parametrize(
    "text",
    [
        'x = """\n```python\n>>> 1\n!pip\n%time \u201cq\u201d\u00a0\n```\n"""\n',
        "x = (7\n% 4\n!= 3)  # \u2018it\u2019\n",
    ],
)
def test_valid_python_is_never_touched_and_its_strings_survive_a_tidying(text):
    assert tidied(text, "a.py") == Tidied(text)
    plain = text.replace("```", "")
    assert tidied("!ls\n" + plain, "a.py").source == "\n" + plain


@given(
    st.lists(st.sampled_from([*CLEAN.split("\n"), "```", ">>> x", "!a", "\u201c", "'", "\\", "("]))
)
def test_tidying_keeps_every_line_at_its_number(lines):
    try:
        assert tidied("\n".join(lines), "a.py").source.count("\n") == max(len(lines) - 1, 0)
    except JitvizError as error:
        assert "a.py" in str(error)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.md", "It hangs.", "has no Python in it"),
        ("a.py", "import torch\n%run other.py", "Line 2 of a.py is %run"),
        ("a.ipynb", "<html>", "not a Jupyter notebook"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_reason(script, name, text, said):
    with pytest.raises(JitvizError, match=said):
        jitviz.replay(script(text, name))


def test_ir_text_with_typography_gives_the_clean_graph():
    text = 'graph(%x : Tensor):\n  %1 : Device = prim::Constant[value="cpu"]()\n'
    text += "  %2 : Tensor = aten::to(%x, %1)\n  return (%2)\n"
    typed = text.replace('"cpu"', "\u201ccpu\u201d").replace(" ", "\u00a0")
    clean, pasted = (jitviz.check(ir=each)._record.checked.graph for each in (text, typed))
    assert pasted.methods["forward"].body == clean.methods["forward"].body


@pytest.mark.extended
def test_a_package_is_replayed_and_patched_as_by_python_dash_m(
    script, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tool").mkdir()
    script("NAME = 'tool'", "tool/__init__.py")
    script(CLEAN.partition("model =")[0], "tool/net.py")
    main = (
        "import sys, torch\nfrom . import NAME, net\ntorch.jit.script(net.Net())(torch.ones(1))\n"
    )
    script(main + "print(NAME, __name__, sys.argv[1:])", "tool/__main__.py")
    report = json.loads(command("fix", "-m", "tool", "--json", "--", "--fast")[1])
    assert report["findings"][0]["location"] == "net.py:3" and "a/tool/net.py" in report["patch"]
    assert report["runs"][-2]["output"] == "tool __main__ ['--fast']\n"
    assert "no module 'tol'" in command("replay", "-m", "tol")[2]


START = "```python\nimport torch\nmodel = torch.jit.script(f)\n```\n"


@pytest.mark.parametrize(
    ("block", "kept"),
    [
        ("```python\nmodel(x)\nTraceback (most recent call last):\n  File", "model(x)"),
        ("```python\nmodel(x", "model(x"),
        ("```\nprint(model(x))", "print(model(x))"),
        ("```\nRecursiveScriptModule(original_name=Linear)", ""),
        ("```\nRuntimeError: add(x)", ""),
        ("```python\nout = self.decoder(x)", ""),
        ("```python\ndef f(x: Tensor) -> Tensor:\n  return torch.add(x, 1)", ""),
        ("```python\ndef forward(self, x: Tensor) -> Tensor:\n  return torch.add(x, 1)", ""),
    ],
)
def test_a_later_block_is_code_or_is_named_as_output(block, kept):
    found = tidied(f"{START}{block}\n```", "a.md")
    assert "".join(found.source.split("\n")[4:]) == kept
    assert ("the block at line 6" in found.note) == (not kept)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ('"""\n```\ny = 1\n```\n"""\n%timeit f(x)', '"""\n```\ny = 1\n```\n"""\nf(x)'),
        ("x = f()\n>>> g(x)\n3", "x = f()\ng(x)\n"),
        ("!pip install a\n    x = 1", "\nx = 1"),
        ("y = %time f(x)\ngpu = !nvidia-smi\n%lprun -f g f(x)", "y = f(x)\ngpu = []\nf(x)"),
        ("%env A = 1", "import os; os.environ['A'] = '1'"),
    ],
)
def test_no_code_is_lost_in_tidying(text, plain):
    assert tidied(text, "a.py").source == plain


def test_a_diff_of_tidied_text_is_refused_before_any_run(script, tmp_path):
    with pytest.raises(JitvizError, match="would not apply"):
        jitviz.fix(script(START, "a.md"), tmp_path / "a.patch")
