"""A record as text: in full, or for a terminal in about one screen."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from jitviz.analysis.contention import contention_remark
from jitviz.common.units import counted, duration, listed
from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.verification import Check
from jitviz.render.plots.latency import run_label, series_of
from jitviz.render.report import summary
from jitviz.render.report.diffs import untried_lines
from jitviz.render.report.fixes import Fix
from jitviz.render.report.hotspots import ProfileView, latest_profile_view
from jitviz.render.report.model_summary import model_summary
from jitviz.render.report.releases import COLUMNS, release_conclusions, release_rows
from jitviz.render.report.remedies import RemedyRow
from jitviz.render.report.report import (
    Report,
    place_of,
    record_report,
    source_line_of,
    tried_remedies,
)
from jitviz.render.report.timing_table import timing_rows
from jitviz.render.report.variations import variation_tables
from jitviz.render.report.verdict import verdict_of
from jitviz.rules.registry import rule_named
from jitviz.verify.status import was_diagnosed

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}
_TONE_STYLES = _SEVERITY_STYLES | {"good": "bold green", "plain": "bold"}
_DIFF_STYLES = {"file": "bold", "hunk": "cyan", "added": "green", "removed": "red", "context": ""}
_FIRST_CALLS = 8
_LAST_OUTPUT_LINES = 20
_LAST_EVIDENCE_LINES = 30
_BRIEF_LINES = 5
_BRIEF_FINDINGS = 8
_MORE = "--verbose adds the stacks, torch's own messages, the script's output and every remedy."


def terminal_report(record: Record, is_brief: bool = False) -> RenderableType:
    """A brief one leaves out evidence, and never a doubt or a gap."""
    report = record_report(record)
    is_settled = is_brief and any(fix.is_usable for fix in report.fixes)
    parts = [*_opening(report)]
    if about := model_summary(record):
        parts += ["", _facts(about)]
    parts += _findings_and_fixes(report, is_brief)
    for title, verdicts in variation_tables(record, report.position).items():
        before = ", before the patch" if any(fix.is_usable for fix in report.fixes) else ""
        parts += ["", _text(title + before, "bold"), _facts(verdicts)]
    if view := latest_profile_view(record):
        parts += _hotspots(view)
    if report.gaps:
        parts += ["", Text("Incomplete", "bold yellow"), _indented(report.gaps)]
    if not is_settled and (rows := tried_remedies(report)):
        parts += ["", _remedies(rows)]
    if report.is_of_releases:
        parts += _releases(record)
    elif report.position is not None and not record.runs[report.position].is_quoted:
        parts += _evidence(report, report.position, is_brief, is_settled)
    if is_brief and any(each.evidence or each.verified for each in report.findings):
        parts += ["", _text(_MORE, "dim")]
    return Group(*parts)


def _opening(report: Report) -> Iterator[RenderableType]:
    verdict, record = verdict_of(report), report.record
    lead = _text(f"{verdict.sign} {verdict.lead}", _TONE_STYLES[verdict.tone])
    yield Text.assemble(lead, _text(verdict.rest))
    about = [record.subject.name]
    if report.position is not None and not report.is_of_releases:
        about.append(summary.environment_text(record.runs[report.position]))
    yield Padding(_text(" · ".join(filter(None, about)), "dim"), (0, 0, 0, 2), expand=False)
    if report.checks:
        yield _checks(report.checks)
    if verdict.invites_diagnosis:
        commands = "`diagnose`" if record.subject.kind == "model" else "`diagnose` or `fix`"
        yield _indented([f"Run {commands} to look for a verified cure."])


def _findings_and_fixes(report: Report, is_brief: bool) -> Iterator[RenderableType]:
    def told(findings: list[Finding], names_runs: bool) -> Iterator[RenderableType]:
        for finding in findings[:_BRIEF_FINDINGS] if is_brief else findings:
            yield from _finding(report, finding, names_runs, is_brief)
        if is_brief and (rest := findings[_BRIEF_FINDINGS:]):
            rules = listed(dict.fromkeys(each.rule for each in rest))
            yield from ("", _text(f"And {len(rest)} more, which --verbose shows: {rules}."))

    yield from told(report.findings, bool(report.others) or report.is_of_releases)
    for fix in report.fixes:
        yield from _fix(fix)
    if report.remaining:
        yield from ("", Text("Left in the patched script", "bold"))
        if report.still_there:
            yield _indented([f"As above: {listed(report.still_there)}."])
        yield from told(report.uncovered, False)
    yield from told(report.others, True)
    if report.asides:
        notes = counted(len(report.asides), "note")
        line = f"{notes} about the graph: {report.aside_rules}. `check` gives the details."
        yield from ("", _text(line, "dim"))


def _fix(fix: Fix) -> Iterator[RenderableType]:
    what = {"fixed": "cure", "workaround": "workaround"}.get(fix.status, "patch")
    heading = f"The {what}: {fix.title}" if fix.is_usable else f"Tried {fix.title}, with no cure:"
    yield from ("", _text(heading, "bold"))
    for line in fix.lines:
        yield Text(printable(line.text), _DIFF_STYLES[line.kind], overflow="fold")
    if fix.remedy.cpp:
        yield from ("", _text("In C++:", "bold"), Text(fix.remedy.cpp, overflow="fold"))
    yield ""
    yield from (_text(cost, "yellow") for cost in fix.costs)
    yield Text.assemble(Text(fix.lead, _TONE_STYLES[fix.tone]), _text(f" {fix.reason}"))
    if fix.checks:
        yield _checks(fix.checks)


def _checks(checks: list[Check]) -> RenderableType:
    return _facts([(f"{check.sign} {check.name}", check.detail) for check in checks])


def _facts(rows: list[tuple[str, str]]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return Padding(table, (0, 0, 0, 2), expand=False)


def _hotspots(view: ProfileView) -> Iterator[RenderableType]:
    yield from ("", _text(view.headline, "bold"))
    for title, rows in view.tables.items():
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column(title, overflow="fold")
        for column in ("time", "share", "eager" if rows[0].eager else ""):
            table.add_column(column, justify="right" if column else "left")
        for row in rows:
            last = row.eager if title == "module" else row.hint
            table.add_row(
                *map(_text, ("  " * row.depth + row.name, row.time, f"{row.share:.0%}", last))
            )
        yield from ("", table)
    yield from ("", _text(view.overhead, "dim"))


def _releases(record: Record) -> Iterator[RenderableType]:
    table = Table(*COLUMNS, box=None, pad_edge=False, header_style="bold")
    for row in release_rows(record):
        table.add_row(*map(_text, row))
    for at in summary.shown_runs(record):
        if remark := contention_remark(record.runs[at]):
            yield from ("", _text(f"torch {record.runs[at].release}: {remark}", "yellow"))
    yield from ("", table, "")
    yield from (_text(each, "bold") for each in release_conclusions(record))


def _evidence(
    report: Report, position: int, is_brief: bool, is_settled: bool
) -> Iterator[RenderableType]:
    record, run = report.record, report.record.runs[position]
    has_an_error = any(each.severity == "error" for each in report.findings)
    # A brief report has times and the script's output only where they bear on a finding.
    rules = [rule_named(finding.rule) for finding in report.findings]
    is_about_time = any(rule.is_about_time for rule in rules) or not was_diagnosed(record, position)
    shows_times = not is_brief or is_about_time
    if (
        shows_times
        and not (is_settled or (is_brief and has_an_error))
        and (output := _output_without(run, report.findings))
    ):
        lines_shown = _BRIEF_LINES if is_brief else _LAST_OUTPUT_LINES
        yield from ("", Text("Its output", "bold"), _block(output, lines_shown))
    yield ""
    if shows_times and not is_settled and (not is_brief or any(r.calls for r in record.runs)):
        yield _timings(record)
    own = [each for each in series_of(record) if each.run == position and shows_times]
    for name, calls in [(each.callable, each.calls) for each in own[:_FIRST_CALLS]]:
        times = ", ".join(duration(call.seconds) for call in calls[:_FIRST_CALLS])
        added = sum(call.origin == "repeat" for call in calls)
        times += (", …" if len(calls) > _FIRST_CALLS else "") + (
            f" (jitviz added {added})" if added else ""
        )
        yield _text(f"{name}: {times}", "dim")
    remarks = summary.remarks(record, position, with_comparison=not is_settled)
    if report.patched is not None:
        said = summary.remarks(record, report.patched, with_comparison=not is_settled)
        later = (each for each in said if each not in remarks)
        remarks = [*remarks, *(f"As patched: {each}" for each in later)]
    yield from (_text(remark, "yellow") for remark in remarks)
    if not is_brief and (longest := summary.longest_profiles(run)):
        yield from ("", Text("Where the time went", "bold"))
        lines = [f"{name}: {summary.gist_of(profile)}" for name, profile in longest]
        yield _block("\n".join([*lines, summary.held_text(run)]), len(lines) + 1)


def _output_without(run: Run, findings: list[Finding]) -> str:
    """A finding has shown the traceback, or the part of it that matters."""
    output = summary.brief_output(run)
    rules = [(rule_named(each.rule), each) for each in findings]
    is_told = any(
        (rule.symptom == "error" and f.evidence) or (rule.edits and f.severity == "error")
        for rule, f in rules
    )
    if run.failure and run.failure.traceback and is_told:
        output = output.replace(run.failure.traceback.strip(), "")
    for finding in findings:
        if "\n" in finding.evidence.strip():
            output = output.replace(finding.evidence.strip(), "")
    return output.strip("\n") if output.strip() else ""


def _remedies(rows: list[RemedyRow]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("remedy", overflow="fold")
    for column in rows[0].times:
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("outputs")
    table.add_column("verdict")
    for row in rows:
        verdict = f"{row.verdict}. {row.remedy.reason}" if row.remedy else ""
        style = "green" if row.word == "cure" else ""
        cells = row.label, *row.times.values(), row.outputs, verdict
        table.add_row(*map(_text, cells), style=style)
    return table


def plain_report(record: Record, is_brief: bool = False) -> str:
    console = Console(file=io.StringIO(), width=160, force_jupyter=False, color_system=None)
    with console.capture() as captured:
        console.print(terminal_report(record, is_brief))
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    return text.rstrip("\n")


def printable(text: str) -> str:
    """No escape sequence of a script's or a model's reaches the terminal."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]", "", text)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _indented(lines: list[str]) -> RenderableType:
    return Padding(_text("\n".join(filter(None, lines))), (0, 0, 0, 2), expand=False)


