"""A record as text."""

from __future__ import annotations

import io
import re

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from jitviz.record.finding import Finding
from jitviz.record.record import Record
from jitviz.record.units import duration
from jitviz.render import summary

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}
_FIRST_CALLS = 8
_LAST_OUTPUT_LINES = 20
_LAST_EVIDENCE_LINES = 14


def report(record: Record) -> RenderableType:
    first = record.runs[0]
    heading = _text(record.subject.name, "bold").append(
        f"  {summary.environment_text(first)}", "dim"
    )
    parts: list[RenderableType] = [heading]
    if first.output.strip():
        parts += ["", Text("Its output", "bold"), _block(first.output, _LAST_OUTPUT_LINES)]
    parts += ["", _timings(record)]
    for name, calls in list(first.calls_by_callable.items())[:_FIRST_CALLS]:
        times = ", ".join(duration(call.seconds) for call in calls[:_FIRST_CALLS])
        added = sum(call.origin == "repeat" for call in calls)
        times += ", …" * (len(calls) > _FIRST_CALLS) + f" (jitviz added {added})" * bool(added)
        parts.append(_text(f"{name}: {times}", "dim"))
    parts += [_text(remark, "yellow") for remark in summary.remarks(first)]
    for finding in record.findings:
        parts += ["", *_finding(finding, first.output, several_runs=len(record.runs) > 1)]
    if not record.findings and first.outcome != "running":
        parts += ["", Text("No findings.", "green")]
    return Group(*parts)


def plain_report(record: Record) -> str:
    console = Console(file=io.StringIO(), width=160, force_jupyter=False, color_system=None)
    with console.capture() as captured:
        console.print(report(record))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _text(text: str, style: str = "") -> Text:
    """No markup and no escape sequence of a script's reaches the terminal."""
    return Text(re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]", "", text), style)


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
        lines.append(
            "Try: " + " ".join(f"--set {each}" for each in str(finding.settings).split(", "))
        )
    body = Padding(_text("\n".join(filter(None, lines))), (0, 0, 0, 2), expand=False)
    is_new = finding.evidence and finding.evidence not in output
    evidence = [_block(finding.evidence, _LAST_EVIDENCE_LINES)] if is_new else []
    return [title, body, *evidence]
