"""In the workbench: the graph opens on a cause, and a profile colours it."""

from playwright.sync_api import expect

SCRIPT = """\
import torch
from torch import nn


class Clip(nn.Module):
    def forward(self, x):
        if x.max() > 50:
            return x / x.max()
        return x.relu()


net = nn.Sequential(nn.Sequential(nn.Linear(256, 4096)), nn.Sequential(nn.ELU(), Clip()))
model = torch.jit.trace(net.eval(), torch.rand(64, 256))
model(torch.rand(64, 256))
"""


def test_profile_colours_the_graph_and_diagnose_opens_it_on_the_cause(notebook_of, lab):
    (lab.folder / "clipped.py").write_text(SCRIPT)
    cell = notebook_of('import jitviz\njitviz.investigate("clipped.py")').run(0)
    by_time, inspector = cell.get_by_label("time", exact=True), cell.locator(".jv-inspector")
    expect(by_time).to_be_hidden()

    cell.get_by_role("button", name="Profile").click()
    expect(cell.locator(".jv-hotspots")).to_contain_text("in eager mode")
    expect(cell.locator(".jv-sheet .jv-heat-4")).to_have_count(1)
    cell.locator(".jv-hotspots").get_by_role("button", name="aten::elu").click()
    expect(inspector).to_contain_text("aten::elu")
    by_time.uncheck()
    expect(cell.locator(".jv-sheet .jv-heat-4")).to_have_count(0)

    cell.get_by_role("button", name="Diagnose").click()
    expect(cell.locator(".jv-status")).to_contain_text("diagnosed in")
    expect(cell.locator(".jv-card-title").first).to_contain_text("1.1, clipped.py:7")
    expect(cell.locator(".jv-facts")).to_contain_text("silently wrong")
    expect(inspector).to_contain_text("aten::relu")
