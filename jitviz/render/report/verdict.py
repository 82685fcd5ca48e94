"""The one sentence that every report opens with. What is incomplete never reads as healthy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jitviz.analysis.releases import compared_releases, faults_of
from jitviz.common.units import counted
from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.settings import overrides
from jitviz.record.stand_in import cpu_stood_in
from jitviz.record.verification import worst
from jitviz.render.report.improvements import unchecked_faults
from jitviz.render.report.releases import release_conclusions
from jitviz.render.report.report import Report
from jitviz.rules.registry import rule_named
from jitviz.verify.status import first_unchecked, was_diagnosed

Tone = Literal["good", "plain", "warning", "error"]
_SIGNS = {"good": "✓", "plain": "●", "warning": "▲", "error": "✖"}
_LONGEST_DETAIL = 220


class Verdict(NamedTuple):
    tone: Tone
    lead: str
    """The start of the sentence, to be set in bold."""
    rest: str
    invites_diagnosis: bool = False

    @property
    def sign(self) -> str:
        return _SIGNS[self.tone]

    def __str__(self) -> str:
        return self.lead + self.rest


def verdict_of(report: Report) -> Verdict:
    record, at, faults = report.record, report.latest, report.open_faults
    is_busy = any(run.outcome == "running" for run in record.runs[-1:])
    if (at is None and not record.checked) or (is_busy and report.is_of_releases):
        return Verdict("plain", "No verdict yet", ".")
    if at is not None and record.runs[at].outcome == "running":
        return Verdict("plain", "Running", ": the verdict comes when the run ends.")
    if at is not None and record.runs[at].is_quoted and report.findings:
        lead = f"Not run, with {_count(faults) if faults else 'no fault'} in what the report quotes"
        return Verdict(_tone(faults), lead, _first_of(report.findings))
    if report.gaps and faults:
        lead = f"Incomplete, with {_count(faults)} so far"
        return Verdict(_tone(faults), lead, _first_of(faults))
    if report.gaps:
        return Verdict("warning", "Incomplete", f": {_first_sentence(report.gaps[0])}")
    if report.is_of_releases:
        return _of_releases(record)
    if report.patched is not None and faults:
        lead = f"Partly patched by {report.fixes[0].title}, with {_count(faults)} left"
        return Verdict(_tone(faults), lead, _first_of(faults))
    if report.patched is not None and report.fixes[0].remedy.baseline == at:
        return Verdict("warning", "Incomplete", ": the last patch is accepted, but not diagnosed.")
    if faults:
        return _of_faults(report, is_busy)
    return Verdict("plain", "No faults so far", ".") if is_busy else _without_faults(report)


def _of_faults(report: Report, is_busy: bool) -> Verdict:
    record, at, faults = report.record, report.position, report.faults
    cured = sum(record.cure_of(fault) is not None for fault in faults)
    cures = [fix for fix in report.fixes if fix.is_usable]
    is_a_replay = at is not None and record.runs[at].purpose != "check"
    is_undiagnosed = at is not None and is_a_replay and not was_diagnosed(record, at)
    status = worst(["fixed", *(fix.status for fix in cures)])
    if cured and status == "fixed":
        one, several = ("patch", "patches") if cures[0].patch else ("remedy", "remedies")
        by = f"{len(cures)} verified {several}" if cures[1:] else f"a verified {one}"
        share = f"{cured} " if cured < len(faults) else "all " if faults[1:] else ""
        state = f", {share}cured by {by}"
    elif cured:
        state = ", with a workaround" if status == "workaround" else ", with an unchecked patch"
    elif at is not None and (earlier := _cured_before(record, at, faults)) is not None:
        state, is_undiagnosed = f", as in run {earlier + 1}, which has a remedy", False
    elif is_busy or not is_a_replay:
        state = ""
    else:
        state = ", not diagnosed yet" if is_undiagnosed else ", with no verified cure"
    invites = is_undiagnosed and not is_busy
    return Verdict(_tone(faults), _count(faults) + state, _first_of(faults), invites)


def _cured_before(record: Record, at: int, faults: Sequence[Finding]) -> int | None:
    """An earlier run of the same text and conditions, whose same faults all have a remedy."""
    wanted = {(fault.rule, fault.location) for fault in faults}
    for earlier, run in enumerate(record.runs[:at]):
        cured = (f for f in record.findings if f.run == earlier and record.cure_of(f))
        is_alike = run.is_like(record.runs[at]) and run.settings == record.runs[at].settings
        if is_alike and wanted <= {(fault.rule, fault.location) for fault in cured}:
            return earlier
    return None


def _without_faults(report: Report) -> Verdict:
    """The checks below it say how much that means."""
    record, at, status = report.record, report.latest, report.status
    run = None if at is None else record.runs[at]
    title = run.patch.title if run and run.patch else ""
    if status == "unchecked":
        why = _first_sentence(first_unchecked(report.verification, report.steps))
        return Verdict(
            "warning", f"Unchecked patch ({title})" if title else "Unchecked", f": {why}"
        )
    if status == "workaround":
        given_up = " ".join(dict.fromkeys(step.gives_up for step in report.steps if step.gives_up))
        return Verdict("warning", f"Workaround by {title}", f": {given_up}")
    if report.findings and not title:
        lead = f"No faults, and {counted(len(report.findings), 'note')}"
        return Verdict("plain", lead, _first_of(report.findings))
    if at is None or run is None or run.purpose == "check":
        return Verdict("plain", "No findings", " in the graphs.")
    if run.outcome != "finished":  # as when a setting does not suit the patched script
        return Verdict("plain", "No faults", ", but the run did not finish.")
    seen = f" in {counted(len(run.calls), 'call')}." if run.calls else "."
    if not (run.calls or run.builds):
        seen = ", but no compiled model was called."
    if status == "fixed" and not overrides(run.settings) and not unchecked_faults(record, at):
        tone: Tone = "plain" if cpu_stood_in(run) else "good"
        return Verdict(tone, f"Fixed by {title}", f": the patched script has no faults{seen}")
    is_whole = all(check.result == "passed" for check in report.verification.checks)
    lead = "No findings as patched" if title else "No findings"
    return Verdict("good" if is_whole and status == "healthy" else "plain", lead, seen)


def _of_releases(record: Record) -> Verdict:
    runs = compared_releases(record)
    faulty = sum(bool(faults_of(record, at)) for at in runs)
    releases = counted(len(runs), "release")
    lead = f"Faults on {faulty} of {releases}" if faulty else f"No faults on {releases}"
    conclusion = next(iter(release_conclusions(record)), "")
    return Verdict("warning" if faulty else "plain", lead, f": {conclusion}" if conclusion else ".")


def _tone(faults: Sequence[Finding]) -> Tone:
    return "error" if any(each.severity == "error" for each in faults) else "warning"


def _count(faults: Sequence[Finding]) -> str:
    if all(rule_named(each.rule).symptom == "error" for each in faults):
        return counted(len(faults), "error")
    return counted(len(faults), "fault")


def _first_of(findings: Sequence[Finding]) -> str:
    return f"{'; the first' if findings[1:] else ''}: {_first_sentence(findings[0].message)}"


def _first_sentence(text: str) -> str:
    first = re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.)\s|\n", text.strip())[0]
    if len(first) > _LONGEST_DETAIL:
        return first[:_LONGEST_DETAIL].rstrip() + "…"
    return first if first.endswith((".", "!", "?", "…")) else first + "."
