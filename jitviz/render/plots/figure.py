"""The latency plot, as a plotly figure in its plain JSON form."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from jitviz.analysis.endings import in_words
from jitviz.common.units import duration
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.render.call_facts import call_facts
from jitviz.render.plots.latency import (
    LEAST_SECONDS,
    Series,
    compile_labels,
    decades,
    plotted_series,
)

_MARKED_POINTS = 80
_WARM_UP_ROOM = 6
_LABEL_WIDTH = 56


def latency_figure(
    record: Record,
    ringed: Collection[tuple[int, str, int]] = (),
    with_memory: bool = False,
    with_trials: bool = False,
) -> dict[str, Any]:
    """`ringed` are the (run, callable, index) of calls to point out."""
    series = plotted_series(record, with_trials)
    is_told = (run.baseline is None or run.outcome == "running" for run in record.runs)
    latest = max((at for at, told in enumerate(is_told) if told), default=0)
    powers = decades(series)
    last = max((call.index for each in series for call in each.calls), default=0)
    right = max(last, _WARM_UP_ROOM)
    figure: dict[str, Any] = {
        "data": [
            *(_trace(each, record.runs[each.run]) for each in series),
            *_rings(series, ringed),
            *_compile_marks(series, record),
        ],
        "layout": {
            "margin": {"l": 58, "r": 12, "t": 8, "b": 38},
            "xaxis": {
                "title": {"text": "call", "standoff": 4, "font": {"size": 12}},
                "range": [1 - 0.04 * right, 1.04 * right],
                "zeroline": False,
                **({"dtick": 1} if right <= 16 else {}),
            },
            "yaxis": {
                "type": "log",
                "range": [powers[0] - 0.1, powers[-1] + 0.15],
                "tickvals": [10.0**power for power in powers],
                "ticktext": [duration(10.0**power) for power in powers],
            },
            "showlegend": True,
            "legend": {  # above the axes, which plotly moves down to make room
                "orientation": "h",
                "x": 0,
                "y": 1.01,
                "yanchor": "bottom",
                "traceorder": "normal",
                "maxheight": 0.35,
            },
            "hovermode": "closest",
            "hoverlabel": {"align": "left"},
            "annotations": [
                _unfinished_label(each, call, record.runs[each.run].outcome, right)
                for each in series
                for call in each.calls[-1:]
                if not call.returned and each.run == latest
            ]
            + [
                _reason_label(each, call, words, right)
                for each in series
                for call, words in (
                    compile_labels(each, record.runs[each.run]) if each.run == latest else ()
                )
            ],
            "uirevision": len(record.runs),
        },
    }
    if with_memory:
        figure["data"] += [
            trace for each in series for trace in _memory_traces(each, record.runs[each.run])
        ]
        layout = figure["layout"]
        layout["xaxis"]["anchor"] = "y2"
        layout["yaxis"]["domain"] = [0.42, 1]
        layout["yaxis2"] = {
            "domain": [0, 0.35],
            "ticksuffix": " MiB",
            "nticks": 4,
            "zeroline": False,
        }
        layout["margin"]["l"] = 72
    return figure


def _memory_traces(series: Series, run: Run) -> Iterator[dict[str, Any]]:
    for field, dash in (("memory", "solid"), ("cuda_memory", "dot")):
        if calls := [call for call in series.calls if getattr(call, field)]:
            trace = _trace(replace(series, calls=calls), run)
            yield trace | {
                "uid": f"{trace['uid']}-{field}",
                "y": [getattr(call, field) / 2**20 for call in calls],
                "yaxis": "y2",
                "showlegend": False,
                "line": trace["line"] | {"dash": dash},
            }


def plain(text: str) -> str:
    """plotly reads a little HTML in every label, and TeX between dollar signs."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _legend_label(label: str) -> str:
    """plotly never breaks a line itself, and cuts off what does not fit."""
    return "<br>".join(
        map(plain, textwrap.wrap(label, _LABEL_WIDTH, max_lines=4, placeholder=" …"))
    )


def _trace(series: Series, run: Run) -> dict[str, Any]:
    calls = series.calls
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": _legend_label(series.label),
        "uid": f"line{series.run}-{abs(hash(series.callable))}",
        "legendgroup": series.label,
        "meta": [series.run, series.callable],
        "x": [call.index for call in calls],
        "y": [max(call.seconds, LEAST_SECONDS) for call in calls],
        "hovertext": [_hover(series, call, run) for call in calls],
        "hoverinfo": "text",
        "line": {"color": series.colour, "width": 1.8},
        "marker": {
            "color": series.colour,
            "symbol": [_symbol(series, call) for call in calls],
            "size": [
                12 if not call.returned else 8 if len(calls) <= _MARKED_POINTS else 3
                for call in calls
            ],
            "line": {"color": series.colour, "width": 1.5},
            "opacity": 1,
        },
    }


def _symbol(series: Series, call: Call) -> str:
    if not call.returned:
        return "x" if call.finished else "star"
    return series.symbol if call.origin == "script" else f"{series.symbol}-open"


def _hover(series: Series, call: Call, run: Run) -> str:
    rows = [plain(f"{name}: {text[:90]}") for name, text in call_facts(call, run)]
    return "<br>".join(
        [f"<b>{plain(series.label)}</b>", f"call {call.index} of {plain(series.callable)}", *rows]
    )


def _rings(series: list[Series], ringed: Collection[tuple[int, str, int]]) -> list[dict[str, Any]]:
    calls = [c for each in series for c in each.calls if (each.run, c.callable, c.index) in ringed]
    ring = {
        "type": "scatter",
        "mode": "markers",
        "showlegend": False,
        "hoverinfo": "skip",
        "x": [call.index for call in calls],
        "y": [call.seconds for call in calls],
        "marker": {"symbol": "circle-open", "size": 20, "color": "#9561e2", "line": {"width": 2}},
    }
    return [ring] if calls else []


def _compile_marks(series: list[Series], record: Record) -> list[dict[str, Any]]:
    calls = [
        c for each in series for c in each.calls if c.id in record.runs[each.run].compiling_calls
    ]
    marks = {
        "type": "scatter",
        "mode": "markers",
        "name": "compiled in this call",
        "hoverinfo": "skip",
        "x": [call.index for call in calls],
        "y": [call.seconds for call in calls],
        "marker": {"symbol": "square-open", "size": 15, "color": "#8a8f98", "line": {"width": 1.2}},
    }
    return [marks] if calls else []


def _reason_label(series: Series, call: Call, words: str, right: int) -> dict[str, Any]:
    to_the_left = call.index > 0.6 * right
    return {
        "x": call.index,
        "y": math.log10(max(call.seconds, LEAST_SECONDS)),
        "text": plain(words),
        "font": {"color": series.colour, "size": 11},
        "showarrow": False,
        "xanchor": "right" if to_the_left else "left",
        "xshift": -10 if to_the_left else 10,
        "yshift": 16,
    }


def _unfinished_label(series: Series, call: Call, outcome: str, right: int) -> dict[str, Any]:
    state = "raised" if call.finished else in_words(outcome)
    to_the_left = call.index > 0.6 * right
    return {
        "x": call.index,
        "y": math.log10(max(call.seconds, LEAST_SECONDS)),
        "text": f"<b>call {call.index} {state}, {duration(call.seconds)}</b>",
        "font": {"color": series.colour},
        "showarrow": False,
        "xanchor": "right" if to_the_left else "left",
        "xshift": -12 if to_the_left else 12,
    }
