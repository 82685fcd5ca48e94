"""`fix` on each torch release, for a healthy and a faulty script of each front end.

Releases on the command line are tried in place of all. One that has to be installed takes up to
7 GB, and is removed again.
"""

import sys
import tempfile
from pathlib import Path

from measuring import finish, hold
from packaging.version import Version

import jitviz
from jitviz.environments import cache, pins

RELEASES = (
    "1.2.0 1.3.1 1.4.0 1.5.1 1.6.0 1.7.1 1.8.1 1.9.1 1.10.2 1.11.0 1.12.0 1.13.1 2.0.1 2.1.2 2.2.2 "
    "2.3.1 2.4.1 2.5.1 2.6.0 2.7.1 2.8.0 2.9.1 2.10.0 2.11.0 2.12.0 2.13.0 2.14.1 2.15.0"
)
MODEL = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.seen = torch.nn.Linear(4, 4), ""
    def forward(self, x{}):
        {}
        return self.linear(x)
net, x = Net().eval(), torch.randn(3, 4)
model = {}
for _ in range(12):
    model(x{}).sum().backward()
"""
SCRIPT, TRACE = "torch.jit.script(net)", "torch.jit.trace(net, x)"
COMPILE = "torch.compile(net, backend='aot_eager')"
EXPORT = "torch.export.export(net, (x,)).module()"
FIRST_WATCHED = {COMPILE: Version("2.7"), EXPORT: Version("2.3")}
"""Before that, what would be healthy is to be incomplete, and a fault need not be found."""
# The first release with that front end, the script, and the rule that it should get.
CASES = {
    "scripted": ("1.2", MODEL.format("", "pass", SCRIPT, ""), None),
    "no annotation": ("1.2", MODEL.format(", k", "x = x * k[0]", SCRIPT, ", [0.5]"), "exception"),
    "traced": ("1.2", MODEL.format("", "pass", TRACE, ""), None),
    "a branch on a size": (
        "1.2",
        MODEL.format("", "x = x * 2 if x.size(0) > 300 else x", TRACE, ""),
        "wrong-on-other-inputs",
    ),
    "compiled": ("2.0", MODEL.format("", "pass", COMPILE, ""), None),
    "a break at a call": ("2.0", MODEL.format("", "print(x.shape)", COMPILE, ""), "graph-break"),
    "a break at a jump": (
        "2.0",
        MODEL.format("", "x = x if x.sum() > 0 else -x", COMPILE, ""),
        "graph-break",
    ),
    "a changing attribute": (
        "2.0",
        MODEL.format("", "self.seen += '.'; x = x * len(self.seen)", COMPILE, ""),
        "recompile-limit",
    ),
    "exported": ("2.1", MODEL.format("", "pass", EXPORT, ""), None),
    "a branch on values": (
        "2.1",
        MODEL.format("", "x = x if x.sum() > 0 else -x", EXPORT, ""),
        "export-error",
    ),
}


def is_as_expected(release, name, source, rule, folder):
    path = Path(folder, name.replace(" ", "_") + ".py")
    path.write_text(source)
    found = jitviz.fix(path, torch_version=release, yes=True)
    rules = [each.rule for each in found.findings if each.severity != "note" and each.run == 0]
    is_right = rule in rules if rule else found.status == "healthy"
    if any(call in source and Version(release) < first for call, first in FIRST_WATCHED.items()):
        has_run = found.status == "incomplete" and found.runs[0].outcome == "finished"
        is_right = has_run or rule in rules
    print(f"  {name}: {found.status}, {', '.join(rules) or 'no fault'}", flush=True)
    if not is_right:
        print(found, flush=True)
    return is_right


for release in sys.argv[1:] or RELEASES.split():
    was_missing = cache.is_missing(pins.pin_for(release, None))
    with tempfile.TemporaryDirectory() as folder:
        results = [
            is_as_expected(release, name, source, rule, folder)
            for name, (first, source, rule) in CASES.items()
            if Version(release) >= Version(first)
        ]
    hold(f"torch {release}: {sum(results)} of {len(results)} as expected", all(results))
    if was_missing:
        cache.clear([release])
finish()
