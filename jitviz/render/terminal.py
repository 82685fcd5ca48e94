"""A record as text."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.units import duration
from jitviz.render import summary
from jitviz.render.remedies import RemedyRow, diagnosed, remedy_rows

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}
_FIRST_CALLS = 8
_LAST_OUTPUT_LINES = 20
_LAST_EVIDENCE_LINES = 30


def report(record: Record) -> RenderableType:
    first = record.runs[0] if record.runs else None
    heading = _text(record.subject.name, "bold")
    parts: list[RenderableType] = [heading]
    if first is not None:
        heading.append(f"  {summary.environment_text(first)}", "dim")
        parts += _run(record, first)
    several_runs = len(summary.shown_runs(record)) > 1
    for finding in record.findings:
        parts += ["", *_finding(finding, first.output if first else "", several_runs)]
    if not record.findings and not (first and first.outcome == "running"):
        parts += ["", Text("No findings.", "green")]
    if rows := remedy_rows(record, diagnosed(record)):
        parts += ["", _remedies(rows)]
        best = rows[1].remedy
        if best and best.verdict == "cure":
            parts += ["", _text(f"To apply {best.settings}:", "bold"), _block(best.code, 20)]
    return Group(*parts)


def _run(record: Record, run: Run) -> Iterator[RenderableType]:
    if run.output.strip():
        yield from ("", Text("Its output", "bold"), _block(run.output, _LAST_OUTPUT_LINES))
    yield from ("", _timings(record))
    for name, calls in list(run.calls_by_callable.items())[:_FIRST_CALLS]:
        times = ", ".join(duration(call.seconds) for call in calls[:_FIRST_CALLS])
        added = sum(call.origin == "repeat" for call in calls)
        times += ", …" * (len(calls) > _FIRST_CALLS) + f" (jitviz added {added})" * bool(added)
        yield _text(f"{name}: {times}", "dim")
    yield from (_text(remark, "yellow") for remark in summary.remarks(record, 0))
    if longest := summary.longest_profiles(run):
        yield from ("", Text("Where the time went", "bold"))
        lines = [f"{name}: {summary.gist_of(profile)}" for name, profile in longest]
        yield _block("\n".join([*lines, summary.held_text(run)]), len(lines) + 1)


def _remedies(rows: list[RemedyRow]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("remedy", overflow="fold")
    for column in ("worst call", "warm-up", "steady"):
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("outputs")
    table.add_column("verdict")
    for row in rows:
        verdict = f"{row.verdict}. {row.remedy.reason}" if row.remedy else ""
        style = "green" if row.remedy and row.remedy.verdict == "cure" else ""
        cells = row.label, row.worst, row.warm_up, row.steady, row.outputs, verdict
        table.add_row(*map(_text, cells), style=style)
    return table


def plain_report(record: Record) -> str:
    console = Console(file=io.StringIO(), width=160, force_jupyter=False, color_system=None)
    with console.capture() as captured:
        console.print(report(record))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def printable(text: str) -> str:
    """No escape sequence of a script's or a model's reaches the terminal."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]", "", text)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _block(text: str, last_lines: int) -> RenderableType:
    lines = text.rstrip().splitlines()
    cut = [f"… {len(lines) - last_lines} earlier lines"] * (len(lines) > last_lines)
    return Padding(
        _text("\n".join([*cut, *lines[-last_lines:]]), "dim"), (0, 0, 0, 2), expand=False
    )


def _timings(record: Record) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in ("run", "callable", "outcome"):
        table.add_column(column, overflow="fold")
    for column in ("calls", "median", "spread", "maximum"):
        table.add_column(column, justify="right")
    for row in summary.timing_rows(record):
        cells = row.label, row.callable, row.outcome, str(row.calls), row.median, row.spread
        table.add_row(*map(_text, (*cells, row.maximum)))
    return table


def _finding(finding: Finding, output: str, several_runs: bool) -> list[RenderableType]:
    title = Text(f"{finding.severity} {finding.rule}", _SEVERITY_STYLES[finding.severity])
    run = f"run {finding.run + 1}" if several_runs and finding.run is not None else None
    title.append_text(
        _text("".join(f"  {each}" for each in (run, finding.location) if each), "dim")
    )
    lines = [finding.message, finding.remedy]
    if finding.settings:
        options = " ".join(f"--set {each}" for each in str(finding.settings).split(", "))
        lines.append(f"{'Verified' if finding.verified else 'Try'}: {options}")
    body = Padding(_text("\n".join(filter(None, lines))), (0, 0, 0, 2), expand=False)
    is_new = finding.evidence and finding.evidence not in output
    evidence = [_block(finding.evidence, _LAST_EVIDENCE_LINES)] if is_new else []
    return [title, body, *evidence]
