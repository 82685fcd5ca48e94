"""What a notebook keeps: plain HTML and images, which need no kernel, no script and no trust."""

from __future__ import annotations

import base64
import functools
import itertools
from collections.abc import Mapping

from markupsafe import Markup

from jitviz.errors import JitvizError
from jitviz.graph.choices import Choice, choices_of_check, choices_of_run
from jitviz.graph.view.explorer import Explorer
from jitviz.record.finding import is_fault
from jitviz.record.record import Record
from jitviz.render.graph.layout import lay_out
from jitviz.render.graph.picture import to_svg
from jitviz.render.plots.still_plot import still_plot
from jitviz.render.report import summary
from jitviz.render.report.diffs import untried_lines
from jitviz.render.report.hotspots import latest_profile_view
from jitviz.render.report.improvements import improvements
from jitviz.render.report.model_summary import model_summary
from jitviz.render.report.releases import COLUMNS, release_conclusions, release_rows
from jitviz.render.report.report import place_of, record_report, source_line_of, tried_remedies
from jitviz.render.report.timing_table import timing_rows
from jitviz.render.report.variations import variation_tables
from jitviz.render.report.verdict import verdict_of
from jitviz.render.templating import fill
from jitviz.rules.registry import rule_named

MimeBundle = dict[str, str]


def explorer_of(choice: Choice) -> Explorer:
    explorer = Explorer(choice.graph, choice.entry, choice.assumed)
    explorer.marked = {"finding": choice.findings}
    explorer.times = choice.times
    return explorer


def choices_of_record(record: Record, first: int | None) -> list[Choice]:
    """Every graph of the record. Those of the run `first` come before the others."""
    positions = sorted(summary.shown_runs(record), key=lambda at: at != first)
    return choices_of_check(record) + [c for at in positions for c in choices_of_run(record, at)]


def first_picture(record: Record, position: int | None = None) -> str:
    """The main graph of that run, or else of the latest that has one."""
    positions = sorted(summary.shown_runs(record), key=lambda at: (at != position, -at))
    runs = (choices_of_run(record, at) for at in positions)
    for choice in itertools.chain(choices_of_check(record), itertools.chain.from_iterable(runs)):
        try:
            return to_svg(*lay_out(explorer_of(choice)), standalone=True)
        except JitvizError:
            continue
    return ""


def record_bundle(
    record: Record,
    picture: str = "",
    behind_widget: bool = False,
    doing: str = "",
    cells: Mapping[str, str] | None = None,
) -> MimeBundle:
    """`behind_widget` hides it for as long as the live view above it is there."""
    from jitviz.render.report.terminal import (
        plain_report,  # rich is slow to import, and `show` needs none
    )

    if not record.runs and not record.checked:
        text = f"{record.subject.name}: {doing or 'not run yet'}"
        page = fill("snapshot.html", report=text, picture="", behind_widget=behind_widget)
        return {"text/html": page, "text/plain": text}
    shown = summary.shown_runs(record)
    last = record.runs[shown[-1]] if shown else None
    running = next((run for run in record.runs[-1:] if run.outcome == "running"), None)
    report = record_report(record)
    body = fill(
        "report.html",
        record=record,
        cells=cells or {},
        run=last,
        report=report,
        verdict=verdict_of(report),
        place_of=place_of,
        untried_lines=untried_lines,
        source_line_of=functools.partial(source_line_of, record),
        environment=summary.environment_text(last) if last and last.purpose != "release" else "",
        activity=summary.activity(running, doing) if running else doing,
        releases=release_rows(record),
        release_columns=COLUMNS,
        conclusions=release_conclusions(record),
        plot=_image(still_plot(record)) if any(run.calls for run in record.runs) else "",
        rows=timing_rows(record),
        about_model=model_summary(record),
        variations=variation_tables(record, report.position),
        hot=latest_profile_view(record),
        shows_times=bool(running or report.is_of_releases or _is_about_time(record)),
        remedies=tried_remedies(report),
        profiles=[(n, summary.gist_of(p)) for n, p in summary.longest_profiles(last)]
        if last
        else [],
        remarks=summary.all_remarks(record),
        improvements=improvements(record, shown[-1])
        if shown and shown[-1] != report.patched
        else [],
    )
    image = _image(picture) if picture else ""
    page = fill("snapshot.html", report=Markup(body), picture=image, behind_widget=behind_widget)
    return {"text/html": page, "text/plain": plain_report(record)}


def picture_bundle(name: str, picture: str) -> MimeBundle:
    page = fill("snapshot.html", report="", picture=_image(picture), behind_widget=True)
    return {"text/html": page, "image/svg+xml": picture, "text/plain": f"The graph of {name}"}


def _is_about_time(record: Record) -> bool:
    """Then the plot is the finding, and is not folded away with the rest of the evidence."""
    return any(is_fault(each) and rule_named(each.rule).is_about_time for each in record.findings)


def _image(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
