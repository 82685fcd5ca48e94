"""How often a fault that was planted in a random model gets its module and its line.

The argument is the number of models, each of which is also tried without its fault.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from measuring import finish, hold

import jitviz
from jitviz.experiments.diagnosis import compared_replay
from jitviz.experiments.steps import Step
from jitviz.keywords import request_of
from jitviz.runner.spec import RunSpec
from tests.support.planted import planted_model


def faults_in(source, folder):
    """A diagnosis up to its remedies, which change no finding's place."""
    path = Path(folder, "model.py")
    path.write_text(source)
    step = Step(jitviz.Settings(), RunSpec(seeded=True, plans=False), precedes_trials=True)
    session = request_of(path, None, {}).session()
    session.complete(lambda ledger: compared_replay(ledger, step), lambda *_: None)
    return session.record.findings


count, tally = int(sys.argv[1]) if sys.argv[1:] else 100, Counter()
with tempfile.TemporaryDirectory() as folder:
    for seed in range(count):
        planted = planted_model(seed)
        first = next(iter(faults_in(planted.source, folder)), None)
        place = first and (first.module, first.location)
        is_right = place == (planted.module, f"model.py:{planted.line}")
        tally["module and line"] += is_right
        if not is_right:
            print(f"seed {seed}, a {planted.kind} in {planted.module!r}:{planted.line}: {place}")
        found = faults_in(planted_model(seed, is_healthy=True).source, folder)
        if alarms := [each.message for each in found if each.severity != "note"]:
            print(f"seed {seed}, healthy: {alarms}")
            tally["false alarms"] += 1
print(f"Of {count} models: {dict(tally)}")
hold("95% get their module and line", tally["module and line"] >= 0.95 * count)
hold("no false alarm", not tally["false alarms"])
finish()
