"""A record as rows, shared by the widget, the notebook snapshot and the terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.analysis.contention import contention_remark
from jitviz.analysis.gaps import was_replaced
from jitviz.analysis.releases import faults_of
from jitviz.analysis.variants import variant_remarks
from jitviz.common.units import counted, duration, listed
from jitviz.errors import JitvizError
from jitviz.facts.declaration import spell
from jitviz.patches.diffs import patched
from jitviz.record.finding import Finding
from jitviz.record.profile import Profile
from jitviz.record.record import Record
from jitviz.record.run import SCRIPT, Run
from jitviz.record.settings import overrides
from jitviz.record.stand_in import DeviceCheck, cpu_stood_in
from jitviz.render.report.improvements import unchecked_faults
from jitviz.render.report.remedies import comparison_remarks
from jitviz.verify.status import was_diagnosed

_WORTH_TELLING_SECONDS = 0.1
_NAMED_PROFILES = 6
_PARTIAL_GRAPH = re.compile(r"(?m)^def forward\(self.*\):\n(?=\s*# File: )(?:(?:    .*)?\n)*")
_STAND_IN = (
    "There is no GPU here, so the CPU stood in for CUDA. That cannot show GPU times, the effect "
    "of cuDNN, or bugs in CUDA kernels. Also, is_cuda was False, and CUDA's autocast was off."
)


def serving_runs(record: Record) -> str:
    """Why the table of runs skips some numbers."""
    numbers = [at + 1 for at, run in enumerate(record.runs) if run.baseline is not None]
    if not numbers:
        return ""
    which = f"Runs {listed(numbers)}" if numbers[1:] else f"Run {numbers[0]}"
    return f"{which} compared with eager or tried a remedy."


def activity(run: Run, doing: str = "") -> str:
    """What a run is doing, in a few words."""
    if doing:
        return f"{doing}: {activity(run)}"
    span = run.unfinished
    profile = run.profile_of(span)
    where = f" · {gist_of(profile)}" if profile else ""
    if span and run.is_compiling:
        return f"{span} compiling, {duration(span.seconds)}"
    if span:
        return f"{span} running, {duration(span.seconds)}{where}"
    if not run.environment:
        return "starting Python and importing torch"
    return f"running, {counted(len(run.calls), 'call')} so far{where}"


def environment_text(run: Run) -> str:
    about = run.environment
    if not about:
        return ""
    device = "CPU in place of CUDA" if cpu_stood_in(run) else about.get("gpu", "CPU")
    return f"torch {about['torch']} · Python {about['python']} · {device}"


def remarks(record: Record, position: int, with_comparison: bool = True) -> list[str]:
    """Settings that had no effect, and whatever else the run wants known."""
    run = record.runs[position]
    values = overrides(run.settings)
    found = [
        f"{name}={spell(values[name])} {'was set' if effect.applied else 'did not apply'}: "
        f"{effect.reason}."
        for name, effect in run.effects.items()
        if effect.reason
    ]
    if cpu_stood_in(run):
        found.append(_STAND_IN)
    if any(each.verdict == "clean" for each in run.observed(DeviceCheck)):
        found.append("A second run kept the two devices apart, and no operator mixed them.")
    if run.outcome == "finished":
        found += _caught_errors(run)
    if run.outcome == "finished" and not run.gaps and not run.calls and run.purpose == "replay":
        found.append("Nothing was timed: no compiled model was called.")
    if run.outcome != "running" and run.purpose != "check" and (busy := contention_remark(run)):
        found.append(f"In run {position + 1}: {busy}" if shown_runs(record)[1:] else busy)
    named = {name for each in findings_in(record, position) for name, _ in each.calls}
    if any(call.origin == "trace-check" and call.callable in named for call in run.calls[:100]):
        found.append(
            "Calls are numbered as torch counts: torch.jit.trace made call 1, as its check."
        )
    if run.unsampled:
        found.append(f"There are no native stacks, only Python's: {run.unsampled}.")
    found += unchecked_faults(record, position)
    notes = [note for note in run.notes if note not in run.gaps]
    if record.gate.ignore:
        found.append(f"Left out, as asked: {listed(record.gate.ignore)}.")
    found += comparison_remarks(record, position) if with_comparison else []
    return list(dict.fromkeys([*found, *notes, *variant_remarks(run)]))


def all_remarks(record: Record) -> list[str]:
    """Each once. One that is not about every run says which it is about."""
    runs = [at for at in shown_runs(record) if not was_replaced(record, at)]
    about: dict[str, list[int]] = {}
    for at in runs:
        for remark in remarks(record, at):
            about.setdefault(remark, []).append(at + 1)
    return [
        remark
        if len(numbers) == len(runs) or remark.startswith("In run")
        else f"{'Runs' if numbers[1:] else 'Run'} {listed(numbers)}: {remark}"
        for remark, numbers in about.items()
    ]


def _caught_errors(run: Run) -> Iterator[str]:
    """What no rule judges, and "no findings" must not hide."""
    for name, calls in run.calls_by_callable.items():
        if raised := sum(call.raised and call.origin == "script" for call in calls):
            yield f"{counted(raised, 'call')} of {name} raised, and the script caught that."


def stretch_name(run: Run, profile: Profile) -> str:
    span = next(
        (each for each in (*run.backward_passes, *run.spans) if each.id == profile.span), None
    )
    return str(span) if span else "the script, between calls"


def gist_of(profile: Profile) -> str:
    """Such as `graph optimization 61%, alias analysis 35%; ConstantPropagation 20%`."""
    parts = profile.phases[:3], profile.main_details
    return "; ".join(", ".join(map(str, part)) for part in parts if part)


def longest_profiles(run: Run) -> list[tuple[str, Profile]]:
    """The few that matter, the longest first, under their names."""
    worth = [each for each in run.profiles if each.seconds >= _WORTH_TELLING_SECONDS]
    longest = sorted(worth, key=lambda profile: -profile.seconds)[:_NAMED_PROFILES]
    return [(stretch_name(run, each), each) for each in longest]


def brief_output(run: Run) -> str:
    """Without the half-made graph that torch.export prints, twice, before it raises."""
    has_failed = any(each.kind == "export" and each.raised for each in run.builds)
    return _PARTIAL_GRAPH.sub("", run.output) if has_failed else run.output


def held_text(run: Run) -> str:
    return (
        f"Sampling held the process for {duration(run.held)}. jitviz's times leave that out; "
        "the script's own timers do not."
    )


def shown_runs(record: Record) -> list[int]:
    """A remedy has a row in a table of its own, and a comparison's timings mean nothing."""
    return [at for at, run in enumerate(record.runs) if run.baseline is None]