def _block(text: str, last_lines: int) -> RenderableType:
    lines = text.rstrip().splitlines()
    cut = [f"… {len(lines) - last_lines} earlier lines"] if len(lines) > last_lines else []
    return Padding(
        _text("\n".join([*cut, *lines[-last_lines:]]), "dim"), (0, 0, 0, 2), expand=False
    )


def _timings(record: Record) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in ("run", "callable", "outcome"):
        table.add_column(column, overflow="fold")
    for column in ("calls", "median", "spread", "steady p95", "maximum"):
        table.add_column(column, justify="right")
    for row in timing_rows(record):
        cells = row.label, row.callable, row.outcome, str(row.calls), row.median, row.spread
        table.add_row(*map(_text, (*cells, row.p95, row.maximum)))
    return table


def _finding(
    report: Report, finding: Finding, names_its_run: bool, is_brief: bool
) -> Iterator[RenderableType]:
    record = report.record
    about = [place_of(finding)]
    if names_its_run and finding.run is not None:
        about.insert(0, f"run {run_label(finding.run, record.runs[finding.run])}")
    title = _text(f"{finding.severity} {finding.rule}", _SEVERITY_STYLES[finding.severity])
    title.append_text(_text("".join(f"  {each}" for each in about if each), "not bold dim"))
    yield from ("", title)
    if source_line := source_line_of(record, finding):
        yield Padding(_text(f"> {source_line}", "cyan"), (0, 0, 0, 2), expand=False)
    lines = [finding.message, finding.remedy]
    if finding.settings and not (is_brief and finding.verified and report.fixes):
        options = " ".join(f"--set {each}" for each in str(finding.settings).split(", "))
        lines.append(f"{'Verified' if finding.verified else 'Try'}: {options}")
    yield _indented(lines)
    if finding.untried_edit:
        yield Padding(
            Text("The edit, which was not run:", "bold yellow"), (1, 0, 0, 2), expand=False
        )
        for line in untried_lines(finding):
            yield Padding(_text(line.text, _DIFF_STYLES[line.kind]), (0, 0, 0, 2), expand=False)
    # With no line and no advice, the evidence is all that there is. A graph's lists the places.
    is_needed = not (source_line or finding.remedy) or rule_named(finding.rule).looks_at == "graph"
    if finding.evidence and not is_brief:
        yield _block(finding.evidence, _LAST_EVIDENCE_LINES)
    elif finding.evidence and is_needed and not finding.verified:
        yield _block(finding.evidence, _BRIEF_LINES)
