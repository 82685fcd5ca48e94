"""How often `fix` finds the line, and a script that works, for the errors in reports/.

Each script rebuilds a public bug report. expected.json has its source, and model-labelled lines
and causes. pasted_reports/ retells others as tracebacks, logs and fragments, with the words that
a true cause must have. Names on the command line pick reports, and print them whole. The name
`pasted` picks all of the second kind.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import finish, hold

import jitviz
from jitviz.record.finding import is_fault

REPORTS = Path(__file__).resolve().with_name("reports")
EXPECTED = json.loads((REPORTS / "expected.json").read_text())
PASTED = REPORTS.with_name("pasted_reports")
CAUSES = json.loads((PASTED / "expected.json").read_text())


def attempt(name):
    """Whether the line is right, whether a patch is called verified, and whether that runs."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = jitviz.fix(shutil.copy(REPORTS / f"{name}.py", folder), "fixed.py")
        places = {each.location for each in found.findings if is_fault(each)}
        is_right = any(f"{name}.py:{line}" in places for line in EXPECTED[name]["lines"])
        works = subprocess.run([sys.executable, "fixed.py"], capture_output=True).returncode == 0
        if sys.argv[1:]:
            print(found)
        return is_right, bool(found.patch), works


def has_its_cause(name):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            found = jitviz.diagnose(shutil.copy(PASTED / name, folder))
        except jitviz.JitvizError as error:
            print(f"{name}: refused: {error}")
            return False
    said = "\n".join(f"{each.message} {each.remedy}" for each in found.findings if is_fault(each))
    is_true = re.search(CAUSES[name]["says"], said) is not None
    print(f"{name}: cause {is_true}: {found if name in sys.argv else said}", flush=True)
    return is_true


names = sys.argv[1:] or [*EXPECTED, "pasted"]
results = []
for name in (name for name in names if name != "pasted" and name not in CAUSES):
    results.append(attempt(name))
    print("{}: line {}, verified {}, works {}".format(name, *results[-1]), flush=True)
if results:
    right, verified, working = map(sum, zip(*results, strict=True))
    hold(f"{right} of {len(results)} get the right line", right >= 0.8 * len(results))
    hold(f"{working} get a working script", working >= 0.6 * len(results))
    hold("every verified patch works", verified == working)
if causes := [has_its_cause(name) for name in CAUSES if {name, "pasted"} & {*names}]:
    words = f"{sum(causes)} of {len(causes)} pasted reports get their true cause"
    hold(words, sum(causes) >= 0.7 * len(causes))
finish()
