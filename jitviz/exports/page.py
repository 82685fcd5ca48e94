"""The `.html` export: the workbench without its kernel, with all that it shows made in advance."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import plotly.offline
from markupsafe import Markup

from jitviz.errors import JitvizError
from jitviz.exports.cures import cures_of
from jitviz.exports.reproduction import Reproduction
from jitviz.graph.choices import Choice, choices_of_check, choices_of_run, key_of
from jitviz.record.bundle import Bundle
from jitviz.record.record import Record
from jitviz.render.graph.tour import Tour
from jitviz.render.plots.figure import latency_figure
from jitviz.render.plots.icicle import icicle_figure
from jitviz.render.report import summary
from jitviz.render.report.cards import findings_html, runs_html
from jitviz.render.report.releases import COLUMNS, release_conclusions, release_rows
from jitviz.render.report.remedies import diagnosed, remedy_rows
from jitviz.render.report.snapshot import explorer_of
from jitviz.render.templating import asset, fill, one_module, shared_styles

_GRAPHS = 6
_OTHER_RUNS = 24
_VIEWS_OF_THE_FIRST = 16
_PLACED_FINDINGS = 24


def page_text(about: Reproduction) -> str:
    record, position = about.bundle.record, about.position
    shown = summary.shown_runs(record)
    tours = dict(_tours(record, position))
    placed = [(n, f) for n, f in enumerate(record.findings) if f.places and key_of(f) in tours]
    placed.sort(key=lambda each: each[1].run != position)
    data: dict[str, Any] = {
        "first": position,
        "runs": {
            str(at): {
                "findings": findings_html(record, at, is_live=False),
                "environment": summary.environment_text(record.runs[at]),
                "output": record.runs[at].output,
                "graph": _graph_of(record, at, tours),
            }
            for at in shown
        }
        or {"null": {"findings": findings_html(record, None, is_live=False)}},
        "figure": latency_figure(record) if any(run.calls for run in record.runs) else None,
        "stacks": {
            f"{at}/{record.runs[at].profiles.index(profile)}": icicle_figure(profile, name)
            for at in shown
            for name, profile in summary.longest_profiles(record.runs[at])
        },
        "places": {
            number: [key_of(finding), tours[key_of(finding)].visit(finding.places)]
            for number, finding in placed[:_PLACED_FINDINGS]
        },
    }
    data["graphs"] = [tour.plain(key) for key, tour in tours.items()]
    scripts = map(asset, ("viewport.js", "draw_plot.js", "graph_page.js", "exports/page.js"))
    return fill(
        "exports/page.html",
        name=record.subject.name,
        texts=_texts(about),
        arguments=record.subject.arguments,
        releases=release_rows(record),
        release_columns=COLUMNS,
        conclusions=release_conclusions(record),
        remedies=Markup(
            fill("remedies.html", rows=remedy_rows(record, diagnosed(record)), is_live=False)
        ),
        runs=Markup(runs_html(record, position)),
        data=data,
        styles=Markup(shared_styles() + asset("panel.css")),
        plotly=Markup(plotly.offline.get_plotlyjs() if record.runs else ""),
        script=Markup(one_module(*scripts)),
    )


class _Text(NamedTuple):
    title: str
    code: str
    costs: tuple[str, ...] = ()


def _texts(about: Reproduction) -> dict[_Text, list[int]]:
    """Each patch and file once, with the runs that it belongs to."""
    found: dict[_Text, list[int]] = {}
    for position in summary.shown_runs(about.bundle.record):
        for text in _texts_of(about.bundle, position):
            found.setdefault(text, []).append(position)
    return found


def _texts_of(bundle: Bundle, position: int) -> Iterator[_Text]:
    about = Reproduction(bundle.as_run_by(position), position)
    if own := about.run.patch:
        yield _Text(f"Patch of this run: {own.title}", own.diff, own.costs)
    for cure in cures_of(about):
        if cure.edit:
            yield _Text(f"Verified patch: {cure.label}", cure.edit.diff, cure.edit.costs)
    *modules, (script, source) = about.unpatched.items()
    title = " ".join([script, *bundle.record.subject.arguments])
    is_known = summary.unpatched_script_of(bundle.record, position) is not None
    yield _Text(title if is_known else f"{title} (edited since this run)", source)
    yield from (_Text(*each) for each in reversed(modules))


def _tours(record: Record, position: int | None) -> Iterator[tuple[str, Tour]]:
    """Several graphs of the run that the page opens on, and of each other run the main one."""
    own = _telling_first(record, position)[:_GRAPHS]
    others = [at for at in summary.shown_runs(record) if at != position][-_OTHER_RUNS:]
    chosen = [*own, *(choice for at in others for choice in _telling_first(record, at)[:1])]
    for number, choice in enumerate(chosen):
        try:
            tour = Tour(explorer_of(choice), " · ".join(filter(None, [choice.run, choice.label])))
            tour.go_inside(0 if number else _VIEWS_OF_THE_FIRST)
        except JitvizError:  # too large to draw, which must not cost the rest of the page
            continue
        yield choice.key, tour


def _telling_first(record: Record, position: int | None) -> list[Choice]:
    """A run's main graph, those that findings are in, and then its others."""
    own = choices_of_check(record) if position is None else choices_of_run(record, position)
    placed = [c for c in own if any(f.places and key_of(f) == c.key for f in record.findings)]
    plans = [choice for choice in own if choice.graph.origin == "plan"]
    return list({choice.key: choice for choice in (*own[:1], *placed, *plans[:1], *own)}.values())


def _graph_of(record: Record, position: int, tours: Collection[str]) -> str | None:
    return next((c.key for c in _telling_first(record, position) if c.key in tours), None)
