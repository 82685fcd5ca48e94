"""What a diagnosis costs, and how true a sampled call's time is, on the second-call stall."""

import re
import subprocess
import sys
from pathlib import Path

from measuring import finish, report, seconds_of, side_by_side

import jitviz

STALL = Path(jitviz.__file__).with_name("gallery") / "second_call_stall.py"


def reported_stall():
    return sum(call.seconds for call in jitviz.replay(STALL).runs[0].calls[:2])


def bare_stall():
    printed = subprocess.run([sys.executable, STALL], capture_output=True, text=True).stdout
    return sum(map(float, re.findall(r"([0-9.]+) ms", printed)[:2])) / 1000


whole, bare = side_by_side(
    lambda: seconds_of("-m", "jitviz", "diagnose", STALL), lambda: seconds_of(STALL), rounds=3
)
report("jitviz diagnose", whole, "the script alone", bare, goal=6)
sampled, bare = side_by_side(reported_stall, bare_stall, rounds=5)
report("calls 1 and 2, sampled", sampled, "in the script alone", bare, goal=1.1)
finish()
