"""How far `shrink` gets on long scripts of different kinds, and what that costs.

Other scripts may be named as arguments. Each is then held to the goals for the crash.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import finish, hold, report, seconds_of

from tests.support.long_script import long_script

FOLDER = Path(__file__).with_name("long_scripts")
CRASH = "clip_sampler.py"
RULES = {
    "segmenter.py": "exception",
    "binary_net.py": "exception",
    "recommend.py": "exception",
    "forecaster.py": "differs-from-eager",
    "ranker.py": "warmup-stall",
    "matcher.py": "hang",
    "experts.py": "compile-error",
    "annealed_vae.py": "recompile-limit",
    "steering.py": "wrong-when-compiled",
    "keyword_spotter.py": "export-error",
}


def jitviz(folder, *words):
    command = [sys.executable, "-m", "jitviz", *map(str, words), "--timeout", "15", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)


def shrunk(path, rule, most_lines):
    """Gives the seconds. The result is diagnosed anew, away from the script's own modules."""
    with tempfile.TemporaryDirectory() as folder:
        output, started = Path(folder, "small.py"), time.perf_counter()
        done = jitviz(folder, "shrink", path.resolve(), "-o", output)
        seconds = time.perf_counter() - started
        needs_eager = "-from-" in rule or "wrong" in rule
        found = jitviz(folder, "diagnose" if needs_eager else "replay", output)
    is_the_same = rule in {each["rule"] for each in found["findings"]}
    hold(
        f"{path.name}, {rule}: {done['lines_before']} lines to {done['lines_after']}, in "
        f"{done['trials']} trials and {seconds:.0f} s",
        done["verified"] and is_the_same and done["lines_after"] <= most_lines,
    )
    return seconds


def seconds_late(path, after, by_a_signal):
    command = [sys.executable, "-m", "jitviz", "shrink", path, "-o", path.with_name("cut.py")]
    budget = [] if by_a_signal else ["--time-budget", str(after)]
    due = time.perf_counter() + after
    with subprocess.Popen([*command, *budget], stdout=subprocess.DEVNULL) as process:
        if by_a_signal:
            time.sleep(after)
            process.send_signal(signal.SIGTERM)
    path.with_name("cut.py").unlink(missing_ok=True)
    return time.perf_counter() - due


def long_scripts(folder):
    seconds = {}
    for lines in (1000, 3000):
        (path := Path(folder, f"{lines}_lines.py")).write_text(long_script(lines))
        seconds[lines] = shrunk(path, "crash", 15)
    report("3,000 lines", seconds[3000], "1,000 lines", seconds[1000], goal=3)
    for what, by_a_signal in (("its budget", False), ("SIGTERM", True)):
        late = max(seconds_late(path, share * seconds[3000], by_a_signal) for share in (0.3, 0.6))
        hold(f"it ends {late:.2f} s after {what} at the latest, goal 2 s", late <= 2)


if not sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        long_scripts(folder)
for path in map(Path, sys.argv[1:] or [FOLDER / CRASH]):
    report("its time", shrunk(path, "crash", 15), "the script alone", seconds_of(path), goal=20)
for name, rule in {} if sys.argv[1:] else RULES.items():
    shrunk(FOLDER / name, rule, 25)
finish()
