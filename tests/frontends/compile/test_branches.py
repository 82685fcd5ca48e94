"""The patch for an `if` on a tensor's value must not compute what the `if` guards against."""

import textwrap

import pytest
import torch

import jitviz
from jitviz.patches.draft import Draft
from jitviz.patches.edits.branches import without_the_branch
from jitviz.record.graph import Site


@pytest.mark.parametrize(
    ("then", "otherwise", "function"),
    [
        ("x.cos()", "-x / 2", "where"),
        ("F.relu(x) + 1", "x", "where"),
        ("x / x.sum()", "x", "cond"),
        ("x.sqrt()", "x", "cond"),
        ("self.norm(x)", "x", "cond"),
        ("self.relu(x)", "x + 1", "cond"),
        ("F.relu(x, inplace=True)", "x + 1", "cond"),
        ("x[:, :1]", "x", "cond"),
        ("x + self.table", "x", "cond"),
    ],
)
def test_only_plain_arithmetic_is_computed_on_both_sides(then, otherwise, function):
    text = f"def f(self, x):\n    if x.sum() > 0:\n        return {then}\n    return {otherwise}\n"
    draft = Draft.of_texts({"a.py": text}, "a.py")
    cause = without_the_branch(draft, Site(draft.script, 2))
    assert cause.edits[0].text.startswith(f"return torch.{function}(x.sum() > 0, ")


def patched(body):
    """The text of f(x, k) with that body, and the same with its first `if` replaced."""
    text = "import torch\ndef f(x, k):\n" + textwrap.indent(body, "    ") + "\n"
    draft = Draft.of_texts({"a.py": text}, "a.py")
    line = text[: text.index("if ")].count("\n") + 1
    edits = without_the_branch(draft, Site(draft.script, line)).edits
    return text, edits and draft.with_edits(edits).texts[draft.script]


@pytest.mark.parametrize(
    ("body", "written"),
    [
        ("if x.norm() > 10:\n    x *= 0.1\nreturn x.norm()", "x.copy_(torch.where("),
        ("if x.norm() > 10:\n    x *= k\nreturn x.norm()", "x.copy_(torch.cond("),
        ("y = x[0]\nif y.norm() > 10:\n    y -= 1\nreturn y", "y.copy_("),
        ("y = x * 2\nz = y\nif y.norm() > 10:\n    y -= 1\nreturn z", "y.copy_("),
        ("y = x * 2\nif y.norm() > 10:\n    y -= 1\nreturn y", "y = torch.where("),
        ("if (x > 5).sum() and (k > 0).sum():\n    return x * 2\nreturn x", "!= 0"),
    ],
)
def test_the_result_and_the_callers_tensor_are_as_before(body, written):
    before, after = patched(body)
    assert written in after
    for size in (0.5, 20.0):
        results = []
        for text in (before, after):
            names, x = {}, torch.full((2, 4), size, dtype=torch.float64)
            exec(text, names)
            results.append((names["f"](x, torch.tensor(0.5)), x))
        torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 0:\n    x *= 2\nelse:\n    x = x + 1\nreturn x",
        "if x.sum() > 0:\n    x = x * 2\nx.add_(1)\nreturn x",
    ],
)
def test_a_tensor_that_only_one_branch_changes_in_place_gets_no_edit(body):
    assert not patched(body)[1]


@pytest.mark.extended
def test_a_guard_against_nan_still_guards_the_gradients(script):
    source = """
        import torch

        weight = torch.ones(3, requires_grad=True)

        @torch.compile(backend="aot_eager", fullgraph=True)
        def normalized(x):
            h = x * weight
            total = h.abs().sum()
            if total > 0:
                h = h / total
            return h

        for x in (torch.randn(3), torch.randn(3), torch.zeros(3)):
            weight.grad = None
            (normalized(x) * torch.arange(3.0)).sum().backward()
        """
    (cure,) = (each for each in jitviz.diagnose(script(source)).remedies if each.verdict == "cure")
    assert "torch.cond(total > 0, lambda: h / total, lambda: h.clone())" in cure.patch
    assert {check.name: check.result for check in cure.checks}["gradients"] == "passed"


@pytest.mark.extended
def test_a_patch_that_trains_to_other_weights_is_no_cure(script):
    """AdamW steps a layer whose gradient is zero, and not one whose gradient is None."""
    source = """
        import torch

        class Experts(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

            def forward(self, x):
                x = x * 2
                if x.mean() > 0:
                    return self.a(x)
                return self.b(x)

        model = torch.compile(Experts(), backend="eager")
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
        for step in range(8):
            optimizer.zero_grad()
            model(torch.randn(8, 4) + (3 if step % 3 else -3)).square().mean().backward()
            optimizer.step()
        """
    (remedy,) = jitviz.diagnose(script(source)).remedies
    assert (remedy.verdict, "other weights" in remedy.reason) == ("changes outputs", True)