def is_of_the_latest_script(record: Record, position: int) -> bool:
    """Whether it ran the text that the subject has."""
    return unpatched_script_of(record, position) == record.subject.source


def unpatched_script_of(record: Record, position: int) -> str | None:
    """None for a run of an earlier text, in a file from before runs kept theirs."""
    baseline = record.runs[position].baseline
    run = record.runs[position if baseline is None else baseline]
    if SCRIPT in run.sources:
        return run.sources[SCRIPT]
    source = record.subject.source
    own = (each for each in reversed(record.runs) if each.baseline is None and not each.was_skipped)
    latest = next((each for each in own if each.sources.get(SCRIPT, source) == source), run)
    return source if run.setup.revision == latest.setup.revision else None


def script_of(record: Record, position: int) -> str | None:
    """The text that a run ran, if that is known."""
    source, patch = unpatched_script_of(record, position), record.runs[position].patch
    edits = next((file for file in patch.files if file.is_script), None) if patch else None
    try:
        return patched(source, edits) if edits and source is not None else source
    except JitvizError:
        return None


def telling_run(record: Record) -> int | None:
    """The one to show a stranger: the first with a fault, if possible diagnosed; else the last."""
    if record.chosen is not None:
        return record.chosen
    current = [at for at in shown_runs(record) if is_of_the_latest_script(record, at)]
    faulty = [at for at in current if faults_of(record, at)]
    faulty.sort(key=lambda at: was_replaced(record, at))
    diagnosed = [at for at in faulty if was_diagnosed(record, at)]
    diagnosed.sort(key=lambda at: all(each.baseline != at for each in record.remedies))
    complete = [at for at in current if record.runs[at].outcome != "stopped"]
    return next(iter(diagnosed or faulty or (complete or current or shown_runs(record))[-1:]), None)


def findings_in(record: Record, position: int | None) -> list[Finding]:
    return [finding for finding in record.findings if finding.run == position]
