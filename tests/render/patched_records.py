"""Made-up records of a script with two errors, and of the patches that were tried on it."""

import dataclasses

from jitviz import Settings
from jitviz.patches.diffs import hunks_between
from jitviz.record.comparison import Comparison
from jitviz.record.finding import Finding
from jitviz.record.patch import FilePatch, Patch, checksum_of
from jitviz.record.record import Record, Subject
from jitviz.record.remedy import Remedy
from jitviz.record.run import Failure, Setup
from tests.support.made_up import run

SOURCE = "def f(x, scale):\n    return x * np.sqrt(scale)\n"
TRACEBACK = "Traceback (most recent call last):\n  File 'script.py'\nRuntimeError: no\n"
DIAGNOSED = Setup(timeout=10.0, seeded=True)
EQUAL = tuple(Comparison("Net.forward", index, "eager", "equal") for index in (1, 2))


def patch_to(text, title="2 edits", costs=("It assumes that scale is a float.",)):
    hunks = hunks_between(SOURCE, text)
    file = FilePatch(name="script.py", is_script=True, checksum=checksum_of(SOURCE), hunks=hunks)
    return Patch(title=title, files=(file,), costs=costs)


PATCHED = "def f(x, scale: float):\n    return x * scale**0.5\n"
PATCH = patch_to(PATCHED)
RAISED = run(
    outcome="raised",
    failure=Failure("RuntimeError", "no", TRACEBACK),
    output="hello\n" + TRACEBACK,
    setup=DIAGNOSED,
)
ERRORS = (
    Finding(
        rule="exception",
        severity="error",
        message="`scale` has no annotation. It raised RuntimeError.",
        location="script.py:1",
        module="stem.act",
        evidence=TRACEBACK,
        run=0,
    ),
    Finding(rule="script-blocker", severity="error", message="NumPy is not compiled.", run=0),
)
CURE = Remedy(
    settings=Settings(),
    run=1,
    baseline=0,
    verdict="cure",
    reason="It runs, and gives eager's outputs in 2 calls.",
    cures=("exception", "script-blocker"),
    outputs="equal to eager",
    edit=PATCH,
)
NO_CURE = dataclasses.replace(CURE, verdict="no cure", reason="It then raises KeyError.", cures=())


def record_of(*runs, findings=(), remedies=()):
    return Record(Subject("script.py", "script", SOURCE), runs, tuple(findings), tuple(remedies))


def diagnosed(remedy=CURE):
    trial = run(0.1, 0.1, patch=remedy.edit, purpose="remedy", baseline=0, comparisons=EQUAL)
    errors = (dataclasses.replace(each, verified=remedy.verdict == "cure") for each in ERRORS)
    return record_of(RAISED, trial, findings=errors, remedies=[remedy])


def extended(record, *runs, findings=(), remedies=()):
    return record_of(
        *record.runs,
        *runs,
        findings=(*record.findings, *findings),
        remedies=(*record.remedies, *remedies),
    )


def fixed(*left, **fields):
    """As `fix` or Apply leaves it. The patched script's own run is at position 2."""
    return extended(diagnosed(), run(0.1, 0.1, patch=PATCH, **fields), findings=left)


def stall(at, **fields):
    message = "Call 2 took 2.1 s. Later calls take 1 ms."
    return Finding(rule="warmup-stall", severity="warning", message=message, run=at, **fields)


def with_trials(count):
    """A stall, that many remedies which do nothing, and then its cure."""
    cure = Settings(optimize=False)
    tried = [*(Settings(threads=number + 1) for number in range(count)), cure]
    runs = [run(0.01, 0.01, settings=s, baseline=0, purpose="remedy") for s in tried]
    remedy = Remedy(
        settings=cure, run=count + 1, baseline=0, verdict="cure", reason="", cures=("warmup-stall",)
    )
    stall = Finding(rule="warmup-stall", severity="warning", message="It stalls.", run=0)
    subject = Subject("script.py", "script", "")
    return Record(subject, (run(2.0, 0.01), *runs), (stall,), (remedy,))
