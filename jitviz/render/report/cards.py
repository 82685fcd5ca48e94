"""The panel's HTML: the verdict, a card for each finding, the diffs, and where the time went."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from markupsafe import Markup

from jitviz.record.finding import Finding, is_fault
from jitviz.record.patch import Patch
from jitviz.record.profile import Profile
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import snippet
from jitviz.record.span import Call
from jitviz.render.call_facts import call_facts
from jitviz.render.plots.icicle import colour_of
from jitviz.render.plots.latency import run_label
from jitviz.render.report import summary
from jitviz.render.report.diffs import DiffLine, untried_lines
from jitviz.render.report.fixes import applied_fix, fixes_for
from jitviz.render.report.hotspots import profile_view
from jitviz.render.report.improvements import improvements
from jitviz.render.report.model_summary import model_summary
from jitviz.render.report.remedies import diagnosed, remedy_rows
from jitviz.render.report.report import place_of, run_report, source_line_of
from jitviz.render.report.timing_table import timing_rows
from jitviz.render.report.variations import variation_tables
from jitviz.render.report.verdict import verdict_of
from jitviz.render.templating import fill


class Card(NamedTuple):
    number: int
    finding: Finding
    place: str
    source_line: str
    cure: str
    """The label of the remedy that was shown to cure it."""
    code: str
    """For a model, lines to paste that nothing has verified. A script gets a diff instead."""
    untried: list[DiffLine]


class Bar(NamedTuple):
    """One profile."""

    key: str
    name: str
    phases: list[tuple[str, float, str]]
    """Each with its share and its colour."""
    details: str


def findings_html(
    record: Record,
    position: int | None,
    picked: tuple[int, Call] | None = None,
    chosen: int | None = None,
    is_live: bool = True,
) -> str:
    """`picked` is a call with its run's position, and `chosen` the number of a finding.

    Only a live view has buttons that replay. For a graph that was only checked there is no run.
    """
    report = run_report(record, position)
    numbers = {id(each): number for number, each in enumerate(record.findings)}

    def cards(findings: Iterable[Finding]) -> list[Card]:
        return [_card(record, numbers[id(each)], each) for each in findings]

    shared = {
        "findings": cards(report.findings),
        "asides": cards(report.asides),
        "aside_rules": report.aside_rules,
        "chosen": chosen,
        "call": picked and _call(record, *picked),
        "gaps": report.gaps,
        "about_model": model_summary(record),
        "variations": variation_tables(record, position),
        # A live panel has places of their own for these three.
        "hotspots": Markup("" if is_live else hotspots_html(record, position, is_live=False)),
        "verdict": Markup("" if is_live else verdict_html(record, position, is_live=False)),
        "fixes": Markup("" if is_live else fixes_html(record, position, is_live=False)),
    }
    if position is None:
        nothing = dict.fromkeys(("first_findings", "improvements", "remarks", "bars"), ())
        return fill(
            "findings.html",
            **shared,
            **nothing,
            is_live=False,
            is_pending=False,
            label="",
            empty="None.",
        )
    run = record.runs[position]
    rules = {each.rule for each in summary.findings_in(record, position)}
    first = [] if run.patch else summary.findings_in(record, 0)
    return fill(
        "findings.html",
        **shared,
        is_live=is_live,
        label=run_label(position, run),
        first_label=run_label(0, record.runs[0]),
        first_findings=cards(each for each in first if is_fault(each) and each.rule not in rules),
        improvements=improvements(record, position),
        remarks=summary.remarks(record, position),
        bars=[_bar(position, run, profile) for _, profile in summary.longest_profiles(run)],
        is_pending=run.outcome == "running",
        held=summary.held_text(run),
        empty="They come when the run ends." if run.outcome == "running" else "None.",
    )


def verdict_html(record: Record, position: int | None, is_live: bool = True) -> str:
    """Only a live view can invite Diagnose."""
    report = run_report(record, position)
    return fill(
        "verdict.html",
        verdict=verdict_of(report),
        checks=report.checks,
        is_live=is_live,
        run=position,
    )


def fixes_html(
    record: Record,
    position: int | None,
    is_live: bool = True,
    can_download: bool = True,
    cells_of: Callable[[Patch], Mapping[str, str]] = lambda patch: {},
) -> str:
    """What would cure that run, or else the patch that it ran with."""
    fixes = fixes_for(record, position)
    applied = None if fixes or position is None else applied_fix(record, position)
    buttons = {"is_live": is_live, "can_download": can_download, "cells_of": cells_of}
    return fill("fixes.html", fixes=fixes, applied=applied, **buttons)


def remedies_html(record: Record, position: int | None) -> str:
    """The table is evidence once a change is on offer, and is then folded."""
    at = diagnosed(record)
    rows, fixes = remedy_rows(record, at), fixes_for(record, at)
    is_shown = at == position or (position is not None and record.runs[position].patch)
    if fixes and len(rows) == 2 and is_shown and not rows[0].times:
        return ""
    return fill("remedies.html", rows=rows, is_live=True, is_folded=bool(fixes and is_shown))


def hotspots_html(
    record: Record, position: int | None, chosen: str = "", is_live: bool = True
) -> str:
    view = profile_view(record, position)
    return fill("hotspots.html", view=view, chosen=chosen, is_live=is_live)


def runs_html(record: Record, selected: int | None) -> str:
    rows, serving = timing_rows(record), summary.serving_runs(record)
    return fill("runs.html", rows=rows, selected=selected, serving=serving)


def _card(record: Record, number: int, finding: Finding) -> Card:
    cure = record.cure_of(finding)
    settings = finding.settings if record.subject.kind == "model" and not cure else None
    return Card(
        number,
        finding,
        place_of(finding),
        source_line_of(record, finding),
        cure.label if cure and cure.status == "fixed" else "",
        snippet(settings) if settings else "",
        untried_lines(finding),
    )


def _call(record: Record, position: int, call: Call) -> dict[str, object]:
    run = record.runs[position]
    profile = run.profile_of(call)
    bar = profile and _bar(position, run, profile)._replace(name="Where its time went")
    return {
        "title": str(call),
        "facts": call_facts(call, run),
        "bar": bar,
    }


def _bar(position: int, run: Run, profile: Profile) -> Bar:
    return Bar(
        f"{position}/{run.profiles.index(profile)}",
        summary.stretch_name(run, profile),
        [(name, share, colour_of(name)) for name, share in profile.phases],
        ", ".join(map(str, profile.main_details)),
    )
