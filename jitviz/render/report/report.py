"""The one report. The terminal, the panel, Markdown and JSON only lay it out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from jitviz.analysis.gaps import all_gaps, gaps_in
from jitviz.analysis.releases import compared_releases, faults_of
from jitviz.record.finding import Finding, is_fault
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.settings import overrides
from jitviz.record.verification import GOOD, Check, Status
from jitviz.render.report import summary
from jitviz.render.report.fixes import Fix, fix_of, fixes_for, steps_to
from jitviz.render.report.remedies import RemedyRow, remedy_rows
from jitviz.rules.registry import rule_named
from jitviz.verify.status import Verification, status_of, verification_of


@dataclass(frozen=True)
class Report:
    record: Record
    position: int | None
    """The run that it is about. None for a graph that was only checked."""
    findings: list[Finding]
    asides: list[Finding]
    """Notes that bear on nothing in the run. They fold into one line."""
    fixes: list[Fix]
    gaps: list[str]
    patched: int | None = None
    """The latest run of the script with accepted patches, as `fix` makes one."""
    remaining: list[Finding] = dataclasses.field(default_factory=list)
    """The faults of that run which `fixes` leaves."""
    others: list[Finding] = dataclasses.field(default_factory=list)
    """The findings of runs with other settings or on other releases."""
    is_of_releases: bool = False

    @property
    def latest(self) -> int | None:
        """The run that the verdict is about."""
        return self.position if self.patched is None else self.patched

    @cached_property
    def steps(self) -> list[Remedy]:
        """The remedies whose patches are in the text that the verdict is about."""
        steps = [] if self.latest is None else steps_to(self.record, self.latest)
        last = [fix.remedy for fix in self.fixes if self.patched is not None]
        return steps + [remedy for remedy in last if remedy not in steps]

    @cached_property
    def verification(self) -> Verification:
        return verification_of(self.record, self.latest)

    @property
    def checks(self) -> list[Check]:
        """What was and was not checked. A fault says more, and a patch has checks of its own."""
        if self.status in ("faulty", "incomplete") or self.is_of_releases:
            return []
        missing = self.verification.missing
        told = {check.name for step in self.steps for check in step.checks}
        return [c for c in self.verification.checks if c.name not in told or c is missing]

    @property
    def open_faults(self) -> list[Finding]:
        return self.faults if self.patched is None else self.remaining

    @cached_property
    def status(self) -> Status:
        runs = self.record.runs
        is_running = bool(runs) and runs[-1].outcome == "running"
        is_unreplayed = self.patched is not None and self.steps[-1].baseline == self.patched
        has_gaps = bool(
            self.gaps or is_running or is_unreplayed or not (runs or self.record.checked)
        )
        others = self.others if self.is_of_releases else []
        has_faults = any(map(is_fault, (*self.open_faults, *others)))
        return status_of(self.verification, self.steps, has_faults, has_gaps)

    @property
    def passes(self) -> bool:
        """Whether the exit status is 0. A patch takes the place of the faults that it cures."""
        findings = self.record.findings
        if self.patched is not None:
            findings = tuple(f for f in findings if f.run == self.patched)
        if any(map(self.record.gate.is_failed_by, findings)):
            return False
        without_faults = status_of(self.verification, self.steps, False, False)
        return self.status != "incomplete" and without_faults in GOOD

    @property
    def faults(self) -> list[Finding]:
        return list(filter(is_fault, self.findings))

    @property
    def still_there(self) -> list[str]:
        """The rules of those remaining faults that `findings` has told of already."""
        cured = {rule for each in self.fixes for rule in each.remedy.cures}
        told = {each.rule for each in self.faults if not self.record.cure_of(each)} - cured
        return list(dict.fromkeys(each.rule for each in self.remaining if each.rule in told))

    @property
    def uncovered(self) -> list[Finding]:
        """The remaining faults that show only in the patched script."""
        return [each for each in self.remaining if each.rule not in self.still_there]

    @property
    def aside_rules(self) -> str:
        return ", ".join(dict.fromkeys(each.rule for each in self.asides))


def run_report(record: Record, position: int | None) -> Report:
    own = summary.findings_in(record, position)
    return Report(
        record,
        position,
        findings=[each for each in own if not is_aside(record, each)],
        asides=[each for each in own if is_aside(record, each)],
        fixes=fixes_for(record, position),
        gaps=gaps_in(record, position),
    )


def record_report(record: Record) -> Report:
    """It is about the most telling run, and follows the patches that were applied to that."""
    position = _main_run(record)
    told = {position}
    report = dataclasses.replace(run_report(record, position), gaps=all_gaps(record))
    if (patched := _patched_run(record, position)) is not None:
        steps = steps_to(record, patched)
        told |= {patched, *(each.baseline for each in steps)}
        # `fix` may have ended before it replayed its last patch.
        cures = (r for r in record.remedies if r.baseline == patched and r.is_usable)
        steps += [each for each in cures if each.edit][:1]
        gone = steps[-1].cures if steps[-1].baseline == patched else ()
        faults = filter(is_fault, summary.findings_in(record, patched))
        report = dataclasses.replace(
            report,
            fixes=[fix_of(record, steps)],
            patched=patched,
            remaining=[each for each in faults if each.rule not in gone],
        )
    others = [
        each
        for each in record.findings
        if each.run not in told and not is_aside(record, each) and not _repeats(report, each)
    ]
    if compared_releases(record):
        return dataclasses.replace(report, others=others, asides=[], is_of_releases=True)
    return dataclasses.replace(report, others=others)


def fix_has_passed(record: Record) -> bool:
    """A fix may begin under settings, but what it hands over must be clean without them."""
    at = record.latest
    is_newest = at is not None and record.runs[at].patch == record.patch
    report = run_report(record, at)
    own = dataclasses.replace(record, findings=tuple(summary.findings_in(record, at)))
    return is_newest and dataclasses.replace(report, record=own).passes


def tried_remedies(report: Report) -> list[RemedyRow]:
    """The table of remedies, unless it would only repeat the one patch that is shown."""
    record = report.record
    baselines = [each.baseline for each in record.remedies]
    at = report.position if report.position in baselines else max(baselines, default=None)
    rows = remedy_rows(record, at)
    is_shown = len(rows) == 2 and at == report.position and bool(report.fixes)
    return [] if is_shown and not rows[0].times else rows


def is_aside(record: Record, finding: Finding) -> bool:
    """A note about a graph, unless the graphs are what was asked about."""
    if is_fault(finding) or finding.run is None or record.runs[finding.run].purpose == "check":
        return False
    rule = rule_named(finding.rule)
    is_in_a_graph = finding.graph is not None and not finding.calls and not rule.needs_eager
    return rule.looks_at == "graph" or is_in_a_graph


def place_of(finding: Finding) -> str:
    """Such as `encoder.attn, model.py:12`."""
    # A layer of a Sequential is named by a bare number.
    module = f"module {finding.module}" if (finding.module or "").isdecimal() else finding.module
    return ", ".join(filter(None, [module, finding.location]))


def source_line_of(record: Record, finding: Finding) -> str:
    """Where a rule gives only a location in the script, the line is looked up."""
    if finding.source_line or finding.run is None or not finding.location:
        return finding.source_line
    file, _, number = finding.location.rpartition(":")
    name = record.subject.name
    if name.startswith("gallery:") or record.subject.kind == "cell":
        name = name.removeprefix("gallery:").replace("-", "_") + ".py"
    if file != name or not number.isdecimal() or record.subject.kind == "model":
        return ""
    lines = (summary.script_of(record, finding.run) or "").split("\n")
    return "".join(lines[int(number) - 1 : int(number)]).strip()[:300]


def _main_run(record: Record) -> int | None:
    telling = summary.telling_run(record)
    if telling is None or faults_of(record, telling):
        return telling
    # A setting that makes the script raise gives a note, and is followed by a healthy control.
    noted = (each.run for each in record.findings if not is_aside(record, each))
    current = (at for at in noted if at is not None and summary.is_of_the_latest_script(record, at))
    return next(current, telling)


def _patched_run(record: Record, position: int | None) -> int | None:
    for at in reversed(summary.shown_runs(record)):
        steps = steps_to(record, at)
        is_accepted = all(step.is_usable for step in steps)
        is_plain = not overrides(record.runs[at].settings)
        if steps and steps[0].baseline == position and is_accepted and is_plain:
            return at
    return None


def _repeats(report: Report, finding: Finding) -> bool:
    """Whether the same run was made twice, as by Run and then Diagnose, with that finding."""
    if finding.run is None or report.position is None:
        return False
    run, main = report.record.runs[finding.run], report.record.runs[report.position]
    is_alike = run.is_like(main) and run.settings == main.settings
    return is_alike and any(each.rule == finding.rule for each in report.findings)
