"""Diagnose each healthy model of the tests, over and over, while a process keeps a core busy."""

import subprocess
import sys

import measuring  # noqa: F401  (it puts the tests on the path)

import jitviz
from tests.support import healthy

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5

alarms = 0
with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
    try:
        for model in healthy.MODELS * ROUNDS:
            investigation = jitviz.diagnose(healthy.__file__, argv=[model.__name__])
            for finding in investigation.findings:
                if finding.severity != "note":
                    alarms += 1
                    print(f"{model.__name__}: {finding.rule}: {finding.message}", flush=True)
    finally:
        busy.kill()
print(f"{alarms} findings above a note in {len(healthy.MODELS) * ROUNDS} diagnoses")
sys.exit(bool(alarms))
