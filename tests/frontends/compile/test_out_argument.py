"""The edit that replaces `out=`, checked by plain Python."""

from types import SimpleNamespace

import pytest
import torch

from jitviz.patches.edits.out_argument import without_out_argument
from jitviz.patches.source import Source
from jitviz.record.graph import Site


def edited(line):
    text = f"import torch\ndef f(x, a, b):\n    {line}\n    return a, b\n"
    draft = SimpleNamespace(source=lambda path: Source(path, text))
    edits = without_out_argument(draft, Site("f.py", 3, line)).edits
    return text, edits and text[: edits[0].start] + edits[0].text + text[edits[0].end :]


def results_of(text):
    names = {}
    exec(text, names)
    return names["f"](torch.tensor([3.0, 1.0, 2.0]), torch.zeros(3), torch.zeros(3).long())


@pytest.mark.parametrize(
    "line",
    [
        "torch.cumsum(x, 0, out=a)",
        "b = torch.add(x, out=a, other=x) * 2",
        "torch.topk(x, k=3, out=(a, b))",
        "b, a = torch.topk(x, 3, out=[a, b])",
    ],
)
def test_the_edit_gives_the_same_results(line):
    original, patched = edited(line)
    assert "out=" not in patched
    torch.testing.assert_close(results_of(patched), results_of(original))


@pytest.mark.parametrize(
    "line",
    [
        "helper(x, out=a)",
        "a = torch.topk(x, 3, out=(a, b)).values",
        "if x.dim(): torch.topk(x, 3, out=(a, b))",
    ],
)
def test_no_edit_where_it_could_change_the_meaning(line):
    assert not edited(line)[1]
